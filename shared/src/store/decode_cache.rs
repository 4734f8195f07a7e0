//! Decoded instances, cached: from one poll to the next, few instances change.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};

use model::codec::DecodeError;
use model::{Labels, Problem, ServiceRecord, TaskRecord, Traffic};
use parking_lot::Mutex;

use super::marker::Marker;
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
    Marker(Box<Marker>),
    Service(Box<ServiceRecord>),
    /// With the weights of its service, if an earlier release stored them beside it.
    Record(Arc<TaskRecord>, Option<Box<Traffic>>),
    Corrupt(Box<Problem>),
    NewerFormat(DecodeError),
}

impl DecodedInstance {
    fn of(entry: &Entry, share_labels: impl Fn(TaskRecord) -> TaskRecord) -> Self {
        let read = if entry.is_marker() {
            Marker::decode(&entry.instance.attributes).map(|it| Content::Marker(it.into()))
        } else if let Some(record) = entry.service_record() {
            record.map(|it| Content::Service(it.into()))
        } else {
            let record = entry.record().transpose();
            record.map(|it| {
                it.map_or(Content::Nothing, |it| {
                    Content::Record(share_labels(it).into(), entry.traffic().map(Box::new))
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
    /// The one copy of each set of labels, by its hash.
    labels: Mutex<HashMap<u64, Weak<Labels>>>,
}

impl DecodeCache {
    pub fn decode(&self, site: &Site, found: Discovered) -> Arc<DecodedInstance> {
        let hash = self.key.hash_one((site, found.id(), self.quick_key.hash_one(found.content())));
        let decode =
            || Arc::new(DecodedInstance::of(&Entry::new(site, found), |it| self.share_labels(it)));
        self.by_content.lock().entry(hash).or_insert_with(decode).clone()
    }

    fn share_labels(&self, mut record: TaskRecord) -> TaskRecord {
        let mut all = self.labels.lock();
        for container in &mut record.containers {
            let known = all.entry(self.key.hash_one(&container.labels)).or_default();
            match known.upgrade() {
                Some(labels) => container.labels = labels,
                None => *known = Arc::downgrade(&container.labels),
            }
        }
        record
    }

    /// Forgets every instance that no caller holds.
    pub fn evict_unused(&self) {
        self.by_content.lock().retain(|_, decoded| Arc::strong_count(decoded) > 1);
        self.labels.lock().retain(|_, labels| labels.strong_count() > 0);
    }
}
