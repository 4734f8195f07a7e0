//! Looks that are nearly due together share an ECS call, and none is lost or early for it.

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

/// Only their later looks can take the tasks out of the answers.
fn stop_unheard(stack: &Stack, tasks: &[String]) {
    stack.aws.set_conditions(|it| it.faults.chances = [(Fault::LostEvent, 1.0)].into());
    tasks.iter().for_each(|task| stack.aws.stop_task(task));
}

fn looks(stack: &Stack) -> u64 {
    stack.aws.take_calls().count("annotator", "ecs:DescribeTasks")
}

#[tokio::test(start_paused = true)]
async fn the_later_looks_of_a_deploy_share_one_call_40_s_after_its_last_write() {
    let stack = Stack::new(Catalog).await;
    stack.deploy_service(web("api"));
    let tasks = start(&stack, 5, 2 * SECOND).await;
    stop_unheard(&stack, &tasks);
    looks(&stack);
    stack.run_for(37 * SECOND).await;
    assert_eq!((looks(&stack), stack.servers().await.len()), (0, 5));
    stack.run_for(2 * SECOND).await;
    assert_eq!((looks(&stack), stack.servers().await.len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_starts_puts_no_look_off_by_more_than_10_s() {
    let stack = Stack::new(Catalog).await;
    stack.deploy_service(web("api"));
    let first = start(&stack, 8, 3 * SECOND).await.remove(0);
    stop_unheard(&stack, std::slice::from_ref(&first));
    stack.run_for(26 * SECOND).await;
    assert!(stack.servers().await.is_disjoint(&addresses(&stack, &[&first])));
}

#[tokio::test(start_paused = true)]
async fn a_look_keeps_its_first_message_if_the_second_cannot_be_sent() {
    let stack = Stack::new(Catalog).await;
    stack.deploy_service(web("api"));
    let first = start(&stack, 1, 2 * SECOND).await;
    stack.aws.interfere(|call| {
        (call.action == "sqs:SendMessage").then_some(Interference::Fail("AccessDeniedException"))
    });
    start(&stack, 1, 7 * SECOND).await;
    // From here on, no start's siblings are read.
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
async fn another_worker_takes_the_earlier_copies_as_any_look() {
    let mut stack = Stack::new(Catalog).await;
    stack.deploy_service(web("api"));
    let tasks = start(&stack, 2, 5 * SECOND).await;
    stop_unheard(&stack, &tasks);
    let other = Annotator::new(&stack.aws.sdk_config("annotator"), &stack.variables);
    stack.annotator = other.expect("valid settings").into();
    stack.run_for(31 * SECOND).await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&tasks[1]]));
    stack.drain().await;
    assert_eq!(stack.servers().await, set([]));
}

#[tokio::test(start_paused = true)]
async fn waits_for_health_become_one_chain_that_finds_every_task() {
    let stack = Stack::new(Catalog).await;
    stack.deploy_service(with_health_check(web("api")));
    let tasks = start(&stack, 5, Duration::from_millis(700)).await;
    stack.run_for(60 * SECOND).await;
    looks(&stack);
    stack.run_for(30 * SECOND).await;
    assert_eq!(looks(&stack), 10);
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
