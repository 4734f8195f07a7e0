//! Decoded instances, cached: from one poll to the next, few instances change.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};

use model::codec::DecodeError;
use model::{Labels, Problem, ServiceRecord, TaskRecord, Traffic};
use parking_lot::Mutex;

use super::marker::Marker;
use super::placement::{CloudMapService, Entry};
use crate::aws::cloud_map::Discovered;

/// One instance, without its attributes.
pub(crate) struct DecodedInstance {
    pub id: String,
    pub cloud_map_service: CloudMapService,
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
            entry.record().transpose().map(|record| match record {
                Some(record) => {
                    Content::Record(share_labels(record).into(), entry.traffic().map(Box::new))
                }
                None => Content::Nothing,
            })
        };
        let content = read.unwrap_or_else(|cause| match cause {
            DecodeError::NewerFormat(_) => Content::NewerFormat(cause),
            DecodeError::Corrupt(_) => Content::Corrupt(entry.problem(&cause).into()),
        });
        Self { id: entry.id.clone(), cloud_map_service: entry.cloud_map_service.clone(), content }
    }
}

/// Decodes an instance only when its content is new, and keeps one copy of equal labels. The cache
/// never changes a result. After [`Self::evict_unused`] it holds only what a caller holds too.
///
/// Content is identified by a 64-bit hash under a random key. The attributes get a quick hash and
/// the id a strong one, so nobody can craft a collision with someone else's instance. Cloud Map's
/// `InstancesRevision` cannot replace the hash: AWS does not say that a rewrite changes it.
#[derive(Default)]
pub(crate) struct DecodeCache {
    key: RandomState,
    quick_key: foldhash::quality::RandomState,
    by_content: Mutex<HashMap<u64, Arc<DecodedInstance>>>,
    /// The one copy of each set of labels, by its hash.
    labels: Mutex<HashMap<u64, Weak<Labels>>>,
}

impl DecodeCache {
    pub fn decode(
        &self,
        cloud_map_service: &CloudMapService,
        found: Discovered,
    ) -> Arc<DecodedInstance> {
        let hash = self.key.hash_one((
            cloud_map_service,
            found.id(),
            self.quick_key.hash_one(found.content()),
        ));
        let decode = || {
            Arc::new(DecodedInstance::of(&Entry::new(cloud_map_service, found), |it| {
                self.share_labels(it)
            }))
        };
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
