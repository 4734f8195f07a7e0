//! A service that ECS wants, and that has no recorded task, keeps its routers and its names.

use cloudmap_sd_tests::{Stack, definition};
use serde_json::{Value, json};
use shared::settings::PlacementKind::{self, Catalog, InPlace};
use simulator::{Aim, Fault, Faults, Interference, TaskSpec};

use crate::failing::{THROTTLED, cold, fail};
use crate::{CATALOG, SECOND, addresses, service_instance, set, web};

for_both_placements!(paused:
    the_router_stays_closed_from_the_crash_of_the_only_task_until_the_next_is_served,
    the_router_stays_closed_while_the_replacements_definition_is_throttled,
    the_router_goes_when_the_service_is_scaled_to_zero_or_deleted,
    a_sweep_closes_the_router_of_a_service_whose_stop_was_lost,
    a_harmless_middleware_never_takes_the_name_of_a_guard_whose_service_is_down,
);

const PASSWORD: &str = "$apr1$secret";

fn guarded() -> Value {
    let mut definition = web("api");
    let labels = &mut definition["containerDefinitions"][0]["dockerLabels"];
    labels["traefik.http.routers.api.middlewares"] = json!("auth");
    labels["traefik.http.middlewares.auth.basicauth.users"] = json!(format!("ann:{PASSWORD}"));
    definition
}

/// A stack, and the only task of `api`, of which ECS wants one.
async fn with_one_task(placement: PlacementKind) -> (Stack, String) {
    let stack = Stack::new(placement).await;
    let task = stack.run(guarded(), TaskSpec::default()).await;
    stack.aws.set_desired_count("shop", "api", 1);
    stack.drain().await;
    (stack, task)
}

async fn router(stack: &Stack, name: &str) -> Value {
    stack.get("/traefik").await.json()["http"]["routers"][name].take()
}

/// The router is there with its rule, and has no server.
async fn assert_closed(stack: &Stack) {
    assert_eq!(router(stack, "api").await["rule"], "Host(`api.example`)");
    assert_eq!([stack.servers().await, stack.targets().await], [set([]), set([])]);
    let problems = stack.problems().await;
    let is_reported = problems.iter().any(|it| it.service.as_deref() == Some("api"));
    assert!(is_reported, "{problems:?}");
}

async fn the_router_stays_closed_from_the_crash_of_the_only_task_until_the_next_is_served(
    placement: PlacementKind,
) {
    let (stack, task) = with_one_task(placement).await;
    let quiet = stack.aws.instances(CATALOG).len();
    stack.aws.stop_task(&task);
    for seconds in [0, 5, 60, 3600] {
        stack.run_for(seconds * SECOND).await;
        assert_closed(&stack).await;
    }
    cold(&stack).sweep().await;
    assert_closed(&stack).await;

    let next = stack.aws.start_task("shop", "api", TaskSpec::default());
    stack.settle().await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&next]));
    assert_eq!(stack.problems().await, []);
    stack.drain().await;
    assert_eq!(stack.aws.instances(CATALOG).len(), quiet);
}

async fn the_router_stays_closed_while_the_replacements_definition_is_throttled(
    placement: PlacementKind,
) {
    let (stack, old) = with_one_task(placement).await;
    let stack = cold(&stack);
    fail(&stack, "ecs:DescribeTaskDefinition", Aim::Operation, THROTTLED);
    let new = stack.run(guarded(), TaskSpec::default()).await;
    stack.aws.stop_task(&old);
    stack.run_for(120 * SECOND).await;
    assert_closed(&stack).await;

    stack.aws.end_outages();
    stack.run_for(60 * SECOND).await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&new]));
}

#[tokio::test(start_paused = true)]
async fn the_last_record_stays_until_the_services_own_shows() {
    let (stack, task) = with_one_task(Catalog).await;
    stack.aws.set_conditions(|it| it.operation = 900..=900);
    stack.aws.stop_task(&task);
    stack.run_for(10 * SECOND).await;
    let changes = stack.aws.instance_changes();
    let ours = || changes.iter().filter(|it| it.namespace == CATALOG);
    let kept = ours().find(|it| it.instance.starts_with("service.")).expect("a write");
    let removal = ours().find(|it| it.attributes.is_none()).expect("a removal");
    assert!(kept.effective_at.is_some_and(|at| at <= removal.accepted_at), "{changes:#?}");
}

