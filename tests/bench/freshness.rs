//! How soon three Traefiks see the same starts and stops: with the ECS provider, with our defaults,
//! and with the fast setting of `docs/guide/connect.md`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use cloudmap_sd_tests::{Lambda, Stack, Traefik};
use shared::settings::PlacementKind::Catalog;
use simulator::{Simulator, TaskSpec};
use tokio::time::sleep;

use crate::fleet::{Fleet, real_time, service_name};
use crate::function::release;
use crate::table::{Table, median};
use crate::traefiks::{TASKS, cold_url, polling, rawdata, servers, with_ecs_provider};

/// A whole number of both providers' intervals, so that every phase of each is sampled alike.
const SAMPLING: Duration = Duration::from_secs(60);
const SAMPLES: usize = 97;
const FAST: [&str; 2] =
    ["--providers.http.pollinterval=100ms", "--providers.providersthrottleduration=50ms"];

pub fn measure(table: &mut Table) {
    let stack = Fleet::on_the_real_clock(TASKS, Catalog).stack;
    let [starts, stops] = real_time().block_on(side_by_side(&stack));
    for (measure, [peer, default, fast], most, least_ratio) in [
        ("A task ready, until Traefik routes to it", starts, 4.5, 4.0),
        ("A stop, until Traefik no longer routes to it", stops, 4.6, 1.0),
    ] {
        let ratio = |ours| peer.div_duration_f64(ours);
        let result =
            |ours| format!("{ours:.2?} against {peer:.2?}: {:.1} times sooner", ratio(ours));
        table.target(
            &format!("{measure}: defaults"),
            &result(default),
            &format!("{most} s"),
            default.as_secs_f64() <= most,
        );
        table.target(
            &format!("{measure}: fast"),
            &result(fast),
            &format!("{least_ratio} times sooner"),
            ratio(fast) >= least_ratio,
        );
    }
}

async fn side_by_side(stack: &Stack) -> [[Duration; 3]; 2] {
    let (aws, endpoint) = (&stack.aws, stack.aws.listen().await.expect("a port"));
    let mut workers = tokio::task::JoinSet::new();
    for _ in 0..4 {
        let variables = stack.environment(&endpoint, "annotator");
        workers
            .spawn(Lambda::start(&release("annotator"), &variables).await.poll_queue(aws.clone()));
    }
    // Or its first table would take a minute.
    aws.repeat_definitions_for_free("peer");
    let peer = with_ecs_provider(&endpoint, "peer").await.traefik;
    let mut variables = stack.environment(&endpoint, "discovery");
    let url = cold_url(variables.clone()).await;
    variables.push(("CLOUDMAP_SD_CACHE_SECONDS".to_owned(), "0".to_owned()));
    let uncached = cold_url(variables).await;
    let (default, fast) = (polling(&url, &[]).await, polling(&uncached, &FAST).await);
    let traefiks = [&peer, &default.traefik, &fast.traefik];

    aws.set_conditions(|conditions| conditions.start_up = 5000..=5000);
    let start = |index| aws.start_task("default", &service_name(index), TaskSpec::default());
    let (tasks, starts) = time_to_show(aws, traefiks, start).await;
    let stop = |index: usize| {
        aws.stop_task(&tasks[index]);
        tasks[index].clone()
    };
    [starts, time_to_show(aws, traefiks, stop).await.1]
}

/// Starts or stops tasks at even intervals. Returns them, and each Traefik's median delay.
async fn time_to_show(
    aws: &Simulator,
    traefiks: [&Traefik; 3],
    change: impl Fn(usize) -> String,
) -> (Vec<String>, [Duration; 3]) {
    let tasks = RefCell::new(Vec::new());
    let changes = async {
        let mut ticks = tokio::time::interval(SAMPLING / SAMPLES as u32);
        for index in 0..SAMPLES {
            ticks.tick().await;
            tasks.borrow_mut().push(change(index));
        }
    };
    let watch = async |traefik| {
        let (mut delays, mut last) = (BTreeMap::new(), None);
        while delays.len() < SAMPLES {
            sleep(Duration::from_millis(30)).await;
            let (now, table) = (aws.elapsed(), rawdata(traefik).await);
            // Parsing every table would take a core from what is measured.
            if last.replace(table.body.clone()).is_some_and(|last| last == table.body) {
                continue;
            }
            let servers = servers(&table);
            for task in tasks.borrow().iter().map(|id| aws.task(id)) {
                let url = format!("http://{}:8080", task.address.expect("an address"));
                let since = task.stopping_at.or(task.ready_at);
                if let Some(since) = since.filter(|_| servers.contains(&url) == task.ready) {
                    delays.entry(task.id).or_insert(now.saturating_sub(since));
                }
            }
        }
        median(delays.into_values().collect())
    };
    let [peer, default, fast] = traefiks.map(watch);
    let ((), peer, default, fast) = tokio::join!(changes, peer, default, fast);
    let delays = [peer, default, fast];
    (tasks.take(), delays)
}
