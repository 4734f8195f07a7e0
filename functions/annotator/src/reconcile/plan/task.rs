//! Plans the writes to one task's instances, and whether the requeue keeps the task's hint.

use std::collections::BTreeSet;
use std::time::Duration;

use model::{Problem, Reason, TaskId};
use shared::placement::{CloudMapService, Step};

use super::{OwnedGoal, Planner, TaskChange};
use crate::failure::{Failure, Kind};
use crate::reconcile::compose::is_complete;
use crate::reconcile::request::{Hint, Write};
use crate::reconcile::task_state::{Running, TaskState};
use crate::timing::{CONSISTENCY_WINDOW, READY_TIMEOUT, RECHECK_AFTER, after, is_within};

/// How often to poll a task that has just started. ECS sends no event when a health check passes,
/// or when it registers the instance that `in-place` writes to.
const STARTING_POLL: Duration = Duration::from_secs(3);
/// How often to poll an unhealthy task. ECS sends no event when it recovers.
const UNHEALTHY_POLL: Duration = Duration::from_secs(15);

/// What a task still waits for, besides its writes and their recheck.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pending {
    Nothing,
    /// A change for which ECS sends no event, so we poll at this interval.
    Poll(Duration),
    /// Another try, after the backoff.
    Retry,
}

/// A summary of the steps planned for one task's instances.
#[derive(Default)]
struct Steps {
    has_change: bool,
    /// Whether some instance has its record, or is about to.
    has_record: bool,
    /// Whether ECS has yet to register an instance.
    lacks_instance: bool,
    /// Whether ECS has yet to remove an instance.
    awaits_removal: bool,
    /// Whether a change has to wait for room, or for another change.
    is_blocked: bool,
}

