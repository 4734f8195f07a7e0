//! What ECS says about tasks, in our own types, with its calls paced and its answers cached.

mod client;
mod definition;
mod deployment;
mod host;
mod shares;
mod task;
mod traffic;

use std::sync::Arc;

use aws_types::SdkConfig;
use model::{ClusterArn, Owner, TaskId, Traffic};
use shared::aws::AwsError;
use shared::aws::cloud_map::CloudMap;

use crate::cache::Cache;

pub use definition::{ContainerDefinition, Definition, port_mapping};
pub use deployment::Deployment;
pub(crate) use deployment::SERVICES_PER_CALL;
pub use host::Addresses;
pub(crate) use shares::Reading;
pub use task::{ContainerState, Lifecycle, TASKS_PER_CALL, Task, TaskPage};
pub(crate) use task::{YOUTH, is_before_running};

/// An ECS client.
pub struct Ecs {
    client: client::Client,
    /// By ARN. A revision never changes.
    definitions: Cache<String, Arc<Definition>>,
    deployments: deployment::Deployments,
    hosts: host::Hosts,
}

impl Ecs {
    /// Makes no call.
    pub fn new(config: &SdkConfig, cloud_map: CloudMap) -> Self {
        Self {
            client: client::Client::new(config, cloud_map),
            definitions: Default::default(),
            deployments: Default::default(),
            hosts: Default::default(),
        }
    }

    /// The ARNs of the account's clusters.
    pub async fn clusters(&self) -> Result<Vec<String>, AwsError> {
        let pages = self.client.ecs.list_clusters().into_paginator().items().send();
        pages.try_collect().await.map_err(AwsError::from_sdk("ecs:ListClusters"))
    }

    /// A page of the tasks that should be running in `cluster` (a name or an ARN), or in one of
    /// its services. `None` if there is no such cluster or service.
    pub async fn list_tasks(
        &self,
        cluster: &str,
        service: Option<&str>,
        token: Option<String>,
    ) -> Result<Option<TaskPage>, AwsError> {
        task::list(&self.client, cluster, service, token).await
    }

    /// Every page of [`Self::list_tasks`].
    pub async fn list_all_tasks(
        &self,
        cluster: &str,
        service: Option<&str>,
    ) -> Result<Option<Vec<(ClusterArn, TaskId)>>, AwsError> {
        let (mut tasks, mut token) = (Vec::new(), None);
        while let Some(page) = self.list_tasks(cluster, service, token).await? {
            tasks.extend(page.tasks);
            token = page.next;
            if token.is_none() {
                return Ok(Some(tasks));
            }
        }
        Ok(None)
    }

    /// Describes at most [`TASKS_PER_CALL`] tasks. Those that are MISSING are not in the answer.
    pub async fn describe_tasks(
        &self,
        cluster: &str,
        tasks: &[&TaskId],
        with_tags: bool,
    ) -> Result<Vec<Task>, AwsError> {
        task::describe(&self.client, cluster, tasks, with_tags).await
    }

    /// A task definition, by its full ARN.
    pub async fn definition(&self, arn: &str) -> Result<Arc<Definition>, AwsError> {
        if let Some(definition) = self.definitions.get(arn) {
            return Ok(definition);
        }
        let definition = Arc::new(definition::describe(&self.client, arn).await?);
        self.definitions.put(arn.to_owned(), definition.clone());
        Ok(definition)
    }

    /// Whether [`Self::definition`] would make no call.
    pub(crate) fn has_definition(&self, arn: &str) -> bool {
        self.definitions.get(arn).is_some()
    }

    /// The task's own deployment, if [`Self::load_deployments`] has found it.
    pub fn deployment(&self, task: &Task) -> Option<Arc<Deployment>> {
        self.deployments.get(task)
    }

    /// Reads every deployment and task set of at most ten services. After an error, it still has
    /// those that could be read.
    pub async fn load_deployments(
        &self,
        cluster: &ClusterArn,
        services: &[&str],
    ) -> Result<(), AwsError> {
        self.deployments.load(&self.client, cluster, services).await
    }

    /// This worker's latest reading of the service's shares. Its deployments bring one with them.
    pub(crate) fn traffic(&self, service: &Owner) -> Option<Reading> {
        self.deployments.readings.get(service)
    }

    /// Gives this worker's reading, if it is a guess, the last one that was not.
    pub(crate) fn remind(&self, service: &Owner, last_known: Option<Traffic>) {
        self.deployments.readings.remind(service, last_known);
    }

    /// Reads the shares of at most ten services again.
    pub(crate) async fn reload_traffic(
        &self,
        cluster: &ClusterArn,
        services: &[&str],
    ) -> Result<(), AwsError> {
        match &self.deployments.readings.read_open(&self.client, cluster, services).await[..] {
            [] => Ok(()),
            rest => self.load_deployments(cluster, rest).await,
        }
    }

    pub(crate) fn has_current_host(&self, task: &Task) -> bool {
        let arn = task.container_instance_arn.as_deref().unwrap_or_default();
        self.hosts.is_current(arn, self.client.clock.now())
    }

    /// The addresses of the task's host, if [`Self::load_hosts`] has found them.
    pub fn host(&self, task: &Task) -> Option<Addresses> {
        self.hosts.get(task.container_instance_arn.as_ref()?)
    }

    /// Reads the addresses of at most 100 container instances.
    pub async fn load_hosts(&self, cluster: &ClusterArn, arns: &[&str]) -> Result<(), AwsError> {
        self.hosts.load(&self.client, cluster, arns).await
    }

    /// Lets the calls that have just failed be made again at once.
    pub(crate) fn end_cooldowns(&self) {
        self.client.end_cooldowns();
    }
}
