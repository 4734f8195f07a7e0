//! The records that the user's definitions would give.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use annotator::ecs::{Addresses, ContainerState, Deployment, Lifecycle, Task};
use annotator::wanted_record;
use jiff::{SignedDuration, Timestamp};
use model::{AllowList, ClusterArn, Health, Labels, Owner, Port, PortMapping};
use shared::{Snapshot, placement};

use super::destination::Destination;
use crate::input::running::FIRST_DYNAMIC_PORT;
use crate::input::{Files, Named};

/// A placeholder for the task's address. RFC 5737 reserves it for examples.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// What discovery would read from Cloud Map if one task of each definition replaced the live tasks
/// of its service.
pub fn snapshot(
    files: &Files,
    destination: &Destination,
    allow_list: &AllowList,
) -> anyhow::Result<Snapshot> {
    let mut snapshot = destination.live.as_ref().clone();
    let mut next_port = FIRST_DYNAMIC_PORT;
    snapshot
        .records
        .remove(&files.definitions.iter().map(|it| destination.owner(&it.service)).collect());
    let live = || destination.live.records.iter();
    let latest = live().map(|it| it.created_at).max().unwrap_or_default();
    let mut ages = BTreeMap::<Owner, Timestamp>::new();
    for record in live() {
        if let Some(time) = record.service_created_at.or(record.deployed_at) {
            ages.entry(record.owner()).and_modify(|age| *age = time.min(*age)).or_insert(time);
        }
    }
    for (named, number) in files.definitions.iter().zip(1..) {
        // An earlier file counts as the older owner. A service that is already running keeps its
        // age.
        let created_at = latest.checked_add(SignedDuration::from_millis(number))?;
        let task = task(named, &destination.cluster, number, created_at, &mut next_port)?;
        let deployment = Deployment { created_at: Some(created_at), ..Deployment::default() };
        let host = Some(task.addresses);
        let wanted = wanted_record(&task, &named.definition, Some(&deployment), host, allow_list);
        let Some(mut record) = wanted else { continue };
        record.service_created_at = ages.get(&record.owner()).copied();
        match placement::preview(&record) {
            Ok(stored) => snapshot.records.tasks.extend(stored.map(Into::into)),
            Err(too_large) => snapshot.problems.push(too_large.problem().of_task(&record)),
        }
    }
    Ok(snapshot)
}

/// A healthy task. Its fields are as long as a real task's, so that size limits are checked
/// correctly.
fn task(
    named: &Named,
    cluster: &ClusterArn,
    number: i64,
    created_at: Timestamp,
    next_port: &mut u16,
) -> anyhow::Result<Task> {
    let containers = named.definition.containers.iter().map(|container| ContainerState {
        name: container.name.clone(),
        running: true,
        health: Health::Healthy,
        bindings: container.ports.iter().map(|mapping| bind(mapping, next_port)).collect(),
        ipv6_bindings: Vec::new(),
    });
    Ok(Task {
        id: format!("{number:032x}").parse()?,
        cluster: cluster.clone(),
        version: 1,
        lifecycle: Lifecycle::Running,
        group: Owner::group_of(&named.service),
        definition_arn: String::new(),
        started_by: Some(format!("ecs-svc/{number:019}")),
        created_at,
        started_at: None,
        zone: Some("us-east-1a".to_owned()),
        launch_type: Some("FARGATE".to_owned()),
        container_instance_arn: None,
        addresses: Addresses { ipv4: Some(ADDRESS), ipv6: None },
        health: Health::Healthy,
        containers: containers.collect(),
        tags: Labels::new(),
    })
}

/// Binds a port as Docker does in bridge mode: to the mapping's own host port, or else to the next
/// dynamic ones.
fn bind(mapping: &PortMapping, next_port: &mut u16) -> PortMapping {
    let first = mapping.container_port;
    let width = mapping.range_end.map_or(0, |last| last.get().saturating_sub(first.get())) + 1;
    let dynamic = || Port::new(std::mem::replace(next_port, next_port.checked_add(width)?));
    PortMapping { host_port: mapping.host_port.or_else(dynamic).or(Some(first)), ..mapping.clone() }
}
