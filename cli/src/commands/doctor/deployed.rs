//! The stack under examination.

use annotator::Annotator;
use anyhow::Context;
use aws_sdk_cloudformation::types::StackResource;
use aws_types::SdkConfig;
use reqwest::Url;
use shared::Variables;
use shared::aws::{AwsError, bounded};

use crate::input::AccountFlags;
use crate::input::account::Outputs;

/// The fix for whatever was changed or deleted by hand.
pub const RESTORE: &str = "Undo the change by hand: CloudFormation's drift detection shows it.";

pub struct Deployed {
    pub name: String,
    pub config: SdkConfig,
    pub variables: Variables,
    pub annotator: Annotator,
    pub outputs: Outputs,
    /// The URL to poll instead of the Function URL.
    pub url: Option<Url>,
    resources: Vec<StackResource>,
}

impl Deployed {
    pub async fn read(account: &AccountFlags, url: Option<Url>) -> anyhow::Result<Self> {
        let (config, variables, outputs) = account.load_with_outputs().await?;
        let name = account.stack.clone().unwrap_or_default();
        let client = aws_sdk_cloudformation::Client::new(&bounded(&config));
        let reply = client.describe_stack_resources().stack_name(&name).send().await;
        let reply = reply.map_err(AwsError::from_sdk("cloudformation:DescribeStackResources"))?;
        let annotator = Annotator::new(&config, &variables)?;
        Ok(Self {
            name,
            config,
            variables,
            annotator,
            outputs,
            url,
            resources: reply.stack_resources.unwrap_or_default(),
        })
    }

    pub fn output(&self, name: &str) -> anyhow::Result<&str> {
        let found = self.outputs.get(name).map(String::as_str);
        found.with_context(|| format!("The stack has no output {name}: update it."))
    }

    /// The logical and physical ids of its resources of one type.
    pub fn resources(&self, kind: &str) -> Vec<(&str, &str)> {
        let all = self.resources.iter().filter(|it| it.resource_type() == Some(kind));
        all.filter_map(|it| it.logical_resource_id().zip(it.physical_resource_id())).collect()
    }

    pub fn logs(&self, function: &str) -> String {
        format!("See the log group /cloudmap-sd/{}/{function}.", self.name)
    }
}
