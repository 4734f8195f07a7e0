//! What Cloud Map holds about one key. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use model::{Owner, ServiceRecord, TaskId, TaskRecord, Traffic, codec};
use shared::Entry;
use shared::placement::Site;

use super::request::{Hint, Key, Request, Write};
use crate::failure::Failure;
use crate::timing::is_within;

/// A write that has not shown for this long is taken to have failed. Until then it may still land,
/// even after its task has stopped.
const LONGEST_OPERATION: Duration = Duration::from_secs(200);

/// One instance, decoded once.
#[derive(Debug)]
pub(crate) struct Instance {
    pub entry: Entry,
    pub record: Option<TaskRecord>,
    /// The weights that an earlier release stored beside the record.
    pub traffic: Option<Traffic>,
}

impl Instance {
    pub fn new(entry: Entry) -> Arc<Self> {
        let traffic = entry.traffic();
        let mut record = entry.record().and_then(Result::ok);
        if let Some(record) = &mut record {
            record.needs_weight |= traffic.as_ref().is_some_and(|it| !it.is_rolling());
        }
        Arc::new(Self { entry, record, traffic })
    }
}

/// What is stored about one key, as far as it has been read.
#[derive(Debug, Default)]
pub(crate) struct Stored {
    /// Each task's instances. `None` stands for a Cloud Map service that was read, and has none.
    pub tasks: BTreeMap<TaskId, BTreeMap<Site, Option<Arc<Instance>>>>,
    /// The tasks for which a read failed.
    pub unread: BTreeMap<TaskId, Failure>,
    /// Whether `tasks` has every record of the key, and not only those of its hints.
    pub is_whole: bool,
    /// The service's own instance. `None` if nothing called for a read of it.
    pub service: Option<Result<Option<Entry>, Failure>>,
    /// The Cloud Map services that have just refused a new record of this kind of key.
    pub full_sites: BTreeSet<Site>,
}

impl Stored {
    pub fn set(&mut self, task: &TaskId, site: &Site, instance: Option<Arc<Instance>>) {
        let known = self.tasks.entry(task.clone()).or_default().entry(site.clone()).or_default();
        // Of two reads, the one that lacks the instance is the likelier to be stale.
        if known.is_none() {
            *known = instance;
        }
    }

    pub fn has_read(&self, task: &TaskId, site: &Site) -> bool {
        self.tasks.get(task).is_some_and(|sites| sites.contains_key(site))
    }

    pub fn instances(&self, task: &TaskId) -> impl Iterator<Item = &Instance> {
        self.tasks.get(task).into_iter().flat_map(BTreeMap::values).flatten().map(Arc::as_ref)
    }

    pub fn entry(&self, task: &TaskId, site: &Site) -> Option<&Entry> {
        self.instances(task).map(|it| &it.entry).find(|entry| entry.site == *site)
    }

    /// Whether the task has an instance that we have written to.
    pub fn holds(&self, task: &TaskId) -> bool {
        self.instances(task).any(|it| it.entry.is_ours())
    }

    /// The newest of the task's records.
    pub fn record(&self, task: &TaskId) -> Option<&TaskRecord> {
        self.instances(task).filter_map(|it| it.record.as_ref()).max_by_key(|it| it.version)
    }

    /// One record of each task.
    pub fn records(&self) -> impl Iterator<Item = &TaskRecord> + Clone {
        self.tasks.keys().filter_map(|task| self.record(task))
    }

    /// The weights that an earlier release stored beside the tasks' records.
    pub fn weights_beside_tasks(&self) -> impl Iterator<Item = &Traffic> {
        self.tasks.keys().flat_map(|task| self.instances(task)).filter_map(|it| it.traffic.as_ref())
    }

    pub fn service_entry(&self) -> Option<&Entry> {
        self.service.as_ref()?.as_ref().ok()?.as_ref()
    }

    pub fn service_record(&self) -> Option<ServiceRecord> {
        self.service_entry()?.service_record()?.ok()
    }

    /// `hint`, with those of its writes marked as seen that need not be waited for any more.
    pub fn with_writes_seen(&self, task: &TaskId, hint: &Hint, now: Timestamp) -> Hint {
        let mut hint = hint.clone();
        let mut overwritten = BTreeSet::new();
        for write in hint.writes.iter_mut().rev() {
            let is_shown =
                self.has_read(task, &write.site) && shows(self.entry(task, &write.site), write);
            // Cloud Map takes an instance's operations one at a time.
            if is_shown && write.digest.is_some() {
                overwritten.insert(write.site.clone());
            }
            write.is_seen |=
                is_shown || overwritten.contains(&write.site) || has_lapsed(write, now);
        }
        hint
    }
}

/// Whether `entry` is what `write` would leave.
pub(super) fn shows(entry: Option<&Entry>, write: &Write) -> bool {
    entry.map(Entry::digest) == write.digest
}

pub(super) fn has_lapsed(write: &Write, now: Timestamp) -> bool {
    !is_within(LONGEST_OPERATION, write.at, now)
}

/// The result of one bulk read, sorted by key.
#[derive(Debug, Default)]
pub(crate) struct Index {
    by_id: BTreeMap<String, Vec<Arc<Instance>>>,
    /// The tasks of each key. A service that has only a record of its own has none.
    pub keys: BTreeMap<Key, BTreeSet<TaskId>>,
}

impl Index {
    pub fn new(entries: Vec<Entry>) -> Self {
        let mut index = Self::default();
        for instance in entries.into_iter().map(Instance::new) {
            if let Some(record) = &instance.record {
                index.keys.entry(Key::of_record(record)).or_default().insert(record.id.clone());
            } else if let Some(Ok(service)) = instance.entry.service_record() {
                index.keys.entry(Key::of_service(&service.owner)).or_default();
            }
            index.by_id.entry(instance.entry.id.clone()).or_default().push(instance);
        }
        index
    }

    pub fn instances(&self, id: &str) -> &[Arc<Instance>] {
        self.by_id.get(id).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = &Instance> + Clone {
        self.by_id.values().flatten().map(Arc::as_ref)
    }

    pub fn record(&self, task: &TaskId) -> Option<&TaskRecord> {
        self.instances(task.as_str()).iter().find_map(|it| it.record.as_ref())
    }

    pub fn service_entry(&self, service: &Owner) -> Option<Entry> {
        let instances = self.instances(&codec::service::id_of(service));
        instances.iter().find(|it| it.entry.site == Site::OF_MARKER).map(|it| it.entry.clone())
    }

    /// Adds the instances of the request's key, and those of its hints, to `stored`.
    pub fn fill(&self, request: &Request, stored: &mut Stored) {
        let recorded = self.keys.get(&request.key).into_iter().flatten();
        for task in recorded.chain(request.hints.keys()) {
            for instance in self.instances(task.as_str()) {
                stored.set(task, &instance.entry.site, Some(instance.clone()));
            }
        }
        stored.is_whole = true;
    }
}
