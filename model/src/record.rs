//! What we know about one task.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::container::{Container, Health, Labels};
use crate::ids::{ClusterArn, ServiceArn, TaskId};
use crate::owner::Owner;
use crate::ports::{NetworkMode, Port};

/// One running task that has labels to copy to Cloud Map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskRecord {
    /// The last segment of the task's ARN, and the id of its Cloud Map instances.
    pub id: TaskId,
    /// ECS's counter of the task's events. A change of health does not increase it.
    pub version: u64,
    /// The cluster, with its account and region.
    pub cluster: ClusterArn,
    /// The availability zone.
    pub zone: Option<String>,
    /// `service:<name>`, `family:<name>`, or what `RunTask` was given.
    pub group: String,
    /// The task definition's family.
    pub family: String,
    /// The task definition's revision.
    pub revision: u32,
    /// `FARGATE`, `EC2`, ...
    pub launch_type: Option<String>,
    /// What started the task: for a service, the id of a deployment or task set.
    pub started_by: Option<String>,
    /// When ECS created the task.
    pub created_at: Timestamp,
    /// When ECS created the task's deployment, or the task's own creation time if ECS knows no
    /// such deployment. A service's task lacks it only while its deployment cannot be read.
    pub deployed_at: Option<Timestamp>,
    /// When the task's service was created, if it has one.
    pub service_created_at: Option<Timestamp>,
    /// Whether its service shifts traffic by weight instead of rolling. The task then gets traffic
    /// only through its deployment's weight.
    pub needs_weight: bool,
    /// Decides which address and port reach a container.
    pub network_mode: NetworkMode,
    /// The task's own address in `awsvpc` mode, else its host's.
    pub ipv4: Option<Ipv4Addr>,
    /// Like `ipv4`.
    pub ipv6: Option<Ipv6Addr>,
    /// The health of the essential containers together.
    pub health: Health,
    /// The containers that have a copied label, in the order of their definition.
    pub containers: Vec<Container>,
    /// The allow-listed task tags.
    pub tags: Labels,
    /// The allow-listed tags of its ECS service.
    pub service_tags: Labels,
    /// Where ECS itself publishes the task in Cloud Map.
    pub registrations: Vec<Registration>,
    /// A digest of the allow-list that chose the labels.
    pub allow_list: u32,
    /// What this instance had no room for.
    pub left_out: LeftOut,
}

/// A Cloud Map service under which Service Connect or service discovery publishes a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    /// The Cloud Map service.
    pub arn: ServiceArn,
    /// The name of its namespace.
    pub namespace: String,
    /// Its name.
    pub service: String,
    /// The container that it stands for. An A record may name none, and stands for all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// The container port that it stands for. An A record names none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<Port>,
    /// The name of that port's mapping.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port_name: Option<String>,
    /// Whether Service Connect's proxy answers on the container port itself, with TLS.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tls: bool,
}

/// The parts of a record that did not fit in its Cloud Map instance.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeftOut {
    /// The containers that have lost all their labels, or the values of some.
    pub labels: BTreeSet<String>,
    /// Whether the tags were dropped.
    pub tags: bool,
    /// Whether some `cloudmap.<key>` label did not become an attribute.
    pub attributes: bool,
}

impl LeftOut {
    /// The placeholder for a label's value that did not fit.
    pub const VALUE: &str = "(too large for Cloud Map)";
}

impl TaskRecord {
    /// Whether none of the container's labels fitted.
    pub fn has_lost_all_labels(&self, container: &Container) -> bool {
        container.labels.is_empty() && self.left_out.labels.contains(&container.name)
    }

    /// The ECS service that runs the task.
    pub fn service(&self) -> Option<&str> {
        Owner::service_in(&self.group)
    }

    /// The id of its deployment or task set, if it has a service.
    pub fn deployment_id(&self) -> Option<&str> {
        self.service().and(self.started_by.as_deref())
    }

    /// Whether the task's deployment could not be read, so that `registrations` may lack some.
    pub fn awaits_deployment(&self) -> bool {
        self.service().is_some() && self.deployed_at.is_none()
    }

