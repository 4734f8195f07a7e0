//! The records that the user's definitions would give.

use std::net::Ipv4Addr;

use annotator::ecs::{Addresses, ContainerState, Deployment, Lifecycle, Task};
use annotator::wanted_record;
use jiff::Timestamp;
use model::{AllowList, ClusterArn, Health, Labels, Owner, Port, PortMapping};
use shared::{Snapshot, placement};

use crate::input::running::FIRST_DYNAMIC_PORT;
use crate::input::{CLUSTER, Files, Named};

/// It stands for the address that the task will get. RFC 5737 reserves it for examples.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// What discovery would read from Cloud Map, with one task of each definition running.
pub fn snapshot(files: &Files, allow_list: &AllowList) -> anyhow::Result<Snapshot> {
    let (mut snapshot, mut next_port) = (Snapshot::default(), FIRST_DYNAMIC_PORT);
    for (named, number) in files.definitions.iter().zip(1..) {
        let task = task(named, number, &mut next_port)?;
        let deployment = Deployment { created_at: Some(task.created_at), ..Deployment::default() };
        let host = Some(task.addresses);
        let wanted = wanted_record(&task, &named.definition, Some(&deployment), host, allow_list);
        let Some(record) = wanted else { continue };
        match placement::preview(&record) {
            Ok(stored) => snapshot.records.tasks.extend(stored.map(Into::into)),
            Err(too_large) => snapshot.problems.push(too_large.problem().of_task(&record)),
        }
    }
    Ok(snapshot)
}

/// A healthy task, whose fields are as long as a real one's. An earlier file is the older owner.
fn task(named: &Named, number: i64, next_port: &mut u16) -> anyhow::Result<Task> {
    let containers = named.definition.containers.iter().map(|container| ContainerState {
        name: container.name.clone(),
        running: true,
        health: Health::Healthy,
        bindings: container.ports.iter().map(|mapping| bind(mapping, next_port)).collect(),
    });
    Ok(Task {
        id: format!("{number:032x}").parse()?,
        cluster: ClusterArn::example(CLUSTER),
        version: 1,
        lifecycle: Lifecycle::Running,
        group: Owner::group_of(&named.service),
        definition_arn: String::new(),
        started_by: Some(format!("ecs-svc/{number:019}")),
        created_at: Timestamp::from_millisecond(number)?,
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

/// As Docker does in bridge mode: to the mapping's own host port, else to the next dynamic ones.
fn bind(mapping: &PortMapping, next_port: &mut u16) -> PortMapping {
    let first = mapping.container_port;
    let width = mapping.range_end.map_or(0, |last| last.get().saturating_sub(first.get())) + 1;
    let dynamic = || Port::new(std::mem::replace(next_port, next_port.checked_add(width)?));
    PortMapping { host_port: mapping.host_port.or_else(dynamic).or(Some(first)), ..mapping.clone() }
}
