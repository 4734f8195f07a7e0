//! The third step of a reconcile: decides what to write and when to requeue, from what ECS and
//! Cloud Map say. It does no I/O.

mod service;
mod task;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use model::codec::Attributes;
use model::{ServiceRecord, TaskId, TaskRecord};
use shared::placement::{CloudMapService, Current, Goal, Step};
use shared::{Entry, Store};

use super::compose::supersede;
use super::observe::Observed;
use super::request::{Key, Request};
use super::requeue::Requeue;
use super::stored::Stored;
use crate::failure::Failure;
use crate::timing::{RECHECK_AFTER, backoff};

/// A chain gives up once `until` has passed and it has made this many attempts in a row. The sweep
/// then takes over, and reports what is still wrong.
const MAX_ATTEMPTS: u8 = 10;

/// What to do about one key.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub service: Option<ServiceChange>,
    pub puts: Vec<TaskChange>,
    pub removals: Vec<TaskChange>,
    pub requeue: Option<Requeue>,
    /// Whether the removals delete the last record that defines the service's routers. If so, they
    /// wait until the service record, which keeps those labels, is visible.
    pub removes_last_task: bool,
    /// Whether a further change was left out, because one of these must be visible first.
    pub is_partial: bool,
    /// The calls that failed, each with the task that needed it, or `None` for the service.
    pub failures: Vec<(Option<TaskId>, Failure)>,
    /// Running tasks whose record is missing or old although no call failed, for the sweep's
    /// report.
    pub unrecorded: Vec<(TaskId, Failure)>,
    /// Why the service is served with incomplete data, such as outdated weights.
    pub degradation: Option<Failure>,
    /// The failure that the chain has given up on.
    pub given_up: Option<Failure>,
}

/// A change to the service record.
#[derive(Debug)]
pub(crate) struct ServiceChange {
    pub id: String,
    pub record: ServiceRecord,
    /// The encoded record, or `None` to remove the instance.
    pub attributes: Option<Attributes>,
    /// The digest of the instance that the plan was based on. If the instance has changed since,
    /// the write is skipped.
    pub replaces: Option<u32>,
}

/// A change to one of a task's instances.
#[derive(Clone, Debug)]
pub(crate) struct TaskChange {
    pub task: TaskId,
    pub cloud_map_service: CloudMapService,
    pub goal: OwnedGoal,
    pub is_removal: bool,
    /// Whether this chain has written to the instance.
    pub follows_write: bool,
    /// Whether the instance has a readable record now.
    pub is_recorded: bool,
    /// An instance that may be removed to make room for this one, if Cloud Map is full.
    pub displaces: Option<(CloudMapService, String)>,
}

/// A [`Goal`], which is the state that an instance should reach, with an owned record.
#[derive(Clone, Debug)]
pub(crate) enum OwnedGoal {
    Record { record: Box<TaskRecord>, in_service: bool },
    NoRecord,
    Stopping,
    Ended,
}

impl TaskChange {
    /// The name of this change in a sweep's report.
    pub fn action(&self) -> &'static str {
        if self.is_removal {
            "remove"
        } else if self.is_recorded {
            "update"
        } else {
            "add"
        }
    }

    /// The step that the instance needs, given that `entry` is its current content.
    pub fn step(&self, store: &Store, entry: Option<&Entry>, now: Timestamp) -> Step {
        let current = Current::new(&self.cloud_map_service, entry, self.follows_write);
        match &self.goal {
            OwnedGoal::Record { record, in_service } => {
                let stored = entry.and_then(|entry| entry.record()?.ok());
                let Some(record) = supersede(record, stored.as_ref(), now) else {
                    return Step::Keep;
                };
                store.plan(Goal::Record { record: &record, in_service: *in_service }, current)
            }
            OwnedGoal::NoRecord => store.plan(Goal::NoRecord, current),
            OwnedGoal::Stopping => store.plan(Goal::Stopping, current),
            OwnedGoal::Ended => store.plan(Goal::Ended, current),
        }
    }
}

/// Plans one reconcile. `store` only says where a record belongs and how it is encoded, and makes
/// no call.
pub(super) fn plan(
    request: &Request,
    observed: &Observed,
    stored: &Stored,
    store: &Store,
    now: Timestamp,
) -> Plan {
    let mut planner = Planner {
        request,
        observed,
        stored,
        store,
        now,
        plan: Plan::default(),
        next: Request {
            hints: Default::default(),
            compares_all: false,
            service_write: None,
            weights: None,
            attempt: 0,
            ..request.clone()
        },
        delay: None,
        keeps_legacy_weights: false,
    };
    planner.plan_service();
    for task in BTreeSet::from_iter(request.hints.keys().chain(observed.tasks.keys())) {
        planner.plan_task(task);
    }
    let requeue = planner.delay.map(|delay| Requeue { delay, request: planner.next });
    Plan { requeue, ..planner.plan }
}

struct Planner<'a> {
    request: &'a Request,
    observed: &'a Observed,
    stored: &'a Stored,
    store: &'a Store,
    now: Timestamp,
    plan: Plan,
    /// The request to requeue.
    next: Request,
    /// The shortest delay that any part of the plan has asked for. `None` means no requeue.
    delay: Option<Duration>,
    /// Whether the service record still lacks the weights. Until it has them, the weights that an
    /// earlier release stored on the tasks' instances must not be overwritten.
    keeps_legacy_weights: bool,
}

impl Planner<'_> {
    fn requeue_after(&mut self, delay: Duration) {
        self.delay = Some(self.delay.map_or(delay, |other| other.min(delay)));
    }

    /// Asks for a requeue at `time`, in whole seconds, and at most `RECHECK_AFTER` from now.
    fn requeue_at(&mut self, time: Timestamp) {
        let seconds = time.duration_since(self.now).as_secs_f64().ceil().max(1.0);
        self.requeue_after(Duration::from_secs(seconds as u64).min(RECHECK_AFTER));
    }

    /// Counts an attempt, and asks for a requeue with exponential backoff.
    fn try_again(&mut self) {
        self.next.attempt = self.request.attempt.saturating_add(1);
        self.requeue_after(backoff(self.next.attempt).min(RECHECK_AFTER));
    }

    fn may_wait(&self) -> bool {
        self.now < self.request.until
    }

    fn may_try_again(&self) -> bool {
        self.may_wait() || self.request.attempt < MAX_ATTEMPTS
    }

    /// Requeues the hints at once under `key`, the key that they really belong to.
    fn move_to(&mut self, key: &Key) {
        self.next.key = key.clone();
        self.requeue_after(Duration::ZERO);
    }
}
