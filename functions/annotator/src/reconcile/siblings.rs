//! The *siblings* rule: an event for a service is also a cue to look at its other tasks.
//!
//! ECS sends no event for a change of health. A launch or a start may be the replacement of a task
//! that has lost its health, and a stop may mean that the new task of a deploy has just gained it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use model::{Owner, TaskRecord};
use shared::Store;
use shared::aws::Clock;
use tokio::time::timeout;

use super::index::Index;
use super::request::{Origin, Request};
use crate::cache::Cache;
use crate::ecs::TASKS_PER_CALL;

/// The most that a stop, or any other event, waits for its siblings.
pub(super) const BUDGET: Duration = Duration::from_secs(2);

/// A service of this many tasks is read for every batch of events.
const SMALL_SERVICE: usize = 20;
/// Each further record delays the next read by this long, and each event brings it forward by twice
/// as much. The records read then grow with the number of events, and not with its square.
const DELAY_PER_RECORD: SignedDuration = SignedDuration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cue {
    Launch,
    Start,
    Stop,
}

pub(super) struct Siblings {
    clock: Clock,
    next_read: Cache<(Cue, Owner), Timestamp>,
}

impl Siblings {
    pub fn new(clock: Clock) -> Self {
        Self { clock, next_read: Cache::default() }
    }

    /// Reads the services of `cues` into `index`, as far as they are due and can be read in time.
    pub async fn read(&self, cue: Cue, cues: &[&Request], store: &Store, index: &Index) {
        let mut events = BTreeMap::<Owner, i32>::new();
        for service in cues.iter().filter_map(|it| it.service()).filter(|it| !index.has_read(it)) {
            *events.entry(service).or_default() += 1;
        }
        let (now, mut due) = (self.clock.now(), BTreeSet::new());
        for (service, events) in events {
            let key = (cue, service);
            match self.next_read.get(&key).map(|at| at - DELAY_PER_RECORD * 2 * events) {
                Some(at) if at > now => self.next_read.put(key, at),
                _ => due.extend([key.1]),
            }
        }
        for failure in timeout(BUDGET, index.read(store, due.clone())).await.iter().flatten() {
            tracing::warn!(error = failure.1.message, "could not read a service's other tasks");
        }
        for service in due {
            let records = index.records_of(&service).len().saturating_sub(SMALL_SERVICE);
            self.next_read.put((cue, service), now + DELAY_PER_RECORD * records as i32);
        }
    }
}

/// Requests for the indexed siblings of `cues` that have none in `batch`: those that are not ready
/// first, and only as many as share one ECS call with `others`. A stop needs no ready sibling.
pub(super) fn requests(
    cue: Cue,
    cues: &[&Request],
    batch: &[Request],
    others: usize,
    index: &Index,
) -> Vec<Request> {
    let mut records = unrequested(cues, batch, index);
    records.retain(|it| cue == Cue::Start || !is_ready(it));
    records.sort_by_key(|record| (is_ready(record), std::cmp::Reverse(record.created_at)));
    records.truncate(TASKS_PER_CALL.saturating_sub(others));
    records.iter().map(|record| Request::for_record(record, Origin::Sibling)).collect()
}

/// Requests for the indexed siblings of `launches` that could have lost their health, and have none
/// in `batch`. A service without health checks has none.
pub(super) fn with_health_checks(
    launches: &[&Request],
    batch: &[Request],
    index: &Index,
) -> Vec<Request> {
    let mut records = unrequested(launches, batch, index);
    records.retain(|record| {
        record.containers.iter().any(|it| it.has_health_check && record.is_ready(it))
    });
    records.iter().map(|record| Request::for_record(record, Origin::Sibling)).collect()
}

fn unrequested(cues: &[&Request], batch: &[Request], index: &Index) -> Vec<Arc<TaskRecord>> {
    let services: BTreeSet<_> = cues.iter().filter_map(|request| request.service()).collect();
    let requested: BTreeSet<_> = batch.iter().map(|request| &request.task).collect();
    let records = services.iter().flat_map(|it| index.records_of(it));
    records.filter(|it| !requested.contains(&it.id)).collect()
}

/// The requests in `batch` that may be for the replacements of `stops`, without their duties: they
/// run again after the stops.
pub(super) fn replacements(stops: &[&Request], batch: &[Request]) -> Vec<Request> {
    let services: BTreeSet<_> = stops.iter().filter_map(|stop| stop.service()).collect();
    let stopping = batch.iter().filter(|it| it.stopped).chain(stops.iter().copied());
    let stopping: BTreeSet<_> = stopping.map(|it| &it.task).collect();
    let staying =
        batch.iter().filter(|it| !stopping.contains(&it.task) && services.contains(&it.owner()));
    let as_sibling = |it: &Request| Request {
        group: it.group.clone(),
        version: it.version,
        ..Request::new(it.cluster.clone(), it.task.clone(), it.created_at, Origin::Sibling)
    };
    staying.map(as_sibling).take(TASKS_PER_CALL).collect()
}

pub(super) fn is_ready(record: &TaskRecord) -> bool {
    record.containers.iter().all(|container| record.is_ready(container))
}
