//! Decoded instances, cached: from one poll to the next, few instances change.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};

use model::codec::DecodeError;
use model::{Problem, SharedRecord, TaskRecord};
use parking_lot::Mutex;

use super::marker::{Coverage, Marker};
use super::placement::{Entry, Site};
use crate::aws::cloud_map::Discovered;

/// One instance, without its attributes.
pub(crate) struct DecodedInstance {
    pub id: String,
    pub site: Site,
    pub content: Content,
}

pub(crate) enum Content {
    /// An instance of ECS's, or of somebody else's, with no record.
    Nothing,
    Marker(Box<(Marker, Coverage)>),
    Record(SharedRecord),
    Corrupt(Box<Problem>),
    NewerFormat(DecodeError),
}

impl DecodedInstance {
    pub fn of(entry: &Entry, share: impl Fn(TaskRecord) -> SharedRecord) -> Self {
        let read = if entry.is_marker() {
            entry.decode_marker().map(|it| Content::Marker(it.into()))
        } else {
            let record = entry.record().transpose();
            record.map(|it| {
                it.map_or(Content::Nothing, |it| {
                    Content::Record(share(it).with_traffic(entry.traffic().as_ref()))
                })
            })
        };
        let content = read.unwrap_or_else(|cause| match cause {
            DecodeError::NewerFormat(_) => Content::NewerFormat(cause),
            DecodeError::Corrupt(_) => Content::Corrupt(entry.problem(&cause).into()),
        });
        Self { id: entry.id.clone(), site: entry.site.clone(), content }
    }
}

/// Decodes an instance only when its content is new.
///
/// Content is known by a 64-bit hash under a random key. Attributes get a quick hash and the id a
/// strong one, so nobody can aim for a collision with another's instance.
/// Cloud Map's `InstancesRevision` will not do: AWS does not say that a rewrite moves it.
#[derive(Default)]
pub(crate) struct DecodeCache {
    key: RandomState,
    quick_key: foldhash::quality::RandomState,
    by_content: Mutex<HashMap<u64, Arc<DecodedInstance>>>,
    /// The record that holds the labels for all with one label key.
    labelled: Mutex<HashMap<u64, Weak<TaskRecord>>>,
}

impl DecodeCache {
    pub fn decode(&self, site: &Site, found: Discovered) -> Arc<DecodedInstance> {
        let hash = self.key.hash_one((site, found.id(), self.quick_key.hash_one(found.content())));
        let decode =
            || Arc::new(DecodedInstance::of(&Entry::new(site, found), |it| self.share(it)));
        self.by_content.lock().entry(hash).or_insert_with(decode).clone()
    }

    fn share(&self, record: TaskRecord) -> SharedRecord {
        let mut all = self.labelled.lock();
        let labelled = all.entry(self.key.hash_one(record.label_key())).or_default();
        if let Some(labelled) = labelled.upgrade() {
            return SharedRecord::new(record, labelled);
        }
        let record = Arc::new(record);
        *labelled = Arc::downgrade(&record);
        record.into()
    }

    /// Forgets every instance that no caller holds.
    pub fn evict_unused(&self) {
        self.by_content.lock().retain(|_, decoded| Arc::strong_count(decoded) > 1);
        self.labelled.lock().retain(|_, record| record.strong_count() > 0);
    }
}
