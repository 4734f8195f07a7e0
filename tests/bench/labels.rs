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

pub fn measure(table: &mut Table) {
    let stacks = [None, Some("customrequestheaders"), Some("customrequesthaeders")].map(fleet);
    real_time().block_on(compare(table, &stacks));
}

/// A fleet of 500 tasks, and the service, each of whose labels sets `field` of a middleware.
fn fleet(field: Option<&str>) -> Stack {
    let stack = virtual_time().block_on(async {
        let stack = Fleet::new(500, Catalog).await.stack;
        if let Some(field) = field {
            add_service(&stack, field).await;
        }
        stack
    });
    stack.aws.skip(stack.aws.elapsed());
    stack
}

async fn compare(table: &mut Table, stacks: &[Stack; 3]) {
    let mut functions = Vec::new();
    for stack in stacks {
        let endpoint = stack.aws.listen().await.expect("a port");
        functions.push((start_uncached(stack, &endpoint, "discovery").await, endpoint));
    }
    for route in ROUTES {
        let mut times = [(); 3].map(|()| Vec::new());
        // Interleaved, so that a busy moment of the machine hits all three.
        for round in 0..ROUNDS {
            for ((stack, (discovery, _)), times) in stacks.iter().zip(&functions).zip(&mut times) {
                disturb(stack, round);
                times.push(time(discovery, &request(route)).await.cpu);
            }
        }
        let [_, good, bad] = times.map(median);
        let ratio = bad.div_duration_f64(good);
        table.target(
            &format!("The CPU of `{route}` with 600 bad labels on 1,000 tasks, against good ones"),
            &format!("{} against {}, {ratio:.2} times", ms(bad), ms(good)),
            "at most 2 times",
            ratio <= 2.0,
        );
    }
    let [without, good, bad] = std::array::from_fn(|index| peak_mib(&functions[index].0));
    table.target(
        "Peak memory that this service adds",
        &format!("{:.1} MiB; {:.1} MiB with good labels", bad - without, good - without),
        "at most 20 MiB",
        bad - without <= 20.0,
    );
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
    let snapshot = stack.annotator.store().snapshot().await.expect("a read");
    let whole = snapshot.records.iter().filter(|it| it.containers[0].labels.len() > LABELS);
    assert_eq!(whole.count(), TASKS, "the labels must fit in the records");
}
