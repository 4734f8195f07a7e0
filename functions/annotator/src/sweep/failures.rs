//! What a sweep could not do, by cause, and what follows from that for the marker. No I/O.

use std::collections::BTreeSet;

use model::{Problem, Reason};
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Kind, Part};

/// The marker has room for about this many, and its count says how many more there are.
const MAX_EXAMPLES: usize = 30;

/// What a failure costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Cost {
    /// The account's clusters could not be listed.
    AllClusters,
    Cluster,
    Task,
    /// Nothing that a first answer must have is missing.
    Nothing,
}

/// All that the marker depends on about a failure. There are few causes, however many tasks fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cause {
    pub cost: Cost,
    pub kind: Kind,
    pub part: Part,
    /// Whether a first answer would be wrong without it, however lasting the cause is.
    pub is_required: bool,
}

impl Cause {
    pub fn new(cost: Cost, failure: &Failure, is_required: bool) -> Self {
        Self { cost, kind: failure.kind, part: failure.part, is_required }
    }

    fn holds_back_first_marker(&self) -> bool {
        let may_be_cured = self.kind == Kind::Transient || self.part == Part::Store;
        self.cost != Cost::Nothing && (self.is_required || may_be_cured)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Tally {
    cause: Cause,
    count: u32,
    /// The first of each owner comes before any second, so that one large service crowds nobody out.
    examples: Vec<Problem>,
}

/// The map of a sweep's failures.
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
            // A service that is served with less than it should is met on several pages.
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

    /// Whether it has given up on a task that trying again may cure.
    pub fn has_outlasted_its_tries(&self) -> bool {
        self.first(|it| it.cost == Cost::Task && it.kind == Kind::Transient).is_some()
    }

    /// A sweep that could see no cluster must not renew the marker, whose age raises the alarm.
    pub fn why_nothing_was_swept(&self, has_swept_a_cluster: bool) -> Option<Failure> {
        let of_cluster = self.first(|it| it.cost == Cost::Cluster && !has_swept_a_cluster);
        let cause = self.first(|it| it.cost == Cost::AllClusters).or(of_cluster)?;
        Some(Failure::of_sweep(format!("The sweep failed: {}", cause.message)))
    }

    /// The first marker starts the answers, and one that lacked these tasks would be a wrong 200.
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
        let may_pass =
            self.first(|it| it.cost != Cost::Nothing && it.kind != Kind::Permanent).is_some();
        Some(Failure {
            reason: cause.reason,
            kind: if may_pass { Kind::Transient } else { Kind::Permanent },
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
