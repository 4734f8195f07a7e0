//! Builds the record that a task should have, from what ECS says and what is stored. No I/O.

use jiff::Timestamp;
use model::{
    AllowList, Container, Health, Labels, LeftOut, NetworkMode, PortMapping, Registration,
    TaskRecord,
};

use crate::ecs::{Addresses, ContainerDefinition, ContainerState, Definition, Deployment, Task};
use crate::timing::{CONSISTENCY_WINDOW, is_within};

/// The record that a running task should have; `None` if no container has a label to copy. Whether
/// it needs a weight, and its service's tags, are left to the caller.
pub fn wanted_record(
    task: &Task,
    definition: &Definition,
    deployment: Option<&Deployment>,
    host: Option<Addresses>,
    allow_list: &AllowList,
) -> Option<TaskRecord> {
    // Use the network mode: a bridge task can have an attachment too, for Service Connect or EBS.
    let addresses = match definition.network_mode {
        NetworkMode::Awsvpc => task.addresses,
        NetworkMode::Bridge | NetworkMode::Host => host.unwrap_or_default(),
        NetworkMode::None => Addresses::default(),
    };
    let containers = definition.containers.iter().filter_map(|defined| {
        let labels = allow_list.labels(&defined.labels);
        let state = task.containers.iter().find(|it| it.name == defined.name);
        let health = checked_health(task, definition, defined);
        (!labels.is_empty()).then(|| Container {
            name: defined.name.clone(),
            running: state.is_some_and(|it| it.running),
            has_health_check: health.is_some(),
            health: health.unwrap_or_else(|| health_of(task, &defined.name)),
            ports: bind(defined, state, definition.network_mode, addresses),
            labels: labels.into(),
        })
    });
    let containers: Vec<_> = containers.collect();
    if containers.is_empty() {
        return None;
    }
    let registrations = deployment.iter().flat_map(|it| &it.registrations);
    Some(TaskRecord {
        id: task.id.clone(),
        version: task.version,
        cluster: task.cluster.clone(),
        zone: task.zone.clone(),
        group: task.group.clone(),
        family: definition.family.clone(),
        revision: definition.revision,
        launch_type: task.launch_type.clone(),
        started_by: task.started_by.clone(),
        created_at: task.created_at,
        deployed_at: deployment.and_then(|it| it.created_at),
        service_created_at: deployment.and_then(|it| it.service_created_at),
        needs_weight: false,
        network_mode: definition.network_mode,
        ipv4: addresses.ipv4,
        ipv6: addresses.ipv6,
        health: task.health,
        containers,
        tags: allow_list.tags(&task.tags),
        service_tags: Labels::new(),
        registrations: registrations.map(|it| locate(it, definition)).collect(),
        allow_list: allow_list.digest(),
        left_out: LeftOut::default(),
    })
}

/// The worst result of the checks that `container` waits for; `None` if there are none.
///
/// A proxy is up long before the app behind it, so each container also waits for the health checks
/// of its task's essential containers.
fn checked_health(
    task: &Task,
    definition: &Definition,
    container: &ContainerDefinition,
) -> Option<Health> {
    let essential = definition.containers.iter().filter(|it| it.is_essential);
    let checked = essential.chain([container]).filter(|it| it.has_health_check);
    let results: Vec<_> = checked.map(|it| health_of(task, &it.name)).collect();
    let worst_first = [Health::Unhealthy, Health::Unknown, Health::Healthy];
    worst_first.into_iter().find(|it| results.contains(it))
}

fn health_of(task: &Task, container: &str) -> Health {
    task.containers.iter().find(|it| it.name == container).map(|it| it.health).unwrap_or_default()
}

/// Updates a stored record's health and tags without reading the task definition. Those two change
/// without an event. Returns `None` if anything else may have changed. This saves a cold worker one
/// call for each revision in the fleet.
pub(super) fn refresh(
    stored: &TaskRecord,
    task: &Task,
    allow_list: &AllowList,
) -> Option<TaskRecord> {
    let current = stored.version == task.version
        && stored.allow_list == allow_list.digest()
        && stored.left_out == LeftOut::default()
        && !stored.containers.is_empty()
        // To update a check that has not passed, we need the definition: it says which other
        // containers' checks this one waits for.
        && stored.containers.iter().all(|it| !it.has_health_check || it.health == Health::Healthy);
    if !current {
        return None;
    }
    let mut record =
        TaskRecord { health: task.health, tags: allow_list.tags(&task.tags), ..stored.clone() };
    for container in &mut record.containers {
        if container.has_health_check && task.health == Health::Unhealthy
            || health_of(task, &container.name) == Health::Unhealthy
        {
            container.health = Health::Unhealthy;
        }
    }
    Some(record)
}

/// The record to write over `stored`. It is `observed`, with the gaps in ECS's replies (health,
/// address, deployment, tags) filled from `stored`. `None` if `stored` has a newer version.
pub fn supersede(
    observed: &TaskRecord,
    stored: Option<&TaskRecord>,
    now: Timestamp,
) -> Option<TaskRecord> {
    let mut record = observed.clone();
    let Some(stored) = stored else { return Some(record) };
    if stored.version > record.version {
        return None;
    }
    let known = |new: Health, old: Health| if new == Health::Unknown { old } else { new };
    record.health = known(record.health, stored.health);
    for container in &mut record.containers {
        let old = stored.containers.iter().find(|it| it.name == container.name);
        container.health = known(container.health, old.map(|it| it.health).unwrap_or_default());
    }
    if record.address().is_none() {
        (record.ipv4, record.ipv6) = (stored.ipv4, stored.ipv6);
    }
    if !has_deployment(&record) {
        record.needs_weight |= stored.needs_weight;
    }
    if !has_deployment(&record) && (has_deployment(stored) || record.deployed_at.is_none()) {
        copy_deployment(&mut record, stored);
    }
    // For a new task, some of ECS's replies have the tags and others do not.
    if is_within(CONSISTENCY_WINDOW, record.created_at, now) && record.tags.is_empty() {
        record.tags.clone_from(&stored.tags);
    }
    Some(record)
}

