//! A reason to look at one task. Its whole state travels in its message.

use std::time::Duration;

use jiff::Timestamp;
use model::{ClusterArn, Owner, TaskId, TaskRecord, Traffic};
use serde::{Deserialize, Serialize};
use shared::placement::Site;

use crate::ecs::YOUTH;

/// How long a chain of looks waits for a health check, for ECS's own instance, or for room.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10 * 60);

/// Names a request within a batch. A stop is kept apart from other requests for its task: it needs
/// no ECS call, and they may.
pub(crate) type RequestKey = (TaskId, bool);

/// A reason to look at one task. Messages outlive a release, so new fields need defaults.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub(crate) cluster: ClusterArn,
    pub(crate) task: TaskId,
    /// When ECS created the task, or else when we first heard of it.
    pub(crate) created_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) group: Option<String>,
    /// A reply with a lower version is stale.
    #[serde(default)]
    pub(crate) version: u64,
    /// A stop is final, so this look needs no ECS call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) stopped: bool,
    /// Until when this look's successors wait for the task to become ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) wait_until: Option<Timestamp>,
    /// Whether the one late look for tags is still owed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) tags_due: bool,
    /// The instances that this look is to check, having been queued before a change to them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) follows: Vec<Followed>,
    #[serde(default)]
    pub(crate) spent: Spent,
    /// If set, this is a look at the open deployment of the task's service instead. An earlier
    /// release takes it for a look at the task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) watch: Option<Watch>,
    /// It tells the copies of a look apart, if several messages have one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) due_at: Option<Timestamp>,
    #[serde(skip)]
    pub(crate) origin: Origin,
    /// Whether the task's record is to hold the latest reading of its service's shares.
    #[serde(skip)]
    pub(crate) carries_traffic: bool,
}

/// The state of a chain of looks at an open deployment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Watch {
    /// It tells a chain's next look from that of another chain for the service.
    pub queued_at: Timestamp,
    /// The reading that Cloud Map was last seen to agree with.
    pub shown: Option<Traffic>,
    /// The last reading that was no guess.
    pub last_known: Option<Traffic>,
    /// The looks in a row that found the deployment closed, or could not read it.
    pub spent: u8,
    /// Whether the previous look found it closed, and nothing left to write.
    pub is_last: bool,
}

/// A change that was about to be made when the look was queued.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Followed {
    pub site: Site,
    /// The digest of the write, until it is seen. None for a removal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<u32>,
}

/// What the chain has used of each allowance. They are why every chain ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Spent {
    /// Looks that made a change.
    pub changes: u8,
    /// Later looks that found nothing to change, and could not yet be sure.
    pub rechecks: u8,
    /// Stale replies from ECS.
    pub stale: u8,
    /// Quick retries of a refused write.
    pub retries: u8,
}

/// Who asked for the look.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// ECS.
    Event,
    /// An earlier look.
    #[default]
    Queue,
    /// The sweep, which tries again by itself.
    Sweep,
    /// An event for another task of the service. Nothing depends on it.
    Sibling,
    /// ECS has launched the task, which is only a cue to look at its siblings.
    Launch,
}

impl Request {
    pub(crate) fn new(
        cluster: ClusterArn,
        task: TaskId,
        created_at: Timestamp,
        origin: Origin,
    ) -> Self {
        Self {
            cluster,
            task,
            created_at,
            group: None,
            version: 0,
            stopped: false,
            wait_until: None,
            tags_due: false,
            follows: Vec::new(),
            spent: Spent::default(),
            watch: None,
            due_at: None,
            origin,
            carries_traffic: false,
        }
    }

    pub(crate) fn for_record(record: &TaskRecord, origin: Origin) -> Self {
        Self {
            group: Some(record.group.clone()),
            version: record.version,
            ..Self::new(record.cluster.clone(), record.id.clone(), record.created_at, origin)
        }
    }

    pub(crate) fn key(&self) -> RequestKey {
        (self.task.clone(), self.stopped)
    }

    pub(crate) fn owner(&self) -> Owner {
        Owner::new(&self.cluster, self.group.as_deref().unwrap_or_default())
    }

    /// Its owner, if that is known to be a service.
    pub(crate) fn service(&self) -> Option<Owner> {
        Some(self.owner()).filter(|owner| owner.service().is_some())
    }

    pub(crate) fn is_young(&self, now: Timestamp) -> bool {
        now.duration_since(self.created_at) < YOUTH
    }

    /// Takes on the duties of another request for the same task, so that one look does for both.
    pub(crate) fn absorb(&mut self, other: Self) {
        self.created_at = self.created_at.min(other.created_at);
        self.group = self.group.take().or(other.group);
        self.version = self.version.max(other.version);
        self.wait_until = self.wait_until.max(other.wait_until);
        self.tags_due |= other.tags_due;
        self.spent = self.spent.min(other.spent);
        self.origin = self.origin.min(other.origin);
        for followed in other.follows {
            if !self.follows.contains(&followed) {
                self.follows.push(followed);
            }
        }
    }
}
