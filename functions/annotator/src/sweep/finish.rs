//! The end of a sweep: removes unreadable instances, and writes the marker or says why it cannot.

use std::collections::BTreeSet;
use std::time::Duration;

use model::ClusterArn;
use shared::{Coverage, Marker, SweepSummary};

use super::pass::{MAX_ATTEMPTS, Pass, read_index};
use super::report::{SweepMode, SweepReport};
use crate::error::Error;
use crate::failure::Failure;
use crate::reconcile::{Index, marker_not_visible};
use crate::timing::backoff;

pub(super) enum Ending {
    /// There is more to do, after this pause.
    NotYet(Duration),
    Finished(SweepReport),
    /// It wrote no marker, and this is why.
    Withheld(SweepReport, Failure),
}

pub(super) async fn finish(pass: &mut Pass<'_>) -> Result<Ending, Error> {
    let reconciler = pass.reconciler;
    let index = read_index(reconciler).await?;
    let report = report(pass, &index);
    let failures = &pass.state.failures;
    let saw_nothing = failures.why_nothing_was_swept(!pass.state.swept_clusters.is_empty());
    if pass.mode == SweepMode::DryRun {
        return Ok(match saw_nothing {
            Some(obstacle) => Ending::Withheld(report, obstacle),
            None => Ending::Finished(report),
        });
    }
    remove_unreadable(pass, &index).await?;

    let stored = reconciler.store.marker().await?;
    if stored.as_ref().is_some_and(|marker| marker.layout != reconciler.layout()) {
        let obstacle =
            Failure::of_sweep("The stack's placement or shards changed during the sweep.");
        return Ok(Ending::Withheld(report, obstacle));
    }
    // Either read may be stale.
    let in_bulk = index.instances(Marker::ID).iter().find_map(|it| it.entry.marker());
    let mut markers = stored.into_iter().chain(in_bulk);
    let serving = markers.find(|it| it.layout == reconciler.layout() && it.sweep.is_some());
    let obstacle = match &serving {
        Some(_) => saw_nothing,
        None => saw_nothing.or(failures.why_no_first_marker(report.summary.recorded)),
    };
    if let Some(obstacle) = obstacle {
        let obstacles = [obstacle.problem()].into_iter().chain(failures.examples()).collect();
        reconciler.report_obstacles(obstacles, pass.state.previous.clone()).await?;
        return Ok(Ending::Withheld(report, obstacle));
    }

    // If a later sweep has written its marker, keep that one. Two sweeps would otherwise keep
    // overwriting each other's marker, each waiting to see its own.
    let latest = serving.as_ref().and_then(|it| Some(it.sweep.as_ref()?.started_at));
    if latest.is_some_and(|it| report.summary.started_at < it && it <= report.summary.finished_at) {
        return Ok(Ending::Finished(report));
    }
    let marker = Marker {
        layout: reconciler.layout(),
        sweep: Some(report.summary.clone()),
        coverage: coverage(pass, &index, serving.as_ref()),
    };
    if reconciler.write_marker(&marker).await? {
        return Ok(Ending::Finished(report));
    }
    pass.state.attempts += 1;
    if pass.state.attempts >= MAX_ATTEMPTS {
        return Err(marker_not_visible().into());
    }
    Ok(Ending::NotYet(backoff(pass.state.attempts)))
}

fn report(pass: &Pass, index: &Index) -> SweepReport {
    let settings = pass.reconciler.store.settings();
    let watched = index.keys.iter().filter(|(key, _)| settings.watches(&key.cluster));
    let summary = SweepSummary {
        started_at: pass.state.started_at,
        finished_at: pass.reconciler.clock.now(),
        listed: pass.state.listed,
        recorded: watched.map(|(_, tasks)| tasks.len() as u32).sum(),
        failed: pass.state.failures.count(),
        failures: pass.state.failures.examples(),
    };
    let catalog_instances =
        index.all().filter(|it| it.entry.cloud_map_service.is_own()).count() as u32;
    SweepReport { summary, changes: pass.changes.clone(), catalog_instances }
}

/// Removes our instances that cannot be decoded. If their task or service still existed, the sweep
/// would have rewritten them, unless it failed on that task.
async fn remove_unreadable(pass: &Pass<'_>, index: &Index) -> Result<(), Error> {
    for instance in index.all() {
        let entry = &instance.entry;
        if !entry.cloud_map_service.is_own() || instance.record.is_some() {
            continue;
        }
        let is_unreadable = matches!(entry.record(), Some(Err(_)))
            || matches!(entry.service_record(), Some(Err(_)));
        if is_unreadable && !pass.state.failures.has_failed_task(&entry.id) {
            pass.reconciler.remove_unreadable(entry).await?;
        }
    }
    Ok(())
}

fn coverage(pass: &Pass, index: &Index, serving: Option<&Marker>) -> Coverage {
    let failed = &pass.state.failures.clusters;
    let mut unswept = failed.clone();
    if let Some(Marker { coverage: before, .. }) = serving {
        // A cluster that fails for the first time has been swept before, unless it is new.
        let recorded: BTreeSet<_> = index.keys.keys().map(|key| key.cluster.name()).collect();
        unswept.retain(|name| before.unswept.contains(name) || !recorded.contains(name.as_str()));
    }
    let mut rolling = BTreeSet::new();
    for (key, tasks) in &index.keys {
        let needs_weight = |task| index.record(task).is_some_and(|it| it.needs_weight);
        if !tasks.is_empty() && !tasks.iter().any(needs_weight) {
            rolling.extend(key.service().as_ref().map(Coverage::checksum));
        }
    }
    let mut clusters: BTreeSet<_> = pass.state.swept_clusters.union(failed).cloned().collect();
    // Include the clusters in the settings, so that a URL that names one is not taken for a typo
    // before ECS has that cluster.
    let named = &pass.reconciler.store.settings().clusters;
    clusters.extend(named.iter().map(|it| ClusterArn::name_in(it).to_owned()));
    Coverage { unswept, clusters, rolling, ..Coverage::default() }
}
