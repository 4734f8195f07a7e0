//! How ECS splits a service's production traffic among its deployments.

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
    /// Each deployment's weight in thousandths, by the `startedBy` of its tasks. A deployment that
    /// is not listed gets no traffic. If the map is empty, as in a rolling deploy, all ready tasks
    /// get traffic.
    #[serde(rename = "shares")]
    pub weights: BTreeMap<String, u16>,
    /// Whether the deployment is still open, so that the weights may change.
    pub is_open: bool,
    /// The open deployment's stage, or else its status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// Why the weights may differ from ECS's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<String>,
    /// The last new deployment that ECS was seen to give no traffic while these weights applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// During the rollback of a rolling deploy: the older deployment that is PRIMARY again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored: Option<String>,
}

impl Traffic {
    /// All of the traffic.
    pub const WHOLE: u16 = 1000;

    /// The weight of a deployment; `None` if the service has no weights.
    pub fn weight_of(&self, deployment: Option<&str>) -> Option<u16> {
        let weight = deployment.and_then(|id| self.weights.get(id));
        (!self.weights.is_empty()).then(|| weight.copied().unwrap_or_default())
    }

    /// Whether `task` may get requests by these weights.
    pub fn admits(&self, task: &TaskRecord) -> bool {
        self.weight_of(task.deployment_id()) != Some(0)
    }

    /// Whether this is a plain rolling deploy: no weights, and nothing else worth storing.
    pub fn is_rolling(&self) -> bool {
        self.agrees_with(&Self::default())
    }

    /// Whether both say the same, whenever they were read.
    pub fn agrees_with(&self, other: &Self) -> bool {
        *self == Self { read_at: self.read_at, ..other.clone() }
    }

    /// The most recently read of `candidates`. The weights break a tie, so that the order of the
    /// candidates does not matter.
    pub fn latest<'a>(candidates: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        candidates.into_iter().max_by_key(|it| (it.read_at, &it.weights))
    }
}
