//! The end of a sweep: unreadable instances go, and the marker is written, or withheld with a reason.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use model::{Owner, Problem, Reason, Traffic};
use shared::placement::Scope;
use shared::{Coverage, Entry, Marker, ServiceShares};

use super::pass::{MAX_ATTEMPTS, Pass};
use super::report::{SweepMode, SweepReport};
use super::state::Sweep;
use crate::error::Error;
use crate::failure::{Failure, Kind};
use crate::marker::not_shown;
use crate::queue::backoff;

/// The marker has room for the shares of about this many services.
const MAX_SHARES: usize = 100;

pub(super) enum Ending {
    /// There is more to do, after this pause.
    NotYet(Duration),
    Finished(SweepReport),
    /// It wrote no marker, and this is why.
    Withheld(SweepReport, Failure),
}

pub(super) async fn finish(pass: &mut Pass<'_>) -> Result<Ending, Error> {
    let (reconciler, repairs) = (pass.reconciler, pass.mode == SweepMode::Repair);
    let (store, writer) = (&reconciler.store, reconciler.marker());
    let entries = store.read(Scope::Everything).await?;
    let (mut recorded, mut clusters, mut readings) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    for entry in &entries {
        match entry.record() {
            Some(Ok(record)) if store.settings().watches(&record.cluster) => {
                clusters.insert(record.cluster.name().to_owned());
                readings.extend(entry.traffic().map(|it| (record.owner(), it)));
                recorded.insert(record.id);
            }
            // Had its task been running, the listing would have led us to rewrite it.
            Some(Err(_)) if repairs && entry.site.is_own() && !has_failed(&pass.state, entry) => {
                reconciler.writer().remove_unreadable(entry).await?;
            }
            _ => {}
        }
    }
    let state = &mut pass.state;
    (state.summary.recorded, state.summary.finished_at) =
        (recorded.len() as u32, reconciler.clock.now());
    let catalog_instances = entries.iter().filter(|entry| entry.site.is_own()).count() as u32;
    let report = SweepReport {
        summary: state.summary.clone(),
        changes: pass.changes.clone(),
        catalog_instances,
    };
    if !repairs {
        return Ok(match why_nothing_was_swept(state) {
            Some(obstacle) => Ending::Withheld(report, obstacle),
            None => Ending::Finished(report),
        });
    }

    let stored = store.marker().await?;
    if stored.as_ref().is_some_and(|marker| marker.layout != writer.layout()) {
        let obstacle =
            Failure::of_sweep("The stack's placement or shards changed during the sweep.");
        return Ok(Ending::Withheld(report, obstacle));
    }
    // Either read may be stale.
    let in_bulk = entries.iter().find_map(Entry::marker);
    let serving = stored
        .into_iter()
        .chain(in_bulk)
        .find(|it| it.layout == writer.layout() && it.sweep.is_some());
    let obstacle = why_nothing_was_swept(state)
        .or_else(|| why_no_first_marker(state).filter(|_| serving.is_none()));
    if let Some(obstacle) = obstacle {
        let obstacles = [obstacle.problem()].into_iter().chain(state.summary.failures.clone());
        writer.report(obstacles.collect()).await?;
        return Ok(Ending::Withheld(report, obstacle));
    }

    // Two sweeps would otherwise keep overwriting each other's marker while they wait to see their own.
    let latest = serving.as_ref().and_then(|it| Some(it.sweep.as_ref()?.started_at));
    if latest.is_some_and(|it| state.summary.started_at < it && it <= state.summary.finished_at) {
        return Ok(Ending::Finished(report));
    }

    let mut coverage = Coverage {
        shares: shares_to_hand_on(readings),
        unswept: state.failed_clusters.clone(),
        ..Coverage::default()
    };
    if let Some(Marker { coverage: before, .. }) = serving {
        // A cluster that fails for the first time has been swept before, unless it is new.
        coverage.unswept.retain(|name| before.unswept.contains(name) || !clusters.contains(name));
    }
    let marker = Marker { layout: writer.layout(), sweep: Some(state.summary.clone()), coverage };
    if writer.write(&marker).await? {
        return Ok(Ending::Finished(report));
    }
    state.attempts += 1;
    if state.attempts >= MAX_ATTEMPTS {
        return Err(not_shown().into());
    }
    Ok(Ending::NotYet(backoff(state.attempts)))
}

/// Each service's latest reading, unless it rolls. Those of open deployments come first.
fn shares_to_hand_on(mut readings: Vec<(Owner, Traffic)>) -> Vec<ServiceShares> {
    readings.sort_by(|a, b| a.0.cmp(&b.0));
    let latest = readings.chunk_by(|a, b| a.0 == b.0).filter_map(|all| {
        let traffic = Traffic::latest(all.iter().map(|it| &it.1)).filter(|it| !it.is_rolling())?;
        let (cluster, service) = (all[0].0.cluster.clone(), all[0].0.service()?.to_owned());
        Some(ServiceShares { cluster, service, traffic: traffic.clone() })
    });
    let mut shares = Vec::from_iter(latest);
    shares.sort_by_key(|it| Reverse((it.traffic.is_open, it.traffic.read_at)));
    shares.truncate(MAX_SHARES);
    shares
}

/// A sweep that could see no cluster must not renew the marker, whose age raises the alarm.
fn why_nothing_was_swept(state: &Sweep) -> Option<Failure> {
    let failed_all = !state.has_swept_a_cluster && !state.failed_clusters.is_empty();
    let of_clusters = main_failure(state).filter(|_| failed_all).map(|it| &it.message);
    let cause = state.no_cluster_list.as_ref().or(of_clusters)?;
    Some(Failure::of_sweep(format!("The sweep failed: {cause}")))
}

/// The first marker starts the answers, and one that lacked these tasks would be a wrong 200.
fn why_no_first_marker(state: &Sweep) -> Option<Failure> {
    let (recorded, left_out) = (state.summary.recorded, state.left_out.max(state.unanswered));
    let (cause, message) = if let Some(awaited) = &state.awaited {
        let owner: Vec<_> = awaited.cluster.iter().chain(&awaited.service).cloned().collect();
        (awaited, format!("The first sweep waits for {}.", owner.join("/")))
    } else if left_out > recorded || (recorded == 0 && !state.failed_clusters.is_empty()) {
        let message =
            format!("The first sweep recorded {recorded} tasks and failed on {left_out}.");
        (main_failure(state)?, message)
    } else {
        return None;
    };
    let may_pass = state.unanswered > 0 || state.was_denied;
    Some(Failure {
        reason: cause.reason,
        kind: if may_pass { Kind::Transient } else { Kind::Permanent },
        ..Failure::transient(format!("{message} {}", cause.message))
    })
}

/// A cluster's failure if there is one, else a task's.
fn main_failure(state: &Sweep) -> Option<&Problem> {
    let costs_tasks = |it: &&Problem| it.task.is_some() || it.reason == Reason::ClusterNotSwept;
    state.summary.failures.iter().find(costs_tasks).or(state.summary.failures.first())
}

fn has_failed(state: &Sweep, entry: &Entry) -> bool {
    let mut failed = state.summary.failures.iter().filter_map(|it| it.task.as_ref());
    failed.any(|task| task.as_str() == entry.id)
}
