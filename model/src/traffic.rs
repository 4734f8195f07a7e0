//! How ECS shares a service's production traffic among its deployments.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// One reading of a service's shares. It is stored beside the records of the service's tasks, and
/// the latest holds for all of them.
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
    /// The last deployment that was seen to wait for its first share, while the shares were these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
}

impl Traffic {
    /// All of the traffic.
    pub const WHOLE: u16 = 1000;

    /// The share of a deployment; `None` if the service has no shares.
    pub fn share_of(&self, deployment: Option<&str>) -> Option<u16> {
        let share = deployment.and_then(|id| self.shares.get(id));
        (!self.shares.is_empty()).then(|| share.copied().unwrap_or_default())
    }

    /// Whether it says no more than the absence of a reading does.
    pub fn is_rolling(&self) -> bool {
        self.agrees_with(&Self::default())
    }

    /// Whether both say the same, whenever they were read.
    pub fn agrees_with(&self, other: &Self) -> bool {
        (&self.shares, self.is_open, &self.stage, &self.doubt, &self.waiting)
            == (&other.shares, other.is_open, &other.stage, &other.doubt, &other.waiting)
    }

    /// The latest of `readings`. The shares break a tie, so that their order does not matter.
    pub fn latest<'a>(readings: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        readings.into_iter().max_by_key(|it| (it.read_at, &it.shares))
    }
}
