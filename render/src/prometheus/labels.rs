//! A target's labels: the meta labels, and valid names for the user's own.

use std::borrow::Cow;
use std::collections::BTreeMap;

use model::{Container, Labels, Problem, Reason, ResolvedPort, TaskRecord, strip_prefix};

use super::conventions::Label;
use super::members::{Members, write_own_member};

/// Label names and values, in a stable order.
pub type TargetLabels = BTreeMap<Cow<'static, str>, String>;

/// The meta labels that all tasks of a revision share. Here and below, the names are those of
/// Prometheus's own ECS discovery, where it has one.
pub(super) fn of_revision(record: &TaskRecord, container: &Container) -> Members {
    let mut members = Members::default();
    for (name, value) in [
        ("__meta_ecs_cluster", Some(record.cluster.name())),
        ("__meta_ecs_cluster_arn", Some(record.cluster.as_str())),
        ("__meta_ecs_service", record.service()),
        ("__meta_ecs_task_group", Some(&record.group)),
        ("__meta_ecs_deployment_id", record.deployment_id()),
        ("__meta_ecs_task_definition", Some(&record.definition_arn())),
        ("__meta_ecs_family", Some(&record.family)),
        ("__meta_ecs_revision", Some(&record.revision.to_string())),
        ("__meta_ecs_account", Some(record.cluster.account())),
        ("__meta_ecs_region", Some(record.cluster.region())),
        ("__meta_ecs_network_mode", Some(&record.network_mode.to_string())),
        ("__meta_ecs_desired_status", Some("RUNNING")),
        ("__meta_ecs_last_status", Some("RUNNING")),
        ("__meta_ecs_container_name", Some(&container.name)),
    ] {
        if let Some(value) = value {
            members.add(name, value);
        }
    }
    members
}

/// Appends the meta labels that depend on the task or the endpoint.
pub(super) fn write_of_target(
    json: &mut Vec<u8>,
    record: &TaskRecord,
    container: &Container,
    endpoint: Option<&str>,
    port: ResolvedPort,
) {
    let publication = record.publication(container, port.container_port);
    let address = record.address().map(|address| address.to_string());
    for (name, value) in [
        ("__meta_ecs_task_arn", Some(record.task_arn().as_str())),
        ("__meta_ecs_task_id", Some(record.id.as_str())),
        ("__meta_ecs_availability_zone", record.zone.as_deref()),
        ("__meta_ecs_ip_address", address.as_deref()),
        ("__meta_ecs_launch_type", record.launch_type.as_deref()),
        ("__meta_ecs_health_status", Some(&record.health.to_string())),
        ("__meta_ecs_port_name", port.name),
        ("__meta_ecs_endpoint_name", endpoint),
        ("__meta_cloudmap_namespace_name", publication.map(|it| it.namespace.as_str())),
        ("__meta_cloudmap_service_name", publication.map(|it| it.service.as_str())),
    ] {
        if let Some(value) = value {
            write_own_member(json, name, value);
        }
    }
}

/// The meta labels of a container's Docker labels.
pub(super) fn of_container(container: &Container, problems: &mut Vec<Problem>) -> TargetLabels {
    named("__meta_ecs_container_label_", shown(container), problems)
}

/// The meta labels of a task's tags, and of its service's.
pub(super) fn of_tags(record: &TaskRecord, problems: &mut Vec<Problem>) -> Members {
    let mut members = Members::default();
    members.add_all(&named("__meta_ecs_tag_task_", keyed(&record.tags), problems));
    members.add_all(&named("__meta_ecs_tag_service_", keyed(&record.service_tags), problems));
    members
}

/// The labels that become meta labels. Traefik's are left out, because they hold password hashes.
fn shown(container: &Container) -> impl Iterator<Item = (&str, Label<'_>)> {
    keyed(&container.labels).filter(|(key, _)| strip_prefix(key, "traefik.").is_none())
}

fn keyed(labels: &Labels) -> impl Iterator<Item = (&str, Label<'_>)> {
    labels.iter().map(|(key, value)| (key.as_str(), Label { key, value }))
}

/// The user's target labels. Names with two leading underscores steer Prometheus itself: one
/// could send the scrape to another address or a local socket.
pub(super) fn of_user(
    labels: &[(&str, Label)],
    problems: &mut Vec<Problem>,
) -> Result<TargetLabels, Problem> {
    for (name, label) in labels {
        if name.is_empty() {
            return Err(label
                .problem(Reason::InvalidLabel, "has no label name: add one after the last dot"));
        }
        if sanitise("", name).starts_with("__") {
            let rest =
                "gives a name that starts with __, which Prometheus reserves: choose another";
            return Err(label.problem(Reason::ForbiddenLabel, rest));
        }
    }
    Ok(named("", labels.iter().copied(), problems))
}

/// Turns keys into valid label names. If two keys give the same name, the key that needed no change
/// wins. Otherwise the first one does.
fn named<'a>(
    prefix: &str,
    labels: impl Iterator<Item = (&'a str, Label<'a>)>,
    problems: &mut Vec<Problem>,
) -> TargetLabels {
    let mut winners = BTreeMap::<String, Label>::new();
    for (key, label) in labels {
        let name = sanitise(prefix, key);
        let Some(winner) = winners.get_mut(&name) else {
            winners.insert(name, label);
            continue;
        };
        let loser =
            if name[prefix.len()..] == *key { std::mem::replace(winner, label) } else { label };
        // Each key is also a meta label, and one report of a pair is enough.
        if !problems
            .iter()
            .any(|it| it.reason == Reason::LabelCollision && it.label.as_deref() == Some(loser.key))
        {
            let rest = format!(
                "is left out, because {} also gives the name {name}: rename one",
                winner.key
            );
            problems.push(loser.problem(Reason::LabelCollision, rest));
        }
    }
    winners.into_iter().map(|(name, label)| (name.into(), label.value.to_owned())).collect()
}

/// A valid label name for `key`.
pub(super) fn sanitise(prefix: &str, key: &str) -> String {
    let prefix = if prefix.is_empty() && key.starts_with(|c: char| c.is_ascii_digit()) {
        "_"
    } else {
        prefix
    };
    prefix.chars().chain(key.chars().map(|c| if is_name_character(c) { c } else { '_' })).collect()
}

/// Prometheus 2 allows no other characters in a label name.
pub(super) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
