//! Which looks follow a look, and when. No I/O. Each kind has an allowance, so every chain ends.

use std::time::Duration;

use jiff::Timestamp;
use shared::placement::Step;

use crate::queue::backoff;
use crate::reconcile::compose::is_complete;
use crate::reconcile::plan::Plan;
use crate::reconcile::request::{Followed, Origin, PATIENCE, Request, Spent};
use crate::reconcile::siblings::is_ready;

/// Longer than a stale read and a write's operation together.
const LATER: Duration = Duration::from_secs(40);
/// ECS sends no event when a health check passes.
const WHILE_WAITING: Duration = Duration::from_secs(3);
/// About as far apart as the tasks of one deploy start.
const LATER_SLACK: Duration = Duration::from_secs(10);

/// A write that was not seen may still be pending, and land after the task has stopped.
const MAX_RECHECKS_OF_WRITE: u8 = 4;
/// Ten minutes of later looks at a task that ECS is slow to stop.
const MAX_RECHECKS_OF_STOP: u8 = 15;
/// With their backoff these outlast the five minutes in which MISSING proves nothing.
const MAX_STALE: u8 = 20;
const MAX_RETRIES: u8 = 5;

/// A request to queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Requeue {
    pub delay: Duration,
    /// How much longer it may wait, to travel with others.
    pub slack: Duration,
    pub request: Request,
}

/// The requests to queue before any of the plan's changes is made.
pub(crate) fn before_writing(plan: &Plan, now: Timestamp) -> Vec<Requeue> {
    if plan.is_stale() {
        return Vec::from_iter(after_stale_reply(&plan.request));
    }
    later_look(plan).into_iter().chain(while_waiting(plan, now)).collect()
}

/// The same request again, with all its duties.
fn after_stale_reply(request: &Request) -> Option<Requeue> {
    let stale = request.spent.stale;
    (stale < MAX_STALE && request.origin <= Origin::Queue).then(|| Requeue {
        delay: backoff(stale).min(LATER),
        slack: Duration::ZERO,
        request: Request { spent: Spent { stale: stale + 1, ..request.spent }, ..request.clone() },
    })
}

/// The *look again* rule, and the late look for tags.
fn later_look(plan: &Plan) -> Option<Requeue> {
    let request = &plan.request;
    let is_deferred = plan.unlocated || plan.has_step(&Step::Defer);
    let mut spent = Spent { stale: 0, ..request.spent };
    // Each quick retry queues a later look. If those retried too, their number would multiply.
    spent.retries = if spent.retries == 0 { 0 } else { MAX_RETRIES };
    if plan.has_changes() {
        (spent.changes, spent.rechecks) = (spent.changes.saturating_add(1), 0);
    } else {
        let allowance = match () {
            () if is_deferred => MAX_RECHECKS_OF_STOP,
            () if !plan.unseen.is_empty() => MAX_RECHECKS_OF_WRITE,
            () => 0,
        };
        if spent.rechecks >= allowance && !request.tags_due {
            return None;
        }
        spent.rechecks = spent.rechecks.saturating_add(1);
    }

    let changed =
        plan.changes().map(|it| Followed { site: it.site.clone(), digest: it.step.digest() });
    let carried = if is_deferred { &request.follows } else { &plan.unseen };
    let deferred = plan.sites.iter().filter(|it| it.step == Step::Defer);
    let deferred = deferred.map(|it| Followed { site: it.site.clone(), digest: None });
    let mut follows: Vec<_> = changed.collect();
    let changes = follows.len();
    for followed in carried.iter().cloned().chain(deferred) {
        let is_repeat = |(n, it): (usize, &Followed)| {
            it.site == followed.site && (n < changes || followed.digest.is_none())
        };
        if !follows.iter().enumerate().any(is_repeat) {
            follows.push(followed);
        }
    }
    let request = Request {
        // A deferred removal needs ECS's word that the task has left RUNNING.
        stopped: request.stopped && !is_deferred,
        wait_until: None,
        tags_due: false,
        follows,
        spent,
        ..request.clone()
    };
    // Any other change may have taken a ready task out of the answers, until this look.
    let only_serves = plan.running().is_some_and(|it| is_ready(&it.record))
        && plan.has_changes()
        && !plan.has_step(&Step::Deregister);
    // Another worker may take both copies of a look. In every generation, that would multiply them.
    let is_first = plan.request.spent == Spent::default();
    let slack = if only_serves && is_first { LATER_SLACK } else { Duration::ZERO };
    Some(Requeue { delay: LATER, slack, request })
}

