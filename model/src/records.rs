//! All that an answer is made from.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::owner::Owner;
use crate::record::TaskRecord;
use crate::traffic::Traffic;

/// The records of a fleet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records {
    /// One for each task. A reader gives an unchanged record the same address in every read.
    pub tasks: Vec<Arc<TaskRecord>>,
    /// The weights of each service that has any.
    pub traffic: BTreeMap<Owner, Traffic>,
}

impl Records {
    /// Borrows each task's record.
    pub fn iter(&self) -> impl Iterator<Item = &TaskRecord> + Clone {
        self.tasks.iter().map(Arc::as_ref)
    }

    /// Leaves out all that it has of a service.
    pub fn remove(&mut self, service: &Owner) {
        self.tasks.retain(|task| task.owner() != *service);
        self.traffic.remove(service);
    }

    /// Sets the weights of a service, unless it has later ones.
    pub fn add_traffic(&mut self, service: Owner, traffic: &Traffic) {
        let known = self.traffic.get(&service);
        let latest = Traffic::latest(known.into_iter().chain([traffic])).unwrap_or(traffic);
        self.traffic.insert(service, latest.clone());
    }
}

impl FromIterator<TaskRecord> for Records {
    fn from_iter<I: IntoIterator<Item = TaskRecord>>(tasks: I) -> Self {
        Self { tasks: tasks.into_iter().map(Arc::new).collect(), ..Self::default() }
    }
}
