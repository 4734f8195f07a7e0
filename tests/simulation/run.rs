//! Runs one schedule from an empty account to a quiet fleet.

use std::cell::RefCell;
use std::time::Duration;

use cloudmap_sd_tests::SWEEP;
use fastrand::Rng;
use futures::future::{Either, join_all, select};
use serde_json::json;
use simulator::{Faults, Queue, Simulator};
use tokio::time::sleep;

use crate::checks::{self, Findings};
use crate::company::{self, Company};
use crate::company_checks;
use crate::functions::Functions;
use crate::history::{History, Verdict};
use crate::poller::keep_polling;
use crate::router_checks;
use crate::schedule::{FaultProfile, Schedule};
use crate::scheduler::{Killed, Scheduler};
use crate::share_checks;
use crate::troubles::INSTALL;

/// A redriven event comes an hour late, and every chain that it starts has an allowance.
const LONGEST_DRAIN: Duration = Duration::from_secs(3 * 3600);

pub fn run(schedule: &Schedule) -> (History, Result<Findings, String>) {
    // The SDK draws its retry jitter and idempotency tokens from this thread's generator.
    fastrand::seed(schedule.seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime").block_on(async {
        let mut rng = Rng::with_seed(!schedule.seed);
        let aws = Simulator::new(schedule.conditions.clone(), rng.u64(..));
        aws.set_quirks(schedule.quirks);
        let stack = company::deploy(&aws, schedule, schedule.placement, schedule.shards, "");
        let functions = &Functions::new(stack.clone(), rng.fork(), schedule.crashes);
        let (polls, refusals, polled) =
            (RefCell::default(), RefCell::default(), &stack.clone().into());
        let company = schedule.troubles.as_ref().map(|troubles| Company {
            schedule,
            troubles,
            aws: &aws,
            functions,
            polled,
        });

        let workers = async {
            if company.is_some() {
                sleep(INSTALL - Duration::from_millis(1)).await;
                aws.purge_queue();
            }
            futures::join!(
                functions.work("worker-1", Queue::Main),
                functions.work("worker-2", Queue::Main),
                functions.work("worker-3", Queue::Stops),
                functions.work("worker-4", Queue::Stops),
            )
        };
        let poller = async {
            match &company {
                Some(company) => company.keep_polling(&polls, &refusals).await,
                None => keep_polling(&stack, &polls).await,
            }
        };
        let background = async { futures::join!(workers, poller) };
        let killed = Killed::default();
        let story = play(schedule, company.as_ref(), functions, &killed, rng);
        let Either::Left((verdict, _)) = select(Box::pin(story), Box::pin(background)).await else {
            unreachable!("workers and pollers never end")
        };
        aws.stop_interfering();
        let history = History {
            tasks: aws.tasks(),
            changes: aws.instance_changes(),
            injected: aws.injected(),
            crashes: functions.crashes.take(),
            polls: polls.take(),
            refusals: refusals.take(),
            throttled_calls_of_ecs: aws.throttled_by_cloud_map("ecs"),
            killed: killed.take(),
            first_described_at: aws.first_described_at(),
        };
        let verdict = share_checks::history(schedule, &history)
            .and(router_checks::history(schedule, &history))
            .and(verdict);
        let verdict = match &schedule.troubles {
            Some(troubles) => company_checks::history(schedule, troubles, &history)
                .and(verdict)
                .map(|()| Findings::default()),
            None => verdict.and_then(|()| checks::history(schedule, &history)),
        };
        (history, verdict)
    })
}

async fn play(
    schedule: &Schedule,
    company: Option<&Company<'_>>,
    functions: &Functions,
    killed: &Killed,
    mut rng: Rng,
) -> Verdict {
    let aws = &functions.stack.borrow().aws.clone();
    if company.is_none() {
        aws.send_message(SWEEP);
    }
    let mut stories = Vec::new();
    for service in &schedule.services {
        let delay =
            company.map_or(Duration::ZERO, |_| INSTALL + Duration::from_secs(rng.u64(..150)));
        stories.push(Scheduler::create(aws, service, rng.fork()).tell_story(delay, killed));
    }
    let sweeps = async {
        let mut environment = None;
        for pause in &schedule.sweeps {
            sleep(*pause).await;
            let swept = functions.invoke("sweeper", &mut environment, json!({ "sweep": {} })).await;
            // A stack's sweeps are on the queue, which delivers them again unless they are lost.
            if swept.is_none() && schedule.profile != FaultProfile::Hostile {
                aws.send_message(SWEEP);
            }
        }
    };
    futures::join!(join_all(stories), sweeps, join_all(company.map(Company::play)));
    drain(aws, functions).await?;

    aws.set_conditions(|conditions| conditions.faults = Faults::default());
    functions.crash_chance.replace(0.0);
    if schedule.profile == FaultProfile::Hostile || company.is_some() {
        aws.send_message(SWEEP);
        drain(aws, functions).await?;
    }
    let stack = functions.stack.borrow().clone();
    if company.is_some() {
        sleep(stack.settings().cache).await;
    }
    checks::agreement(schedule, &stack).await?;

    let before = aws.instance_changes().len();
    aws.send_message(SWEEP);
    drain(aws, functions).await?;
    checks::only_the_marker(&aws.instance_changes()[before..])?;
    match aws.dead_letters().first() {
        Some(message) if schedule.profile == FaultProfile::Calm && company.is_none() => {
            Err(format!("a message was dead-lettered: {message}"))
        }
        _ => Ok(()),
    }
}

async fn drain(aws: &Simulator, functions: &Functions) -> Verdict {
    let deadline = aws.elapsed() + LONGEST_DRAIN;
    while !aws.is_quiet() || *functions.running.borrow() > 0 {
        if aws.elapsed() > deadline {
            return Err(format!("a chain of requeues never ends: {:?}", aws.queued()));
        }
        let busy = *functions.running.borrow() > 0;
        let idle_for = aws.time_to_next_change().filter(|_| !busy).unwrap_or_default();
        sleep(idle_for.max(Duration::from_secs(1))).await;
    }
    Ok(())
}
