//! Work that must not grow, and must not stand in front of a stop.

use cloudmap_sd_tests::{Stack, definition};
use serde_json::json;
use shared::settings::PlacementKind::{self, Catalog};
use simulator::{Aim, Interference, Queue, ServiceSpec, TaskSpec};

use super::{SECOND, fail};
use crate::{CATALOG, addresses, start_unheard, web};

for_both_placements!(paused: an_unlabelled_task_costs_one_read_of_its_service);

#[tokio::test(start_paused = true)]
async fn a_stop_is_not_held_up_by_starts_while_ecs_hangs() {
    let stack = Stack::new(Catalog).await;
    let leaving = stack.run(web("api"), TaskSpec::default()).await;
    stack.drain().await;
    fail(&stack, "ecs:", Aim::Operation, Interference::Hang);
    (0..100).for_each(|_| drop(stack.aws.start_task("shop", "api", TaskSpec::default())));
    stack.aws.skip(SECOND);
    stack.aws.stop_task(&leaving);
    let stopped_at = stack.aws.elapsed();
    stack.run_for(10 * SECOND).await;

    // Ten batches of starts are in front of it, and only the first waits for ECS.
    let mut changes = stack.aws.instance_changes().into_iter();
    let removal = changes.rfind(|it| it.namespace == CATALOG).expect("a change");
    assert!(
        removal.attributes.is_none() && removal.accepted_at - stopped_at < 4 * SECOND,
        "{removal:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn ten_times_the_tasks_cost_about_ten_times_the_reads() {
    let records_read = async |tasks| {
        let stack = Stack::new(Catalog).await;
        let arn = stack.aws.register_definition(web("api"));
        stack.aws.deploy(&ServiceSpec::new("shop", "api", &arn));
        let tasks: Vec<_> =
            (0..tasks).map(|_| stack.aws.start_task("shop", "api", TaskSpec::default())).collect();
        stack.settle().await;
        let (for_starts, _) = (stack.aws.instances_discovered(), stack.aws.purge_queue());
        tasks.iter().for_each(|task| stack.aws.stop_task(task));
        stack.settle().await;
        assert_eq!(stack.aws.instances(CATALOG).len(), 1);
        (for_starts, stack.aws.instances_discovered() - for_starts)
    };
    let (few, many) = (records_read(100).await, records_read(1000).await);
    assert!(many.0 <= 12 * few.0 && many.1 <= 12 * few.1, "{few:?} and {many:?}");
}

async fn an_unlabelled_task_costs_one_read_of_its_service(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    stack.aws.set_conditions(|it| (it.deactivation, it.shutdown) = (4000..=4000, 9000..=9000));
    let reads = || stack.aws.take_calls().count("annotator", "servicediscovery:DiscoverInstances");
    let one_read = if placement == Catalog { 4 } else { 1 };
    reads();
    let task = stack.run(definition("db", "awsvpc", &json!({})), TaskSpec::default()).await;
    stack.drain().await;
    assert_eq!(reads(), one_read);
    stack.aws.stop_task(&task);
    stack.drain().await;
    assert_eq!(reads(), u64::from(placement != Catalog));
}

#[tokio::test(start_paused = true)]
async fn a_record_of_an_earlier_release_is_composed_again_once() {
    let stack = Stack::new(Catalog).await;
    start_unheard(&stack, "api", 1);
    stack.sweep().await;
    stack.drain().await;
    let mut instances = stack.aws.instances(CATALOG).into_iter();
    let ((shard, id), mut instance) =
        instances.find(|it| it.0.1 != shared::Marker::ID).expect("a record");
    let body = instance.attributes.get_mut("CLOUDMAP_SD_TASK").expect("a body");
    *body = body.replace(r#","composer":3"#, "");
    stack.aws.put_instance(CATALOG, &shard, &id, Some(instance.attributes));
    for changes in [1, 0] {
        assert_eq!(super::cold(&stack).sweep().await.changes.len(), changes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_keeps_failing_does_not_multiply_its_requeues() {
    for action in ["servicediscovery:RegisterInstance", "servicediscovery:DeregisterInstance"] {
        let stack = Stack::new(Catalog).await;
        fail(&stack, action, Aim::Operation, super::DENIED);
        let task = stack.run(web("api"), TaskSpec::default()).await;
        if action.ends_with("DeregisterInstance") {
            stack.aws.stop_task(&task);
        }
        stack.drain().await;
        let tries = stack.aws.calls().count("annotator", action);
        assert!((10..400).contains(&tries), "{tries} tries of {action}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_behind_1900_starts_is_out_of_the_answer_within_7_s() {
    let stack = Stack::new(Catalog).await;
    let leaving = stack.run(web("api"), TaskSpec::default()).await;
    stack.run(web("api"), TaskSpec::default()).await;
    stack.drain().await;
    stack.deploy_service(web("surge"));
    for _ in 0..1900 {
        stack.aws.start_task("shop", "surge", TaskSpec::default());
    }
    let worker = async |queue| {
        let worker = super::cold(&stack);
        loop {
            worker.work_on(stack.aws.receive_from(queue).await).await;
        }
    };
    let stop = async {
        tokio::time::sleep(SECOND).await;
        stack.aws.stop_task(&leaving);
        tokio::time::sleep(3 * SECOND).await;
        stack.servers().await
    };
    let servers = tokio::select! {
        servers = stop => servers,
        never = worker(Queue::Main) => never,
        never = worker(Queue::Main) => never,
        never = worker(Queue::Stops) => never,
    };
    assert!(servers.len() < 500, "the starts are no backlog");
    assert!(servers.is_disjoint(&addresses(&stack, &[&leaving])));
}
