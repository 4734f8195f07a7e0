//! The monthly bill, from counted calls and measured times.

use std::time::Duration;

use shared::prices::{
    DISCOVERY_CALL, GB_OUT, HOURS, INSTANCE_MONTH, LAMBDA_GB_SECOND, LAMBDA_REQUEST, Proration,
    SQS_REQUEST,
};
use shared::settings::PlacementKind::{self, Catalog, InPlace};
use simulator::Conditions;

use crate::fleet::{Fleet, Workers, is_large, real_time};
use crate::function::{PROMETHEUS, request, start_uncached, time};
use crate::table::Table;
use crate::writes::an_hour;

/// Lambda gives a whole core at this much memory, and a share of one below it.
const GB_PER_CORE: f64 = 1769.0 / 1024.0;
const ANNOTATOR_GB: f64 = 0.25;
/// Lambda keeps five pollers on each of the two queues, and each asks every 20 s while it is empty.
const IDLE_RECEIVES_AN_HOUR: f64 = 2.0 * 5.0 * 180.0;
const REPLACED_AN_HOUR: f64 = 100.0;
const POLLS: u32 = 5;
/// Discovery makes this many calls at once: the store's `CONCURRENT_READS`.
const CALLS_AT_ONCE: u64 = 32;
/// 10,000 tasks are 2,000 services, which is more than a poll can read with `in-place`.
const FLEETS: [(usize, PlacementKind); 5] =
    [(100, Catalog), (100, InPlace), (1000, Catalog), (1000, InPlace), (10_000, Catalog)];

pub fn measure(table: &mut Table) {
    let mut rows = Vec::new();
    for (tasks, placement) in FLEETS {
        let instances = if placement == Catalog { tasks + 1 } else { 1 } as f64 * INSTANCE_MONTH;
        let annotator = annotator(tasks, placement);
        let [(prometheus, _), (traefik, calls)] = polls(tasks, placement);
        let (prometheus, traefik) = (prometheus * 120.0 * HOURS, traefik * 720.0 * HOURS);
        rows.push(format!(
            "| {tasks} | `{placement}` | ${instances:.2} | ${annotator:.2} | ${prometheus:.2} | ${traefik:.2} | {calls} |"
        ));
        if (tasks, placement) == (1000, Catalog) {
            let sum = annotator + prometheus + 2.0 * traefik;
            table.target(
                "A month at 1,000 tasks: the annotator, one Prometheus and two Traefiks",
                &format!("${sum:.2}"),
                "$12",
                sum <= 12.0,
            );
        }
    }
    let [hour, day, month] = Proration::ALL.map(|it| it.month_of_churn(REPLACED_AN_HOUR * 24.0));
    table.note(
        "A month of replacing 100 tasks an hour, by how an instance is prorated",
        &format!("${hour:.0} by the hour, ${day:.0} by the day, ${month:.0} if not at all"),
    );
    println!(
        "\n| Tasks | Placement | Instances | Annotator | One Prometheus, every 30 s | One Traefik, every 5 s | Calls per poll |"
    );
    println!("|---|---|---|---|---|---|---|\n{}", rows.join("\n"));
}

fn annotator(tasks: usize, placement: PlacementKind) -> f64 {
    let (calls, work) = an_hour(tasks, placement, Workers::Warm, false);
    let invocations = f64::from(work.invocations);
    // An invocation's messages were sent, received and deleted.
    let queue =
        (calls.count("", "sqs:") as f64 + 3.0 * invocations + IDLE_RECEIVES_AN_HOUR) * SQS_REQUEST;
    let reads =
        calls.count("annotator", "servicediscovery:DiscoverInstances") as f64 * DISCOVERY_CALL;
    HOURS
        * (queue
            + reads
            + invocations * LAMBDA_REQUEST
            + work.total.as_secs_f64() * ANNOTATOR_GB * LAMBDA_GB_SECOND)
}

/// For each route, the price of one uncached poll, and its billed calls. The CPU time is measured,
/// and the time spent waiting is computed from the number of calls.
fn polls(tasks: usize, placement: PlacementKind) -> [(f64, u64); 2] {
    let stack = Fleet::on_the_real_clock(tasks, placement).stack;
    let latency_seconds = *Conditions::assumed().latency.end() as f64 / 1000.0;
    stack.aws.set_conditions(|conditions| conditions.latency = 0..=0);
    // As in the template.
    let memory_gb = if is_large(tasks) || placement == InPlace { 1.0 } else { 0.5 };
    let runtime = real_time();
    [PROMETHEUS, "/traefik"].map(|route| {
        runtime.block_on(async {
            let endpoint = stack.aws.listen().await.expect("a port");
            let discovery = start_uncached(&stack, &endpoint, "discovery").await;
            let bytes = time(&discovery, &request(route)).await.response_bytes;
            let mut cpu = Duration::ZERO;
            stack.aws.take_calls();
            for _ in 0..POLLS {
                cpu += time(&discovery, &request(route)).await.cpu / POLLS;
            }
            let calls = stack.aws.calls().count("discovery", "servicediscovery:DiscoverInstances")
                / u64::from(POLLS);
            let waiting = calls.div_ceil(CALLS_AT_ONCE) as f64 * latency_seconds;
            let gb_seconds = cpu.as_secs_f64() * GB_PER_CORE + waiting * memory_gb;
            let price = calls as f64 * DISCOVERY_CALL
                + LAMBDA_REQUEST
                + gb_seconds * LAMBDA_GB_SECOND
                + bytes as f64 / 1e9 * GB_OUT;
            (price, calls)
        })
    })
}
