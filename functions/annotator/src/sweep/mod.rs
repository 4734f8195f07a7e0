//! The sweep reconciles every key, which repairs changes that sent no event, and then writes the
//! marker.
//!
//! It starts with the keys that have records, so that removals do not depend on ECS's listing. Then
//! it takes the keys of the listed tasks that have no record.
//!
//! It calls the reconciler directly instead of queueing requests. Ten thousand queued requests
//! would delay every task's start, and their failures could not be collected for the marker.

mod failures;
mod finish;
mod pass;
mod report;
mod state;

use std::time::Duration;

use futures::FutureExt;
use model::{Problem, Reason};
use shared::SweepSummary;
use shared::aws::causes;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use self::finish::{Ending, finish};
use self::pass::Pass;
use crate::error::Error;
use crate::failure::{Failure, Kind};
use crate::reconcile::Reconciler;
use crate::timing::{backoff, is_within};

pub use report::{Change, SweepMode, SweepProgress, SweepReport};
pub use state::Sweep;

/// How long a sweep may keep starting new pages in one invocation. Then it yields the worker to
/// other messages.
pub(crate) const TURN: Duration = Duration::from_secs(10);
/// The time that one page may need: 100 definitions to read and 100 records to write, at their rate
/// limits.
const PAGE_TIME: Duration = Duration::from_secs(30);

/// A sweep of this age may still be running when the schedule starts the next.
const LONG_SWEEP: Duration = Duration::from_secs(60);
/// How soon a running sweep usually returns to the same one of the two workers.
const BETWEEN_TURNS: Duration = Duration::from_secs(30);
/// How often a sweep that wrote no marker starts again. With backoff that lasts four minutes, and
/// then the schedule takes over.
const MAX_RESTARTS: u8 = 5;

/// Runs a sweep to its end, however long that takes.
pub(crate) async fn run_whole(
    reconciler: &Reconciler,
    mode: SweepMode,
    mut on_progress: impl FnMut(SweepProgress),
) -> Result<SweepReport, Error> {
    reconciler.store.verify().await?;
    let mut pass = Pass::resume(reconciler, None, mode).boxed().await?;
    loop {
        match advance(&mut pass, Instant::now() + 10 * PAGE_TIME).await? {
            Ending::Finished(report) => return Ok(report),
            Ending::Withheld(report, obstacle) if obstacle.kind == Kind::Permanent => {
                return Ok(report);
            }
            Ending::Withheld(_, obstacle) => return Err(obstacle.into()),
            Ending::NotYet(pause) => sleep(pause).await,
        }
        on_progress(pass.counts);
    }
}

async fn advance(pass: &mut Pass<'_>, deadline: Instant) -> Result<Ending, Error> {
    match pass.advance(deadline).boxed().await? {
        Some(pause) => Ok(Ending::NotYet(pause)),
        None => finish(pass).boxed().await,
    }
}

/// An invocation's time for its sweeps.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    /// After this, no new page starts.
    pub end: Instant,
    pub deadline: Instant,
}

/// Runs sweeps a few seconds at a time, through the queue.
#[derive(Debug, Default)]
pub(crate) struct Sweeper {
    /// When this worker last queued the continuation of a long sweep. It starts no new sweep
    /// shortly after that. Sweeps that take longer than their interval would otherwise pile up and
    /// slow each other.
    continued_at: Mutex<Option<Instant>>,
}

impl Sweeper {
    /// Takes a sweep further, and queues its continuation unless it ends.
    pub async fn run(
        &self,
        reconciler: &Reconciler,
        sweep: Sweep,
        turn: Turn,
    ) -> Result<(), Error> {
        let is_new = sweep.progress.is_none();
        let restarts = sweep.restarts;
        let continued_at = *self.continued_at.lock().await;
        if is_new && continued_at.is_some_and(|at| at.elapsed() < BETWEEN_TURNS) {
            tracing::info!("started no sweep, because one is under way");
            return Ok(());
        }
        if Instant::now() > turn.end {
            return Ok(reconciler.queue.send_sweep(&sweep, Duration::ZERO).await?);
        }
        let (report, obstacle) = match self.take_turn(reconciler, sweep, turn).await {
            Ok(None) => return Ok(()),
            Ok(Some(ended)) => ended,
            Err(error) => {
                report_error(reconciler, &error).await;
                return Err(error);
            }
        };
        *self.continued_at.lock().await = None;
        record_metrics(reconciler, &report, obstacle.is_none());
        let Some(obstacle) = obstacle else { return Ok(()) };
        tracing::error!(error = obstacle.message, "the sweep wrote no marker");
        match obstacle.kind {
            Kind::Permanent => Ok(()),
            _ if is_new && restarts == 0 => Err(obstacle.into()),
            // This message carries the failures so far, so redelivering it would not help. Start a
            // new sweep instead.
            _ if restarts < MAX_RESTARTS => {
                let again = Sweep { restarts: restarts + 1, ..Sweep::default() };
                Ok(reconciler.queue.send_sweep(&again, backoff(3 + restarts)).await?)
            }
            _ => Ok(()),
        }
    }

    /// Runs the sweep for one turn. If the sweep ends, returns its report, with the reason if it
    /// wrote no marker. Otherwise it queues the continuation.
    async fn take_turn(
        &self,
        reconciler: &Reconciler,
        sweep: Sweep,
        turn: Turn,
    ) -> Result<Option<(SweepReport, Option<Failure>)>, Error> {
        let mut pass = Pass::resume(reconciler, sweep.progress, SweepMode::Repair).await?;
        let deadline = turn.deadline - Duration::from_secs(2);
        let pause = loop {
            let pause = match advance(&mut pass, deadline).await? {
                Ending::NotYet(pause) => pause,
                Ending::Finished(report) => return Ok(Some((report, None))),
                Ending::Withheld(report, obstacle) => return Ok(Some((report, Some(obstacle)))),
            };
            let resume_at = Instant::now() + pause;
            if resume_at > turn.end || resume_at + PAGE_TIME > turn.deadline {
                break pause;
            }
            sleep(pause).await;
        };
        // A sweep that is only waiting to retry some tasks does not hold back a new one.
        let is_long = !is_within(LONG_SWEEP, pass.state.started_at, reconciler.clock.now())
            && pass.state.attempts == 0;
        let continuation = Sweep { restarts: sweep.restarts, progress: Some(pass.state) };
        reconciler.queue.send_sweep(&continuation, pause).await?;
        *self.continued_at.lock().await = is_long.then(Instant::now);
        Ok(None)
    }
}

/// Stores the error in the marker, if it can: whatever failed the sweep may fail this write too.
async fn report_error(reconciler: &Reconciler, error: &Error) {
    let failure = match error {
        Error::Store(error) => Failure::from(error),
        other => Failure::transient(causes(other)),
    };
    let message = format!("The sweep failed: {}", failure.message);
    let _ =
        reconciler.report_obstacles(vec![Problem::new(Reason::SweepFailed, message)], None).await;
}

fn record_metrics(
    Reconciler { metrics, store, .. }: &Reconciler,
    report: &SweepReport,
    has_finished: bool,
) {
    let SweepSummary { listed, recorded, failed, .. } = report.summary;
    let used = f64::from(report.catalog_instances) / f64::from(store.settings().capacity());
    metrics.set("Tasks", recorded.into());
    metrics.set("FailedTasks", failed.into());
    metrics.set("CatalogUsePercent", 100.0 * used);
    if has_finished {
        tracing::info!(listed, recorded, failed, "finished a sweep");
        metrics.count("SweepsFinished");
    }
}
