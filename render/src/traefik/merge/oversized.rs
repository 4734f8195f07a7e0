//! Closes the routers of oversized services, before any of their servers is written.

use super::exposed::Readiness;
use super::revision::RevisionContainer;
use crate::notices::Notices;
use crate::size::{self, Cut, Cuts, FAIR_BYTES_PER_TASK, Limit, Oversized, Size};

const OUTCOME: &str =
    "its routers answer 503: declare fewer Traefik services, or shorten the labels";

/// Each owner's revisions must be next to each other in `revisions`.
pub(crate) fn cut(
    revisions: &mut [RevisionContainer],
    limit: Limit,
    mut notices: Option<&mut Notices>,
) {
    let mut others = Size::default();
    let mut owners = Vec::new();
    let mut sizes = Vec::new();
    for of_owner in revisions.chunk_by_mut(|a, b| a.owner == b.owner) {
        let whole: Size = of_owner.iter().map(|revision| revision.size).sum();
        let by_replicas = of_owner.chunk_by(|a, b| std::ptr::eq(a.replicas, b.replicas));
        let tasks: usize = by_replicas.map(|containers| containers[0].replicas.tasks.len()).sum();
        let fair_bytes = tasks * FAIR_BYTES_PER_TASK;
        if whole.bytes > fair_bytes {
            owners.push(of_owner);
            sizes.push(Oversized { whole, trimmed: whole, fair_bytes });
        } else {
            others += whole;
        }
    }

    let cuts = Cuts::choose(others, &sizes, limit);
    let problem = cuts.problem("/traefik", OUTCOME);
    for (of_owner, cut) in owners.into_iter().zip(&cuts.by_service) {
        if *cut != Cut::All {
            continue;
        }
        for revision in of_owner {
            revision.is_cut = true;
            revision.readiness = revision.readiness.min(Readiness::Live);
            if let Some(notices) = &mut notices {
                size::report(&problem, revision.replicas, &mut notices.problems);
            }
        }
    }
}
