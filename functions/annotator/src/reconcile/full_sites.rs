//! The Cloud Map services that have just refused a new instance. With a full catalog, each sweep
//! would otherwise spend the pace of writes, and a chain of later looks, on every task left out.

use jiff::{SignedDuration, Timestamp};
use shared::aws::Clock;
use shared::placement::Site;

use crate::cache::Cache;

/// The other worker may free a place at any time.
const MEMORY: SignedDuration = SignedDuration::from_secs(10);

pub(super) struct FullSites {
    clock: Clock,
    refused_at: Cache<Site, Timestamp>,
}

impl FullSites {
    pub fn new(clock: Clock) -> Self {
        Self { clock, refused_at: Cache::default() }
    }

    pub fn insert(&self, site: &Site) {
        self.refused_at.put(site.clone(), self.clock.now());
    }

    /// One removal may be enough for any of them: they share their namespace's quota.
    pub fn clear(&self) {
        self.refused_at.clear();
    }

    pub fn contains(&self, site: &Site) -> bool {
        self.refused_at.get(site).is_some_and(|at| self.clock.now().duration_since(at) < MEMORY)
    }
}