/// The *wait for health* rule. The deadline is copied, never extended.
fn while_waiting(plan: &Plan, now: Timestamp) -> Option<Requeue> {
    let (request, running) = (&plan.request, plan.running()?);
    let lacks_instance = plan.has_step(&Step::Wait);
    let wait_until = match request.origin {
        // The task's event was lost, or came before the stack did.
        Origin::Sweep if lacks_instance || plan.has_changes() => {
            running.started_at.checked_add(PATIENCE).ok()
        }
        _ => request.wait_until,
    };
    let record = &running.record;
    let is_hindered = plan.full_site.is_some()
        || record.awaits_deployment()
        || (!is_complete(record) && request.is_young(now));
    if lacks_instance || (record.awaits_health() && plan.full_site.is_none()) {
        // Two chains are at most half an interval apart, so they can always become one.
        let (delay, slack) = (WHILE_WAITING, WHILE_WAITING * 2 / 3);
        wait(request, wait_until?, now).map(|it| Requeue { delay, slack, ..it })
    } else {
        wait(request, wait_until.filter(|_| is_hindered)?, now)
    }
}

/// A look after a quarter of the time waited so far: what has not passed in seconds may last.
fn wait(request: &Request, until: Timestamp, now: Timestamp) -> Option<Requeue> {
    let left = Duration::try_from(until.duration_since(now)).ok().filter(|it| !it.is_zero())?;
    let quarter = Duration::from_secs(PATIENCE.saturating_sub(left).as_secs() / 4);
    let (wait_until, follows, spent) = (Some(until), Vec::new(), Spent::default());
    let request = Request { wait_until, tags_due: false, follows, spent, ..request.clone() };
    Some(Requeue { delay: quarter.clamp(WHILE_WAITING, LATER), slack: Duration::ZERO, request })
}

/// A write that is refused, as with `DuplicateRequest`, is tried again soon. When these run out, the later look remains.
pub(crate) fn after_refused_write(request: &Request) -> Option<Requeue> {
    let retries = request.spent.retries;
    (retries < MAX_RETRIES && request.origin != Origin::Sweep).then(|| Requeue {
        delay: backoff(retries),
        slack: Duration::ZERO,
        request: Request {
            wait_until: None,
            tags_due: false,
            spent: Spent { retries: retries + 1, ..request.spent },
            ..request.clone()
        },
    })
}

/// A new task that found no room waits for a freed place, unless it is being looked at anyway.
pub(crate) fn after_full_site(plan: &Plan, now: Timestamp) -> Option<Requeue> {
    let until = plan.request.wait_until.filter(|_| while_waiting(plan, now).is_none())?;
    wait(&plan.request, until, now)
}

#[cfg(test)]
mod tests {
    use jiff::ToSpan;
    use model::codec::Attributes;
    use model::{Container, TaskRecord};
    use shared::placement::Site;

