//! Calls about tasks: paced, quick to give up, and not repeated while they fail.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_types::SdkConfig;
use futures::future::join_all;
use jiff::Timestamp;
use shared::aws::cloud_map::CloudMap;
use shared::aws::{AwsError, Clock, Pacer, bounded, own_retry_budget};
use tokio::time::{Instant, timeout_at};

use crate::cache::Cache;
use crate::timing::after;

pub(super) const NO_CLUSTER: [&str; 1] = ["ClusterNotFoundException"];

/// Each of ECS's buckets refills at 20 calls a second for the whole account, and there are four
/// workers at most.
const CALLS_PER_SECOND: u32 = 5;
/// The two workers that take stops hardly ever read a definition.
const DEFINITIONS_PER_SECOND: u32 = 8;
/// One attempt that hangs, and a second one. Stops wait for the worker, and the queue retries.
const TIMEOUT: Duration = Duration::from_secs(3);
/// A failed call is refused for this many times as long as it took, so that it takes a fifth of a
/// worker's time at most.
const COOLDOWN_FACTOR: u32 = 4;

tokio::task_local! {
    /// Set by [`with_deadline`].
    static DEADLINE: Instant;
}

/// Runs `work`, whose calls fail at `deadline`. Unlike after a time-out, it goes on with what it has.
pub(crate) async fn with_deadline<T>(deadline: Instant, work: impl Future<Output = T>) -> T {
    DEADLINE.scope(deadline, work).await
}

pub(super) struct Client {
    pub ecs: aws_sdk_ecs::Client,
    pub cloud_map: CloudMap,
    pub config: SdkConfig,
    pub clock: Clock,
    /// One pacer for each of ECS's buckets, which hold 100, 100, 50 and 50 calls.
    task_calls: Pacer,
    service_calls: Pacer,
    definition_calls: Pacer,
    deployment_calls: Pacer,
    /// Until when each call that has failed is refused, and with which error.
    cooldowns: Cache<(&'static str, String), (Timestamp, AwsError)>,
}

impl Client {
    pub fn new(config: &SdkConfig, cloud_map: CloudMap) -> Self {
        let builder = aws_sdk_ecs::config::Builder::from(&bounded(config));
        Self {
            ecs: aws_sdk_ecs::Client::from_conf(
                builder.retry_partition(own_retry_budget()).build(),
            ),
            cloud_map,
            config: config.clone(),
            clock: Clock::of(config),
            task_calls: Pacer::new(CALLS_PER_SECOND, 24),
            service_calls: Pacer::new(CALLS_PER_SECOND, 24),
            definition_calls: Pacer::new(DEFINITIONS_PER_SECOND, 20),
            deployment_calls: Pacer::new(CALLS_PER_SECOND, 12),
            cooldowns: Cache::default(),
        }
    }

    /// Makes `call`, unless `action` has just failed for the same `subject`.
    pub async fn call<T>(
        &self,
        action: &'static str,
        subject: &str,
        call: impl Future<Output = Result<T, AwsError>>,
    ) -> Result<T, AwsError> {
        let key = (action, subject.to_owned());
        if let Some((_, error)) = self.cooldowns.get(&key).filter(|it| self.clock.now() < it.0) {
            return Err(error);
        }
        let deadline = DEADLINE.try_get().ok();
        match deadline {
            None => self.wait_for_turn(action).await,
            Some(deadline) => {
                let turn = timeout_at(deadline, self.wait_for_turn(action)).await;
                if turn.is_err() || Instant::now() >= deadline {
                    return Err(AwsError::other(action, "there was no time left for it"));
                }
            }
        }

        let started = Instant::now();
        let limit = deadline.unwrap_or(started + TIMEOUT).min(started + TIMEOUT);
        let result = timeout_at(limit, Box::pin(call)).await.unwrap_or_else(|_| {
            let seconds = (limit - started).as_secs_f32();
            Err(AwsError::other(action, format!("there was no answer in {seconds:.0} s")))
        });
        if let Err(error) = &result {
            let until = after(self.clock.now(), started.elapsed() * COOLDOWN_FACTOR);
            self.cooldowns.put(key, (until, error.clone()));
        }
        result
    }

    async fn wait_for_turn(&self, action: &str) {
        match action {
            "ecs:DescribeTaskDefinition" => self.definition_calls.turn().await,
            "ecs:DescribeServices" => self.service_calls.turn().await,
            _ if action.ends_with("ServiceDeployments") => self.deployment_calls.turn().await,
            _ if action.starts_with("ecs:") => self.task_calls.turn().await,
            _ => {}
        }
    }

    pub fn end_cooldowns(&self) {
        self.cooldowns.clear();
    }
}

/// Makes `call` for `keys`, `per_call` at a time, and returns the keys that failed. One key can fail
/// a call for all, so each key of a failed call is then asked for alone, unless it was throttled.
pub(super) async fn in_shared_calls<'a, F: Future<Output = Result<(), AwsError>>>(
    keys: impl Iterator<Item = &'a str>,
    per_call: usize,
    call: impl Fn(Vec<&'a str>) -> F,
) -> BTreeMap<&'a str, AwsError> {
    let mut calls: Vec<_> = Vec::from_iter(keys).chunks(per_call).map(<[_]>::to_vec).collect();
    let mut failed = BTreeMap::new();
    while !calls.is_empty() {
        let results = join_all(calls.iter().cloned().map(&call)).await;
        for (keys, result) in std::mem::take(&mut calls).into_iter().zip(results) {
            match result {
                Ok(()) => {}
                Err(error) if keys.len() == 1 || error.is_throttled() => {
                    failed.extend(keys.into_iter().map(|key| (key, error.clone())));
                }
                Err(_) => calls.extend(keys.into_iter().map(|key| vec![key])),
            }
        }
    }
    failed
}
