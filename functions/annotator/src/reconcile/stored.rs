//! What Cloud Map holds about one key. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use model::{Owner, ServiceRecord, TaskId, TaskRecord, Traffic, codec};
use shared::Entry;
use shared::placement::CloudMapService;

use super::request::{Hint, Key, Request, Write};
use crate::failure::Failure;
use crate::timing::is_within;

/// A write that is not visible after this long counts as failed. Until then it may still take
/// effect, even after its task has stopped.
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

/// What Cloud Map holds about one key. It has only what the reconcile has read so far.
#[derive(Debug, Default)]
pub(crate) struct Stored {
    /// Each task's instances. `None` stands for a Cloud Map service that was read, and has none.
    pub tasks: BTreeMap<TaskId, BTreeMap<CloudMapService, Option<Arc<Instance>>>>,
    /// The tasks for which a read failed.
    pub unread: BTreeMap<TaskId, Failure>,
    /// Whether `tasks` has every record of the key, and not only those of its hints.
    pub has_all_records: bool,
    /// The service record's instance. `None` if it was not read.
    pub service: Option<Result<Option<Entry>, Failure>>,
    /// The Cloud Map services that were recently too full for a new record of this key's priority.
    pub full_cloud_map_services: BTreeSet<CloudMapService>,
}

impl Stored {
    pub fn set(
        &mut self,
        task: &TaskId,
        cloud_map_service: &CloudMapService,
        instance: Option<Arc<Instance>>,
    ) {
        let instances = self.tasks.entry(task.clone()).or_default();
        let known = instances.entry(cloud_map_service.clone()).or_default();
        // If two reads disagree, keep the instance: the read that lacks it is more likely stale.
        if known.is_none() {
            *known = instance;
        }
    }

    pub fn has_read(&self, task: &TaskId, cloud_map_service: &CloudMapService) -> bool {
        self.tasks
            .get(task)
            .is_some_and(|cloud_map_services| cloud_map_services.contains_key(cloud_map_service))
    }

    pub fn instances(&self, task: &TaskId) -> impl Iterator<Item = &Instance> {
        self.tasks.get(task).into_iter().flat_map(BTreeMap::values).flatten().map(Arc::as_ref)
    }

    pub fn entry(&self, task: &TaskId, cloud_map_service: &CloudMapService) -> Option<&Entry> {
        self.instances(task)
            .map(|it| &it.entry)
            .find(|entry| entry.cloud_map_service == *cloud_map_service)
    }

    /// Whether the task has a record of ours, readable or not.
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
    pub fn legacy_weights(&self) -> impl Iterator<Item = &Traffic> {
        self.tasks.keys().flat_map(|task| self.instances(task)).filter_map(|it| it.traffic.as_ref())
    }

    pub fn service_entry(&self) -> Option<&Entry> {
        self.service.as_ref()?.as_ref().ok()?.as_ref()
    }

    pub fn service_record(&self) -> Option<ServiceRecord> {
        self.service_entry()?.service_record()?.ok()
    }

    /// A copy of `hint` with `is_seen` set on each write that needs no more waiting: it is visible,
    /// a later write has replaced it, or it has timed out.
    pub fn with_writes_seen(&self, task: &TaskId, hint: &Hint, now: Timestamp) -> Hint {
        let mut hint = hint.clone();
        let mut overwritten = BTreeSet::new();
        for write in hint.writes.iter_mut().rev() {
            let is_visible = self.has_read(task, &write.cloud_map_service)
                && reflects_write(self.entry(task, &write.cloud_map_service), write);
            // Cloud Map runs an instance's operations one at a time, so earlier writes are over.
            if is_visible && write.digest.is_some() {
                overwritten.insert(write.cloud_map_service.clone());
            }
            write.is_seen |= is_visible
                || overwritten.contains(&write.cloud_map_service)
                || has_timed_out(write, now);
        }
        hint
    }
}

/// Whether `entry` is what `write` would leave.
pub(super) fn reflects_write(entry: Option<&Entry>, write: &Write) -> bool {
    entry.map(Entry::digest) == write.digest
}

pub(super) fn has_timed_out(write: &Write, now: Timestamp) -> bool {
    !is_within(LONGEST_OPERATION, write.at, now)
}

/// The result of one bulk read, sorted by key.
#[derive(Debug, Default)]
pub(crate) struct Index {
    by_id: BTreeMap<String, Vec<Arc<Instance>>>,
    /// The tasks of each key. The set is empty for a service that has only a service record.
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
        instances
            .iter()
            .find(|it| it.entry.cloud_map_service == CloudMapService::OF_MARKER)
            .map(|it| it.entry.clone())
    }

    /// Adds the instances of the request's key, and those of its hints, to `stored`.
    pub fn fill(&self, request: &Request, stored: &mut Stored) {
        let recorded = self.keys.get(&request.key).into_iter().flatten();
        for task in recorded.chain(request.hints.keys()) {
            for instance in self.instances(task.as_str()) {
                stored.set(task, &instance.entry.cloud_map_service, Some(instance.clone()));
            }
        }
        stored.has_all_records = true;
    }
}
