//! Plans the service record, and when the service needs another reconcile.
//!
//! Weights and labels are added to the record as soon as they may be needed. They are taken out
//! only once a read confirms that they no longer are.

use std::time::Duration;

use model::{LastTask, ServiceRecord, TaskId, TaskRecord, Traffic, codec};
use shared::Entry;
use shared::placement::{CloudMapService, digest};

use super::{Planner, ServiceChange};
use crate::ecs::{Demand, Service, TASK_SETS};
use crate::reconcile::request::Write;
use crate::reconcile::stored::{has_timed_out, reflects_write};
use crate::reconcile::task_state::TaskState;
use crate::timing::{CONSISTENCY_WINDOW, RECHECK_AFTER, after, is_within};

/// How often to poll a deployment in progress. ECS sends no event when it shifts traffic.
const OPEN_DEPLOYMENT_POLL: Duration = Duration::from_secs(5);
/// A service may keep several task sets indefinitely. Once the newest is this old, the service is
/// polled less often.
const TASK_SETS_SLOW_POLL_AFTER: Duration = Duration::from_secs(3600);
/// How often to poll a service whose routers answer 503 because it has no task. ECS sends no event
/// when such a service is scaled to zero or deleted.
const NO_TASK_POLL: Duration = Duration::from_secs(10);

const UNREADABLE: &str = "ecs:DescribeServices is failing";

