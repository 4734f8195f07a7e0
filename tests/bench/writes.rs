//! The annotator, on the virtual clock: an ordinary hour, a burst, and a backfill.

use std::time::Duration;

use cloudmap_sd_tests::SWEEP;
use futures::future::{join, join_all};
use shared::settings::PlacementKind::{self, Catalog};
use simulator::{Calls, Simulator, TaskSpec};
use tokio::time::sleep;

use crate::fleet::{
    Fleet, TASKS_PER_SERVICE, Work, Workers, deploy, service_name, virtual_time, with_workers,
};
use crate::table::Table;

const HOUR: Duration = Duration::from_secs(3600);
const SWEEPS_AN_HOUR: u32 = 12;

/// An hour in which a tenth of the services deploy a new revision, one after the other.
pub fn an_hour(
    tasks: usize,
    placement: PlacementKind,
    workers: Workers,
    health_check: bool,
) -> (Calls, Work) {
    virtual_time().block_on(async {
        let stack = Fleet::new(tasks, placement).await.stack;
        let (aws, deploys) = (&stack.aws, (tasks / TASKS_PER_SERVICE / 10) as u32);
        aws.take_calls();
        let sweeps = async {
            for _ in 0..SWEEPS_AN_HOUR {
                aws.send_message(SWEEP);
                sleep(HOUR / SWEEPS_AN_HOUR).await;
            }
        };
        let deploys = (0..deploys).map(|index| async move {
            sleep(HOUR / deploys * index + Duration::from_secs(20)).await;
            roll(aws, &service_name(index as usize), health_check).await;
        });
        let (_, work) = with_workers(&stack, workers, join(sweeps, join_all(deploys))).await;
        assert_eq!(
            stack.annotator.store().snapshot().await.expect("a read").records.tasks.len(),
            tasks
        );
        (aws.calls(), work)
    })
}

fn healthy_after_15_s() -> TaskSpec {
    TaskSpec { healthy_after: Some(Duration::from_secs(15)), ..TaskSpec::default() }
}

/// Each old task stops on its own, which shares fewer calls than all at once.
async fn roll(aws: &Simulator, name: &str, health_check: bool) {
    let old = aws.tasks().into_iter().filter(|task| task.group == format!("service:{name}"));
    deploy(aws, name, health_check);
    let replacements = old.map(|old| async move {
        let new = aws.start_task("default", name, healthy_after_15_s());
        aws.task_is(&new, |task| task.ready).await;
        sleep(Duration::from_secs(5)).await;
        aws.stop_task(&old.id);
    });
    join_all(replacements).await;
}

pub fn measure(table: &mut Table) {
    let (few, ..) = burst(50, 1, true);
    for (services, health_check) in [(1, true), (100, false)] {
        let (calls, dead, last) = burst(500, services, health_check);
        let fleet = if health_check { "one service with a health check" } else { "100 services" };
        table.target(
            &format!("500 tasks start within a minute, {fleet}"),
            &format!(
                "{} of {} ECS calls throttled, {dead} dead letters; all served {} s after the last is ready",
                calls.throttled,
                calls.count("", "ecs:"),
                last.as_secs()
            ),
            "none, and none",
            calls.throttled == 0 && dead == 0,
        );
        if services == 1 {
            let [many, few] = [&calls, &few].map(|it| it.count("annotator", ""));
            table.target(
                "All our calls for those, against 50 tasks",
                &format!("{many} against {few}, {:.1} times", many as f64 / few as f64),
                "at most 12 times",
                many <= 12 * few,
            );
        }
    }
    let time = virtual_time().block_on(stop_behind_starts(2000));
    table.target(
        "A stop behind 2,000 starts, until its record is gone",
        &format!("{:.1} s", time.as_secs_f64()),
        "7 s",
        time <= Duration::from_secs(7),
    );
    // ECS uses just under its half of Cloud Map's limit all the while.
    let Fleet { stack, backfill, backfill_work: work } =
        virtual_time().block_on(Fleet::beside_ecs(10_000, Catalog, 24));
    let throttled = stack.aws.calls().throttled + stack.aws.throttled_by_cloud_map("ecs");
    table.target(
        "First sweep of 10,000 tasks",
        &format!(
            "{} s, in invocations of at most {} s; {throttled} calls to or of ECS throttled",
            backfill.as_secs(),
            work.longest.as_secs()
        ),
        "1,200 s, each under 60 s, and none",
        backfill.as_secs() <= 1200 && work.longest.as_secs() < 60 && throttled == 0,
    );
}

async fn stop_behind_starts(starts: usize) -> Duration {
    let stack = Fleet::new(100, Catalog).await.stack;
    let aws = &stack.aws;
    let leaving = aws.tasks().remove(0).id;
    let story = async {
        deploy(aws, "surge", false);
        aws.set_conditions(|it| it.start_up = 0..=0);
        for _ in 0..starts {
            aws.start_task("default", "surge", TaskSpec::default());
        }
        sleep(Duration::from_secs(5)).await;
        let stopped_at = aws.elapsed();
        aws.stop_task(&leaving);
        while aws.instances("cloudmap-sd").keys().any(|(_, id)| *id == leaving) {
            sleep(Duration::from_millis(100)).await;
        }
        aws.elapsed() - stopped_at
    };
    with_workers(&stack, Workers::Warm, story).await.0
}

fn burst(tasks: usize, services: usize, health_check: bool) -> (Calls, usize, Duration) {
    virtual_time().block_on(async {
        let stack = Fleet::new(1000, Catalog).await.stack;
        let aws = &stack.aws;
        (0..services).for_each(|index| deploy(aws, &service_name(index), health_check));
        aws.take_calls();
        let story = async {
            aws.send_message(SWEEP);
            let mut started = Vec::new();
            for index in 0..tasks {
                started.push(aws.start_task(
                    "default",
                    &service_name(index % services),
                    healthy_after_15_s(),
                ));
                sleep(Duration::from_millis(100)).await;
            }
            for task in &started {
                aws.task_is(task, |task| task.ready).await;
            }
            let ready = aws.elapsed();
            let served = async || {
                let snapshot = stack.annotator.store().snapshot().await.expect("a read");
                snapshot.records.iter().filter(|it| it.is_ready(&it.containers[0])).count()
            };
            while served().await < 1000 + tasks {
                sleep(Duration::from_secs(1)).await;
            }
            aws.elapsed() - ready
        };
        let (last, _) = with_workers(&stack, Workers::Warm, story).await;
        (aws.calls(), aws.dead_letters().len(), last)
    })
}
