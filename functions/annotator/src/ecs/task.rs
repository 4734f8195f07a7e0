//! Tasks, as `ListTasks` and `DescribeTasks` have them.

use aws_sdk_ecs::primitives::DateTime;
use aws_sdk_ecs::types::{self as sdk, HealthStatus, TaskField};
use jiff::Timestamp;
use model::{ClusterArn, Health, InvalidId, Labels, Owner, PortMapping, TaskId};
use shared::Settings;
use shared::aws::{AwsError, optional};

use super::client::{Client, NO_CLUSTER};
use super::definition::{first_and_last, port_mapping, protocol};
use super::host::Addresses;

/// The most that `DescribeTasks` and `DescribeContainerInstances` take, and `ListTasks` gives.
pub const TASKS_PER_CALL: usize = 100;

/// One page of a cluster's running tasks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskPage {
    /// The tasks, each with its cluster's ARN.
    pub tasks: Vec<(ClusterArn, TaskId)>,
    /// The token for the next page.
    pub next: Option<String>,
}

/// Where a task is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    /// Not RUNNING yet.
    Starting,
    /// RUNNING, and meant to be.
    Running,
    /// ECS has decided to stop it, and `lastStatus` has not passed RUNNING.
    Stopping,
    /// `lastStatus` has passed RUNNING.
    Ended,
}

/// What ECS says about one task now.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are the record's, or ECS's of the same name")]
pub struct Task {
    pub id: TaskId,
    pub cluster: ClusterArn,
    pub version: u64,
    pub lifecycle: Lifecycle,
    pub group: String,
    pub definition_arn: String,
    pub started_by: Option<String>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub zone: Option<String>,
    pub launch_type: Option<String>,
    pub container_instance_arn: Option<String>,
    /// Those of the task's own interface.
    pub addresses: Addresses,
    pub health: Health,
    /// With those that ECS injects, which the definition does not have.
    pub containers: Vec<ContainerState>,
    pub tags: Labels,
}

/// What ECS says about one container now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are the record's")]
pub struct ContainerState {
    pub name: String,
    pub running: bool,
    pub health: Health,
    /// Its `networkBindings` for IPv4. Only bridge mode is sure to have any.
    pub bindings: Vec<PortMapping>,
    /// Those for IPv6, to which Docker may give other host ports.
    pub ipv6_bindings: Vec<PortMapping>,
}

pub(super) async fn list(
    client: &Client,
    cluster: &str,
    service: Option<&str>,
    token: Option<String>,
) -> Result<Option<TaskPage>, AwsError> {
    const ACTION: &str = "ecs:ListTasks";
    let request = client.ecs.list_tasks().cluster(cluster).set_next_token(token);
    let call = client.call(ACTION, cluster, async {
        let sent = request.set_service_name(service.map(str::to_owned)).send().await;
        let absent = [NO_CLUSTER[0], "ServiceNotFoundException"];
        optional(sent.map_err(AwsError::from_sdk(ACTION)), &absent)
    });
    let Some(page) = call.await? else { return Ok(None) };
    let name = ClusterArn::name_in(cluster);
    let tasks = page.task_arns().iter().map(|arn| {
        let prefix = arn.split_once(":task/").unwrap_or_default().0;
        Ok((format!("{prefix}:cluster/{name}").parse()?, TaskId::from_arn(arn)?))
    });
    let tasks = tasks.collect::<Result<_, InvalidId>>();
    let tasks = tasks.map_err(|error| AwsError::other(ACTION, error))?;
    Ok(Some(TaskPage { tasks, next: page.next_token }))
}

pub(super) async fn describe(
    client: &Client,
    cluster: &str,
    tasks: &[&TaskId],
) -> Result<Vec<Task>, AwsError> {
    const ACTION: &str = "ecs:DescribeTasks";
    let request = client.ecs.describe_tasks().cluster(cluster);
    let request = request.set_tasks(Some(tasks.iter().map(ToString::to_string).collect()));
    let call = client.call(ACTION, cluster, async {
        let sent =
            request.set_include(client.reads_tags.then(|| vec![TaskField::Tags])).send().await;
        optional(sent.map_err(AwsError::from_sdk(ACTION)), &NO_CLUSTER)
    });
    let Some(reply) = call.await? else { return Ok(Vec::new()) };
    // A task that is absent from the result loses its record, so the reply must account for every
    // task.
    let missing = reply.failures().iter().filter(|it| it.reason() == Some("MISSING")).count();
    if reply.tasks().len() + missing < tasks.len() {
        let reasons: Vec<_> = reply.failures().iter().filter_map(|it| it.reason()).collect();
        return Err(AwsError::other(ACTION, format!("some tasks were not described: {reasons:?}")));
    }
    let described = reply.tasks().iter().map(Task::from_sdk);
    described.collect::<Result<_, _>>().map_err(|error| AwsError::other(ACTION, error))
}

