//! A sweep within one invocation, a page of keys at a time.

use std::collections::{BTreeSet, HashSet};
use std::ops::Bound;
use std::time::Duration;

use jiff::Timestamp;
use model::{ClusterArn, Owner, Problem, Reason, TaskId};
use shared::placement::Scope;
use shared::{Marker, PreviousLayout};
use tokio::time::Instant;

use super::failures::{Cause, Cost, Failures};
use super::report::{Change, SweepMode, SweepProgress};
use super::state::{Cursor, Progress};
use crate::ecs::TASKS_PER_CALL;
use crate::error::Error;
use crate::failure::{Failure, Kind, Part};
use crate::reconcile::{Batch, Described, Hint, Index, Key, Lane, Reconciler, Report, Request};
use crate::timing::backoff;

/// How often a page is tried. With backoff, this gives its tasks half a minute to succeed.
pub(super) const MAX_ATTEMPTS: u8 = 6;
/// Once one page has used all its attempts in vain, later pages get only this many.
const MAX_LATER_ATTEMPTS: u8 = 2;
/// How often a call about a whole cluster is tried before the cluster is given up.
const MAX_CLUSTER_ATTEMPTS: u8 = 3;

/// The result of one try at the page at the cursor.
enum Page {
    Done(Cursor),
    /// Some changes were made. The page is taken again for the rest.
    Unfinished,
    Failed,
}

pub(super) struct Pass<'a> {
    pub reconciler: &'a Reconciler,
    pub state: Progress,
    pub mode: SweepMode,
    pub changes: Vec<Change>,
    pub counts: SweepProgress,
    seen_changes: HashSet<Change>,
    index: Index,
    /// Whether a page has changed something since `index` was read.
    is_index_outdated: bool,
    clusters: Option<BTreeSet<String>>,
    /// After a change of placement or shard count: checksums of the services that had rolling
    /// deployments under the old layout.
    known_to_roll: Option<BTreeSet<u32>>,
}

impl<'a> Pass<'a> {
    pub async fn resume(
        reconciler: &'a Reconciler,
        progress: Option<Progress>,
        mode: SweepMode,
    ) -> Result<Self, Error> {
        let index = read_index(reconciler).await?;
        let layout = reconciler.layout();
        let progress = progress.filter(|it| it.layout == layout);
        let marker = match mode {
            SweepMode::Repair => own_marker(reconciler, &index, progress.is_none()).await?,
            SweepMode::DryRun => Marker::unfinished(layout.clone()),
        };
        let state = progress.unwrap_or_else(|| Progress {
            layout,
            started_at: reconciler.clock.now(),
            previous: marker.coverage.previous,
            cursor: Cursor::Stored { after: None },
            attempts: 0,
            listed: 0,
            swept_clusters: BTreeSet::new(),
            failures: Failures::default(),
        });
        reconciler.ecs.expire_host_states(state.started_at);
        let replaces_a_layout = state.previous.as_ref().is_some_and(|it| !it.is_lost());
        let total = index.keys.values().map(|tasks| tasks.len() as u32).sum();
        Ok(Self {
            reconciler,
            state,
            mode,
            changes: Vec::new(),
            counts: SweepProgress { done: 0, total },
            seen_changes: HashSet::new(),
            index,
            is_index_outdated: false,
            clusters: None,
            known_to_roll: replaces_a_layout.then_some(marker.coverage.rolling),
        })
    }

    /// Takes one page, and returns the pause before the next. `None` when only the marker is left.
    pub async fn advance(&mut self, deadline: Instant) -> Result<Option<Duration>, Error> {
        if self.state.cursor != Cursor::Marker && std::mem::take(&mut self.is_index_outdated) {
            self.index = read_index(self.reconciler).await?;
        }
        if self.state.attempts > 0 {
            self.reconciler.ecs.end_cooldowns();
        }
        let page = match self.state.cursor.clone() {
            Cursor::Stored { after } => self.take_stored(after, deadline).await,
            Cursor::Listed { cluster, token } => self.take_listed(cluster, token, deadline).await,
            Cursor::Marker => return Ok(None),
        };
        match page {
            Page::Done(cursor) => {
                self.state.cursor = cursor;
                self.state.attempts = 0;
            }
            Page::Unfinished => {}
            Page::Failed => {
                self.state.attempts += 1;
                return Ok(Some(backoff(self.state.attempts - 1)));
            }
        }
        Ok(Some(Duration::ZERO))
    }

