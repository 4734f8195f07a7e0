//! The one way in for events, requeues and the sweep. For each key it reads what is stored, asks ECS,
//! plans, queues the requeue, and writes.

mod addresses;
mod apply;
mod compose;
mod marker;
mod observe;
mod plan;
mod read;
mod request;
mod requeue;
mod room;
mod stored;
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
use self::read::WholeReads;
use self::requeue::Requeues;
use self::room::Room;
use self::work::Work;
use crate::cache::Cache;
use crate::ecs::{Ecs, with_deadline};
use crate::metrics::Metrics;
use crate::queue::Queue;

pub use compose::{supersede, wanted_record};
pub(crate) use marker::marker_not_shown;
pub(crate) use observe::Described;
pub(crate) use request::{Hint, Key, Request};
pub use requeue::Requeued;
pub(crate) use stored::Index;
pub use wanted::{Wanted, look_up};
pub(crate) use work::Report;

/// The most that a stop waits for ECS. Its removal needs no answer.
const STOP_ECS_TIMEOUT: Duration = Duration::from_millis(1500);
/// A batch gives its worker back after about this long, and leaves the rest to its requeues.
const BATCH_TIME: Duration = Duration::from_secs(25);
/// The reads of single instances that are under way at once.
const SINGLE_READS: usize = 20;

/// One worker's clients, and what it remembers while it is warm. A reconcile is right without any of
/// that memory.
pub(crate) struct Reconciler {
    pub store: Store,
    pub ecs: Ecs,
    pub queue: Queue,
    pub clock: Clock,
    pub metrics: Metrics,
    requeues: Requeues,
    whole_reads: WholeReads,
    single_reads: Semaphore,
    main_pace: Pace,
    stops_pace: Pace,
    room: Room,
    /// The tasks whose stop it has dealt with. A reply in which one of them runs is stale.
    stops: Cache<TaskId, ()>,
    marker_claimed: OnceCell<()>,
}

/// Which of the two queues a batch is from. It decides the pace of each kind of write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Main,
    Stops,
}

/// What the requests of one call to [`Reconciler::reconcile`] share.
#[derive(Clone, Copy)]
pub(crate) struct Batch<'a> {
    pub lane: Lane,
    pub deadline: Instant,
    /// False for a dry run.
    pub writes: bool,
    /// Whether to wait until each change shows.
    pub awaits_effect: bool,
    /// Whether to look for records that still have the addresses of new tasks.
    pub checks_addresses: bool,
    /// What the caller has just read of all of Cloud Map, and of some tasks.
    pub index: Option<&'a Index>,
    pub described: Option<&'a Described>,
    /// While a new layout is being filled: the services that the old one knew to roll.
    pub known_to_roll: Option<&'a BTreeSet<u32>>,
}

impl Batch<'_> {
    pub fn of_the_queue(lane: Lane, deadline: Instant) -> Self {
        Self {
            lane,
            deadline: deadline.min(Instant::now() + BATCH_TIME),
            writes: true,
            awaits_effect: false,
            checks_addresses: true,
            index: None,
            described: None,
            known_to_roll: None,
        }
    }

    /// Whether `service` may have had weights in records that are now out of reach.
    fn may_have_had_weights(&self, service: &Owner) -> bool {
        self.known_to_roll.is_some_and(|all| !all.contains(&Coverage::checksum(service)))
    }
}

impl Reconciler {
    pub fn new(config: &SdkConfig, store: Store, queue: Queue) -> Self {
        Self {
            ecs: Ecs::new(config, store.cloud_map().clone()),
            store,
            queue,
            clock: Clock::of(config),
            metrics: Metrics::default(),
            requeues: Requeues::default(),
            whole_reads: WholeReads::default(),
            single_reads: Semaphore::new(SINGLE_READS),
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
            requests.iter().for_each(|request| self.requeues.note_arrival(request));
            let requests = merge_by_key(requests);
            let works = match batch.index {
                Some(index) => requests.into_iter().map(|it| Work::from_index(it, index)).collect(),
                None => match timeout_at(batch.deadline, self.read(requests.clone())).await {
                    Ok(works) => works,
                    Err(_) => requests.into_iter().map(Work::out_of_time).collect(),
                },
            };
            // The groups run side by side, so a call that hangs holds up no other cluster, and no stop.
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
        let plans =
            works.iter().map(|it| plan(&it.request, &it.observed, &it.stored, &self.store, now));
        let plans: Vec<_> = plans.collect();
        let mut reports: Vec<_> =
            works.iter().zip(&plans).map(|(work, plan)| work.report(plan)).collect();
        if batch.writes {
            self.carry_out(&plans, &mut reports, batch).await;
        }
        for (work, report) in works.iter().zip(&reports) {
            if batch.writes && report.dropped.is_none() {
                let stopped = work.request.hints.iter().filter(|(_, hint)| hint.stopped);
                stopped.for_each(|(task, _)| self.stops.put(task.clone(), ()));
            }
        }
        reports
    }

    /// Queues the plans' requeues, and applies each plan in a span of its own.
    async fn carry_out(&self, plans: &[Plan], reports: &mut [Report], batch: Batch<'_>) {
        // A requeue that came while the writes still wait for their turns would only repeat them.
        let puts = plans.iter().map(|plan| plan.puts.len() as u32).sum::<u32>();
        let queueing = Duration::from_secs(
            (puts.saturating_sub(USUAL_BURST) / USUAL_WRITES_PER_SECOND).into(),
        );
        let mut requeues: Vec<_> = plans.iter().filter_map(|plan| plan.requeue.clone()).collect();
        for requeue in &mut requeues {
            requeue.delay += queueing.min(BATCH_TIME);
        }
        let unsent = self.requeues.send(&self.queue, requeues, self.clock.now()).boxed().shared();

        let mut runs = Vec::new();
        for (plan, report) in plans.iter().zip(reports) {
            let span = tracing::info_span!("reconcile", key = %report.key);
            let unsent = unsent.clone();
            let run = async move {
                let key = plan.requeue.as_ref().map_or(&report.key, |it| &it.request.key).clone();
                let unqueued = unsent.map(move |mut unsent| unsent.remove(&key)).shared();
                let is_queued = unqueued.clone().map(|failure| failure.is_none()).shared();
                let (failure, ()) =
                    futures::join!(unqueued, self.apply(plan, is_queued, batch, report));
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
