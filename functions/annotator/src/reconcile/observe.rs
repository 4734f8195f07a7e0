//! Asks ECS what is true of some tasks, in as few calls as it allows (the *ask ECS* rule).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use shared::Settings;
use shared::aws::AwsError;
use shared::record::{ClusterArn, Health, NetworkMode, TaskRecord};

use super::compose::{is_complete, refresh, wanted_record};
use super::index::{CONCURRENT_CALLS, Index};
use super::request::{Origin, Request};
use crate::ecs::{Deployment, Ecs, Lifecycle, Revision, SERVICES_PER_CALL, TASKS_PER_CALL, Task};
use crate::failure::Failure;

/// What a look found out about its task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Observation {
    /// It runs, and has something to copy.
    Running(Box<Running>),
    /// It runs and has nothing to copy, or its cluster is not watched.
    NothingToCopy,
    /// It is not RUNNING yet, and will send an event when it is.
    Starting,
    /// ECS's reply is older than what we know.
    Stale,
    Stopping,
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Running {
    pub record: TaskRecord,
    pub started_at: Timestamp,
    /// Whether ECS has reason to hold the task's own instances healthy.
    pub in_service: bool,
    /// Why the record lacks its deployment.
    pub deployment_failure: Option<Failure>,
}

pub(super) type Observed = Result<Observation, Failure>;

pub(super) struct Observer<'a> {
    pub ecs: &'a Ecs,
    pub settings: &'a Settings,
    pub index: &'a Index,
    pub now: Timestamp,
}

impl Observer<'_> {
    /// Observes the tasks of `requests`, which are of one cluster and fit one call. Each comes back
    /// with the age, group and version that ECS gave its task.
    pub async fn observe(&self, requests: &[Request]) -> Vec<(Request, Observed)> {
        let needs_ecs = |it: &Request| !it.stopped && self.settings.watches(&it.cluster);
        let ids: Vec<_> = requests.iter().filter(|it| needs_ecs(it)).map(|it| &it.task).collect();
        let Some(cluster) = requests.first().map(|request| &request.cluster) else {
            return Vec::new();
        };
        let with_tags = !self.settings.allow_list.tag_prefixes.is_empty();
        let tasks = match &ids[..] {
            [] => Ok(Vec::new()),
            ids => self.ecs.describe_tasks(cluster.as_str(), ids, with_tags).await,
        };

        let (mut observed, mut to_compose) = (Vec::new(), Vec::new());
        for request in requests {
            let task = tasks.iter().flatten().find(|task| task.id == request.task);
            let observation = match (&tasks, task) {
                _ if request.stopped => Some(Ok(Observation::Stopping)),
                _ if !needs_ecs(request) => Some(Ok(Observation::NothingToCopy)),
                (Err(error), _) => Some(Err(Failure::of_cluster(error))),
                // The *missing is not gone* rule.
                (_, None) if request.is_young(self.now) => Some(Ok(Observation::Stale)),
                (_, None) => Some(Ok(Observation::Ended)),
                (_, Some(task)) => self.without_definition(request, task).map(Ok),
            };
            let request = task.map_or_else(|| request.clone(), |task| learn(request, task));
            match observation {
                Some(observation) => observed.push((request, observation)),
                None => to_compose.extend(task.map(|task| (request, task))),
            }
        }
        let (requests, tasks): (Vec<_>, Vec<_>) = to_compose.into_iter().unzip();
        observed.extend(requests.into_iter().zip(self.with_definitions(cluster, &tasks).await));
        observed
    }

    fn without_definition(&self, request: &Request, task: &Task) -> Option<Observation> {
        match task.lifecycle {
            Lifecycle::Ended => Some(Observation::Ended),
            Lifecycle::Stopping => Some(Observation::Stopping),
            _ if task.version < request.version => Some(Observation::Stale),
            Lifecycle::Starting => Some(Observation::Starting),
            // A look that checks a write needs the definition, to know if the task is in service.
            Lifecycle::Running if !request.follows.is_empty() => None,
            Lifecycle::Running => self.index.entries(&task.id).iter().find_map(|stored| {
                // A stop may be waiting for a sibling, which therefore makes no further call.
                let will_do =
                    |it: &&Arc<TaskRecord>| is_complete(it) || request.origin == Origin::Sibling;
                let record = stored.record.as_ref().filter(will_do)?;
                let record = refresh(record, task, &self.settings.allow_list)?;
                stored.entry.is_current().then(|| running(record, task, true, None))
            }),
        }
    }

    async fn with_definitions(&self, cluster: &ClusterArn, tasks: &[&Task]) -> Vec<Observed> {
        let (ecs, allow_list) = (self.ecs, &self.settings.allow_list);
        let definitions = self.definitions(tasks).await;
        let mode_if_copied = |task: &Task| {
            let definition = &definitions[task.definition_arn.as_str()].as_ref().ok()?.definition;
            let mut keys = definition.containers.iter().flat_map(|it| it.labels.keys());
            keys.any(|key| allow_list.allows_label(key)).then_some(definition.network_mode)
        };
        let copied = || tasks.iter().filter_map(|task| Some((*task, mode_if_copied(task)?)));
        let services = || {
            let unknown = copied().filter(|(task, _)| ecs.deployment(task).is_none());
            unknown.filter_map(|(task, _)| task.service()).collect()
        };
        let hosts = || {
            let on_host =
                copied().filter(|it| matches!(it.1, NetworkMode::Bridge | NetworkMode::Host));
            let unknown = on_host.filter(|(task, _)| ecs.host(task).is_none());
            unknown.filter_map(|(task, _)| task.container_instance_arn.as_deref()).collect()
        };
        let (failed_services, failed_hosts) = futures::join!(
            load(services, SERVICES_PER_CALL, |names| async move {
                ecs.load_deployments(cluster, &names).await
            }),
            load(hosts, TASKS_PER_CALL, |arns| async move { ecs.load_hosts(cluster, &arns).await }),
        );

        let observe = |task: &&Task| {
            let revision = definitions[task.definition_arn.as_str()].clone()?;
            let (deployment, failure) =
                match (ecs.deployment(task), task.service().and_then(|it| failed_services.get(it)))
                {
                    (None, Some(failure)) => (None, Some(failure.clone())),
                    (found, _) => (found.or_else(|| Some(Deployment::unknown(task).into())), None),
                };
            let composed =
                wanted_record(task, &revision, deployment.as_deref(), ecs.host(task), allow_list);
            let Some(record) = composed else { return Ok(Observation::NothingToCopy) };
            let host =
                task.container_instance_arn.as_deref().filter(|_| record.address().is_none());
            if let Some(failure) = host.and_then(|arn| failed_hosts.get(arn)) {
                return Err(failure.clone());
            }
            let has_checks = revision.definition.containers.iter().any(|it| it.has_health_check);
            Ok(running(record, task, has_checks, failure))
        };
        tasks.iter().map(observe).collect()
    }

    async fn definitions<'a>(
        &self,
        tasks: &[&'a Task],
    ) -> BTreeMap<&'a str, Result<Revision, Failure>> {
        let arns: BTreeSet<_> = tasks.iter().map(|task| task.definition_arn.as_str()).collect();
        let read =
            async |arn: &'a str| (arn, self.ecs.revision(arn).await.map_err(|it| (&it).into()));
        let reads: Vec<_> = arns.into_iter().map(read).collect();
        futures::stream::iter(reads).buffer_unordered(CONCURRENT_CALLS).collect().await
    }
}

