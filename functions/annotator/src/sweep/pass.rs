//! A sweep within one invocation, a page of tasks at a time.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Bound;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use model::{ClusterArn, Owner, Problem, Reason, TaskId, TaskRecord};
use shared::placement::{Scope, Step};
use shared::{Coverage, Entry, PreviousLayout, ServiceShares};
use tokio::time::Instant;

use super::report::{Change, SweepMode, SweepProgress};
use super::state::{Phase, Sweep};
use crate::ecs::TASKS_PER_CALL;
use crate::error::Error;
use crate::failure::{Failure, Kind, Source};
use crate::marker::OPERATION;
use crate::queue::backoff;
use crate::reconcile::{
    Batch, Followed, Index, Indexed, Origin, Outcome, PATIENCE, Plan, Reconciler, Request,
    never_took_effect,
};

/// With their backoff, these give a task about a minute to settle.
pub(super) const MAX_ATTEMPTS: u8 = 6;
/// How often a page is tried before its cluster is given up.
const MAX_PAGE_FAILURES: u8 = 3;
/// A younger task is left to its own later look, so that ECS has time to report its health.
const OWN_LOOKS: SignedDuration = SignedDuration::from_mins(1);

pub(super) struct Pass<'a> {
    pub reconciler: &'a Reconciler,
    pub state: Sweep,
    pub mode: SweepMode,
    pub changes: Vec<Change>,
    pub progress: SweepProgress,
    /// Whether polls are waiting for its marker.
    pub is_first: bool,
    pub index: Index,
    listed_changes: HashSet<Change>,
    /// The services whose unreadable deployments it has reported.
    incomplete: BTreeSet<Owner>,
    /// A request for each task that had a record when this invocation began.
    recorded: BTreeMap<(ClusterArn, TaskId), Request>,
    clusters: Option<BTreeSet<String>>,
    previous: Option<PreviousLayout>,
    /// What the previous layout knew. A service that cannot be read now would be taken to roll.
    inherited: Vec<ServiceShares>,
}

impl<'a> Pass<'a> {
    pub async fn resume(
        reconciler: &'a Reconciler,
        mut state: Sweep,
        mode: SweepMode,
    ) -> Result<Self, Error> {
        let (store, writer) = (&reconciler.store, reconciler.marker());
        let (layout, entries) = (writer.layout(), store.read(Scope::Everything).await?);
        let is_new = state.layout.as_ref() != Some(&layout);
        if is_new {
            state = state.anew(Some(layout.clone()), reconciler.clock.now());
        }
        let marker = entries.iter().find_map(Entry::marker);
        let is_first = !marker.iter().any(|it| it.layout == layout && it.sweep.is_some());
        let coverage = match marker {
            _ if mode == SweepMode::DryRun => Coverage::default(),
            Some(marker) if marker.layout == layout => marker.coverage,
            Some(marker) => writer.replace(marker).await?,
            None if is_new => writer.reserve_a_place().await.map(|()| Coverage::default())?,
            None => Coverage::default(),
        };

        // A namespace may be shared with other accounts and other stacks, which sweep their own.
        let account = store.account().await?;
        let is_ours = |it: &Indexed| {
            let is_foreign =
                |it: &ClusterArn| it.account() != account || !store.settings().watches(it);
            it.entry.site.is_own() || !it.record.as_ref().is_some_and(|it| is_foreign(&it.cluster))
        };
        let index = Index::whole(entries.into_iter().map(Indexed::from).filter(is_ours));
        let inherited = if is_first { coverage.shares } else { Vec::new() };
        let index = index.with_shares(&inherited);
        let now = reconciler.clock.now();
        let requests = index.records().into_iter().map(|it| to_look_at(&it, &index, now));
        let recorded: BTreeMap<_, _> = requests.map(|request| (key(&request), request)).collect();
        Ok(Self {
            reconciler,
            state,
            mode,
            changes: Vec::new(),
            progress: SweepProgress { done: 0, total: recorded.len() as u32 },
            is_first,
            index,
            listed_changes: HashSet::new(),
            incomplete: BTreeSet::new(),
            recorded,
            clusters: None,
            previous: coverage.previous,
            inherited,
        })
    }

