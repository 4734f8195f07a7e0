//! What an open deployment costs, and how soon a shift or a loss of health shows. On the virtual clock.

use std::time::Duration;

use cloudmap_sd_tests::{SWEEP, Stack};
use shared::settings::PlacementKind::Catalog;
use simulator::{Stage, TaskSpec};
use tokio::time::sleep;

use crate::fleet::{Fleet, Workers, deploy, virtual_time, with_workers};
use crate::table::{Table, median};

const MINUTE: Duration = Duration::from_secs(60);
const SERVICE: &str = "watched";

pub fn measure(table: &mut Table) {
    let spread = |times: &[Duration]| {
        let worst = times.iter().max().copied().unwrap_or_default();
        (
            format!(
                "{:.1} s, at worst {:.1} s",
                median(times.to_vec()).as_secs_f64(),
                worst.as_secs_f64()
            ),
            worst,
        )
    };
    for tasks in [2, 500] {
        let ([closed, open], shifts) = virtual_time().block_on(a_linear_deploy(tasks));
        let calls = open.iter().zip(&closed).map(|(open, closed)| open.saturating_sub(*closed));
        let (most, total) = (calls.clone().max().unwrap_or_default(), calls.sum::<u64>());
        table.target(
            &format!("ECS calls a minute for an open deployment of {tasks} tasks"),
            &format!("{:.1}, at most {most}", total as f64 / open.len() as f64),
            "at most 40",
            most <= 40,
        );
        table.note(
            &format!("A shift of {tasks} tasks' traffic, until it is in `/traefik`"),
            &spread(&shifts).0,
        );
    }
    for tasks in [2, 500] {
        let (times, worst) = spread(&virtual_time().block_on(losses_of_health(tasks)));
        let measure =
            format!("A replacement's launch, until the unhealthy one of {tasks} tasks is out");
        table.target(&measure, &times, "5 s", worst <= Duration::from_secs(5));
    }
    for (measure, services, most) in [("One rollback", 1, 10), ("120 rollbacks at once", 120, 20)] {
        let time = virtual_time().block_on(roll_back(services));
        table.target(
            &format!("{measure}, until `/traefik` has no green server"),
            &format!("{:.1} s", time.as_secs_f64()),
            &format!("{most} s"),
            time <= Duration::from_secs(most),
        );
    }
}

fn start(stack: &Stack, count: usize) -> Vec<String> {
    (0..count).map(|_| stack.aws.start_task("default", SERVICE, TaskSpec::default())).collect()
}

/// How long `/traefik` takes to give `task` that percentage, or with `None` to drop it.
async fn time_until(stack: &Stack, task: &str, share: Option<u16>) -> Duration {
    let address = format!("{}:8080", stack.aws.task(task).address.expect("an address"));
    let (started, url) = (stack.aws.elapsed(), format!("/traefik?service={SERVICE}"));
    while stack.get_with(&url, &[("authorization", "Bearer token")]).await.shares().get(&address)
        != share.as_ref()
    {
        assert!(stack.aws.elapsed() < started + 10 * MINUTE, "{task} never gets {share:?}");
        sleep(Duration::from_millis(200)).await;
    }
    stack.aws.elapsed() - started
}

/// Ten minutes with two sweeps and a shift in each, before the deployment has closed and after.
/// Returns each minute's ECS calls, and how long each shift took.
async fn a_linear_deploy(tasks: usize) -> ([Vec<u64>; 2], Vec<Duration>) {
    let stack = Fleet::new(100, Catalog).await.stack;
    let aws = &stack.aws;
    let story = async {
        aws.set_strategy("default", SERVICE, "LINEAR");
        let [_, green] = [(); 2].map(|()| {
            deploy(aws, SERVICE, false);
            start(&stack, tasks / 2)
        });
        let (mut calls, mut shifts) = ([Vec::new(), Vec::new()], Vec::new());
        for is_open in [true, false] {
            sleep(10 * MINUTE).await;
            for minute in 1..=10_u16 {
                aws.take_calls();
                if minute % 5 == 0 {
                    aws.send_message(SWEEP);
                }
                let shift = async {
                    sleep(Duration::from_millis(500) * minute.into()).await;
                    aws.advance("default", SERVICE, Stage::shift((minute * 10).into()));
                    time_until(&stack, &green[0], Some(minute * 10)).await
                };
                let (time, ()) = futures::join!(
                    futures::future::join_all(is_open.then_some(shift)),
                    sleep(MINUTE)
                );
                shifts.extend(time);
                calls[usize::from(is_open)].push(aws.calls().count("", "ecs:"));
            }
            aws.advance("default", SERVICE, Stage::SUCCESSFUL);
        }
        (calls, shifts)
    };
    with_workers(&stack, Workers::Warm, story).await.0
}

async fn losses_of_health(tasks: usize) -> Vec<Duration> {
    let stack = Fleet::new(100, Catalog).await.stack;
    let story = async {
        deploy(&stack.aws, SERVICE, true);
        let (mut running, mut times) = (start(&stack, tasks), Vec::new());
        for _ in 0..21 {
            sleep(5 * MINUTE).await;
            let sick = running.remove(0);
            stack.aws.set_health(&sick, false);
            running.extend(start(&stack, 1));
            times.push(time_until(&stack, &sick, None).await);
            stack.aws.stop_task(&sick);
        }
        times
    };
    with_workers(&stack, Workers::Warm, story).await.0
}

/// Rolls back so many services, in each of which green has had half of the traffic.
async fn roll_back(services: usize) -> Duration {
    let stack = Fleet::new(100, Catalog).await.stack;
    let aws = &stack.aws;
    let names = Vec::from_iter((0..services).map(|index| format!("{SERVICE}-{index}")));
    let advance = |stage| names.iter().for_each(|name| aws.advance("default", name, stage));
    let servers = async || {
        stack.get_with("/traefik", &[("authorization", "Bearer token")]).await.servers().len()
    };
    let story = async {
        for _ in ["blue", "green"] {
            for name in &names {
                aws.set_strategy("default", name, "CANARY");
                deploy(aws, name, false);
                aws.start_task("default", name, TaskSpec::default());
            }
            sleep(2 * MINUTE).await;
        }
        advance(Stage::shift(50.0));
        sleep(3 * MINUTE).await;
        assert_eq!(servers().await, 100 + 2 * services);

        let started = aws.elapsed();
        advance(Stage::ROLLING_BACK);
        while servers().await > 100 + services {
            sleep(Duration::from_millis(200)).await;
        }
        let time = aws.elapsed() - started;
        advance(Stage::ROLLED_BACK);
        time
    };
    with_workers(&stack, Workers::Warm, story).await.0
}
