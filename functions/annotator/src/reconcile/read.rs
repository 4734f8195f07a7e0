//! Reads what Cloud Map holds about each key, and no more than the key needs.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use model::{TaskId, codec};
use shared::Entry;
use shared::placement::{Scope, Site};
use tokio::time::timeout;

use super::observe::{Observed, TaskState};
use super::request::{Hint, Key, Request};
use super::room::Need;
use super::stored::{Index, Instance, Stored};
use super::{Reconciler, Work};
use crate::cache::Cache;
use crate::failure::Failure;
use crate::timing::after;

/// The hints can be acted on without the bulk read, and a stop may be waiting.
const BULK_READ_TIMEOUT: Duration = Duration::from_secs(2);
/// For more services than this, one read of everything takes fewer calls.
const MAX_SERVICE_READS: usize = 10;

/// A service with this many records is read whole for every reconcile.
const SMALL_SERVICE: usize = 20;
/// Each further record puts the next whole read off by this long, and each start brings it forward by
/// twice as much. The records read then grow with the number of events, and not with its square.
const DELAY_PER_RECORD: Duration = Duration::from_millis(100);

/// When each large service may be read whole again. Stops have an allowance of their own.
#[derive(Default)]
pub(super) struct WholeReads(Cache<(Key, bool), Timestamp>);

impl WholeReads {
    fn is_due(&self, request: &Request, now: Timestamp) -> bool {
        let key = (request.key.clone(), request.has_stop());
        let Some(due_at) = self.0.get(&key) else { return true };
        let is_start = |hint: &&Hint| !hint.stopped && hint.writes.is_empty();
        let starts = request.hints.values().filter(is_start).count() as u32;
        let due_at = due_at.checked_sub(DELAY_PER_RECORD * 2 * starts).unwrap_or(now);
        self.0.put(key, due_at);
        due_at <= now
    }

    fn note(&self, request: &Request, records: usize, now: Timestamp) {
        let delay = DELAY_PER_RECORD * records.saturating_sub(SMALL_SERVICE) as u32;
        self.0.put((request.key.clone(), request.has_stop()), after(now, delay));
    }
}

impl Reconciler {
    /// First the instances of the hints. Then, if anything is due, the service's own record and
    /// those of its other tasks.
    pub(super) async fn read(&self, requests: Vec<Request>) -> Vec<Work> {
        let mut all = join_all(requests.into_iter().map(|it| self.read_hints(it))).await;
        let now = self.clock.now();
        let mut due = Vec::from_iter(all.iter_mut().filter(|it| it.is_due));
        due.retain(|it| it.request.key.service_name().is_some());

        let whole = due.iter().map(|it| &it.request).filter(|it| self.whole_reads.is_due(it, now));
        let whole: BTreeSet<_> = whole.map(|request| request.key.clone()).collect();
        let entries = join_all(due.iter().map(|it| self.read_service_entry(&it.request.key)));
        let (entries, indexes) = futures::join!(entries, self.read_in_bulk(&whole));
        for (work, entry) in due.into_iter().zip(entries) {
            work.stored.service = Some(entry);
            let covering = indexes.iter().find(|(keys, _)| keys.contains(&work.request.key));
            if let Some((_, index)) = covering {
                index.fill(&work.request, &mut work.stored);
                self.whole_reads.note(&work.request, work.stored.records().count(), now);
            }
        }
        all
    }

    async fn read_hints(&self, request: Request) -> Work {
        let mut places = BTreeSet::new();
        for (task, hint) in &request.hints {
            let written = hint.writes.iter().map(|write| write.site.clone());
            let sites = self.store.homes(task, &[]).into_iter().chain(written);
            places.extend(sites.map(|site| (task.clone(), site)));
        }
        let mut stored = Stored::default();
        self.read_instances(places, &mut stored).await;
        let is_due = request.compares_all
            || request.hints.iter().any(|(task, hint)| self.is_due(task, hint, &stored));
        Work { request, stored, is_due, observed: Observed::default() }
    }

    /// Whether a hint calls for asking ECS now.
    fn is_due(&self, task: &TaskId, hint: &Hint, stored: &Stored) -> bool {
        let now = self.clock.now();
        if hint.stopped && hint.writes.is_empty() && self.store.finds_by_id() {
            return stored.holds(task);
        }
        let writes = stored.with_writes_seen(task, hint, now).writes;
        !hint.is_settled || hint.is_recheck_due(now) || writes.iter().any(|write| !write.is_seen)
    }

    /// Reads where each running task's record belongs, which only ECS may have been able to tell.
    pub(super) async fn read_homes(&self, work: &mut Work) {
        let Work { stored, observed, .. } = work;
        let need = Need::of(&work.request.key);
        let mut places = BTreeSet::new();
        for (task, observation) in &observed.tasks {
            let TaskState::Running(running) = &observation.state else { continue };
            for site in self.store.homes(task, &running.record.registrations) {
                if self.room.is_full(&site, need, self.clock.now()) {
                    stored.full_sites.insert(site.clone());
                }
                // A bulk read covers our own shards, and may lack a new Cloud Map service of ECS's.
                let is_covered = stored.is_whole && site.is_own();
                if !is_covered && !stored.has_read(task, &site) {
                    places.insert((task.clone(), site));
                }
            }
        }
        self.read_instances(places, stored).await;
    }

    async fn read_instances(&self, places: BTreeSet<(TaskId, Site)>, stored: &mut Stored) {
        let reads = places.iter().map(|(task, site)| self.read_entry(site, task.as_str()));
        for ((task, site), read) in places.iter().zip(join_all(reads).await) {
            match read {
                Ok(entry) => stored.set(task, site, entry.map(Instance::new)),
                Err(failure) => {
                    stored.unread.insert(task.clone(), failure);
                }
            }
        }
    }

    async fn read_service_entry(&self, key: &Key) -> Result<Option<Entry>, Failure> {
        let Some(service) = key.service() else { return Ok(None) };
        self.read_entry(&Site::OF_MARKER, &codec::service::id_of(&service)).await
    }

    pub(super) async fn read_entry(&self, site: &Site, id: &str) -> Result<Option<Entry>, Failure> {
        let _permit = self.single_reads.acquire().await;
        Ok(self.store.entry(site, id).await?)
    }

    /// Each bulk read that succeeded, with the keys that it covers.
    async fn read_in_bulk(&self, keys: &BTreeSet<Key>) -> Vec<(BTreeSet<Key>, Index)> {
        let mut scopes = Vec::new();
        if keys.len() > MAX_SERVICE_READS {
            scopes.push((keys.clone(), Scope::Everything));
        } else {
            for key in keys {
                let name = key.service_name().unwrap_or_default();
                scopes.push(([key.clone()].into(), Scope::Service(&key.cluster, name)));
            }
        }
        let reads = join_all(scopes.iter().map(|(_, scope)| self.try_read(*scope))).await;
        let covered = scopes.into_iter().zip(reads);
        covered.filter_map(|((keys, _), entries)| Some((keys, Index::new(entries?)))).collect()
    }

    /// A bulk read that a reconcile can do without.
    pub(super) async fn try_read(&self, scope: Scope<'_>) -> Option<Vec<Entry>> {
        let error = match timeout(BULK_READ_TIMEOUT, self.store.read(scope)).await {
            Ok(Ok(entries)) => return Some(entries),
            Ok(Err(error)) => Failure::from(error).message,
            Err(elapsed) => elapsed.to_string(),
        };
        tracing::warn!(?scope, error, "went on without a bulk read of the records");
        None
    }
}
