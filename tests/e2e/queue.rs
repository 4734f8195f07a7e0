//! Messages that fail: alone, with back-off, and never for ever.

use std::time::Duration;

use cloudmap_sd_tests::Stack;
use serde_json::json;
use shared::settings::PlacementKind::Catalog;
use simulator::{Fault, Interference, TaskSpec};

use crate::{addresses, set, web};

#[tokio::test(start_paused = true)]
async fn a_malformed_message_does_not_block_its_batch_and_ends_as_a_dead_letter() {
    let stack = Stack::new(Catalog).await;
    let no_task =
        json!({ "id": "e", "detail-type": "ECS Task State Change", "detail": {} }).to_string();
    let malformed = ["{", "[]", r#"{"looks": 1}"#, r#"{"sweep": {"progress": 1}}"#, &no_task];
    malformed.iter().for_each(|body| stack.aws.send_message(*body));
    let task = stack.run(web("api"), TaskSpec::default()).await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&task]));
    stack.drain().await;
    assert_eq!(
        stack.aws.dead_letters().into_iter().collect::<std::collections::BTreeSet<_>>(),
        set(malformed)
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_stop_comes_back_in_seconds() {
    let stack = Stack::new(Catalog).await;
    let task = stack.run(web("api"), TaskSpec::default()).await;
    stack.drain().await;
    stack.aws.interfere(|call| {
        call.action.contains("GetInstance").then_some(Interference::Fail("InternalFailure"))
    });
    stack.aws.stop_task(&task);
    stack.settle().await;
    stack.aws.stop_interfering();
    assert_eq!(stack.servers().await.len(), 1);
    stack.run_for(Duration::from_secs(5)).await;
    assert_eq!(stack.servers().await, set([]));
}

#[tokio::test(start_paused = true)]
async fn one_failing_look_takes_no_other_to_the_dead_letter_queue() {
    let stack = Stack::new(Catalog).await;
    stack.deploy_service(web("api"));
    let [bad, good] = [(); 2].map(|()| stack.aws.start_task("shop", "api", TaskSpec::default()));
    stack.settle().await;
    let failing = bad.clone();
    stack.aws.interfere(move |call| {
        (call.input["InstanceId"] == *failing)
            .then_some(Interference::Fail("AccessDeniedException"))
    });
    stack.drain().await;
    let dead = stack.aws.dead_letters().concat();
    assert!(dead.contains(&bad) && !dead.contains(&good), "{dead}");
}

#[tokio::test(start_paused = true)]
async fn a_busy_instance_is_tried_again_soon() {
    let stack = Stack::new(Catalog).await;
    stack.aws.interfere(|call| {
        call.action.ends_with(":RegisterInstance").then_some(Interference::Fail("DuplicateRequest"))
    });
    stack.run(web("api"), TaskSpec::default()).await;
    stack.aws.stop_interfering();
    stack.run_for(Duration::from_secs(2)).await;
    assert_eq!(stack.servers().await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn every_chain_ends_when_no_write_ever_takes_effect() {
    for busy in [false, true] {
        let stack = Stack::new(Catalog).await;
        stack.aws.set_conditions(|conditions| {
            conditions.faults.chances = [(Fault::FailedOperation, 1.0)].into()
        });
        stack.aws.interfere(move |call| {
            (busy && call.action.ends_with(":RegisterInstance"))
                .then_some(Interference::Fail("DuplicateRequest"))
        });
        stack.run(web("api"), TaskSpec::default()).await;
        stack.drain().await;
        let writes = stack.aws.calls().count("annotator", "servicediscovery:RegisterInstance");
        assert!((10..300).contains(&writes), "{writes} writes");
        assert_eq!(stack.aws.dead_letters(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_with_a_version_that_never_comes_ends_and_blocks_nothing() {
    let stack = Stack::new(Catalog).await;
    stack.deploy_service(web("api"));
    let task = stack.aws.start_task("shop", "api", TaskSpec::default());
    let mut event = stack.aws.events(&task).pop().expect("an event");
    stack.aws.purge_queue();
    event["detail"]["version"] = json!(999);
    stack.invoke(event).await.expect("no error");
    stack.drain().await;
    stack.sweep().await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&task]));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_unless_its_later_look_is_queued() {
    let stack = Stack::new(Catalog).await;
    stack.aws.interfere(|call| {
        (call.action == "sqs:SendMessage").then_some(Interference::Fail("InternalFailure"))
    });
    stack.run(web("api"), TaskSpec::default()).await;
    assert_eq!(stack.servers().await, set([]));
    stack.aws.stop_interfering();
    stack.drain().await;
    assert_eq!(stack.servers().await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn writes_are_paced() {
    let stack = Stack::new(Catalog).await;
    stack.deploy_service(web("api"));
    (0..100).for_each(|_| drop(stack.aws.start_task("shop", "api", TaskSpec::default())));
    stack.settle().await;
    let changes = stack.aws.instance_changes();
    let times: Vec<_> =
        changes.iter().filter(|it| it.caller == "annotator").map(|it| it.accepted_at).collect();
    // A burst of 25, and 25 a second.
    assert!(times.windows(76).all(|window| window[75] - window[0] >= Duration::from_secs(2)));
    assert_eq!(stack.servers().await.len(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_stop_that_fails_comes_back_on_its_own_queue_within_seconds() {
    let stack = Stack::new(Catalog).await;
    let task = stack.run(web("api"), TaskSpec::default()).await;
    stack.drain().await;
    stack.aws.interfere(|call| {
        let fails = ["sqs:SendMessage", "servicediscovery:DeregisterInstance"];
        fails.contains(&call.action.as_str()).then_some(crate::failing::DENIED)
    });
    stack.aws.stop_task(&task);
    stack.settle().await;
    assert_eq!(stack.servers().await.len(), 1);
    stack.aws.stop_interfering();
    stack.run_for(5 * crate::SECOND).await;
    assert_eq!(stack.servers().await.len(), 0);
}