pub(crate) fn is_before_running(last_status: &str) -> bool {
    matches!(last_status, "PROVISIONING" | "PENDING" | "ACTIVATING")
}

impl Task {
    /// The ECS service that runs the task.
    pub fn service(&self) -> Option<&str> {
        Owner::service_in(&self.group)
    }

    /// The time from which the task should have a record, or `None` if it never should.
    pub fn recorded_from(&self, settings: &Settings) -> Option<Timestamp> {
        if self.service().is_some() {
            return Some(Timestamp::MIN);
        }
        settings.standalone_tasks.recorded_from(self.started_at.unwrap_or(self.created_at))
    }

    /// Whether it should have a record by `now`, if it has labels to copy.
    pub fn is_recorded_at(&self, now: Timestamp, settings: &Settings) -> bool {
        self.recorded_from(settings).is_some_and(|time| time <= now)
    }

    fn from_sdk(task: &sdk::Task) -> Result<Self, InvalidId> {
        Ok(Self {
            id: TaskId::from_arn(task.task_arn().unwrap_or_default())?,
            cluster: task.cluster_arn().unwrap_or_default().parse()?,
            version: task.version().try_into().unwrap_or_default(),
            lifecycle: lifecycle(task),
            group: task.group.clone().unwrap_or_default(),
            definition_arn: task.task_definition_arn.clone().unwrap_or_default(),
            started_by: task.started_by.clone(),
            created_at: timestamp(task.created_at()).unwrap_or_default(),
            started_at: timestamp(task.started_at()),
            zone: task.availability_zone.clone(),
            launch_type: task.launch_type().map(|it| it.as_str().to_owned()),
            container_instance_arn: task.container_instance_arn.clone(),
            addresses: addresses(task),
            health: health(task.health_status()),
            containers: task.containers().iter().map(container).collect(),
            tags: tags(task.tags()),
        })
    }
}

pub(super) fn tags(all: &[sdk::Tag]) -> Labels {
    let pairs = all.iter().filter_map(|tag| Some((tag.key()?, tag.value().unwrap_or_default())));
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn lifecycle(task: &sdk::Task) -> Lifecycle {
    match (task.last_status().unwrap_or_default(), task.desired_status()) {
        ("DEACTIVATING" | "STOPPING" | "DEPROVISIONING" | "STOPPED" | "DELETED", _) => {
            Lifecycle::Ended
        }
        (_, Some("STOPPED")) => Lifecycle::Stopping,
        ("RUNNING", _) => Lifecycle::Running,
        _ => Lifecycle::Starting,
    }
}

/// The task's addresses, from its containers or else from any attachment. All attachments are
/// searched because ECS spells their type in several ways, and the network interface is not always
/// the first.
fn addresses(task: &sdk::Task) -> Addresses {
    let interfaces = || task.containers().iter().flat_map(sdk::Container::network_interfaces);
    let detail = |name: &str| {
        let mut details = task.attachments().iter().flat_map(sdk::Attachment::details);
        details.find(|it| it.name() == Some(name))?.value()
    };
    let ipv4 = interfaces().find_map(|it| it.private_ipv4_address()?.parse().ok());
    let ipv6 = interfaces().find_map(|it| it.ipv6_address()?.parse().ok());
    Addresses {
        ipv4: ipv4.or_else(|| detail("privateIPv4Address")?.parse().ok()),
        ipv6: ipv6.or_else(|| detail("ipv6Address")?.parse().ok()),
    }
}

fn container(container: &sdk::Container) -> ContainerState {
    let bindings = |for_ipv6: bool| {
        let all = container.network_bindings().iter();
        let of_family =
            all.filter(|it| it.bind_ip().is_some_and(|ip| ip.contains(':')) == for_ipv6);
        of_family.filter_map(binding).collect()
    };
    ContainerState {
        name: container.name.clone().unwrap_or_default(),
        running: container.last_status() == Some("RUNNING"),
        health: health(container.health_status()),
        bindings: bindings(false),
        ipv6_bindings: bindings(true),
    }
}

fn binding(binding: &sdk::NetworkBinding) -> Option<PortMapping> {
    let protocol = protocol(binding.protocol());
    let mapping =
        port_mapping(None, binding.container_port(), binding.container_port_range(), protocol)?;
    let host_ports = first_and_last(binding.host_port(), binding.host_port_range());
    Some(PortMapping { host_port: host_ports.map(|(first, _)| first), ..mapping })
}

fn health(status: Option<&HealthStatus>) -> Health {
    Health::named(status.map(HealthStatus::as_str))
}

/// ECS sends seconds as a float, so anything finer than a millisecond is rounding.
pub(super) fn timestamp(time: Option<&DateTime>) -> Option<Timestamp> {
    let nanoseconds = time?.as_nanos();
    Timestamp::from_millisecond(((nanoseconds + 500_000) / 1_000_000).try_into().ok()?).ok()
}
