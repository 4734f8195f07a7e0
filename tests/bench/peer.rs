//! A first table and ECS calls, beside Traefik's ECS provider as it is, and as if it read each task
//! definition once.

use std::time::Duration;

use cloudmap_sd_tests::{Server, Stack, http_get};
use shared::settings::PlacementKind::Catalog;
use simulator::Endpoint;
use tokio::time::sleep;

use crate::fleet::{Fleet, TASKS_PER_SERVICE, real_time};
use crate::table::{Table, median, ms};
use crate::traefiks::{TASKS, cold_url, polling, with_ecs_provider};

const REPLICAS: usize = 2;
const RUNS: usize = 21;

pub fn measure(table: &mut Table) {
    let stack = Fleet::on_the_real_clock(TASKS, Catalog).stack;
    let per_minute = real_time().block_on(first_tables(table, &stack));
    // By its source it keeps a definition for 30 minutes, and a tenth of them are new each hour.
    let [as_it_is, at_best] = [TASKS, TASKS / TASKS_PER_SERVICE]
        .map(|definitions| REPLICAS * (per_minute * 60 + 2 * definitions + definitions / 10));
    table.note(
        "The peer's ECS calls an hour, 10% of tasks replaced, two replicas",
        &format!("{as_it_is}, or {at_best} at its best"),
    );
}

/// Returns the peer's ECS calls in a minute once it has its table.
async fn first_tables(table: &mut Table, stack: &Stack) -> usize {
    let (aws, endpoint) = (&stack.aws, stack.aws.listen().await.expect("a port"));
    aws.take_calls();
    let [ours, least] = our_first_table(stack, &endpoint).await;
    let ecs_calls = aws.take_calls().count("", "ecs:");
    table.target("ECS calls per added replica", &ecs_calls.to_string(), "0", ecs_calls == 0);
    let (ratio, more) = (ours.div_duration_f64(least), ours.saturating_sub(least));
    table.target(
        "A new Traefik's time to all routes, discovery cold, against a server that answers at once",
        &format!("{} against {}: {ratio:.2} times, {} more", ms(ours), ms(least), ms(more)),
        "1.3 times, or 70 ms more",
        ratio <= 1.3 || more <= Duration::from_millis(70),
    );

    aws.repeat_definitions_for_free("best");
    let mut last = None;
    for (caller, name) in [("best", "at its best"), ("peer", "as it is")] {
        drop(last.take());
        // ECS's buckets fill again.
        sleep(Duration::from_secs(5)).await;
        let peer = with_ecs_provider(&endpoint, caller).await;
        let (took, calls) = (peer.first_table, aws.take_calls().count(caller, "ecs:"));
        let ratio = took.div_duration_f64(ours);
        table.note(
            &format!("The same, against the peer {name}"),
            &format!("{} against {took:.1?} and {calls} calls: {ratio:.0} times sooner", ms(ours)),
        );
        last = Some(peer);
    }
    // Its first table took several intervals, and the next refresh follows at once.
    sleep(Duration::from_secs(20)).await;
    aws.take_calls();
    sleep(Duration::from_secs(60)).await;
    let per_minute = aws.take_calls().count("peer", "ecs:");
    table.note("The peer's ECS calls a minute after that, per replica", &per_minute.to_string());
    per_minute as usize
}

/// Through a cold function, and with the same document at hand, which leaves Traefik's own time.
async fn our_first_table(stack: &Stack, endpoint: &Endpoint) -> [Duration; 2] {
    let new_url = || cold_url(stack.environment(endpoint, "discovery"));
    let url = new_url().await;
    let answer = http_get(&url.url("/traefik"), &[("authorization", "Bearer token")]).await;
    let document = answer.expect("an answer").body;
    let at_once =
        Server::start(move |_| std::future::ready(http::Response::new(document.clone()))).await;
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..RUNS {
        times[0].push(polling(&new_url().await, &[]).await.first_table);
        times[1].push(polling(&at_once, &[]).await.first_table);
    }
    times.map(median)
}
