//! What holds while ECS shifts a service's traffic.

use std::time::Duration;

use simulator::{Quirks, TaskFacts};

use crate::history::{History, Verdict, ensure};
use crate::poller::{Poll, Route};
use crate::schedule::{Schedule, Weather};

/// From a shift in ECS to the answer.
const PROMPTLY: Duration = Duration::from_secs(10);

pub fn history(schedule: &Schedule, history: &History) -> Verdict {
    let polls = Vec::from_iter(history.polls.iter().filter(|poll| poll.route == Route::Traefik));
    let tasks = Vec::from_iter(history.tasks.iter().filter(|task| !task.shares.is_empty()));
    let has_faults = schedule.weather != Weather::Calm || schedule.troubles.is_some();
    for poll in &polls {
        // A service that faults have kept from ever being read is taken to roll.
        let was_read = |task: &&TaskFacts| {
            history.changes.iter().any(|change| {
                change.attributes.as_ref().is_some_and(|it| it.contains_key("CLOUDMAP_SD_TRAFFIC"))
                    && change.effective_at.is_some_and(|at| at <= poll.started)
                    && tasks.iter().any(|it| it.id == change.instance && it.group == task.group)
            })
        };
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
