//! A task's way in and out of the answers, with events in any order.

use std::time::Duration;

use cloudmap_sd_tests::{NAMESPACE, Stack, definition};
use serde_json::json;
use shared::settings::PlacementKind::{self, Catalog};
use shared::settings::Variable;
use simulator::{Fault, Interference, Simulator, TaskSpec};

use crate::SECOND;
use crate::{CATALOG, addresses, set, web, with_health_check};

for_both_placements!(paused:
    a_pending_task_is_in_neither_answer_and_costs_no_ecs_call,
    a_task_is_scraped_while_its_health_is_unknown_and_routed_once_healthy,
    the_wait_for_health_ends_after_ten_minutes,
    a_late_running_event_does_not_bring_a_stopped_task_back,
    a_task_that_stops_while_its_record_is_being_written_is_gone_within_7_s,
    a_tag_that_is_absent_on_the_first_read_is_served_in_100_of_100_runs,
    fifty_tasks_of_one_revision_cost_one_definition_call,
    a_container_that_exits_leaves_the_answers,
    a_task_with_nothing_to_copy_gets_no_record,
    an_event_refreshes_the_services_other_tasks,
    a_reply_older_than_the_event_is_looked_at_again,
);

fn never_healthy() -> TaskSpec {
    TaskSpec { healthy_after: None, ..TaskSpec::default() }
}

async fn a_pending_task_is_in_neither_answer_and_costs_no_ecs_call(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    stack.aws.set_conditions(|conditions| conditions.start_up = 60_000..=60_000);
    stack.aws.take_calls();
    let api = definition("api", "bridge", &json!({ "prometheus.io/port": "8080" }));
    let task = stack.run(api, TaskSpec::default()).await;
    assert!(stack.aws.events(&task)[0]["detail"].get("containerInstanceArn").is_none());
    // Its first event is a hint to read the service's records, and there are none.
    let calls = stack.aws.take_calls();
    assert_eq!(calls.count("", "ecs:"), 0);
    assert_eq!(calls.count("", "servicediscovery:RegisterInstance"), 0);
    assert_eq!(stack.aws.queued(), [""; 0]);

    assert_eq!(stack.sweep().await.summary.failed, 0);
    assert_eq!((stack.targets().await, stack.problems().await), (set([]), Vec::new()));
}

async fn a_task_is_scraped_while_its_health_is_unknown_and_routed_once_healthy(
    placement: PlacementKind,
) {
    let stack = Stack::new(placement).await;
    let task = stack.run(with_health_check(web("api")), never_healthy()).await;
    stack.run_for(100 * SECOND).await;
    assert_eq!(
        (stack.targets().await, stack.servers().await),
        (addresses(&stack, &[&task]), set([]))
    );
    let reasons = Vec::from_iter(stack.problems().await.iter().map(|it| it.reason));
    assert_eq!(reasons, [model::Reason::NoReadyTask]);

    let events = stack.aws.events(&task).len();
    stack.aws.set_health(&task, true);
    stack.run_for(3 * SECOND).await;
    assert_eq!(
        (stack.servers().await, stack.aws.events(&task).len()),
        (addresses(&stack, &[&task]), events)
    );

    stack.drain().await;
    stack.aws.set_health(&task, false);
    stack.sweep().await;
    assert_eq!((stack.targets().await.len(), stack.servers().await), (1, set([])));
}

async fn the_wait_for_health_ends_after_ten_minutes(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    stack.run(with_health_check(web("api")), never_healthy()).await;
    stack.run_for(590 * SECOND).await;
    assert_eq!(stack.aws.queued().len(), 1);
    stack.run_for(15 * SECOND).await;
    stack.sweep().await;
    assert_eq!(stack.aws.queued(), [""; 0]);
}

async fn a_late_running_event_does_not_bring_a_stopped_task_back(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let task = stack.run(web("api"), TaskSpec::default()).await;
    let running = stack.aws.events(&task).pop().expect("an event");
    stack.aws.set_conditions(|conditions| conditions.deactivation = 5000..=5000);
    stack.aws.stop_task(&task);
    stack.settle().await;
    assert_eq!(stack.aws.task(&task).last_status, "RUNNING");
    // In place, the task stays until ECS deregisters it.
    assert_eq!(stack.targets().await.is_empty(), placement == Catalog);

    stack.run_for(5 * SECOND).await;
    let cold = Stack::deploy(stack.aws.clone(), placement, &[]);
    cold.invoke(running).await.expect("no error");
    cold.settle().await;
    assert_eq!((stack.targets().await, stack.servers().await), (set([]), set([])));
}

