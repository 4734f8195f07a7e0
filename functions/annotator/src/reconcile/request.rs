//! Requests. All of a request's state is in its queue message, so any worker can take it.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use model::{ClusterArn, Owner, TaskId, TaskRecord, Traffic};
use serde::{Deserialize, Serialize};
use shared::placement::CloudMapService;

use crate::timing::{READY_TIMEOUT, after};

/// What one reconcile is about: an ECS service, or a task that has no service.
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

/// A request to reconcile one key. A queued message can outlive an upgrade, so new fields need
/// defaults.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Request {
    pub key: Key,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hints: BTreeMap<TaskId, Hint>,
    /// Whether to compare the whole service with ECS, even if no hint requires it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compares_all: bool,
    /// The last write to the service record. It is kept until it is visible and has been rechecked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_write: Option<Write>,
    /// The weights that the service record should hold. They travel with the request because a
    /// stale read of the record may return older ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weights: Option<Traffic>,
    /// How many reconciles in a row have ended with something to retry.
    #[serde(default)]
    pub attempt: u8,
    /// When the chain stops waiting, for example for a health check. Only a new request extends it.
    pub until: Timestamp,
    /// When its message is due, by the clock of the worker that queued it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due_at: Option<Timestamp>,
}

/// A task that the reconcile must check, with what the chain knows about it so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Hint {
    /// The highest version of the task that we have seen. An ECS reply with a lower one is stale.
    pub version: u64,
    /// When ECS created the task, or else when we first heard of it.
    pub created_at: Timestamp,
    /// A stop is final, so acting on it needs no ECS call.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
    /// Whether only the task's writes are left to check. Once they have been seen, ECS is not asked
    /// again before `recheck_at`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_settled: bool,
    /// The hint is kept until a reconcile at or after this time finds nothing to change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recheck_at: Option<Timestamp>,
    /// The chain's writes to the task's instances, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<Write>,
}

/// A planned write, which the requeue checks. It is queued first, so it may never have been made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Write {
    #[serde(rename = "site")]
    pub cloud_map_service: CloudMapService,
    /// The digest of the new attributes, or `None` for a removal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<u32>,
    pub at: Timestamp,
    /// Whether we have stopped waiting for it: it is visible, replaced, timed out or deferred.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_seen: bool,
}

impl Request {
    /// A request to compare all of `key`'s records with ECS.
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

    /// Merges in another request for the same key, so that one reconcile serves both.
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

    /// Whether this request already asks for everything that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let mut merged = self.clone();
        // A chain that only polls a deployment in progress ignores `until`, so do not compare it.
        let is_endless =
            other.hints.is_empty() && other.weights.as_ref().is_some_and(|it| it.is_open);
        let until = if is_endless { self.until } else { other.until };
        merged.merge(Self { attempt: self.attempt, until, ..other.clone() });
        merged == *self
    }
}

impl Hint {
    pub fn new(version: u64, created_at: Timestamp) -> Self {
        Self { version, created_at, ..Self::default() }
    }

    pub fn has_written_to(&self, cloud_map_service: &CloudMapService) -> bool {
        self.writes.iter().any(|write| write.cloud_map_service == *cloud_map_service)
    }

    pub fn has_unseen_write(&self) -> bool {
        self.writes.iter().any(|write| !write.is_seen)
    }

    pub fn is_recheck_due(&self, now: Timestamp) -> bool {
        self.recheck_at.is_some_and(|at| at <= now)
    }

    /// Adds a write. Of two writes of the same attributes to the same Cloud Map service, only the
    /// later is kept, or at equal times the one that has not been seen.
    pub fn add_write(&mut self, write: Write) {
        let is_equal = |it: &Write| {
            it.cloud_map_service == write.cloud_map_service && it.digest == write.digest
        };
        let rank = |write: &Write| (write.at, !write.is_seen);
        let is_superseded =
            self.writes.iter().any(|old| is_equal(old) && rank(old) >= rank(&write));
        if !is_superseded {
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
