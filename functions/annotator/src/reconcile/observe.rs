//! The second step of a reconcile: asks ECS about the tasks and services of several keys in one
//! cluster. The keys share their ECS calls. `task_state` interprets the replies about each task.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use model::{ClusterArn, TaskId, TaskRecord};

use super::compose::has_deployment;
use super::task_state::{Observation, TaskState};
use super::wanted::{LookUps, needs_records, read_definitions};
use super::{Batch, Reconciler, Work};
use crate::ecs::{Demand, Lifecycle, Service, TASKS_PER_CALL, Task};
use crate::failure::Failure;
use crate::timing::{READY_TIMEOUT, after, is_within};

/// How long a chain may reuse a cached reply about a service with rolling deployments.
const ROLLING_TTL: Duration = Duration::from_secs(30);

/// What ECS says about one key. It has only what the reconcile needed to ask.
#[derive(Debug, Default)]
pub(crate) struct Observed {
    pub tasks: BTreeMap<TaskId, Observation>,
    /// The ECS service. `None` if the plan does not need it.
    pub service: Option<Result<Arc<Service>, Failure>>,
    /// Records rebuilt from the definitions of stopped tasks. They supply the service's last labels
    /// when the real records were removed before those labels could be saved.
    pub lost_records: Vec<TaskRecord>,
    /// Whether the service's current task definition has no labels to copy, so that its new tasks
    /// get no record.
    pub needs_no_records: bool,
}

/// What `DescribeTasks` said of each task that it was asked about. `None` stands for MISSING.
pub(crate) type Described = BTreeMap<TaskId, Result<Option<Task>, Failure>>;

impl Reconciler {
    /// Fills in `observed` for each of `works`.
    pub(super) async fn observe(&self, cluster: &ClusterArn, works: &mut [Work], batch: Batch<'_>) {
        if !self.store.settings().watches(cluster) {
            for work in works {
                observe_unwatched(work);
            }
            return;
        }
        let mut described = batch.described.cloned().unwrap_or_default();
        let mut asked: Vec<_> = works.iter().map(|work| self.tasks_to_describe(work)).collect();
        self.describe(cluster, asked.iter().flatten(), &mut described).await;
        // A task's stop event can arrive before its replacement's start event. No record or hint
        // names the replacement then, so list the service's tasks to find it.
        let lists = works.iter().map(|work| self.list_replacements(work, &described));
        for (asked, listed) in asked.iter_mut().zip(join_all(lists).await) {
            asked.extend(listed);
        }
        self.describe(cluster, asked.iter().flatten(), &mut described).await;

        let look_ups = self.look_up(cluster, works, &asked, &described, batch).await;
        for (work, asked) in works.iter_mut().zip(&asked) {
            work.observed.service = self.service_of(work, &described, &look_ups);
            let stopped = work.request.hints.iter().filter(|(_, hint)| hint.stopped);
            for id in asked.iter().chain(stopped.map(|(id, _)| id)) {
                let observation = self.observation(work, id, &described, &look_ups, batch);
                work.observed.tasks.insert(id.clone(), observation);
            }
            self.rebuild_lost_records(work, &described, &look_ups);
        }
        join_all(works.iter_mut().map(|work| self.check_current_revision(work))).await;
    }

    /// Rebuilds the records of stopped tasks from ECS, if the service has lost its labels. A task
    /// whose record needs a call that has failed is marked as failed, so that the plan retries it.
    fn rebuild_lost_records(&self, work: &mut Work, described: &Described, look_ups: &LookUps) {
        let mut failures = Vec::new();
        for id in hints_with_lost_labels(work) {
            if let Some(Err(failure)) = described.get(id) {
                failures.push((id.clone(), failure.clone()));
            }
        }
        let mut records = Vec::new();
        for task in tasks_with_lost_labels(work, described) {
            let error = match look_ups.wanted(task) {
                Ok(wanted) => {
                    records.extend(wanted.record);
                    wanted.deployment_error
                }
                Err(error) => Some(error),
            };
            failures.extend(error.map(|error| (task.id.clone(), Failure::from(&error))));
        }
        records.retain(|it| !self.store.homes(&it.id, &it.registrations).is_empty());
        work.observed.lost_records = records;
        for (id, failure) in failures {
            work.observed.tasks.entry(id).and_modify(|it| it.state = TaskState::Failed(failure));
        }
    }