async fn a_task_that_stops_while_its_record_is_being_written_is_gone_within_7_s(
    placement: PlacementKind,
) {
    for life in (0..3000).step_by(250).map(Duration::from_millis) {
        let stack = Stack::new(placement).await;
        let survivor = stack.run(web("api"), TaskSpec::default()).await;
        stack.drain().await;
        stack.aws.set_conditions(|conditions| conditions.operation = 1000..=1000);
        let task = stack.aws.start_task("shop", "api", TaskSpec::default());
        stack.work_on(stack.aws.try_receive().expect("the start")).await;
        tokio::time::sleep(life).await;
        stack.aws.stop_task(&task);
        // Unlike `settle`, this does not wait for the pending write.
        while let Some(batch) = stack.aws.try_receive() {
            stack.work_on(batch).await;
        }
        stack.run_for(7 * SECOND).await;
        assert_eq!(stack.servers().await, addresses(&stack, &[&survivor]), "after {life:?}");
    }
}

async fn a_tag_that_is_absent_on_the_first_read_is_served_in_100_of_100_runs(
    placement: PlacementKind,
) {
    for seed in 0..100 {
        let aws = Simulator::new(simulator::Conditions::default(), seed);
        let settings = [(Variable::TagPrefixes, "team"), (Variable::Shards, "1")];
        let stack = Stack::deploy(aws, placement, &settings);
        stack.aws.set_conditions(|conditions| {
            conditions.faults.chances = [(Fault::LateTags, 1.0)].into()
        });
        let tags = [("team", "shop"), ("secret", "x")]
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into();
        stack.deploy_service(web("api"));
        let task = stack.aws.start_task("shop", "api", TaskSpec { tags, ..TaskSpec::default() });
        let tags = async || {
            let snapshot = stack.annotator.store().snapshot().await.expect("a read");
            Vec::from_iter(snapshot.records.tasks[0].tags.values().cloned())
        };
        // The first look is at once, before the tags can be there.
        let batch = stack.aws.try_receive().expect("the event");
        assert!(stack.aws.task(&task).tags.is_empty());
        stack.aws.complete(&batch, &stack.invoke(batch.payload.clone()).await.expect("no error"));
        stack.drain().await;
        assert_eq!(tags().await, ["shop"], "seed {seed}");
    }
}

async fn fifty_tasks_of_one_revision_cost_one_definition_call(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    stack.deploy_service(web("api"));
    stack.aws.set_conditions(|conditions| conditions.start_up = 5000..=5000);
    (0..50).for_each(|_| drop(stack.aws.start_task("shop", "api", TaskSpec::default())));
    stack.run_for(10 * SECOND).await;
    let calls = stack.aws.calls();
    let counts = ["ecs:DescribeTaskDefinition", "ecs:DescribeServices", "ecs:DescribeTasks"]
        .map(|it| calls.count("", it));
    // Five batches of events, and two that read the records back.
    assert_eq!((counts, stack.servers().await.len()), ([1, 1, 7], 50));
}

async fn a_container_that_exits_leaves_the_answers(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let task = stack.run(web("api"), TaskSpec::default()).await;
    stack.aws.exit_container(&task, "app");
    stack.settle().await;
    assert_eq!((stack.targets().await, stack.servers().await), (set([]), set([])));
}

async fn a_task_with_nothing_to_copy_gets_no_record(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    stack.aws.take_calls();
    stack
        .run(
            definition("db", "awsvpc", &json!({ "com.example.password": "x" })),
            TaskSpec::default(),
        )
        .await;
    stack.drain().await;
    assert_eq!(stack.aws.calls().count("annotator", "servicediscovery:RegisterInstance"), 0);
    assert_eq!(stack.sweep().await.summary.failed, 0);
}

async fn an_event_refreshes_the_services_other_tasks(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let sick = stack.run(with_health_check(web("api")), TaskSpec::default()).await;
    stack.drain().await;
    stack.aws.set_health(&sick, false);
    let replacement = stack.aws.start_task("shop", "api", TaskSpec::default());
    stack.settle().await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&replacement]));
}

async fn a_reply_older_than_the_event_is_looked_at_again(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    stack.aws.skip(3600 * SECOND);
    stack.aws.set_conditions(|conditions| {
        conditions.faults.chances = [(Fault::StaleRead, 1.0)].into();
        conditions.faults.staleness = 3000 * SECOND;
    });
    let task = stack.run(web("api"), TaskSpec::default()).await;
    stack.aws.set_conditions(|conditions| conditions.faults.chances.clear());
    assert_eq!(stack.targets().await, set([]));
    stack.run_for(2 * SECOND).await;
    assert_eq!(stack.targets().await, addresses(&stack, &[&task]));
}

