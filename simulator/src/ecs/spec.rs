//! How a test describes services and tasks, and what it can learn of them.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

/// One deployment of an ECS service.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServiceSpec {
    /// The cluster's name.
    pub cluster: String,
    /// The service's name.
    pub name: String,
    /// The task definition's ARN.
    pub definition: String,
    /// The ports that Service Connect publishes.
    pub connect: Vec<ConnectPort>,
    /// Classic service discovery.
    pub registry: Option<Registry>,
    /// Whether it is a task set of an external controller.
    pub task_set: bool,
}

impl ServiceSpec {
    /// A service that ECS publishes nowhere.
    pub fn new(cluster: &str, name: &str, definition: &str) -> Self {
        Self {
            cluster: cluster.to_owned(),
            name: name.to_owned(),
            definition: definition.to_owned(),
            ..Self::default()
        }
    }
}

/// One entry of `serviceConnectConfiguration.services`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are ECS's of the same name")]
pub struct ConnectPort {
    pub namespace: String,
    pub port_name: String,
    pub discovery_name: Option<String>,
    pub ingress_port_override: Option<u16>,
    pub tls: bool,
}

impl ConnectPort {
    /// The port mapping `port_name`, published as `discovery_name`.
    pub fn new(namespace: &str, port_name: &str, discovery_name: &str) -> Self {
        let discovery_name = (discovery_name != port_name).then(|| discovery_name.to_owned());
        Self {
            namespace: namespace.to_owned(),
            port_name: port_name.to_owned(),
            discovery_name,
            ..Self::default()
        }
    }

    pub(super) fn name(&self) -> &str {
        self.discovery_name.as_ref().unwrap_or(&self.port_name)
    }
}

/// A classic service registry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registry {
    /// The namespace's name.
    pub namespace: String,
    /// The Cloud Map service's name.
    pub name: String,
    /// The container and port of an SRV record. An A record has none.
    pub srv: Option<(String, u16)>,
}

impl Registry {
    /// A registry with A records.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned(), srv: None }
    }
}

/// Where a task runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Launch {
    /// Fargate for `awsvpc`, and EC2 for the other modes.
    #[default]
    ByNetworkMode,
    /// EC2, also for `awsvpc`.
    Ec2,
    /// ECS Managed Instances, in an account that hides them from EC2's listings.
    Managed,
    /// ECS Anywhere.
    External,
}

/// What is special about one task. By default it gets a 127.x address, and is healthy at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskSpec {
    /// Where it runs.
    pub launch: Launch,
    /// Its own address in `awsvpc` mode, else its host's.
    pub ipv4: Option<Ipv4Addr>,
    /// Its IPv6 address. In `awsvpc` mode, without `ipv4` the task is IPv6-only. In the other
    /// modes its host is.
    pub ipv6: Option<Ipv6Addr>,
    /// The host ports that Docker chooses in bridge mode, by container port.
    pub host_ports: BTreeMap<u16, u16>,
    /// Other host ports that Docker chooses for IPv6. ECS then lists those bindings first.
    pub ipv6_host_ports: BTreeMap<u16, u16>,
    /// How long after RUNNING its health checks pass; never, if `None`.
    pub healthy_after: Option<Duration>,
    /// Its tags.
    pub tags: BTreeMap<String, String>,
}

impl Default for TaskSpec {
    fn default() -> Self {
        Self {
            launch: Launch::default(),
            ipv4: None,
            ipv6: None,
            host_ports: BTreeMap::new(),
            ipv6_host_ports: BTreeMap::new(),
            healthy_after: Some(Duration::ZERO),
            tags: BTreeMap::new(),
        }
    }
}

/// The truth about a task. Times count from the simulator's start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskFacts {
    /// Its id.
    pub id: String,
    /// Its ARN.
    pub arn: String,
    /// `service:<name>` or `family:<name>`.
    pub group: String,
    /// Its `lastStatus`.
    pub last_status: &'static str,
    /// RUNNING, and not stopping.
    pub live: bool,
    /// Live, and healthy if it has a check.
    pub ready: bool,
    /// Whether its health check fails.
    pub unhealthy: bool,
    /// When it first was ready.
    pub ready_at: Option<Duration>,
    /// When ECS decided to stop it.
    pub stopping_at: Option<Duration>,
    /// When ECS sent each of its events that a rule matched, and that was not lost.
    pub announced_at: Vec<Duration>,
    /// Its own address or its host's, IPv4 first.
    pub address: Option<IpAddr>,
    /// The host port of each container, container port and protocol, in bridge mode.
    pub host_ports: BTreeMap<(String, u16, String), u16>,
    /// Its deployment's percentage of the production traffic from each time on. None if it rolls.
    pub shares: Vec<(Duration, u16)>,
    /// Its tags.
    pub tags: BTreeMap<String, String>,
}
