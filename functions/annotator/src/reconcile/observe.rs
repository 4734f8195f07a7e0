//! Asks ECS what is true of some keys of one cluster. They share their calls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use model::{ClusterArn, Health, TaskId, TaskRecord};

use super::compose::{deployment_from_others, has_deployment, is_complete, refresh};
use super::request::Key;
use super::wanted::{LookUps, needs_records, read_definitions};
use super::{Batch, Reconciler, Work};
use crate::ecs::{Demand, Lifecycle, Service, TASKS_PER_CALL, Task};
use crate::failure::Failure;
use crate::timing::{CONSISTENCY_WINDOW, READY_TIMEOUT, RECHECK_AFTER, after, is_within};

/// How long a chain may go by one answer about a service that rolls.
const ROLLING_TTL: Duration = Duration::from_secs(30);

/// What ECS says about one key, as far as it was asked.
#[derive(Debug, Default)]
pub(crate) struct Observed {
    pub tasks: BTreeMap<TaskId, Observation>,
    /// `None` if nothing depends on the service as a whole.
    pub service: Option<Result<Arc<Service>, Failure>>,
    /// The records that stopped tasks had, if those were gone before their labels could be kept.
    pub lost_records: Vec<TaskRecord>,
    /// Whether the tasks that the service starts from now on get no record.
    pub needs_no_records: bool,
}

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
    /// ECS says that it runs, and EC2 that its host does not.
    HostStopped,
    /// ECS has decided to stop it.
    Stopping,
    /// It has left RUNNING, and ECS has had time to remove its own instances.
    Ended,
    /// It belongs to this other key. Its event had no task group.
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
    /// Whether ECS has had reason and time to report the task's own instances healthy.
    pub in_service: bool,
    /// Why the record lacks its deployment.
    pub deployment_failure: Option<Failure>,
}

/// What `DescribeTasks` said of each task that it was asked about. `None` stands for MISSING.
pub(crate) type Described = BTreeMap<TaskId, Result<Option<Task>, Failure>>;

impl Reconciler {
    /// Fills in `observed` for each of `works`.
    pub(super) async fn observe(&self, cluster: &ClusterArn, works: &mut [Work], batch: Batch<'_>) {
        if !self.store.settings().watches(cluster) {
            return works.iter_mut().for_each(observe_unwatched);
        }
        let mut described = batch.described.cloned().unwrap_or_default();
        let mut asked: Vec<_> = works.iter().map(|work| self.tasks_to_describe(work)).collect();
        self.describe(cluster, asked.iter().flatten(), &mut described).await;
        // A stop can overtake the start of its replacement, which is then in no record and no hint.
        let lists = works.iter().map(|work| self.list_replacements(work, &described));
        for (asked, listed) in asked.iter_mut().zip(join_all(lists).await) {
            asked.extend(listed);
        }
        self.describe(cluster, asked.iter().flatten(), &mut described).await;

        let look_ups = self.look_up(cluster, works, &asked, &described).await;
        for (work, asked) in works.iter_mut().zip(&asked) {
            work.observed.service = self.service_of(work, &described, &look_ups);
            let stopped = work.request.hints.iter().filter(|(_, hint)| hint.stopped);
            for id in asked.iter().chain(stopped.map(|(id, _)| id)) {
                let observation = self.observation(work, id, &described, &look_ups, batch);
                work.observed.tasks.insert(id.clone(), observation);
            }
            let lost =
                lost_tasks(work, &described).filter_map(|it| look_ups.wanted(it).ok()?.record);
            let lost = lost.filter(|it| !self.store.homes(&it.id, &it.registrations).is_empty());
            work.observed.lost_records = lost.collect();
        }
        join_all(works.iter_mut().map(|work| self.check_next_revision(work))).await;
    }

    /// The hinted tasks, and if that takes a call or a health check may have changed, all the others.
    fn tasks_to_describe(&self, work: &Work) -> BTreeSet<TaskId> {
        let Work { request, stored, .. } = work;
        if !work.is_due {
            return BTreeSet::new();
        }
        let has_check = |it: &TaskRecord| it.containers.iter().any(|it| it.has_health_check);
        let has_lost_labels = work.may_have_lost_its_labels();
        let mut tasks = BTreeSet::new();
        for (task, hint) in &request.hints {
            // Only ECS can tell whether it has had its turn to remove a task's instance.
            let awaits_ecs = !self.store.finds_by_id() && hint.is_recheck_due(self.clock.now());
            if !hint.stopped
                || has_lost_labels
                || (awaits_ecs && stored.instances(task).count() > 0)
            {
                tasks.insert(task.clone());
            }
        }
        let needs_survivor = request.hints.keys().any(|task| stored.holds(task))
            || stored.service_record().is_some_and(|it| it.last_task.is_some());
        if !tasks.is_empty() || needs_survivor || stored.records().any(has_check) {
            let others = stored.records().filter(|it| !request.hints.contains_key(&it.id));
            tasks.extend(others.map(|it| it.id.clone()));
        }
        tasks
    }

