//! A long first sweep writes with both workers, each at its own pace. Nothing is served yet, so no
//! stop is waiting for them.
//!
//! Each goes through the listing and records half of the tasks, without waiting for a write to show.
//! Then the sweep starts again, and finds little left to do. So a half that fails or is lost costs
//! only time.

use model::TaskId;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::pass::Pass;
use super::state::{Phase, Sweep};
use crate::ecs::TASKS_PER_CALL;
use crate::reconcile::Batch;

/// One worker's tasks, and the page of the listing that it has come to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Half {
    /// A helper ends with its half.
    pub is_helper: bool,
    cluster: String,
    token: Option<String>,
}

/// Gives a first sweep that has spent its turn on writing one half. Returns the helper, with the other.
pub(super) fn split(pass: &mut Pass) -> Option<Sweep> {
    let state = &pass.state;
    let Phase::Listed { cluster, token } = &state.phase else { return None };
    let is_going_well = state.unsettled.is_empty() && state.awaited.is_none();
    if !pass.is_first || state.was_split || !is_going_well || pass.changes.len() < TASKS_PER_CALL {
        return None;
    }
    let [own, helper] = [false, true].map(|is_helper| Sweep {
        half: Some(Half { is_helper, cluster: cluster.clone(), token: token.clone() }),
        was_split: true,
        ..state.anew(state.layout.clone(), state.summary.started_at)
    });
    pass.state = own;
    Some(helper)
}

/// Records the half's tasks of one page, and returns what is left of the half.
pub(super) async fn advance(pass: &mut Pass<'_>, half: Half, deadline: Instant) -> Option<Half> {
    let mut rest = pass.clusters().await?.range(half.cluster.clone()..).cloned();
    let (cluster, next_cluster) = (rest.next()?, rest.next());
    let token = half.token.filter(|_| cluster == half.cluster);
    let page = pass.reconciler.ecs.list_tasks(&cluster, None, token).await;
    let page = page.ok().flatten().unwrap_or_default();

    let mut requests = pass.unrecorded(&page.tasks);
    requests.retain(|it| is_the_helpers(&it.task) == half.is_helper);
    let batch = Batch { index: &pass.index, writes: true, deadline };
    let outcomes = pass.reconciler.reconcile(requests, batch).await;
    let failed = outcomes.iter().filter(|it| it.failure.is_some()).count();
    // What keeps failing is for the sweep itself, which waits and reports.
    match page.next.filter(|_| 2 * failed <= outcomes.len()) {
        Some(token) => Some(Half { cluster, token: Some(token), ..half }),
        None => Some(Half { cluster: next_cluster?, token: None, ..half }),
    }
}

/// By the id, since the two may see different pages.
fn is_the_helpers(task: &TaskId) -> bool {
    task.as_str().bytes().fold(0, u8::wrapping_add) % 2 == 1
}
