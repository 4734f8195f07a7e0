//! Cold starts, and the size of what is deployed.

use std::time::{Duration, Instant};

use cloudmap_sd_tests::{Lambda, Stack, project_root};
use serde_json::{Value, json};
use shared::settings::PlacementKind::{Catalog, InPlace};

use crate::fleet::{Fleet, TASKS_PER_SERVICE, real_time};
use crate::function::{peak_mib, release, request, time};
use crate::table::{Table, median, ms};

/// From starting the process to its first response.
async fn cold(stack: &Stack, name: &str, payload: &Value) -> Duration {
    let (program, endpoint) = (release(name), stack.aws.listen().await.expect("a port"));
    let mut times = Vec::new();
    for _ in 0..11 {
        let started = Instant::now();
        let lambda = Lambda::start(&program, &stack.environment(&endpoint, name)).await;
        time(&lambda, payload).await;
        times.push(started.elapsed());
    }
    median(times)
}

pub fn measure(table: &mut Table) {
    for name in ["annotator", "discovery"] {
        let zip = std::fs::metadata(project_root().join(format!("dist/{name}.zip")))
            .expect("run `make bench`");
        table.target(
            &format!("`{name}.zip`"),
            &format!("{:.1} MB", zip.len() as f64 / 1e6),
            "at most 7 MB",
            zip.len() <= 7_000_000,
        );
    }

    let stack = Fleet::on_the_real_clock(1000, Catalog).stack;
    real_time().block_on(async {
        let empty = cold(&stack, "empty-function", &json!({})).await;
        let annotator = cold(&stack, "annotator", &json!({ "Records": [] })).await;
        let discovery = cold(&stack, "discovery", &request("/traefik")).await;
        table.note(
            "Process start to first response, with its AWS calls",
            &format!(
                "empty function {}, annotator {}, discovery with 1,000 tasks {}",
                ms(empty),
                ms(annotator),
                ms(discovery)
            ),
        );
    });

    for services in [300, 1000] {
        let stack = Fleet::on_the_real_clock(services * TASKS_PER_SERVICE, InPlace).stack;
        let took = real_time().block_on(cold(&stack, "discovery", &request("/traefik")));
        table.target(
            &format!("Cold `in-place` poll of {services} services"),
            &ms(took),
            "inside Traefik's 5 s",
            took < Duration::from_secs(5),
        );
    }

    let stack = Fleet::on_the_real_clock(10_000, Catalog).stack;
    real_time().block_on(async {
        let endpoint = stack.aws.listen().await.expect("a port");
        let annotator =
            Lambda::start(&release("annotator"), &stack.environment(&endpoint, "annotator")).await;
        annotator.invoke(&json!({ "sweep": {} })).await.expect("a sweep");
        while let Some(batch) = stack.aws.try_receive() {
            stack.aws.complete(&batch, &annotator.invoke(&batch.payload).await.expect("a sweep"));
        }
        table.note(
            "Peak memory of the annotator, sweeping 10,000 tasks",
            &format!("{:.0} MiB", peak_mib(&annotator)),
        );
    });
}