    /// Adds those of `tasks` to `described` that it lacks.
    pub(crate) async fn describe(
        &self,
        cluster: &ClusterArn,
        tasks: impl IntoIterator<Item = &TaskId>,
        described: &mut Described,
    ) {
        let with_tags = !self.store.settings().allow_list.tag_prefixes.is_empty();
        let mut unknown = Vec::new();
        for task in tasks {
            if !described.contains_key(task) {
                unknown.push(task.clone());
            }
        }
        let unknown = Vec::from_iter(&unknown);
        let mut calls = Vec::new();
        for ids in unknown.chunks(TASKS_PER_CALL) {
            calls.push(self.ecs.describe_tasks(cluster.as_str(), ids, with_tags));
        }
        for (ids, reply) in unknown.chunks(TASKS_PER_CALL).zip(join_all(calls).await) {
            for &id in ids {
                let task = reply.as_ref().map(|all| all.iter().find(|it| it.id == *id).cloned());
                described.insert(id.clone(), task.map_err(Failure::of_cluster));
            }
        }
    }

    /// The service's tasks, if it is about to lose the last of its records that is ready.
    async fn list_replacements(&self, work: &Work, described: &Described) -> Vec<TaskId> {
        let Work { request, stored, .. } = work;
        let (leaving, staying): (Vec<_>, Vec<_>) =
            stored.records().partition(|it| self.is_stopping(work, &it.id, described));
        let has_server = staying.iter().any(|it| it.has_ready_container());
        let name = request.key.service_name();
        if name.is_none() || !stored.is_whole || leaving.is_empty() || has_server {
            return Vec::new();
        }
        let page = self.ecs.list_tasks(request.key.cluster.as_str(), name, None).await;
        page.ok().flatten().unwrap_or_default().tasks.into_iter().map(|(_, id)| id).collect()
    }

    fn is_stopping(&self, work: &Work, id: &TaskId, described: &Described) -> bool {
        let lifecycle = task_in(described, id).map(|task| task.lifecycle);
        work.request.hints.get(id).is_some_and(|hint| hint.stopped)
            || self.has_handled_stop(id)
            || matches!(lifecycle, Some(Lifecycle::Stopping | Lifecycle::Ended))
    }

