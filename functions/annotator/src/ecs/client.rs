//! Makes the calls about tasks and services, with rate limits, short timeouts, and a cooldown after
//! a failure.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_types::SdkConfig;
use futures::future::join_all;
use jiff::Timestamp;
use shared::Store;
use shared::aws::cloud_map::CloudMap;
use shared::aws::{AwsError, Clock, Pacer, bounded, own_retry_budget};
use tokio::time::{Instant, timeout_at};

use crate::cache::Cache;
use crate::timing::after;

pub(super) const NO_CLUSTER: [&str; 1] = ["ClusterNotFoundException"];

/// Each of ECS's token buckets refills at 20 calls a second for the whole account, and there are at
/// most four workers.
const CALLS_PER_SECOND: u32 = 5;
/// Higher than the other rates, because the two workers that handle stops hardly ever read a
/// definition.
const DEFINITIONS_PER_SECOND: u32 = 8;
/// Enough for one attempt that hangs and a second one. It is short because stops wait for this
/// worker, and a requeue retries anyway.
const TIMEOUT: Duration = Duration::from_secs(3);
/// After a failure, the same call is not made for this many times as long as it took. So a failing
/// call takes at most a fifth of a worker's time.
const COOLDOWN_FACTOR: u32 = 4;

tokio::task_local! {
    /// Set by [`with_deadline`].
    static DEADLINE: Instant;
}

/// Runs `work`, and makes its calls fail at `deadline`. Unlike a timeout, this does not cancel
/// `work`, which continues with the replies that it has.
pub(crate) async fn with_deadline<T>(deadline: Instant, work: impl Future<Output = T>) -> T {
    DEADLINE.scope(deadline, work).await
}

pub(super) struct Client {
    pub ecs: aws_sdk_ecs::Client,
    pub cloud_map: CloudMap,
    pub config: SdkConfig,
    pub clock: Clock,
    /// Whether tasks and services are described with their tags.
    pub reads_tags: bool,
    /// One pacer for each of ECS's buckets, which hold 100, 100, 50 and 50 calls.
    task_calls: Pacer,
    service_calls: Pacer,
    definition_calls: Pacer,
    deployment_calls: Pacer,
    /// For each call that has failed: when its cooldown ends, and the error to return until then.
    cooldowns: Cache<(&'static str, String), (Timestamp, AwsError)>,
}

impl Client {
    pub fn new(config: &SdkConfig, store: &Store) -> Self {
        let builder = aws_sdk_ecs::config::Builder::from(&bounded(config));
        Self {
            ecs: aws_sdk_ecs::Client::from_conf(
                builder.retry_partition(own_retry_budget()).build(),
            ),
            cloud_map: store.cloud_map().clone(),
            reads_tags: store.settings().allow_list.copies_tags(),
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
        if let Some((until, error)) = self.cooldowns.get(&key)
            && self.clock.now() < until
        {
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

/// Makes `call` for `keys`, `per_call` at a time, and returns the keys that failed. One bad key can
/// fail a whole call, so the keys of a failed call are retried one by one, unless the call was
/// throttled.
pub(super) async fn call_in_batches<'a, F: Future<Output = Result<(), AwsError>>>(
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
