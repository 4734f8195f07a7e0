//! `--stack`: the functions' variables, from the parameters and outputs of their stack.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use aws_sdk_cloudformation::Client;
use aws_types::SdkConfig;
use shared::Variables;
use shared::aws::{AwsError, bounded, optional};
use shared::settings::Variable;

/// A stack's outputs, by name.
pub type Outputs = BTreeMap<String, String>;

/// The stack parameters that become variables. `Auth` is left out, because it may be `iam`, which
/// only a Function URL enforces.
const PARAMETERS: [(&str, Variable); 11] = [
    ("Placement", Variable::Placement),
    ("Namespaces", Variable::Namespaces),
    ("Clusters", Variable::Clusters),
    ("Shards", Variable::Shards),
    ("NamespaceQuota", Variable::NamespaceQuota),
    ("LabelPrefixes", Variable::LabelPrefixes),
    ("TagPrefixes", Variable::TagPrefixes),
    ("StandaloneTasks", Variable::StandaloneTasks),
    ("Sources", Variable::Sources),
    ("TraefikParameters", Variable::TraefikParameters),
    ("CacheSeconds", Variable::CacheSeconds),
];

const OUTPUTS: [(&str, Variable); 4] = [
    ("Catalog", Variable::Catalog),
    ("QueueUrl", Variable::QueueUrl),
    ("PrometheusSecret", Variable::PrometheusSecret),
    ("TraefikSecret", Variable::TraefikSecret),
];

/// Sets each variable in `PARAMETERS` and `OUTPUTS`, even if the stack's value is empty. A value
/// left over in the caller's shell would make a sweep undo the stack's work.
pub async fn apply(
    config: &SdkConfig,
    name: &str,
    variables: &mut Variables,
) -> anyhow::Result<Outputs> {
    let sent = Client::new(&bounded(config)).describe_stacks().stack_name(name).send().await;
    let reply = sent.map_err(AwsError::from_sdk("cloudformation:DescribeStacks"));
    let stack = optional(reply, &["ValidationError"])?.and_then(|it| it.stacks?.pop());
    let stack = stack.with_context(|| {
        let region = config.region().map(ToString::to_string).unwrap_or_default();
        format!("There is no stack {name:?} in {region}: check its name, --region and --profile.")
    })?;

    for (key, variable) in PARAMETERS {
        let found = stack.parameters().iter().find(|it| it.parameter_key() == Some(key));
        variables.set(variable, found.and_then(|it| it.parameter_value()).unwrap_or_default());
    }
    let outputs = stack.outputs.into_iter().flatten();
    let outputs: Outputs = outputs.filter_map(|it| it.output_key.zip(it.output_value)).collect();
    for (key, variable) in OUTPUTS {
        variables.set(variable, outputs.get(key).cloned().unwrap_or_default());
    }
    ensure!(
        variables.get(Variable::Catalog).is_some(),
        "The stack {name:?} has no output Catalog: name a cloudmap-sd stack that has finished deploying."
    );
    Ok(outputs)
}