    /// Reconciles the next page of keys that have a record. A page is from one cluster, and has as
    /// many tasks as fit in one ECS call.
    async fn take_stored(&mut self, after: Option<Key>, deadline: Instant) -> Page {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let rest = self.index.keys.range((start, Bound::Unbounded));
        let mut requests: Vec<Request> = Vec::new();
        let mut size = 0;
        for (key, tasks) in rest.filter(|(key, _)| !self.has_failed(key.cluster.name())) {
            size += tasks.len().max(1);
            if requests
                .first()
                .is_some_and(|it| it.key.cluster != key.cluster || size > TASKS_PER_CALL)
            {
                break;
            }
            let mut request = Request::for_all(key.clone(), self.reconciler.clock.now());
            for record in tasks.iter().filter_map(|task| self.index.record(task)) {
                request
                    .hints
                    .insert(record.id.clone(), Hint::new(record.version, record.created_at));
            }
            requests.push(request);
        }
        let Some(last) = requests.last().map(|it| it.key.clone()) else {
            return Page::Done(Cursor::Listed { cluster: String::new(), token: None });
        };
        let cluster = last.cluster.name().to_owned();
        let next = Cursor::Stored { after: Some(last) };
        self.reconcile(&cluster, requests, None, next, deadline).await
    }

    /// Reconciles the tasks on the next page of ECS's listing that have no record.
    async fn take_listed(
        &mut self,
        from: String,
        token: Option<String>,
        deadline: Instant,
    ) -> Page {
        let Some(clusters) = self.clusters().await else { return Page::Failed };
        let mut rest = clusters.range(from.clone()..).cloned();
        let Some(cluster) = rest.next() else { return Page::Done(Cursor::Marker) };
        let next_cluster =
            rest.next().map_or(Cursor::Marker, |cluster| Cursor::Listed { cluster, token: None });

        let token = token.filter(|_| cluster == from);
        let page = match self.reconciler.ecs.list_tasks(&cluster, None, token).await {
            Ok(Some(page)) => page,
            Ok(None) => {
                self.report_missing(&cluster);
                return Page::Done(next_cluster);
            }
            Err(error) => {
                return self.fail_cluster(&cluster, &Failure::of_cluster(&error), next_cluster);
            }
        };
        let is_last = page.next.is_none();
        let next = match page.next {
            Some(token) => Cursor::Listed { cluster: cluster.clone(), token: Some(token) },
            None => next_cluster,
        };

        let is_unrecorded = |task: &TaskId| self.index.record(task).is_none();
        let unrecorded: Vec<_> =
            page.tasks.iter().filter(|(_, task)| is_unrecorded(task)).cloned().collect();

        let outcome = match unrecorded.first() {
            Some((arn, _)) if !self.has_failed(&cluster) => {
                let tasks: Vec<_> = unrecorded.iter().map(|(_, task)| task.clone()).collect();
                let mut described = Described::new();
                self.reconciler.describe(arn, &tasks, &mut described).await;
                let requests = requests_for(arn, &described, self.reconciler.clock.now());
                self.reconcile(&cluster, requests, Some(&described), next, deadline).await
            }
            _ => Page::Done(next),
        };
        if let Page::Done(_) = outcome {
            self.counts.total += unrecorded.len() as u32;
            self.state.listed += page.tasks.len() as u32;
            if self.has_failed(&cluster) {
                self.state.failures.tasks_of_clusters += unrecorded.len() as u32;
            } else if is_last {
                self.state.swept_clusters.insert(ClusterArn::name_in(&cluster).to_owned());
            }
        }
        outcome
    }

    /// The clusters to list, or `None` if the call should be retried. If `ListClusters` keeps
    /// failing, this falls back to the clusters that have a record.
    async fn clusters(&mut self) -> Option<&BTreeSet<String>> {
        if self.clusters.is_none() {
            let listed = match &self.reconciler.store.settings().clusters[..] {
                [] => self.reconciler.ecs.clusters().await.map_err(|it| Failure::of_cluster(&it)),
                named => Ok(named.to_vec()),
            };
            self.clusters = Some(match listed {
                Ok(clusters) => clusters.into_iter().collect(),
                Err(failure) if self.will_retry_cluster(&failure) => return None,
                Err(failure) => {
                    let cause = Cause::new(Cost::AllClusters, &failure, true);
                    self.state.failures.add(cause, failure.problem());
                    self.index.keys.keys().map(|key| key.cluster.to_string()).collect()
                }
            });
        }
        self.clusters.as_ref()
    }

