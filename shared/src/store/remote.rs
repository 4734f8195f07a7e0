//! Complete reads of another stack's catalog. Its marker says how many shards it has.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use aws_types::SdkConfig;
use aws_types::region::Region;
use futures::future::{join, try_join_all};
use model::Home;
use tokio::sync::OnceCell;

use super::decode_cache::{Content, DecodeCache, DecodedInstance};
use super::error::Error;
use super::marker::Layout;
use super::placement::CloudMapService;
use super::revisions::Revisions;
use super::snapshot::Snapshot;
use crate::aws::cloud_map::{CloudMap, Discoveries, Namespace};
use crate::aws::role::{ASSUME_ROLE, Role};
use crate::aws::{AwsError, causes};
use crate::settings::{MAX_SHARDS, PlacementKind};
use crate::source::Source;

/// Why a source could not be read. Each finishes a sentence that starts with the source.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    /// A call failed.
    #[error("cannot be read: {}. {}", causes(.0).trim_end_matches('.'), fix(.0))]
    Call(AwsError),
    /// A record is from a later release.
    #[error("cannot be read: {0}.")]
    Unreadable(Error),
    /// The reads were too slow.
    #[error("took too long to read. Check AWS Health for its Region.")]
    TooSlow(#[from] tokio::time::error::Elapsed),
    /// There is no such namespace, for these credentials.
    #[error("was not found: copy its stack's output Source, which for another account has a role.")]
    NotFound,
    /// No sweep has finished there, for this cause.
    #[error("has no marker of a finished sweep, so it may hold only a part of its fleet. {0}")]
    NoMarker(String),
    /// Its records are not in its catalog.
    #[error("uses the placement {0}, so its catalog has no records: deploy it with catalog.")]
    NotACatalog(String),
}

fn fix(error: &AwsError) -> &'static str {
    match (error.is_denied(), error.action) {
        (_, ASSUME_ROLE) if error.is("RegionDisabledException") => {
            "Its account has not enabled the Region that this stack runs in: enable it there, or \
             read it from a stack in another Region."
        }
        (true, ASSUME_ROLE) => {
            "Add this account to ReaderAccounts of its stack, and check the role's ARN."
        }
        (true, _) => "Allow that call, or use the role in its stack's output Source.",
        (false, _) => "Check its stack with `cloudmap-sd doctor`.",
    }
}

/// One whole read of a source, most of it not yet decoded.
pub struct Replies {
    home: Home,
    layout: Layout,
    first_shard: Vec<Arc<DecodedInstance>>,
    other_shards: Vec<Discoveries>,
}

/// A source's catalog. Fetching and decoding are separate steps, so that a caller can hold the
/// source to a deadline without counting its own work against it.
pub struct Remote {
    source: Source,
    role: Option<Role>,
    cloud_map: CloudMap,
    namespace: OnceCell<Namespace>,
    /// The source's shard count, as of the last read.
    shards: AtomicU16,
    cache: DecodeCache,
    revisions: Revisions,
}

impl Remote {
    /// Makes no call.
    pub fn new(config: &SdkConfig, source: Source) -> Self {
        let role = source.role.as_ref().map(|arn| Role::new(config, arn));
        let mut config = config.to_builder().region(Region::new(source.region.clone())).build();
        if let Some(role) = &role {
            config = role.apply(&config);
        }
        Self {
            source,
            role,
            cloud_map: CloudMap::new(&config),
            namespace: OnceCell::new(),
            shards: 1.into(),
            cache: DecodeCache::default(),
            revisions: Revisions::default(),
        }
    }

    /// Reads every shard. It fails rather than return a partial result.
    pub async fn fetch(&self) -> Result<Replies, SourceError> {
        if let Some(role) = &self.role {
            role.refresh().await.map_err(SourceError::Call)?;
        }
        let namespace = self.namespace.get_or_try_init(|| self.look_up()).await?;
        let others = |shards| try_join_all((1..shards).map(|it| self.shard(namespace, it)));
        let known = self.shards.load(Ordering::Relaxed);
        let (first, mut rest) = join(self.shard(namespace, 0), others(known)).await;
        let first_shard = self.revisions.latest(&CloudMapService::Shard(0), first?, &self.cache);
        let layout = layout(&first_shard)?;
        if layout.shards != known {
            self.shards.store(layout.shards, Ordering::Relaxed);
            rest = others(layout.shards).await;
        }
        let home = Home::new(namespace.ecs_arn_prefix());
        Ok(Replies { home, layout, first_shard, other_shards: rest? })
    }

    /// Every record of the source's own account and Region.
    pub fn decode(&self, replies: Replies) -> Result<Snapshot, SourceError> {
        let Replies { home, layout, first_shard: mut instances, other_shards } = replies;
        for (reply, shard) in other_shards.into_iter().zip(1..) {
            instances.extend(self.revisions.latest(
                &CloudMapService::Shard(shard),
                reply,
                &self.cache,
            ));
        }
        self.cache.evict_unused();
        let mut snapshot =
            Snapshot::of(instances, &layout, |_| true).map_err(SourceError::Unreadable)?;
        snapshot.home = home;
        Ok(snapshot.confined())
    }

    /// Finds the source's namespace. Without a role, it may be one that another account shares,
    /// which must be addressed by its ARN.
    async fn look_up(&self) -> Result<Namespace, SourceError> {
        let Source { arn, catalog, .. } = &self.source;
        let found = self.cloud_map.namespace(if self.role.is_some() { catalog } else { arn }).await;
        found.map_err(SourceError::Call)?.filter(|it| it.arn == *arn).ok_or(SourceError::NotFound)
    }

    async fn shard(&self, namespace: &Namespace, shard: u16) -> Result<Discoveries, SourceError> {
        let owner = self.role.is_none().then(|| namespace.account());
        let service = CloudMapService::Shard(shard).to_string();
        let found =
            Box::pin(self.cloud_map.discover(&namespace.http_name, owner, &service, &[])).await;
        found.map_err(SourceError::Call)
    }
}

fn layout(first_shard: &[Arc<DecodedInstance>]) -> Result<Layout, SourceError> {
    let stored = first_shard.iter().find_map(|it| match &it.content {
        Content::Marker(marker) if (1..=MAX_SHARDS).contains(&marker.layout.shards) => Some(marker),
        _ => None,
    });
    match stored {
        Some(marker) if marker.layout.placement != PlacementKind::Catalog.to_string() => {
            Err(SourceError::NotACatalog(marker.layout.placement.clone()))
        }
        Some(marker) if marker.sweep.is_some() => Ok(marker.layout.clone()),
        unfinished => {
            let obstacle = unfinished.and_then(|marker| marker.coverage.obstacles.first());
            let wait = "Wait for one, or run `cloudmap-sd sweep` there.";
            Err(SourceError::NoMarker(obstacle.map_or(wait, |it| &it.message).to_owned()))
        }
    }
}
