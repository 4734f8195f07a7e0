//! What ECS says about a service as a whole: whether it wants tasks, and who gets its traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aws_sdk_ecs::types as sdk;
use futures::future::join_all;
use jiff::Timestamp;
use model::{ClusterArn, Labels, Owner, Traffic};
use shared::aws::{AwsError, optional};

use super::client::{Client, NO_CLUSTER, call_in_batches};
use super::deployment::Deployments;
use super::task::{tags, timestamp};
use super::weights::{self, Rollout};
use crate::cache::Cache;

/// The most that `DescribeServices` takes.
const SERVICES_PER_CALL: usize = 10;

/// One reply from ECS about one service.
#[derive(Clone, Debug, Default)]
pub(crate) struct Service {
    /// When ECS was asked.
    pub read_at: Timestamp,
    pub demand: Demand,
    /// The `startedBy` of the tasks of each deployment or task set.
    pub deployment_ids: Vec<String>,
    /// When the newest deployment or task set was created.
    pub deployed_at: Option<Timestamp>,
    /// The ARN of the task definition of the PRIMARY deployment or task set.
    pub definition_arn: Option<String>,
    pub traffic: Traffic,
    /// Empty unless tags are copied.
    pub tags: Labels,
    /// Why the Cloud Map services in which it publishes its tasks could not be read.
    pub registry_error: Option<AwsError>,
}

/// Whether ECS wants the service to have tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Demand {
    Tasks,
    ScaledToZero,
    Deleted,
    /// ECS does not know the service. A stale reply can say that of a new one too.
    #[default]
    Missing,
}

impl Service {
    /// Whether the service uses rolling deployments, so that every ready task gets traffic and
    /// there are no weights.
    pub fn rolls(&self) -> bool {
        Traffic { restored: None, ..self.traffic.clone() }.is_rolling()
    }

    /// Whether ECS is shifting the service's traffic, but gave no weights.
    pub fn lacks_weights(&self) -> bool {
        self.traffic.weights.is_empty() && self.traffic.doubt.is_some()
    }

    pub fn has_deployment(&self, id: &str) -> bool {
        self.deployment_ids.iter().any(|it| it == id)
    }
}

/// Replies, by service name.
pub(crate) type ServiceReads = BTreeMap<String, Result<Arc<Service>, AwsError>>;

#[derive(Default)]
pub(super) struct Services {
    pub deployments: Deployments,
    pub last_read: Cache<Owner, Arc<Service>>,
    /// The ARNs of rolling service deployments. A deployment's strategy never changes, so each is
    /// read once.
    rolling: Cache<String, ()>,
}

impl Services {
    /// Reads `names`. Of those, `weighted` are known to have had weights.
    pub async fn read(
        &self,
        client: &Client,
        cluster: &ClusterArn,
        names: BTreeSet<&str>,
        weighted: &BTreeSet<&str>,
    ) -> ServiceReads {
        let call = |names| self.read_together(client, cluster, names, weighted);
        let failed = call_in_batches(names.iter().copied(), SERVICES_PER_CALL, call).await;
        let read = |name: &str| match failed.get(name) {
            Some(error) => Err(error.clone()),
            None => Ok(self.last_read.get(&Owner::of_service(cluster, name)).unwrap_or_default()),
        };
        names.into_iter().map(|name| (name.to_owned(), read(name))).collect()
    }

    async fn read_together(
        &self,
        client: &Client,
        cluster: &ClusterArn,
        names: Vec<&str>,
        weighted: &BTreeSet<&str>,
    ) -> Result<(), AwsError> {
        let read_at = client.clock.now();
        let described = describe_services(client, cluster, &names).await?;
        let registries = described.iter().map(|it| self.deployments.load(client, cluster, it));
        let weights = self.read_weights(client, cluster, &described, weighted);
        let (registries, weights) = futures::join!(join_all(registries), weights);

        let mut found = BTreeMap::new();
        for ((service, registries), traffic) in described.iter().zip(registries).zip(weights) {
            let traffic = Traffic { read_at, ..traffic };
            let state =
                Service { read_at, traffic, registry_error: registries.err(), ..from_sdk(service) };
            found.insert(service.service_name().unwrap_or_default(), state);
        }
        for name in names {
            let state = found.remove(name).unwrap_or(Service { read_at, ..Service::default() });
            self.last_read.put(Owner::of_service(cluster, name), state.into());
        }
        Ok(())
    }

