//! What one site holds about one task.

use model::codec::{self, Attributes, DecodeError};
use model::{Problem, Reason, TaskRecord, Traffic};

use super::instances::INITIAL_HEALTH;
use super::site::Site;
use crate::aws::cloud_map::{Discovered, Instance, MAX_INSTANCES_PER_SERVICE};
use crate::store::marker::Marker;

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
        self.site == Site::OF_MARKER && self.id == Marker::ID
    }

    /// Whether this release composed its record.
    pub fn is_current(&self) -> bool {
        codec::is_current(&self.instance.attributes)
    }

    /// Whether its last write may have undone ECS's word that the instance is healthy.
    pub fn was_written_unhealthy(&self) -> bool {
        self.instance.attributes.get(INITIAL_HEALTH).is_some_and(|it| it == "UNHEALTHY")
    }

    /// The reading of its service's shares that is stored beside its record.
    pub fn traffic(&self) -> Option<Traffic> {
        codec::decode_traffic(&self.instance.attributes)
    }

    /// Equals `Step::digest` once that write has taken effect.
    pub fn digest(&self) -> u32 {
        digest(&self.instance.attributes)
    }

    /// The marker, if this is one that we can read.
    pub fn marker(&self) -> Option<Marker> {
        self.is_marker().then(|| Marker::decode(&self.instance.attributes).ok())?
    }

    /// The instance's record; `None` for the marker, and for an instance of ECS's without one.
    pub fn record(&self) -> Option<Result<TaskRecord, DecodeError>> {
        if self.is_marker() {
            return None;
        }
        codec::decode(&self.id, &self.instance.attributes).or_else(|| {
            self.site.is_own().then(|| Err(DecodeError::Corrupt(codec::FORMAT.to_owned())))
        })
    }

    /// The problem of an instance that cannot be read.
    pub(crate) fn problem(&self, cause: &DecodeError) -> Problem {
        let plain = |key: &str| self.instance.attributes.get(key).cloned();
        let message = format!(
            "The instance {} in {} is skipped, because {cause}. A sweep rewrites it if its task runs; \
         if it stays, deregister it.",
            self.id, self.site
        );
        Problem {
            cluster: plain(codec::CLUSTER_NAME),
            service: plain(codec::SERVICE_NAME),
            task: self.id.parse().ok(),
            ..Problem::new(Reason::CorruptRecord, message)
        }
    }
}

/// Attributes named `AWS_` are left out: Cloud Map gives them meaning, and the initial health is
/// settled only at the moment of writing.
pub(super) fn digest(attributes: &Attributes) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for (key, value) in attributes.iter().filter(|(key, _)| !key.starts_with("AWS_")) {
        [key.as_str(), "\n", value, "\n"].iter().for_each(|part| hasher.update(part.as_bytes()));
    }
    hasher.finalize()
}

/// The record whose removal frees a place for the marker at the least cost: the youngest task's,
/// from the marker's own shard if that one is full.
pub fn cheapest_to_evict(entries: &[Entry]) -> Option<&Entry> {
    let in_shard = |entry: &&Entry| entry.site == Site::OF_MARKER;
    let is_full = entries.iter().filter(in_shard).count() >= MAX_INSTANCES_PER_SERVICE as usize;
    let candidates = entries.iter().filter(|it| it.site.is_own() && (!is_full || in_shard(it)));
    let aged = candidates.filter_map(|entry| Some((entry.record()?.ok()?.created_at, entry)));
    aged.max_by_key(|(created_at, _)| *created_at).map(|(_, entry)| entry)
}
