//! A task's host: its address, which bridge and host tasks share, and whether it still runs. ECS
//! knows neither. EC2 does, and for ECS Anywhere Systems Manager knows the address.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use aws_sdk_ecs::types as sdk;
use jiff::Timestamp;
use model::ClusterArn;
use parking_lot::Mutex;
use roxmltree::Node;
use serde_json::json;
use shared::aws::{AwsError, JsonApi, QueryApi, optional};

use super::client::{Client, NO_CLUSTER, call_in_batches};
use super::task::TASKS_PER_CALL;
use crate::cache::Cache;
use crate::failure::INVALID_ADDRESS;
use crate::timing::is_within;

/// The attribute of a container instance that overrides its address.
const ADDRESS_ATTRIBUTE: &str = "cloudmap-sd.address";
/// How long a host is cached, and so how soon new tasks get a changed attribute or DHCP lease.
const TTL: Duration = Duration::from_secs(5 * 60);
/// The states of an EC2 instance in which its containers are gone.
const STOPPED: [&str; 4] = ["stopping", "stopped", "shutting-down", "terminated"];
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

/// What EC2 says about a host.
struct Machine {
    addresses: Addresses,
    is_stopped: bool,
}

/// By container instance ARN, each with the time at which it was read.
#[derive(Default)]
pub(super) struct Hosts {
    addresses: Cache<String, (Addresses, Timestamp)>,
    is_stopped: Cache<String, (bool, Timestamp)>,
    /// A cached `is_stopped` from this time or earlier is read again.
    pub stale_before: Mutex<Timestamp>,
}

impl Hosts {
    pub fn addresses(&self, arn: &str) -> Option<Addresses> {
        self.addresses.get(arn).map(|(addresses, _)| addresses)
    }

    pub fn is_stopped(&self, arn: &str) -> bool {
        self.is_stopped.get(arn).is_some_and(|(is_stopped, _)| is_stopped)
    }

    /// Reads whether each host in `all` is running, and the address of each in `addressed`, unless
    /// that is cached. Returns the hosts that failed.
    pub async fn load<'a>(
        &self,
        client: &Client,
        cluster: &ClusterArn,
        all: &BTreeSet<&'a str>,
        addressed: &BTreeSet<&'a str>,
    ) -> BTreeMap<&'a str, AwsError> {
        let now = client.clock.now();
        let stale_before = *self.stale_before.lock();
        let lacks_address = |arn: &str| {
            addressed.contains(arn)
                && self.addresses.get(arn).is_none_or(|(_, at)| !is_within(TTL, at, now))
        };
        let lacks_state = |arn: &str| {
            let read = self.is_stopped.get(arn);
            read.is_none_or(|(_, at)| at <= stale_before || !is_within(TTL, at, now))
        };
        let unknown = all.iter().copied().filter(|arn| lacks_address(arn) || lacks_state(arn));
        let call = |arns| self.load_together(client, cluster, arns, addressed);
        call_in_batches(Vec::from_iter(unknown).into_iter(), TASKS_PER_CALL, call).await
    }

    /// Loads one batch of hosts. Those that could be read are cached even if it returns an error.
    async fn load_together(
        &self,
        client: &Client,
        cluster: &ClusterArn,
        arns: Vec<&str>,
        addressed: &BTreeSet<&str>,
    ) -> Result<(), AwsError> {
        let hosts = describe(client, cluster, &arns).await?;
        let now = client.clock.now();
        let mut result = Ok(());
        let mut to_ask = BTreeMap::new();
        for host in &hosts {
            let arn = host.container_instance_arn().unwrap_or_default();
            let id = host.ec2_instance_id().unwrap_or_default();
            let attribute = address_attribute(host);
            match attribute {
                Some(text) if addressed.contains(arn) => match Addresses::parse(text) {
                    Some(addresses) => self.addresses.put(arn.to_owned(), (addresses, now)),
                    None => result = Err(invalid_address(arn, text)),
                },
                _ => {}
            }
            // An agent can lose its connection while its tasks keep running, so ask EC2.
            let may_be_stopped = !host.agent_connected() && is_ec2(id);
            if !may_be_stopped {
                self.is_stopped.put(arn.to_owned(), (false, now));
            }
            let needs_address = attribute.is_none() && addressed.contains(arn);
            if !id.is_empty() && (may_be_stopped || needs_address) {
                to_ask.insert(id, (arn, needs_address));
            }
        }

        let (of_ec2, of_ssm): (Vec<&str>, Vec<&str>) = to_ask.keys().partition(|id| is_ec2(id));
        let (from_ec2, from_ssm) =
            futures::join!(ask_ec2(client, &of_ec2), ask_ssm(client, &of_ssm));
        for (id, machine) in from_ec2.iter().chain(&from_ssm).flatten() {
            let Some(&(arn, needs_address)) = to_ask.get(id.as_str()) else { continue };
            self.is_stopped.put(arn.to_owned(), (machine.is_stopped, now));
            if needs_address && machine.addresses != Addresses::default() {
                self.addresses.put(arn.to_owned(), (machine.addresses, now));
            }
        }
        result.and(from_ec2.map(drop)).and(from_ssm.map(drop))
    }
}

