//! The records that the user's definitions would give.

use std::net::Ipv4Addr;

use annotator::ecs::{Addresses, ContainerState, Deployment, Lifecycle, Task};
use annotator::wanted_record;
use jiff::{SignedDuration, Timestamp};
use model::{AllowList, ClusterArn, Health, Labels, Owner, Port, PortMapping};
use shared::{Snapshot, placement};

use super::site::Site;
use crate::input::running::FIRST_DYNAMIC_PORT;
use crate::input::{Files, Named};

/// It stands for the address that the task will get. RFC 5737 reserves it for examples.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// What discovery would read from Cloud Map, with one task of each definition running in the place of
/// its service's live ones.
pub fn snapshot(files: &Files, site: &Site, allow_list: &AllowList) -> anyhow::Result<Snapshot> {
    let (mut snapshot, mut next_port) = (site.live.as_ref().clone(), FIRST_DYNAMIC_PORT);
    for named in &files.definitions {
        snapshot.records.remove(&site.owner(&named.service));
    }
    let live = || site.live.records.iter();
    let latest = live().map(|it| it.created_at).max().unwrap_or_default();
    for (named, number) in files.definitions.iter().zip(1..) {
        // An earlier file is the older owner, unless its service runs already.
        let created_at = latest.checked_add(SignedDuration::from_millis(number))?;
        let task = Task { created_at, ..task(named, &site.cluster, number, &mut next_port)? };
        let deployment = Deployment { created_at: Some(created_at), ..Deployment::default() };
        let host = Some(task.addresses);
        let wanted = wanted_record(&task, &named.definition, Some(&deployment), host, allow_list);
        let Some(mut record) = wanted else { continue };
        let own = live().filter(|it| it.cluster == record.cluster && it.group == record.group);
        record.service_created_at =
            own.filter_map(|it| it.service_created_at.or(it.deployed_at)).min();
        match placement::preview(&record) {
            Ok(stored) => snapshot.records.tasks.extend(stored.map(Into::into)),
            Err(too_large) => snapshot.problems.push(too_large.problem().of_task(&record)),
        }
    }
    Ok(snapshot)
}

/// A healthy task, whose fields are as long as a real one's.
fn task(
    named: &Named,
    cluster: &ClusterArn,
    number: i64,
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
        created_at: Timestamp::default(),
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
