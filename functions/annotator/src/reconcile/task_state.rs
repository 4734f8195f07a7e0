//! Decides the state of one task, and the record that it should have, from the replies that
//! `observe` has collected. It makes no call.

use jiff::Timestamp;
use model::{Health, Labels, TaskId, TaskRecord};

use super::compose::{deployment_from_others, has_deployment, is_complete, refresh};
use super::observe::{Described, task_in};
use super::request::Key;
use super::wanted::LookUps;
use super::{Batch, Reconciler, Work};
use crate::ecs::{Demand, Lifecycle, Task};
use crate::failure::Failure;
use crate::timing::{CONSISTENCY_WINDOW, RECHECK_AFTER, is_within};

#[derive(Clone, Debug)]
pub(crate) struct Observation {
    pub state: TaskState,
    /// Its task group, if that is known.
    pub group: Option<String>,
    pub version: u64,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug)]
pub(crate) enum TaskState {
    /// It is not RUNNING yet, and will send an event when it is.
    Starting,
    Running(Box<Running>),
    /// It runs and needs no record, or its cluster is not watched.
    NothingToCopy,
    /// It has no service, and gets a record only if it still runs at the given time.
    TooYoung(Timestamp),
    /// ECS says that it is running, but EC2 says that its host is stopped.
    HostStopped,
    /// ECS has decided to stop it.
    Stopping,
    /// It has left RUNNING, and ECS has had time to remove its own instances.
    Ended,
    /// It belongs to the given key, and not the request's: its event had no task group.
    Elsewhere(Key),
    /// ECS's reply is older than what we know.
    Stale,
    Failed(Failure),
}

