//! The guarantees.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cloudmap_sd_tests::{NAMESPACE, Stack};
use shared::Marker;
use shared::settings::PlacementKind;
use simulator::{Fault, InstanceChange, TaskFacts};

use crate::company::CATALOG;
use crate::history::{History, Verdict, ensure, is_service_record};
use crate::poller::{Poll, Route, poll};
use crate::schedule::{FaultProfile, Schedule};

/// Two rechecks, with the time to run them and to poll.
pub const TWO_RECHECKS: Duration = Duration::from_secs(2 * 40 + 10);
/// From a worker's first read to its write, with retries.
const ONE_RECONCILE: Duration = Duration::from_secs(20);
/// What the manual allows for a stop, with no fault, in its advice on SIGTERM.
const PROMPT_REMOVAL: Duration = Duration::from_secs(7);

/// What a passing run is allowed to have, and is counted for.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// Polls that lacked a ready task because their own read was stale.
    pub stale_polls: u64,
    /// How long each ready task was out of Cloud Map because of a stale read or a racing write.
    pub dropouts: Vec<Duration>,
}

/// Cloud Map says what ECS says, and ECS's own instances are as ECS left them.
pub async fn agreement(schedule: &Schedule, stack: &Stack) -> Verdict {
    for route in [Route::Prometheus, Route::Traefik] {
        let Poll { served, due, .. } = poll(stack, route).await.ok_or("a 503 with no fault")?;
        ensure(served == due, || format!("{route:?} has {served:?}, and ECS has {due:?}"))?;
    }
    let groups = stack.get("/prometheus").await.json();
    let mistagged =
        groups.as_array().into_iter().flatten().find(|it| {
            (it["labels"]["__meta_ecs_tag_task_team"] == "shop") != schedule.copies_tags
        });
    ensure(mistagged.is_none(), || format!("a target has the wrong tags: {mistagged:?}"))?;

    if !stack.settings().allow_list.label_prefixes.is_empty() {
        let (all, of_team) =
            (stack.targets().await, stack.get("/prometheus?label=team=shop").await);
        ensure(of_team.status == 200 && of_team.targets() == all, || {
            format!("a new label is missing: {of_team:?}")
        })?;
    }

    let aws = &stack.aws;
    let live: BTreeSet<_> =
        aws.tasks().into_iter().filter(|task| task.live).map(|task| task.id).collect();
    let instances: BTreeMap<_, _> =
        aws.instances(CATALOG).into_iter().chain(aws.instances(NAMESPACE)).collect();
    let unlabelled = aws.tasks().into_iter().filter(|task| !task.group.starts_with("service:"));
    let recorded =
        unlabelled.into_iter().find(|task| instances.keys().any(|(_, id)| *id == task.id));
    ensure(recorded.is_none(), || format!("a task with no label has a record: {recorded:?}"))?;
    // `catalog` may not mend what the last writes of `in-place` did to ECS's instances.
    if schedule.placement == PlacementKind::InPlace
        && stack.settings().placement == PlacementKind::Catalog
    {
        let ghost = aws
            .instances(CATALOG)
            .into_keys()
            .find(|(_, id)| id != Marker::ID && !live.contains(id));
        return ensure(ghost.is_none(), || format!("a record outlives its task: {ghost:?}"));
    }
    let ghost = instances.keys().find(|(_, id)| id != Marker::ID && !live.contains(id));
    ensure(ghost.is_none(), || format!("an instance outlives its task: {ghost:?}"))?;

    for change in
        aws.instance_changes().iter().filter(|it| it.caller == "ecs" && live.contains(&it.instance))
    {
        let key = (change.service.clone(), change.instance.clone());
        let instance =
            instances.get(&key).ok_or_else(|| format!("a live task lost its instance {key:?}"))?;
        let from_ecs = change
            .attributes
            .iter()
            .flatten()
            .filter(|(name, _)| *name != "AWS_INIT_HEALTH_STATUS");
        let lost = from_ecs
            .into_iter()
            .find(|(name, value)| instance.attributes.get(*name) != Some(value));
        ensure(lost.is_none(), || format!("{key:?} lost ECS's attribute {lost:?}"))?;
        ensure(instance.health != "UNHEALTHY", || format!("{key:?} is left unhealthy"))?;
    }
    Ok(())
}

/// A sweep of a quiet fleet.
pub fn only_the_marker(changes: &[InstanceChange]) -> Verdict {
    let written: Vec<_> = changes.iter().map(|change| change.instance.as_str()).collect();
    ensure(written == [Marker::ID], || format!("a sweep of a quiet fleet wrote {written:?}"))
}

/// What must have held at every moment.
pub fn history(schedule: &Schedule, history: &History) -> Result<Findings, String> {
    for change in history.changes.iter().filter(|it| it.caller != "ecs" && it.namespace != CATALOG)
    {
        ensure(schedule.placement == PlacementKind::InPlace, || {
            format!("catalog wrote outside its own services: {change:?}")
        })?;
        let left_by_ecs = |other: &InstanceChange| {
            other.instance == change.instance
                && other.service == change.service
                && other.caller == "ecs"
        };
        ensure(history.changes.iter().any(left_by_ecs), || {
            format!("we made an instance that ECS never had: {change:?}")
        })?;
    }
    let removals =
        history.changes.iter().filter(|it| it.caller != "ecs" && it.attributes.is_none());
    for change in removals.filter(|it| !is_service_record(&it.instance)) {
        let task = history.tasks.iter().find(|task| task.id == change.instance);
        let stopped =
            task.and_then(|task| task.stopping_at).is_some_and(|at| at <= change.accepted_at);
        ensure(stopped, || format!("we removed a live task's instance: {change:?}"))?;
    }
    if schedule.profile == FaultProfile::Calm {
        a_server_in_every_poll(history)?;
        every_removal_is_prompt(history)?;
    }
    let mut findings = Findings::default();
    for route in [Route::Prometheus, Route::Traefik] {
        for task in &history.tasks {
            stays_served(schedule, history, route, &task.id, &mut findings)?;
        }
    }
    Ok(findings)
}

