//! How ECS shares a service's production traffic among its deployments.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::record::TaskRecord;

/// The weights of a service's deployments, as ECS gave them at one time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    /// When ECS was asked.
    pub read_at: Timestamp,
    /// Thousandths, by the `startedBy` of each deployment's tasks. A deployment that is not named
    /// has none. If none is named, as in a rolling deploy, all ready tasks get traffic.
    pub shares: BTreeMap<String, u16>,
    /// Whether the shares may still move.
    pub is_open: bool,
    /// The open deployment's stage, or else its status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// Why the shares may not be ECS's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<String>,
    /// The last new deployment that was seen to have no share, while the shares were these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// In the rollback of a service that rolls: the older deployment that is PRIMARY again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored: Option<String>,
}

impl Traffic {
    /// All of the traffic.
    pub const WHOLE: u16 = 1000;

    /// The share of a deployment; `None` if the service has no shares.
    pub fn share_of(&self, deployment: Option<&str>) -> Option<u16> {
        let share = deployment.and_then(|id| self.shares.get(id));
        (!self.shares.is_empty()).then(|| share.copied().unwrap_or_default())
    }

    /// Whether `task` may get requests by these weights.
    pub fn admits(&self, task: &TaskRecord) -> bool {
        self.share_of(task.deployment_id()) != Some(0)
    }

    /// Whether it says no more than the absence of a reading does.
    pub fn is_rolling(&self) -> bool {
        self.agrees_with(&Self::default())
    }

    /// Whether both say the same, whenever they were read.
    pub fn agrees_with(&self, other: &Self) -> bool {
        *self == Self { read_at: self.read_at, ..other.clone() }
    }

    /// The latest of `readings`. The shares break a tie, so that their order does not matter.
    pub fn latest<'a>(readings: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        readings.into_iter().max_by_key(|it| (it.read_at, &it.shares))
    }
}
