//! Makes Cloud Map agree with ECS. Events, requeues and the sweep all end up here.
//!
//! A reconcile is about one [`Key`]: an ECS service, or a task that has no service. Its steps are:
//!
//! 1. `read` loads what Cloud Map holds about the key.
//! 2. `observe` asks ECS about the key's tasks and service.
//! 3. `plan` compares the two, and decides on writes and at most one requeue. It does no I/O.
//! 4. `requeue` queues a delayed request for the same key, which checks the writes.
//! 5. `apply` makes the writes: first additions, then removals.
//!
//! Terms that these modules use:
//!
//! - A *hint* names a task that the reconcile must check, usually because it sent an event.
//! - A *chain* is a request together with the requeues that follow from it.
//! - A write is *visible* once a read returns it. Cloud Map accepts a write first and applies it
//!   later, and may fail then.
//! - The *service record* holds an ECS service's weights during a deployment. While the service has
//!   no recorded task, it holds the last task's labels, so that its routers answer 503.
//! - The *marker* is the Cloud Map instance that says that a sweep has recorded the whole fleet.
//! - The *layout* is the placement (`catalog` or `in-place`) and the shard count.
//! - A task's *homes* are the Cloud Map services in which its record belongs.

mod addresses;
mod apply;
mod compose;
mod history;
mod marker;
mod observe;
mod plan;
mod read;
mod request;
mod requeue;
mod room;
mod stored;
mod task_state;
mod wanted;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use aws_types::SdkConfig;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use model::{ClusterArn, Owner, TaskId};
use shared::aws::Clock;
use shared::{Coverage, Store};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use self::apply::{Pace, USUAL_BURST, USUAL_WRITES_PER_SECOND};
use self::plan::{Plan, plan};
use self::read::FullReadSchedule;
use self::requeue::Requeues;
use self::room::Room;
use self::work::Work;
use crate::cache::Cache;
use crate::ecs::{Ecs, with_deadline};
use crate::metrics::Metrics;
use crate::queue::Queue;

pub use compose::{supersede, wanted_record};
pub(crate) use marker::marker_not_visible;
pub(crate) use observe::Described;
pub(crate) use request::{Hint, Key, Request};
pub use requeue::Requeued;
pub(crate) use stored::Index;
pub use wanted::{Wanted, look_up};
pub(crate) use work::Report;

/// How long a reconcile waits for ECS before it removes a stopped task's record anyway.
const STOP_ECS_TIMEOUT: Duration = Duration::from_millis(1500);
/// A batch stops after about this long, so that the worker can take other messages. Its requeues
/// finish the work.
const BATCH_TIME: Duration = Duration::from_secs(25);
/// How many reads of single instances may run at once.
const MAX_CONCURRENT_READS: usize = 20;

/// One worker's clients and caches. A reconcile is correct with empty caches.
pub(crate) struct Reconciler {
    pub store: Store,
    pub ecs: Ecs,
    pub queue: Queue,
    pub clock: Clock,
    pub metrics: Metrics,
    requeues: Requeues,
    full_reads: FullReadSchedule,
    read_permits: Semaphore,
    main_pace: Pace,
    stops_pace: Pace,
    room: Room,
    /// The tasks whose stop this worker has handled. If ECS says that one runs, the reply is stale.
    stops: Cache<TaskId, ()>,
    marker_claimed: OnceCell<()>,
}

/// Selects the rate limits for writes: `Stops` for a batch of only stop events, else `Main`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Main,
    Stops,
}

/// The options for all requests of one call to [`Reconciler::reconcile`].
#[derive(Clone, Copy)]
pub(crate) struct Batch<'a> {
    pub lane: Lane,
    pub deadline: Instant,
    /// False for a dry run.
    pub writes: bool,
    /// Whether to wait until each write is visible.
    pub waits_until_visible: bool,
    /// Whether to remove leftover records that have the address of a new task.
    pub checks_addresses: bool,
    /// Every record, if the caller (the sweep) has just read them all.
    pub index: Option<&'a Index>,
    /// The tasks that the caller has just described, so that ECS is not asked twice.
    pub described: Option<&'a Described>,
    /// After a change of layout: checksums of the services that had rolling deployments before it.
    /// Any other service may need weights.
    pub known_to_roll: Option<&'a BTreeSet<u32>>,
}

impl Batch<'_> {
    pub fn for_queue(lane: Lane, deadline: Instant) -> Self {
        Self {
            lane,
            deadline: deadline.min(Instant::now() + BATCH_TIME),
            writes: true,
            waits_until_visible: false,
            checks_addresses: true,
            index: None,
            described: None,
            known_to_roll: None,
        }
    }

    /// Whether `service` may have had weights under the old layout, whose records we cannot read.
    fn may_have_had_weights(&self, service: &Owner) -> bool {
        self.known_to_roll.is_some_and(|all| !all.contains(&Coverage::checksum(service)))
    }
}

impl Reconciler {
    pub fn new(config: &SdkConfig, store: Store, queue: Queue) -> Self {
        Self {
            ecs: Ecs::new(config, &store),
            store,
            queue,
            clock: Clock::of(config),
            metrics: Metrics::default(),
            requeues: Requeues::default(),
            full_reads: FullReadSchedule::default(),
            read_permits: Semaphore::new(MAX_CONCURRENT_READS),
            main_pace: Pace::of(Lane::Main),
            stops_pace: Pace::of(Lane::Stops),
            room: Room::default(),
            stops: Cache::default(),
            marker_claimed: OnceCell::new(),
        }
    }

    pub fn has_handled_stop(&self, task: &TaskId) -> bool {
        self.stops.get(task).is_some()
    }

