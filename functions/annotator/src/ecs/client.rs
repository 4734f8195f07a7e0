//! Calls about tasks: paced, quick to give up, and not repeated while they fail.

use std::time::Duration;

use aws_types::SdkConfig;
use jiff::Timestamp;
use shared::aws::cloud_map::CloudMap;
use shared::aws::{AwsError, Clock, Pacer, bounded, own_retry_budget};
use tokio::time::{Instant, timeout};

use crate::cache::Cache;

pub(super) const NO_CLUSTER: [&str; 1] = ["ClusterNotFoundException"];

/// Each of ECS's buckets refills at 20 calls a second for the whole account. Two workers at this
/// rate leave some for deployments.
const CALLS_PER_SECOND: u32 = 8;
/// One attempt that hangs, and a second one. Stops wait for the worker, and the queue retries.
const TIMEOUT: Duration = Duration::from_secs(3);
/// A failed call is refused for this many times as long as it took, so that it takes a fifth of a
/// worker's time at most.
const COOLDOWN_FACTOR: u32 = 4;
/// A call that its caller abandons after this long counts as failed.
const ABANDONED: Duration = Duration::from_millis(1500);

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
            task_calls: Pacer::new(CALLS_PER_SECOND, 40),
            service_calls: Pacer::new(CALLS_PER_SECOND, 40),
            definition_calls: Pacer::new(CALLS_PER_SECOND, 20),
            deployment_calls: Pacer::new(CALLS_PER_SECOND, 20),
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
        match action {
            "ecs:DescribeTaskDefinition" => self.definition_calls.turn().await,
            "ecs:DescribeServices" => self.service_calls.turn().await,
            _ if action.ends_with("ServiceDeployments") => self.deployment_calls.turn().await,
            _ if action.starts_with("ecs:") => self.task_calls.turn().await,
            _ => {}
        }
        let mut attempt = Attempt { client: self, key: Some(key), started: Instant::now() };
        let result = timeout(TIMEOUT, Box::pin(call)).await;
        let result = result.unwrap_or_else(|_| Err(no_answer(action, TIMEOUT)));
        match &result {
            Ok(_) => attempt.key = None,
            Err(error) => attempt.fail(error.clone()),
        }
        result
    }

    pub fn end_cooldowns(&self) {
        self.cooldowns.clear();
    }
}

/// A call under way.
struct Attempt<'a> {
    client: &'a Client,
    key: Option<(&'static str, String)>,
    started: Instant,
}

impl Attempt<'_> {
    fn fail(&mut self, error: AwsError) {
        let until = self.client.clock.now().checked_add(self.started.elapsed() * COOLDOWN_FACTOR);
        if let (Some(key), Ok(until)) = (self.key.take(), until) {
            self.client.cooldowns.put(key, (until, error));
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if let Some((action, _)) = self.key.as_ref().filter(|_| self.started.elapsed() >= ABANDONED)
        {
            self.fail(no_answer(action, self.started.elapsed()));
        }
    }
}

fn no_answer(action: &'static str, time: Duration) -> AwsError {
    AwsError::other(action, format!("there was no answer in {} s", time.as_secs()))
}