impl TaskState {
    pub fn is_leaving(&self) -> bool {
        matches!(self, Self::Stopping | Self::Ended | Self::HostStopped)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Running {
    pub record: TaskRecord,
    pub started_at: Timestamp,
    /// Whether ECS should by now have marked the task's instances healthy in Cloud Map: the task is
    /// healthy or has no health check, and did not start just now.
    pub in_service: bool,
    /// Why the record lacks its deployment.
    pub deployment_failure: Option<Failure>,
}

impl Reconciler {
    /// Decides one task's state from ECS's reply, its hint and its stored record.
    pub(super) fn observation(
        &self,
        work: &Work,
        id: &TaskId,
        described: &Described,
        look_ups: &LookUps,
        batch: Batch<'_>,
    ) -> Observation {
        let now = self.clock.now();
        let hint = work.request.hints.get(id);
        let record = work.stored.record(id);
        let task = task_in(described, id);
        let known_version = hint.map(|it| it.version).max(record.map(|it| it.version));
        let created_at = task.map(|it| it.created_at).or(record.map(|it| it.created_at));
        let created_at = created_at.or(hint.map(|it| it.created_at)).unwrap_or(now);
        let group = task.map(|it| &it.group).or(record.map(|it| &it.group));
        let key = group.map(|group| Key::new(&work.request.key.cluster, group, id));

        let is_stopped = hint.is_some_and(|it| it.stopped) || self.has_handled_stop(id);
        // When a stop's first event arrives, ECS has yet to remove its own instances. So the task
        // does not count as ended before the recheck.
        let may_have_ended = hint.is_none_or(|it| !it.stopped || it.is_recheck_due(now));
        let state = match (described.get(id), key) {
            (_, Some(key)) if key != work.request.key => TaskState::Elsewhere(key),
            (Some(Ok(Some(task))), _) if task.lifecycle == Lifecycle::Ended && may_have_ended => {
                TaskState::Ended
            }
            (Some(Ok(None)), _) if !is_within(CONSISTENCY_WINDOW, created_at, now) => {
                TaskState::Ended
            }
            _ if is_stopped => TaskState::Stopping,
            (Some(Err(failure)), _) => TaskState::Failed(failure.clone()),
            (Some(Ok(None)) | None, _) => TaskState::Stale,
            (Some(Ok(Some(task))), _) => match task.lifecycle {
                Lifecycle::Stopping | Lifecycle::Ended => TaskState::Stopping,
                _ if Some(task.version) < known_version => TaskState::Stale,
                Lifecycle::Starting => TaskState::Starting,
                Lifecycle::Running => self.running(work, task, look_ups, batch),
            },
        };
        let version = known_version.max(task.map(|it| it.version)).unwrap_or_default();
        Observation { state, group: group.cloned(), version, created_at }
    }

    /// The state of a task that ECS says is running, with the record that it should have.
    fn running(&self, work: &Work, task: &Task, look_ups: &LookUps, batch: Batch<'_>) -> TaskState {
        match task.recorded_from(self.store.settings()) {
            None => return TaskState::NothingToCopy,
            // Use the time when `look_up` began, because it skipped tasks that were too young then.
            Some(time) if look_ups.started_at < time => return TaskState::TooYoung(time),
            Some(_) => {}
        }
        let mut is_healthy = task.health == Health::Healthy;
        let mut deployment_failure = None;
        let mut record = match self.refreshed(work, task) {
            Some(record) => record,
            None => match look_ups.wanted(task) {
                Ok(wanted) => {
                    let Some(record) = wanted.record else { return TaskState::NothingToCopy };
                    is_healthy |=
                        !wanted.definition.containers.iter().any(|it| it.has_health_check);
                    deployment_failure = wanted.deployment_error.as_ref().map(Failure::from);
                    record
                }
                Err(_) if self.ecs.has_stopped_host(task) => return TaskState::HostStopped,
                Err(error) => return TaskState::Failed(Failure::from(&error)),
            },
        };
        if self.ecs.has_stopped_host(task) {
            return TaskState::HostStopped;
        }
        if record.awaits_deployment() {
            deployment_from_others(&mut record, &Vec::from_iter(work.stored.records()));
            deployment_failure.take_if(|_| !record.awaits_deployment());
        }
        record.needs_weight = self.needs_weight(work, &record, batch);
        record.service_tags = self.service_tags(work, &record, look_ups);

        let started_at = task.started_at.unwrap_or(task.created_at);
        let in_service = is_healthy && !is_within(RECHECK_AFTER, started_at, self.clock.now());
        TaskState::Running(Box::new(Running { record, started_at, in_service, deployment_failure }))
    }

    /// The service's tags for `record`. They come from ECS if this reconcile read the service.
    /// Otherwise they come from a stored record, which the last sweep has updated, or else from
    /// this worker's cached reply.
    fn service_tags(&self, work: &Work, record: &TaskRecord, look_ups: &LookUps) -> Labels {
        let allow_list = &self.store.settings().allow_list;
        if let Some(Ok(service)) = record.service().and_then(|name| look_ups.services.get(name))
            && service.demand != Demand::Missing
        {
            return allow_list.tags(&service.tags);
        }
        let mut stored = work.stored.record(&record.id).into_iter().chain(work.stored.records());
        allow_list.tags(&stored.find(|it| !it.left_out.tags).unwrap_or(record).service_tags)
    }

    /// Whether the task may get traffic only through its deployment's weight. The evidence, best
    /// first: ECS's current reply, a record of the same deployment, a cached reply, earlier
    /// weights.
    fn needs_weight(&self, work: &Work, record: &TaskRecord, batch: Batch<'_>) -> bool {
        let (Some(owner), Some(deployment)) = (work.request.key.service(), record.deployment_id())
        else {
            return false;
        };
        if let Some(Ok(service)) = &work.observed.service
            && service.has_deployment(deployment)
        {
            return !service.rolls();
        }
        let mut same_deployment =
            work.stored.records().filter(|it| it.started_by == record.started_by);
        if let Some(other) = same_deployment.find(|it| has_deployment(it)) {
            return other.needs_weight;
        }
        match self.ecs.last_read(&owner).filter(|it| it.demand != Demand::Missing) {
            Some(service) if service.has_deployment(deployment) => !service.rolls(),
            Some(service) => !service.rolls() || work.has_had_weights(),
            None => work.has_had_weights() || batch.may_have_had_weights(&owner),
        }
    }

    /// The stored record updated from `task`, if that is possible without reading the task
    /// definition.
    pub(super) fn refreshed(&self, work: &Work, task: &Task) -> Option<TaskRecord> {
        let hint = work.request.hints.get(&task.id).cloned().unwrap_or_default();
        let hint = work.stored.with_writes_seen(&task.id, &hint, self.clock.now());
        // If a write may be lost, or may have marked the instance unhealthy, we must know whether
        // the task is in service. Unless it is reported healthy, only its definition can tell.
        let needs_definition = hint.has_unseen_write()
            || work
                .stored
                .instances(&task.id)
                .any(|it| it.entry.is_ours() && it.entry.was_written_unhealthy());
        if needs_definition {
            return None;
        }
        let mut current = work.stored.instances(&task.id).filter(|it| it.entry.is_current());
        current.find_map(|instance| {
            let record = instance.record.as_ref().filter(|it| is_complete(it))?;
            refresh(record, task, &self.store.settings().allow_list)
        })
    }
}