#[tokio::test(start_paused = true)]
async fn a_stop_drains_while_ecs_fails_or_hangs() {
    for trouble in [Interference::Fail("ThrottlingException"), Interference::Hang] {
        let stack = Stack::new(Catalog).await;
        let staying = stack.run(web("api"), TaskSpec::default()).await;
        let leaving = stack.run(web("api"), TaskSpec::default()).await;
        stack.aws.interfere(move |call| call.action.starts_with("ecs:").then_some(trouble));
        stack.aws.start_task("shop", "api", TaskSpec::default());
        stack.aws.stop_task(&leaving);
        let stopped_at = stack.aws.elapsed();
        stack.settle().await;

        assert_eq!(stack.servers().await, addresses(&stack, &[&staying]));
        let removal = stack
            .aws
            .instance_changes()
            .into_iter()
            .rfind(|it| it.namespace == CATALOG)
            .expect("a removal");
        assert!(removal.accepted_at - stopped_at <= 2 * SECOND + SECOND / 10, "{removal:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replacement_is_served_before_the_stop_takes_effect() {
    for checked in [false, true] {
        let stack = Stack::new(Catalog).await;
        let api = if checked { with_health_check(web("api")) } else { web("api") };
        let old = stack.run(api, TaskSpec::default()).await;
        stack.aws.set_conditions(|conditions| conditions.operation = 500..=900);
        let new = stack.aws.start_task("shop", "api", never_healthy());
        if checked {
            stack.settle().await;
            stack.aws.set_health(&new, true);
        }
        // Unchecked, the start and the stop arrive in one batch.
        stack.aws.stop_task(&old);
        stack.settle().await;

        let changes = stack.aws.instance_changes();
        let last = |task: &String| {
            changes
                .iter()
                .rfind(|it| it.instance == *task && it.namespace != NAMESPACE)
                .expect("a change")
        };
        assert!(last(&new).effective_at <= Some(last(&old).accepted_at), "{changes:?}");
        assert_eq!(stack.servers().await, addresses(&stack, &[&new]));
    }
}

#[tokio::test(start_paused = true)]
async fn missing_means_gone_only_after_five_minutes() {
    let stack = Stack::new(Catalog).await;
    let task = stack.run(web("api"), TaskSpec::default()).await;
    let mut event = stack.aws.events(&task).pop().expect("an event");
    stack.aws.purge_queue();
    // ECS finds no such task in another cluster.
    stack.aws.create_cluster("other");
    event["detail"]["clusterArn"] = json!(model::ClusterArn::example("other"));
    stack.invoke(event).await.expect("no error");
    stack.run_for(290 * SECOND).await;
    assert_eq!(stack.targets().await.len(), 1);
    stack.drain().await;
    assert_eq!(stack.targets().await, set([]));
}

#[tokio::test(start_paused = true)]
async fn a_standalone_task_is_served_and_an_unwatched_cluster_is_not() {
    let stack = Stack::deploy(Simulator::default(), Catalog, &[(Variable::Clusters, "shop")]);
    let arn = stack.aws.register_definition(web("job"));
    let watched = stack.aws.run_task("shop", &arn, TaskSpec::default());
    stack.aws.run_task("other", &arn, TaskSpec::default());
    stack.drain().await;
    stack.sweep().await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&watched]));
    assert_eq!(stack.aws.instances(CATALOG).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn whatever_finds_a_stop_first_records_the_replacement_before_the_removal() {
    for finder in ["its stop event", "a late event", "a requeue", "a sweep"] {
        let stack = Stack::new(Catalog).await;
        let aws = &stack.aws;
        let first = stack.run(with_health_check(web("api")), TaskSpec::default()).await;
        let requeue = aws.queued().remove(0);
        aws.skip(Duration::from_secs(41));
        let second = aws.start_task("shop", "api", TaskSpec::default());
        let new = aws.start_task("shop", "api", never_healthy());
        stack.settle().await;
        let running = aws.events(&first).pop().expect("an event");

        aws.set_conditions(|conditions| conditions.operation = 500..=500);
        aws.set_health(&new, true);
        [&first, &second].into_iter().for_each(|old| aws.stop_task(old));
        let before = aws.instance_changes().len();
        let payload = match finder {
            "its stop event" => aws.events(&first).pop().expect("an event"),
            "a late event" => running,
            "a requeue" => serde_json::from_str(&requeue).expect("a message"),
            _ => json!({ "sweep": {} }),
        };
        stack.invoke(payload).await.expect("no error");

        let changes = aws.instance_changes().split_off(before);
        let mut ours = changes.iter().filter(|it| it.namespace == CATALOG);
        let routed = ours.clone().find(|it| it.instance == new).and_then(|it| it.effective_at);
        let removal = ours.find(|it| it.attributes.is_none()).expect("a removal");
        assert!(routed.is_some_and(|at| at <= removal.accepted_at), "{finder}: {changes:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_removal_waits_for_the_replacements_write_though_another_worker_makes_it() {
    for pause in [100, 400, 900] {
        let stack = Stack::new(Catalog).await;
        let aws = &stack.aws;
        let old = stack.run(with_health_check(web("api")), TaskSpec::default()).await;
        let new = aws.start_task("shop", "api", never_healthy());
        stack.settle().await;

        aws.set_conditions(|conditions| conditions.operation = 1000..=1000);
        aws.set_health(&new, true);
        stack.invoke(aws.events(&new).pop().expect("an event")).await.expect("no error");
        aws.set_conditions(|conditions| conditions.operation = 0..=0);
        tokio::time::sleep(Duration::from_millis(pause)).await;
        aws.stop_task(&old);
        let stop = aws.events(&old).pop().expect("an event");
        crate::failing::cold(&stack).invoke(stop).await.expect("no error");
        assert_eq!(stack.servers().await, addresses(&stack, &[&new]), "after {pause} ms");
    }
}