fn learn(request: &Request, task: &Task) -> Request {
    let (group, version) = (Some(task.group.clone()), request.version.max(task.version));
    Request { created_at: task.created_at, group, version, ..request.clone() }
}

fn running(
    record: TaskRecord,
    task: &Task,
    may_have_checks: bool,
    deployment_failure: Option<Failure>,
) -> Observation {
    let in_service = task.health == Health::Healthy || !may_have_checks;
    let started_at = task.started_at.unwrap_or(task.created_at);
    Observation::Running(Box::new(Running { record, started_at, in_service, deployment_failure }))
}

/// Loads what is `missing` in shared calls, and returns the keys that failed. One key can fail a
/// call for all, so what a failed call leaves missing is asked for singly, unless it was throttled.
async fn load<'a, Loaded: Future<Output = Result<(), AwsError>>>(
    missing: impl Fn() -> BTreeSet<&'a str>,
    per_call: usize,
    call: impl Fn(Vec<&'a str>) -> Loaded,
) -> BTreeMap<&'a str, Failure> {
    let mut calls: Vec<_> = Vec::from_iter(missing()).chunks(per_call).map(<[_]>::to_vec).collect();
    let mut failures = BTreeMap::new();
    while !calls.is_empty() {
        let made: Vec<_> = calls.iter().cloned().map(&call).collect();
        let results: Vec<_> =
            futures::stream::iter(made).buffered(CONCURRENT_CALLS).collect().await;
        let missing = missing();
        for (keys, result) in std::mem::take(&mut calls).into_iter().zip(results) {
            let Err(error) = result else { continue };
            let was_shared = keys.len() > 1 && !error.is_throttled();
            for key in keys.into_iter().filter(|key| missing.contains(key)) {
                if was_shared {
                    calls.push(vec![key])
                } else {
                    failures.extend([(key, (&error).into())])
                }
            }
        }
    }
    failures
}