    /// Its service, family or group.
    pub fn owner(&self) -> Owner {
        Owner::new(&self.cluster, &self.group)
    }

    /// The value of a copied tag. The task's own wins over its service's.
    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tags.get(key).or_else(|| self.service_tags.get(key)).map(String::as_str)
    }

    /// Its task definition, as `family:revision`.
    pub fn definition(&self) -> String {
        format!("{}:{}", self.family, self.revision)
    }

    /// The task's ARN, in the long format.
    pub fn task_arn(&self) -> String {
        self.cluster.task_arn(&self.id)
    }

    /// The ARN of the task's definition.
    pub fn definition_arn(&self) -> String {
        format!("{}task-definition/{}:{}", self.cluster.arn_prefix(), self.family, self.revision)
    }

    /// The address that reaches the task: IPv4 first.
    pub fn address(&self) -> Option<IpAddr> {
        self.ipv4.map(IpAddr::V4).or(self.ipv6.map(IpAddr::V6))
    }

    /// Advice on how to give the task an address, for when it has none.
    pub fn address_advice(&self) -> &'static str {
        match self.network_mode {
            NetworkMode::Bridge | NetworkMode::Host => {
                "neither EC2 nor Systems Manager gives its host's, so set the container instance's \
                 attribute cloudmap-sd.address"
            }
            NetworkMode::Awsvpc | NetworkMode::None => "use awsvpc, or bridge or host on EC2",
        }
    }

    /// The task's address with a resolved port. It prints IPv6 in brackets.
    pub fn socket(&self, port: Port) -> Option<SocketAddr> {
        self.address().map(|address| SocketAddr::new(address, port.get()))
    }

    /// Whether `container` should be scraped. Only a task that is RUNNING has a record.
    pub fn is_live(&self, container: &Container) -> bool {
        container.running
    }

    /// Whether `container` should get traffic.
    pub fn is_ready(&self, container: &Container) -> bool {
        self.is_live(container)
            && self.health != Health::Unhealthy
            && (!container.has_health_check || container.health == Health::Healthy)
    }

    /// Whether a live container's health check has yet to report.
    pub fn awaits_health(&self) -> bool {
        self.containers.iter().any(|container| {
            container.running && container.has_health_check && container.health == Health::Unknown
        })
    }

    /// Whether ECS says that the task, or a check that a container waits for, is unhealthy.
    pub fn is_unhealthy(&self) -> bool {
        self.health == Health::Unhealthy
            || self.containers.iter().any(|container| container.health == Health::Unhealthy)
    }

    /// Whether one of its containers should get traffic.
    pub fn has_ready_container(&self) -> bool {
        self.containers.iter().any(|container| self.is_ready(container))
    }

    /// The Cloud Map service under which ECS publishes a container port: the one that names the
    /// port, else an A record that stands for the whole container or task.
    pub fn publication(&self, container: &Container, port: Port) -> Option<&Registration> {
        let covering = || {
            self.registrations
                .iter()
                .filter(|it| it.container.as_ref().is_none_or(|name| *name == container.name))
        };
        covering()
            .find(|it| it.port == Some(port))
            .or_else(|| covering().find(|it| it.port.is_none()))
    }

    /// A healthy `awsvpc` task of `service` with no containers, for previews and tests to fill in.
    pub fn example(service: &str, id: TaskId) -> Self {
        Self {
            id,
            version: 1,
            cluster: ClusterArn::example("default"),
            zone: None,
            group: Owner::group_of(service),
            family: service.to_owned(),
            revision: 1,
            launch_type: None,
            started_by: None,
            created_at: Timestamp::UNIX_EPOCH,
            deployed_at: None,
            service_created_at: None,
            needs_weight: false,
            network_mode: NetworkMode::Awsvpc,
            ipv4: Some(Ipv4Addr::LOCALHOST),
            ipv6: None,
            health: Health::Unknown,
            containers: Vec::new(),
            tags: Labels::new(),
            service_tags: Labels::new(),
            registrations: Vec::new(),
            allow_list: 0,
            left_out: LeftOut::default(),
        }
    }
}
