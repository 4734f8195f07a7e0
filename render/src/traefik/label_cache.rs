//! Each revision's decoded labels, kept from one poll to the next.

use std::sync::Arc;

use foldhash::HashMap;
use model::{Home, Presence, TaskRecord};

use super::merge::{Configuration, Detail, Exposed, merge};
use super::options::Options;
use crate::filter::{Replicas, Selection};

/// Builds the documents for one URL, and decodes only the revisions whose records have changed.
///
/// An entry is used only if its records equal the current ones. So the cache never changes a
/// document, as long as the filter and the options stay the same. It holds only the revisions of
/// the last document, which is memory that the poll needed anyway.
#[derive(Default)]
pub struct LabelCache {
    home: Home,
    revisions: Vec<Entry>,
}

struct Entry {
    records: Vec<Arc<TaskRecord>>,
    presence: Presence,
    containers: Vec<Exposed>,
}

impl Entry {
    fn is_for(&self, replicas: &Replicas) -> bool {
        self.presence == replicas.presence && self.records.iter().eq(replicas.tasks.iter().copied())
    }
}

impl LabelCache {
    /// The configuration for `selection`.
    pub fn build(
        &mut self,
        selection: &Selection,
        options: &Options,
        home: &Home,
        mut detail: Detail,
    ) -> Configuration {
        let mut last = HashMap::default();
        let entries = std::mem::take(&mut self.revisions);
        // Problems with the labels are found only by decoding them.
        if self.home == *home && detail.notices().is_none() {
            last.extend(entries.into_iter().map(|entry| (entry.records[0].id.clone(), entry)));
        }
        self.home.clone_from(home);

        for replicas in &selection.revisions {
            let kept = last.remove(&replicas.first().id).filter(|entry| entry.is_for(replicas));
            self.revisions.push(kept.unwrap_or_else(|| Entry {
                records: replicas.tasks.iter().copied().cloned().collect(),
                presence: replicas.presence,
                containers: Exposed::all(replicas, options, home, detail.notices()),
            }));
        }
        let exposed = self.revisions.iter().map(|entry| entry.containers.as_slice());
        merge(selection, exposed, options, home, detail)
    }
}
