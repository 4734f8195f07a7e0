//! Cloud Map as the store of records: whole reads, and single reads and writes.

use std::sync::Arc;

use aws_types::SdkConfig;
use futures::{StreamExt, TryStreamExt};

use crate::aws::AwsError;
use crate::aws::cloud_map::{CloudMap, Discovered, Instance, MAX_INSTANCES_PER_SERVICE};
use crate::decoded::Decoder;
use crate::placement::{
    self, Catalog, Goal, Listing, Placement, Scope, Site, Source, Standing, Step, digest,
};
use crate::record::codec::{self, DecodeError};
use crate::record::{Attributes, Registration, TaskId, TaskRecord};
use crate::{Contents, Coverage, Marker, Problem, Reason, SettingError, Settings, Snapshot};

/// Present on instances whose health ECS reports to Cloud Map.
pub(crate) const INITIAL_HEALTH: &str = "AWS_INIT_HEALTH_STATUS";

/// At 30 ms a call this is about the 1,000 calls a second that `DiscoverInstances` allows.
const CONCURRENT_READS: usize = 32;

/// Why Cloud Map could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A call failed.
    #[error(transparent)]
    Aws(#[from] AwsError),
    /// A setting names something that does not exist.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// A later release wrote a record that this one would misread.
    #[error("the instance {instance} is from a later release ({cause}): update this function too")]
    NewerFormat {
        /// The instance's id.
        instance: String,
        /// The two versions.
        cause: DecodeError,
    },
}

impl Error {
    /// Whether AWS answered with this error code.
    pub fn is(&self, code: &str) -> bool {
        matches!(self, Self::Aws(error) if error.is(code))
    }
}

/// One instance, and where it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its service.
    pub site: Site,
    /// Its id.
    pub id: String,
    /// Its attributes and health.
    pub instance: Instance,
}

impl Entry {
    pub(crate) fn new(site: &Site, found: Discovered) -> Self {
        Self { site: site.clone(), id: found.id().to_owned(), instance: found.into() }
    }

    /// Whether this is the marker.
    pub fn is_marker(&self) -> bool {
        self.site == Site::Shard(0) && self.id == Marker::ID
    }

    /// Whether it takes a place in the stack's own namespace.
    pub fn is_in_catalog(&self) -> bool {
        matches!(self.site, Site::Shard(_))
    }

    /// Whether this release composed its record.
    pub fn is_current(&self) -> bool {
        codec::is_current(&self.instance.attributes)
    }

    /// Equals [`Step::digest`] once that write has taken effect.
    pub fn digest(&self) -> u32 {
        digest(&self.instance.attributes)
    }

    /// Reads it as the marker.
    pub fn marker(&self) -> Result<(Marker, Coverage), DecodeError> {
        let attributes = &self.instance.attributes;
        Ok((Marker::decode(attributes)?, Coverage::decode(attributes)))
    }

    /// The instance's record; `None` for the marker, and for an instance of ECS's without one.
    pub fn record(&self) -> Option<Result<TaskRecord, DecodeError>> {
        if self.is_marker() {
            return None;
        }
        codec::decode(&self.id, &self.instance.attributes).or_else(|| {
            self.is_in_catalog().then(|| Err(DecodeError::Corrupt(codec::FORMAT.to_owned())))
        })
    }
}

/// The records in Cloud Map, under whichever placement the settings choose.
pub struct Store {
    settings: Settings,
    cloud_map: CloudMap,
    catalog: Arc<Catalog>,
    placement: Arc<dyn Placement>,
    decoder: Decoder,
}

impl Store {
    /// Makes no call.
    pub fn new(config: &SdkConfig, settings: Settings) -> Self {
        let cloud_map = CloudMap::new(config);
        let catalog = Arc::new(Catalog::new(&settings, cloud_map.clone()));
        let placement = placement::choose(&settings, &cloud_map, &catalog);
        Self { settings, cloud_map, catalog, placement, decoder: Decoder::default() }
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The client, for questions that are not about records.
    pub fn cloud_map(&self) -> &CloudMap {
        &self.cloud_map
    }

    /// Checks that the namespaces in the settings exist. Once they do, it makes no more calls.
    pub async fn verify(&self) -> Result<(), Error> {
        self.placement.verify().await
    }

    /// The account that the stack is in.
    pub async fn account(&self) -> Result<&str, Error> {
        Ok(self.catalog.namespace().await?.account())
    }

    /// How the ARNs of ECS start in the stack's account and Region.
    pub async fn home(&self) -> Result<String, Error> {
        Ok(self.catalog.namespace().await?.ecs_arn_prefix())
    }

    /// Every record that is served, or an error: never a part.
    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        Ok(self.contents().await?.snapshot())
    }