    /// Reconciles one page. What is still wrong after its last try goes into the map of failures.
    async fn reconcile(
        &mut self,
        cluster: &str,
        requests: Vec<Request>,
        described: Option<&Described>,
        next: Cursor,
        deadline: Instant,
    ) -> Page {
        let size: usize = requests.iter().map(|request| request.hints.len()).sum();
        let batch = Batch {
            writes: self.mode == SweepMode::Repair,
            waits_until_visible: true,
            // Every recorded task has been checked before the first new one is written.
            checks_addresses: false,
            index: Some(&self.index),
            described,
            known_to_roll: self.known_to_roll.as_ref(),
            ..Batch::for_queue(Lane::Main, deadline)
        };
        let reports = self.reconciler.reconcile(requests, batch).await;
        for change in reports.iter().flat_map(|report| &report.changes) {
            if self.seen_changes.insert(change.clone()) {
                self.changes.push(change.clone());
            }
        }
        let all_failures =
            || reports.iter().flat_map(|it| it.failures.iter().chain(&it.unfinished));
        let has_progressed = reports.iter().any(|report| report.has_progressed);
        let needs_retry = all_failures().any(|(_, it)| it.kind == Kind::Transient)
            || reports.iter().any(|report| report.is_partial);
        let is_repair = self.mode == SweepMode::Repair;
        self.is_index_outdated |= is_repair && (has_progressed || needs_retry);

        if let Some((_, failure)) = all_failures().find(|(_, it)| it.part == Part::Cluster) {
            return self.fail_cluster(cluster, failure, next);
        }
        let has_exhausted_retries = self.state.failures.has_exhausted_retries();
        let attempts = if has_exhausted_retries { MAX_LATER_ATTEMPTS } else { MAX_ATTEMPTS };
        if is_repair && needs_retry && has_progressed {
            return Page::Unfinished;
        } else if is_repair && needs_retry && self.state.attempts + 1 < attempts {
            return Page::Failed;
        }
        self.counts.done += size as u32;
        for report in reports {
            self.record_failures(report);
        }
        Page::Done(next)
    }

    /// Adds what is still wrong with one key to the sweep's failures, with one cause for each task.
    fn record_failures(&mut self, report: Report) {
        let mut reported = BTreeSet::new();
        let degradation = report.degradation.map(|failure| (None, failure));
        for (task, failure) in
            report.failures.into_iter().chain(report.unfinished).chain(degradation)
        {
            if !reported.insert(task.clone()) {
                continue;
            }
            let known = task.as_ref().and_then(|task| report.tasks.get(task));
            let Some(owner) = known.map(|(owner, _)| owner.clone()).or(report.key.service()) else {
                continue;
            };
            let cause = match known {
                Some((_, created_at)) if failure.reason != Reason::HostStopped => {
                    let is_required = self.is_required(&report.key, &owner, *created_at, &failure);
                    // A job that lacks room does not hold back the marker, so services are still
                    // served.
                    let is_optional_job = failure.reason == Reason::CatalogFull
                        && owner.service().is_none()
                        && !is_required;
                    let cost = if is_optional_job { Cost::Nothing } else { Cost::Task };
                    Cause::new(cost, &failure, is_required)
                }
                _ => Cause::new(Cost::Nothing, &failure, false),
            };
            let problem = Problem { task, ..failure.problem() };
            self.state.failures.add(cause, problem.of_owner(&owner.cluster, &owner.group));
        }
    }

    /// Whether the first marker must wait for a task that failed. It must if the previous layout
    /// was serving the task, or if the task has a service and lacks room.
    fn is_required(
        &self,
        key: &Key,
        owner: &Owner,
        created_at: Timestamp,
        failure: &Failure,
    ) -> bool {
        let needs_room = failure.reason == Reason::CatalogFull && owner.service().is_some();
        let Some(previous) = &self.state.previous else { return needs_room };
        let was_unserved = previous.unserved.contains(&owner.to_string())
            || previous.unserved.contains(owner.cluster.name());
        match failure.reason {
            _ if was_unserved => false,
            Reason::NotRegistered => false,
            Reason::CatalogFull if previous.was_full => {
                needs_room && !self.index.keys.contains_key(key)
            }
            _ => needs_room || created_at < previous.until,
        }
    }

