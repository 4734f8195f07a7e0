//! A long first sweep writes with both workers, each at its own pace. Nothing is served yet, so no
//! stop is waiting for them.
//!
//! Each goes through the listing and records half of the tasks, without waiting for a write to show.
//! Then the sweep starts again, and finds little left to do. So a half that fails or is lost costs
//! only time.

use std::collections::BTreeSet;
use std::time::Duration;

use model::{ClusterArn, TaskId};
use tokio::time::Instant;

use super::pass::Pass;
use super::state::{Half, Phase, Sweep};
use crate::ecs::{Ecs, TASKS_PER_CALL, Task};
use crate::reconcile::Batch;

/// Two halves that are queued at the same moment reach one worker, in one batch.
pub(super) const APART: Duration = Duration::from_secs(1);
/// A service is large if it has this many tasks on one page.
const LARGE: usize = 6;

/// Splits a first sweep that has spent its turn on writing. Returns the helper, with the other half.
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
    let [cluster, next_cluster] = pass.clusters_from(&half.cluster).await?;
    let cluster = cluster?;
    let token = half.token.filter(|_| cluster == half.cluster);
    let page = pass.reconciler.ecs.list_tasks(&cluster, None, token).await;
    let page = page.ok().flatten().unwrap_or_default();

    let own = own_tasks(&pass.reconciler.ecs, &cluster, &page.tasks, half.is_helper).await;
    let mut requests = pass.unrecorded(&page.tasks);
    requests.retain(|it| own.contains(&it.task));
    let batch = Batch { index: &pass.index, writes: true, deadline };
    let outcomes = pass.reconciler.reconcile(requests, batch).await;
    let failed = outcomes.iter().filter(|it| it.failure.is_some()).count();
    // What keeps failing is for the sweep itself, which waits and reports.
    match page.next.filter(|_| 2 * failed <= outcomes.len()) {
        Some(token) => Some(Half { cluster, token: Some(token), ..half }),
        None => Some(Half { cluster: next_cluster?, token: None, ..half }),
    }
}

/// One worker's tasks of a page. Reading a definition takes longer than writing a record, so a small
/// service goes to one worker, whole. A large one is shared out, to keep the halves even.
async fn own_tasks(
    ecs: &Ecs,
    cluster: &str,
    page: &[(ClusterArn, TaskId)],
    is_helper: bool,
) -> BTreeSet<TaskId> {
    let ids = Vec::from_iter(page.iter().map(|(_, id)| id));
    if ids.is_empty() {
        return BTreeSet::new();
    }
    let tasks = ecs.describe_tasks(cluster, &ids, false).await.unwrap_or_default();
    let is_own = |task: &&Task| {
        let is_large = tasks.iter().filter(|it| it.group == task.group).count() >= LARGE;
        let key = if is_large { task.id.as_str() } else { &task.group };
        (key.bytes().fold(0, u8::wrapping_add) % 2 == 1) == is_helper
    };
    tasks.iter().filter(is_own).map(|task| task.id.clone()).collect()
}