    /// The weights of each of `services`. Those that need their service deployment share one call.
    async fn read_weights(
        &self,
        client: &Client,
        cluster: &ClusterArn,
        services: &[sdk::Service],
        weighted: &BTreeSet<&str>,
    ) -> Vec<Traffic> {
        let had_weights = |it: &sdk::Service| weighted.contains(it.service_name().unwrap_or(""));
        let arns =
            services.iter().map(|it| self.deployment_arn(client, cluster, it, had_weights(it)));
        let arns = join_all(arns).await;
        let to_describe =
            arns.iter().flatten().flatten().filter(|it| self.rolling.get(*it).is_none());
        let described = describe_deployments(client, to_describe.cloned().collect()).await;

        let mut all = Vec::new();
        for (service, arn) in services.iter().zip(&arns) {
            if !service.task_sets().is_empty() {
                all.push(weights::of_task_sets(service.task_sets()));
                continue;
            }
            let rollout = Rollout::of(service);
            let mut deployments = described.iter().flatten();
            let found =
                deployments.find(|it| arn.as_ref().ok() == Some(&it.service_deployment_arn));
            all.push(match (found, arn, &described) {
                (Some(deployment), ..) => {
                    self.remember_if_rolling(rollout.read(deployment), deployment)
                }
                (_, Ok(Some(arn)), _) if self.rolling.get(arn).is_some() => rollout.outdated(),
                (_, Err(error), _) | (_, Ok(Some(_)), Err(error)) => {
                    rollout.unreadable(error, had_weights(service))
                }
                (None, Ok(_), _) => rollout.without_service_deployment(),
            });
        }
        all
    }

    fn remember_if_rolling(
        &self,
        traffic: Traffic,
        deployment: &sdk::ServiceDeployment,
    ) -> Traffic {
        if let Some(arn) = deployment.service_deployment_arn()
            && weights::rolls(deployment.deployment_configuration())
            && deployment.deployment_configuration().is_some()
        {
            self.rolling.put(arn.to_owned(), ());
        }
        traffic
    }

    /// The ARN of the service's current service deployment, if its weights depend on one.
    async fn deployment_arn(
        &self,
        client: &Client,
        cluster: &ClusterArn,
        service: &sdk::Service,
        had_weights: bool,
    ) -> Result<Option<String>, AwsError> {
        const ACTION: &str = "ecs:ListServiceDeployments";
        let has_several = service.deployments().len() > 1;
        let shifts = !weights::rolls(service.deployment_configuration());
        match &service.current_service_deployment {
            _ if !service.task_sets().is_empty() => return Ok(None),
            // The service's strategy can change while a deployment is open. So with several
            // deployments, read it even if the strategy is ROLLING now.
            Some(arn) if has_several || shifts || had_weights => return Ok(Some(arn.clone())),
            // AWS does not promise that a service names its current deployment.
            None if (has_several && shifts) || had_weights => {}
            _ => return Ok(None),
        }
        let name = service.service_name().unwrap_or_default();
        let request = client.ecs.list_service_deployments().cluster(cluster.as_str());
        let request = request.service(name).max_results(100);
        let call = async { request.send().await.map_err(AwsError::from_sdk(ACTION)) };
        let listed = client.call(ACTION, &cluster.service_arn(name), call).await?;
        let newest =
            listed.service_deployments().iter().max_by_key(|it| timestamp(it.created_at()));
        Ok(newest.and_then(|it| it.service_deployment_arn.clone()))
    }
}

/// Converts everything but the weights.
fn from_sdk(service: &sdk::Service) -> Service {
    let demand = match service.status() {
        Some("DRAINING" | "INACTIVE") => Demand::Deleted,
        _ if service.desired_count() > 0 => Demand::Tasks,
        _ => Demand::ScaledToZero,
    };
    let mut state = Service { demand, tags: tags(service.tags()), ..Service::default() };
    let mut add = |ids: [Option<&str>; 2], created_at, status, definition: Option<&str>| {
        state.deployment_ids.extend(ids.into_iter().flatten().map(str::to_owned));
        state.deployed_at = state.deployed_at.max(timestamp(created_at));
        if status == Some("PRIMARY") {
            state.definition_arn = definition.map(str::to_owned);
        }
    };
    for it in service.deployments() {
        add([it.id(), None], it.created_at(), it.status(), it.task_definition());
    }
    for it in service.task_sets() {
        add([it.id(), it.external_id()], it.created_at(), it.status(), it.task_definition());
    }
    state
}

async fn describe_services(
    client: &Client,
    cluster: &ClusterArn,
    names: &[&str],
) -> Result<Vec<sdk::Service>, AwsError> {
    const ACTION: &str = "ecs:DescribeServices";
    let request = client.ecs.describe_services().cluster(cluster.as_str());
    let request = request.set_services(Some(names.iter().map(ToString::to_string).collect()));
    let request = request.set_include(client.reads_tags.then(|| vec![sdk::ServiceField::Tags]));
    let call =
        async { optional(request.send().await.map_err(AwsError::from_sdk(ACTION)), &NO_CLUSTER) };
    let reply = client.call(ACTION, &format!("{cluster} {names:?}"), call).await?;
    Ok(reply.and_then(|it| it.services).unwrap_or_default())
}

async fn describe_deployments(
    client: &Client,
    arns: Vec<String>,
) -> Result<Vec<sdk::ServiceDeployment>, AwsError> {
    const ACTION: &str = "ecs:DescribeServiceDeployments";
    if arns.is_empty() {
        return Ok(Vec::new());
    }
    let subject = arns.concat();
    let request = client.ecs.describe_service_deployments().set_service_deployment_arns(Some(arns));
    let call = async { request.send().await.map_err(AwsError::from_sdk(ACTION)) };
    Ok(client.call(ACTION, &subject, call).await?.service_deployments.unwrap_or_default())
}
