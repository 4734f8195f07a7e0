//! What one service with hundreds of bad labels costs the built discovery function.

use std::time::Duration;

use cloudmap_sd_tests::{Stack, definition};
use serde_json::{Value, json};
use shared::settings::PlacementKind::Catalog;
use simulator::TaskSpec;

use crate::fleet::{Fleet, real_time, virtual_time};
use crate::function::{peak_mib, request, start_uncached, time};
use crate::polls::disturb;
use crate::table::{Table, median, ms};

const TASKS: usize = 1000;
const LABELS: usize = 600;
const ROUNDS: usize = 15;
const ROUTES: [&str; 3] = ["/traefik", "/prometheus", "/status"];

struct Sample {
    /// For each route, of a poll after a record has changed.
    cpu: Vec<Duration>,
    peak_mib: f64,
}

pub fn measure(table: &mut Table) {
    let without = sample(None);
    let [good, bad] = ["customrequestheaders", "customrequesthaeders"].map(|it| sample(Some(it)));
    let added = bad.peak_mib - without.peak_mib;
    table.target(
        "Peak memory that a service of 1,000 tasks with 600 bad labels adds",
        &format!("{added:.1} MiB; {:.1} MiB with good labels", good.peak_mib - without.peak_mib),
        "at most 20 MiB",
        added <= 20.0,
    );
    for (route, (good, bad)) in ROUTES.iter().zip(good.cpu.into_iter().zip(bad.cpu)) {
        let ratio = bad.div_duration_f64(good);
        table.target(
            &format!("Its CPU in `{route}`, against good labels"),
            &format!("{} against {}, {ratio:.2} times", ms(bad), ms(good)),
            "at most 2 times",
            ratio <= 2.0,
        );
    }
}

/// A fleet of 500 tasks, and the service, each of whose labels sets `field` of a middleware.
fn sample(field: Option<&str>) -> Sample {
    let stack = virtual_time().block_on(async {
        let stack = Fleet::new(500, Catalog).await.stack;
        if let Some(field) = field {
            add_service(&stack, field).await;
        }
        stack
    });
    stack.aws.skip(stack.aws.elapsed());
    real_time().block_on(async {
        let endpoint = stack.aws.listen().await.expect("a port");
        let (discovery, mut cpu) =
            (start_uncached(&stack, &endpoint, "discovery").await, Vec::new());
        for route in ROUTES {
            let mut times = Vec::new();
            for round in 0..ROUNDS {
                disturb(&stack, round);
                times.push(time(&discovery, &request(route)).await.cpu);
            }
            cpu.push(median(times));
        }
        Sample { cpu, peak_mib: peak_mib(&discovery) }
    })
}

async fn add_service(stack: &Stack, field: &str) {
    let key = |n| format!("traefik.http.middlewares.m{n}.headers.{field}.a");
    let mut labels: Value = (0..LABELS).map(|n| (key(n), "1")).collect();
    labels["traefik.enable"] = json!("true");
    stack.deploy_service(definition("noisy", "awsvpc", &labels));
    (0..TASKS).for_each(|_| drop(stack.aws.start_task("shop", "noisy", TaskSpec::default())));
    stack.aws.skip(Duration::from_secs(3600));
    stack.aws.purge_queue();
    stack.sweep().await;
    let snapshot = stack.discovery.snapshot().await.expect("a read");
    let whole = snapshot.tasks().filter(|it| it.containers[0].labels.len() > LABELS);
    assert_eq!(whole.count(), TASKS, "the labels must fit in the records");
}
