//! The records that running tasks should have, with the look-ups that this takes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::StreamExt;
use model::{AllowList, ClusterArn, NetworkMode, TaskRecord};
use shared::aws::AwsError;

use super::compose::wanted_record;
use super::index::CONCURRENT_CALLS;
use crate::ecs::{Definition, Deployment, Ecs, SERVICES_PER_CALL, TASKS_PER_CALL, Task};

/// What a running task should have in Cloud Map.
#[derive(Clone, Debug)]
pub struct Wanted {
    /// The task's definition.
    pub definition: Arc<Definition>,
    /// `None` if no container has a label to copy.
    pub record: Option<TaskRecord>,
    /// Why the record lacks its deployment.
    pub deployment_error: Option<AwsError>,
}

/// The keys that could not be loaded.
pub(super) type Failures<'a> = BTreeMap<&'a str, AwsError>;

/// One answer for each of `tasks`, which run in `cluster`, in as few calls as ECS allows.
pub async fn look_up(
    ecs: &Ecs,
    allow_list: &AllowList,
    cluster: &ClusterArn,
    tasks: &[&Task],
) -> Vec<Result<Wanted, AwsError>> {
    look_up_beside(async { Failures::new() }, ecs, allow_list, cluster, tasks).await
}

/// The same, while some services are being read `ahead`. Those that fail there are not asked for again.
pub(super) async fn look_up_beside<'a>(
    ahead: impl Future<Output = Failures<'a>>,
    ecs: &Ecs,
    allow_list: &AllowList,
    cluster: &ClusterArn,
    tasks: &[&Task],
) -> Vec<Result<Wanted, AwsError>> {
    let arns: BTreeSet<_> = tasks.iter().map(|task| task.definition_arn.as_str()).collect();
    let reads: Vec<_> =
        arns.into_iter().map(|arn| async move { (arn, ecs.definition(arn).await) }).collect();
    let definitions: BTreeMap<_, _> =
        futures::stream::iter(reads).buffer_unordered(CONCURRENT_CALLS).collect().await;
    let mode_if_copied = |task: &Task| {
        let definition = definitions[task.definition_arn.as_str()].as_ref().ok()?;
        let mut keys = definition.containers.iter().flat_map(|it| it.labels.keys());
        keys.any(|key| allow_list.allows_label(key)).then_some(definition.network_mode)
    };
    let copied = || tasks.iter().filter_map(|task| Some((*task, mode_if_copied(task)?)));
    let failed_ahead = ahead.await;
    let services = || {
        let unknown = copied().filter(|(task, _)| ecs.deployment(task).is_none());
        let names = unknown.filter_map(|(task, _)| task.service());
        names.filter(|name| !failed_ahead.contains_key(name)).collect()
    };
    let hosts = || {
        let on_host = copied().filter(|it| matches!(it.1, NetworkMode::Bridge | NetworkMode::Host));
        let unknown = on_host.filter(|(task, _)| !ecs.has_current_host(task));
        unknown.filter_map(|(task, _)| task.container_instance_arn.as_deref()).collect()
    };
    let (failed_services, failed_hosts) = futures::join!(
        load_services(ecs, cluster, services),
        load(hosts, TASKS_PER_CALL, |arns| async move { ecs.load_hosts(cluster, &arns).await }),
    );

    let wanted = |task: &&Task| {
        let definition = definitions[task.definition_arn.as_str()].clone()?;
        let error = task.service().and_then(|it| failed_services.get(it).or(failed_ahead.get(it)));
        let error = error.filter(|_| ecs.deployment(task).is_none()).cloned();
        let unknown = || error.is_none().then(|| Deployment::unknown(task).into());
        let deployment = ecs.deployment(task).or_else(unknown);
        let record =
            wanted_record(task, &definition, deployment.as_deref(), ecs.host(task), allow_list);
        let lacks_address = record.as_ref().is_some_and(|it| it.address().is_none());
        match task.container_instance_arn.as_deref().and_then(|arn| failed_hosts.get(arn)) {
            Some(error) if lacks_address => Err(error.clone()),
            _ => Ok(Wanted { definition, record, deployment_error: error }),
        }
    };
    tasks.iter().map(wanted).collect()
}

pub(super) async fn load_services<'a>(
    ecs: &Ecs,
    cluster: &ClusterArn,
    missing: impl Fn() -> BTreeSet<&'a str>,
) -> Failures<'a> {
    let call = |names: Vec<_>| async move { ecs.load_deployments(cluster, &names).await };
    load(missing, SERVICES_PER_CALL, call).await
}

/// Loads what is `missing` in shared calls, and returns the keys that failed. One key can fail a
/// call for all, so what a failed call leaves missing is asked for singly, unless it was throttled.
pub(super) async fn load<'a, Loaded: Future<Output = Result<(), AwsError>>>(
    missing: impl Fn() -> BTreeSet<&'a str>,
    per_call: usize,
    call: impl Fn(Vec<&'a str>) -> Loaded,
) -> Failures<'a> {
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
                    failures.extend([(key, error.clone())])
                }
            }
        }
    }
    failures
}
