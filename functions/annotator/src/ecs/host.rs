//! The address of the EC2 host, which bridge and host tasks share. Only EC2 knows it.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};

use model::ClusterArn;
use shared::aws::{AwsError, QueryApi, optional};

use super::client::{Client, NO_CLUSTER};
use crate::cache::Cache;

const DESCRIBE_INSTANCES: &str = "ec2:DescribeInstances";

/// The private addresses of an interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Addresses {
    pub ipv4: Option<Ipv4Addr>,
    pub ipv6: Option<Ipv6Addr>,
}

/// By container instance ARN.
pub(super) type Hosts = Cache<String, Addresses>;

pub(super) async fn load(
    client: &Client,
    hosts: &Hosts,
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
    let described = call.await?.and_then(|it| it.container_instances);

    let mut by_ec2_id = Vec::new();
    for host in described.unwrap_or_default() {
        match (host.container_instance_arn, host.ec2_instance_id) {
            (Some(arn), Some(id)) if id.starts_with("i-") => by_ec2_id.push((id, arn)),
            // ECS Anywhere: EC2 does not know the machine.
            (Some(arn), _) => hosts.put(arn, Addresses::default()),
            (None, _) => {}
        }
    }
    if by_ec2_id.is_empty() {
        return Ok(());
    }
    // As `InstanceId` parameters, one unknown id would fail the call for all.
    let filter = ("Filter.1.Name".to_owned(), "instance-id".to_owned());
    let ids =
        by_ec2_id.iter().zip(1..).map(|(it, n)| (format!("Filter.1.Value.{n}"), it.0.clone()));
    // An account can hide the hosts of ECS Managed Instances from listings.
    let managed = ("IncludeManagedResources".to_owned(), "true".to_owned());
    let parameters: Vec<_> = [filter, managed].into_iter().chain(ids).collect();
    let call = QueryApi::EC2.call(&client.config, DESCRIBE_INSTANCES, &parameters);
    let xml = client.call(DESCRIBE_INSTANCES, &subject, call).await?;
    let addresses = parse(&xml).map_err(|error| AwsError::other(DESCRIBE_INSTANCES, error))?;
    for (id, arn) in by_ec2_id {
        if let Some(found) = addresses.get(&id).filter(|it| **it != Addresses::default()) {
            hosts.put(arn, *found);
        }
    }
    Ok(())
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
