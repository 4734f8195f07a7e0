//! The interface that each placement implements.

use async_trait::async_trait;
use model::codec::{Attributes, TooLarge};
use model::{Problem, Registration, TaskId, TaskRecord};

use super::entry::{Entry, digest};
use super::scope::{CloudMapService, Listing, Scope, ServiceToRead};
use crate::aws::cloud_map::Instance;
use crate::store::error::Error;

/// What Cloud Map should say about a task after the reconcile.
#[derive(Clone, Copy, Debug)]
pub enum Goal<'a> {
    /// It runs, and this is its record.
    Record {
        /// The record.
        record: &'a TaskRecord,
        /// Whether ECS should by now have marked the task's instances healthy in Cloud Map: the
        /// task is healthy or has no health check, and did not start just now.
        in_service: bool,
    },
    /// It runs, and needs no record.
    NoRecord,
    /// ECS has decided to stop it, and may not have begun.
    Stopping,
    /// It has left the RUNNING state.
    Ended,
}

/// A task's instance at one Cloud Map service, as it was just read.
#[derive(Clone, Copy, Debug)]
pub struct Current<'a> {
    /// The Cloud Map service.
    pub cloud_map_service: &'a CloudMapService,
    /// The instance, if there is one.
    pub instance: Option<&'a Instance>,
    /// Whether we have written to it lately.
    pub follows_write: bool,
}

impl<'a> Current<'a> {
    /// From what `cloud_map_service` holds about the task.
    pub fn new(
        cloud_map_service: &'a CloudMapService,
        entry: Option<&'a Entry>,
        follows_write: bool,
    ) -> Self {
        Self { cloud_map_service, instance: entry.map(|entry| &entry.instance), follows_write }
    }
}

/// What to do about one instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Nothing: it is up to date.
    Keep,
    /// Nothing yet: ECS has not registered the instance.
    Wait,
    /// Nothing yet: removing it is ECS's job for now.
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

    /// For a registration, the digest that the instance will have once it has taken effect.
    pub fn digest(&self) -> Option<u32> {
        if let Self::Register(attributes) = self { Some(digest(attributes)) } else { None }
    }
}

#[async_trait]
pub(crate) trait Placement: Send + Sync {
    /// Checks the settings against Cloud Map.
    async fn verify(&self) -> Result<(), Error>;

    /// The services to read for the records in `scope`.
    async fn sources(
        &self,
        scope: Scope<'_>,
        listing: Listing,
    ) -> Result<Vec<ServiceToRead>, Error>;

    /// The task's homes: the Cloud Map services in which its record belongs. `registrations` says
    /// where ECS publishes the task.
    fn homes(&self, task: &TaskId, registrations: &[Registration]) -> Vec<CloudMapService>;

    /// Whether it may read and write `cloud_map_service`.
    fn reaches(&self, cloud_map_service: &CloudMapService) -> bool;

    /// Whether `homes` needs no registrations.
    fn finds_by_id(&self) -> bool;

    /// Why a task may have no home; `None` if every task has one.
    fn why_not_covered(&self) -> Option<Problem>;

    /// How to bring one instance to `goal`.
    fn plan(&self, goal: Goal<'_>, current: Current<'_>) -> Step;
}
