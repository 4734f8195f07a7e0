//! A target's labels: the meta labels, and valid names for the user's own.

use std::borrow::Cow;
use std::collections::BTreeMap;

use model::{Container, Labels, Problem, Reason, ResolvedPort, TaskRecord, strip_prefix};

use super::conventions::Label;

/// Label names and values, in a stable order.
pub type TargetLabels = BTreeMap<Cow<'static, str>, String>;

/// The names are those of Prometheus's own ECS discovery, where it has one.
pub(super) fn meta(
    record: &TaskRecord,
    container: &Container,
    endpoint: Option<&str>,
    port: ResolvedPort,
) -> TargetLabels {
    let text = |value: &str| Some(value.to_owned());
    let publication = record.publication(container, port.container_port);
    let fixed = [
        ("__meta_ecs_cluster", text(record.cluster.name())),
        ("__meta_ecs_cluster_arn", text(record.cluster.as_str())),
        ("__meta_ecs_service", record.service().and_then(text)),
        ("__meta_ecs_task_group", text(&record.group)),
        ("__meta_ecs_deployment_id", record.deployment_id().and_then(text)),
        ("__meta_ecs_task_arn", Some(record.task_arn())),
        ("__meta_ecs_task_definition", Some(record.definition_arn())),
        ("__meta_ecs_task_id", text(record.id.as_str())),
        ("__meta_ecs_family", text(&record.family)),
        ("__meta_ecs_revision", Some(record.revision.to_string())),
        ("__meta_ecs_account", text(record.cluster.account())),
        ("__meta_ecs_region", text(record.cluster.region())),
        ("__meta_ecs_availability_zone", record.zone.clone()),
        ("__meta_ecs_ip_address", record.address().map(|address| address.to_string())),
        ("__meta_ecs_launch_type", record.launch_type.clone()),
        ("__meta_ecs_network_mode", Some(record.network_mode.to_string())),
        ("__meta_ecs_health_status", Some(record.health.to_string())),
        ("__meta_ecs_desired_status", text("RUNNING")),
        ("__meta_ecs_last_status", text("RUNNING")),
        ("__meta_ecs_container_name", text(&container.name)),
        ("__meta_ecs_port_name", port.name.and_then(text)),
        ("__meta_ecs_endpoint_name", endpoint.and_then(text)),
        ("__meta_cloudmap_namespace_name", publication.map(|it| it.namespace.clone())),
        ("__meta_cloudmap_service_name", publication.map(|it| it.service.clone())),
    ];
    fixed.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

/// The meta labels of a container's Docker labels.
pub(super) fn of_container(container: &Container, problems: &mut Vec<Problem>) -> TargetLabels {
    named("__meta_ecs_container_label_", shown(container), problems)
}

/// The meta labels of a task's tags.
pub(super) fn of_tags(record: &TaskRecord, problems: &mut Vec<Problem>) -> TargetLabels {
    named("__meta_ecs_tag_task_", keyed(&record.tags), problems)
}

/// The bytes that `labels` add to each target, without JSON's own.
pub(super) fn size(labels: &TargetLabels) -> usize {
    labels.iter().map(|(name, value)| name.len() + value.len()).sum()
}

/// Traefik's labels hold password hashes.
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

/// When two keys give one name, the one that needed no change has it, or else the first.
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

fn sanitise(prefix: &str, key: &str) -> String {
    let prefix = if prefix.is_empty() && key.starts_with(|c: char| c.is_ascii_digit()) {
        "_"
    } else {
        prefix
    };
    prefix.chars().chain(key.chars().map(|c| if is_name_character(c) { c } else { '_' })).collect()
}

/// Prometheus 2 knows no other.
pub(super) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
