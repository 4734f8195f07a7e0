//! One line in the log for each change to a service. It names labels by their keys, never by their
//! values.

use std::collections::BTreeSet;

use model::{ServiceRecord, TaskRecord, text};

use super::plan::{OwnedGoal, ServiceChange, TaskChange};
use super::stored::Stored;

/// Keeps a line far below CloudWatch's limit.
const MAX_KEYS: usize = 50;

/// The changes of one plan that Cloud Map has accepted.
#[derive(Default)]
pub(super) struct Changes<'a> {
    pub service: Option<&'a ServiceChange>,
    pub tasks: Vec<&'a TaskChange>,
}

/// The fields of the line. Each list is joined by commas, and an empty field is left out.
#[derive(Default)]
struct Line {
    definitions: BTreeSet<String>,
    deployments: BTreeSet<String>,
    added: BTreeSet<String>,
    updated: BTreeSet<String>,
    /// Those of the added and updated tasks that get no traffic.
    not_ready: BTreeSet<String>,
    removed: BTreeSet<String>,
    changed_labels: BTreeSet<String>,
    weights: Option<String>,
    /// What happened to the last task's labels, for a service that has no task.
    state: Option<&'static str>,
}

/// `stored` is what Cloud Map held before the changes.
pub(super) fn log(stored: &Stored, changes: &Changes) {
    let before = stored.service_record();
    let mut line = Line::default();
    let mut owner = None;
    for change in &changes.tasks {
        let old = stored.record(&change.task);
        let new = match &change.goal {
            OwnedGoal::Record { record, .. } => Some(record.as_ref()),
            OwnedGoal::NoRecord | OwnedGoal::Stopping | OwnedGoal::Ended => None,
        };
        let Some(record) = new.or(old) else { continue };
        owner = Some(record.owner());
        let is_new_revision = line.definitions.insert(record.definition());
        line.deployments.extend(record.deployment_id().map(str::to_owned));
        let list = match (old, new) {
            (None, _) => &mut line.added,
            (Some(_), Some(_)) => &mut line.updated,
            (Some(_), None) => &mut line.removed,
        };
        list.insert(describe(record));
        if new.is_some() && !record.has_ready_container() {
            line.not_ready.insert(describe(record));
        }
        if old.is_none() && is_new_revision {
            line.changed_labels.extend(changed_labels(record, stored, before.as_ref()));
        }
    }
    if let Some(ServiceChange { record: after, .. }) = changes.service {
        line.weights = changed(weights(before.as_ref(), stored), weights(Some(after), stored));
        line.state = changed(state(before.as_ref()), state(Some(after)));
        if line.weights.is_some() || line.state.is_some() {
            owner = Some(after.owner.clone());
        }
    }

    let Some(owner) = owner else { return };
    tracing::info!(
        cluster = owner.cluster.name(),
        service = text::escape(owner.name()),
        definition = join(&line.definitions),
        deployment = join(&line.deployments),
        added = join(&line.added),
        updated = join(&line.updated),
        not_ready = join(&line.not_ready),
        removed = join(&line.removed),
        changed_labels = join(line.changed_labels.iter().take(MAX_KEYS)),
        weights = line.weights,
        state = line.state,
        version = model::VERSION,
        "a service changed"
    );
}

/// `<task id>@<address>`.
fn describe(record: &TaskRecord) -> String {
    match record.address() {
        Some(address) => format!("{}@{address}", record.id),
        None => record.id.to_string(),
    }
}

fn changed<T: PartialEq>(before: T, after: T) -> Option<T> {
    (before != after).then_some(after)
}

fn join<'a>(items: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let items = Vec::from_iter(items.into_iter().map(String::as_str));
    (!items.is_empty()).then(|| text::escape(&items.join(",")))
}

/// `api:7=90%,api:8=10%`, with the id of a deployment that has no record.
fn weights(record: Option<&ServiceRecord>, stored: &Stored) -> String {
    let mut parts = Vec::new();
    let traffic = record.and_then(|record| record.traffic.as_ref());
    for (deployment, weight) in traffic.into_iter().flat_map(|traffic| &traffic.weights) {
        let task = stored.records().find(|task| task.deployment_id() == Some(deployment));
        let name = task.map_or_else(|| deployment.clone(), TaskRecord::definition);
        parts.push(format!("{name}={}%", f64::from(*weight) / 10.0));
    }
    parts.sort();
    join(&parts).unwrap_or_else(|| "none".to_owned())
}

fn state(record: Option<&ServiceRecord>) -> &'static str {
    match record.and_then(|it| it.last_task.as_ref()) {
        Some(last) if last.is_scaled_to_zero => "scaled to zero",
        Some(_) => "labels kept",
        None => "labels released",
    }
}

/// For the first task of a revision, the keys of the labels that differ from the revision before.
fn changed_labels(
    new: &TaskRecord,
    stored: &Stored,
    service: Option<&ServiceRecord>,
) -> BTreeSet<String> {
    let kept = service.and_then(|it| it.last_task.as_ref()).filter(|it| !it.is_scaled_to_zero);
    let known = stored.records().chain(kept.map(|last| last.record.as_ref()));
    let is_same = |other: &TaskRecord| other.definition() == new.definition();
    let previous = known.clone().max_by_key(|other| (other.deployed_at, other.created_at));
    let Some(previous) = previous.filter(|_| !known.clone().any(is_same)) else {
        return BTreeSet::new();
    };
    let [old, new] = [previous, new].map(|record| {
        let mut labels = BTreeSet::new();
        for container in &record.containers {
            labels.extend(container.labels.iter().map(|label| (&container.name, label)));
        }
        labels
    });
    // Cut each key at `=`. If someone pasted `key=value` as a key, the value must not be logged.
    let keys = old.symmetric_difference(&new).filter_map(|(_, (key, _))| key.split('=').next());
    keys.map(str::to_owned).collect()
}