    fn has_failed(&self, cluster: &str) -> bool {
        self.state.failures.clusters.contains(ClusterArn::name_in(cluster))
    }

    fn will_retry_cluster(&self, failure: &Failure) -> bool {
        failure.kind == Kind::Transient && self.state.attempts + 1 < MAX_CLUSTER_ATTEMPTS
    }

    /// Retries the page if attempts remain. Otherwise it marks the cluster as failed, and moves on
    /// to `next`.
    fn fail_cluster(&mut self, cluster: &str, failure: &Failure, next: Cursor) -> Page {
        if self.will_retry_cluster(failure) {
            return Page::Failed;
        }
        let name = ClusterArn::name_in(cluster);
        if self.state.failures.clusters.insert(name.to_owned()) {
            let previous = self.state.previous.as_ref().filter(|it| !it.is_lost());
            let was_served = previous.is_some_and(|it| !it.unserved.contains(name));
            let message = format!("The cluster {name} is not swept: {}", failure.message);
            let problem = Problem::new(Reason::ClusterNotSwept, message);
            let cause = Cause::new(Cost::Cluster, failure, was_served);
            self.state.failures.add(cause, Problem { cluster: Some(name.to_owned()), ..problem });
        }
        Page::Done(next)
    }

    fn report_missing(&mut self, cluster: &str) {
        if self.reconciler.store.settings().clusters.is_empty() {
            return;
        }
        let message = format!(
            "CLOUDMAP_SD_CLUSTERS holds {cluster:?}, and ECS has no such cluster: correct or \
             remove it."
        );
        let problem = Problem::new(Reason::ClusterNotFound, message);
        let cause = Cause::new(Cost::Nothing, &problem.clone().into(), false);
        self.state.failures.add(cause, Problem { cluster: Some(cluster.to_owned()), ..problem });
    }
}

/// Reads all of Cloud Map, and drops the keys that are not ours. A namespace may be shared with
/// other accounts and stacks, which sweep their own records.
pub(super) async fn read_index(reconciler: &Reconciler) -> Result<Index, Error> {
    let store = &reconciler.store;
    let mut index = Index::new(store.read(Scope::Everything).await?);
    let account = store.account().await?;
    let mut keys = std::mem::take(&mut index.keys);
    keys.retain(|key, tasks| {
        let is_ours = key.cluster.account() == account && store.settings().watches(&key.cluster);
        let is_in_catalog = |task: &TaskId| {
            index.instances(task.as_str()).iter().any(|it| it.entry.cloud_map_service.is_own())
        };
        if !is_ours {
            tasks.retain(is_in_catalog);
        }
        is_ours
            || !tasks.is_empty()
            || key.service().is_some_and(|it| index.service_entry(&it).is_some())
    });
    index.keys = keys;
    Ok(index)
}

/// The marker of our own layout. If there is none, a sweep that `is_new` writes an unfinished one.
async fn own_marker(reconciler: &Reconciler, index: &Index, is_new: bool) -> Result<Marker, Error> {
    let in_bulk = index.instances(Marker::ID).iter().find_map(|it| it.entry.marker());
    // The bulk read may be stale, so read the marker again before overwriting it.
    let stored = match in_bulk {
        Some(marker) => Some(marker),
        None => reconciler.store.marker().await?,
    };
    match stored {
        Some(marker) if marker.layout == reconciler.layout() => Ok(marker),
        Some(marker) => Ok(reconciler.replace_marker(marker).await?),
        None => {
            let mut marker = Marker::unfinished(reconciler.layout());
            if !index.keys.is_empty() {
                marker.coverage.previous = Some(PreviousLayout::lost());
            }
            if is_new {
                reconciler.reserve_marker(&marker).await?;
            }
            Ok(marker)
        }
    }
}

/// One request for each of the described tasks, under its own key.
fn requests_for(cluster: &ClusterArn, described: &Described, now: Timestamp) -> Vec<Request> {
    let requests = described.iter().map(|(id, reply)| {
        let task = reply.as_ref().ok().and_then(Option::as_ref);
        let key = Key::new(cluster, task.map_or("", |it| &it.group), id);
        Request::for_task(key, id.clone(), Hint::new(0, task.map_or(now, |it| it.created_at)), now)
    });
    requests.collect()
}