    use super::*;
    use crate::reconcile::observe::{Observation, Running};
    use crate::reconcile::plan::SitePlan;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    /// The plan for a task's RUNNING event, which came at `NOW`.
    fn plan(step: Step, change: impl FnOnce(&mut TaskRecord)) -> Plan {
        let mut record = TaskRecord::example("api", "a".parse().unwrap());
        (record.deployed_at, record.service_created_at) = (Some(NOW), Some(NOW));
        change(&mut record);
        let request = Request::for_record(&record, Origin::Event);
        let running = Running {
            record,
            started_at: NOW,
            in_service: true,
            deployment_failure: None,
            reading: None,
            reading_failure: None,
        };
        Plan {
            request: Request { wait_until: Some(NOW + PATIENCE), ..request },
            observation: Observation::Running(running.into()),
            sites: vec![SitePlan { site: Site::Shard(0), exists: true, step }],
            unseen: Vec::new(),
            unlocated: false,
            full_site: None,
            traffic: Default::default(),
            has_open_reading: false,
        }
    }

    fn delays(plan: &Plan, seconds: i64) -> Vec<u64> {
        before_writing(plan, NOW + seconds.seconds()).iter().map(|it| it.delay.as_secs()).collect()
    }

    #[test]
    fn a_look_that_finds_nothing_to_change_ends_its_chain() {
        assert_eq!(delays(&plan(Step::Keep, |_| {}), 0), [0; 0]);
    }

    #[test]
    fn a_write_is_followed_by_a_look_that_knows_it() {
        let step = Step::Register(Attributes::new());
        let [Requeue { delay, request, .. }] =
            &before_writing(&plan(step.clone(), |_| {}), NOW)[..]
        else {
            panic!("one look");
        };
        assert_eq!((*delay, request.wait_until, request.spent.changes), (LATER, None, 1));
        assert_eq!(request.follows, [Followed { site: Site::Shard(0), digest: step.digest() }]);
    }

    #[test]
    fn a_look_that_may_have_to_bring_a_task_back_waits_for_no_other() {
        let unknown = Container { running: true, has_health_check: true, ..Container::default() };
        let write = || Step::Register(Attributes::new());
        let plans = [
            plan(write(), |_| {}),
            plan(write(), |record| record.containers.push(unknown)),
            plan(Step::Deregister, |_| {}),
        ];
        assert_eq!(plans.map(|it| before_writing(&it, NOW)[0].slack.as_secs()), [10, 0, 0]);
    }

    #[test]
    fn health_is_awaited_every_3_s_until_the_deadline() {
        let unknown = Container { running: true, has_health_check: true, ..Container::default() };
        let plan = plan(Step::Keep, |record| record.containers.push(unknown));
        assert_eq!([0, 599, 600].map(|at| delays(&plan, at)), [vec![3], vec![3], vec![]]);
    }

    #[test]
    fn an_unreadable_deployment_is_asked_for_less_and_less_often() {
        let plan = plan(Step::Keep, |record| record.deployed_at = None);
        assert_eq!(
            [0, 60, 400, 600].map(|at| delays(&plan, at)),
            [vec![3], vec![15], vec![40], vec![]]
        );
    }

    #[test]
    fn a_task_without_room_has_one_chain_of_looks() {
        let write = || Step::Register(Attributes::new());
        assert!(after_full_site(&plan(write(), |_| {}), NOW).is_some());
        assert_eq!(after_full_site(&plan(write(), |it| it.deployed_at = None), NOW), None);
    }

    #[test]
    fn stale_replies_and_deferred_removals_use_up_their_allowances() {
        for (observation, step, allowance) in [
            (Observation::Stale, Step::Keep, MAX_STALE),
            (Observation::Stopping, Step::Defer, MAX_RECHECKS_OF_STOP),
        ] {
            let first = Plan { observation, ..plan(step, |_| {}) };
            let next = |plan: &Plan| {
                Some(Plan { request: before_writing(plan, NOW).pop()?.request, ..plan.clone() })
            };
            let chain: Vec<_> = std::iter::successors(Some(first), next).take(100).collect();
            assert_eq!(chain.len(), usize::from(allowance) + 1);
            assert!(chain.iter().all(|plan| plan.request.follows.len() <= 1));
        }
    }
}
