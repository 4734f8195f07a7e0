//! The address of the host, which bridge and host tasks share. ECS does not know it: EC2 does, or for
//! ECS Anywhere Systems Manager.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use jiff::{SignedDuration, Timestamp};
use model::ClusterArn;
use serde_json::json;
use shared::aws::{AwsError, JsonApi, QueryApi, optional};

use super::client::{Client, NO_CLUSTER};
use crate::cache::Cache;
use crate::failure::INVALID_ADDRESS;

/// The attribute of a container instance that overrides its address.
const ADDRESS_ATTRIBUTE: &str = "cloudmap-sd.address";
/// How soon a changed attribute or lease reaches new tasks.
const LIFE: SignedDuration = SignedDuration::from_mins(5);
/// The most that one page of `DescribeInstanceInformation` holds.
const NODES_PER_PAGE: usize = 50;

/// The private addresses of an interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Addresses {
    pub ipv4: Option<Ipv4Addr>,
    pub ipv6: Option<Ipv6Addr>,
}

impl Addresses {
    fn parse(text: &str) -> Option<Self> {
        Some(match text.trim().parse().ok()? {
            IpAddr::V4(address) => Self { ipv4: Some(address), ipv6: None },
            IpAddr::V6(address) => Self { ipv4: None, ipv6: Some(address) },
        })
    }
}

/// By container instance ARN, with the time of their reading.
#[derive(Default)]
pub(super) struct Hosts(Cache<String, (Addresses, Timestamp)>);

impl Hosts {
    pub fn get(&self, arn: &str) -> Option<Addresses> {
        self.0.get(arn).map(|(addresses, _)| addresses)
    }

    pub fn is_current(&self, arn: &str, now: Timestamp) -> bool {
        self.0.get(arn).is_some_and(|(_, read_at)| now.duration_since(read_at) < LIFE)
    }

    /// After an error, it still has the hosts that could be read.
    pub async fn load(
        &self,
        client: &Client,
        cluster: &ClusterArn,
        arns: &[&str],
    ) -> Result<(), AwsError> {
        const ACTION: &str = "ecs:DescribeContainerInstances";
        let (subject, all) = (arns.concat(), arns.iter().map(ToString::to_string).collect());
        let call = client.call(ACTION, &subject, async {
            let request = client.ecs.describe_container_instances().cluster(cluster.as_str());
            let sent = request.set_container_instances(Some(all)).send().await;
            optional(sent.map_err(AwsError::from_sdk(ACTION)), &NO_CLUSTER)
        });
        let hosts = call.await?.and_then(|it| it.container_instances).unwrap_or_default();

        let put = |arn: &str, found| self.0.put(arn.to_owned(), (found, client.clock.now()));
        let (mut by_id, mut result) = (BTreeMap::new(), Ok(()));
        for host in &hosts {
            let arn = host.container_instance_arn().unwrap_or_default();
            let attribute = host.attributes().iter().find(|it| it.name() == ADDRESS_ATTRIBUTE);
            match attribute.map(|it| it.value().unwrap_or_default()) {
                None => by_id.extend(host.ec2_instance_id().map(|id| (id, arn))),
                Some(text) => match Addresses::parse(text) {
                    Some(addresses) => put(arn, addresses),
                    None => result = Err(invalid_address(ACTION, arn, text)),
                },
            }
        }
        let (of_ec2, of_ssm): (Vec<_>, Vec<_>) = by_id.keys().partition(|id| id.starts_with("i-"));
        for found in
            <[_; 2]>::from(futures::join!(ask_ec2(client, &of_ec2), ask_ssm(client, &of_ssm)))
        {
            for (id, addresses) in found.as_ref().into_iter().flatten() {
                let arn = by_id.get(id.as_str()).filter(|_| *addresses != Addresses::default());
                arn.into_iter().for_each(|arn| put(arn, *addresses));
            }
            result = result.and(found.map(drop));
        }
        result
    }
}

fn invalid_address(action: &'static str, host: &str, text: &str) -> AwsError {
    let cause = format!("{ADDRESS_ATTRIBUTE} is {text:?} on {host}, which is no IP address");
    let mut error = AwsError::other(action, cause);
    error.code = Some(INVALID_ADDRESS.to_owned());
    error
}

async fn ask_ec2(client: &Client, ids: &[&str]) -> Result<BTreeMap<String, Addresses>, AwsError> {
    const ACTION: &str = "ec2:DescribeInstances";
    if ids.is_empty() {
        return Ok(BTreeMap::new());
    }
    // As `InstanceId` parameters, one unknown id would fail the call for all.
    let mut parameters = vec![("Filter.1.Name".to_owned(), "instance-id".to_owned())];
    // An account can hide the hosts of ECS Managed Instances from listings.
    parameters.push(("IncludeManagedResources".to_owned(), "true".to_owned()));
    parameters.extend(
        ids.iter().zip(1..).map(|(id, n)| (format!("Filter.1.Value.{n}"), (*id).to_owned())),
    );
    let call = QueryApi::EC2.call(&client.config, ACTION, &parameters);
    parse(&client.call(ACTION, &ids.concat(), call).await?)
        .map_err(|it| AwsError::other(ACTION, it))
}

/// A node that Systems Manager does not know is not in the answer.
async fn ask_ssm(client: &Client, ids: &[&str]) -> Result<BTreeMap<String, Addresses>, AwsError> {
    const ACTION: &str = "ssm:DescribeInstanceInformation";
    let mut found = BTreeMap::new();
    for ids in ids.chunks(NODES_PER_PAGE) {
        let filters = json!([{ "Key": "InstanceIds", "Values": ids }]);
        let mut input = json!({ "Filters": filters, "MaxResults": NODES_PER_PAGE });
        loop {
            let call = async {
                optional(
                    JsonApi::SSM.call(&client.config, ACTION, input.clone()).await,
                    &["InvalidInstanceId"],
                )
            };
            let page = client.call(ACTION, &ids.concat(), call).await?;
            // One such id fails the call for all, so that the caller must ask for each alone.
            let refused = || AwsError::other(ACTION, "one of the ids is invalid");
            let page = page.or((ids.len() == 1).then(|| json!({}))).ok_or_else(refused)?;
            for node in page["InstanceInformationList"].as_array().into_iter().flatten() {
                let address = node["IPAddress"].as_str().and_then(Addresses::parse);
                found.extend(node["InstanceId"].as_str().map(str::to_owned).zip(address));
            }
            let Some(token) = page["NextToken"].as_str().filter(|it| !it.is_empty()) else { break };
            input["NextToken"] = token.into();
        }
    }
    Ok(found)
}

/// Reads each instance's own fields: the same tags recur deeper down, for its tasks' interfaces.
fn parse(xml: &str) -> Result<BTreeMap<String, Addresses>, roxmltree::Error> {
    let document = roxmltree::Document::parse(xml)?;
    let sets = document.descendants().filter(|node| node.has_tag_name("instancesSet"));
    let instances = sets.flat_map(|set| set.children()).filter_map(|instance| {
        let field = |tag| instance.children().find(|it| it.has_tag_name(tag))?.text();
        let addresses = Addresses {
            ipv4: field("privateIpAddress").and_then(|text| text.parse().ok()),
            ipv6: field("ipv6Address").and_then(|text| text.parse().ok()),
        };
        Some((field("instanceId")?.to_owned(), addresses))
    });
    Ok(instances.collect())
}
