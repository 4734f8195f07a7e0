//! A long-running server answers from a catalog's last complete read, and says so.

use std::sync::Arc;
use std::time::Duration;

use cloudmap_sd_tests::{Stack, TOKEN};
use discovery::{Discovery, ServerMemory};
use model::Reason;
use shared::settings::PlacementKind::{self, Catalog};
use shared::settings::Variable;
use simulator::{Aim, Interference, Outage, TaskSpec};
use tokio::time::sleep;

use crate::web;

for_both_placements!(paused: a_catalog_that_is_down_is_served_as_it_was_until_the_time_is_up);

const HOUR: Duration = Duration::from_secs(3600);

fn use_memory(stack: &mut Stack, memory: &ServerMemory) {
    let discovery = Discovery::new(&stack.aws.sdk_config("discovery"), &stack.variables);
    stack.discovery = Arc::new(discovery.expect("valid settings").with_memory(memory));
}

fn break_reads(stack: &Stack, effect: Interference) {
    stack.aws.add_outage(Outage::new("servicediscovery:DiscoverInstances", Aim::Operation, effect));
}

async fn counts_as_a_failure(stack: &Stack) -> bool {
    let poll = http::Request::get("/traefik").header("authorization", TOKEN).body(());
    discovery::is_failure(&stack.discovery.handle(&poll.expect("a request")).await)
}

async fn a_catalog_that_is_down_is_served_as_it_was_until_the_time_is_up(placement: PlacementKind) {
    for fault in [Interference::Fail("AccessDeniedException"), Interference::Hang] {
        let mut stack = Stack::new(placement).await;
        stack.run(web("api"), TaskSpec::default()).await;
        use_memory(&mut stack, &ServerMemory::new(HOUR));
        let fresh = stack.get("/traefik").await;
        assert!(!fresh.headers.contains_key("age") && !counts_as_a_failure(&stack).await);

        break_reads(&stack, fault);
        sleep(HOUR / 2).await;
        let stale = stack.get("/traefik").await;
        let age: u64 = stale.headers["age"].to_str().expect("text").parse().expect("seconds");
        assert_eq!((stale.status, &stale.body, age / 60), (200, &fresh.body, 30));
        assert!(counts_as_a_failure(&stack).await);
        assert_eq!(stack.problems().await[0].reason, Reason::StaleRead);
        let metrics = stack.get("/metrics").await.text();
        let series = metrics.lines().find(|it| it.starts_with("cloudmap_sd_read_age_seconds"));
        assert!(series.is_some_and(|it| it.contains("} 18")), "{metrics}");

        sleep(HOUR / 2).await;
        assert_eq!(stack.get("/traefik").await.status, 503);
        stack.aws.end_outages();
        assert_eq!((stack.problems().await, counts_as_a_failure(&stack).await), (vec![], false));
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_time_allowed_it_gives_503_at_once() {
    let mut stack = Stack::new(Catalog).await;
    use_memory(&mut stack, &ServerMemory::new(Duration::ZERO));
    assert_eq!(stack.get("/traefik").await.status, 200);
    break_reads(&stack, Interference::Fail("InternalFailure"));
    assert_eq!(stack.get("/traefik").await.status, 503);
}

#[tokio::test(start_paused = true)]
async fn the_other_catalogs_changes_arrive_while_a_required_source_is_down() {
    let mut hub = Stack::new(Catalog).await;
    let (source, entry) = hub.add_source("222222222222", "eu-west-1");
    source.run(web("pay"), TaskSpec::default()).await;
    source.sweep().await;
    hub.set_sources(&entry);
    use_memory(&mut hub, &ServerMemory::new(HOUR));
    assert_eq!(hub.get("/prometheus").await.json().as_array().unwrap().len(), 1);

    break_reads(&source, Interference::Hang);
    hub.run(web("api"), TaskSpec::default()).await;
    assert_eq!(hub.get("/prometheus").await.json().as_array().unwrap().len(), 2);
    assert!(hub.get("/traefik").await.headers.contains_key("age"));
    assert!(!hub.get("/traefik?region=us-east-1").await.headers.contains_key("age"));
}

#[tokio::test(start_paused = true)]
async fn new_settings_get_the_old_read_until_their_first_sweep_and_never_a_part() {
    let (mut stack, memory) = (Stack::new(Catalog).await, ServerMemory::new(HOUR));
    for service in ["a", "b", "c", "d"] {
        stack.run(web(service), TaskSpec::default()).await;
    }
    use_memory(&mut stack, &memory);
    let servers = stack.servers().await;

    let mut stack = Stack::deploy(stack.aws.clone(), Catalog, &[(Variable::Shards, "16")]);
    use_memory(&mut stack, &memory);
    assert_eq!((stack.servers().await, counts_as_a_failure(&stack).await), (servers.clone(), true));
    stack.sweep().await;
    assert_eq!((stack.servers().await, counts_as_a_failure(&stack).await), (servers, false));
}
