//! Who gives up a place when Cloud Map has no room.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use shared::Store;
use shared::aws::cloud_map::MAX_INSTANCES_PER_SERVICE;
use shared::placement::{Scope, Site};
use tokio::sync::Mutex;

use super::request::Key;
use super::stored::Index;
use crate::cache::Cache;
use crate::timing::is_within;

/// Another worker may free a place at any time.
const TTL: Duration = Duration::from_secs(10);

/// What a place is wanted for, the least important first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    /// A task that has no service. It takes nobody's place.
    Job,
    /// A service's task or weights. They take a job's.
    Service,
    /// What keeps a service's routers. It also takes that of a task whose service has others.
    Routers,
    /// Without the marker nothing is served, so it takes any task's.
    Marker,
}

impl Need {
    pub fn of(key: &Key) -> Self {
        if key.service_name().is_some() { Self::Service } else { Self::Job }
    }
}

/// A record that may have to go.
struct Candidate {
    site: Site,
    id: String,
    yields_to: Need,
}

/// The records of our own shards, the cheapest to lose first.
#[derive(Default)]
struct Candidates {
    read_at: Timestamp,
    all: Vec<Candidate>,
    /// The shards that are at their own limit, so that no place elsewhere helps them.
    full_shards: BTreeSet<Site>,
}

#[derive(Default)]
pub(super) struct Room {
    /// When each Cloud Map service last had no room, and for what. Each sweep would otherwise spend
    /// the pace of writes on every task that is left out.
    refusals: Cache<Site, (Timestamp, Need)>,
    candidates: Mutex<Candidates>,
}

impl Room {
    pub fn is_full(&self, site: &Site, need: Need, now: Timestamp) -> bool {
        self.refusals
            .get(site)
            .is_some_and(|(at, refused)| need <= refused && is_within(TTL, at, now))
    }

    pub fn note_refusal(&self, site: &Site, need: Need, now: Timestamp) {
        self.refusals.put(site.clone(), (now, need.min(Need::Service)));
    }

    /// One removal may be enough for any shard: they share their namespace's quota.
    pub fn note_removal(&self) {
        self.refusals.clear();
    }

    /// The instance that should give its place to one in `site`, if any should.
    pub async fn choose(
        &self,
        store: &Store,
        site: &Site,
        need: Need,
        now: Timestamp,
    ) -> Result<Option<(Site, String)>, shared::Error> {
        if need == Need::Job || !site.is_own() {
            return Ok(None);
        }
        let mut candidates = self.candidates.lock().await;
        if !is_within(TTL, candidates.read_at, now) {
            *candidates = Candidates::of(&Index::new(store.read(Scope::Everything).await?), now);
        }
        let must_share_shard = candidates.full_shards.contains(site);
        let will_do =
            |it: &Candidate| it.yields_to <= need && (!must_share_shard || it.site == *site);
        let chosen = candidates.all.iter().position(will_do).map(|at| candidates.all.remove(at));
        Ok(chosen.map(|it| (it.site, it.id)))
    }
}

impl Candidates {
    fn of(index: &Index, read_at: Timestamp) -> Self {
        let own = index.all().filter(|it| it.entry.site.is_own());
        let mut records: Vec<_> =
            own.clone().filter_map(|it| Some((it.record.as_ref()?, &it.entry))).collect();
        // Each deployment keeps its oldest ready task.
        records.sort_by_key(|(record, _)| (!record.has_ready_container(), record.created_at));
        let mut deployments = BTreeSet::new();
        let mut ranked = Vec::new();
        for (record, entry) in records {
            let yields_to = match record.service() {
                None => Need::Service,
                Some(_) if deployments.insert((record.owner(), record.deployment_id())) => {
                    Need::Marker
                }
                Some(_) => Need::Routers,
            };
            let candidate = Candidate { site: entry.site.clone(), id: entry.id.clone(), yields_to };
            ranked.push((record.created_at, candidate));
        }
        ranked.sort_by_key(|(created_at, it)| (it.yields_to, Reverse(*created_at)));

        let mut full_shards: BTreeSet<_> = own.clone().map(|it| it.entry.site.clone()).collect();
        full_shards.retain(|site| {
            own.clone().filter(|it| it.entry.site == *site).count()
                >= MAX_INSTANCES_PER_SERVICE as usize
        });
        Self { read_at, all: ranked.into_iter().map(|(_, it)| it).collect(), full_shards }
    }
}
