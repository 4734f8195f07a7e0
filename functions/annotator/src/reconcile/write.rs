//! Carries plans out: queues their next looks, and only then writes (the *look again* rule).

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use model::TaskId;
use shared::aws::{Clock, Pacer};
use shared::placement::{Site, Step};
use shared::{Entry, Store};
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep, timeout};

use super::full_sites::FullSites;
use super::index::CONCURRENT_CALLS;
use super::plan::{Plan, SitePlan};
use super::requeue::{self, Outbox, Requeue};
use crate::failure::{Failure, Kind};
use crate::marker::MarkerWriter;
use crate::metrics::Metrics;
use crate::queue::Queue;

/// Cloud Map is reported to allow an account 50 registrations and 50 deregistrations a second, and
/// ECS's own count too. Two workers at this rate leave it half.
const WRITES_PER_SECOND: u32 = 12;
/// The account's buckets hold 100. It makes up for the time between two batches of writes.
const BURST: u32 = 24;
/// A read that has waited longer than this for the queue is made again before the write.
const READ_LASTS: Duration = Duration::from_millis(100);

type Failed = BTreeMap<TaskId, Failure>;

/// One worker's pace of each kind of write.
pub(super) struct Pacers {
    registrations: Pacer,
    removals: Pacer,
}

impl Default for Pacers {
    fn default() -> Self {
        let pacer = || Pacer::new(WRITES_PER_SECOND, BURST);
        Self { registrations: pacer(), removals: pacer() }
    }
}

pub(crate) struct Writer<'a> {
    pub store: &'a Store,
    pub queue: &'a Queue,
    pub marker: MarkerWriter<'a>,
    pub(super) outbox: &'a Outbox,
    pub(super) pacers: &'a Pacers,
    pub(super) full_sites: &'a FullSites,
    pub metrics: &'a Metrics,
    pub clock: &'a Clock,
}

