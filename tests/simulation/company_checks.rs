//! What lasting faults may cost, and no more.

use std::ops::Range;
use std::time::Duration;

use simulator::{Interference, TaskFacts};

use crate::company::{CATALOG, SURGE};
use crate::history::{History, Verdict, ensure};
use crate::poller::Poll;
use crate::schedule::{FaultProfile, Schedule};
use crate::troubles::{INSTALL, Loss, SWEEP_INTERVAL, Trouble, Troubles};

/// From a task's change to the answer, while a worker also meets a call that hangs.
const PROMPTLY: Duration = Duration::from_secs(25);
/// A sweep that spends its minute of tries on some task.
const ONE_SWEEP: Duration = Duration::from_secs(130);
const NEXT_SWEEP: Duration = SWEEP_INTERVAL.saturating_add(ONE_SWEEP);

/// `CHECK=bystanders`, `first-answer`, `throttling` or `ecs-instances` runs only that one.
pub fn history(schedule: &Schedule, troubles: &Troubles, history: &History) -> Verdict {
    let checks = Checks { schedule, troubles, history };
    let runs = |name| std::env::var("CHECK").ok().is_none_or(|only| only == name);
    if runs("throttling") {
        let throttled = history.throttled_calls_of_ecs;
        ensure(throttled == 0, || format!("our writes got {throttled} of ECS's throttled"))?;
    }
    if runs("first-answer") {
        checks.first_answers_are_whole()?;
    }
    if runs("bystanders") && schedule.profile != FaultProfile::Rough {
        checks.polls_are_answered()?;
        history.polls.iter().try_for_each(|poll| checks.bystanders_are_served(poll))?;
    }
    if runs("ecs-instances") { checks.ecs_keeps_its_live_instances() } else { Ok(()) }
}

struct Checks<'a> {
    schedule: &'a Schedule,
    troubles: &'a Troubles,
    history: &'a History,
}

fn is_victim(trouble: &Trouble, task: &TaskFacts) -> bool {
    trouble.victims.iter().any(|name| task.group.strip_prefix("service:") == Some(name))
}

