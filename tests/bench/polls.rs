//! The built discovery function behind the Runtime API, beside a bare SDK read of the same shards.

use std::time::Duration;

use cloudmap_sd_tests::{Lambda, Stack};
use serde_json::Value;
use shared::settings::PlacementKind::Catalog;

use crate::fleet::{Fleet, real_time};
use crate::function::{Timing, peak_mib, request, routes, start_uncached, time};
use crate::table::{Table, Usage, median, ms};

const ROUNDS: usize = 31;

/// Changes one record, as a fleet that never rests would between any two polls.
pub fn disturb(stack: &Stack, round: usize) {
    let ((service, id), mut instance) =
        stack.aws.instances("cloudmap-sd").pop_last().expect("a record");
    // Both routes' answers differ for it.
    let task = instance.attributes.get_mut("CLOUDMAP_SD_TASK").expect("a task");
    let mut fields: Value = task.parse().expect("JSON");
    fields["ipv4"] = format!("127.9.9.{round}").into();
    *task = fields.to_string();
    stack.aws.put_instance("cloudmap-sd", &service, &id, Some(instance.attributes));
}

pub fn measure(table: &mut Table) {
    let [small, large] = [1000, 10_000].map(|tasks| {
        let fleet = Fleet::on_the_real_clock(tasks, Catalog);
        real_time().block_on(sample(table, &fleet.stack, tasks))
    });
    table.tenfold("tasks", small, large);
    table.target(
        "Peak memory of discovery at 1,000 and 10,000 tasks",
        &format!("{:.0} and {:.0} MiB", small.peak_mib, large.peak_mib),
        "100 MiB at 10,000",
        large.peak_mib <= 100.0,
    );
}

async fn sample(table: &mut Table, stack: &Stack, tasks: usize) -> Usage {
    let endpoint = stack.aws.listen().await.expect("a port");
    let (bare, discovery) = (
        start_uncached(stack, &endpoint, "bare-read").await,
        start_uncached(stack, &endpoint, "discovery").await,
    );
    let mut most_cpu = Duration::ZERO;
    for route in routes(tasks) {
        let (payload, mut times) = (request(route), [(); 3].map(|()| Vec::new()));
        time(&discovery, &payload).await;
        stack.aws.take_calls();
        // Interleaved, so that a busy moment of the machine hits all three.
        for round in 0..ROUNDS {
            times[0].push(time(&bare, &payload).await);
            times[1].push(time(&discovery, &payload).await);
            disturb(stack, round);
            times[2].push(time(&discovery, &payload).await);
        }
        let medians = |part: fn(&Timing) -> Duration| {
            times.each_ref().map(|times| median(times.iter().map(part).collect()))
        };
        let (wall, cpu) = (medians(|it| it.wall), medians(|it| it.cpu));
        most_cpu = most_cpu.max(cpu[2]);
        let ratio = |index: usize| wall[index].div_duration_f64(wall[0]);
        let ours = |index: usize| {
            format!("{}, {:.2} times; CPU {}", ms(wall[index]), ratio(index), ms(cpu[index]))
        };
        table.target(
            &format!("`{route}` after one change at {tasks} tasks, against a bare read"),
            &format!("{}. Bare read {}; CPU {}", ours(2), ms(wall[0]), ms(cpu[0])),
            "at most 1.15 times",
            ratio(2) <= 1.15,
        );
        table.note("The same, with no change", &ours(1));
    }
    if tasks == 10_000 {
        let (calls, polls) = (stack.aws.calls(), 2 * ROUNDS as u64);
        let (all, ecs, shards) = (
            calls.count("discovery", ""),
            calls.count("", "ecs:"),
            u64::from(stack.settings().shards),
        );
        table.target(
            "Cloud Map calls per warm `catalog` poll",
            &format!("{} with {shards} shards", all as f64 / polls as f64),
            "one per shard",
            all == polls * shards,
        );
        table.target("ECS calls per poll", &ecs.to_string(), "0", ecs == 0);
        check_shards(table, &discovery, tasks).await;
    }
    time(&discovery, &request("/status")).await;
    Usage { cpu: most_cpu, peak_mib: peak_mib(&discovery) }
}

async fn check_shards(table: &mut Table, discovery: &Lambda, tasks: usize) {
    let body = async |route: &str| {
        discovery.invoke(&request(route)).await.expect("an answer")["body"]
            .as_str()
            .expect("a body")
            .to_owned()
    };
    let names_the_remedy = body("/prometheus").await.contains("shard=0/");
    let mut targets = Vec::new();
    for index in 0..4 {
        let groups: Vec<Value> =
            serde_json::from_str(&body(&format!("/prometheus?shard={index}/4")).await)
                .expect("groups");
        targets.extend(groups.iter().map(|group| group["targets"].to_string()));
    }
    let distinct = std::collections::BTreeSet::from_iter(&targets).len();
    table.target(
        "`/prometheus` past 6 MB, 10000 tasks",
        &format!("the error names `shard=`: {names_the_remedy}; 4 shards give {} targets, {distinct} distinct", targets.len()),
        "each target once",
        names_the_remedy && (targets.len(), distinct) == (tasks, tasks),
    );
}
