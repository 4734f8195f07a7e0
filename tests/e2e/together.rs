//! The requeues of one service share their ECS calls, and none is lost for it.

use std::time::Duration;

use annotator::Annotator;
use cloudmap_sd_tests::Stack;
use shared::settings::PlacementKind::Catalog;
use simulator::{Fault, Interference, TaskSpec};

use crate::SECOND;
use crate::{addresses, set, web, with_health_check};

/// Starts tasks of `api`, with `pause` after each.
async fn start(stack: &Stack, count: usize, pause: Duration) -> Vec<String> {
    let mut tasks = Vec::new();
    for _ in 0..count {
        let spec = TaskSpec { healthy_after: None, ..TaskSpec::default() };
        tasks.push(stack.aws.start_task("shop", "api", spec));
        stack.run_for(pause).await;
    }
    tasks
}

/// Only their rechecks can take the tasks out of the answers.
fn stop_unheard(stack: &Stack, tasks: &[String]) {
    stack.aws.set_conditions(|it| it.faults.chances = [(Fault::LostEvent, 1.0)].into());
    tasks.iter().for_each(|task| stack.aws.stop_task(task));
}

fn describe_calls(stack: &Stack) -> u64 {
    stack.aws.take_calls().count("annotator", "ecs:DescribeTasks")
}

#[tokio::test(start_paused = true)]
async fn the_first_recheck_of_a_deploy_finds_every_lost_stop_in_one_call() {
    let stack = Stack::new(Catalog).await;
    stack.deploy_service(web("api"));
    let tasks = start(&stack, 5, 2 * SECOND).await;
    // The last task's record is read back now, which would find the stops before any recheck.
    stack.run_for(SECOND).await;
    stop_unheard(&stack, &tasks);
    describe_calls(&stack);
    stack.run_for(28 * SECOND).await;
    assert_eq!((describe_calls(&stack), stack.servers().await.len()), (0, 5));
    stack.run_for(2 * SECOND).await;
    assert_eq!((describe_calls(&stack), stack.servers().await.len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_starts_puts_no_recheck_off_by_more_than_10_s() {
    let stack = Stack::new(Catalog).await;
    stack.deploy_service(web("api"));
    let first = start(&stack, 8, 3 * SECOND).await.remove(0);
    stop_unheard(&stack, std::slice::from_ref(&first));
    stack.run_for(26 * SECOND).await;
    assert!(stack.servers().await.is_disjoint(&addresses(&stack, &[&first])));
}

#[tokio::test(start_paused = true)]
async fn a_recheck_stays_queued_if_a_later_one_cannot_be_sent() {
    let stack = Stack::new(Catalog).await;
    stack.deploy_service(web("api"));
    let first = start(&stack, 1, 2 * SECOND).await;
    stack.aws.interfere(|call| {
        (call.action == "sqs:SendMessage").then_some(Interference::Fail("AccessDeniedException"))
    });
    start(&stack, 1, 7 * SECOND).await;
    // From here on, no service is read whole.
    stack.aws.interfere(|call| {
        (call.action == "sqs:SendMessage" || call.action.ends_with("DiscoverInstances"))
            .then_some(Interference::Fail("AccessDeniedException"))
    });
    stop_unheard(&stack, &first);
    stack.run_for(32 * SECOND).await;
    stack.aws.stop_interfering();
    assert_eq!(stack.servers().await, set([]));
}

#[tokio::test(start_paused = true)]
async fn another_worker_carries_the_rechecks_on() {
    let mut stack = Stack::new(Catalog).await;
    stack.deploy_service(web("api"));
    let tasks = start(&stack, 2, 5 * SECOND).await;
    stop_unheard(&stack, &tasks);
    let other = Annotator::new(&stack.aws.sdk_config("annotator"), &stack.variables);
    stack.annotator = other.expect("valid settings").into();
    stack.run_for(31 * SECOND).await;

    assert_eq!(stack.servers().await, set([]));
}

#[tokio::test(start_paused = true)]
async fn waits_for_health_become_one_chain_that_finds_every_task() {
    let stack = Stack::new(Catalog).await;
    stack.deploy_service(with_health_check(web("api")));
    let tasks = start(&stack, 5, Duration::from_millis(700)).await;
    stack.run_for(60 * SECOND).await;
    describe_calls(&stack);
    stack.run_for(30 * SECOND).await;
    assert!((9..=10).contains(&describe_calls(&stack)));
    tasks.iter().for_each(|task| stack.aws.set_health(task, true));
    stack.run_for(4 * SECOND).await;
    assert_eq!(stack.servers().await.len(), 5);
}

#[tokio::test(start_paused = true)]
async fn writes_that_keep_failing_do_not_multiply_between_two_workers() {
    let stack = Stack::new(Catalog).await;
    let aws = &stack.aws;
    aws.interfere(|call| {
        call.action.ends_with(":RegisterInstance").then_some(Interference::Fail("DuplicateRequest"))
    });
    stack.run(web("api"), TaskSpec::default()).await;
    let other = Annotator::new(&aws.sdk_config("annotator"), &stack.variables);
    let workers = [stack.annotator.clone(), other.expect("valid settings").into()];
    let mut random = fastrand::Rng::with_seed(1);
    while let Some(next) = aws.time_to_next_change() {
        aws.skip(next);
        if let Some(batch) = aws.try_receive() {
            let handled = workers[random.usize(..2)].handle(batch.payload.clone(), 60 * SECOND);
            aws.complete(&batch, &handled.await.response.expect("no error"));
        }
        let writes = aws.calls().count("annotator", "servicediscovery:RegisterInstance");
        assert!(writes < 300, "{writes} writes");
    }
}

#[tokio::test(start_paused = true)]
async fn a_requeue_that_comes_early_does_not_end_its_chain() {
    let stack = Stack::new(Catalog).await;
    stack.deploy_service(with_health_check(web("api")));
    let task = start(&stack, 1, 60 * SECOND).await.remove(0);
    for early in stack.aws.purge_queue() {
        stack.aws.send_message(early);
    }
    stack.run_for(10 * SECOND).await;
    stack.aws.set_health(&task, true);
    stack.run_for(4 * SECOND).await;
    assert_eq!(stack.servers().await.len(), 1);
}
