//! Each owner's targets, and those of all as one list.

use model::TaskId;

use super::scrape::{Scrape, Scraped};
use super::shape::Shape;
use super::size::{self, OwnerTargets};
use crate::filter::Replicas;
use crate::notices::Notices;

/// The targets that the size rule leaves, by task.
pub(super) fn join<'a, T>(
    mut owners: Vec<OwnerTargets<'a, T>>,
    limit: Option<usize>,
    notices: Option<&mut Notices>,
) -> Vec<(&'a TaskId, T)> {
    if let Some(limit) = limit {
        size::fit(&mut owners, limit, notices);
    }
    let mut targets: Vec<_> = owners.into_iter().flat_map(|owner| owner.targets).collect();
    targets.sort_by_key(|(task, _)| *task);
    targets
}

pub(super) fn of_owner<'a, T>(
    revisions: &'a [Replicas<'a>],
    shape: &Shape,
    limit: Option<usize>,
    mut notices: Option<&mut Notices>,
    keep: fn(Scraped) -> T,
) -> OwnerTargets<'a, T> {
    let mut owner = OwnerTargets::new(revisions, limit);
    for replicas in revisions {
        for &index in &replicas.containers {
            let scrape = Scrape::of(&replicas.first().containers[index]);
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
