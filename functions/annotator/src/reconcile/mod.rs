//! The one way in for events, later looks, siblings and the sweep: a batch of requests is observed,
//! planned, requeued and written.

mod compose;
mod full_sites;
mod index;
mod observe;
mod plan;
mod request;
mod requeue;
mod siblings;
mod traffic;
mod wanted;
mod write;

use std::collections::BTreeMap;

use aws_types::SdkConfig;
use futures::future::join_all;
use model::{ClusterArn, TaskId};
use shared::Store;
use shared::aws::Clock;
use shared::placement::Step;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout, timeout_at};

use self::full_sites::FullSites;
use self::observe::{Observation, Observer};
use self::plan::{Planned, Planner};
use self::requeue::Outbox;
use self::siblings::{Cue, Siblings};
use self::traffic::{Watcher, Watches};
use self::write::{Pacers, Writer};
use crate::cache::Cache;
use crate::ecs::{Ecs, TASKS_PER_CALL};
use crate::failure::Failure;
use crate::marker::MarkerWriter;
use crate::metrics::Metrics;
use crate::queue::Queue;

pub use compose::{supersede, wanted_record};
pub(crate) use index::{Index, Indexed};
pub(crate) use plan::{Plan, never_took_effect};
pub use request::Request;
pub(crate) use request::{Followed, Origin, PATIENCE, RequestKey};
pub use wanted::{Wanted, look_up};

/// One worker's clients, and what it remembers while it is warm. A look is complete without any of
/// that memory.
pub(crate) struct Reconciler {
    pub store: Store,
    pub ecs: Ecs,
    pub queue: Queue,
    pub clock: Clock,
    pub metrics: Metrics,
    outbox: Outbox,
    pacers: Pacers,
    full_sites: FullSites,
    siblings: Siblings,
    watches: Watches,
    /// The version of each stop event that it has dealt with. A lower one from ECS is stale.
    stops: Cache<TaskId, u64>,
    marker_claimed: OnceCell<()>,
}

/// What the requests of one call to [`Reconciler::reconcile`] share.
#[derive(Clone, Copy)]
pub(crate) struct Batch<'a> {
    pub index: &'a Index,
    /// False for a dry run.
    pub writes: bool,
    pub deadline: Instant,
}

/// How a request ended. It has a plan, a failure, or both.
pub(crate) struct Outcome {
    pub request: Request,
    pub plan: Option<Plan>,
    pub failure: Option<Failure>,
}

impl Reconciler {
    pub fn new(config: &SdkConfig, store: Store, queue: Queue) -> Self {
        let clock = Clock::of(config);
        Self {
            ecs: Ecs::new(config, store.cloud_map().clone()),
            store,
            queue,
            metrics: Metrics::default(),
            outbox: Outbox::default(),
            pacers: Pacers::default(),
            full_sites: FullSites::new(clock.clone()),
            siblings: Siblings::new(clock.clone()),
            watches: Watches::default(),
            stops: Cache::default(),
            marker_claimed: OnceCell::new(),
            clock,
        }
    }

    /// Clusters run side by side, so that a call that hangs for one holds up no other.
    pub async fn reconcile(&self, requests: Vec<Request>, batch: Batch<'_>) -> Vec<Outcome> {
        let mut clusters = BTreeMap::<ClusterArn, (BTreeMap<RequestKey, Request>, Vec<_>)>::new();
        for mut request in requests.into_iter().filter(|it| !self.outbox.has_repeated(it)) {
            let (looks, watches) = clusters.entry(request.cluster.clone()).or_default();
            if request.watch.is_some() {
                watches.push(request);
                continue;
            }
            let stopped_at = self.stops.get(&request.task);
            // A task sends several stop events, and a search for its records is billed.
            let is_stop_event = request.stopped && request.origin == Origin::Event;
            if is_stop_event && stopped_at.is_some() && !self.store.finds_by_id() {
                continue;
            }
            request.version = request.version.max(stopped_at.unwrap_or_default());
            looks
                .entry(request.key())
                .and_modify(|it| it.absorb(request.clone()))
                .or_insert(request);
        }
        let runs = clusters.into_values().map(|(looks, watches)| {
            self.run_cluster(looks.into_values().collect(), watches, batch)
        });
        let outcomes = join_all(runs).await.into_iter().flatten();
        outcomes.filter(|outcome| outcome.request.origin != Origin::Sibling).collect()
    }