impl Planner<'_> {
    pub(super) fn plan_task(&mut self, task: &TaskId) {
        let observation = self.observed.tasks.get(task);
        let request_hint = self.request.hints.get(task);
        let mut hint = request_hint
            .map(|it| self.stored.with_writes_seen(task, it, self.now))
            .unwrap_or_default();
        if let Some(observation) = observation {
            hint.version = observation.version;
            hint.created_at = observation.created_at;
        }
        if hint.has_unseen_write() && !self.may_try_again() && !hint.stopped {
            self.plan.given_up =
                self.stored.unread.get(task).cloned().or(self.plan.given_up.take());
            return;
        }

        let failed = self.stored.unread.get(task).cloned().map(TaskState::Failed);
        let pending = match failed.as_ref().or(observation.map(|it| &it.state)) {
            // The hint did not need ECS, so ECS was not asked.
            None => Pending::Nothing,
            // A task with no hint was only described along with others, so do not retry it.
            Some(TaskState::Failed(_) | TaskState::Stale) if request_hint.is_none() => return,
            Some(state) => {
                hint.recheck_at.take_if(|at| *at <= self.now);
                self.plan_for_state(task, state, &mut hint)
            }
        };

        let tries_again = pending == Pending::Retry || hint.has_unseen_write();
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

    fn plan_for_state(&mut self, task: &TaskId, state: &TaskState, hint: &mut Hint) -> Pending {
        match state {
            TaskState::Running(running) => self.plan_record(task, running, hint),
            TaskState::Starting => Pending::Nothing,
            TaskState::NothingToCopy => {
                hint.recheck_at.take_if(|_| hint.writes.is_empty());
                self.plan_steps(task, OwnedGoal::NoRecord, hint);
                Pending::Nothing
            }
            TaskState::TooYoung(time) => {
                self.plan_steps(task, OwnedGoal::NoRecord, hint);
                // A longer wait is left to the sweep.
                if *time <= self.request.until {
                    hint.recheck_at = Some(hint.recheck_at.map_or(*time, |at| at.min(*time)));
                }
                Pending::Nothing
            }
            TaskState::HostStopped => {
                self.plan.unrecorded.push((task.clone(), host_stopped()));
                self.plan_steps(task, OwnedGoal::NoRecord, hint);
                Pending::Nothing
            }
            TaskState::Stopping | TaskState::Ended => {
                let goal = if let TaskState::Ended = state {
                    OwnedGoal::Ended
                } else {
                    OwnedGoal::Stopping
                };
                hint.stopped = true;
                if self.plan_steps(task, goal, hint).awaits_removal && self.may_wait() {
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

    /// Plans the record of a running task, and returns what the task still waits for.
    fn plan_record(&mut self, task: &TaskId, running: &Running, hint: &mut Hint) -> Pending {
        let Running { record, started_at, in_service, deployment_failure } = running;
        let goal = OwnedGoal::Record { record: record.clone().into(), in_service: *in_service };
        let steps = self.plan_steps(task, goal, hint);

        let is_starting = is_within(READY_TIMEOUT, *started_at, self.now);
        // Wait only for a task that this request names or writes. Any other has its own chain.
        let should_follow = self.request.hints.contains_key(task) || steps.has_change;
        let expects_record = steps.is_blocked || (steps.lacks_instance && is_starting);
        if !steps.has_record && !expects_record {
            let cause = deployment_failure.clone().or(self.store.why_not_covered().map(Into::into));
            if let Some(cause) = cause {
                self.plan.unrecorded.push((task.clone(), cause));
            }
        } else if let Some(failure) = deployment_failure {
            let impact = "Its tasks are recorded without their deployment, so a URL with namespace= \
                        gets 503";
            self.plan.degradation = Some(failure.with_impact(impact));
        }

        let is_young = is_within(CONSISTENCY_WINDOW, record.created_at, self.now);
        let is_incomplete = record.awaits_deployment() || (is_young && !is_complete(record));
        let awaits_ecs = steps.lacks_instance || (steps.has_record && record.awaits_health());
        if should_follow && is_starting && awaits_ecs {
            Pending::Poll(STARTING_POLL)
        } else if steps.has_record && record.is_unhealthy() && self.may_wait() {
            Pending::Poll(UNHEALTHY_POLL)
        } else if should_follow
            && (is_incomplete || (steps.is_blocked && (steps.has_record || is_starting)))
        {
            Pending::Retry
        } else {
            Pending::Nothing
        }
    }

    /// Plans the step for each of the task's instances, and notes the writes in `hint`.
    fn plan_steps(&mut self, task: &TaskId, goal: OwnedGoal, hint: &mut Hint) -> Steps {
        let mut planned = Vec::new();
        for cloud_map_service in self.cloud_map_services(task, &goal, hint) {
            let entry = self.stored.entry(task, &cloud_map_service);
            let change = TaskChange {
                task: task.clone(),
                follows_write: hint.has_written_to(&cloud_map_service),
                is_recorded: entry.and_then(|it| it.record()).is_some_and(|it| it.is_ok()),
                cloud_map_service,
                goal: goal.clone(),
                is_removal: false,
                displaces: None,
            };
            planned.push((change.step(self.store, entry, self.now), entry, change));
        }
        // When a record moves to another Cloud Map service, the old instance stays until the new
        // one is visible, so that the task is served throughout.
        let is_moving =
            planned.iter().any(|(step, entry, _)| step.digest().is_some() && entry.is_none());
        let old_instance = planned.iter().find(|(step, ..)| *step == Step::Deregister);
        let old_instance =
            old_instance.map(|(.., change)| (change.cloud_map_service.clone(), task.to_string()));

        let mut steps = Steps::default();
        for (step, entry, mut change) in planned {
            let write = Write {
                cloud_map_service: change.cloud_map_service.clone(),
                digest: step.digest(),
                at: self.now,
                is_seen: false,
            };
            match step {
                Step::Keep => {
                    steps.has_record |= entry.is_some();
                    continue;
                }
                Step::Wait => {
                    steps.lacks_instance = true;
                    continue;
                }
                Step::Defer => {
                    steps.awaits_removal = true;
                    hint.add_write(Write { is_seen: true, ..write });
                    continue;
                }
                Step::Refuse(too_large) => {
                    self.plan.failures.push((Some(task.clone()), too_large.problem().into()));
                    steps.has_record = true;
                    continue;
                }
                Step::Deregister if is_moving => {
                    self.plan.is_partial = true;
                    hint.add_write(Write { is_seen: true, ..write });
                    steps.is_blocked = true;
                    continue;
                }
                Step::Deregister => {
                    self.plan.removals.push(TaskChange { is_removal: true, ..change })
                }
                Step::Register(_)
                    if self.keeps_legacy_weights
                        && entry.is_some_and(|it| it.traffic().is_some()) =>
                {
                    self.plan.is_partial = true;
                    steps.has_record = true;
                    steps.is_blocked = true;
                    continue;
                }
                Step::Register(_) => {
                    change.displaces =
                        old_instance.clone().or_else(|| self.displaceable_service_record());
                    let has_no_room =
                        self.stored.full_cloud_map_services.contains(&change.cloud_map_service);
                    if entry.is_none() && has_no_room && change.displaces.is_none() {
                        let cause = self.store.why_full(&change.cloud_map_service).into();
                        self.plan.unrecorded.push((task.clone(), cause));
                        steps.is_blocked = true;
                        continue;
                    }
                    steps.has_record = true;
                    self.plan.puts.push(change);
                }
            }
            steps.has_change = true;
            hint.add_write(write);
            hint.recheck_at = Some(after(self.now, RECHECK_AFTER));
        }
        steps
    }

    /// The Cloud Map services to plan a step for: those where the task's record belongs, was
    /// written, or was found.
    fn cloud_map_services(
        &self,
        task: &TaskId,
        goal: &OwnedGoal,
        hint: &Hint,
    ) -> BTreeSet<CloudMapService> {
        let mut cloud_map_services: BTreeSet<_> =
            hint.writes.iter().map(|write| write.cloud_map_service.clone()).collect();
        let mut takes_any_instance = false;
        if let OwnedGoal::Record { record, .. } = goal {
            cloud_map_services.extend(self.store.homes(task, &record.registrations));
            // Without the deployment, only ECS's own instances show where it publishes the task.
            takes_any_instance = record.awaits_deployment();
        }
        for instance in self.stored.instances(task) {
            if instance.entry.is_ours() || takes_any_instance {
                cloud_map_services.insert(instance.entry.cloud_map_service.clone());
            }
        }
        cloud_map_services
    }

    /// The service record's instance, if the service has no task record. It then only keeps the
    /// last task's labels, so the first new task may evict it when Cloud Map is full.
    fn displaceable_service_record(&self) -> Option<(CloudMapService, String)> {
        let entry = self.stored.service_entry()?;
        let is_alone = self.stored.has_all_records && self.stored.records().next().is_none();
        (is_alone && self.plan.puts.is_empty())
            .then(|| (entry.cloud_map_service.clone(), entry.id.clone()))
    }
}

fn stale() -> Failure {
    Failure::transient(
        "ECS lists or has recorded the task, and DescribeTasks gives nothing or an older state. \
         The next sweep tries again.",
    )
}

fn host_stopped() -> Failure {
    let message = "ECS says that the task runs, and EC2 that its host is stopped, so it has no \
                   record: start the host, or deregister its container instance so that ECS \
                   replaces the task.";
    Problem::new(Reason::HostStopped, message).into()
}
