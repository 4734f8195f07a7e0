//! The weights of each service, and whether they can be followed.

use std::collections::BTreeMap;

use model::{Owner, Records, Traffic};

/// One service's weights.
pub(crate) struct Weights<'a> {
    pub traffic: &'a Traffic,
    /// Whether a deployment with a weight has a ready task. The URL's filters do not affect this.
    pub has_ready_task: bool,
}

pub(crate) fn of(records: &Records) -> BTreeMap<&Owner, Weights<'_>> {
    let all = records.traffic.iter();
    let mut all: BTreeMap<_, _> =
        all.map(|(owner, traffic)| (owner, Weights { traffic, has_ready_task: false })).collect();
    if !all.is_empty() {
        for task in records.iter() {
            let Some(weights) = all.get_mut(&task.owner()) else { continue };
            weights.has_ready_task |= weights.traffic.admits(task) && task.has_ready_container();
        }
    }
    all
}
