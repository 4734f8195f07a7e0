//! A reason to reconcile one key. Its whole state travels in its message.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use model::{ClusterArn, Owner, TaskId, TaskRecord, Traffic};
use serde::{Deserialize, Serialize};
use shared::placement::Site;

use crate::timing::{READY_TIMEOUT, after};

/// What one reconcile is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Key {
    pub cluster: ClusterArn,
    #[serde(flatten)]
    subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Subject {
    Service(String),
    /// A task that has no service.
    Task(TaskId),
}

impl Key {
    /// The key of a task in ECS's task group `group`.
    pub fn new(cluster: &ClusterArn, group: &str, task: &TaskId) -> Self {
        let subject = match Owner::service_in(group) {
            Some(name) => Subject::Service(name.to_owned()),
            None => Subject::Task(task.clone()),
        };
        Self { cluster: cluster.clone(), subject }
    }

    pub fn of_record(record: &TaskRecord) -> Self {
        Self::new(&record.cluster, &record.group, &record.id)
    }

    pub fn of_service(service: &Owner) -> Self {
        Self { cluster: service.cluster.clone(), subject: Subject::Service(service.name().into()) }
    }

    pub fn service_name(&self) -> Option<&str> {
        match &self.subject {
            Subject::Service(name) => Some(name),
            Subject::Task(_) => None,
        }
    }

    pub fn service(&self) -> Option<Owner> {
        self.service_name().map(|name| Owner::of_service(&self.cluster, name))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subject {
            Subject::Service(name) => write!(f, "{}/{name}", self.cluster.name()),
            Subject::Task(id) => write!(f, "{}/{id}", self.cluster.name()),
        }
    }
}

/// A reason to reconcile one key. Messages outlive a release, so new fields need defaults.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Request {
    pub key: Key,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hints: BTreeMap<TaskId, Hint>,
    /// Whether to compare the whole service with ECS, even if no hint calls for that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compares_all: bool,
    /// The last change to the service's record, until it has been rechecked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_write: Option<Write>,
    /// The weights that the service's record should hold. A stale read of it may show older ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weights: Option<Traffic>,
    /// How many reconciles in a row have left something to try again.
    #[serde(default)]
    pub attempt: u8,
    /// When the chain stops waiting. It is copied, and never extended.
    pub until: Timestamp,
    /// When its message is due, by the clock of the worker that queued it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due_at: Option<Timestamp>,
}

/// A task that a reconcile should not overlook.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Hint {
    /// A reply with a lower version is stale.
    pub version: u64,
    /// When ECS created the task, or else when we first heard of it.
    pub created_at: Timestamp,
    /// A stop is final, so acting on it needs no ECS call.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
    /// Whether ECS need not be asked before `recheck_at`, as long as the writes show.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_settled: bool,
    /// The hint is kept until a reconcile at or after this time finds nothing to change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recheck_at: Option<Timestamp>,
    /// Oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<Write>,
}

/// A change to an instance that was about to be made when the request was queued.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Write {
    pub site: Site,
    /// That of the new attributes. A removal has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<u32>,
    pub at: Timestamp,
    /// Whether a read has shown it. Until then it may have been refused, or still be under way.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_seen: bool,
}

impl Request {
    /// A request to compare all that is stored for `key`.
    pub fn for_all(key: Key, now: Timestamp) -> Self {
        Self {
            key,
            hints: BTreeMap::new(),
            compares_all: true,
            service_write: None,
            weights: None,
            attempt: 0,
            until: after(now, READY_TIMEOUT),
            due_at: None,
        }
    }

    pub fn for_task(key: Key, task: TaskId, hint: Hint, now: Timestamp) -> Self {
        Self { hints: [(task, hint)].into(), compares_all: false, ..Self::for_all(key, now) }
    }

    pub fn has_stop(&self) -> bool {
        self.hints.values().any(|hint| hint.stopped)
    }

    /// Takes on the duties of another request for the same key, so that one reconcile does for both.
    pub fn merge(&mut self, other: Self) {
        for (task, hint) in other.hints {
            match self.hints.get_mut(&task) {
                Some(own) => own.merge(hint),
                None => {
                    self.hints.insert(task, hint);
                }
            }
        }
        self.compares_all |= other.compares_all;
        let written_at = |write: &Option<Write>| write.as_ref().map(|it| it.at);
        if written_at(&other.service_write) > written_at(&self.service_write) {
            self.service_write = other.service_write;
        }
        self.weights = Traffic::latest(other.weights.iter().chain(&self.weights)).cloned();
        self.attempt = self.attempt.min(other.attempt);
        self.until = self.until.max(other.until);
    }

    /// Whether it has all the duties of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        let mut merged = self.clone();
        merged.merge(Self { attempt: self.attempt, ..other.clone() });
        merged == *self
    }
}

impl Hint {
    pub fn new(version: u64, created_at: Timestamp) -> Self {
        Self { version, created_at, ..Self::default() }
    }

    pub fn has_written_to(&self, site: &Site) -> bool {
        self.writes.iter().any(|write| write.site == *site)
    }

    pub fn is_recheck_due(&self, now: Timestamp) -> bool {
        self.recheck_at.is_some_and(|at| at <= now)
    }

    /// Notes a write. It takes the place of an equal one.
    pub fn add_write(&mut self, write: Write) {
        let is_equal = |it: &Write| it.site == write.site && it.digest == write.digest;
        if !self
            .writes
            .iter()
            .any(|it| is_equal(it) && (it.at, !it.is_seen) >= (write.at, !write.is_seen))
        {
            self.writes.retain(|it| !is_equal(it));
            self.writes.push(write);
            self.writes.sort_by_key(|it| it.at);
        }
    }

    fn merge(&mut self, other: Self) {
        self.version = self.version.max(other.version);
        self.created_at = self.created_at.min(other.created_at);
        self.stopped |= other.stopped;
        self.is_settled &= other.is_settled;
        self.recheck_at = self.recheck_at.max(other.recheck_at);
        for write in other.writes {
            self.add_write(write);
        }
    }
}
