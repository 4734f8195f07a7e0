//! A start's calls overlap where they can. None is made twice for that, and no write goes by less.

use std::sync::{Arc, Mutex};

use cloudmap_sd_tests::Stack;
use shared::settings::PlacementKind::{self, Catalog};
use simulator::{Aim, Interference, TaskSpec};

use crate::failing::{DENIED, THROTTLED, cold, fail};
use crate::{CATALOG, SECOND, addresses, web};

for_both_placements!(paused:
        a_cold_worker_reads_the_service_once,

    a_write_waits_for_a_slow_queue_and_then_reads_again,
);

/// A cold stack whose service `api` has one task, and the event of a second on the queue.
async fn with_a_second_task(placement: PlacementKind) -> (Stack, [String; 2]) {
    let stack = Stack::new(placement).await;
    let first = stack.run(web("api"), TaskSpec::default()).await;
    stack.drain().await;
    let second = stack.aws.start_task("shop", "api", TaskSpec::default());
    let stack = cold(&stack);
    stack.aws.take_calls();
    (stack, [first, second])
}

/// Holds up each call of `slow` for a second, and gives the actions of all calls that were made
/// before the first of them was answered, and after.
async fn around_slow(stack: &Stack, slow: &'static str) -> [Vec<String>; 2] {
    let (aws, log) = (stack.aws.clone(), Arc::new(Mutex::new(Vec::new())));
    let calls = log.clone();
    stack.aws.interfere(move |call| {
        calls.lock().expect("no panic").push((aws.elapsed(), call.action.clone()));
        (call.action == slow).then_some(Interference::Delay(SECOND))
    });
    stack.settle().await;
    let log = log.lock().expect("no panic");
    let answered = log.iter().find(|(_, action)| action == slow).expect("the call").0 + SECOND;
    let (before, after): (Vec<_>, Vec<_>) = log.iter().cloned().partition(|it| it.0 < answered);
    [before, after].map(|calls| calls.into_iter().map(|(_, action)| action).collect())
}

fn count(actions: &[String], operation: &str) -> usize {
    actions.iter().filter(|action| action.ends_with(operation)).count()
}

async fn a_cold_worker_reads_the_service_once(placement: PlacementKind) {
    let (stack, [first, second]) = with_a_second_task(placement).await;
    let calls = around_slow(&stack, "ecs:DescribeTasks").await;
    assert_eq!(count(&calls.concat(), ":DescribeServices"), 1);
    assert_eq!(stack.servers().await, addresses(&stack, &[&first, &second]));
}

async fn a_write_waits_for_a_slow_queue_and_then_reads_again(placement: PlacementKind) {
    let (stack, [first, second]) = with_a_second_task(placement).await;
    let [before, after] = around_slow(&stack, "sqs:SendMessage").await;
    assert_eq!(count(&before, ":RegisterInstance"), 0);
    let write = after.iter().position(|it| it.ends_with(":RegisterInstance")).expect("a write");
    assert_eq!(count(&after[..write], ":GetInstance"), 1);
    assert_eq!(stack.servers().await, addresses(&stack, &[&first, &second]));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_fails_to_be_read_is_not_asked_for_again_and_its_task_is_served() {
    for effect in [DENIED, THROTTLED, Interference::Hang] {
        let mut calls = Vec::new();
        // A second task costs no more calls than a first.
        for service in ["api", "new"] {
            let stack = Stack::new(Catalog).await;
            stack.run(web("api"), TaskSpec::default()).await;
            stack.drain().await;
            let stack = cold(&stack);
            stack.deploy_service(web(service));
            let task = stack.aws.start_task("shop", service, TaskSpec::default());
            fail(&stack, "ecs:DescribeServices", Aim::Operation, effect);
            stack.aws.take_calls();
            stack.work_on(stack.aws.receive().await).await;
            calls.push(stack.aws.take_calls().count("annotator", "ecs:DescribeServices"));
            stack.run_for(SECOND).await;
            assert!(stack.servers().await.is_superset(&addresses(&stack, &[&task])), "{effect:?}");
        }
        assert!(calls[0] > 0 && calls[0] <= calls[1], "{effect:?}: {calls:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_the_read_of_its_service_missed_is_not_written_over() {
    let (stack, [_, task]) = with_a_second_task(Catalog).await;
    let running = stack.aws.events(&task).pop().expect("an event");
    stack.drain().await;
    let mut all = stack.aws.instances(CATALOG).into_iter();
    let ((shard, _), instance) = all.find(|((_, id), _)| *id == task).expect("a record");
    stack.aws.put_instance(CATALOG, &shard, &task, None);

    // As if the other worker's write had landed just after that read.
    let aws = stack.aws.clone();
    stack.aws.interfere(move |call| {
        if call.action == "ecs:DescribeTasks" {
            aws.put_instance(CATALOG, &shard, &task, Some(instance.attributes.clone()));
        }
        None
    });
    stack.aws.take_calls();
    cold(&stack).invoke(running).await.expect("no error");
    stack.drain().await;
    assert_eq!(stack.aws.take_calls().count("annotator", "servicediscovery:RegisterInstance"), 0);
    assert_eq!(stack.servers().await.len(), 2);
}