    fn pace(&self, lane: Lane) -> &Pace {
        match lane {
            Lane::Main => &self.main_pace,
            Lane::Stops => &self.stops_pace,
        }
    }

    /// Reconciles each key of `requests` once.
    pub fn reconcile<'a>(
        &'a self,
        requests: Vec<Request>,
        batch: Batch<'a>,
    ) -> BoxFuture<'a, Vec<Report>> {
        async move {
            for request in &requests {
                self.requeues.note_arrival(request);
            }
            let requests = merge_by_key(requests);
            let works = match batch.index {
                Some(index) => requests.into_iter().map(|it| Work::from_index(it, index)).collect(),
                None => match timeout_at(batch.deadline, self.read(requests.clone())).await {
                    Ok(works) => works,
                    Err(_) => requests.into_iter().map(Work::out_of_time).collect(),
                },
            };
            // Group by cluster, and keep stops apart. The groups run concurrently, so a call that
            // hangs delays neither another cluster nor a stop.
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            for work in works {
                let group = (work.request.key.cluster.clone(), work.has_urgent_stop());
                groups.entry(group).or_default().push(work);
            }
            let runs = groups.into_iter().map(|((cluster, has_stops), works)| {
                self.reconcile_group(cluster, has_stops, works, batch).boxed()
            });
            join_all(runs).await.into_iter().flatten().collect()
        }
        .boxed()
    }

    /// Steps 2 to 5, for keys of one cluster, which share their ECS calls.
    async fn reconcile_group(
        &self,
        cluster: ClusterArn,
        has_stops: bool,
        mut works: Vec<Work>,
        batch: Batch<'_>,
    ) -> Vec<Report> {
        let mut ecs_deadline = batch.deadline;
        if has_stops {
            ecs_deadline = ecs_deadline.min(Instant::now() + STOP_ECS_TIMEOUT);
        }
        with_deadline(ecs_deadline, self.observe(&cluster, &mut works, batch).boxed()).await;
        let homes = join_all(works.iter_mut().map(|work| self.read_homes(work)));
        if timeout_at(batch.deadline, homes).await.is_err() {
            works = works.into_iter().map(|work| Work::out_of_time(work.request)).collect();
        }
        if batch.checks_addresses {
            with_deadline(ecs_deadline, self.free_addresses(&works, batch).boxed()).await;
        }

        let now = self.clock.now();
        let mut plans = Vec::new();
        for Work { request, observed, stored, .. } in &works {
            plans.push(plan(request, observed, stored, &self.store, now));
        }
        let mut reports: Vec<_> =
            works.iter().zip(&plans).map(|(work, plan)| work.report(plan)).collect();
        if batch.writes {
            self.requeue_and_apply(&works, &plans, &mut reports, batch).await;
        }
        for (work, report) in works.iter().zip(&reports) {
            if batch.writes && report.dropped.is_none() {
                for (task, hint) in &work.request.hints {
                    if hint.stopped {
                        self.stops.put(task.clone(), ());
                    }
                }
            }
        }
        reports
    }

    /// Steps 4 and 5. They run concurrently, and only the tasks' registrations wait for step 4.
    async fn requeue_and_apply(
        &self,
        works: &[Work],
        plans: &[Plan],
        reports: &mut [Report],
        batch: Batch<'_>,
    ) {
        // Delay the requeues by the time that the registrations will wait for the rate limit. A
        // requeue that arrived sooner would only repeat them.
        let puts = plans.iter().map(|plan| plan.puts.len() as u32).sum::<u32>();
        let puts_over_burst = puts.saturating_sub(USUAL_BURST);
        let rate_limit_wait =
            Duration::from_secs((puts_over_burst / USUAL_WRITES_PER_SECOND).into());
        let mut requeues: Vec<_> = plans.iter().filter_map(|plan| plan.requeue.clone()).collect();
        for requeue in &mut requeues {
            requeue.delay += rate_limit_wait.min(BATCH_TIME);
        }
        let sending = self.requeues.send(&self.queue, requeues, self.clock.now()).boxed().shared();

        let mut runs = Vec::new();
        for ((work, plan), report) in works.iter().zip(plans).zip(reports) {
            let span = tracing::info_span!("reconcile", key = %report.key);
            let sending = sending.clone();
            let run = async move {
                let key = plan.requeue.as_ref().map_or(&report.key, |it| &it.request.key).clone();
                let requeue_failure = sending.map(move |mut unsent| unsent.remove(&key)).shared();
                let is_queued = requeue_failure.clone().map(|failure| failure.is_none()).shared();
                let (failure, accepted) =
                    futures::join!(requeue_failure, self.apply(plan, is_queued, batch, report));
                history::log(&work.stored, &accepted);
                if let Some(failure) = failure {
                    let unwritten =
                        plan.puts.iter().map(|put| (Some(put.task.clone()), failure.clone()));
                    report.failures.extend(unwritten);
                    report.dropped = Some(failure);
                }
                for (task, failure) in &report.failures {
                    let task = task.as_ref().map(TaskId::as_str);
                    tracing::warn!(task, reason = %failure.reason, error = failure.message, "a reconcile failed");
                }
            };
            runs.push(run.instrument(span).boxed());
        }
        join_all(runs).await;
    }
}

fn merge_by_key(requests: Vec<Request>) -> Vec<Request> {
    let mut by_key = BTreeMap::<Key, Request>::new();
    for request in requests {
        match by_key.get_mut(&request.key) {
            Some(merged) => merged.merge(request),
            None => {
                by_key.insert(request.key.clone(), request);
            }
        }
    }
    by_key.into_values().collect()
}
