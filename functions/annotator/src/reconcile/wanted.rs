//! Reads what a record needs besides its task: the task definition, deployment and host.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use model::{AllowList, ClusterArn, NetworkMode, Owner, TaskRecord};
use shared::aws::AwsError;

use super::compose::wanted_record;
use crate::ecs::{Definition, Deployment, Ecs, ServiceReads, Task};

/// What a running task should have in Cloud Map.
#[derive(Clone, Debug)]
pub struct Wanted {
    /// The task's definition.
    pub definition: Arc<Definition>,
    /// `None` if the task has no labels that Prometheus or Traefik would use.
    pub record: Option<TaskRecord>,
    /// Why the record lacks its deployment.
    pub deployment_error: Option<AwsError>,
}

/// What each of `tasks` should have in Cloud Map, read in as few calls as ECS allows. All of them
/// must run in `cluster`.
pub async fn look_up(
    ecs: &Ecs,
    allow_list: &AllowList,
    cluster: &ClusterArn,
    tasks: &[&Task],
) -> Vec<Result<Wanted, AwsError>> {
    let mut look_ups = LookUps::new(ecs, allow_list, cluster);
    look_ups.definitions = read_definitions(ecs, tasks).await;
    look_ups.read_deployments_and_hosts(tasks, &[]).await;
    tasks.iter().map(|task| look_ups.wanted(task)).collect()
}

/// Task definitions, by ARN.
pub(super) type Definitions = BTreeMap<String, Result<Arc<Definition>, AwsError>>;

pub(super) async fn read_definitions(ecs: &Ecs, tasks: &[&Task]) -> Definitions {
    let arns: BTreeSet<_> = tasks.iter().map(|task| task.definition_arn.clone()).collect();
    let definitions = join_all(arns.iter().map(|arn| ecs.definition(arn))).await;
    arns.into_iter().zip(definitions).collect()
}

/// Whether the tasks of `definition` get records.
pub(super) fn needs_records(definition: &Definition, allow_list: &AllowList) -> bool {
    definition.containers.iter().any(|container| allow_list.needs_record(&container.labels))
}

/// What has been read for some tasks of one cluster, besides the tasks themselves.
pub(super) struct LookUps<'a> {
    ecs: &'a Ecs,
    allow_list: &'a AllowList,
    cluster: &'a ClusterArn,
    pub started_at: Timestamp,
    pub definitions: Definitions,
    pub services: ServiceReads,
    failed_hosts: BTreeMap<String, AwsError>,
}

impl<'a> LookUps<'a> {
    pub fn new(ecs: &'a Ecs, allow_list: &'a AllowList, cluster: &'a ClusterArn) -> Self {
        Self {
            ecs,
            allow_list,
            cluster,
            started_at: ecs.now(),
            definitions: Definitions::new(),
            services: ServiceReads::new(),
            failed_hosts: BTreeMap::new(),
        }
    }

    /// Reads the deployments and host addresses that `tasks` need and that are not cached. Also
    /// checks whether the hosts of `tasks` and of the already `recorded` tasks are running.
    pub async fn read_deployments_and_hosts(&mut self, tasks: &[&Task], recorded: &[&Task]) {
        let mut services = BTreeSet::new();
        let mut hosts: BTreeSet<_> =
            recorded.iter().filter_map(|task| task.container_instance_arn.as_deref()).collect();
        let mut addressed = BTreeSet::new();
        for task in tasks {
            let Some(Ok(definition)) = self.definitions.get(&task.definition_arn) else { continue };
            if !needs_records(definition, self.allow_list) {
                continue;
            }
            if self.ecs.deployment(task).is_none() {
                services.extend(task.service().filter(|name| !self.services.contains_key(*name)));
            }
            let host = task.container_instance_arn.as_deref();
            hosts.extend(host);
            if matches!(definition.network_mode, NetworkMode::Bridge | NetworkMode::Host) {
                addressed.extend(host);
            }
        }
        let none_weighted = BTreeSet::new();
        let (services, failed_hosts) = futures::join!(
            self.ecs.read_services(self.cluster, services, &none_weighted),
            self.ecs.load_hosts(self.cluster, &hosts, &addressed),
        );
        self.services.extend(services);
        self.failed_hosts = failed_hosts.into_iter().map(|(arn, it)| (arn.into(), it)).collect();
    }

    /// Builds the task's record from what has been read. Makes no call.
    pub fn wanted(&self, task: &Task) -> Result<Wanted, AwsError> {
        let unread = || Err(AwsError::other("ecs:DescribeTaskDefinition", "it was not called"));
        let definition =
            self.definitions.get(&task.definition_arn).cloned().unwrap_or_else(unread)?;
        if !needs_records(&definition, self.allow_list) {
            return Ok(Wanted { definition, record: None, deployment_error: None });
        }
        let (deployment, deployment_error) = match self.deployment(task) {
            Ok(deployment) => (Some(deployment), None),
            Err(error) => (None, Some(error)),
        };
        let host = self.ecs.host(task);
        let mut record =
            wanted_record(task, &definition, deployment.as_deref(), host, self.allow_list);
        if let Some(record) = &mut record {
            let failed =
                task.container_instance_arn.as_ref().and_then(|it| self.failed_hosts.get(it));
            if let Some(error) = failed.filter(|_| record.address().is_none()) {
                return Err(error.clone());
            }
            let service = self.ecs.last_read(&Owner::new(self.cluster, &task.group));
            if let Some(service) = service {
                record.needs_weight = !service.rolls();
                record.service_tags = self.allow_list.tags(&service.tags);
            }
        }
        Ok(Wanted { definition, record, deployment_error })
    }

    fn deployment(&self, task: &Task) -> Result<Arc<Deployment>, AwsError> {
        if let Some(deployment) = self.ecs.deployment(task) {
            return Ok(deployment);
        }
        let error = match task.service().and_then(|name| self.services.get(name)) {
            Some(Ok(service)) => service.registry_error.as_ref(),
            Some(Err(error)) => Some(error),
            None => None,
        };
        error.map_or_else(|| Ok(Deployment::unknown(task).into()), |error| Err(error.clone()))
    }
}