    /// Takes one page, and returns the pause before the next. `None` when only the marker is left.
    pub async fn advance(&mut self, deadline: Instant) -> Option<Duration> {
        let unsettled = self.state.unsettled.len();
        // The state must fit a message, so a page's worth is settled before the next is read.
        let must_settle = self.state.attempts > 0
            || unsettled >= TASKS_PER_CALL
            || self.state.phase == Phase::Marking;
        if unsettled > 0 && must_settle {
            return Some(self.try_again(deadline).await);
        }
        if self.state.page_failures > 0 {
            self.reconciler.ecs.end_cooldowns();
        }
        let paged = match self.state.phase.clone() {
            Phase::Recorded { after } => self.next_recorded(after, deadline).await,
            Phase::Listed { cluster, token } => self.next_listed(cluster, token, deadline).await,
            Phase::Marking => return None,
        };
        let Some(phase) = paged else {
            self.state.page_failures += 1;
            return Some(backoff(self.state.page_failures - 1));
        };
        (self.state.phase, self.state.page_failures) = (phase, 0);
        Some(Duration::ZERO)
    }

    /// Whether a page that failed as a whole gets another try.
    fn will_retry(&self, failure: &Failure) -> bool {
        failure.kind == Kind::Transient && self.state.page_failures + 1 < MAX_PAGE_FAILURES
    }

    /// Returns the next phase, or `None` to try this page again.
    async fn next_recorded(
        &mut self,
        after: Option<(ClusterArn, TaskId)>,
        deadline: Instant,
    ) -> Option<Phase> {
        let requests = self.recorded_after(after);
        let Some(cluster) = requests.first().map(|first| first.cluster.clone()) else {
            return Some(Phase::Listed { cluster: String::new(), token: None });
        };
        let after = requests.last().map(key);
        self.look_at(cluster.name(), requests, deadline).await?;
        Some(Phase::Recorded { after })
    }