    /// The same in less memory, and with what the sweeps have yet to cover.
    pub async fn contents(&self) -> Result<Contents, Error> {
        let decode = |site: &Site, found| self.decoder.decode(site, found);
        let instances = self.read_as(Scope::Served, decode).await?;
        self.decoder.forget_the_rest();
        let home = Some(self.home().await?);
        Ok(Contents { home, ..Contents::of(instances, &self.settings)? })
    }

    /// Every instance in `scope`, by id and site, or an error: never a part.
    pub async fn read(&self, scope: Scope<'_>) -> Result<Vec<Entry>, Error> {
        let mut entries = self.read_as(scope, Entry::new).await?;
        // Cloud Map's order is random.
        entries.sort_unstable_by(|a, b| (&a.id, &a.site).cmp(&(&b.id, &b.site)));
        Ok(entries)
    }

    /// Converts each reply as it arrives, so that few are in memory at once.
    async fn read_as<T>(
        &self,
        scope: Scope<'_>,
        convert: impl Fn(&Site, Discovered) -> T,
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
        convert: &impl Fn(&Site, Discovered) -> T,
    ) -> Result<Vec<T>, Error> {
        let sources = self.placement.sources(scope, listing).await?;
        let reads = futures::stream::iter(sources).map(|it| self.read_source(it, scope, convert));
        reads.buffer_unordered(CONCURRENT_READS).try_concat().await
    }

    async fn read_source<T>(
        &self,
        source: Source,
        scope: Scope<'_>,
        convert: &impl Fn(&Site, Discovered) -> T,
    ) -> Result<Vec<T>, Error> {
        let Source { site, http_name, owner, service, managed_by } = source;
        let matching = match scope {
            // Service Connect's instances name no ECS service until we have written to them.
            Scope::Service(cluster, service) if managed_by.is_none() => {
                &[(codec::CLUSTER_NAME, cluster.name()), (codec::SERVICE_NAME, service)][..]
            }
            _ => &[],
        };
        let found = self.cloud_map.discover(&http_name, owner.as_deref(), &service, matching).await;
        match (found, &site) {
            (Err(error), Site::Shard(shard)) if error.is("ServiceNotFound") => {
                Err(self.catalog.no_shard(*shard).into())
            }
            (found, _) => Ok(found?.into_iter().map(|it| convert(&site, it)).collect()),
        }
    }

    /// Where the record of a task belongs, given where ECS publishes it.
    pub fn homes(&self, task: &TaskId, registrations: &[Registration]) -> Vec<Site> {
        self.placement.homes(task, registrations)
    }

    /// Whether a task's id is enough to find its record. If not, it takes the task's deployment,
    /// or a read of its service's records.
    pub fn finds_by_id(&self) -> bool {
        self.placement.finds_by_id()
    }

    /// Why a task with labels has no home.
    pub fn not_covered(&self) -> Problem {
        let message = format!(
            "The task has labels, and ECS registers it in none of the namespaces {:?}. Put its \
             service in Service Connect or service discovery there, or use the catalog placement, \
             which covers every task.",
            self.settings.namespaces
        );
        Problem::new(Reason::NotRegistered, message)
    }

    /// Why `site` takes no further record.
    pub fn no_room(&self, site: &Site) -> Problem {
        let message = format!(
            "Cloud Map has no room in {site}. Raise the quota \"Instances per namespace\" (set here \
             as {}) in Service Quotas, or, if the shard is at the fixed quota of 1,000 \"Instances \
             per service\", deploy with more than {} shards.",
            self.settings.namespace_quota, self.settings.shards
        );
        Problem::new(Reason::CatalogFull, message)
    }

    /// How to bring one instance to `goal`.
    pub fn plan(&self, goal: Goal<'_>, standing: Standing<'_>) -> Step {
        self.placement.plan(goal, standing)
    }

    /// Reads one instance.
    pub async fn instance(&self, site: &Site, id: &str) -> Result<Option<Instance>, Error> {
        if !self.placement.reaches(site) {
            // A look from before a change of placement, or to fewer shards.
            return Ok(None);
        }
        let read = self.in_service(site, |service| async move {
            let Some(attributes) = self.cloud_map.instance(&service, id).await? else {
                return Ok(None);
            };
            if !attributes.contains_key(INITIAL_HEALTH) {
                return Ok(Some(Instance { attributes, ..Instance::default() }));
            }
            let health = self.cloud_map.health(&service, id).await?;
            Ok(health.map(|health| Instance { attributes, health }))
        });
        absent_with_its_service(read.await)
    }