    /// Reads the services that need it, and what the tasks need for their records.
    async fn look_up<'a>(
        &'a self,
        cluster: &'a ClusterArn,
        works: &[Work],
        asked: &[BTreeSet<TaskId>],
        described: &Described,
    ) -> LookUps<'a> {
        let mut to_compose = Vec::new();
        let mut recorded = Vec::new();
        let mut services = BTreeSet::new();
        let mut weighted = BTreeSet::new();
        for (work, asked) in works.iter().zip(asked) {
            let tasks = asked.iter().filter_map(|id| task_in(described, id));
            for task in tasks.filter(|task| task.lifecycle == Lifecycle::Running) {
                match self.refreshed(work, task) {
                    Some(_) => recorded.push(task),
                    None => to_compose.push(task),
                }
            }
            to_compose.extend(lost_tasks(work, described));
            let name = work.request.key.service_name();
            if self.depends_on_service(work, described) && self.recent_rolling(work).is_none() {
                services.extend(name);
            }
            if work.has_had_weights() {
                weighted.extend(name);
            }
        }
        let mut look_ups = LookUps::new(&self.ecs, &self.store.settings().allow_list, cluster);
        (look_ups.definitions, look_ups.services) = futures::join!(
            read_definitions(&self.ecs, &to_compose),
            self.ecs.read_services(cluster, services, &weighted),
        );
        look_ups.read_deployments_and_hosts(&to_compose, &recorded).await;
        look_ups
    }

    /// Whether the service has a record of its own, or may need one.
    fn depends_on_service(&self, work: &Work, described: &Described) -> bool {
        let Work { request, stored, .. } = work;
        if stored.service.is_none() {
            return false;
        }
        let hinted = request.hints.keys().filter_map(|id| task_in(described, id));
        let mut deployments: BTreeSet<_> = stored.records().map(|it| &it.started_by).collect();
        if !deployments.is_empty() {
            deployments.extend(hinted.map(|task| &task.started_by));
        }
        let is_running = |it: &&TaskRecord| task_in(described, &it.id).is_some();
        let has_survivor = stored
            .records()
            .filter(is_running)
            .any(|it| !self.is_stopping(work, &it.id, described));
        let loses_a_task = stored.records().any(|it| {
            self.is_stopping(work, &it.id, described)
                || matches!(described.get(&it.id), Some(Ok(None)))
        });
        deployments.len() > 1
            || work.has_service_record()
            || stored.weights_beside_tasks().any(|it| it.is_open)
            || (loses_a_task && !has_survivor)
            || lost_tasks(work, described).next().is_some()
    }

    /// The last answer about a service that rolls, if it is from after the request's events. Only
    /// a rollback could change it, and that comes with events of its own.
    fn recent_rolling(&self, work: &Work) -> Option<Arc<Service>> {
        let service = self.ecs.last_read(&work.request.key.service()?)?;
        let is_recent = after(service.read_at, READY_TIMEOUT) > work.request.until
            && is_within(ROLLING_TTL, service.read_at, self.clock.now());
        let knows_all = work.stored.records().all(has_deployment);
        let will_do = service.rolls() && is_recent && knows_all && !work.has_service_record();
        will_do.then_some(service)
    }

    fn service_of(
        &self,
        work: &Work,
        described: &Described,
        look_ups: &LookUps,
    ) -> Option<Result<Arc<Service>, Failure>> {
        match look_ups.services.get(work.request.key.service_name()?) {
            Some(read) => Some(read.clone().map_err(|error| Failure::from(&error))),
            None if self.depends_on_service(work, described) => self.recent_rolling(work).map(Ok),
            None => None,
        }
    }

    fn observation(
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
        // At the first event of a stop, ECS is still to remove its own instances.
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

    fn running(&self, work: &Work, task: &Task, look_ups: &LookUps, batch: Batch<'_>) -> TaskState {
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

        let started_at = task.started_at.unwrap_or(task.created_at);
        let in_service = is_healthy && !is_within(RECHECK_AFTER, started_at, self.clock.now());
        TaskState::Running(Box::new(Running { record, started_at, in_service, deployment_failure }))
    }

    /// By ECS's answer, else by a record of the same deployment, else by any sign of weights.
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
        let mut alike = work.stored.records().filter(|it| it.started_by == record.started_by);
        if let Some(other) = alike.find(|it| has_deployment(it)) {
            return other.needs_weight;
        }
        match self.ecs.last_read(&owner).filter(|it| it.demand != Demand::Missing) {
            Some(service) if service.has_deployment(deployment) => !service.rolls(),
            Some(service) => !service.rolls() || work.has_had_weights(),
            None => work.has_had_weights() || batch.may_have_had_weights(&owner),
        }
    }

    /// The stored record, brought up to date, if it can stand in for the task's definition.
    fn refreshed(&self, work: &Work, task: &Task) -> Option<TaskRecord> {
        let hint = work.request.hints.get(&task.id).cloned().unwrap_or_default();
        let writes = work.stored.with_writes_seen(&task.id, &hint, self.clock.now()).writes;
        // Only the definition says whether a task without a healthy check is in service.
        let is_doubtful = writes.iter().any(|write| !write.is_seen)
            || work
                .stored
                .instances(&task.id)
                .any(|it| it.entry.is_ours() && it.entry.was_written_unhealthy());
        if is_doubtful {
            return None;
        }
        let mut current = work.stored.instances(&task.id).filter(|it| it.entry.is_current());
        current.find_map(|instance| {
            let record = instance.record.as_ref().filter(|it| is_complete(it))?;
            refresh(record, task, &self.store.settings().allow_list)
        })
    }

    /// A service whose next revision has no labels will never replace the routers that we keep.
    async fn check_next_revision(&self, work: &mut Work) {
        let is_running = |it: &Observation| matches!(it.state, TaskState::Running(_));
        if let Some(Ok(service)) = &work.observed.service
            && let Some(arn) = &service.definition_arn
            && service.demand == Demand::Tasks
            && !work.observed.tasks.values().any(is_running)
            && work.stored.is_whole
            && let Ok(definition) = self.ecs.definition(arn).await
        {
            let allow_list = &self.store.settings().allow_list;
            work.observed.needs_no_records = !needs_records(&definition, allow_list);
        }
    }
}

fn task_in<'a>(described: &'a Described, id: &TaskId) -> Option<&'a Task> {
    described.get(id)?.as_ref().ok()?.as_ref()
}

/// The stopped tasks from whose definitions the service's last labels can be had again.
fn lost_tasks<'a>(work: &'a Work, described: &'a Described) -> impl Iterator<Item = &'a Task> {
    let is_needed = work.is_due && work.may_have_lost_its_labels();
    let hinted = work.request.hints.keys().filter(move |id| is_needed && !work.stored.holds(id));
    let tasks = hinted.filter_map(|id| task_in(described, id));
    tasks.filter(|task| matches!(task.lifecycle, Lifecycle::Stopping | Lifecycle::Ended))
}

/// The stack keeps nothing about a cluster that it does not watch.
fn observe_unwatched(work: &mut Work) {
    let recorded = work.stored.records().map(|it| (&it.id, Some(it.group.clone()), it.created_at));
    let hinted = work.request.hints.iter().map(|(id, hint)| (id, None, hint.created_at));
    for (id, group, created_at) in hinted.chain(recorded) {
        let state = TaskState::NothingToCopy;
        work.observed
            .tasks
            .insert(id.clone(), Observation { state, group, version: 0, created_at });
    }
    let deleted = Service { demand: Demand::Deleted, ..Service::default() };
    work.observed.service = Some(Ok(deleted.into()));
}
