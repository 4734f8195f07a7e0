//! The first step of a reconcile: reads what Cloud Map holds about each key.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use model::{TaskId, codec};
use shared::Entry;
use shared::placement::{CloudMapService, Scope};
use tokio::time::timeout;

use super::observe::Observed;
use super::request::{Hint, Key, Request};
use super::room::Priority;
use super::stored::{Index, Instance, Stored};
use super::task_state::TaskState;
use super::{Reconciler, Work};
use crate::cache::Cache;
use crate::failure::Failure;
use crate::timing::after;

/// Short, because a stop may be waiting, and hinted tasks can be handled without the bulk read.
const BULK_READ_TIMEOUT: Duration = Duration::from_secs(2);
/// With more services than this, one read of all of Cloud Map takes fewer calls than a read for
/// each service.
const MAX_SERVICE_READS: usize = 10;

/// Up to this many records, every reconcile of a service reads all of them.
const SMALL_SERVICE: usize = 20;
/// Each record beyond [`SMALL_SERVICE`] delays the service's next full read by this long, and each
/// task that starts brings it forward by twice as much. So the number of records read grows
/// linearly with the number of events, instead of quadratically.
const DELAY_PER_RECORD: Duration = Duration::from_millis(100);

/// When all records of each large service may be read again. The key's `bool` is whether the
/// request has a stop: stops have their own schedule, so that starts cannot use it up.
#[derive(Default)]
pub(super) struct FullReadSchedule(Cache<(Key, bool), Timestamp>);

impl FullReadSchedule {
    /// Whether a full read is allowed now. Each started task in `request` brings it forward.
    fn is_due(&self, request: &Request, now: Timestamp) -> bool {
        let key = (request.key.clone(), request.has_stop());
        let Some(due_at) = self.0.get(&key) else { return true };
        let is_start = |hint: &&Hint| !hint.stopped && hint.writes.is_empty();
        let starts = request.hints.values().filter(is_start).count() as u32;
        let due_at = due_at.checked_sub(DELAY_PER_RECORD * 2 * starts).unwrap_or(now);
        self.0.put(key, due_at);
        due_at <= now
    }

    /// Schedules the next full read, after one that returned `records` records.
    fn schedule_next(&self, request: &Request, records: usize, now: Timestamp) {
        let delay = DELAY_PER_RECORD * records.saturating_sub(SMALL_SERVICE) as u32;
        self.0.put((request.key.clone(), request.has_stop()), after(now, delay));
    }
}

impl Reconciler {
    /// Reads the instances of the hinted tasks. If a request needs ECS, also reads its service
    /// record and, when a full read is due, the records of the service's other tasks.
    pub(super) async fn read(&self, requests: Vec<Request>) -> Vec<Work> {
        let mut all = join_all(requests.into_iter().map(|it| self.read_hints(it))).await;
        let now = self.clock.now();
        let mut services = Vec::from_iter(all.iter_mut().filter(|work| work.needs_ecs));
        services.retain(|work| work.request.key.service_name().is_some());

        let mut to_read_fully = BTreeSet::new();
        for Work { request, .. } in &services {
            if self.full_reads.is_due(request, now) {
                to_read_fully.insert(request.key.clone());
            }
        }
        let entries = join_all(services.iter().map(|it| self.read_service_entry(&it.request.key)));
        let (entries, indexes) = futures::join!(entries, self.read_in_bulk(&to_read_fully));
        for (work, entry) in services.into_iter().zip(entries) {
            work.stored.service = Some(entry);
            let covering = indexes.iter().find(|(keys, _)| keys.contains(&work.request.key));
            if let Some((_, index)) = covering {
                index.fill(&work.request, &mut work.stored);
                self.full_reads.schedule_next(&work.request, work.stored.records().count(), now);
            }
        }
        all
    }

    async fn read_hints(&self, request: Request) -> Work {
        let mut locations = BTreeSet::new();
        for (task, hint) in &request.hints {
            for home in self.store.homes(task, &[]) {
                locations.insert((task.clone(), home));
            }
            for write in &hint.writes {
                locations.insert((task.clone(), write.cloud_map_service.clone()));
            }
        }
        let mut stored = Stored::default();
        self.read_instances(locations, &mut stored).await;
        let needs_ecs = request.compares_all
            || request.hints.iter().any(|(task, hint)| self.hint_needs_ecs(task, hint, &stored));
        Work { request, stored, needs_ecs, observed: Observed::default() }
    }

    /// Whether this hint needs ECS now. A stopped task that has no record does not, in the catalog.
    fn hint_needs_ecs(&self, task: &TaskId, hint: &Hint, stored: &Stored) -> bool {
        let now = self.clock.now();
        if hint.stopped && hint.writes.is_empty() && self.store.finds_by_id() {
            return stored.holds(task);
        }
        // A stop that arrives while the record is being written finds nothing to remove. So the
        // reconcile that first sees the record asks whether the task still runs.
        let is_pending = if hint.stopped {
            stored.with_writes_seen(task, hint, now).has_unseen_write()
        } else {
            hint.has_unseen_write()
        };
        !hint.is_settled || hint.is_recheck_due(now) || is_pending
    }

    /// Reads each running task's instances in its homes. This runs after `observe`, because with
    /// the `in-place` placement only ECS knows the homes.
    pub(super) async fn read_homes(&self, work: &mut Work) {
        let Work { stored, observed, .. } = work;
        let priority = Priority::of(&work.request.key);
        let mut locations = BTreeSet::new();
        for (task, observation) in &observed.tasks {
            let TaskState::Running(running) = &observation.state else { continue };
            for cloud_map_service in self.store.homes(task, &running.record.registrations) {
                if self.room.is_full(&cloud_map_service, priority, self.clock.now()) {
                    stored.full_cloud_map_services.insert(cloud_map_service.clone());
                }
                // A bulk read covers all our shards, but may miss a Cloud Map service that ECS has
                // just started to use.
                let is_covered = stored.has_all_records && cloud_map_service.is_own();
                if !is_covered && !stored.has_read(task, &cloud_map_service) {
                    locations.insert((task.clone(), cloud_map_service));
                }
            }
        }
        self.read_instances(locations, stored).await;
    }

    async fn read_instances(
        &self,
        locations: BTreeSet<(TaskId, CloudMapService)>,
        stored: &mut Stored,
    ) {
        let reads = locations
            .iter()
            .map(|(task, cloud_map_service)| self.read_entry(cloud_map_service, task.as_str()));
        for ((task, cloud_map_service), read) in locations.iter().zip(join_all(reads).await) {
            match read {
                Ok(entry) => stored.set(task, cloud_map_service, entry.map(Instance::new)),
                Err(failure) => {
                    stored.unread.insert(task.clone(), failure);
                }
            }
        }
    }

    async fn read_service_entry(&self, key: &Key) -> Result<Option<Entry>, Failure> {
        let Some(service) = key.service() else { return Ok(None) };
        self.read_entry(&CloudMapService::OF_MARKER, &codec::service::id_of(&service)).await
    }

    pub(super) async fn read_entry(
        &self,
        cloud_map_service: &CloudMapService,
        id: &str,
    ) -> Result<Option<Entry>, Failure> {
        let _permit = self.read_permits.acquire().await;
        Ok(self.store.entry(cloud_map_service, id).await?)
    }

    /// Reads all records of `keys`. Returns each read that succeeded, with the keys that it covers.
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

    /// An optional bulk read: on an error or a timeout it logs a warning and returns `None`.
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
