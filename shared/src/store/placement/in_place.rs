//! Records on the instances that ECS registered.
//!
//! Cloud Map has no patch and no conditional write: `RegisterInstance` replaces every attribute,
//! and creates the instance if ECS has just removed it. `docs/reference/placements.md` has the risks.

use std::sync::Arc;

use async_trait::async_trait;
use model::codec::{self, Attributes};
use model::{Health, Problem, Reason, Registration, TaskId, TaskRecord};
use tokio::sync::OnceCell;

use super::catalog::Catalog;
use super::instances::{INITIAL_HEALTH, Instances};
use super::interface::{Current, Goal, Placement, Step};
use super::scope::{CloudMapService, Listing, Scope, ServiceToRead};
use super::service_list::ServiceList;
use crate::aws::cloud_map::Instance;
use crate::store::error::Error;

pub(super) struct InPlace {
    catalog: Catalog,
    names: Vec<String>,
    verified: OnceCell<()>,
    services: ServiceList,
}

impl InPlace {
    pub fn new(instances: Arc<Instances>) -> Self {
        let services = ServiceList::new(&instances.settings, instances.cloud_map.clone());
        let names = instances.settings.namespaces.clone();
        Self { catalog: Catalog::new(instances), names, verified: OnceCell::new(), services }
    }
}

#[async_trait]
impl Placement for InPlace {
    async fn verify(&self) -> Result<(), Error> {
        let named =
            self.verified.get_or_try_init(|| async { self.services.namespaces().await.map(drop) });
        futures::try_join!(self.catalog.verify(), named).map(drop)
    }

    async fn sources(
        &self,
        scope: Scope<'_>,
        listing: Listing,
    ) -> Result<Vec<ServiceToRead>, Error> {
        if let Scope::Address(_) = scope {
            // ECS removes a task's instances before its address can go to another.
            return Ok(Vec::new());
        }
        let account = self.catalog.instances.namespace().await?.account();
        let services = self.services.get(listing, account).await?;
        let mut sources = self.catalog.sources(scope, listing).await?;
        let mut only_of = None;
        match scope {
            Scope::Everything | Scope::Address(_) => {}
            Scope::Served => sources.truncate(1),
            Scope::Service(cluster, service) => {
                sources.clear();
                only_of = Some(cluster.service_arn(service));
            }
        }
        let may_hold = |it: &&ServiceToRead| {
            only_of.is_none() || it.managed_by.is_none() || it.managed_by == only_of
        };
        sources.extend(services.iter().filter(may_hold).cloned());
        Ok(sources)
    }

    fn homes(&self, _: &TaskId, registrations: &[Registration]) -> Vec<CloudMapService> {
        let named = registrations.iter().filter(|it| self.names.contains(&it.namespace));
        named.map(|registration| CloudMapService::Ecs(registration.arn.clone())).collect()
    }

    fn reaches(&self, cloud_map_service: &CloudMapService) -> bool {
        matches!(cloud_map_service, CloudMapService::Ecs(_))
            || self.catalog.reaches(cloud_map_service)
    }

    fn finds_by_id(&self) -> bool {
        false
    }

    fn why_not_covered(&self) -> Option<Problem> {
        let message = format!(
            "The task has labels, and ECS registers it in none of the namespaces {:?}. Put its \
             service in Service Connect or service discovery there, or use the catalog placement, \
             which covers every task.",
            self.names
        );
        Some(Problem::new(Reason::NotRegistered, message))
    }

    fn plan(&self, goal: Goal<'_>, current: Current<'_>) -> Step {
        if let CloudMapService::Shard(_) = current.cloud_map_service {
            // Left by the catalog placement.
            return self.catalog.plan(Goal::NoRecord, current);
        }
        let Some(instance) = current.instance else {
            // Creating the instance is for ECS alone.
            return if let Goal::Record { .. } = goal { Step::Wait } else { Step::Keep };
        };
        let ours = current.follows_write || instance.attributes.contains_key(codec::FORMAT);
        let from_ecs = codec::strip(&instance.attributes);
        match goal {
            Goal::Record { record, in_service } => {
                let port = port_attributes(record, current.cloud_map_service);
                match self.catalog.encoder.encode(record, &from_ecs, &port) {
                    Ok(wanted) => rewrite(instance, wanted, in_service && ours),
                    Err(too_large) => Step::Refuse(too_large),
                }
            }
            Goal::NoRecord => rewrite(instance, from_ecs, false),
            Goal::Stopping if ours => Step::Defer,
            Goal::Ended if ours => Step::Deregister,
            Goal::Stopping | Goal::Ended => Step::Keep,
        }
    }
}

/// The step that gives `instance` the `wanted` attributes without changing its health.
///
/// Registering again may reset an instance's health to `AWS_INIT_HEALTH_STATUS`, so we set that
/// attribute to the current health. But if ECS marked the instance healthy between our read and our
/// write, the write undid that, and ECS does not repeat it. So once the task is in service,
/// `revive` marks an instance that we wrote as UNHEALTHY healthy again, whatever a possibly stale
/// read says.
fn rewrite(instance: &Instance, mut wanted: Attributes, revive: bool) -> Step {
    let unchanged = wanted == instance.attributes;
    let Some(initial) = wanted.get_mut(INITIAL_HEALTH) else {
        return if unchanged { Step::Keep } else { Step::Register(wanted) };
    };
    if revive && initial == "UNHEALTHY" {
        *initial = Health::Healthy.to_string();
    } else if unchanged {
        return Step::Keep;
    } else if instance.health != Health::Unknown {
        *initial = instance.health.to_string();
    }
    Step::Register(wanted)
}

/// The container and port that the instance stands for, as plain attributes.
fn port_attributes(record: &TaskRecord, cloud_map_service: &CloudMapService) -> Attributes {
    let pairs = cloud_map_service.registration_in(record).into_iter().flat_map(|it| {
        [
            ("ECS_CONTAINER_NAME", it.container.clone()),
            ("ECS_CONTAINER_PORT", it.port.map(|port| port.to_string())),
            ("ECS_PORT_NAME", it.port_name.clone()),
        ]
    });
    pairs.filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}