    /// Reads what one site holds about a task.
    pub async fn entry(&self, site: &Site, id: &str) -> Result<Option<Entry>, Error> {
        let instance = self.instance(site, id).await?;
        Ok(instance.map(|instance| Entry { site: site.clone(), id: id.to_owned(), instance }))
    }

    /// Starts to take a step that [`Self::plan`] gave.
    pub async fn apply(&self, site: &Site, task: &TaskId, step: Step) -> Result<(), Error> {
        match step {
            Step::Register(attributes) => self.register(site, task.as_str(), attributes).await,
            Step::Deregister => self.deregister(site, task.as_str()).await,
            Step::Keep | Step::Wait | Step::Defer | Step::Refuse(_) => Ok(()),
        }
    }

    /// Starts to write one instance. Cloud Map finishes later, and may fail then.
    pub async fn register(
        &self,
        site: &Site,
        id: &str,
        attributes: Attributes,
    ) -> Result<(), Error> {
        let (cloud_map, attributes) = (&self.cloud_map, &attributes);
        self.in_service(
            site,
            |it| async move { cloud_map.register(&it, id, attributes.clone()).await },
        )
        .await
    }

    /// Starts to remove one instance.
    pub async fn deregister(&self, site: &Site, id: &str) -> Result<(), Error> {
        self.in_service(site, |it| async move { self.cloud_map.deregister(&it, id).await }).await
    }

    /// The marker, unless there is none that this release can read.
    pub async fn marker(&self) -> Result<Option<Marker>, Error> {
        Ok(self.marker_with_coverage().await?.map(|(marker, _)| marker))
    }

    /// The same, with what is stored beside it.
    pub async fn marker_with_coverage(&self) -> Result<Option<(Marker, Coverage)>, Error> {
        Ok(self.entry(&Site::Shard(0), Marker::ID).await?.and_then(|it| it.marker().ok()))
    }

    /// Starts to write the marker.
    pub async fn write_marker(&self, marker: &Marker) -> Result<(), Error> {
        self.write_marker_with(marker, &Coverage::default()).await
    }

    /// The same, with `coverage` beside it.
    pub async fn write_marker_with(
        &self,
        marker: &Marker,
        coverage: &Coverage,
    ) -> Result<(), Error> {
        self.register(&Site::Shard(0), Marker::ID, marker.encode_with(coverage)).await
    }

    /// The record whose removal makes room for the marker at the least cost: the youngest task's,
    /// from the marker's own shard if that one is full.
    pub fn place_for_marker<'a>(&self, entries: &'a [Entry]) -> Option<&'a Entry> {
        let in_shard = |entry: &&Entry| entry.site == Site::Shard(0);
        let is_full = entries.iter().filter(in_shard).count() >= MAX_INSTANCES_PER_SERVICE as usize;
        let candidates =
            entries.iter().filter(|it| it.is_in_catalog() && (!is_full || in_shard(it)));
        let aged = candidates.filter_map(|entry| Some((entry.record()?.ok()?.created_at, entry)));
        aged.max_by_key(|(created_at, _)| *created_at).map(|(_, entry)| entry)
    }

    /// Makes a call with the id of `site`'s service. A shard that was deleted and made again has
    /// a new id.
    async fn in_service<T, Call: Future<Output = Result<T, AwsError>>>(
        &self,
        site: &Site,
        call: impl Fn(String) -> Call,
    ) -> Result<T, Error> {
        let service = match site {
            Site::Shard(shard) => self.catalog.service_id(*shard, None).await?,
            Site::Ecs(arn) if arn.account() == self.account().await? => arn.id().to_owned(),
            Site::Ecs(shared) => shared.to_string(),
        };
        match (call(service.clone()).await, site) {
            (Err(error), Site::Shard(shard)) if error.is("ServiceNotFound") => {
                Ok(call(self.catalog.service_id(*shard, Some(&service)).await?).await?)
            }
            (result, _) => Ok(result?),
        }
    }
}

fn absent_with_its_service<T>(read: Result<Option<T>, Error>) -> Result<Option<T>, Error> {
    match read {
        Err(Error::Aws(error)) if error.is("ServiceNotFound") => Ok(None),
        read => read,
    }
}
