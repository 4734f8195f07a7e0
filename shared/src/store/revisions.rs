//! Keeps a reader from going back in time when Cloud Map's replicas disagree.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::decode_cache::{DecodeCache, DecodedInstance};
use super::placement::CloudMapService;
use crate::aws::cloud_map::Discoveries;

/// After this long a lower revision is accepted, because a recreated shard may restart its count.
const TTL: Duration = Duration::from_secs(60);

/// For each shard, the last reply that had its highest `InstancesRevision`.
#[derive(Default)]
pub(super) struct Revisions(Mutex<HashMap<u16, Kept>>);

struct Kept {
    revision: u64,
    read_at: Instant,
    instances: Vec<Arc<DecodedInstance>>,
}

impl Revisions {
    /// The instances of `reply`, or those of an earlier reply if that had a higher revision.
    pub fn latest(
        &self,
        cloud_map_service: &CloudMapService,
        reply: Discoveries,
        cache: &DecodeCache,
    ) -> Vec<Arc<DecodedInstance>> {
        let decode =
            || reply.instances.into_iter().map(|it| cache.decode(cloud_map_service, it)).collect();
        let (CloudMapService::Shard(shard), Some(revision)) = (cloud_map_service, reply.revision)
        else {
            return decode();
        };
        let mut all = self.0.lock();
        if let Some(kept) = all.get(shard)
            && kept.revision > revision
            && kept.read_at.elapsed() < TTL
        {
            return kept.instances.clone();
        }
        let instances: Vec<_> = decode();
        all.insert(
            *shard,
            Kept { revision, read_at: Instant::now(), instances: instances.clone() },
        );
        instances
    }
}
