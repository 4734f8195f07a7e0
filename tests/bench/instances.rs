//! How many instances are billed once a fleet is quiet again. On the virtual clock.

use std::time::Duration;

use shared::settings::PlacementKind::Catalog;
use simulator::{Stage, TaskSpec};
use tokio::time::sleep;

use crate::fleet::{Fleet, Workers, deploy, virtual_time, with_workers};
use crate::table::Table;

const TASKS: usize = 1000;
const PAUSE: Duration = Duration::from_secs(120);

pub fn measure(table: &mut Table) {
    let instances = virtual_time().block_on(after_a_canary_and_a_crash());
    table.target(
        "Instances of a quiet fleet of 1,000 tasks, after a canary and a crash",
        &instances.to_string(),
        "one for each task, and the marker",
        instances == TASKS + 1,
    );
}

/// Each of the two gives its service a record of its own for a while.
async fn after_a_canary_and_a_crash() -> usize {
    let stack = Fleet::new(TASKS - 5, Catalog).await.stack;
    let aws = &stack.aws;
    let start = |name| aws.start_task("default", name, TaskSpec::default());
    let story = async {
        aws.set_strategy("default", "canary", "CANARY");
        deploy(aws, "canary", false);
        deploy(aws, "crash", false);
        let (blue, crashing) = (start("canary"), start("crash"));
        sleep(PAUSE).await;

        deploy(aws, "canary", false);
        (0..4).for_each(|_| drop(start("canary")));
        aws.stop_task(&crashing);
        for stage in [Stage::shift(50.0), Stage::SUCCESSFUL] {
            sleep(PAUSE).await;
            aws.advance("default", "canary", stage);
        }
        aws.stop_task(&blue);
        start("crash");
        sleep(PAUSE).await;
    };
    with_workers(&stack, Workers::Warm, story).await;
    aws.instances("cloudmap-sd").len()
}
