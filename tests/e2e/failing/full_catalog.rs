//! A full catalog, a lost marker and a lost shard.

use cloudmap_sd_tests::{Stack, definition};
use serde_json::json;
use shared::Marker;
use shared::settings::PlacementKind::Catalog;
use shared::settings::Variable;
use simulator::{Conditions, Simulator, TaskSpec};

use super::{SECOND, scheduled_sweep};
use crate::{CATALOG, addresses, start_unheard, web};

async fn with_quota(namespace_quota: usize, settings: &[(Variable, &str)]) -> Stack {
    let aws = Simulator::new(Conditions { namespace_quota, ..Conditions::default() }, 0);
    let stack = Stack::deploy(aws, Catalog, settings);
    stack.sweep().await;
    stack
}

#[tokio::test(start_paused = true)]
async fn tags_alone_take_no_place_in_the_catalog() {
    let stack = with_quota(5, &[(Variable::TagPrefixes, "team")]).await;
    let job = stack.aws.register_definition(definition("job", "awsvpc", &json!({})));
    for _ in 0..10 {
        let tags = [("team".to_owned(), "shop".to_owned())].into();
        stack.aws.run_task("shop", &job, TaskSpec { tags, ..TaskSpec::default() });
    }
    stack.drain().await;
    let task = stack.run(web("api"), TaskSpec::default()).await;
    assert_eq!(
        (stack.servers().await, stack.aws.instances(CATALOG).len()),
        (addresses(&stack, &[&task]), 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_lost_marker_comes_back_in_a_full_catalog() {
    for (stopped, served) in [(10, 20), (0, 29)] {
        let stack = with_quota(30, &[]).await;
        stack.aws.put_instance(CATALOG, "tasks-0", Marker::ID, None);
        stack.deploy_service(web("api"));
        let tasks: Vec<_> =
            (0..30).map(|_| stack.aws.start_task("shop", "api", TaskSpec::default())).collect();
        stack.drain().await;
        assert_eq!(stack.aws.instances(CATALOG).len(), 30);
        tasks[..stopped].iter().for_each(|task| stack.aws.stop_task(task));
        stack.aws.purge_queue();

        scheduled_sweep(&stack).await;
        assert_eq!(stack.servers().await.len(), served);
    }
}

#[tokio::test(start_paused = true)]
async fn a_freed_place_goes_to_a_waiting_task_with_no_sweep() {
    let stack = with_quota(2, &[]).await;
    let old = stack.run(web("api"), TaskSpec::default()).await;
    let new = stack.run(web("api"), TaskSpec::default()).await;
    stack.run_for(60 * SECOND).await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&old]));
    stack.aws.stop_task(&old);
    stack.run_for(20 * SECOND).await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&new]));
}

#[tokio::test(start_paused = true)]
async fn a_shard_that_is_made_again_under_a_warm_worker_is_right_after_one_sweep() {
    for shard in ["tasks-0", "tasks-1"] {
        let stack = Stack::new(Catalog).await;
        start_unheard(&stack, "api", 40);
        scheduled_sweep(&stack).await;
        stack.aws.recreate_cloud_map_service(CATALOG, shard);
        stack.sweep().await;
        assert_eq!(stack.servers().await.len(), 40);
    }
}

fn start_jobs(stack: &Stack, count: usize) {
    let labels = json!({ "prometheus.io/port": "8080" });
    let job = stack.aws.register_definition(definition("job", "awsvpc", &labels));
    for _ in 0..count {
        stack.aws.run_task("shop", &job, TaskSpec::default());
    }
}

#[tokio::test(start_paused = true)]
async fn jobs_never_keep_a_services_task_out_of_a_full_catalog() {
    let stack = with_quota(5, &[]).await;
    let mut old = stack.run(web("api"), TaskSpec::default()).await;
    stack.aws.set_desired_count("shop", "api", 1);
    start_jobs(&stack, 20);
    stack.run_for(5 * SECOND).await;
    assert_eq!(stack.aws.instances(CATALOG).len(), 5);

    for _ in 0..3 {
        let new = stack.run(web("api"), TaskSpec::default()).await;
        assert_eq!(stack.servers().await, addresses(&stack, &[&old, &new]));
        stack.aws.stop_task(&old);
        stack.run_for(60 * SECOND).await;
        assert_eq!(stack.servers().await, addresses(&stack, &[&new]));
        old = new;
    }
}

