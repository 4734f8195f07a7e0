//! All that a sweep carries from one invocation to the next.

use std::collections::BTreeSet;

use jiff::Timestamp;
use model::{ClusterArn, Problem, Reason, TaskId};
use serde::{Deserialize, Serialize};
use shared::{Layout, PreviousLayout, SweepSummary};

use crate::failure::{Failure, Kind, Source};
use crate::reconcile::Request;

/// The marker has room for about this many, and the count says how many more there are.
const MAX_FAILURES_KEPT: usize = 50;

/// A sweep under way. The default one has not started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sweep {
    /// The layout that it started under.
    pub(super) layout: Option<Layout>,
    pub(super) phase: Phase,
    /// What it has to write before it goes on with its phase.
    pub(super) half: Option<Half>,
    /// Whether it has had a helper.
    pub(super) was_split: bool,
    /// Tasks that are not yet seen to be right, and have not yet failed.
    pub(super) unsettled: Vec<Request>,
    /// How often the unsettled tasks have been tried again, or the marker has been written.
    pub(super) attempts: u8,
    /// How often in a row the current page has failed as a whole.
    pub(super) page_failures: u8,
    /// How many sweeps before it ended without a marker.
    pub(super) restarts: u8,
    /// How many tasks it gave up on although trying again may cure them.
    pub(super) unanswered: u32,
    /// How many running tasks it failed to record, for whatever reason.
    pub(super) left_out: u32,
    /// Whether IAM refused one of its calls.
    pub(super) was_denied: bool,
    /// The names of the clusters that it gave up on.
    pub(super) failed_clusters: BTreeSet<String>,
    /// Whether it has listed a cluster to the end.
    pub(super) has_swept_a_cluster: bool,
    /// Why the account's clusters could not be listed.
    pub(super) no_cluster_list: Option<String>,
    /// The first failure that a layout's first marker must wait for.
    pub(super) awaited: Option<Problem>,
    pub(super) summary: SweepSummary,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    /// Looking at the recorded tasks, by cluster and id, so that a page is one ECS call.
    Recorded { after: Option<(ClusterArn, TaskId)> },
    /// Listing the clusters, in the order of their names, from this one on.
    Listed { cluster: String, token: Option<String> },
    /// Writing the marker.
    Marking,
}

/// One worker's tasks, and the page of the listing that it has come to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Half {
    /// A helper ends with its half.
    pub is_helper: bool,
    pub cluster: String,
    pub token: Option<String>,
}

impl Default for Phase {
    fn default() -> Self {
        Self::Recorded { after: None }
    }
}

impl Sweep {
    /// The same sweep, back at its beginning.
    pub(super) fn anew(&self, layout: Option<Layout>, started_at: Timestamp) -> Self {
        let mut anew = Self { layout, restarts: self.restarts, ..Self::default() };
        anew.summary.started_at = started_at;
        anew
    }

    /// Whether both continue one sweep, as they do after a message has come twice.
    pub(crate) fn is_copy_of(&self, other: &Self) -> bool {
        let identity = |it: &Self| (it.summary.started_at, it.restarts, it.is_helper());
        self.layout.is_some() && self.layout == other.layout && identity(self) == identity(other)
    }

    pub(super) fn is_helper(&self) -> bool {
        self.half.as_ref().is_some_and(|it| it.is_helper)
    }

    /// Adds a problem to the marker. Clusters come first, and then one problem of each owner, so
    /// that one large service cannot crowd out the others.
    pub(super) fn report(&mut self, problem: Problem) {
        let task = problem.task.as_ref().map(TaskId::as_str);
        tracing::warn!(task, reason = %problem.reason, error = problem.message, "the sweep left something out");
        self.summary.failed += 1;
        let failures = &mut self.summary.failures;
        let is_repeat = failures
            .iter()
            .any(|it| (&it.cluster, &it.service) == (&problem.cluster, &problem.service));
        let after_clusters = failures.iter().take_while(|it| it.service.is_none()).count();
        failures.insert(if is_repeat { failures.len() } else { after_clusters }, problem);
        failures.truncate(MAX_FAILURES_KEPT);
    }

    /// Gives up on a task. `previous` is the layout that this one replaces.
    pub(super) fn fail_task(
        &mut self,
        request: &Request,
        failure: &Failure,
        previous: Option<&PreviousLayout>,
    ) {
        let owner = request.owner();
        let problem = Problem { task: Some(request.task.clone()), ..failure.problem() };
        let was_served = previous.is_some_and(|previous| {
            let is_excused = failure.reason == Reason::NotRegistered
                || (failure.reason == Reason::CatalogFull && previous.was_full)
                || previous.unserved.contains(&owner.to_string())
                || previous.unserved.contains(owner.cluster.name());
            request.created_at < previous.until && !is_excused
        });
        self.left_out += 1;
        self.fail(problem.of_owner(&owner.cluster, &owner.group), failure, was_served);
    }

    /// Gives up on a cluster, by its name or ARN. Its records stay.
    pub(super) fn fail_cluster(
        &mut self,
        cluster: &str,
        failure: &Failure,
        previous: Option<&PreviousLayout>,
    ) {
        let name = ClusterArn::name_in(cluster);
        if self.failed_clusters.insert(name.to_owned()) {
            let message = format!("The cluster {name} is not swept: {}", failure.message);
            let problem = Problem {
                cluster: Some(name.to_owned()),
                ..Problem::new(Reason::ClusterNotSwept, message)
            };
            self.fail(problem, failure, previous.is_some_and(|it| !it.unserved.contains(name)));
        }
    }

    pub(super) fn has_failed_cluster(&self, cluster: &str) -> bool {
        self.failed_clusters.contains(ClusterArn::name_in(cluster))
    }

    fn fail(&mut self, problem: Problem, failure: &Failure, was_served: bool) {
        self.unanswered += u32::from(failure.kind == Kind::Transient);
        self.was_denied |= failure.kind == Kind::Denied;
        if was_served || failure.kind == Kind::Transient || failure.source == Source::Store {
            self.awaited.get_or_insert_with(|| problem.clone());
        }
        self.report(problem);
    }
}
