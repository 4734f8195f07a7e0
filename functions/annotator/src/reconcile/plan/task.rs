//! What to do about one task's instances, and whether its hint is kept.

use std::collections::BTreeSet;
use std::time::Duration;

use model::{Problem, Reason, TaskId};
use shared::placement::{Site, Step};

use super::{Aim, Planner, TaskChange};
use crate::failure::{Failure, Kind};
use crate::reconcile::compose::is_complete;
use crate::reconcile::observe::{Running, TaskState};
use crate::reconcile::request::{Hint, Write};
use crate::timing::{CONSISTENCY_WINDOW, READY_TIMEOUT, RECHECK_AFTER, after, is_within};

/// ECS sends no event when a health check passes, or when it has registered its own instance.
const WHILE_STARTING: Duration = Duration::from_secs(3);
/// Nor does it when an unhealthy task recovers.
const WHILE_UNHEALTHY: Duration = Duration::from_secs(15);

/// What a task still waits for, besides its writes and their recheck.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pending {
    Nothing,
    /// Something that ECS does not announce, so it is asked for at this interval.
    Poll(Duration),
    /// Another try, after the backoff.
    Retry,
}

/// What the steps for one task came to.
#[derive(Default)]
struct Steps {
    has_change: bool,
    /// Whether some instance has its record, or is about to.
    is_placed: bool,
    /// Whether ECS has yet to register an instance.
    lacks_instance: bool,
    /// Whether ECS has yet to remove an instance.
    is_deferred: bool,
    /// Whether a change has to wait for room, or for another change.
    is_held_up: bool,
}