/// Fills in a deployment that could not be read, from the service's other records. A task of the
/// same deployment supplies all of it. Any other supplies only the service's creation time, which
/// decides who wins when two services use one name.
pub(super) fn deployment_from_others(record: &mut TaskRecord, others: &[&TaskRecord]) {
    match others.iter().find(|it| has_deployment(it) && it.started_by == record.started_by) {
        Some(other) => copy_deployment(record, other),
        None => record.service_created_at = others.iter().find_map(|it| it.service_created_at),
    }
}

fn copy_deployment(record: &mut TaskRecord, from: &TaskRecord) {
    record.deployed_at = from.deployed_at;
    // `has_deployment` recognises `Deployment::unknown` by its missing `service_created_at`. So
    // when we copy such a placeholder, we must not keep our own value.
    let borrowed = record.service_created_at.filter(|_| from.deployed_at.is_none());
    record.service_created_at = from.service_created_at.or(borrowed);
    record.registrations.clone_from(&from.registrations);
}

/// Whether it has ECS's own deployment, and not [`Deployment::unknown`].
pub(super) fn has_deployment(record: &TaskRecord) -> bool {
    record.deployed_at.is_some() && record.service_created_at.is_some()
}

/// Whether the record has its address and its deployment. The calls that supply them are eventually
/// consistent, so either may be missing at first.
pub(super) fn is_complete(record: &TaskRecord) -> bool {
    (record.network_mode == NetworkMode::None || record.address().is_some())
        && (record.service().is_none() || has_deployment(record))
}

/// The container's port mappings, with their host ports filled in.
fn bind(
    defined: &ContainerDefinition,
    state: Option<&ContainerState>,
    mode: NetworkMode,
    addresses: Addresses,
) -> Vec<PortMapping> {
    // Docker binds a port once for each IP family, and not always to the same host port.
    let mut families = state.map_or([&[][..]; 2], |it| [&it.bindings, &it.ipv6_bindings]);
    if addresses.ipv4.is_none() && addresses.ipv6.is_some() {
        families.reverse();
    }
    let bound = defined.ports.iter().map(|mapping| {
        let host_port = match mode {
            NetworkMode::Awsvpc | NetworkMode::Host => Some(mapping.container_port),
            NetworkMode::None => None,
            // One container port may be mapped to several host ports. Any of them reaches it.
            NetworkMode::Bridge => families.into_iter().flatten().find_map(|binding| {
                let same = binding.container_port == mapping.container_port
                    && binding.protocol == mapping.protocol;
                binding.host_port.filter(|_| same)
            }),
        };
        PortMapping { host_port, ..mapping.clone() }
    });
    bound.collect()
}

/// Fills in the container, port and port name, from whichever of them ECS named.
fn locate(registration: &Registration, definition: &Definition) -> Registration {
    let containers = definition.containers.iter();
    let named =
        containers.filter(|it| registration.container.as_ref().is_none_or(|name| *name == it.name));
    let mut mappings =
        named.flat_map(|container| container.ports.iter().map(move |it| (container, it)));
    let found = mappings.find(|(_, mapping)| match &registration.port_name {
        Some(name) => mapping.name.as_ref() == Some(name),
        None => registration.port == Some(mapping.container_port),
    });
    match found {
        Some((container, mapping)) => Registration {
            container: Some(container.name.clone()),
            port: Some(mapping.container_port),
            port_name: mapping.name.clone(),
            ..registration.clone()
        },
        None => registration.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YOUNG: Timestamp = Timestamp::UNIX_EPOCH;
    const OLD: Timestamp = Timestamp::MAX;

    fn record(version: u64, health: Health) -> TaskRecord {
        let containers = vec![Container { health, ..Container::default() }];
        TaskRecord {
            version,
            health,
            containers,
            ..TaskRecord::example("api", "a".parse().unwrap())
        }
    }

    #[test]
    fn a_lower_version_is_never_written() {
        assert_eq!(
            supersede(&record(2, Health::Healthy), Some(&record(3, Health::Unknown)), YOUNG),
            None
        );
    }

    #[test]
    fn only_a_known_health_replaces_a_known_health() {
        let stored = record(3, Health::Healthy);
        let after = |health| supersede(&record(4, health), Some(&stored), OLD);
        assert_eq!(after(Health::Unknown), Some(record(4, Health::Healthy)));
        assert_eq!(after(Health::Unhealthy), Some(record(4, Health::Unhealthy)));
    }

    #[test]
    fn a_look_up_that_found_nothing_erases_nothing() {
        let mut stored = record(3, Health::Unknown);
        stored.deployed_at = Some(Timestamp::UNIX_EPOCH);
        stored.tags.insert("team".into(), "shop".into());
        let blind = TaskRecord { ipv4: None, ..record(3, Health::Unknown) };
        assert_eq!(supersede(&blind, Some(&stored), YOUNG), Some(stored.clone()));
        assert!(supersede(&blind, Some(&stored), OLD).unwrap().tags.is_empty());
    }
}