    /// The next page of recorded tasks, which are all of one cluster.
    fn recorded_after(&self, after: Option<(ClusterArn, TaskId)>) -> Vec<Request> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let rest = self.recorded.range((start, Bound::Unbounded)).map(|(_, request)| request);
        let rest = rest.filter(|it| !self.state.has_failed_cluster(it.cluster.name()));
        let cluster = rest.clone().next().map(|first| &first.cluster);
        rest.take_while(|it| Some(&it.cluster) == cluster).take(TASKS_PER_CALL).cloned().collect()
    }

    /// Returns the next phase, or `None` to try this page again.
    async fn next_listed(
        &mut self,
        from: String,
        token: Option<String>,
        deadline: Instant,
    ) -> Option<Phase> {
        let Reconciler { ecs, store, .. } = self.reconciler;
        let [cluster, next_cluster] = self.clusters_from(&from).await?;
        let Some(cluster) = cluster else { return Some(Phase::Marking) };
        let next_cluster =
            next_cluster.map_or(Phase::Marking, |cluster| Phase::Listed { cluster, token: None });

        let page = match ecs.list_tasks(&cluster, None, token.filter(|_| cluster == from)).await {
            Ok(page) => page,
            Err(error) => {
                self.fail_page(&cluster, &Failure::of_cluster(&error))?;
                return Some(next_cluster);
            }
        };
        if page.is_none() && !store.settings().clusters.is_empty() {
            let message = format!(
                "CLOUDMAP_SD_CLUSTERS holds {cluster:?}, and ECS has no such cluster: correct or remove it."
            );
            let problem = Problem::new(Reason::ClusterNotFound, message);
            self.state.report(Problem { cluster: Some(cluster.clone()), ..problem });
        }
        let (exists, page) = (page.is_some(), page.unwrap_or_default());
        let requests = self.unrecorded(&page.tasks);
        let count = requests.len() as u32;
        if !self.state.has_failed_cluster(&cluster) {
            self.look_at(&cluster, requests, deadline).await?;
        }
        self.progress.total += count;
        self.state.summary.listed += page.tasks.len() as u32;
        if self.state.has_failed_cluster(&cluster) {
            self.state.left_out += count;
        } else {
            self.state.has_swept_a_cluster |= exists && page.next.is_none();
        }
        Some(page.next.map_or(next_cluster, |token| Phase::Listed { cluster, token: Some(token) }))
    }

    /// A request for each of these tasks that has no record.
    pub fn unrecorded(&self, tasks: &[(ClusterArn, TaskId)]) -> Vec<Request> {
        let now = self.reconciler.clock.now();
        let unrecorded = tasks.iter().filter(|key| !self.recorded.contains_key(key)).cloned();
        unrecorded.map(|(cluster, task)| Request::new(cluster, task, now, Origin::Sweep)).collect()
    }

    /// The cluster to list now, which is `from` unless that has gone, and the one after it.
    pub async fn clusters_from(&mut self, from: &str) -> Option<[Option<String>; 2]> {
        let mut rest = self.clusters().await?.range(from.to_owned()..).cloned();
        Some([rest.next(), rest.next()])
    }

    /// The clusters to list. If ECS does not name them, those that have a record are still repaired.
    async fn clusters(&mut self) -> Option<&BTreeSet<String>> {
        let Reconciler { ecs, store, .. } = self.reconciler;
        if self.clusters.is_none() {
            let listed = match &store.settings().clusters[..] {
                [] => ecs.clusters().await.map_err(|error| Failure::of_cluster(&error)),
                named => Ok(named.to_vec()),
            };
            self.clusters = Some(match listed {
                Ok(clusters) => clusters.into_iter().collect(),
                Err(failure) if self.will_retry(&failure) => return None,
                Err(failure) => {
                    self.state.no_cluster_list = Some(failure.message);
                    self.recorded.keys().map(|(cluster, _)| cluster.to_string()).collect()
                }
            });
        }
        self.clusters.as_ref()
    }

    /// Gives the cluster up, or returns `None` if the page gets another try.
    fn fail_page(&mut self, cluster: &str, failure: &Failure) -> Option<()> {
        (!self.will_retry(failure))
            .then(|| self.state.fail_cluster(cluster, failure, self.previous.as_ref()))
    }

    /// Looks at one page of a cluster's tasks. `None` if the page gets another try.
    async fn look_at(
        &mut self,
        cluster: &str,
        requests: Vec<Request>,
        deadline: Instant,
    ) -> Option<()> {
        let batch = Batch { index: &self.index, writes: self.mode == SweepMode::Repair, deadline };
        let outcomes = self.reconciler.reconcile(requests, batch).await;
        let failures: Vec<_> = outcomes.iter().filter_map(|it| it.failure.as_ref()).collect();
        if let Some(failure) = failures.iter().find(|failure| failure.source == Source::Cluster) {
            return self.fail_page(cluster, failure);
        }
        self.progress.done += outcomes.len() as u32;
        outcomes.iter().filter_map(|it| it.plan.as_ref()).for_each(|plan| self.list_changes(plan));
        self.settle(outcomes, self.mode == SweepMode::DryRun).await;
        Some(())
    }

    async fn try_again(&mut self, deadline: Instant) -> Duration {
        let requests = std::mem::take(&mut self.state.unsettled);
        let requests =
            requests.into_iter().map(|it| Request { origin: Origin::Sweep, ..it }).collect();
        self.reconciler.ecs.end_cooldowns();
        let index = Index::default().with_shares(&self.inherited);
        let batch = Batch { index: &index, writes: true, deadline };
        let outcomes = self.reconciler.reconcile(requests, batch).await;
        self.state.attempts += 1;
        // Once a minute of tries has not helped, the remaining pages do not get a minute each.
        let is_last = self.state.attempts >= MAX_ATTEMPTS || self.state.unanswered > 0;
        self.settle(outcomes, is_last).await;
        if self.state.unsettled.is_empty() {
            self.state.attempts = 0;
            return Duration::ZERO;
        }
        backoff(self.state.attempts)
    }

    /// Waits for the changes to show. A task that is not right then is kept for another try if that
    /// can help, and else reported.
    async fn settle(&mut self, outcomes: Vec<Outcome>, is_last_try: bool) {
        let written =
            outcomes.iter().filter(|it| it.failure.is_none() && self.mode == SweepMode::Repair);
        let written = written.filter_map(|outcome| outcome.plan.as_ref()).collect();
        let unshown = self.reconciler.writer().await_shown(written, OPERATION).await;
        for Outcome { request, plan, failure } in &outcomes {
            let unshown = unshown.iter().find(|plan| plan.request.task == request.task);
            let failure =
                failure.clone().or_else(|| plan.as_ref().and_then(|it| self.why_unrecorded(it)));
            let failure = failure.or_else(|| {
                Some(never_took_effect(&unshown?.changes().next()?.site, Kind::Transient))
            });
            // A record that is moving frees a place for itself.
            let is_moving = self.recorded.contains_key(&key(request)) || request.follows.len() > 1;
            let may_pass = |it: &Failure| {
                it.kind == Kind::Transient || (it.reason == Reason::CatalogFull && is_moving)
            };
            // A stop would not find the copy that a moved record has left behind.
            let has_copy = |it: &Plan| it.running().is_some() && it.has_step(&Step::Defer);
            match (failure, plan) {
                (Some(failure), _) if is_last_try || !may_pass(&failure) => {
                    self.state.fail_task(request, &failure, self.previous.as_ref());
                }
                (None, Some(plan)) if is_last_try || !has_copy(plan) => {
                    self.report_incomplete(plan)
                }
                _ => self.state.unsettled.push(to_try_again(request, plan.as_ref())),
            }
        }
    }

    fn why_unrecorded(&self, plan: &Plan) -> Option<Failure> {
        let Reconciler { store, clock, .. } = self.reconciler;
        if plan.is_stale() {
            return Some(Failure::transient(
                "ECS lists or has recorded the task, and DescribeTasks gives nothing or an older state. \
                 The next sweep tries again.",
            ));
        }
        if let Some(site) = &plan.full_site {
            return Some(store.why_full(site).into());
        }
        let running = plan.running()?;
        let is_awaited = plan.has_step(&Step::Wait)
            && clock.now().duration_since(running.started_at).unsigned_abs() < PATIENCE;
        let is_placed = plan
            .sites
            .iter()
            .any(|it| it.step.digest().is_some() || (it.step == Step::Keep && it.exists));
        let not_covered = || store.why_not_covered().map(Failure::from);
        (!is_placed && !is_awaited)
            .then(|| running.deployment_failure.clone().or_else(not_covered))?
    }

    /// A task without its deployment or its shares is served, so it holds back no marker.
    fn report_incomplete(&mut self, plan: &Plan) {
        let (cost, failure) = match plan
            .running()
            .map(|it| (&it.deployment_failure, &it.reading_failure))
        {
            Some((Some(failure), _)) => (
                "Its tasks are recorded without their deployment, so a URL with namespace= gets 503",
                failure,
            ),
            Some((_, Some(failure))) => {
                ("Its traffic keeps the shares that were last known", failure)
            }
            _ => return,
        };
        let owner = plan.request.owner();
        if self.incomplete.insert(owner.clone()) {
            let problem = Problem::new(failure.reason, format!("{cost}: {}", failure.message));
            self.state.report(problem.of_owner(&owner.cluster, &owner.group));
        }
    }

    fn list_changes(&mut self, Plan { request, sites, .. }: &Plan) {
        for planned in sites {
            let is_recorded = planned.exists && self.recorded.contains_key(&key(request));
            let action = match planned.step {
                Step::Register(_) if is_recorded => "update",
                Step::Register(_) => "add",
                Step::Deregister => "remove",
                _ => continue,
            };
            let (owner, task) = (request.owner().to_string(), request.task.clone());
            let change = Change { action, owner, task, site: planned.site.clone() };
            if self.listed_changes.insert(change.clone()) {
                self.changes.push(change);
            }
        }
    }
}

/// It stands in for the look that follows a write of UNHEALTHY, which a stale read can end early.
fn to_look_at(record: &TaskRecord, index: &Index, now: Timestamp) -> Request {
    let mut request = Request::for_record(record, Origin::Sweep);
    if now.duration_since(record.created_at) > OWN_LOOKS {
        let entries = index.entries(&record.id);
        let unhealthy = entries.iter().filter(|it| it.is_ours && it.entry.was_written_unhealthy());
        request.follows =
            unhealthy.map(|it| Followed { site: it.entry.site.clone(), digest: None }).collect();
    }
    request
}

/// The next try has no bulk read to find a misplaced record by, so the request names its sites.
fn to_try_again(request: &Request, plan: Option<&Plan>) -> Request {
    let mut request = request.clone();
    let sites = plan.into_iter().flat_map(|plan| &plan.sites);
    for it in sites.filter(|it| it.step.is_change() || it.step == Step::Defer) {
        request.follows.retain(|followed| followed.site != it.site);
        request.follows.push(Followed { site: it.site.clone(), digest: None });
    }
    request
}

fn key(request: &Request) -> (ClusterArn, TaskId) {
    (request.cluster.clone(), request.task.clone())
}
