//! The tasks of a revision have equal labels, so a reader keeps one copy for all of them.

use std::sync::{Arc, Weak};

use crate::record::TaskRecord;
use crate::traffic::Traffic;

/// A task's record, whose labels may be those of another task of its revision.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RecordRef<'a> {
    /// The task's own record. Its containers may lack their labels.
    pub task: &'a TaskRecord,
    /// A record with the same owner, revision and containers, and with the labels.
    pub labelled: &'a TaskRecord,
    /// The reading of its service's shares that is stored beside it.
    pub traffic: Option<&'a Traffic>,
}

impl<'a> From<&'a TaskRecord> for RecordRef<'a> {
    fn from(record: &'a TaskRecord) -> Self {
        Self { task: record, labelled: record, traffic: None }
    }
}

/// The owner of what a [`RecordRef`] borrows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedRecord {
    task: Arc<TaskRecord>,
    labelled: Arc<TaskRecord>,
    traffic: Option<Arc<Traffic>>,
}

impl From<Arc<TaskRecord>> for SharedRecord {
    fn from(record: Arc<TaskRecord>) -> Self {
        Self { task: record.clone(), labelled: record, traffic: None }
    }
}

impl SharedRecord {
    /// Drops the labels of `task` for those of `labelled`, which has its [`TaskRecord::label_key`].
    pub fn new(mut task: TaskRecord, labelled: Arc<TaskRecord>) -> Self {
        task.containers.iter_mut().for_each(|container| container.labels.clear());
        Self { task: task.into(), labelled, traffic: None }
    }

    /// Stores `traffic` beside it, unless it has a later reading.
    #[must_use]
    pub fn with_traffic(self, traffic: Option<&Traffic>) -> Self {
        let latest = Traffic::latest(self.traffic.as_deref().into_iter().chain(traffic));
        Self { traffic: latest.cloned().map(Arc::new), ..self }
    }

    /// Borrows it.
    pub fn get(&self) -> RecordRef<'_> {
        RecordRef { task: &self.task, labelled: &self.labelled, traffic: self.traffic.as_deref() }
    }

    /// While this lasts, no other record takes the addresses that [`Self::get`] gives.
    pub fn reserve_addresses(&self) -> [Weak<TaskRecord>; 2] {
        [&self.task, &self.labelled].map(Arc::downgrade)
    }

    /// The record with a copy of its labels.
    pub fn whole(&self) -> Arc<TaskRecord> {
        let mut record = self.task.clone();
        if !Arc::ptr_eq(&self.task, &self.labelled) {
            let containers = Arc::make_mut(&mut record).containers.iter_mut();
            for (container, labelled) in containers.zip(&self.labelled.containers) {
                container.labels.clone_from(&labelled.labels);
            }
        }
        record
    }
}

impl TaskRecord {
    /// Equal for the tasks of one owner and revision that have equal labels. Labels differ within a
    /// revision while a new allow-list reaches its records.
    pub fn label_key(&self) -> impl Ord + std::hash::Hash + '_ {
        let labels: Vec<_> = self.containers.iter().map(|it| (&it.name, &it.labels)).collect();
        (&self.cluster, &self.group, &self.family, self.revision, labels, &self.left_out.labels)
    }
}
