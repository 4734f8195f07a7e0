//! CloudFormation: a deployed stack's parameters, outputs and resources.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::Simulator;
use crate::protocol::{Reply, refuse, text};

/// By name, as XML.
#[derive(Default)]
pub(crate) struct Stacks {
    descriptions: BTreeMap<String, String>,
    resources: BTreeMap<String, String>,
}

impl Simulator {
    /// Creates or updates a stack's description. It creates none of its resources.
    pub fn put_stack(
        &self,
        name: &str,
        parameters: &BTreeMap<String, String>,
        outputs: &BTreeMap<String, String>,
    ) {
        let (parameters, outputs) = (members("Parameter", parameters), members("Output", outputs));
        let xml = format!("<StackName>{name}</StackName>{parameters}{outputs}");
        self.world().stacks.descriptions.insert(name.to_owned(), xml);
    }

    /// Lists a resource of the type `kind` in a stack. It does not create it.
    pub fn add_stack_resource(&self, stack: &str, kind: &str, logical_id: &str, physical_id: &str) {
        *self.world().stacks.resources.entry(stack.to_owned()).or_default() += &format!(
            "<member><ResourceType>{kind}</ResourceType><LogicalResourceId>{logical_id}\
             </LogicalResourceId><PhysicalResourceId>{physical_id}</PhysicalResourceId></member>"
        );
    }
}

fn members(kind: &str, pairs: &BTreeMap<String, String>) -> String {
    let members = pairs.iter().map(|(key, value)| {
        let value = value.replace('&', "&amp;").replace('<', "&lt;");
        format!("<member><{kind}Key>{key}</{kind}Key><{kind}Value>{value}</{kind}Value></member>")
    });
    format!("<{kind}s>{}</{kind}s>", String::from_iter(members))
}

impl Stacks {
    pub fn describe_resources(&self, form: &Value) -> Reply {
        let members = self.resources.get(text(form, "StackName")).map_or("", String::as_str);
        Ok(format!(
            "<DescribeStackResourcesResponse><DescribeStackResourcesResult><StackResources>\
             {members}</StackResources></DescribeStackResourcesResult></DescribeStackResourcesResponse>"
        ))
    }

    pub fn describe(&self, form: &Value) -> Reply {
        let name = text(form, "StackName");
        let Some(stack) = self.descriptions.get(name) else {
            return refuse("ValidationError", format!("Stack with id {name} does not exist"));
        };
        Ok(format!(
            "<DescribeStacksResponse xmlns=\"http://cloudformation.amazonaws.com/doc/2010-05-15/\">\
             <DescribeStacksResult><Stacks><member>{stack}</member></Stacks></DescribeStacksResult>\
             </DescribeStacksResponse>"
        ))
    }
}