const DESCRIBE: &str = "ecs:DescribeContainerInstances";

async fn describe(
    client: &Client,
    cluster: &ClusterArn,
    arns: &[&str],
) -> Result<Vec<sdk::ContainerInstance>, AwsError> {
    let request = client.ecs.describe_container_instances().cluster(cluster.as_str());
    let request =
        request.set_container_instances(Some(arns.iter().map(ToString::to_string).collect()));
    let call =
        async { optional(request.send().await.map_err(AwsError::from_sdk(DESCRIBE)), &NO_CLUSTER) };
    let reply = client.call(DESCRIBE, &arns.concat(), call).await?;
    Ok(reply.and_then(|it| it.container_instances).unwrap_or_default())
}

fn is_ec2(id: &str) -> bool {
    id.starts_with("i-")
}

fn address_attribute(host: &sdk::ContainerInstance) -> Option<&str> {
    let attribute = host.attributes().iter().find(|it| it.name() == ADDRESS_ATTRIBUTE)?;
    Some(attribute.value().unwrap_or_default())
}

fn invalid_address(host: &str, text: &str) -> AwsError {
    let cause = format!("{ADDRESS_ATTRIBUTE} is {text:?} on {host}, which is no IP address");
    let mut error = AwsError::other(DESCRIBE, cause);
    error.code = Some(INVALID_ADDRESS.to_owned());
    error
}

async fn ask_ec2(client: &Client, ids: &[&str]) -> Result<BTreeMap<String, Machine>, AwsError> {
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
async fn ask_ssm(client: &Client, ids: &[&str]) -> Result<BTreeMap<String, Machine>, AwsError> {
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
            // One invalid id fails the whole call. Return an error then, so that the caller retries
            // each id alone.
            let page = match page {
                Some(page) => page,
                None if ids.len() == 1 => json!({}),
                None => return Err(AwsError::other(ACTION, "one of the ids is invalid")),
            };
            for node in page["InstanceInformationList"].as_array().into_iter().flatten() {
                let address = node["IPAddress"].as_str().and_then(Addresses::parse);
                if let Some((id, addresses)) = node["InstanceId"].as_str().zip(address) {
                    found.insert(id.to_owned(), Machine { addresses, is_stopped: false });
                }
            }
            let Some(token) = page["NextToken"].as_str().filter(|it| !it.is_empty()) else { break };
            input["NextToken"] = token.into();
        }
    }
    Ok(found)
}

/// Reads each instance's own fields: the same tags recur deeper down, for its tasks' interfaces.
fn parse(xml: &str) -> Result<BTreeMap<String, Machine>, roxmltree::Error> {
    let document = roxmltree::Document::parse(xml)?;
    let sets = document.descendants().filter(|node| node.has_tag_name("instancesSet"));
    let machines = sets.flat_map(|set| set.children()).filter_map(|instance| {
        let addresses = Addresses {
            ipv4: text(instance, &["privateIpAddress"]).and_then(|it| it.parse().ok()),
            ipv6: ipv6_address(instance).and_then(|it| it.parse().ok()),
        };
        let state = text(instance, &["instanceState", "name"]).unwrap_or_default();
        let machine = Machine { addresses, is_stopped: STOPPED.contains(&state) };
        Some((text(instance, &["instanceId"])?.to_owned(), machine))
    });
    Ok(machines.collect())
}

/// EC2 may show it only on the host's first interface.
fn ipv6_address<'a>(instance: Node<'a, '_>) -> Option<&'a str> {
    text(instance, &["ipv6Address"]).or_else(|| {
        let mut interfaces = child(instance, "networkInterfaceSet")?.children();
        let first = interfaces.find(|it| text(*it, &["attachment", "deviceIndex"]) == Some("0"))?;
        text(first, &["ipv6AddressesSet", "item", "ipv6Address"])
    })
}

fn child<'a, 'input>(node: Node<'a, 'input>, tag: &str) -> Option<Node<'a, 'input>> {
    node.children().find(|it| it.has_tag_name(tag))
}

fn text<'a>(node: Node<'a, '_>, path: &[&str]) -> Option<&'a str> {
    path.iter().try_fold(node, |node, tag| child(node, tag))?.text()
}
