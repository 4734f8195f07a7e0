//! Cloud Map as the store of records: bulk reads, and reads and writes of single instances.
//!
//! The calls are boxed, or the SDK's deep futures would count against each caller's recursion
//! limit.

mod decode_cache;
pub(crate) mod error;
pub(crate) mod marker;
pub mod placement;
pub(crate) mod remote;
mod revisions;
pub(crate) mod snapshot;

use std::sync::Arc;

use aws_types::SdkConfig;
use futures::{FutureExt, StreamExt, TryStreamExt};
use model::codec::Attributes;
use model::{Home, Problem, Registration, TaskId};

use self::decode_cache::DecodeCache;
use self::error::Error;
use self::marker::{Layout, Marker};
use self::placement::{
    CloudMapService, Current, Entry, Goal, Instances, Listing, Placement, Scope, ServiceToRead,
    Step,
};
use self::revisions::Revisions;
use self::snapshot::Snapshot;
use crate::aws::cloud_map::{CloudMap, Discoveries, Instance};
use crate::settings::Settings;

/// At 30 ms a call this is about the 1,000 calls a second that `DiscoverInstances` allows.
const CONCURRENT_READS: usize = 32;

/// The records in Cloud Map, under whichever placement the settings choose.
pub struct Store {
    instances: Arc<Instances>,
    placement: Box<dyn Placement>,
    cache: DecodeCache,
    revisions: Revisions,
}

impl Store {
    /// Makes no call.
    pub fn new(config: &SdkConfig, settings: Settings) -> Self {
        let instances = Arc::new(Instances::new(settings, CloudMap::new(config)));
        Self {
            placement: placement::choose(instances.clone()),
            instances,
            cache: DecodeCache::default(),
            revisions: Revisions::default(),
        }
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> &Settings {
        &self.instances.settings
    }

    /// The client, for questions that are not about records.
    pub fn cloud_map(&self) -> &CloudMap {
        &self.instances.cloud_map
    }

    /// Checks that the namespaces in the settings exist. Once they do, it makes no more calls.
    pub async fn verify(&self) -> Result<(), Error> {
        self.placement.verify().await
    }

    /// The account that the stack is in.
    pub async fn account(&self) -> Result<&str, Error> {
        Ok(self.instances.namespace().await?.account())
    }

    /// Reads every record that is served. It fails rather than return a partial result.
    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        let decode = |cloud_map_service: &CloudMapService, reply| {
            self.revisions.latest(cloud_map_service, reply, &self.cache)
        };
        let instances = self.read_as(Scope::Served, decode).await?;
        self.cache.evict_unused();
        let home = Home::new(self.instances.namespace().await?.ecs_arn_prefix());
        let layout = Layout::of(self.settings());
        let watches = |cluster: &_| self.settings().watches(cluster);
        Ok(Snapshot { home, ..Snapshot::of(instances, &layout, watches)? })
    }

    /// Reads every instance in `scope`, sorted by id and Cloud Map service. It fails rather than
    /// return a partial result.
    pub async fn read(&self, scope: Scope<'_>) -> Result<Vec<Entry>, Error> {
        let entries = |cloud_map_service: &CloudMapService, reply: Discoveries| {
            reply.instances.into_iter().map(|found| Entry::new(cloud_map_service, found)).collect()
        };
        let mut entries: Vec<Entry> = self.read_as(scope, entries).await?;
        // Cloud Map's order is random.
        entries.sort_unstable_by(|a, b| {
            (&a.id, &a.cloud_map_service).cmp(&(&b.id, &b.cloud_map_service))
        });
        Ok(entries)
    }

    /// Converts each reply as it arrives, so that few are in memory at once.
    async fn read_as<T>(
        &self,
        scope: Scope<'_>,
        convert: impl Fn(&CloudMapService, Discoveries) -> Vec<T>,
    ) -> Result<Vec<T>, Error> {
        match self.read_listed(scope, Listing::Recent, &convert).await {
            // A service was deleted since it was listed.
            Err(Error::Aws(error)) if error.is("ServiceNotFound") => {
                self.read_listed(scope, Listing::Fresh, &convert).await
            }
            read => read,
        }
    }