    /// Stops first, and then the rest with their siblings and the carriers of open deployments, in
    /// rounds of one ECS call.
    async fn run_cluster(
        &self,
        mut all: Vec<Request>,
        watches: Vec<Request>,
        batch: Batch<'_>,
    ) -> Vec<Outcome> {
        all.sort_by_key(|request| request.origin);
        let launches = all.split_off(all.partition_point(|it| it.origin < Origin::Launch));
        let (stops, mut others): (Vec<_>, Vec<_>) = all.iter().cloned().partition(|it| it.stopped);
        let events = |stopped| {
            Vec::from_iter(
                all.iter().filter(|it| it.origin == Origin::Event && it.stopped == stopped),
            )
        };

        if !self.store.finds_by_id() {
            self.siblings.read(Cue::Stop, &events(true), &self.store, batch.index).await;
        }
        let mut outcomes = self.run_rounds(&stops, &all, batch).await;
        for Outcome { request, .. } in outcomes.iter().filter(|it| it.failure.is_none()) {
            self.stops.put(request.task.clone(), request.version);
        }

        let (mut starts, launches) = (events(false), Vec::from_iter(&launches));
        starts.retain(|start| self.stops.get(&start.task).is_none());
        self.siblings.read(Cue::Start, &starts, &self.store, batch.index).await;
        self.siblings.read(Cue::Launch, &launches, &self.store, batch.index).await;
        for request in &mut others {
            request.version =
                request.version.max(self.stops.get(&request.task).unwrap_or_default());
        }
        others.extend(siblings::requests(Cue::Start, &starts, &all, others.len(), batch.index));
        let taken = [&stops[..], &others].concat();
        others.extend(siblings::with_health_checks(&launches, &taken, batch.index));
        match self.watch(&watches, batch).await {
            Ok(carriers) => traffic::add_carriers(&mut others, carriers),
            Err(failure) => {
                outcomes.extend(watches.into_iter().map(|it| Err((it, failure.clone())).into()))
            }
        }
        outcomes.extend(self.run_rounds(&others, &others, batch).await);
        outcomes
    }

    async fn watch(&self, watches: &[Request], batch: Batch<'_>) -> Result<Vec<Request>, Failure> {
        let Some(first) = watches.first() else { return Ok(Vec::new()) };
        let watcher = self.watcher();
        let looked = timeout_at(
            batch.deadline,
            Box::pin(watcher.look(&first.cluster, watches, batch.index)),
        );
        looked.await.map_err(|_| Failure::out_of_time())?.map_err(|error| Failure::from(&error))
    }

