//! The parts of a task definition that we read. The rest, with its environment, is dropped at once.

use aws_sdk_ecs::types::{self as sdk, TransportProtocol};
use model::{Labels, NetworkMode, Port, PortMapping, Protocol};
use shared::aws::AwsError;

use super::client::Client;

/// One revision of a task definition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are ECS's of the same name")]
pub struct Definition {
    pub family: String,
    pub revision: u32,
    pub network_mode: NetworkMode,
    pub containers: Vec<ContainerDefinition>,
}

/// One of a definition's containers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContainerDefinition {
    /// Its name.
    pub name: String,
    /// Whether it has a health check in the definition. ECS ignores an image's own.
    pub has_health_check: bool,
    /// Whether its task stops when it does.
    pub is_essential: bool,
    /// Its mappings, without host ports.
    pub ports: Vec<PortMapping>,
    /// All its `dockerLabels`.
    pub labels: Labels,
}

pub(super) async fn describe(client: &Client, arn: &str) -> Result<Definition, AwsError> {
    const ACTION: &str = "ecs:DescribeTaskDefinition";
    // A Managed Daemon's definition has no labels, and this call refuses its ARN.
    if arn.contains(":daemon-task-definition/") {
        return Ok(Definition::default());
    }
    let call = client.call(ACTION, arn, async {
        let sent = client.ecs.describe_task_definition().task_definition(arn).send().await;
        let described = sent.map_err(AwsError::from_sdk(ACTION))?.task_definition;
        described.ok_or_else(|| AwsError::other(ACTION, "the reply is empty"))
    });
    call.await.map(from_sdk)
}

fn from_sdk(definition: sdk::TaskDefinition) -> Definition {
    let containers = definition.container_definitions.unwrap_or_default();
    Definition {
        family: definition.family.unwrap_or_default(),
        revision: definition.revision.try_into().unwrap_or_default(),
        network_mode: match definition.network_mode {
            Some(sdk::NetworkMode::Awsvpc) => NetworkMode::Awsvpc,
            Some(sdk::NetworkMode::Host) => NetworkMode::Host,
            Some(sdk::NetworkMode::None) => NetworkMode::None,
            _ => NetworkMode::Bridge,
        },
        containers: containers.into_iter().map(container).collect(),
    }
}

fn has_health_check(container: &sdk::ContainerDefinition) -> bool {
    let command = container.health_check().and_then(|check| check.command().first());
    command.is_some_and(|kind| kind != "NONE")
}

fn container(container: sdk::ContainerDefinition) -> ContainerDefinition {
    let ports = container.port_mappings().iter().filter_map(|it| {
        let protocol = protocol(it.protocol());
        port_mapping(it.name(), it.container_port(), it.container_port_range(), protocol)
    });
    ContainerDefinition {
        ports: ports.collect(),
        has_health_check: has_health_check(&container),
        is_essential: container.essential != Some(false),
        name: container.name.unwrap_or_default(),
        labels: container.docker_labels.unwrap_or_default().into_iter().collect(),
    }
}

/// An unbound mapping, from ECS's `containerPort` or `containerPortRange`.
pub fn port_mapping(
    name: Option<&str>,
    port: Option<i32>,
    range: Option<&str>,
    protocol: Protocol,
) -> Option<PortMapping> {
    let (container_port, range_end) = first_and_last(port, range)?;
    let name = name.filter(|name| !name.is_empty()).map(str::to_owned);
    Some(PortMapping { name, container_port, range_end, host_port: None, protocol })
}

/// ECS writes 0 for a port that is not set.
pub(super) fn port(number: Option<i32>) -> Option<Port> {
    Port::new(number?.try_into().ok()?)
}

pub(super) fn first_and_last(
    single: Option<i32>,
    range: Option<&str>,
) -> Option<(Port, Option<Port>)> {
    port(single).map(|port| (port, None)).or_else(|| {
        let (first, last) = range?.split_once('-')?;
        Some((first.parse().ok()?, Some(last.parse().ok()?)))
    })
}

pub(super) fn protocol(protocol: Option<&TransportProtocol>) -> Protocol {
    if protocol == Some(&TransportProtocol::Udp) { Protocol::Udp } else { Protocol::Tcp }
}
