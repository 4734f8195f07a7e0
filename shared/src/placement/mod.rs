//! Where records are kept. Both placements sit behind [`Placement`], and nothing outside this
//! module asks which one is in use.

mod catalog;
mod in_place;
mod service_list;

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub(crate) use catalog::Catalog;

use crate::aws::cloud_map::{CloudMap, Instance};
use crate::record::codec::TooLarge;
use crate::record::{Attributes, ClusterArn, Registration, ServiceArn, TaskId, TaskRecord};
use crate::settings::PlacementKind;
use crate::{Entry, Error, Settings};

/// A Cloud Map service that may hold a task's record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Site {
    /// The stack's own service `tasks-<n>`.
    Shard(u16),
    /// A service in which ECS registers tasks.
    Ecs(ServiceArn),
}

impl std::fmt::Display for Site {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Shard(shard) => write!(f, "tasks-{shard}"),
            Self::Ecs(arn) => f.write_str(arn.id()),
        }
    }
}

/// Which records to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope<'a> {
    /// All that are served, and the marker.
    Served,
    /// Also those that an earlier placement left in the stack's own services.
    Everything,
    /// Those of one ECS service.
    Service(&'a ClusterArn, &'a str),
}

/// What Cloud Map should come to say about a task.
#[derive(Clone, Copy, Debug)]
pub enum Goal<'a> {
    /// It runs, and this is its record.
    Record {
        /// The record.
        record: &'a TaskRecord,
        /// Whether ECS has reason to hold the task's own instances healthy.
        in_service: bool,
    },
    /// It runs, and needs no record.
    NoRecord,
    /// ECS has decided to stop it, and may not have begun.
    Stopping,
    /// It has left the RUNNING state.
    Ended,
}

/// A task's instance at one site, as it was just read.
#[derive(Clone, Copy, Debug)]
pub struct Standing<'a> {
    /// The service.
    pub site: &'a Site,
    /// The instance, if there is one.
    pub instance: Option<&'a Instance>,
    /// Whether this look follows a write of ours to it.
    pub follows_write: bool,
}

impl<'a> Standing<'a> {
    /// From what `site` holds about the task.
    pub fn new(site: &'a Site, entry: Option<&'a Entry>, follows_write: bool) -> Self {
        Self { site, instance: entry.map(|entry| &entry.instance), follows_write }
    }
}

/// What to do about one instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Nothing: it is right.
    Keep,
    /// Look again soon: what we need is not there yet.
    Wait,
    /// Look again later: removing it is ECS's job for now.
    Defer,
    /// Replace its attributes with these.
    Register(Attributes),
    /// Remove it.
    Deregister,
    /// The record cannot be stored here.
    Refuse(TooLarge),
}

impl Step {
    /// Whether it writes or removes.
    pub fn is_change(&self) -> bool {
        matches!(self, Self::Register(_) | Self::Deregister)
    }

    /// For a write, what recognises it once it has taken effect.
    pub fn digest(&self) -> Option<u32> {
        if let Self::Register(attributes) = self { Some(digest(attributes)) } else { None }
    }
}

/// Attributes named `AWS_` are left out: Cloud Map gives them meaning, and the initial health is
/// settled only at the moment of writing.
pub(crate) fn digest(attributes: &Attributes) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for (key, value) in attributes.iter().filter(|(key, _)| !key.starts_with("AWS_")) {
        [key.as_str(), "\n", value, "\n"].iter().for_each(|part| hasher.update(part.as_bytes()));
    }
    hasher.finalize()
}

/// One `DiscoverInstances` call.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub site: Site,
    pub http_name: String,
    /// The namespace's owner, when that is another account.
    pub owner: Option<String>,
    pub service: String,
    /// The ARN of the ECS service, if Service Connect made this one.
    pub managed_by: Option<String>,
}

/// Whether a list of services that was read a moment ago will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Listing {
    Recent,
    Fresh,
}

#[async_trait]
pub(crate) trait Placement: Send + Sync {
    /// Checks the settings against Cloud Map.
    async fn verify(&self) -> Result<(), Error>;

    /// The services to read for the records in `scope`.
    async fn sources(&self, scope: Scope<'_>, listing: Listing) -> Result<Vec<Source>, Error>;

    /// Where the record of a task belongs, given where ECS publishes it.
    fn homes(&self, task: &TaskId, registrations: &[Registration]) -> Vec<Site>;

    /// Whether it may read and write `site`.
    fn reaches(&self, site: &Site) -> bool;

    /// Whether `homes` needs no registrations.
    fn finds_by_id(&self) -> bool;

    /// How to bring one instance to `goal`.
    fn plan(&self, goal: Goal<'_>, standing: Standing<'_>) -> Step;
}

pub(crate) fn choose(
    settings: &Settings,
    cloud_map: &CloudMap,
    catalog: &Arc<Catalog>,
) -> Arc<dyn Placement> {
    match settings.placement {
        PlacementKind::Catalog => catalog.clone(),
        PlacementKind::InPlace => {
            Arc::new(in_place::InPlace::new(settings, cloud_map.clone(), catalog.clone()))
        }
    }
}
