//! When a task's deployment was made, and under which Cloud Map services it publishes its tasks.

use std::sync::Arc;

use aws_sdk_ecs::types as sdk;
use jiff::Timestamp;
use model::{ClusterArn, Registration, ServiceArn};
use shared::aws::AwsError;

use super::client::Client;
use super::definition::port;
use super::task::{Task, timestamp};
use crate::cache::Cache;
use crate::timing::{CONSISTENCY_WINDOW, is_within};

/// A deployment or task set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Deployment {
    /// When it was created.
    pub created_at: Option<Timestamp>,
    /// When its service was created.
    pub service_created_at: Option<Timestamp>,
    /// The Cloud Map services in which ECS registers its tasks. Service Connect gives only a port
    /// name, and the task definition has the container and port.
    pub registrations: Vec<Registration>,
}

impl Deployment {
    /// A placeholder for when ECS has replied, but does not list the task's deployment.
    pub fn unknown(task: &Task) -> Self {
        Self { created_at: task.service().map(|_| task.created_at), ..Self::default() }
    }
}

#[derive(Default)]
pub(super) struct Deployments {
    by_id: Cache<String, Arc<Deployment>>,
    /// A Cloud Map service's namespace and name.
    service_names: Cache<ServiceArn, (String, String)>,
    namespace_names: Cache<String, String>,
}

impl Deployments {
    pub fn get(&self, task: &Task) -> Option<Arc<Deployment>> {
        self.by_id.get(&key(&task.cluster, task.service()?, task.started_by.as_ref()?))
    }

    /// Caches every deployment and task set of `service`.
    pub async fn load(
        &self,
        client: &Client,
        cluster: &ClusterArn,
        service: &sdk::Service,
    ) -> Result<(), AwsError> {
        Loader { client, cluster, caches: self }.load_service(service).await
    }
}

/// Reads the services of one cluster into the caches.
struct Loader<'a> {
    client: &'a Client,
    cluster: &'a ClusterArn,
    caches: &'a Deployments,
}

impl Loader<'_> {
    async fn load_service(&self, service: &sdk::Service) -> Result<(), AwsError> {
        let remember = |id: Option<&str>, created_at: Option<Timestamp>, found: Vec<Option<_>>| {
            let Some((name, id)) = service.service_name().zip(id) else { return };
            let is_young = created_at
                .is_some_and(|at| is_within(CONSISTENCY_WINDOW, at, self.client.clock.now()));
            if is_young && found.contains(&None) {
                // A Cloud Map service is missing. For a new deployment it may not be visible yet,
                // so cache nothing. For an older one it has been deleted.
                return;
            }
            let registrations = found.into_iter().flatten().collect();
            let key = key(self.cluster, name, id);
            // `serviceRegistries` can be updated later, so the first value that we read is the most
            // likely to be this deployment's.
            if self.caches.by_id.get(&key).is_none() {
                let service_created_at = timestamp(service.created_at());
                let deployment = Deployment { created_at, service_created_at, registrations };
                self.caches.by_id.put(key, deployment.into());
            }
        };
        let service_discovery = self.service_discovery(service.service_registries()).await?;
        for deployment in service.deployments() {
            let mut registrations = self.service_connect(deployment).await?;
            registrations.extend(service_discovery.iter().cloned());
            remember(deployment.id(), timestamp(deployment.created_at()), registrations);
        }
        for set in service.task_sets() {
            let registrations = self.service_discovery(set.service_registries()).await?;
            for id in [set.id(), set.external_id()] {
                remember(id, timestamp(set.created_at()), registrations.clone());
            }
        }
        Ok(())
    }

    async fn service_discovery(
        &self,
        registries: &[sdk::ServiceRegistry],
    ) -> Result<Vec<Option<Registration>>, AwsError> {
        let mut registrations = Vec::new();
        for registry in registries {
            let named = self.registration(registry.registry_arn()).await?;
            registrations.push(named.map(|named| Registration {
                container: registry.container_name.clone(),
                port: port(registry.container_port()).or(port(registry.port())),
                ..named
            }));
        }
        Ok(registrations)
    }

    async fn service_connect(
        &self,
        deployment: &sdk::Deployment,
    ) -> Result<Vec<Option<Registration>>, AwsError> {
        let configuration = deployment.service_connect_configuration().filter(|it| it.enabled());
        let mut registrations = Vec::new();
        for entry in configuration.map(|it| it.services()).unwrap_or_default() {
            let name =
                entry.discovery_name().filter(|it| !it.is_empty()).unwrap_or(entry.port_name());
            let mut resources = deployment.service_connect_resources().iter();
            let arn = resources
                .find(|it| it.discovery_name() == Some(name))
                .and_then(|it| it.discovery_arn());
            // With an override the proxy listens elsewhere, and the container port is the app's.
            let tls = entry.tls().is_some() && port(entry.ingress_port_override()).is_none();
            let named = self.registration(arn).await?;
            let port_name = Some(entry.port_name().into());
            registrations.push(named.map(|named| Registration { port_name, tls, ..named }));
        }
        Ok(registrations)
    }

    /// The registration for a Cloud Map service, with its name and its namespace's. `None` if the
    /// service has been deleted.
    async fn registration(&self, arn: Option<&str>) -> Result<Option<Registration>, AwsError> {
        let Some(arn) = arn.and_then(|arn| arn.parse::<ServiceArn>().ok()) else { return Ok(None) };
        let names = match self.caches.service_names.get(&arn) {
            Some(names) => Some(names),
            None => self.look_up_names(&arn, arn.account() != self.cluster.account()).await?,
        };
        Ok(names.map(|(namespace, service)| {
            self.caches.service_names.put(arn.clone(), (namespace.clone(), service.clone()));
            Registration {
                arn,
                namespace,
                service,
                container: None,
                port: None,
                port_name: None,
                tls: false,
            }
        }))
    }

    /// The namespace's and the service's name. A service that another account has `shared` must be
    /// addressed by its ARN, not its id.
    async fn look_up_names(
        &self,
        arn: &ServiceArn,
        shared: bool,
    ) -> Result<Option<(String, String)>, AwsError> {
        let client = self.client;
        let id = if shared { arn.as_str() } else { arn.id() };
        let service =
            client.call("servicediscovery:GetService", id, client.cloud_map.service(id)).await?;
        let Some((service, mut namespace_id)) = service else { return Ok(None) };
        if shared && let Some((prefix, _)) = arn.as_str().split_once(":service/") {
            namespace_id = format!("{prefix}:namespace/{namespace_id}");
        }
        let read = client.cloud_map.namespace(&namespace_id);
        if self.caches.namespace_names.get(&namespace_id).is_none()
            && let Some(namespace) =
                client.call("servicediscovery:GetNamespace", &namespace_id, read).await?
        {
            self.caches.namespace_names.put(namespace_id.clone(), namespace.name);
        }
        Ok(self.caches.namespace_names.get(&namespace_id).map(|namespace| (namespace, service)))
    }
}

/// A task set's external id is unique only within its service.
fn key(cluster: &ClusterArn, service: &str, id: &str) -> String {
    format!("{}/{service}/{id}", cluster.name())
}