#[tokio::test(start_paused = true)]
async fn the_router_of_a_service_that_crashes_in_a_full_catalog_stays() {
    let stack = with_quota(5, &[]).await;
    let task = stack.run(web("api"), TaskSpec::default()).await;
    stack.aws.set_desired_count("shop", "api", 1);
    start_jobs(&stack, 20);
    stack.run_for(5 * SECOND).await;
    stack.aws.stop_task(&task);
    for seconds in [0, 5, 120] {
        stack.run_for(seconds * SECOND).await;
        assert!(stack.get("/traefik").await.json()["http"]["routers"]["api"].is_object());
    }
    let next = stack.aws.start_task("shop", "api", TaskSpec::default());
    stack.run_for(5 * SECOND).await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&next]));
}

#[tokio::test(start_paused = true)]
async fn a_first_install_with_more_service_tasks_than_room_is_a_503_that_names_the_quota() {
    let aws = Simulator::new(Conditions { namespace_quota: 20, ..Conditions::default() }, 0);
    let stack = Stack::deploy(aws, Catalog, &[]);
    for index in 0..35 {
        start_unheard(&stack, &format!("service-{index}"), 1);
    }
    scheduled_sweep(&stack).await;
    let refusal = stack.get("/traefik").await.refusal(503);
    assert!(refusal.contains("quota"), "{refusal}");

    stack.aws.set_conditions(|it| it.namespace_quota = 2000);
    stack.run_for(20 * SECOND).await;
    scheduled_sweep(&stack).await;
    assert_eq!(stack.servers().await.len(), 35);
}

#[tokio::test(start_paused = true)]
async fn a_first_install_with_more_jobs_than_room_serves_every_service() {
    let aws = Simulator::new(Conditions { namespace_quota: 20, ..Conditions::default() }, 0);
    let stack = Stack::deploy(aws, Catalog, &[]);
    start_jobs(&stack, 40);
    start_unheard(&stack, "api", 10);
    scheduled_sweep(&stack).await;
    assert_eq!(stack.servers().await.len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_opts_out_and_has_nothing_else_to_serve_takes_no_place() {
    for (other_label, instances) in
        [("traefik.http.routers.a.rule", 1), ("prometheus.io/port", 2), ("cloudmap.team", 2)]
    {
        let stack = Stack::new(Catalog).await;
        let labels = json!({ "traefik.enable": "false", other_label: "8080" });
        stack.run(definition("api", "awsvpc", &labels), TaskSpec::default()).await;
        assert_eq!(stack.sweep().await.summary.failed, 0);
        assert_eq!(stack.aws.instances(CATALOG).len(), instances, "{other_label}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_reply_that_lacks_the_marker_does_not_make_a_sweep_erase_it() {
    let stack = Stack::new(Catalog).await;
    stack.run(web("api"), TaskSpec::default()).await;
    stack.drain().await;
    let key = ("tasks-0".to_owned(), Marker::ID.to_owned());
    let marker = stack.aws.instances(CATALOG).remove(&key).expect("the marker").attributes;
    stack.aws.put_instance(CATALOG, "tasks-0", Marker::ID, None);
    let aws = stack.aws.clone();
    stack.aws.interfere(move |call| {
        if call.action.ends_with(":GetInstance") && !aws.instances(CATALOG).contains_key(&key) {
            aws.put_instance(CATALOG, "tasks-0", Marker::ID, Some(marker.clone()));
        }
        // The sweep gets no further, so it could not put an erased marker right.
        call.action.starts_with("ecs:").then_some(super::DENIED)
    });
    scheduled_sweep(&stack).await;
    assert_eq!(stack.servers().await.len(), 1);
}
