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
mod shape;
mod shard;
mod size;

use model::{Rendered, TaskId, TaskRecord};

use self::scrape::{Scrape, Scraped};
use self::size::OwnerTargets;
use crate::filter::{Filter, Replicas, Selection};
use crate::notices::Notices;

pub use self::endpoint::Target;
pub use self::labels::TargetLabels;
pub use self::scrape::TargetGroup;
pub use self::shape::Shape;
pub use self::shard::Shard;

/// Target groups for the live containers, and what had to be left out.
pub fn target_groups(records: &[&TaskRecord], filter: &Filter) -> Rendered<Vec<TargetGroup>> {
    let mut notices = Notices::default();
    let selection = filter.apply(records.iter().copied());
    let document = build(&selection, &Shape::default(), None, Some(&mut notices));
    Rendered { document, problems: notices.problems.expand() }
}

/// The target groups for `selection`, for a server that can send `limit` bytes.
pub fn build(
    selection: &Selection,
    shape: &Shape,
    limit: Option<usize>,
    notices: Option<&mut Notices>,
) -> Vec<TargetGroup> {
    let groups = by_task(selection, shape, limit, notices, |it| it.group);
    groups.into_iter().map(|(_, group)| group).collect()
}

/// What `keep` makes of each target, by task.
pub(crate) fn by_task<'a, T>(
    selection: &'a Selection,
    shape: &Shape,
    limit: Option<usize>,
    mut notices: Option<&mut Notices>,
    keep: fn(Scraped) -> T,
) -> Vec<(&'a TaskId, T)> {
    let by_owner = selection.revisions.chunk_by(|a, b| a.labelled.owner() == b.labelled.owner());
    let mut owners: Vec<_> = by_owner
        .map(|revisions| of_owner(revisions, shape, limit, notices.as_deref_mut(), keep))
        .collect();
    if let Some(limit) = limit {
        size::fit(&mut owners, limit, notices);
    }
    let mut targets: Vec<_> = owners.into_iter().flat_map(|owner| owner.targets).collect();
    targets.sort_by_key(|(task, _)| *task);
    targets
}

fn of_owner<'a, T>(
    revisions: &'a [Replicas<'a>],
    shape: &Shape,
    limit: Option<usize>,
    mut notices: Option<&mut Notices>,
    keep: fn(Scraped) -> T,
) -> OwnerTargets<'a, T> {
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
                let mut problems = Vec::new();
                match scrape.targets(task, container, shape, &mut problems) {
                    Ok(targets) => targets.into_iter().for_each(|it| owner.add(&task.id, it, keep)),
                    Err(problem) => problems.push(problem),
                }
                if let Some(notices) = &mut notices {
                    let own = problems.into_iter().map(|it| it.of_container(task, container));
                    notices.problems.extend(own);
                }
            }
        }
    }
    owner
}
