//! What a layout's first marker waits for.

use cloudmap_sd_tests::Stack;
use shared::settings::PlacementKind::{self, Catalog, InPlace};
use shared::settings::Variable;
use simulator::{Aim, Conditions, Interference, Simulator, TaskSpec};

use super::{SECOND, THROTTLED, fail, scheduled_sweep};
use crate::{CATALOG, start_unheard, web};

for_both_placements!(paused:
    refused_definitions_at_install_are_a_503_that_names_the_call,
    one_throttled_definition_makes_the_first_marker_wait,
);

const REFUSED: Interference = Interference::Fail("ClientException");

async fn refused_definitions_at_install_are_a_503_that_names_the_call(placement: PlacementKind) {
    let stack = Stack::deploy(Simulator::default(), placement, &[]);
    start_unheard(&stack, "api", 100);
    fail(&stack, "ecs:DescribeTaskDefinition", Aim::Operation, REFUSED);
    scheduled_sweep(&stack).await;
    let refusal = stack.get("/traefik").await.refusal(503);
    for phrase in ["failed on 100", "ecs:DescribeTaskDefinition", "ClientException"] {
        assert!(refusal.contains(phrase), "{refusal}");
    }
    assert!(stack.problems().await.iter().any(|it| it.service.as_deref() == Some("api")));

    stack.aws.end_outages();
    scheduled_sweep(&stack).await;
    assert_eq!((stack.servers().await.len(), stack.problems().await), (100, Vec::new()));
}

async fn one_throttled_definition_makes_the_first_marker_wait(placement: PlacementKind) {
    let stack = Stack::deploy(Simulator::default(), placement, &[]);
    start_unheard(&stack, "good", 9);
    start_unheard(&stack, "bad", 1);
    fail(&stack, "ecs:", Aim::Definition("bad".to_owned()), THROTTLED);
    scheduled_sweep(&stack).await;
    let refusal = stack.get("/prometheus").await.refusal(503);
    assert!(refusal.contains("waits for shop/bad") && refusal.contains("Throttling"), "{refusal}");

    // The sweep starts again by itself.
    stack.aws.end_outages();
    stack.drain().await;
    assert_eq!(stack.servers().await.len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_first_sweep_starts_again_for_four_minutes_and_is_then_left_to_the_schedule() {
    for is_brief in [true, false] {
        let stack = Stack::deploy(Simulator::default(), Catalog, &[]);
        start_unheard(&stack, "api", 1);
        fail(&stack, "ecs:DescribeTaskDefinition", Aim::Operation, THROTTLED);
        stack.aws.send_message(cloudmap_sd_tests::SWEEP);
        stack.run_for(240 * SECOND).await;
        if is_brief {
            stack.aws.end_outages();
        }
        stack.drain().await;
        assert_eq!(stack.get("/traefik").await.status, if is_brief { 200 } else { 503 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_catalog_that_has_no_room_for_most_tasks_starts_no_answers() {
    let aws = Simulator::new(Conditions { namespace_quota: 5, ..Conditions::default() }, 0);
    let stack = Stack::deploy(aws, Catalog, &[]);
    start_unheard(&stack, "api", 70);
    scheduled_sweep(&stack).await;
    assert!(stack.get("/traefik").await.refusal(503).contains("Instances per namespace"));
}

#[tokio::test(start_paused = true)]
async fn a_change_of_shards_whose_writes_are_throttled_serves_all_or_nothing() {
    let old = Stack::new(Catalog).await;
    start_unheard(&old, "api", 100);
    old.sweep().await;
    old.drain().await;

    let stack = Stack::deploy(old.aws.clone(), Catalog, &[(Variable::Shards, "16")]);
    let (aws, before) =
        (stack.aws.clone(), stack.aws.calls().count("", "servicediscovery:RegisterInstance"));
    stack.aws.interfere(move |call| {
        let is_late = aws.calls().count("", &call.action) > before + 30;
        // The marker is written even so, which must not make it say that all is there.
        let is_record = call.input["InstanceId"] != shared::Marker::ID;
        (call.action.ends_with(":RegisterInstance") && is_late && is_record).then_some(THROTTLED)
    });
    // One batch at a time: the retries of the writes can keep the queue from ever being empty.
    stack.aws.send_message(cloudmap_sd_tests::SWEEP);
    let deadline = stack.aws.elapsed() + 600 * SECOND;
    while !stack.get("/traefik").await.refusal(503).contains("RegisterInstance") {
        assert!(stack.aws.elapsed() < deadline, "the 503 never names the call");
        stack.work_on(stack.aws.receive().await).await;
        old.get("/traefik").await.refusal(503);
    }

    stack.aws.stop_interfering();
    stack.drain().await;
    assert_eq!((stack.servers().await.len(), stack.aws.instances(CATALOG).len()), (100, 101));
}

#[tokio::test(start_paused = true)]
async fn a_change_of_layout_waits_for_a_task_that_was_served_and_for_no_other() {
    for was_served in [true, false] {
        let old = Stack::new(InPlace).await;
        start_unheard(&old, "good", 9);
        start_unheard(&old, "bad", 1);
        if was_served {
            old.sweep().await;
        }
        fail(&old, "ecs:", Aim::Definition("bad".to_owned()), REFUSED);
        old.aws.purge_queue();
        scheduled_sweep(&old).await;

        let stack = Stack::deploy(old.aws.clone(), Catalog, &[]);
        for _ in 0..2 {
            scheduled_sweep(&stack).await;
            let answer = stack.get("/traefik").await;
            match was_served {
                true => assert!(answer.refusal(503).contains("waits for shop/bad")),
                false => assert_eq!(answer.servers().len(), 9),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_shards_in_a_full_catalog_keeps_every_task() {
    let aws = Simulator::new(Conditions { namespace_quota: 31, ..Conditions::default() }, 0);
    let old = Stack::deploy(aws, Catalog, &[]);
    start_unheard(&old, "api", 30);
    scheduled_sweep(&old).await;
    let stack = Stack::deploy(old.aws.clone(), Catalog, &[(Variable::Shards, "16")]);
    scheduled_sweep(&stack).await;
    assert_eq!(stack.servers().await.len(), 30);
}

#[tokio::test(start_paused = true)]
async fn a_late_look_of_in_place_removes_nothing_of_ecss_under_catalog() {
    let old = Stack::new(InPlace).await;
    old.run(web("api"), TaskSpec::default()).await;
    let before = old.aws.instances(cloudmap_sd_tests::NAMESPACE);
    Stack::deploy(old.aws.clone(), Catalog, &[]).run_for(300 * SECOND).await;
    assert_eq!(old.aws.instances(cloudmap_sd_tests::NAMESPACE), before);
}
