//! Why something is not served although `/status` has no problem about it: its label never reaches
//! Cloud Map, or its container opts out.

use annotator::ecs::Definition;
use model::{AllowList, Container, Problem, Reason, TaskRecord};
use render::fleet::Service;
use render::traefik::{self, Exposure, Options};
use strsim::osa_distance;

pub const NO_LABELS: &str = "No container has a Prometheus, Traefik or cloudmap.* label.";

/// Why the tasks of `definition` get no record.
pub fn no_record(definition: &Definition, allow_list: &AllowList) -> &'static str {
    let mut keys = definition.containers.iter().flat_map(|container| container.labels.keys());
    if keys.any(|key| allow_list.allows_label(key)) {
        "It has traefik.enable=false, and no Prometheus or cloudmap.* label."
    } else {
        NO_LABELS
    }
}

pub const IMAGE_LABELS: &str = "Only dockerLabels in the task definition count: ECS does not show \
                                the labels of an image (LABEL in a Dockerfile).";

/// A problem for each label that no allow-list matches, but that looks like a misspelt key.
pub fn misspelt_prefixes(definition: &Definition, allow_list: &AllowList) -> Vec<Problem> {
    let mut problems = Vec::new();
    for container in &definition.containers {
        for key in container.labels.keys().filter(|key| !allow_list.allows_label(key)) {
            let Some(meant) = meant(key, allow_list) else { continue };
            let message = format!(
                "The label {key:?} matches no allow-list, so nothing reads it: did you mean {meant:?}?"
            );
            let problem = Problem::new(Reason::UnknownLabel, message).at_label(key);
            problems.push(Problem { container: Some(container.name.clone()), ..problem });
        }
    }
    problems
}

/// Each prefix, with the most edits that still clearly make it a typo. `traefik.` allows only one,
/// because `traffic.` is two edits away and may be another tool's label.
const PREFIXES: [(&str, usize); 10] = [
    ("traefik.enable", 2),
    ("traefik.http.", 2),
    ("traefik.", 1),
    ("prometheus.io/", 2),
    ("prometheus.endpoints.", 2),
    ("prometheus.labels.", 2),
    ("PROMETHEUS_EXPORTER_", 2),
    ("PROMETHEUS_DYNAMIC_EXPORT", 2),
    ("ECS_PROMETHEUS_", 2),
    ("cloudmap.", 1),
];

fn meant(key: &str, allow_list: &AllowList) -> Option<String> {
    let trimmed = key.trim_start_matches(|c: char| !c.is_alphanumeric());
    if allow_list.allows_label(trimmed) {
        return Some(trimmed.to_owned());
    }
    let candidates = PREFIXES.into_iter().flat_map(|(prefix, most)| {
        (prefix.len() - most..=prefix.len() + most).filter_map(move |length| {
            let (start, rest) = trimmed.split_at_checked(length)?;
            // A word that merely starts the same, such as `cloudmapper`, is not a typo.
            let ends_alike = |c: char| start.ends_with(c) || rest.is_empty();
            let distance = osa_distance(&start.to_lowercase(), &prefix.to_lowercase());
            (distance <= most && prefix.ends_with(ends_alike))
                .then(|| (distance, format!("{prefix}{rest}")))
        })
    });
    candidates.min_by_key(|(distance, _)| *distance).map(|(_, meant)| meant)
}

/// Why a container gives no target or no route, where none of the service's problems says so.
pub fn notes(record: &TaskRecord, service: &Service, options: &Options) -> Vec<String> {
    let Service { targets, problems, .. } = service;
    let mut notes = Vec::new();
    for container in &record.containers {
        if problems.iter().any(|it| it.container.as_ref() == Some(&container.name)) {
            continue;
        }
        // If a container has labels for only one consumer, do not explain why the other lacks it.
        let only_for = |one, other| mentions(container, one) && !mentions(container, other);
        let is_scraped = targets.iter().any(|target| target.container == container.name);
        if !is_scraped && !only_for("traefik", "prometheus") {
            notes.push(no_target(record, container));
        }
        match traefik::exposure(record, container, options) {
            Exposure::Routed => {}
            Exposure::NotEnabled if only_for("prometheus", "traefik") => {}
            exposure => notes.push(no_route(container, exposure)),
        }
    }
    notes
}

fn mentions(container: &Container, consumer: &str) -> bool {
    let is_for = |key: &str| key.trim_start_matches("ecs_").starts_with(consumer);
    container.labels.keys().any(|key| is_for(&key.to_lowercase()))
}

/// For a container that has neither a target nor a problem with its Prometheus labels.
pub fn no_target(record: &TaskRecord, container: &Container) -> String {
    let cause = if !record.is_live(container) {
        "it is not running"
    } else if record.has_lost_all_labels(container) {
        "its labels are not in the record"
    } else if container.labels.contains_key("prometheus.io/scrape") {
        "it opts out with prometheus.io/scrape"
    } else {
        "no label declares an endpoint, as prometheus.endpoints.<name>.port does"
    };
    format!("container {:?}: no target, because {cause}.", container.name)
}

pub fn no_route(container: &Container, exposure: Exposure) -> String {
    format!("container {:?}: no traffic, because {exposure}.", container.name)
}
