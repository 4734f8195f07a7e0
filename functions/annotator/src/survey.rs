//! Every running task with the record that it should have, from ECS alone. It writes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::{AllowList, ClusterArn, NetworkMode, Owner, TaskId, TaskRecord, Traffic};

use crate::ecs::{Addresses, Definition, Ecs, Lifecycle, TASKS_PER_CALL, Task};
use crate::error::Error;
use crate::reconcile::{Wanted, look_up};
use crate::sweep::SweepProgress;

/// One running task.
#[derive(Clone, Debug)]
pub struct Surveyed {
    /// What ECS says about it.
    pub task: Task,
    /// With all its labels, copied or not.
    pub definition: Arc<Definition>,
    /// Its own addresses, or its host's.
    pub addresses: Addresses,
    /// `None` if no container has a label to copy.
    pub record: Option<TaskRecord>,
    /// Its service's weights.
    pub traffic: Option<Traffic>,
}

/// The running tasks of `clusters`, or of all clusters if none is named. It fails if any call
/// fails.
pub async fn survey(
    ecs: &Ecs,
    allow_list: &AllowList,
    clusters: &[String],
    mut on_progress: impl FnMut(SweepProgress),
) -> Result<Vec<Surveyed>, Error> {
    let clusters = if clusters.is_empty() { ecs.clusters().await? } else { clusters.to_vec() };
    let mut listed = BTreeSet::new();
    for cluster in &clusters {
        listed.extend(ecs.list_all_tasks(cluster, None).await?.ok_or_else(|| {
            Error::Unfinished(format!("ECS has no cluster {cluster:?}: check its name and Region."))
        })?);
    }
    let listed = Vec::from_iter(listed);
    let mut surveyed = Vec::new();
    let mut progress =
        SweepProgress { done: 0, total: listed.len().try_into().unwrap_or(u32::MAX) };
    for page in listed.chunk_by(|a, b| a.0 == b.0).flat_map(|it| it.chunks(TASKS_PER_CALL)) {
        on_progress(progress);
        let ids: Vec<_> = page.iter().map(|(_, id)| id).collect();
        surveyed.extend(describe(ecs, allow_list, &page[0].0, &ids).await?);
        progress.done += page.len() as u32;
    }
    Ok(surveyed)
}

async fn describe(
    ecs: &Ecs,
    allow_list: &AllowList,
    cluster: &ClusterArn,
    ids: &[&TaskId],
) -> Result<Vec<Surveyed>, Error> {
    let mut tasks = ecs.describe_tasks(cluster.as_str(), ids).await?;
    tasks.retain(|task| task.lifecycle == Lifecycle::Running);
    let wanted = look_up(ecs, allow_list, cluster, &Vec::from_iter(&tasks)).await;
    let wanted = wanted.into_iter().collect::<Result<Vec<_>, _>>()?;

    // Also read the hosts of tasks with no labels to copy: Prometheus or Traefik may still have
    // such a task as a server.
    let is_on_host =
        |it: &Wanted| matches!(it.definition.network_mode, NetworkMode::Bridge | NetworkMode::Host);
    let mut hosts = BTreeSet::new();
    for (task, wanted) in tasks.iter().zip(&wanted) {
        if is_on_host(wanted) && ecs.host(task).is_none() {
            hosts.extend(task.container_instance_arn.as_deref());
        }
    }
    if let Some((_, error)) = ecs.load_hosts(cluster, &hosts, &hosts).await.pop_first() {
        return Err(error.into());
    }

    let all = tasks.into_iter().zip(wanted).map(|(task, wanted)| {
        let addresses = if is_on_host(&wanted) { ecs.host(&task) } else { Some(task.addresses) };
        let Wanted { definition, record, deployment_error } = wanted;
        if let Some(error) = deployment_error {
            return Err(error.into());
        }
        let owner = Owner::new(cluster, &task.group);
        let service = ecs.last_read(&owner);
        if let Some(service) = service.as_ref().filter(|it| it.lacks_weights()) {
            let doubt = service.traffic.doubt.as_deref().unwrap_or_default();
            let message = format!("The weights of {owner}'s deployment are unknown: {doubt}.");
            return Err(Error::Unfinished(message));
        }
        let addresses = addresses.unwrap_or_default();
        let traffic = service.map(|it| it.traffic.clone());
        Ok(Surveyed { task, definition, addresses, record, traffic })
    });
    all.collect()
}
