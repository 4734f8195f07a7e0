//! The weights of each service, and whether they can be followed.

use std::collections::BTreeMap;

use model::{Owner, Records, Traffic};

/// One service's shares.
pub(crate) struct Shares<'a> {
    pub traffic: &'a Traffic,
    /// Whether a deployment with a share has a ready task, whatever the filters keep.
    pub has_ready_task: bool,
}

pub(crate) fn of(records: &Records) -> BTreeMap<&Owner, Shares<'_>> {
    let all = records.traffic.iter();
    let mut all: BTreeMap<_, _> =
        all.map(|(owner, traffic)| (owner, Shares { traffic, has_ready_task: false })).collect();
    if !all.is_empty() {
        for task in records.iter() {
            let Some(shares) = all.get_mut(&task.owner()) else { continue };
            shares.has_ready_task |= shares.traffic.admits(task) && task.has_ready_container();
        }
    }
    all
}
