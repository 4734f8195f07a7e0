//! What a batch has read of Cloud Map in bulk. It spares single reads while planning, and is never
//! the basis of a write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::StreamExt;
use model::{Owner, TaskId, TaskRecord};
use shared::placement::Scope;
use shared::{Entry, Store};

use crate::failure::Failure;

/// Enough to reach the pace of writes at 100 ms a call.
pub(super) const CONCURRENT_CALLS: usize = 8;

/// An entry, decoded once.
#[derive(Debug)]
pub(crate) struct Indexed {
    pub entry: Entry,
    /// Whether it has a record, readable or not. One that has none is ECS's own.
    pub is_ours: bool,
    pub record: Option<Arc<TaskRecord>>,
}

impl From<Entry> for Indexed {
    fn from(entry: Entry) -> Self {
        let record = entry.record();
        Self { is_ours: record.is_some(), record: record.and_then(Result::ok).map(Arc::new), entry }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Index(Mutex<Contents>);

#[derive(Debug, Default)]
struct Contents {
    by_task: BTreeMap<String, Vec<Arc<Indexed>>>,
    by_owner: BTreeMap<Owner, BTreeMap<TaskId, Arc<TaskRecord>>>,
    services_read: BTreeSet<Owner>,
    is_whole: bool,
}

impl Index {
    /// An index of everything, which needs no further read.
    pub fn whole(entries: impl IntoIterator<Item = Indexed>) -> Self {
        let mut contents = Contents { is_whole: true, ..Contents::default() };
        entries.into_iter().for_each(|entry| contents.add(entry));
        Self(contents.into())
    }

    pub fn has_read(&self, service: &Owner) -> bool {
        let contents = self.contents();
        contents.is_whole || contents.services_read.contains(service)
    }

    /// Reads those of `services` that it has not, and returns the ones that failed.
    pub async fn read(&self, store: &Store, services: BTreeSet<Owner>) -> BTreeMap<Owner, Failure> {
        let read = |owner: Owner| async move {
            match store.read(Scope::Service(&owner.cluster, owner.name())).await {
                Ok(entries) => {
                    let mut contents = self.contents();
                    entries.into_iter().for_each(|entry| contents.add(entry.into()));
                    contents.services_read.insert(owner);
                    None
                }
                Err(error) => Some((owner, Failure::from(error))),
            }
        };
        let reads: Vec<_> =
            services.into_iter().filter(|it| !self.has_read(it)).map(read).collect();
        let failures: Vec<_> =
            futures::stream::iter(reads).buffered(CONCURRENT_CALLS).collect().await;
        failures.into_iter().flatten().collect()
    }

    pub fn entries(&self, task: &TaskId) -> Vec<Arc<Indexed>> {
        self.contents().by_task.get(task.as_str()).cloned().unwrap_or_default()
    }

    /// One record of each of the owner's tasks.
    pub fn records_of(&self, owner: &Owner) -> Vec<Arc<TaskRecord>> {
        self.contents()
            .by_owner
            .get(owner)
            .into_iter()
            .flat_map(|it| it.values().cloned())
            .collect()
    }

    /// One record of each task.
    pub fn records(&self) -> Vec<Arc<TaskRecord>> {
        self.contents().by_owner.values().flat_map(|it| it.values().cloned()).collect()
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Contents {
    fn add(&mut self, indexed: Indexed) {
        if let Some(record) = &indexed.record {
            let records = self.by_owner.entry(record.owner()).or_default();
            records.entry(record.id.clone()).or_insert_with(|| record.clone());
        }
        self.by_task.entry(indexed.entry.id.clone()).or_default().push(indexed.into());
    }
}
