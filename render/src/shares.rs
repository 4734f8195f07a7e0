//! The reading of each service's shares that holds: the latest beside any of its records.

use std::collections::BTreeMap;

use model::{Owner, RecordRef, Traffic};

/// One service's shares.
pub(crate) struct Shares<'a> {
    pub traffic: &'a Traffic,
    /// Whether a deployment with a share has a ready task, whatever the filters keep.
    pub has_ready_task: bool,
}

pub(crate) fn latest<'a>(records: &[RecordRef<'a>]) -> BTreeMap<Owner, Shares<'a>> {
    let mut all = BTreeMap::<_, Shares>::new();
    for (task, traffic) in records.iter().filter_map(|it| Some((it.task, it.traffic?))) {
        let shares = all.entry(task.owner()).or_insert(Shares { traffic, has_ready_task: false });
        shares.traffic = Traffic::latest([shares.traffic, traffic]).unwrap_or(traffic);
    }
    if !all.is_empty() {
        for RecordRef { task, .. } in records {
            let Some(shares) = all.get_mut(&task.owner()) else { continue };
            shares.has_ready_task |= shares.traffic.share_of(task.deployment_id()) != Some(0)
                && task.containers.iter().any(|container| task.is_ready(container));
        }
    }
    all
}