    async fn run_rounds(
        &self,
        requests: &[Request],
        all: &[Request],
        batch: Batch<'_>,
    ) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for round in requests.chunks(TASKS_PER_CALL) {
            let run = timeout_at(batch.deadline, Box::pin(self.run_round(round, all, batch)));
            let finished = if Instant::now() < batch.deadline { run.await.ok() } else { None };
            outcomes.extend(finished.unwrap_or_else(|| {
                round.iter().map(|it| Err((it.clone(), Failure::out_of_time())).into()).collect()
            }));
        }
        outcomes
    }

    async fn run_round(
        &self,
        round: &[Request],
        all: &[Request],
        batch: Batch<'_>,
    ) -> Vec<Outcome> {
        let planned = self.plan(round, batch.index).await;
        let mut failed = BTreeMap::new();
        if batch.writes {
            let plans: Vec<_> = planned.iter().flatten().collect();
            let replace = Box::pin(self.record_replacements(&plans, all, batch.index));
            if timeout(siblings::BUDGET, replace).await.is_err() {
                tracing::info!("went on with the stops before their replacements were recorded");
            }
            let seen = plans.iter().filter(|it| it.request.origin != Origin::Sibling);
            let seen = seen
                .filter_map(|it| Some((&it.request, it.running()?.reading.as_ref()?)))
                .collect();
            let (writer, watcher) = (self.writer(), self.watcher());
            failed = futures::join!(writer.write(&plans), watcher.start(seen)).0;
        }
        let outcomes = planned.into_iter().map(Outcome::from);
        outcomes
            .map(|it| Outcome { failure: it.failure.or(failed.remove(&it.request.task)), ..it })
            .collect()
    }

    async fn plan(&self, requests: &[Request], index: &Index) -> Vec<Planned> {
        let Self { ecs, store, full_sites, clock, .. } = self;
        let observer = Observer { ecs, store, index, now: clock.now() };
        let observed = observer.observe(requests).await;
        Planner { store, index, full_sites, now: clock.now() }.plan_all(observed).await
    }

    /// Records what replaces the tasks that `plans` take out of the answers, and any reading that
    /// would go with them. It waits for that to show, so that their services always have a server.
    async fn record_replacements(&self, plans: &[&Plan], all: &[Request], index: &Index) {
        let stops: Vec<_> =
            plans.iter().filter(|it| is_first_sight_of_a_stop(it)).map(|it| &it.request).collect();
        // Where records must be searched for, the stop events' services have had their turn.
        let unread = stops.iter().filter(|it| self.store.finds_by_id() || !it.stopped);
        self.siblings.read(Cue::Stop, &Vec::from_iter(unread.copied()), &self.store, index).await;
        let carriers =
            plans.iter().filter(|it| is_first_sight_of_a_stop(it) && it.has_open_reading);
        index.read(&self.store, carriers.filter_map(|it| it.request.service()).collect()).await;
        let mut requests = siblings::replacements(&stops, all);
        requests.extend(siblings::requests(Cue::Stop, &stops, all, requests.len(), index));
        traffic::add_carriers(&mut requests, traffic::successors(&stops, index));

        let mut planned = Vec::new();
        for round in requests.chunks(TASKS_PER_CALL) {
            planned.extend(self.plan(round, index).await);
        }
        let staying: Vec<_> =
            planned.iter().flatten().filter(|it| it.running().is_some()).collect();
        let failed = self.writer().write(&staying).await;
        let written = staying.into_iter().filter(|it| !failed.contains_key(&it.request.task));
        self.writer().await_shown(written.collect(), siblings::BUDGET).await;
    }

    pub fn marker(&self) -> MarkerWriter<'_> {
        let Self { store, queue, clock, marker_claimed: claimed, .. } = self;
        MarkerWriter { store, queue, clock, claimed }
    }

    fn watcher(&self) -> Watcher<'_> {
        let Self { ecs, store, queue, clock, watches, .. } = self;
        Watcher { ecs, store, queue, clock, watches }
    }

    pub fn writer(&self) -> Writer<'_> {
        let Self { store, queue, outbox, pacers, full_sites, metrics, clock, .. } = self;
        Writer { store, queue, marker: self.marker(), outbox, pacers, full_sites, metrics, clock }
    }
}

/// Whether the plan is the first that we hear of a served task's stop: from its event, or from a
/// look that came upon it earlier.
fn is_first_sight_of_a_stop(plan: &Plan) -> bool {
    let is_event = plan.request.origin == Origin::Event;
    matches!(plan.observation, Observation::Stopping | Observation::Ended)
        && ((plan.has_changes() && (is_event || !plan.request.stopped))
            || (plan.has_step(&Step::Defer) && is_event))
}

impl From<Planned> for Outcome {
    fn from(planned: Planned) -> Self {
        match planned {
            Ok(plan) => Self { request: plan.request.clone(), plan: Some(plan), failure: None },
            Err((request, failure)) => Self { request, plan: None, failure: Some(failure) },
        }
    }
}