impl Planner<'_> {
    pub(super) fn plan_task(&mut self, task: &TaskId) {
        let observation = self.observed.tasks.get(task);
        let given = self.request.hints.get(task);
        let mut hint =
            given.map(|it| self.stored.with_writes_seen(task, it, self.now)).unwrap_or_default();
        if let Some(observation) = observation {
            hint.version = observation.version;
            hint.created_at = observation.created_at;
        }
        let has_unseen_write = |hint: &Hint| hint.writes.iter().any(|write| !write.is_seen);
        if has_unseen_write(&hint) && !self.may_try_again() && !hint.stopped {
            self.plan.given_up =
                self.stored.unread.get(task).cloned().or(self.plan.given_up.take());
            return;
        }

        let failed = self.stored.unread.get(task).cloned().map(TaskState::Failed);
        let pending = match failed.as_ref().or(observation.map(|it| &it.state)) {
            // The hint was not due, so ECS was not asked.
            None => Pending::Nothing,
            // No request depends on a task that was only described along with others.
            Some(TaskState::Failed(_) | TaskState::Stale) if given.is_none() => return,
            Some(state) => {
                hint.recheck_at.take_if(|at| *at <= self.now);
                self.act_on(task, state, &mut hint)
            }
        };

        let tries_again = pending == Pending::Retry || has_unseen_write(&hint);
        let is_new_write = !hint.stopped && pending != Pending::Retry;
        if tries_again && !self.may_try_again() && !is_new_write {
            return;
        }
        if tries_again {
            self.try_again();
        }
        if let Pending::Poll(interval) = pending {
            self.requeue_after(interval);
        }
        if let Some(time) = hint.recheck_at {
            self.requeue_at(time);
        }
        hint.is_settled = pending == Pending::Nothing;
        if tries_again || !hint.is_settled || hint.recheck_at.is_some() {
            self.next.hints.insert(task.clone(), hint);
        }
    }

    fn act_on(&mut self, task: &TaskId, state: &TaskState, hint: &mut Hint) -> Pending {
        match state {
            TaskState::Running(running) => self.record(task, running, hint),
            TaskState::Starting => Pending::Nothing,
            TaskState::NothingToCopy => {
                hint.recheck_at.take_if(|_| hint.writes.is_empty());
                self.take_steps(task, Aim::NoRecord, hint);
                Pending::Nothing
            }
            TaskState::HostStopped => {
                self.plan.unrecorded.push((task.clone(), host_stopped()));
                self.take_steps(task, Aim::NoRecord, hint);
                Pending::Nothing
            }
            TaskState::Stopping | TaskState::Ended => {
                let aim = if let TaskState::Ended = state { Aim::Ended } else { Aim::Stopping };
                hint.stopped = true;
                if self.take_steps(task, aim, hint).is_deferred && self.may_wait() {
                    hint.recheck_at.get_or_insert(after(self.now, RECHECK_AFTER));
                }
                Pending::Nothing
            }
            TaskState::Elsewhere(key) if self.request.key.service_name().is_none() => {
                self.plan.unrecorded.push((task.clone(), stale()));
                self.move_to(key);
                Pending::Retry
            }
            TaskState::Elsewhere(_) => Pending::Nothing,
            TaskState::Stale => {
                self.plan.unrecorded.push((task.clone(), stale()));
                Pending::Retry
            }
            TaskState::Failed(failure) => {
                self.plan.failures.push((Some(task.clone()), failure.clone()));
                if failure.kind == Kind::Permanent {
                    return Pending::Nothing;
                }
                if !self.may_try_again() {
                    self.plan.given_up = Some(failure.clone());
                }
                Pending::Retry
            }
        }
    }

    fn record(&mut self, task: &TaskId, running: &Running, hint: &mut Hint) -> Pending {
        let Running { record, started_at, in_service, deployment_failure } = running;
        let aim = Aim::Record { record: record.clone().into(), in_service: *in_service };
        let steps = self.take_steps(task, aim, hint);

        let is_starting = is_within(READY_TIMEOUT, *started_at, self.now);
        // The request of its own event waits for a task that was only described along with others.
        let is_ours = self.request.hints.contains_key(task) || steps.has_change;
        let is_on_its_way = steps.is_held_up || (steps.lacks_instance && is_starting);
        if !steps.is_placed && !is_on_its_way {
            let cause = deployment_failure.clone().or(self.store.why_not_covered().map(Into::into));
            self.plan.unrecorded.extend(cause.map(|cause| (task.clone(), cause)));
        } else if let Some(failure) = deployment_failure {
            let cost = "Its tasks are recorded without their deployment, so a URL with namespace= gets 503";
            self.plan.shortfall = Some(failure.costing(cost));
        }

        let is_young = is_within(CONSISTENCY_WINDOW, record.created_at, self.now);
        let is_incomplete = record.awaits_deployment() || (is_young && !is_complete(record));
        let awaits_ecs = steps.lacks_instance || (steps.is_placed && record.awaits_health());
        if is_ours && is_starting && awaits_ecs {
            Pending::Poll(WHILE_STARTING)
        } else if steps.is_placed && record.is_unhealthy() && self.may_wait() {
            Pending::Poll(WHILE_UNHEALTHY)
        } else if is_ours
            && (is_incomplete || (steps.is_held_up && (steps.is_placed || is_starting)))
        {
            Pending::Retry
        } else {
            Pending::Nothing
        }
    }

    /// Plans the step for each of the task's instances, and notes the writes in `hint`.
    fn take_steps(&mut self, task: &TaskId, aim: Aim, hint: &mut Hint) -> Steps {
        let mut planned = Vec::new();
        for site in self.sites(task, &aim, hint) {
            let entry = self.stored.entry(task, &site);
            let change = TaskChange {
                task: task.clone(),
                follows_write: hint.has_written_to(&site),
                is_recorded: entry.and_then(|it| it.record()).is_some_and(|it| it.is_ok()),
                site,
                aim: aim.clone(),
                is_removal: false,
                displaces: None,
            };
            planned.push((change.step(self.store, entry, self.now), entry, change));
        }
        // A record that moves is served where it is until it shows in its new place.
        let is_moving =
            planned.iter().any(|(step, entry, _)| step.digest().is_some() && entry.is_none());
        let old_place = planned.iter().find(|(step, ..)| *step == Step::Deregister);
        let old_place = old_place.map(|(.., change)| (change.site.clone(), task.to_string()));

        let mut steps = Steps::default();
        for (step, entry, mut change) in planned {
            let write = Write {
                site: change.site.clone(),
                digest: step.digest(),
                at: self.now,
                is_seen: false,
            };
            match step {
                Step::Keep => {
                    steps.is_placed |= entry.is_some();
                    continue;
                }
                Step::Wait => {
                    steps.lacks_instance = true;
                    continue;
                }
                Step::Defer => {
                    steps.is_deferred = true;
                    hint.add_write(Write { is_seen: true, ..write });
                    continue;
                }
                Step::Refuse(too_large) => {
                    self.plan.failures.push((Some(task.clone()), too_large.problem().into()));
                    steps.is_placed = true;
                    continue;
                }
                Step::Deregister if is_moving => {
                    self.plan.is_partial = true;
                    hint.add_write(Write { is_seen: true, ..write });
                    steps.is_held_up = true;
                    continue;
                }
                Step::Deregister => {
                    self.plan.removals.push(TaskChange { is_removal: true, ..change })
                }
                Step::Register(_)
                    if self.holds_weights_beside_tasks
                        && entry.is_some_and(|it| it.traffic().is_some()) =>
                {
                    self.plan.is_partial = true;
                    steps.is_placed = true;
                    steps.is_held_up = true;
                    continue;
                }
                Step::Register(_) => {
                    change.displaces = old_place.clone().or_else(|| self.place_of_last_labels());
                    let has_no_room = self.stored.full_sites.contains(&change.site);
                    if entry.is_none() && has_no_room && change.displaces.is_none() {
                        let cause = self.store.why_full(&change.site).into();
                        self.plan.unrecorded.push((task.clone(), cause));
                        steps.is_held_up = true;
                        continue;
                    }
                    steps.is_placed = true;
                    self.plan.puts.push(change);
                }
            }
            steps.has_change = true;
            hint.add_write(write);
            hint.recheck_at = Some(after(self.now, RECHECK_AFTER));
        }
        steps
    }

    /// Where the task's record belongs, was written, or was found.
    fn sites(&self, task: &TaskId, aim: &Aim, hint: &Hint) -> BTreeSet<Site> {
        let mut sites: BTreeSet<_> = hint.writes.iter().map(|write| write.site.clone()).collect();
        let mut takes_any_instance = false;
        if let Aim::Record { record, .. } = aim {
            sites.extend(self.store.homes(task, &record.registrations));
            // Without the deployment, only ECS's own instances show where it publishes the task.
            takes_any_instance = record.awaits_deployment();
        }
        let found = self.stored.instances(task).map(|it| &it.entry);
        sites.extend(
            found.filter(|it| it.is_ours() || takes_any_instance).map(|it| it.site.clone()),
        );
        sites
    }

    /// The service's own instance, if that is there because the service has no other.
    fn place_of_last_labels(&self) -> Option<(Site, String)> {
        let entry = self.stored.service_entry()?;
        let is_alone = self.stored.is_whole && self.stored.records().next().is_none();
        (is_alone && self.plan.puts.is_empty()).then(|| (entry.site.clone(), entry.id.clone()))
    }
}

fn stale() -> Failure {
    Failure::transient(
        "ECS lists or has recorded the task, and DescribeTasks gives nothing or an older state. The \
         next sweep tries again.",
    )
}

fn host_stopped() -> Failure {
    let message = "ECS says that the task runs, and EC2 that its host is stopped, so it has no record: \
                   start the host, or deregister its container instance so that ECS replaces the task.";
    Problem::new(Reason::HostStopped, message).into()
}