    /// The tasks to ask ECS about: the hinted ones, but usually not those that have stopped. The
    /// service's other recorded tasks are added if a call is made anyway, if the plan must know
    /// whether any still runs, or if one has a health check, whose result sends no event.
    fn tasks_to_describe(&self, work: &Work) -> BTreeSet<TaskId> {
        let Work { request, stored, .. } = work;
        if !work.needs_ecs {
            return BTreeSet::new();
        }
        let has_health_check = |it: &TaskRecord| it.containers.iter().any(|it| it.has_health_check);
        let has_lost_labels = work.may_have_lost_its_labels();
        let mut tasks = BTreeSet::new();
        for (task, hint) in &request.hints {
            // With `in-place`, ECS removes a stopped task's instance. If it is still there at the
            // recheck, ask ECS whether the task has ended, so that we may remove it.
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
        if !tasks.is_empty() || needs_survivor || stored.records().any(has_health_check) {
            let others = stored.records().filter(|it| !request.hints.contains_key(&it.id));
            tasks.extend(others.map(|it| it.id.clone()));
        }
        tasks
    }

    /// Describes each of `tasks` that is not in `described` yet, and adds the result to it.
    pub(crate) async fn describe(
        &self,
        cluster: &ClusterArn,
        tasks: impl IntoIterator<Item = &TaskId>,
        described: &mut Described,
    ) {
        let mut unknown = Vec::new();
        for task in tasks {
            if !described.contains_key(task) {
                unknown.push(task.clone());
            }
        }
        let unknown = Vec::from_iter(&unknown);
        let mut calls = Vec::new();
        for ids in unknown.chunks(TASKS_PER_CALL) {
            calls.push(self.ecs.describe_tasks(cluster.as_str(), ids));
        }
        for (ids, reply) in unknown.chunks(TASKS_PER_CALL).zip(join_all(calls).await) {
            for &id in ids {
                let result = match &reply {
                    Ok(tasks) => Ok(tasks.iter().find(|task| task.id == *id).cloned()),
                    Err(error) => Err(Failure::of_cluster(error)),
                };
                described.insert(id.clone(), result);
            }
        }
    }

    /// Lists the service's tasks in ECS, but only if a stop leaves it with no ready task on record.
    async fn list_replacements(&self, work: &Work, described: &Described) -> Vec<TaskId> {
        let Work { request, stored, .. } = work;
        let (leaving, staying): (Vec<_>, Vec<_>) =
            stored.records().partition(|it| self.is_stopping(work, &it.id, described));
        let has_server = staying.iter().any(|it| it.has_ready_container());
        let name = request.key.service_name();
        if name.is_none() || !stored.has_all_records || has_server {
            return Vec::new();
        }
        if leaving.is_empty() && !self.has_lost_a_record(work, described).await {
            return Vec::new();
        }
        let page = self.ecs.list_tasks(request.key.cluster.as_str(), name, None).await;
        page.ok().flatten().unwrap_or_default().tasks.into_iter().map(|(_, id)| id).collect()
    }

    /// Whether a stopped task's record is already gone, and was the last with the service's labels.
    /// Only its definition can tell that from a task that never needed a record.
    async fn has_lost_a_record(&self, work: &Work, described: &Described) -> bool {
        let Some(task) = tasks_with_lost_labels(work, described).next() else { return false };
        let definition = self.ecs.definition(&task.definition_arn).await;
        definition.is_ok_and(|it| needs_records(&it, &self.store.settings().allow_list))
    }

    fn is_stopping(&self, work: &Work, id: &TaskId, described: &Described) -> bool {
        let lifecycle = task_in(described, id).map(|task| task.lifecycle);
        work.request.hints.get(id).is_some_and(|hint| hint.stopped)
            || self.has_handled_stop(id)
            || matches!(lifecycle, Some(Lifecycle::Stopping | Lifecycle::Ended))
    }

    /// Reads the ECS services that the plans need, and the task definitions, deployments and hosts
    /// that the tasks' records need.
    async fn look_up<'a>(
        &'a self,
        cluster: &'a ClusterArn,
        works: &[Work],
        asked: &[BTreeSet<TaskId>],
        described: &Described,
        batch: Batch<'_>,
    ) -> LookUps<'a> {
        let settings = self.store.settings();
        let mut look_ups = LookUps::new(&self.ecs, &settings.allow_list, cluster);
        let mut to_compose = Vec::new();
        let mut recorded = Vec::new();
        let mut services = BTreeSet::new();
        let mut weighted = BTreeSet::new();
        for (work, asked) in works.iter().zip(asked) {
            let tasks = asked.iter().filter_map(|id| task_in(described, id));
            let running = tasks.filter(|task| task.lifecycle == Lifecycle::Running);
            for task in running.filter(|task| task.is_recorded_at(look_ups.started_at, settings)) {
                match self.refreshed(work, task) {
                    Some(_) => recorded.push(task),
                    None => to_compose.push(task),
                }
            }
            to_compose.extend(tasks_with_lost_labels(work, described));
            let name = work.request.key.service_name();
            if self.depends_on_service(work, described)
                && self.cached_rolling_service(work).is_none()
            {
                services.extend(name);
            }
            // A change of a service's tags sends no event, so every sweep reads them.
            let is_sweep = batch.index.is_some();
            if settings.allow_list.copies_tags() && is_sweep && work.stored.records().count() > 0 {
                services.extend(name);
            }
            if work.has_had_weights() {
                weighted.extend(name);
            }
        }
        (look_ups.definitions, look_ups.services) = futures::join!(
            read_definitions(&self.ecs, &to_compose),
            self.ecs.read_services(cluster, services, &weighted),
        );
        look_ups.read_deployments_and_hosts(&to_compose, &recorded).await;
        look_ups
    }

    /// Whether the plan needs `DescribeServices`. It does if the service has a service record or
    /// may need one: it has several deployments, or is losing its last task.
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
        let is_known_to_ecs = |it: &&TaskRecord| task_in(described, &it.id).is_some();
        let has_survivor = stored
            .records()
            .filter(is_known_to_ecs)
            .any(|it| !self.is_stopping(work, &it.id, described));
        let loses_a_task = stored.records().any(|it| {
            self.is_stopping(work, &it.id, described)
                || matches!(described.get(&it.id), Some(Ok(None)))
        });
        deployments.len() > 1
            || work.has_service_record()
            || stored.legacy_weights().any(|it| it.is_open)
            || (loses_a_task && !has_survivor)
            || tasks_with_lost_labels(work, described).next().is_some()
    }

    /// The cached reply about a service with rolling deployments, if it was read after the
    /// request's events. Only a rollback could make it wrong, and a rollback sends its own events.
    fn cached_rolling_service(&self, work: &Work) -> Option<Arc<Service>> {
        let service = self.ecs.last_read(&work.request.key.service()?)?;
        // `until` is the latest event's time plus `READY_TIMEOUT`, so this compares with that
        // event.
        let is_recent = after(service.read_at, READY_TIMEOUT) > work.request.until
            && is_within(ROLLING_TTL, service.read_at, self.clock.now());
        let has_all_deployments = work.stored.records().all(has_deployment);
        let is_usable =
            service.rolls() && is_recent && has_all_deployments && !work.has_service_record();
        is_usable.then_some(service)
    }

    fn service_of(
        &self,
        work: &Work,
        described: &Described,
        look_ups: &LookUps,
    ) -> Option<Result<Arc<Service>, Failure>> {
        match look_ups.services.get(work.request.key.service_name()?) {
            Some(read) => Some(read.clone().map_err(|error| Failure::from(&error))),
            None if self.depends_on_service(work, described) => {
                self.cached_rolling_service(work).map(Ok)
            }
            None => None,
        }
    }

    /// Sets `needs_no_records` if the service's current revision has no labels to copy. No new
    /// record would then replace the last task's labels, so the plan must drop them.
    async fn check_current_revision(&self, work: &mut Work) {
        let is_running = |it: &Observation| matches!(it.state, TaskState::Running(_));
        if let Some(Ok(service)) = &work.observed.service
            && let Some(arn) = &service.definition_arn
            && service.demand == Demand::Tasks
            && !work.observed.tasks.values().any(is_running)
            && work.stored.has_all_records
            && let Ok(definition) = self.ecs.definition(arn).await
        {
            let allow_list = &self.store.settings().allow_list;
            work.observed.needs_no_records = !needs_records(&definition, allow_list);
        }
    }
}

pub(super) fn task_in<'a>(described: &'a Described, id: &TaskId) -> Option<&'a Task> {
    described.get(id)?.as_ref().ok()?.as_ref()
}

/// The stopped tasks that have no record, if the service has lost its labels. The labels can be
/// rebuilt from these tasks' definitions.
fn tasks_with_lost_labels<'a>(
    work: &'a Work,
    described: &'a Described,
) -> impl Iterator<Item = &'a Task> {
    let tasks = hints_with_lost_labels(work).filter_map(|id| task_in(described, id));
    tasks.filter(|task| {
        // A stop is final, even if a stale reply says that the task runs.
        work.request.hints[&task.id].stopped
            || matches!(task.lifecycle, Lifecycle::Stopping | Lifecycle::Ended)
    })
}

/// The hinted tasks that have no record, if the service has lost its labels.
fn hints_with_lost_labels(work: &Work) -> impl Iterator<Item = &TaskId> {
    let is_needed = work.needs_ecs && work.may_have_lost_its_labels();
    work.request.hints.keys().filter(move |id| is_needed && !work.stored.holds(id))
}

/// The stack stores nothing about a cluster that it does not watch. So treat its tasks as having no
/// labels, and its service as deleted.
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
