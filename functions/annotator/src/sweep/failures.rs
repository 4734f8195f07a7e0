//! A sweep's failures, grouped by cause, and whether they keep it from writing the marker. No I/O.

use std::collections::BTreeSet;

use model::{Problem, Reason};
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Kind, Part};

/// The marker has room for about this many, and its count says how many more there are.
const MAX_EXAMPLES: usize = 30;

/// What is missing from Cloud Map because of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Cost {
    /// The account's clusters could not be listed.
    AllClusters,
    Cluster,
    Task,
    /// Nothing that a first answer must have is missing.
    Nothing,
}

/// The properties of a failure that decide whether the marker is written. There are few distinct
/// causes, however many tasks fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cause {
    pub cost: Cost,
    pub kind: Kind,
    pub part: Part,
    /// Whether the first marker must wait for what failed, even if the failure is permanent.
    pub is_required: bool,
}

impl Cause {
    pub fn new(cost: Cost, failure: &Failure, is_required: bool) -> Self {
        Self { cost, kind: failure.kind, part: failure.part, is_required }
    }

    fn holds_back_first_marker(&self) -> bool {
        let may_be_fixed = self.kind == Kind::Transient || self.part == Part::Store;
        self.cost != Cost::Nothing && (self.is_required || may_be_fixed)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Tally {
    cause: Cause,
    count: u32,
    /// One example of each owner comes first, so that a large service cannot crowd out the others.
    examples: Vec<Problem>,
}

/// A sweep's failures, grouped by cause.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Failures {
    by_cause: Vec<Tally>,
    /// The names of the clusters that it gave up on. Their records stay.
    pub clusters: BTreeSet<String>,
    /// How many tasks of those clusters are listed and have no record.
    pub tasks_of_clusters: u32,
}

impl Failures {
    pub fn add(&mut self, cause: Cause, problem: Problem) {
        let task = problem.task.as_ref().map(|it| it.as_str());
        tracing::warn!(task, reason = %problem.reason, error = problem.message, "the sweep left something out");
        match self.by_cause.iter_mut().find(|it| it.cause == cause) {
            // Count a problem once. The same degraded service can come up on several pages.
            Some(tally) if tally.examples.contains(&problem) => {}
            Some(tally) => {
                tally.count += 1;
                tally.examples.push(problem);
                tally.examples = each_owner_first(std::mem::take(&mut tally.examples));
            }
            None => self.by_cause.push(Tally { cause, count: 1, examples: vec![problem] }),
        }
    }

    /// How many tasks and clusters have failed.
    pub fn count(&self) -> u32 {
        self.count_of(|cause| cause.cost != Cost::AllClusters)
    }

    /// The first failures: those of clusters, then one of each owner, and then the rest.
    pub fn examples(&self) -> Vec<Problem> {
        let tallies = self.by_cause.iter().filter(|it| it.cause.cost != Cost::AllClusters);
        let mut all: Vec<_> = tallies.flat_map(|it| it.examples.clone()).collect();
        all.sort_by_key(|it| (it.service.is_some(), it.cluster.clone(), it.service.clone()));
        each_owner_first(all)
    }

    /// Whether the sweep has given up on a task whose failure was transient.
    pub fn has_exhausted_retries(&self) -> bool {
        self.first(|it| it.cost == Cost::Task && it.kind == Kind::Transient).is_some()
    }

    /// The failure to report if the sweep could read no cluster. It must not renew the marker then,
    /// because the marker's age is what raises the alarm.
    pub fn why_nothing_was_swept(&self, has_swept_a_cluster: bool) -> Option<Failure> {
        let of_cluster = self.first(|it| it.cost == Cost::Cluster && !has_swept_a_cluster);
        let cause = self.first(|it| it.cost == Cost::AllClusters).or(of_cluster)?;
        Some(Failure::of_sweep(format!("The sweep failed: {}", cause.message)))
    }

    /// Why the first marker must not be written yet, if there is a reason. Readers start answering
    /// once it exists, and a 200 that lacks these tasks would drop their routes and targets.
    pub fn why_no_first_marker(&self, recorded: u32) -> Option<Failure> {
        let left_out = self.count_of(|it| it.cost == Cost::Task) + self.tasks_of_clusters;
        let (cause, message) = if let Some(cause) = self.first(Cause::holds_back_first_marker) {
            let owner: Vec<_> = cause.cluster.iter().chain(&cause.service).cloned().collect();
            (cause, format!("The first sweep waits for {}.", owner.join("/")))
        } else if left_out > recorded || (recorded == 0 && !self.clusters.is_empty()) {
            let cause = self.first(|it| it.cost == Cost::Cluster);
            let cause = cause.or(self.first(|it| it.cost == Cost::Task))?;
            (cause, format!("The first sweep recorded {recorded} tasks and failed on {left_out}."))
        } else {
            return None;
        };
        let is_retryable =
            self.first(|it| it.cost != Cost::Nothing && it.kind != Kind::Permanent).is_some();
        Some(Failure {
            reason: cause.reason,
            kind: if is_retryable { Kind::Transient } else { Kind::Permanent },
            ..Failure::transient(format!("{message} {}", cause.message))
        })
    }

    pub fn has_failed_task(&self, id: &str) -> bool {
        let examples = self.by_cause.iter().flat_map(|it| &it.examples);
        examples
            .filter(|it| it.reason != Reason::HostStopped)
            .filter_map(|it| it.task.as_ref())
            .any(|it| it.as_str() == id)
    }

    fn first(&self, matches: impl Fn(&Cause) -> bool) -> Option<&Problem> {
        self.by_cause.iter().find(|it| matches(&it.cause))?.examples.first()
    }

    fn count_of(&self, matches: impl Fn(&Cause) -> bool) -> u32 {
        self.by_cause.iter().filter(|it| matches(&it.cause)).map(|it| it.count).sum()
    }
}

fn each_owner_first(problems: Vec<Problem>) -> Vec<Problem> {
    let mut owners = BTreeSet::new();
    let is_first = |it: &Problem| owners.insert((it.cluster.clone(), it.service.clone()));
    let (firsts, repeats): (Vec<_>, Vec<_>) = problems.into_iter().partition(is_first);
    firsts.into_iter().chain(repeats).take(MAX_EXAMPLES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_marker_waits_for_what_is_required_or_can_be_cured_or_is_most_of_the_fleet() {
        use {Cost::*, Kind::*};
        for (cost, kind, part, is_required, recorded, waits) in [
            (Task, Transient, Part::Task, false, 9, true),
            (Task, Denied, Part::Store, false, 9, true),
            (Task, Permanent, Part::Task, true, 9, true),
            (Task, Denied, Part::Task, false, 9, false),
            (Task, Permanent, Part::Task, false, 1, false),
            (Task, Permanent, Part::Task, false, 0, true),
            (Cluster, Transient, Part::Cluster, false, 9, true),
            (Cluster, Denied, Part::Cluster, false, 9, false),
            (Nothing, Transient, Part::Store, true, 0, false),
        ] {
            let cause = Cause { cost, kind, part, is_required };
            let mut failures = Failures::default();
            failures.add(cause, Problem::new(Reason::RecordFailed, "It failed."));
            assert_eq!(failures.why_no_first_marker(recorded).is_some(), waits, "{cause:?}");
        }
    }
}