    async fn read_listed<T>(
        &self,
        scope: Scope<'_>,
        listing: Listing,
        convert: &impl Fn(&CloudMapService, Discoveries) -> Vec<T>,
    ) -> Result<Vec<T>, Error> {
        let sources = self.placement.sources(scope, listing).await?;
        let reads = futures::stream::iter(sources).map(|source: ServiceToRead| async move {
            let found = self.instances.discover(&source, scope).boxed().await?;
            Ok(convert(&source.cloud_map_service, found))
        });
        reads.buffer_unordered(CONCURRENT_READS).try_concat().await
    }

    /// The task's homes: the Cloud Map services in which its record belongs. `registrations` says
    /// where ECS publishes the task.
    pub fn homes(&self, task: &TaskId, registrations: &[Registration]) -> Vec<CloudMapService> {
        self.placement.homes(task, registrations)
    }

    /// Whether a task's id is enough to find its record. If not, it takes the task's deployment,
    /// or a read of its service's records.
    pub fn finds_by_id(&self) -> bool {
        self.placement.finds_by_id()
    }

    /// Why a task with labels may have no home; `None` if every task has one.
    pub fn why_not_covered(&self) -> Option<Problem> {
        self.placement.why_not_covered()
    }

    /// The problem to report when `cloud_map_service` has no room for another record.
    pub fn why_full(&self, cloud_map_service: &CloudMapService) -> Problem {
        self.instances.why_full(cloud_map_service)
    }

    /// How to bring one instance to `goal`. It makes no call.
    pub fn plan(&self, goal: Goal<'_>, current: Current<'_>) -> Step {
        self.placement.plan(goal, current)
    }

    /// Reads one instance.
    pub async fn instance(
        &self,
        cloud_map_service: &CloudMapService,
        id: &str,
    ) -> Result<Option<Instance>, Error> {
        if !self.placement.reaches(cloud_map_service) {
            // The request is from before the placement changed or the shard count was lowered.
            return Ok(None);
        }
        self.instances.get(cloud_map_service, id).boxed().await
    }

    /// Reads what one Cloud Map service holds about a task.
    pub async fn entry(
        &self,
        cloud_map_service: &CloudMapService,
        id: &str,
    ) -> Result<Option<Entry>, Error> {
        let instance = self.instance(cloud_map_service, id).await?;
        Ok(instance.map(|instance| Entry {
            cloud_map_service: cloud_map_service.clone(),
            id: id.to_owned(),
            instance,
        }))
    }

    /// Starts to write one instance. Cloud Map finishes later, and may fail then.
    pub async fn register(
        &self,
        cloud_map_service: &CloudMapService,
        id: &str,
        attributes: Attributes,
    ) -> Result<(), Error> {
        self.instances.register(cloud_map_service, id, &attributes).boxed().await
    }

    /// Starts to remove one instance.
    pub async fn deregister(
        &self,
        cloud_map_service: &CloudMapService,
        id: &str,
    ) -> Result<(), Error> {
        self.instances.deregister(cloud_map_service, id).boxed().await
    }

    /// The marker, unless there is none that this release can read.
    pub async fn marker(&self) -> Result<Option<Marker>, Error> {
        Ok(self.entry(&CloudMapService::OF_MARKER, Marker::ID).await?.and_then(|it| it.marker()))
    }

    /// The attributes of `marker`, with the label prefixes of our settings.
    pub fn encode_marker(&self, marker: &Marker) -> Attributes {
        let mut marker = marker.clone();
        marker.coverage.label_prefixes.clone_from(&self.settings().allow_list.label_prefixes);
        marker.encode()
    }
}