impl Checks<'_> {
    /// When the two functions got another placement or shard count.
    fn layout_change(&self) -> Option<Range<Duration>> {
        let Schedule { placement, shards, .. } = *self.schedule;
        let update = self
            .troubles
            .update
            .as_ref()
            .filter(|it| (it.placement, it.shards) != (placement, shards))?;
        Some(
            update.annotator_at.min(update.discovery_at)
                ..update.annotator_at.max(update.discovery_at),
        )
    }

    /// No first answer of a layout lacks a task that could have been recorded: any that was ready
    /// before, unless AWS refused a call that it needs and it was not being served.
    fn first_answers_are_whole(&self) -> Verdict {
        let (History { polls, tasks, .. }, change) = (self.history, self.layout_change());
        let first_from = |time| polls.iter().find(|poll| poll.started >= time);
        let switch =
            self.troubles.update.as_ref().map(|it| it.discovery_at).filter(|_| change.is_some());
        let install = polls.first().filter(|poll| switch.is_none_or(|at| poll.started < at));
        let after_change = switch.and_then(first_from).zip(change.map(|it| it.start));
        for (first, since) in install.map(|poll| (poll, INSTALL)).into_iter().chain(after_change) {
            let is_stale = self.history.was_stale(first);
            let before = polls.iter().rfind(|poll| poll.finished < since);
            let lacking = tasks.iter().find(|task| {
                let is_refused = self.troubles.outages.iter().any(|it| {
                    let is_final = matches!(it.outage.effect, Interference::Fail(code) if code != "ThrottlingException");
                    is_final && is_victim(it, task) && it.outage.during.start < first.finished
                        && (!it.delays_marker || it.outage.action == "ec2:" || it.outage.during.start > INSTALL)
                });
                first.due.contains(&task.id)
                    && !first.served.contains(&task.id)
                    && !self.may_lack_its_record(task, first.finished)
                    && task.ready_at.is_some_and(|at| at + Duration::from_secs(15) < since)
                    && (!is_refused || before.is_some_and(|poll| poll.served.contains(&task.id)))
            });
            ensure(lacking.is_none() || is_stale, || {
                format!("the first answer of a layout, at {:?}, lacks {lacking:?}", first.finished)
            })?;
        }
        Ok(())
    }

    /// Whether the task's record was in a shard that is lost by `now`, or met a full catalog.
    fn may_lack_its_record(&self, task: &TaskFacts, now: Duration) -> bool {
        let changes = || {
            let all = self.history.changes.iter();
            all.filter(|it| it.instance == task.id && it.namespace == CATALOG)
        };
        let was_lost = match self.troubles.loss {
            Some((at, Loss::Shard(n))) if at < now => {
                changes().any(|it| it.service == format!("tasks-{n}") && it.accepted_at <= at)
            }
            _ => false,
        };
        let full_since =
            self.troubles.full_quota.as_ref().map(|it| it.start).filter(|at| *at < now);
        let lacks_room = full_since.is_some_and(|at| {
            !changes().any(|it| it.accepted_at < at) || changes().any(|it| it.attributes.is_none())
        });
        was_lost || lacks_room
    }

    /// Until when the sweep that is due at `start` may take, if the outages that `hinder` it last.
    fn swept_by(&self, start: Duration, hinders: impl Fn(&Trouble) -> bool) -> Duration {
        let mut outages: Vec<_> = self.troubles.outages.iter().filter(|it| hinders(it)).collect();
        outages.sort_by_key(|it| it.outage.during.start);
        outages.iter().fold(start + ONE_SWEEP, |end, it| {
            if it.outage.during.start < end {
                end.max(it.outage.during.end + NEXT_SWEEP)
            } else {
                end
            }
        })
    }

    /// A poll gets 503 only while a first marker is being made, or may wait.
    fn polls_are_answered(&self) -> Verdict {
        let delays = |it: &Trouble| it.delays_marker;
        let mut waits = vec![Duration::ZERO..self.swept_by(INSTALL, delays)];
        waits.extend(
            self.layout_change().map(|it| {
                it.start..self.swept_by(it.end, |it| delays(it) || !it.victims.is_empty())
            }),
        );
        waits.extend(
            self.troubles.loss.map(|(at, _)| at..self.swept_by(at + SWEEP_INTERVAL, delays)),
        );
        // Most tasks may lack room if the quota was reached before the first sweep was done.
        let was_serving = |time| self.history.polls.iter().any(|poll| poll.finished < time);
        waits.extend(
            self.troubles
                .full_quota
                .iter()
                .filter(|it| !was_serving(it.start))
                .map(|it| it.start..it.end + NEXT_SWEEP),
        );
        let refused =
            self.history.refusals.iter().find(|at| !waits.iter().any(|it| it.contains(*at)));
        ensure(refused.is_none(), || format!("a poll got 503 at {refused:?}, outside {waits:?}"))
    }

    /// A service that no fault is aimed at is served as if there were none.
    fn bystanders_are_served(&self, poll: &Poll) -> Verdict {
        let (Troubles { outages, loss, full_quota, surge, .. }, now) =
            (self.troubles, poll.finished);
        let allowed =
            if self.schedule.profile == FaultProfile::Lossy { NEXT_SWEEP } else { PROMPTLY };
        // The surge's own tasks take their turns at the pace of writes, and the others queue behind.
        let allowed = allowed + surge.map_or(Duration::ZERO, |_| Duration::from_secs(20));
        let lacks_records = matches!(loss, Some((at, Loss::Shard(_))) if (*at..*at + NEXT_SWEEP).contains(&now))
            || full_quota.as_ref().is_some_and(|it| (it.start..it.end + NEXT_SWEEP).contains(&now));
        let is_bystander = |task: &&TaskFacts| {
            !task.group.ends_with(SURGE)
                && !outages.iter().any(|it| is_victim(it, task) && it.outage.during.start < now)
        };
        let is_overdue = |since: Option<Duration>| since.is_some_and(|at| at + allowed < now);
        for task in self.history.tasks.iter().filter(is_bystander) {
            let (id, group, is_served) = (&task.id, &task.group, poll.served.contains(&task.id));
            let is_missing =
                poll.due.contains(id) && !is_served && is_overdue(task.ready_at) && !lacks_records;
            ensure(!is_missing, || format!("at {now:?} the bystander {group} lacks {id}"))?;
            ensure(!is_served || !is_overdue(task.stopping_at), || {
                format!("at {now:?} the bystander {group} still has {id}, which has stopped")
            })?;
        }
        // While ECS shifts a service's traffic, none of its tasks is due, but one must serve.
        let tasks = || self.history.tasks.iter().filter(is_bystander);
        let unserved = tasks()
            .filter(|it| poll.ready.contains(&it.id) && is_overdue(it.ready_at))
            .find(|task| !tasks().any(|it| it.group == task.group && poll.served.contains(&it.id)));
        ensure(unserved.is_none() || lacks_records, || {
            format!("at {now:?} nothing serves for {unserved:?}")
        })
    }

    fn ecs_keeps_its_live_instances(&self) -> Verdict {
        let History { changes, tasks, .. } = self.history;
        let mut removals = changes
            .iter()
            .filter(|it| it.caller != "ecs" && it.namespace != CATALOG && it.attributes.is_none());
        let of_live_task = removals.find(|removal| {
            let task = tasks.iter().find(|task| task.id == removal.instance);
            task.and_then(|task| task.stopping_at).is_none_or(|at| at > removal.accepted_at)
        });
        ensure(of_live_task.is_none(), || {
            format!("we removed a live task's instance: {of_live_task:?}")
        })
    }
}
