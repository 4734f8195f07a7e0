//! Reads ECS into our own types, with rate limits and caches.

mod client;
mod definition;
mod deployment;
mod host;
mod service;
mod task;
mod weights;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aws_types::SdkConfig;
use jiff::Timestamp;
use model::{ClusterArn, Owner, TaskId};
use shared::Store;
use shared::aws::AwsError;

use crate::cache::Cache;

pub(crate) use client::with_deadline;
pub use definition::{ContainerDefinition, Definition, port_mapping};
pub use deployment::Deployment;
pub use host::Addresses;
pub(crate) use service::{Demand, Service, ServiceReads};
pub(crate) use task::is_before_running;
pub use task::{ContainerState, Lifecycle, TASKS_PER_CALL, Task, TaskPage};
pub(crate) use weights::TASK_SETS;

/// An ECS client.
pub struct Ecs {
    client: client::Client,
    /// By ARN. A revision never changes.
    definitions: Cache<String, Arc<Definition>>,
    services: service::Services,
    hosts: host::Hosts,
}

impl Ecs {
    /// Makes no call.
    pub fn new(config: &SdkConfig, store: &Store) -> Self {
        Self {
            client: client::Client::new(config, store),
            definitions: Default::default(),
            services: Default::default(),
            hosts: Default::default(),
        }
    }

    /// The time, by the clock of its calls.
    pub fn now(&self) -> Timestamp {
        self.client.clock.now()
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
        let mut tasks = Vec::new();
        let mut token = None;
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
    ) -> Result<Vec<Task>, AwsError> {
        task::describe(&self.client, cluster, tasks).await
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

    /// Reads these services with their deployments. `weighted` names those that are known to have
    /// had weights.
    pub(crate) async fn read_services(
        &self,
        cluster: &ClusterArn,
        names: BTreeSet<&str>,
        weighted: &BTreeSet<&str>,
    ) -> ServiceReads {
        self.services.read(&self.client, cluster, names, weighted).await
    }

    /// This worker's cached reply about a service, however old.
    pub(crate) fn last_read(&self, service: &Owner) -> Option<Arc<Service>> {
        self.services.last_read.get(service)
    }

    /// The task's own deployment, if [`Self::read_services`] has found it.
    pub(crate) fn deployment(&self, task: &Task) -> Option<Arc<Deployment>> {
        self.services.deployments.get(task)
    }

    /// Reads whether each container instance in `all` is running, and the address of each in
    /// `addressed`, unless that is cached. Returns the ones that failed.
    pub(crate) async fn load_hosts<'a>(
        &self,
        cluster: &ClusterArn,
        all: &BTreeSet<&'a str>,
        addressed: &BTreeSet<&'a str>,
    ) -> BTreeMap<&'a str, AwsError> {
        self.hosts.load(&self.client, cluster, all, addressed).await
    }

    /// The addresses of the task's host, if [`Self::load_hosts`] has found them.
    pub(crate) fn host(&self, task: &Task) -> Option<Addresses> {
        self.hosts.addresses(task.container_instance_arn.as_ref()?)
    }

    /// Whether [`Self::load_hosts`] has found the task's host to be stopped.
    pub(crate) fn has_stopped_host(&self, task: &Task) -> bool {
        task.container_instance_arn.as_ref().is_some_and(|arn| self.hosts.is_stopped(arn))
    }

    /// Expires the cached running state of each host that was read at `time` or earlier.
    pub(crate) fn expire_host_states(&self, time: Timestamp) {
        *self.hosts.stale_before.lock() = time;
    }

    /// Lets the calls that have just failed be made again at once.
    pub(crate) fn end_cooldowns(&self) {
        self.client.end_cooldowns();
    }
}
