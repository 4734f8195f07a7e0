//! A service that ECS wants keeps its router, so that no broader one gets its requests.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use shared::settings::PlacementKind;

use crate::checks::last_hindrance;
use crate::company::SURGE;
use crate::history::{History, Verdict, ensure};
use crate::poller::Route;
use crate::schedule::{FaultProfile, Schedule};

/// One recheck, with the time to run it and to poll.
const ONE_REQUEUE: Duration = Duration::from_secs(40 + 10);

/// With no fault, no answer lacks a router that an earlier one had. Under faults it is back within
/// one requeue, counted from the end of the last fault that held a reconcile up.
pub fn history(schedule: &Schedule, history: &History) -> Verdict {
    // A router is lost with its shard, and a new layout is checked by its first answer.
    let troubles = schedule.troubles.as_ref();
    if troubles.is_some_and(|it| it.loss.is_some() || it.update.is_some()) {
        return Ok(());
    }
    let outages = troubles.into_iter().flat_map(|it| &it.outages).map(|it| &it.outage.during);
    let mut lasting_faults: Vec<_> = outages.collect();
    lasting_faults.extend(troubles.and_then(|it| it.full_quota.as_ref()));

    let mut known = BTreeSet::new();
    let mut missing_since = BTreeMap::new();
    for poll in history.polls.iter().filter(|poll| poll.route == Route::Traefik) {
        known.extend(poll.routers.iter().filter(|name| !name.contains(SURGE)));
        missing_since.retain(|name: &&String, _| !poll.routers.contains(*name));
        if history.was_stale(poll) {
            continue;
        }
        let now = poll.finished;
        for &name in known.iter().filter(|name| !poll.routers.contains(**name)) {
            let ends = lasting_faults.iter().filter(|it| it.start < now).map(|it| it.end);
            let last_end = ends.max();
            ensure(schedule.profile != FaultProfile::Calm || last_end.is_some(), || {
                format!("at {now:?} the router {name} is gone, with no fault")
            })?;
            let since = *missing_since.entry(name).or_insert(now);
            let mut hindered =
                last_hindrance(schedule, history, now).max(last_end.unwrap_or(since));
            if schedule.placement == PlacementKind::InPlace {
                hindered =
                    hindered.max(first_event_since_stop(history, name, since).unwrap_or(now));
            }
            ensure(now <= hindered.max(since) + ONE_REQUEUE, || {
                format!("the router {name} has been gone from {since:?} to {now:?}")
            })?;
        }
    }
    Ok(())
}

/// With `in-place`, ECS removes the last record itself, and only an event can tell the annotator.
/// This is when `service` sent the first one that was not lost, from its last stop before `time`.
fn first_event_since_stop(history: &History, service: &str, time: Duration) -> Option<Duration> {
    let group = format!("service:{service}");
    let tasks = history.tasks.iter().filter(|task| task.group == group);
    let stops = tasks.clone().filter_map(|task| task.stopping_at).filter(|at| *at <= time);
    let Some(stop) = stops.max() else { return Some(time) };
    tasks.flat_map(|task| &task.announced_at).copied().filter(|at| *at >= stop).min()
}
