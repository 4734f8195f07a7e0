//! What a placement is asked, and what it answers.

use async_trait::async_trait;
use model::codec::{Attributes, TooLarge};
use model::{Problem, Registration, TaskId, TaskRecord};

use super::entry::{Entry, digest};
use super::site::{Listing, Scope, ServiceToRead, Site};
use crate::aws::cloud_map::Instance;
use crate::store::error::Error;

/// What Cloud Map should come to say about a task.
#[derive(Clone, Copy, Debug)]
pub enum Goal<'a> {
    /// It runs, and this is its record.
    Record {
        /// The record.
        record: &'a TaskRecord,
        /// Whether ECS has had reason and time to report the task's own instances healthy.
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
pub struct Current<'a> {
    /// The service.
    pub site: &'a Site,
    /// The instance, if there is one.
    pub instance: Option<&'a Instance>,
    /// Whether we have written to it lately.
    pub follows_write: bool,
}

impl<'a> Current<'a> {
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
    /// Nothing yet: what we need is not there yet.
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

    /// For a write, what recognises it once it has taken effect.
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

    /// Where the record of a task belongs, given where ECS publishes it.
    fn homes(&self, task: &TaskId, registrations: &[Registration]) -> Vec<Site>;

    /// Whether it may read and write `site`.
    fn reaches(&self, site: &Site) -> bool;

    /// Whether `homes` needs no registrations.
    fn finds_by_id(&self) -> bool;

    /// Why a task may have no home; `None` if every task has one.
    fn why_not_covered(&self) -> Option<Problem>;

    /// How to bring one instance to `goal`.
    fn plan(&self, goal: Goal<'_>, current: Current<'_>) -> Step;
}
