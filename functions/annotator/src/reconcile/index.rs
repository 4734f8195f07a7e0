//! What a batch has read of Cloud Map in bulk. It spares single reads while planning, and is never
//! the basis of a write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::StreamExt;
use model::{Owner, TaskId, TaskRecord, Traffic};
use parking_lot::Mutex;
use shared::placement::Scope;
use shared::{Entry, ServiceShares, Store};

use super::request::{Origin, Request};
use crate::failure::Failure;

/// A whole batch of the queue, and enough to reach the pace of writes at 100 ms a call.
pub(super) const CONCURRENT_CALLS: usize = 10;

/// An entry, decoded once.
#[derive(Debug)]
pub(crate) struct Indexed {
    pub entry: Entry,
    /// Whether it has a record, readable or not. One that has none is ECS's own.
    pub is_ours: bool,
    pub record: Option<Arc<TaskRecord>>,
    pub traffic: Option<Traffic>,
}

impl From<Entry> for Indexed {
    fn from(entry: Entry) -> Self {
        let record = entry.record();
        Self {
            is_ours: record.is_some(),
            record: record.and_then(Result::ok).map(Arc::new),
            traffic: entry.traffic(),
            entry,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Index(Mutex<Entries>);

#[derive(Debug, Default)]
struct Entries {
    by_task: BTreeMap<String, Vec<Arc<Indexed>>>,
    by_owner: BTreeMap<Owner, BTreeMap<TaskId, Arc<TaskRecord>>>,
    /// The latest reading of each service's shares.
    traffic: BTreeMap<Owner, Traffic>,
    services_read: BTreeSet<Owner>,
    is_whole: bool,
}

impl Index {
    /// An index of everything, which needs no further read.
    pub fn whole(entries: impl IntoIterator<Item = Indexed>) -> Self {
        let mut all = Entries { is_whole: true, ..Entries::default() };
        entries.into_iter().for_each(|entry| all.add(entry));
        Self(all.into())
    }

    /// Adds the readings that another layout had.
    pub fn with_shares(self, inherited: &[ServiceShares]) -> Self {
        for ServiceShares { cluster, service, traffic } in inherited {
            self.0.lock().add_traffic(Owner::of_service(cluster, service), traffic);
        }
        self
    }

    pub fn has_read(&self, service: &Owner) -> bool {
        let all = self.0.lock();
        all.is_whole || all.services_read.contains(service)
    }

    /// Whether `request` is only the event of a running task, and its service's records lack it.
    pub fn lacks_started(&self, request: &Request) -> bool {
        (request.origin == Origin::Event && !request.stopped && request.follows.is_empty())
            && request.service().is_some_and(|it| self.has_read(&it))
            && !self.entries(&request.task).iter().any(|it| it.is_ours)
    }

    /// Reads those of `services` that it has not, and returns the ones that failed.
    pub async fn read(&self, store: &Store, services: BTreeSet<Owner>) -> BTreeMap<Owner, Failure> {
        let read = |owner: Owner| async move {
            let read = store.read(Scope::Service(&owner.cluster, owner.name())).await;
            let (entries, mut all) =
                (read.map_err(|it| (owner.clone(), it.into()))?, self.0.lock());
            entries.into_iter().for_each(|entry| all.add(entry.into()));
            Ok(all.services_read.insert(owner))
        };
        let reads: Vec<_> =
            services.into_iter().filter(|it| !self.has_read(it)).map(read).collect();
        let results: Vec<_> =
            futures::stream::iter(reads).buffered(CONCURRENT_CALLS).collect().await;
        results.into_iter().filter_map(Result::err).collect()
    }

    pub fn entries(&self, task: &TaskId) -> Vec<Arc<Indexed>> {
        self.0.lock().by_task.get(task.as_str()).cloned().unwrap_or_default()
    }

    /// One record of each of the owner's tasks.
    pub fn records_of(&self, owner: &Owner) -> Vec<Arc<TaskRecord>> {
        self.0.lock().by_owner.get(owner).map_or(Vec::new(), |it| it.values().cloned().collect())
    }

    /// The reading of the owner's shares that a poll would go by.
    pub fn traffic_of(&self, owner: &Owner) -> Option<Traffic> {
        self.0.lock().traffic.get(owner).cloned()
    }

    /// The latest reading beside one task's record.
    pub fn traffic_beside(&self, task: &TaskId) -> Option<Traffic> {
        Traffic::latest(self.entries(task).iter().filter_map(|it| it.traffic.as_ref())).cloned()
    }

    /// One record of each task.
    pub fn records(&self) -> Vec<Arc<TaskRecord>> {
        self.0.lock().by_owner.values().flat_map(|it| it.values().cloned()).collect()
    }
}

impl Entries {
    fn add(&mut self, indexed: Indexed) {
        if let Some(record) = &indexed.record {
            let records = self.by_owner.entry(record.owner()).or_default();
            records.entry(record.id.clone()).or_insert_with(|| record.clone());
            if let Some(traffic) = &indexed.traffic {
                self.add_traffic(record.owner(), traffic);
            }
        }
        self.by_task.entry(indexed.entry.id.clone()).or_default().push(indexed.into());
    }

    fn add_traffic(&mut self, owner: Owner, new: &Traffic) {
        let latest = Traffic::latest(self.traffic.get(&owner).into_iter().chain([new]));
        self.traffic.extend(latest.cloned().map(|it| (owner, it)));
    }
}