impl Planner<'_> {
    pub(super) fn plan_service(&mut self) {
        let (Some(owner), Some(read)) = (self.request.key.service(), &self.stored.service) else {
            return;
        };
        let stored = self.stored.service_record();
        let stored_traffic = stored.as_ref().and_then(|it| it.traffic.as_ref());
        let stored_last_task = stored.as_ref().and_then(|it| it.last_task.as_ref());
        let traffic = self.latest_weights(stored_traffic);
        let wanted = ServiceRecord {
            owner,
            last_task: self.last_task(stored_last_task, traffic.as_ref()),
            traffic: traffic.filter(|it| self.needs_weights(it, stored_traffic.is_some())),
        };
        self.keeps_legacy_weights = wanted.traffic.is_some() && stored_traffic.is_none();

        let is_up_to_date = match &stored {
            Some(stored) => *stored == wanted,
            None => wanted.is_empty() && self.stored.service_entry().is_none(),
        };
        if is_up_to_date {
            self.recheck_earlier_write();
        } else {
            self.change_service_record(&wanted, stored_last_task);
        }
        self.requeue_for(&wanted);
        self.next.weights = wanted.traffic;
        if let Err(failure) = read {
            self.plan.failures.push((None, failure.clone()));
            self.try_service_again();
        }
    }

    /// ECS's reply about the service, unless it is stale, which a new task's missing deployment
    /// shows.
    fn fresh_service(&self) -> Option<&Service> {
        let service = self.observed.service.as_ref()?.as_ref().ok()?;
        let has_unlisted_deployment = |record: &TaskRecord| {
            is_within(CONSISTENCY_WINDOW, record.created_at, self.now)
                && !self.is_leaving(record)
                && record.deployment_id().is_some_and(|id| !service.has_deployment(id))
        };
        let is_stale =
            service.demand != Demand::Deleted && self.records().any(has_unlisted_deployment);
        (!is_stale).then_some(service)
    }

    /// The records of the service's tasks: those that are stored, and those about to be.
    fn records(&self) -> impl Iterator<Item = &TaskRecord> {
        let running = self.observed.tasks.values().filter_map(|it| match &it.state {
            TaskState::Running(running) => Some(&running.record),
            _ => None,
        });
        self.stored.records().chain(running)
    }

    fn is_leaving(&self, record: &TaskRecord) -> bool {
        self.observed.tasks.get(&record.id).is_some_and(|it| it.state.is_leaving())
    }

    /// The weights from ECS's reply if it has any, and otherwise the last known ones.
    fn latest_weights(&self, stored: Option<&Traffic>) -> Option<Traffic> {
        let all = self.stored.legacy_weights().chain(&self.request.weights).chain(stored);
        // A time in the future is from a wrong clock, and ranks last.
        let known =
            all.max_by_key(|it| (!it.weights.is_empty(), it.read_at <= self.now, it.read_at));
        let Some(service) = self.fresh_service() else {
            let mut known = known?.clone();
            if let Some(Err(_)) = self.observed.service {
                known.doubt = Some(UNREADABLE.to_owned());
            }
            return Some(known);
        };
        let mut traffic = service.traffic.clone();
        if let Some(known) = known {
            if service.read_at < known.read_at
                && known.read_at <= self.now
                && service.demand != Demand::Deleted
            {
                return Some(known.clone());
            }
            if service.lacks_weights() {
                traffic.weights.clone_from(&known.weights);
                traffic.read_at = known.read_at;
            }
            // Keep the previous pending deployment when ECS's reply is missing or stale.
            if traffic.waiting.is_none() && traffic.weights == known.weights {
                traffic.waiting.clone_from(&known.waiting);
            }
        }
        // If only the read time differs, keep the stored weights, which saves a write.
        Some(stored.filter(|stored| stored.agrees_with(&traffic)).cloned().unwrap_or(traffic))
    }

    /// Whether the service record must hold `traffic`. `is_stored` is whether it has weights now.
    fn needs_weights(&self, traffic: &Traffic, is_stored: bool) -> bool {
        if self.fresh_service().is_some_and(|it| it.demand == Demand::Deleted) {
            return false;
        }
        // Stored weights stay if we have not read every record. They also stay while a task's
        // instance has weights from an earlier release, which they override.
        let must_keep_stored =
            !self.stored.has_all_records || self.stored.legacy_weights().next().is_some();
        if traffic.is_open || (is_stored && must_keep_stored) {
            return true;
        }
        let mut deployments = self.records().map(TaskRecord::deployment_id);
        let first = deployments.next();
        let has_several = deployments.any(|id| Some(id) != first);
        match &traffic.restored {
            Some(_) => has_several,
            None if traffic.is_rolling() => false,
            None => has_several || self.records().any(|record| !traffic.admits(record)),
        }
    }

    /// The last task's labels that the service record should hold, so that the service's routers
    /// answer 503 while it has no task. `kept` is what the record holds now.
    fn last_task(&self, kept: Option<&LastTask>, traffic: Option<&Traffic>) -> Option<LastTask> {
        let admits = |record: &TaskRecord| traffic.is_none_or(|it| it.admits(record));
        let survivors = self.stored.records().filter(|it| admits(it)).filter_map(|record| {
            match &self.observed.tasks.get(&record.id)?.state {
                TaskState::Running(running) => Some(running.started_at),
                _ => None,
            }
        });
        let saves_early = self.must_save_labels_early();
        if let Some(started_at) = survivors.min().filter(|_| !saves_early) {
            // A task survives. Keep the labels a little longer all the same: a reader's stale reply
            // may lack the new record, and a new task may stop again soon.
            let is_recent = |time| is_within(RECHECK_AFTER, time, self.now);
            return kept.filter(|it| is_recent(started_at) || is_recent(it.kept_at)).cloned();
        }

        // No task is sure to survive. Prefer the labels of a deployment that gets traffic, then
        // those of the one that a rollback restored, and then the newest.
        let restored = traffic.and_then(|it| it.restored.as_deref());
        let rank = |it: &TaskRecord| {
            (admits(it), restored.is_some() && it.deployment_id() == restored, it.deployed_at)
        };
        let leaving = self.stored.records().filter(|it| saves_early || self.is_leaving(it));
        let best = leaving.chain(&self.observed.lost_records).max_by_key(|it| rank(it));
        let last = match (best, kept) {
            (Some(best), Some(kept))
                if !kept.is_scaled_to_zero && rank(&kept.record) > rank(best) =>
            {
                kept.clone()
            }
            (Some(best), _) => LastTask::of(best, self.now)?,
            (None, kept) => kept?.clone(),
        };
        let is_new_task = is_within(CONSISTENCY_WINDOW, last.record.created_at, self.now);
        let reply = self.observed.service.as_ref().and_then(|it| it.as_ref().ok());
        let last = match reply.map(|service| service.demand) {
            _ if self.observed.needs_no_records => return None,
            Some(Demand::Deleted) => return None,
            Some(Demand::Missing) if !is_new_task => return None,
            Some(Demand::ScaledToZero) => last.scaled_to_zero()?,
            // If ECS cannot be read, the routers keep answering 503.
            Some(Demand::Tasks | Demand::Missing) | None => last,
        };
        // Skip the write only if the stored labels are recent. Another worker may be about to
        // remove older ones. Writing them again changes the digest, so that worker skips its
        // removal.
        let can_reuse = |kept: &&LastTask| {
            kept.record.started_by == last.record.started_by
                && kept.is_scaled_to_zero == last.is_scaled_to_zero
                && (kept.is_scaled_to_zero || is_within(RECHECK_AFTER, kept.kept_at, self.now))
        };
        Some(kept.filter(can_reuse).cloned().unwrap_or(last))
    }

    /// Whether to save the labels in advance. With `in-place`, ECS removes a record together with
    /// its instance. If a call has failed for the new task, we may be unable to rebuild the old
    /// labels by then.
    fn must_save_labels_early(&self) -> bool {
        let has_failed = |task: &TaskId| {
            let state = self.observed.tasks.get(task).map(|observation| &observation.state);
            matches!(state, Some(TaskState::Failed(_)))
        };
        let mut unrecorded = self.request.hints.keys().filter(|task| !self.stored.holds(task));
        !self.store.finds_by_id() && unrecorded.any(has_failed)
    }

    fn change_service_record(&mut self, wanted: &ServiceRecord, kept: Option<&LastTask>) {
        let attributes = (!wanted.is_empty()).then(|| codec::service::encode(wanted));
        if self.may_try_again() {
            let digest = attributes.as_ref().map(digest);
            self.next.service_write = Some(Write {
                cloud_map_service: CloudMapService::OF_MARKER,
                digest,
                at: self.now,
                is_seen: false,
            });
            self.try_service_again();
        }
        let keeps_new_labels = wanted.last_task.is_some() && wanted.last_task.as_ref() != kept;
        let admits =
            |it: &&TaskRecord| wanted.traffic.as_ref().is_none_or(|traffic| traffic.admits(it));
        let all_leave = self.stored.records().filter(admits).all(|it| self.is_leaving(it));
        self.plan.removes_last_task = keeps_new_labels && self.stored.has_all_records && all_leave;
        self.plan.service = Some(ServiceChange {
            id: codec::service::id_of(&wanted.owner),
            record: wanted.clone(),
            attributes,
            replaces: self.stored.service_entry().map(Entry::digest),
        });
    }

    /// Requeues until the last write to the service record is visible, and once more to recheck it,
    /// because it may have been based on a stale reply.
    fn recheck_earlier_write(&mut self) {
        let Some(mut write) = self.request.service_write.clone() else { return };
        write.is_seen |=
            reflects_write(self.stored.service_entry(), &write) || has_timed_out(&write, self.now);
        let recheck_at = after(write.at, RECHECK_AFTER);
        if self.now < recheck_at {
            self.requeue_at(recheck_at);
        } else if !write.is_seen {
            self.requeue_after(RECHECK_AFTER);
        } else {
            return;
        }
        self.next.compares_all = true;
        self.next.service_write = Some(write);
    }

    fn try_service_again(&mut self) {
        if self.may_try_again() {
            self.next.compares_all = true;
            self.try_again();
        }
    }

    /// Asks for a requeue if the service record depends on something that can change without an
    /// event.
    fn requeue_for(&mut self, wanted: &ServiceRecord) {
        if let Some(Err(failure)) = &self.observed.service {
            if wanted.traffic.is_some() {
                self.plan.degradation =
                    Some(failure.with_impact("Its traffic keeps the weights that were last known"));
            }
            return self.try_service_again();
        }
        if self.observed.service.is_some() && self.fresh_service().is_none() {
            self.try_service_again();
        }
        let awaits_task = wanted.last_task.as_ref().is_some_and(|it| !it.is_scaled_to_zero);
        let may_be_outdated = !self.stored.has_all_records
            || (wanted.last_task.is_some() && self.stored.records().any(|it| !self.is_leaving(it)));
        let interval = match &wanted.traffic {
            Some(traffic) if traffic.is_open => self.interval_while_open(traffic),
            _ if awaits_task && self.may_wait() => NO_TASK_POLL,
            _ if !wanted.is_empty() && may_be_outdated && self.may_wait() => RECHECK_AFTER,
            _ => return,
        };
        self.next.compares_all = true;
        self.requeue_after(interval);
    }

    fn interval_while_open(&self, traffic: &Traffic) -> Duration {
        let deployed_at = self.fresh_service().and_then(|it| it.deployed_at);
        let is_old =
            deployed_at.is_some_and(|at| !is_within(TASK_SETS_SLOW_POLL_AFTER, at, self.now));
        if is_old && traffic.stage.as_deref() == Some(TASK_SETS) {
            return RECHECK_AFTER;
        }
        // Add jitter: one requeue in seven waits a second longer. A duplicate chain is dropped only
        // when it reaches the same worker as the other. Two chains that are due at the same moment
        // would always go to different workers.
        let is_late = self.now.subsec_millisecond() % 7 == 6;
        OPEN_DEPLOYMENT_POLL + Duration::from_secs(is_late.into())
    }
}
