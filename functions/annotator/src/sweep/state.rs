//! All that a sweep carries from one invocation to the next.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shared::{Layout, PreviousLayout};

use super::failures::Failures;
use crate::reconcile::Key;

/// A sweep's message. The default is a sweep that has not started. A continuation from an earlier
/// release is read as the default too, and so starts over.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sweep {
    /// How many sweeps before it ended without a marker.
    pub(super) restarts: u8,
    pub(super) progress: Option<Progress>,
}

/// A sweep under way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The layout that it started under.
    pub layout: Layout,
    pub started_at: Timestamp,
    /// What was served before this layout's first marker.
    pub previous: Option<PreviousLayout>,
    pub cursor: Cursor,
    /// How often in a row the page at the cursor has been tried in vain.
    pub attempts: u8,
    /// How many running tasks ECS has listed.
    pub listed: u32,
    /// The names of the clusters that it has listed to the end.
    pub swept_clusters: BTreeSet<String>,
    pub failures: Failures,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Cursor {
    /// At the keys that have a record, in their order.
    Stored {
        after: Option<Key>,
    },
    /// At the tasks that ECS lists, in the order of their clusters' names, from this one on.
    Listed {
        cluster: String,
        token: Option<String>,
    },
    Marker,
}

impl Sweep {
    /// Whether both continue the same sweep, as they do when SQS delivers a message twice.
    pub(crate) fn is_copy_of(&self, other: &Self) -> bool {
        let identity = |it: &Self| Some((it.progress.as_ref()?.started_at, it.restarts));
        identity(self).is_some() && identity(self) == identity(other)
    }
}
