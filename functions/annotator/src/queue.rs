//! The SQS client. It sends requeues and the sweep's continuations, and schedules the redelivery of
//! failed messages.

use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_types::SdkConfig;
use serde::Serialize;
use serde_json::{Value, json};
use shared::aws::{AwsError, bounded, own_retry_budget};
use shared::settings::Variable;
use shared::{SettingError, Variables};

pub(crate) struct Queue {
    client: Client,
    url: String,
}

impl Queue {
    pub fn new(config: &SdkConfig, variables: &Variables) -> Result<Self, SettingError> {
        let meaning = "the URL of the stack's SQS queue";
        let url = variables.require(Variable::QueueUrl, meaning)?;
        if !url.starts_with("https://") && !url.starts_with("http://") {
            return Err(Variable::QueueUrl.error(format!("is {url:?}: set it to {meaning}")));
        }
        Ok(Self::at(config, url))
    }

    pub fn at(config: &SdkConfig, url: &str) -> Self {
        let builder = aws_sdk_sqs::config::Builder::from(&bounded(config));
        let client = Client::from_conf(builder.retry_partition(own_retry_budget()).build());
        Self { client, url: url.to_owned() }
    }

    pub async fn start_sweep(&self) -> Result<(), AwsError> {
        self.send_sweep(json!({}), Duration::ZERO).await
    }

    pub async fn send_sweep(&self, state: impl Serialize, delay: Duration) -> Result<(), AwsError> {
        self.send(json!({ "sweep": state }), delay).await
    }

    pub async fn send(&self, body: Value, delay: Duration) -> Result<(), AwsError> {
        let request =
            self.client.send_message().queue_url(&self.url).message_body(body.to_string());
        let sent = request.delay_seconds(seconds(delay)).send().await;
        sent.map(drop).map_err(AwsError::from_sdk("sqs:SendMessage"))
    }

    /// Has SQS redeliver a failed message after `delay`, instead of the queue's six minutes.
    pub async fn return_after(
        &self,
        queue_arn: Option<&str>,
        receipt: &str,
        delay: Duration,
    ) -> Result<(), AwsError> {
        // The URLs of the stack's two queues differ only in their names.
        let url = match (self.url.rsplit_once('/'), queue_arn.and_then(|arn| arn.rsplit_once(':')))
        {
            (Some((account, _)), Some((_, name))) => format!("{account}/{name}"),
            _ => self.url.clone(),
        };
        let request = self.client.change_message_visibility().queue_url(url);
        let sent = request.receipt_handle(receipt).visibility_timeout(seconds(delay)).send().await;
        sent.map(drop).map_err(AwsError::from_sdk("sqs:ChangeMessageVisibility"))
    }
}

/// Rounded up, so that nothing comes early.
fn seconds(delay: Duration) -> i32 {
    i32::try_from(delay.as_millis().div_ceil(1000)).unwrap_or(i32::MAX)
}