#[tokio::test(start_paused = true)]
async fn the_router_stays_closed_while_ecs_cannot_say_whether_the_service_wants_a_task() {
    for effect in [THROTTLED, Interference::Hang] {
        let (stack, task) = with_one_task(Catalog).await;
        fail(&stack, "ecs:", Aim::Operation, effect);
        stack.aws.stop_task(&task);
        stack.run_for(5 * SECOND).await;
        assert_closed(&stack).await;
    }
}

/// Stops `task`, and lets ECS remove its instance, with its record. Only the last event is queued.
/// Returns the stack with a cold worker.
async fn after_ecs_removed_the_record(stack: &Stack, task: &str) -> Stack {
    stack.aws.stop_task(task);
    tokio::time::sleep(SECOND).await;
    stack.aws.purge_queue();
    assert_eq!(stack.aws.task(task).last_status, "STOPPED");
    stack.aws.send_message(stack.aws.events(task).pop().expect("an event").to_string());
    cold(stack)
}

#[tokio::test(start_paused = true)]
async fn a_router_that_ecs_removed_comes_back_when_a_failing_call_recovers() {
    for call in ["ecs:DescribeTasks", "ecs:DescribeTaskDefinition", "ecs:DescribeServices"] {
        let (stack, task) = with_one_task(InPlace).await;
        let stack = after_ecs_removed_the_record(&stack, &task).await;
        fail(&stack, call, Aim::Operation, THROTTLED);
        stack.run_for(60 * SECOND).await;
        stack.aws.end_outages();
        stack.run_for(50 * SECOND).await;
        assert!(router(&stack, "api").await.is_object(), "{call}");
        assert_closed(&stack).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_router_that_ecs_removed_comes_back_whichever_read_is_stale() {
    for tenths in 1..=9 {
        let (stack, task) = with_one_task(InPlace).await;
        let stack = after_ecs_removed_the_record(&stack, &task).await;
        let chances = [(Fault::StaleRead, f64::from(tenths) / 10.0)].into();
        stack.aws.set_conditions(|it| it.faults = Faults { chances, staleness: 10 * SECOND });
        stack.settle().await;
        stack.aws.set_conditions(|it| it.faults = Faults::default());
        stack.run_for(50 * SECOND).await;
        assert!(router(&stack, "api").await.is_object(), "with {tenths} in 10 reads stale");
        assert_closed(&stack).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_router_that_ecs_removed_comes_back_with_a_replacement_whose_start_was_lost() {
    let (stack, old) = with_one_task(InPlace).await;
    stack.deploy_service(guarded());
    let new = stack.aws.start_task("shop", "api", TaskSpec::default());
    let stack = after_ecs_removed_the_record(&stack, &old).await;
    stack.run_for(5 * SECOND).await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&new]));
}

async fn the_router_goes_when_the_service_is_scaled_to_zero_or_deleted(placement: PlacementKind) {
    let (stack, task) = with_one_task(placement).await;
    stack.aws.stop_task(&task);
    stack.run_for(60 * SECOND).await;

    // ECS sends no event for either.
    stack.aws.set_desired_count("shop", "api", 0);
    stack.run_for(15 * SECOND).await;
    assert_eq!(router(&stack, "api").await, Value::Null);
    assert_eq!(stack.problems().await, []);
    let key = service_instance(&stack).expect("a record");
    let attributes = &stack.aws.instances(CATALOG)[&key].attributes;
    let kept = model::codec::service::decode(&key.1, attributes).expect("a readable record");
    assert!(!format!("{kept:?}").contains(PASSWORD), "{kept:?}");

    stack.aws.delete_service("shop", "api");
    stack.sweep().await;
    stack.drain().await;
    assert_eq!(service_instance(&stack), None);
}

async fn a_sweep_closes_the_router_of_a_service_whose_stop_was_lost(placement: PlacementKind) {
    let (stack, task) = with_one_task(placement).await;
    if placement == Catalog {
        stack.aws.set_conditions(|it| it.faults.chances = [(Fault::LostEvent, 1.0)].into());
    } else {
        // ECS removes its own instance, so the sweep must come while the task still stops.
        stack.aws.set_conditions(|it| it.deactivation = 30_000..=30_000);
    }
    stack.aws.stop_task(&task);
    stack.aws.purge_queue();
    stack.sweep().await;
    stack.run_for(60 * SECOND).await;
    assert_closed(&stack).await;
}

async fn a_harmless_middleware_never_takes_the_name_of_a_guard_whose_service_is_down(
    placement: PlacementKind,
) {
    for desired in [1, 0] {
        let (stack, task) = with_one_task(placement).await;
        let mut user = web("user");
        user["containerDefinitions"][0]["dockerLabels"]["traefik.http.routers.user.middlewares"] =
            json!("auth");
        let harmless = json!({
            "traefik.enable": "true",
            "traefik.http.routers.other.rule": "Host(`other`)",
            "traefik.http.middlewares.auth.compress": "true",
        });
        stack.run(user, TaskSpec::default()).await;

        assert_eq!(router(&stack, "user").await["service"], "user");

        stack.aws.set_desired_count("shop", "api", desired);
        stack.aws.stop_task(&task);
        stack.drain().await;
        stack.run(definition("other", "awsvpc", &harmless), TaskSpec::default()).await;
        let http = stack.get("/traefik").await.json()["http"].take();
        assert!(http["middlewares"]["auth"]["compress"].is_null(), "{desired}: {http}");
        let service = http["routers"]["user"]["service"].as_str().expect("a router");
        let servers = &http["services"][service]["loadBalancer"]["servers"];
        assert!(servers.as_array().is_none_or(Vec::is_empty), "{desired}: {http}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_whose_next_revision_has_no_labels_gives_its_routers_up() {
    let (stack, old) = with_one_task(Catalog).await;
    stack.run(definition("api", "awsvpc", &json!({})), TaskSpec::default()).await;
    stack.aws.stop_task(&old);
    stack.drain().await;
    assert_eq!((router(&stack, "api").await, service_instance(&stack)), (Value::Null, None));
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_record_of_a_service_costs_no_other_and_a_sweep_removes_it() {
    let (stack, task) = with_one_task(Catalog).await;
    let other = stack.run(web("other"), TaskSpec::default()).await;
    stack.aws.stop_task(&task);
    stack.drain().await;
    let (shard, id) = service_instance(&stack).expect("a record");
    let mut attributes =
        stack.aws.instances(CATALOG)[&(shard.clone(), id.clone())].attributes.clone();
    attributes.insert("CLOUDMAP_SD_SERVICE".to_owned(), "{".to_owned());
    stack.aws.put_instance(CATALOG, &shard, &id, Some(attributes));

    assert_eq!(stack.servers().await, addresses(&stack, &[&other]));
    let problems = stack.problems().await;
    assert!(matches!(&problems[..], [it] if it.service.as_deref() == Some("api")), "{problems:?}");
    stack.sweep().await;
    stack.drain().await;
    assert_eq!(stack.problems().await, []);
}

#[tokio::test(start_paused = true)]
async fn a_guard_may_move_to_another_service_while_its_first_is_scaled_to_zero() {
    let (stack, task) = with_one_task(Catalog).await;
    stack.aws.set_desired_count("shop", "api", 0);
    stack.aws.stop_task(&task);
    stack.drain().await;
    let mut user = web("user");
    user["containerDefinitions"][0]["dockerLabels"]["traefik.http.routers.user.middlewares"] =
        json!("auth");
    let guard = json!({ "traefik.enable": "true", "traefik.http.middlewares.auth.basicauth.users": "bob:x" });
    stack.run(user, TaskSpec::default()).await;
    stack.run(definition("platform", "awsvpc", &guard), TaskSpec::default()).await;
    assert_eq!(router(&stack, "user").await["service"], "user", "{:?}", stack.problems().await);
}
