//! `/prometheus`: http_sd target groups from records. No I/O.
//!
//! Prometheus rejects the whole answer over one invalid label name, and drops a target without a
//! trace over a bad duration, so both are checked here.

mod conventions;
mod duration;
mod endpoint;
mod keys;
mod labels;
mod scrape;
mod shard;
mod size;

use shared::Rendered;
use shared::record::TaskRecord;

pub use self::labels::TargetLabels;
use self::scrape::Scrape;
pub use self::scrape::TargetGroup;
pub use self::shard::Shard;
use self::size::OwnerTargets;
use crate::Filter;
use crate::filter::{Replicas, Selection};
use crate::notices::Notices;

/// Target groups for the live containers, and what had to be left out.
pub fn target_groups(records: &[&TaskRecord], filter: &Filter) -> Rendered<Vec<TargetGroup>> {
    let (document, notices) = review(records, filter);
    Rendered { document, problems: notices.problems.expand() }
}

/// The same, with the warnings.
pub fn review(records: &[&TaskRecord], filter: &Filter) -> (Vec<TargetGroup>, Notices) {
    let mut notices = Notices::default();
    (build(&filter.apply(records.iter().copied()), None, Some(&mut notices)), notices)
}

/// The target groups by task, for a server that can send `limit` bytes.
pub(crate) fn build(
    selection: &Selection,
    limit: Option<usize>,
    mut notices: Option<&mut Notices>,
) -> Vec<TargetGroup> {
    let by_owner = selection.revisions.chunk_by(|a, b| a.labelled.has_owner_of(b.labelled));
    let mut owners: Vec<_> =
        by_owner.map(|revisions| of_owner(revisions, limit, notices.as_deref_mut())).collect();
    if let Some(limit) = limit {
        size::fit(&mut owners, limit, notices);
    }
    let mut groups: Vec<_> = owners.into_iter().flat_map(|owner| owner.groups).collect();
    groups.sort_by_key(|(task, _)| *task);
    groups.into_iter().map(|(_, group)| group).collect()
}

fn of_owner<'a>(
    revisions: &'a [Replicas<'a>],
    limit: Option<usize>,
    mut notices: Option<&mut Notices>,
) -> OwnerTargets<'a> {
    let mut owner = OwnerTargets::new(revisions, limit);
    for replicas in revisions {
        for &index in &replicas.containers {
            let scrape = Scrape::of(&replicas.labelled.containers[index]);
            if let Some(notices) = &mut notices {
                scrape.report(replicas, index, notices);
            }
            for (task, container) in replicas.live(index) {
                if owner.can_never_fit() {
                    break;
                }
                let Rendered { document, problems } = scrape.targets(task, container);
                owner.add(&task.id, document);
                if let Some(notices) = &mut notices {
                    let own = problems.into_iter().map(|it| it.of_container(task, container));
                    notices.problems.extend(own);
                }
            }
        }
    }
    owner
}