/// A task that fails its health check is rightly dropped at once, whatever is to replace it. So
/// is one that has died with all others of its service.
fn a_server_in_every_poll(history: &History) -> Verdict {
    let mut before = Vec::new();
    for poll in history.polls.iter().filter(|poll| poll.route == Route::Traefik) {
        let served = history.tasks.iter().filter(|task| poll.served.contains(&task.id));
        let now: BTreeSet<_> = served.clone().map(|task| &task.group).collect();
        let fell_sick = |task: &&TaskFacts| {
            (task.unhealthy || history.killed.contains(&task.id)) && !poll.ready.contains(&task.id)
        };
        let routed: BTreeSet<_> =
            before.iter().copied().filter(|task| !fell_sick(task)).map(|it| &it.group).collect();
        ensure(now.is_superset(&routed), || {
            format!("at {:?} only {now:?} of {routed:?} have a server", poll.finished)
        })?;
        before = served.collect();
    }
    Ok(())
}

fn every_removal_is_prompt(history: &History) -> Verdict {
    for task in &history.tasks {
        let time = history.time_to_removal(task).unwrap_or_default();
        ensure(time <= PROMPT_REMOVAL, || {
            format!("with no fault, the record of {} outlived its stop by {time:?}", task.id)
        })?;
    }
    Ok(())
}

/// No 200 lacks a task that was served and is still due, unless a stale read or a racing write
/// caused it. Then it is back within two rechecks, counted from the end of the last fault that
/// held a reconcile up.
fn stays_served(
    schedule: &Schedule,
    history: &History,
    route: Route,
    task: &str,
    findings: &mut Findings,
) -> Verdict {
    let (mut was_served, mut out_since) = (false, None);
    for poll in history.polls.iter().filter(|poll| poll.route == route) {
        let stale = history.was_stale(poll);
        if poll.served.contains(task) || !poll.due.contains(task) {
            was_served = poll.due.contains(task);
            findings.dropouts.extend(out_since.take().map(|since| poll.finished - since));
        } else if was_served && stale {
            findings.stale_polls += 1;
        } else if was_served {
            let excused = out_since.is_some() || was_misled(history, task, poll.finished);
            ensure(excused, || {
                format!("at {:?} {route:?} lacks {task}, with no stale read or race", poll.finished)
            })?;
            let since = *out_since.get_or_insert(poll.finished);
            let deadline =
                last_hindrance(schedule, history, poll.finished).max(since) + TWO_RECHECKS;
            ensure(poll.finished <= deadline, || {
                format!("{route:?} has lacked {task} from {since:?} to {:?}", poll.finished)
            })?;
        }
    }
    Ok(())
}

/// Whether a write that stands at `time` came from a stale read, or crossed another write.
fn was_misled(history: &History, task: &str, time: Duration) -> bool {
    let landed = || {
        history
            .changes
            .iter()
            .filter(move |it| it.instance == task && it.effective_at.is_some_and(|at| at <= time))
    };
    let standing: BTreeMap<_, _> = landed().map(|change| (&change.service, change)).collect();
    standing.values().filter(|write| write.caller != "ecs").any(|write| {
        let while_reconciling =
            |at: Duration| at <= write.accepted_at && write.accepted_at <= at + ONE_RECONCILE;
        let stale = |it: &simulator::Injected| {
            it.fault == Fault::StaleRead && it.caller == write.caller && while_reconciling(it.at)
        };
        let crossed = |other: &InstanceChange| {
            other.service == write.service
                && ![&write.caller, "ecs"].contains(&other.caller.as_str())
                && other.effective_at.is_some_and(while_reconciling)
        };
        history.injected.iter().any(stale) || landed().any(crossed)
    })
}

/// When the faults before `time` stopped holding up the annotator's reconciles.
pub fn last_hindrance(schedule: &Schedule, history: &History, time: Duration) -> Duration {
    let ours =
        history.injected.iter().filter(|it| !it.caller.is_empty() && it.caller != "discovery");
    let faults = ours.filter_map(|it| match it.fault {
        Fault::SlowOperation => Some((it.at, 120)),
        Fault::FailedOperation | Fault::Throttle | Fault::ServerError | Fault::Hang => {
            Some((it.at, 0))
        }
        Fault::StaleRead if schedule.conditions.faults.staleness.as_secs() > 10 => Some((it.at, 0)),
        _ => None,
    });
    // A dead invocation's messages come back when their visibility ends.
    let hindrances =
        faults.chain(history.crashes.iter().map(|at| (*at, 360))).filter(|(at, _)| *at <= time);
    hindrances.map(|(at, seconds)| at + Duration::from_secs(seconds)).max().unwrap_or_default()
}