impl Writer<'_> {
    /// Returns the tasks for which it failed.
    pub async fn write(&self, plans: &[&Plan]) -> Failed {
        let (now, unqueued) = (self.clock.now(), SetOnce::new());
        let looks = plans.iter().flat_map(|it| requeue::before_writing(it, now)).collect();
        let queue = async { drop(unqueued.set(self.requeue(looks).await)) };

        let mut changes: Vec<_> =
            plans.iter().flat_map(|plan| plan.changes().map(move |it| (*plan, it))).collect();
        changes.sort_by_key(|(_, it)| it.step != Step::Deregister);
        let mut writes = Vec::new();
        for (plan, SitePlan { site, step, .. }) in changes {
            let change = self.change(plan, site, step, &unqueued);
            writes.push(async move { (plan, site, change.await) });
        }
        let writes = futures::stream::iter(writes).buffer_unordered(CONCURRENT_CALLS);
        let ((), results): (_, Vec<_>) = futures::join!(queue, async { writes.collect().await });

        let (mut failed, mut retries) =
            (unqueued.into_inner().unwrap_or_default(), BTreeMap::new());
        for (plan, site, result) in results {
            let task = &plan.request.task;
            match result {
                Ok(()) => {}
                Err(Refusal::Busy) => {
                    drop(retries.insert(task, requeue::after_refused_write(&plan.request)))
                }
                Err(Refusal::Full) => {
                    self.full_sites.insert(site);
                    retries.insert(task, requeue::after_full_site(plan, now));
                    failed.insert(task.clone(), self.store.why_full(site).into());
                }
                Err(Refusal::Failed(failure)) => {
                    // Its later look is queued. If its message came back too, each try would queue
                    // another, and their number would grow with every generation.
                    if failure.kind != Kind::Permanent && plan.request.follows.is_empty() {
                        retries.insert(task, requeue::after_refused_write(&plan.request));
                    }
                    failed.entry(task.clone()).or_insert(Failure { is_requeued: true, ..failure });
                }
            }
        }
        failed.extend(self.requeue(retries.into_values().flatten().collect()).await);
        failed
    }

    async fn requeue(&self, requeues: Vec<Requeue>) -> Failed {
        let unsent = self.outbox.send(self.queue, requeues, self.clock.now()).await;
        let failure = |error| Failure::from(shared::Error::from(error));
        unsent.into_iter().map(|(task, error)| (task, failure(error))).collect()
    }

    /// Reads the instance again and plans afresh: the wait for a turn can be seconds, in which
    /// another worker may write it or ECS remove it. Meanwhile the looks are being queued, and the
    /// write waits to hear which are `unqueued`.
    async fn change(
        &self,
        plan: &Plan,
        site: &Site,
        planned: &Step,
        unqueued: &SetOnce<Failed>,
    ) -> Result<(), Refusal> {
        let (task, version) = (&plan.request.task, plan.request.version);
        // A write without its later look could outlive its task. A removal is safe without one.
        let is_barred = |step: &Step| {
            *step != Step::Deregister && unqueued.get().is_some_and(|it| it.contains_key(task))
        };
        if is_barred(planned) {
            return Ok(());
        }
        if plan.running().is_some() {
            self.marker.claim_once().await.map_err(Refusal::Failed)?;
        }
        let removes = *planned == Step::Deregister;
        if removes { &self.pacers.removals } else { &self.pacers.registrations }.turn().await;
        let mut step = self.step_now(plan, site).await?;
        if timeout(READ_LASTS, unqueued.wait()).await.is_err() {
            unqueued.wait().await;
            step = self.step_now(plan, site).await?;
        }
        if !step.is_change() || is_barred(&step) {
            return Ok(());
        }
        self.store.apply(site, task, step).await?;
        if removes {
            self.full_sites.clear();
            tracing::info!(%task, %site, "removed the instance");
        } else {
            tracing::info!(%task, %site, version, "wrote the record");
        }
        self.metrics.count(if removes { "Removals" } else { "Writes" });
        Ok(())
    }

    /// The bulk read may be stale, and show a record from before its repair.
    pub async fn remove_unreadable(&self, entry: &Entry) -> Result<(), shared::Error> {
        self.pacers.removals.turn().await;
        let now = self.store.entry(&entry.site, &entry.id).await?;
        if now.is_some_and(|now| now.digest() == entry.digest()) {
            self.store.deregister(&entry.site, &entry.id).await?;
            tracing::warn!(instance = entry.id, site = %entry.site, "removed an unreadable instance");
        }
        Ok(())
    }

    async fn step_now(&self, plan: &Plan, site: &Site) -> Result<Step, shared::Error> {
        let entry = self.store.entry(site, plan.request.task.as_str()).await?;
        Ok(plan.step(self.store, site, entry.as_ref(), self.clock.now()))
    }

    /// Waits until Cloud Map shows the changes of `plans`, for `patience` at most. Returns the
    /// plans that it does not show.
    pub async fn await_shown<'a>(
        &self,
        mut plans: Vec<&'a Plan>,
        patience: Duration,
    ) -> Vec<&'a Plan> {
        let (deadline, mut pause) = (Instant::now() + patience, Duration::from_millis(50));
        plans.retain(|plan| plan.has_changes());
        while !plans.is_empty() && Instant::now() < deadline {
            sleep(pause).await;
            pause = (pause * 2).min(patience / 8);
            let checks: Vec<_> = plans.iter().map(|plan| self.is_shown(plan)).collect();
            let shown: Vec<bool> =
                futures::stream::iter(checks).buffered(CONCURRENT_CALLS).collect().await;
            plans =
                plans.into_iter().zip(shown).filter(|(_, shown)| !shown).map(|it| it.0).collect();
        }
        plans
    }

    async fn is_shown(&self, plan: &Plan) -> bool {
        for change in plan.changes() {
            if !self.step_now(plan, &change.site).await.is_ok_and(|step| !step.is_change()) {
                return false;
            }
        }
        true
    }
}

/// Why Cloud Map did not accept a change.
enum Refusal {
    /// Another operation on the instance is under way.
    Busy,
    Full,
    Failed(Failure),
}

impl From<shared::Error> for Refusal {
    fn from(error: shared::Error) -> Self {
        match () {
            () if error.is("DuplicateRequest") || error.is("ResourceInUse") => Self::Busy,
            () if error.is("ResourceLimitExceeded") => Self::Full,
            () => Self::Failed(error.into()),
        }
    }
}
