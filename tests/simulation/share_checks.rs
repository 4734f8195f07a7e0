//! What holds while ECS shifts a service's traffic.

use std::time::Duration;

use model::codec;
use simulator::{Quirks, TaskFacts};

use crate::checks::{TWO_RECHECKS, last_hindrance};
use crate::history::{History, Verdict, ensure};
use crate::poller::{Poll, Route};
use crate::schedule::{FaultProfile, Schedule};

/// From a shift in ECS to the answer.
const PROMPTLY: Duration = Duration::from_secs(10);

pub fn history(schedule: &Schedule, history: &History) -> Verdict {
    let polls = Vec::from_iter(history.polls.iter().filter(|poll| poll.route == Route::Traefik));
    let tasks = Vec::from_iter(history.tasks.iter().filter(|task| !task.shares.is_empty()));
    let has_faults = schedule.profile != FaultProfile::Calm || schedule.troubles.is_some();
    for poll in &polls {
        let was_read = |task: &&TaskFacts| is_known_to_shift(schedule, history, task, poll.started);
        let served = tasks.iter().copied().filter(|task| poll.served.contains(&task.id));
        green_waits_for_its_first_share(
            poll,
            &Vec::from_iter(served.filter(|it| !has_faults || was_read(it))),
        )?;
    }

    let Quirks { no_weights, weights_lag, .. } = schedule.quirks;
    if !has_faults && !no_weights && weights_lag.is_zero() {
        // An answer stands until the next poll.
        polls.windows(2).try_for_each(|it| shares_are_ecss(it[0], it[1].finished, &tasks))?;
    }
    Ok(())
}

/// A service that faults have kept from ever being read is taken to roll. Once ECS has answered,
/// that holds only until a record says otherwise, or for as long as faults keep it from being written.
fn is_known_to_shift(
    schedule: &Schedule,
    history: &History,
    task: &TaskFacts,
    now: Duration,
) -> bool {
    let name = task.group.trim_start_matches("service:");
    let Some(&described_at) = history.first_described_at.get(name) else { return false };
    let outages = schedule.troubles.iter().flat_map(|it| &it.outages).map(|it| &it.outage.during);
    let last_outage = outages.filter(|it| it.start < now).map(|it| it.end).max();
    let hindered = last_hindrance(schedule, history, now).max(last_outage.unwrap_or_default());
    if described_at.max(hindered) + TWO_RECHECKS < now {
        return true;
    }
    let shown = history.changes.iter().filter(|it| it.effective_at.is_some_and(|at| at <= now));
    let mut records =
        shown.filter_map(|it| codec::decode(&it.instance, it.attributes.as_ref()?)?.ok());
    records.any(|record| record.group == task.group && record.needs_weight)
}

/// The shares that `task` has had from `start` to `end`.
fn shares(task: &TaskFacts, start: Duration, end: Duration) -> Vec<u16> {
    let first = task.shares.iter().rposition(|(since, _)| *since <= start);
    let later = task.shares[first.unwrap_or_default()..].iter().filter(|(since, _)| *since <= end);
    // Until its first deploy, a service's only revision has all.
    let alone = (first.is_none() && task.shares[0].1 == 100).then_some(100);
    alone.into_iter().chain(later.map(|(_, share)| *share)).collect()
}

/// Under every fault, a revision that has never had a share is no server beside another.
fn green_waits_for_its_first_share(poll: &Poll, served: &[&TaskFacts]) -> Verdict {
    let has_had_one =
        |task: &TaskFacts| shares(task, Duration::ZERO, poll.finished).iter().any(|it| *it > 0);
    let early = served.iter().filter(|task| !has_had_one(task)).find(|task| {
        served.iter().any(|other| {
            other.group == task.group
                && other.shares != task.shares
                && poll.ready.contains(&other.id)
        })
    });
    ensure(early.is_none(), || {
        format!("at {:?} {early:?} is served before its share", poll.finished)
    })
}

/// With no fault, each steady task's share is one that ECS gave it in the last 10 s.
fn shares_are_ecss(poll: &Poll, until: Duration, tasks: &[&TaskFacts]) -> Verdict {
    for time in [poll.finished, until] {
        let since = time.saturating_sub(PROMPTLY);
        let is_steady = |task: &TaskFacts| {
            task.ready_at.is_some_and(|at| at + 2 * PROMPTLY < time)
                && task.stopping_at.is_none_or(|at| at > time)
                && poll.ready.contains(&task.id)
        };
        for task in tasks.iter().filter(|task| task.ready_at.is_some_and(|at| at < time)) {
            let served = poll.shares.get(&task.id).copied().unwrap_or_default();
            let has_rival = tasks
                .iter()
                .any(|it| it.group == task.group && it.shares != task.shares && is_steady(it));
            let given = shares(task, since, time);
            let holds = given.contains(&served) || !has_rival || (served == 0 && !is_steady(task));
            ensure(holds, || {
                format!("at {time:?} {task:?} has {served}%, and ECS gave it {given:?}")
            })?;
        }
    }
    Ok(())
}
