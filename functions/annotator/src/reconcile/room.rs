//! Chooses which record to evict when Cloud Map is at its quota of instances.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use shared::Store;
use shared::aws::cloud_map::MAX_INSTANCES_PER_SERVICE;
use shared::placement::{CloudMapService, Scope};
use tokio::sync::Mutex;

use super::request::Key;
use super::stored::Index;
use crate::cache::Cache;
use crate::timing::is_within;

/// How long we trust a quota error or a list of candidates. Another worker may free room.
const TTL: Duration = Duration::from_secs(10);

/// The priority of a new instance when Cloud Map is full, lowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// A job: a task that has no service. It evicts nothing.
    Job,
    /// A service's task or weights. These evict a job.
    Service,
    /// The only record that defines a service's routers. It also evicts a task whose deployment has
    /// other tasks.
    Routers,
    /// The marker. Nothing is served without it, so it evicts any task.
    Marker,
}

impl Priority {
    pub fn of(key: &Key) -> Self {
        if key.service_name().is_some() { Self::Service } else { Self::Job }
    }
}

/// A record that may be evicted.
struct Candidate {
    cloud_map_service: CloudMapService,
    id: String,
    /// The lowest priority that may evict it.
    yields_to: Priority,
}

/// The records of our own shards, the cheapest to lose first.
#[derive(Default)]
struct Candidates {
    read_at: Timestamp,
    all: Vec<Candidate>,
    /// The shards that are at the quota for one Cloud Map service. Evicting from another shard does
    /// not help them.
    full_shards: BTreeSet<CloudMapService>,
}

#[derive(Default)]
pub(super) struct Room {
    /// When each Cloud Map service last refused an instance for lack of room, and at which
    /// priority. Without this, every sweep would use up the write rate limit on tasks that cannot
    /// fit.
    refusals: Cache<CloudMapService, (Timestamp, Priority)>,
    candidates: Mutex<Candidates>,
}

impl Room {
    pub fn is_full(
        &self,
        cloud_map_service: &CloudMapService,
        priority: Priority,
        now: Timestamp,
    ) -> bool {
        self.refusals
            .get(cloud_map_service)
            .is_some_and(|(at, refused)| priority <= refused && is_within(TTL, at, now))
    }

    pub fn note_refusal(
        &self,
        cloud_map_service: &CloudMapService,
        priority: Priority,
        now: Timestamp,
    ) {
        self.refusals.put(cloud_map_service.clone(), (now, priority.min(Priority::Service)));
    }

    /// Forgets all refusals. The shards share their namespace's quota, so one removal may make room
    /// in any of them.
    pub fn note_removal(&self) {
        self.refusals.clear();
    }

    /// The instance to evict for a new one in `cloud_map_service`. `None` if `priority` is too low
    /// to evict any.
    pub async fn choose(
        &self,
        store: &Store,
        cloud_map_service: &CloudMapService,
        priority: Priority,
        now: Timestamp,
    ) -> Result<Option<(CloudMapService, String)>, shared::Error> {
        if priority == Priority::Job || !cloud_map_service.is_own() {
            return Ok(None);
        }
        let mut candidates = self.candidates.lock().await;
        if !is_within(TTL, candidates.read_at, now) {
            *candidates = Candidates::of(&Index::new(store.read(Scope::Everything).await?), now);
        }
        let must_share_shard = candidates.full_shards.contains(cloud_map_service);
        let can_evict = |it: &Candidate| {
            it.yields_to <= priority
                && (!must_share_shard || it.cloud_map_service == *cloud_map_service)
        };
        let chosen = candidates.all.iter().position(can_evict).map(|at| candidates.all.remove(at));
        Ok(chosen.map(|it| (it.cloud_map_service, it.id)))
    }
}

impl Candidates {
    fn of(index: &Index, read_at: Timestamp) -> Self {
        let own = index.all().filter(|it| it.entry.cloud_map_service.is_own());
        let mut records: Vec<_> =
            own.clone().filter_map(|it| Some((it.record.as_ref()?, &it.entry))).collect();
        // Each deployment keeps its oldest ready task.
        records.sort_by_key(|(record, _)| (!record.has_ready_container(), record.created_at));
        let mut deployments = BTreeSet::new();
        let mut ranked = Vec::new();
        for (record, entry) in records {
            let yields_to = match record.service() {
                None => Priority::Service,
                Some(_) if deployments.insert((record.owner(), record.deployment_id())) => {
                    Priority::Marker
                }
                Some(_) => Priority::Routers,
            };
            let candidate = Candidate {
                cloud_map_service: entry.cloud_map_service.clone(),
                id: entry.id.clone(),
                yields_to,
            };
            ranked.push((record.created_at, candidate));
        }
        ranked.sort_by_key(|(created_at, it)| (it.yields_to, Reverse(*created_at)));

        let mut full_shards: BTreeSet<_> =
            own.clone().map(|it| it.entry.cloud_map_service.clone()).collect();
        full_shards.retain(|cloud_map_service| {
            own.clone().filter(|it| it.entry.cloud_map_service == *cloud_map_service).count()
                >= MAX_INSTANCES_PER_SERVICE as usize
        });
        Self { read_at, all: ranked.into_iter().map(|(_, it)| it).collect(), full_shards }
    }
}
