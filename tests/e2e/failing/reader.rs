//! The reader that the function and `serve` share, under Cloud Map's limits and stalls.

use cloudmap_sd_tests::{NAMESPACE, Stack};
use futures::future::join_all;
use shared::settings::PlacementKind::{Catalog, InPlace};
use shared::settings::Variable;
use simulator::{
    Aim, Fault, Faults, Interference, Outage, Registry, ServiceSpec, Simulator, TaskSpec,
};
use tokio::time::sleep;

use super::{SECOND, THROTTLED, cold};
use crate::web;

/// Four namespaces and 300 Cloud Map services, of which one has a task.
async fn many_services(cache_seconds: &str) -> Stack {
    let (aws, namespaces) = (Simulator::default(), [NAMESPACE, "b", "c", "d"]);
    (0..299).for_each(|n| drop(aws.cloud_map_service(namespaces[n % 4], &format!("service-{n}"))));
    let settings =
        [(Variable::Namespaces, &*namespaces.join(",")), (Variable::CacheSeconds, cache_seconds)];
    let stack = Stack::deploy(aws, InPlace, &settings);
    stack.run(web("api"), TaskSpec::default()).await;
    stack.sweep().await;
    stack.aws.limit_cloud_map_rates();
    stack.aws.set_conditions(|conditions| conditions.latency = 30..=30);
    stack
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_outlasts_a_poll_is_finished_by_the_next() {
    for (cache_seconds, interval, polls) in [("", 5, 36), ("0", 5, 12), ("", 60, 8)] {
        let stack = many_services(cache_seconds).await;
        let (started, mut statuses) = (stack.aws.elapsed(), Vec::new());
        for _ in 0..polls {
            statuses.push((stack.aws.elapsed() - started, stack.get("/traefik").await.status));
            sleep(interval * SECOND).await;
        }
        let first = statuses.iter().position(|(_, status)| *status == 200).expect("a 200");
        assert!(first <= 1 && statuses[first..].iter().all(|it| it.1 == 200), "{statuses:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_service_is_found_under_the_limit_and_an_old_list_is_not_used_for_ever() {
    let stack = many_services("").await;
    let arn = stack.aws.register_definition(web("new"));
    let poll_for = async |seconds| {
        for _ in 0..seconds / 10 {
            stack.get("/traefik").await;
            stack.settle().await;
            sleep(10 * SECOND).await;
        }
    };
    poll_for(20).await;
    let registry = Some(Registry::new("d", "new"));
    stack.aws.deploy(&ServiceSpec { registry, ..ServiceSpec::new("shop", "new", &arn) });
    stack.aws.start_task("shop", "new", TaskSpec::default());
    poll_for(90).await;
    assert_eq!(stack.servers().await.len(), 2);

    stack.aws.add_outage(Outage::new("servicediscovery:ListServices", Aim::Operation, THROTTLED));
    poll_for(200).await;
    stack.get("/traefik").await.refusal(503);
}

#[tokio::test(start_paused = true)]
async fn polls_recover_within_two_reads_of_a_stall() {
    let stack = Stack::new(Catalog).await;
    stack.get("/traefik").await;
    let (aws, read) = (stack.aws.clone(), SECOND * 6 / 10);
    let stall = aws.elapsed() + 2 * SECOND..aws.elapsed() + 7 * SECOND;
    let recovery = stall.end;
    stack.aws.interfere(move |_| {
        let now = aws.elapsed();
        Some(Interference::Delay(if stall.contains(&now) { stall.end - now + read } else { read }))
    });
    let poll = async |n: u32| {
        sleep(SECOND * n / 3).await;
        (stack.get("/traefik").await.status, stack.aws.elapsed())
    };
    let answers = join_all((0..100).map(poll)).await;
    let last_refusal = answers.iter().filter(|it| it.0 != 200).map(|it| it.1).max();
    assert!(last_refusal.is_some_and(|at| at <= recovery + 2 * read), "{answers:?}");
}

#[tokio::test(start_paused = true)]
async fn a_warm_reader_does_not_go_back_to_a_lower_revision_within_a_minute() {
    let stack = Stack::new(Catalog).await;
    stack.aws.skip(60 * SECOND);
    stack.run(web("api"), TaskSpec::default()).await;
    let served = stack.servers().await;
    assert_eq!(served.len(), 1);

    let stale = Faults { chances: [(Fault::StaleRead, 0.5)].into(), staleness: 55 * SECOND };
    stack.aws.set_conditions(|it| it.faults = stale);
    let mut cold_readers_that_lack_it = 0;
    for _ in 0..25 {
        tokio::time::sleep(2 * SECOND).await;
        assert_eq!(stack.servers().await, served);
        cold_readers_that_lack_it += usize::from(cold(&stack).servers().await.is_empty());
    }
    assert!(cold_readers_that_lack_it > 0, "no reply was stale");
}
