//! What to do about one key, given what ECS and Cloud Map say. No I/O.

mod service;
mod task;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use model::codec::Attributes;
use model::{TaskId, TaskRecord};
use shared::placement::{Current, Goal, Site, Step};
use shared::{Entry, Store};

use super::compose::supersede;
use super::observe::Observed;
use super::request::{Key, Request};
use super::requeue::Requeue;
use super::stored::Stored;
use crate::failure::Failure;
use crate::timing::{RECHECK_AFTER, backoff};

/// After its `until`, a chain tries this often. Then the sweep takes over, and reports what is left.
const MAX_ATTEMPTS: u8 = 10;

/// What to do about one key.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub service: Option<ServiceChange>,
    pub puts: Vec<TaskChange>,
    pub removals: Vec<TaskChange>,
    pub requeue: Option<Requeue>,
    /// Whether the removals take away the last record that keeps the service's routers. They then
    /// wait until the service's own record shows.
    pub removes_last_task: bool,
    /// Whether some change has to wait for one of these to show.
    pub is_partial: bool,
    /// The calls that failed, each with the task that needed it, if it was not the service.
    pub failures: Vec<(Option<TaskId>, Failure)>,
    /// The running tasks that lack a current record for another cause. Only the sweep reports them.
    pub unrecorded: Vec<(TaskId, Failure)>,
    /// Why the service is served with less than all that ECS knows.
    pub shortfall: Option<Failure>,
    /// The failure that the chain has given up on.
    pub given_up: Option<Failure>,
}

/// A change to the service's own instance.
#[derive(Debug)]
pub(crate) struct ServiceChange {
    pub id: String,
    /// `None` removes it.
    pub attributes: Option<Attributes>,
    /// The digest of the instance that it was planned from. If that has changed, it is not made.
    pub replaces: Option<u32>,
}

/// A change to one of a task's instances.
#[derive(Clone, Debug)]
pub(crate) struct TaskChange {
    pub task: TaskId,
    pub site: Site,
    pub aim: Aim,
    pub is_removal: bool,
    /// Whether we have written to the instance lately.
    pub follows_write: bool,
    /// Whether the instance has a readable record now.
    pub is_recorded: bool,
    /// An instance that may go first, if there is no other room for this one.
    pub displaces: Option<(Site, String)>,
}

/// A [`Goal`] that owns its record.
#[derive(Clone, Debug)]
pub(crate) enum Aim {
    Record { record: Box<TaskRecord>, in_service: bool },
    NoRecord,
    Stopping,
    Ended,
}

impl TaskChange {
    /// What a sweep's report calls it.
    pub fn action(&self) -> &'static str {
        if self.is_removal {
            "remove"
        } else if self.is_recorded {
            "update"
        } else {
            "add"
        }
    }

    /// The step that the instance needs, if it is `entry`.
    pub fn step(&self, store: &Store, entry: Option<&Entry>, now: Timestamp) -> Step {
        let current = Current::new(&self.site, entry, self.follows_write);
        match &self.aim {
            Aim::Record { record, in_service } => {
                let stored = entry.and_then(|entry| entry.record()?.ok());
                let Some(record) = supersede(record, stored.as_ref(), now) else {
                    return Step::Keep;
                };
                store.plan(Goal::Record { record: &record, in_service: *in_service }, current)
            }
            Aim::NoRecord => store.plan(Goal::NoRecord, current),
            Aim::Stopping => store.plan(Goal::Stopping, current),
            Aim::Ended => store.plan(Goal::Ended, current),
        }
    }
}

/// `store` is asked only where a record belongs and how it is encoded, which takes no call.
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
        holds_weights_beside_tasks: false,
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
    /// The request to queue, and the shortest delay that anything has asked for.
    next: Request,
    delay: Option<Duration>,
    /// Whether weights that an earlier release stored must stay, as the service's record lacks them.
    holds_weights_beside_tasks: bool,
}

impl Planner<'_> {
    fn requeue_after(&mut self, delay: Duration) {
        self.delay = Some(self.delay.map_or(delay, |other| other.min(delay)));
    }

    /// Asks for a requeue at `time`, in whole seconds.
    fn requeue_at(&mut self, time: Timestamp) {
        let seconds = time.duration_since(self.now).as_secs_f64().ceil().max(1.0);
        self.requeue_after(Duration::from_secs(seconds as u64).min(RECHECK_AFTER));
    }

    /// Asks for a requeue that comes later with each attempt.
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

    /// Hands the hints on to the key that they belong to.
    fn move_to(&mut self, key: &Key) {
        self.next.key = key.clone();
        self.requeue_after(Duration::ZERO);
    }
}
