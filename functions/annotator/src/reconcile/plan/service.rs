//! What the service's own record should hold, and when the service needs another reconcile.
//!
//! Something is added to the record as soon as it may be needed. It is taken out only once the
//! reason for it is seen to be gone.

use std::time::Duration;

use model::{LastTask, ServiceRecord, TaskRecord, Traffic, codec};
use shared::Entry;
use shared::placement::{Site, digest};

use super::{Planner, ServiceChange};
use crate::ecs::{Demand, Service, TASK_SETS};
use crate::reconcile::observe::TaskState;
use crate::reconcile::request::Write;
use crate::reconcile::stored::{has_lapsed, shows};
use crate::timing::{CONSISTENCY_WINDOW, RECHECK_AFTER, after, is_within};

/// ECS sends no event for a shift of traffic.
const WHILE_OPEN: Duration = Duration::from_secs(5);
/// Task sets may stand side by side for ever. After this long they are read less often.
const NEW_TASK_SETS: Duration = Duration::from_secs(3600);
/// Nor does it when a service that has no task is scaled to zero or deleted.
const WHILE_CLOSED: Duration = Duration::from_secs(10);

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
        self.holds_weights_beside_tasks = wanted.traffic.is_some() && stored_traffic.is_none();

        let is_right = match &stored {
            Some(stored) => *stored == wanted,
            None => wanted.is_empty() && self.stored.service_entry().is_none(),
        };
        if is_right {
            self.follow_earlier_write();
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

    /// ECS's answer, unless it is from before a deployment that we know of.
    fn current_answer(&self) -> Option<&Service> {
        let service = self.observed.service.as_ref()?.as_ref().ok()?;
        let is_unknown_to_it = |record: &TaskRecord| {
            is_within(CONSISTENCY_WINDOW, record.created_at, self.now)
                && !self.is_leaving(record)
                && record.deployment_id().is_some_and(|id| !service.has_deployment(id))
        };
        let is_stale = service.demand != Demand::Deleted && self.records().any(is_unknown_to_it);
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

    /// ECS's weights if it gave any, and else those that were last known.
    fn latest_weights(&self, stored: Option<&Traffic>) -> Option<Traffic> {
        let all = self.stored.weights_beside_tasks().chain(&self.request.weights).chain(stored);
        // A time in the future is from a wrong clock, and ranks last.
        let known =
            all.max_by_key(|it| (!it.shares.is_empty(), it.read_at <= self.now, it.read_at));
        let Some(service) = self.current_answer() else {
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
                traffic.shares.clone_from(&known.shares);
                traffic.read_at = known.read_at;
            }
            // Keep the previous pending deployment when ECS's reply is missing or stale.
            if traffic.waiting.is_none() && traffic.shares == known.shares {
                traffic.waiting.clone_from(&known.waiting);
            }
        }
        // An answer that says the same is not worth a write.
        Some(stored.filter(|stored| stored.agrees_with(&traffic)).cloned().unwrap_or(traffic))
    }

    fn needs_weights(&self, traffic: &Traffic, is_stored: bool) -> bool {
        if self.current_answer().is_some_and(|it| it.demand == Demand::Deleted) {
            return false;
        }
        // They overrule an earlier release's, until the last of those is gone.
        let cannot_tell =
            !self.stored.is_whole || self.stored.weights_beside_tasks().next().is_some();
        if traffic.is_open || (is_stored && cannot_tell) {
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

    /// What should stand for the service's tasks, given what is `kept` now.
    fn last_task(&self, kept: Option<&LastTask>, traffic: Option<&Traffic>) -> Option<LastTask> {
        let admits = |record: &TaskRecord| traffic.is_none_or(|it| it.admits(record));
        let survivors = self.stored.records().filter(|it| admits(it)).filter_map(|record| {
            match &self.observed.tasks.get(&record.id)?.state {
                TaskState::Running(running) => Some(running.started_at),
                _ => None,
            }
        });
        let loses_any_record = self.may_lose_records_unseen();
        if let Some(started_at) = survivors.min().filter(|_| !loses_any_record) {
            // A reader's stale reply may lack a new record, and a new task may not last.
            let is_recent = |time| is_within(RECHECK_AFTER, time, self.now);
            return kept.filter(|it| is_recent(started_at) || is_recent(it.kept_at)).cloned();
        }

        let restored = traffic.and_then(|it| it.restored.as_deref());
        let rank = |it: &TaskRecord| {
            (admits(it), restored.is_some() && it.deployment_id() == restored, it.deployed_at)
        };
        let leaving = self.stored.records().filter(|it| loses_any_record || self.is_leaving(it));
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
        let is_young = is_within(CONSISTENCY_WINDOW, last.record.created_at, self.now);
        let answer = self.observed.service.as_ref().and_then(|it| it.as_ref().ok());
        let last = match answer.map(|service| service.demand) {
            _ if self.observed.needs_no_records => return None,
            Some(Demand::Deleted) => return None,
            Some(Demand::Missing) if !is_young => return None,
            Some(Demand::ScaledToZero) => last.scaled_to_zero()?,
            // If ECS cannot be read, the routers stay closed.
            Some(Demand::Tasks | Demand::Missing) | None => last,
        };
        // Labels that are about to be released are written again, so that the release cannot win.
        let will_do = |kept: &&LastTask| {
            kept.record.started_by == last.record.started_by
                && kept.is_scaled_to_zero == last.is_scaled_to_zero
                && (kept.is_scaled_to_zero || is_within(RECHECK_AFTER, kept.kept_at, self.now))
        };
        Some(kept.filter(will_do).cloned().unwrap_or(last))
    }

    /// In place, ECS removes a record with its instance. If a new task cannot be recorded, its labels
    /// may be out of reach by then too, so they are kept beforehand.
    fn may_lose_records_unseen(&self) -> bool {
        let mut hinted = self.request.hints.keys().filter(|task| !self.stored.holds(task));
        !self.store.finds_by_id()
            && hinted.any(|task| {
                self.observed
                    .tasks
                    .get(task)
                    .is_some_and(|it| matches!(it.state, TaskState::Failed(_)))
            })
    }

    fn change_service_record(&mut self, wanted: &ServiceRecord, kept: Option<&LastTask>) {
        let attributes = (!wanted.is_empty()).then(|| codec::service::encode(wanted));
        if self.may_try_again() {
            let digest = attributes.as_ref().map(digest);
            self.next.service_write =
                Some(Write { site: Site::OF_MARKER, digest, at: self.now, is_seen: false });
            self.try_service_again();
        }
        let keeps_new_labels = wanted.last_task.is_some() && wanted.last_task.as_ref() != kept;
        let admits =
            |it: &&TaskRecord| wanted.traffic.as_ref().is_none_or(|traffic| traffic.admits(it));
        let all_leave = self.stored.records().filter(admits).all(|it| self.is_leaving(it));
        self.plan.removes_last_task = keeps_new_labels && self.stored.is_whole && all_leave;
        self.plan.service = Some(ServiceChange {
            id: codec::service::id_of(&wanted.owner),
            attributes,
            replaces: self.stored.service_entry().map(Entry::digest),
        });
    }

    /// The last write is followed until it shows, and then rechecked: it may rest on a stale reply.
    fn follow_earlier_write(&mut self) {
        let Some(mut write) = self.request.service_write.clone() else { return };
        write.is_seen |= shows(self.stored.service_entry(), &write) || has_lapsed(&write, self.now);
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

    /// Asks for a requeue if what the record depends on can change with no event.
    fn requeue_for(&mut self, wanted: &ServiceRecord) {
        if let Some(Err(failure)) = &self.observed.service {
            if wanted.traffic.is_some() {
                self.plan.shortfall =
                    Some(failure.costing("Its traffic keeps the shares that were last known"));
            }
            return self.try_service_again();
        }
        if self.observed.service.is_some() && self.current_answer().is_none() {
            self.try_service_again();
        }
        let is_closed = wanted.last_task.as_ref().is_some_and(|it| !it.is_scaled_to_zero);
        let may_be_outdated = !self.stored.is_whole
            || (wanted.last_task.is_some() && self.stored.records().any(|it| !self.is_leaving(it)));
        let interval = match &wanted.traffic {
            Some(traffic) if traffic.is_open => self.interval_while_open(traffic),
            _ if is_closed && self.may_wait() => WHILE_CLOSED,
            _ if !wanted.is_empty() && may_be_outdated && self.may_wait() => RECHECK_AFTER,
            _ => return,
        };
        self.next.compares_all = true;
        self.requeue_after(interval);
    }

    fn interval_while_open(&self, traffic: &Traffic) -> Duration {
        let deployed_at = self.current_answer().and_then(|it| it.deployed_at);
        let is_old = deployed_at.is_some_and(|at| !is_within(NEW_TASK_SETS, at, self.now));
        if is_old && traffic.stage.as_deref() == Some(TASK_SETS) {
            return RECHECK_AFTER;
        }
        // Two chains that are in step keep two workers busy at once, and would never meet in one,
        // where the second is dropped. So one requeue in seven waits a second longer.
        let is_late = self.now.subsec_millisecond() % 7 == 6;
        WHILE_OPEN + Duration::from_secs(is_late.into())
    }
}
