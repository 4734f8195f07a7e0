//! `explain`: each place where a task can drop out.

use std::time::Duration;

use cloudmap_sd_tests::{NAMESPACE, Stack, definition};
use serde_json::{Value, json};
use shared::settings::{PlacementKind, Variable};
use simulator::{Aim, ConnectPort, Interference, Outage, ServiceSpec, Simulator, TaskSpec};

use crate::shell::{CALLER, Shell};

fn both() -> Value {
    json!({
        "prometheus.io/scrape": "true",
        "traefik.enable": "true",
        "traefik.http.routers.api.rule": "Host(`api.example`)",
    })
}

async fn explain(stack: &Stack, subject: &str) -> String {
    Shell::of(stack).await.run(&format!("explain {subject}")).await.transcript()
}

/// A task with a known address and host port, whichever order tasks start in.
fn fixed() -> TaskSpec {
    let host_ports = [(8080, 32000)].into();
    TaskSpec { ipv4: Some([127, 0, 0, 2].into()), host_ports, ..TaskSpec::default() }
}

#[tokio::test]
async fn a_served_task_is_followed_to_both_answers_under_any_of_its_names() {
    for placement in [PlacementKind::Catalog, PlacementKind::InPlace] {
        let stack = Stack::new(placement).await;
        let id = stack.run(definition("api", "bridge", &both()), fixed()).await;
        let expected = explain(&stack, "api").await;
        insta::assert_snapshot!(format!("served_{placement}"), expected);

        let arn = stack.aws.task(&id).arn;
        let service_arn = "arn:aws:ecs:us-east-1:123456789012:service/shop/api";
        let names = ["shop/api", service_arn, &id, &format!("shop/{id}"), &arn];
        for subject in names.into_iter().chain(["127.0.0.2", "http://127.0.0.2:32000/metrics"]) {
            assert_eq!(explain(&stack, subject).await, expected, "{subject}");
        }
        for (subject, shown) in
            [("API.example", "API.example"), ("https://api.example/a?b", "api.example/a")]
        {
            let routers = format!(
                "The routers for {shown}, in the order in which Traefik tries them\n  \
                 wins     shop/api: http api: Host(`api.example`) -> http://127.0.0.2:32000"
            );
            assert_eq!(explain(&stack, subject).await, format!("{routers}\n\n{expected}"));
        }
        let calls = stack.aws.calls();
        assert_eq!(
            calls.count(CALLER, "servicediscovery:Register") + calls.count(CALLER, "sqs"),
            0
        );
    }
}

#[tokio::test]
async fn a_host_or_an_address_finds_a_task_with_no_record_or_says_that_there_is_none() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    stack.deploy_service(definition("api", "bridge", &both()));
    stack.aws.start_task("shop", "api", fixed());
    let expected = explain(&stack, "api").await;
    assert!(expected.contains("It has no record"), "{expected}");
    for subject in ["api.example", "127.0.0.2:32000"] {
        assert_eq!(explain(&stack, subject).await, expected, "{subject}");
    }
    let shell = Shell::of(&stack).await;
    for (subject, cause) in [
        ("example.api", "No running task has a rule that names the host example.api"),
        ("127.0.0.2:32001", "No running task has the address 127.0.0.2:32001"),
        ("::1", "No running task has the address ::1"),
        ("shop/apo", "ECS has no service \"apo\""),
    ] {
        let ran = shell.run(&format!("explain {subject}")).await;
        assert!(ran.error().starts_with(cause), "{ran:?}");
    }
}

#[tokio::test]
async fn tasks_with_one_story_are_told_once() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    let mut api = definition("api", "awsvpc", &both());
    api["containerDefinitions"][0]["healthCheck"] = json!({ "command": ["CMD", "true"] });
    stack.deploy_service(api);
    for healthy_after in [Some(Duration::ZERO); 3].into_iter().chain([None]) {
        stack.aws.start_task("shop", "api", TaskSpec { healthy_after, ..TaskSpec::default() });
    }
    stack.settle().await;
    let text = explain(&stack, "api").await;
    assert_eq!(text.matches("shop/api: task").count(), 2, "{text}");
    assert!(text.contains("(and 2 tasks like it)") && text.contains("it is not ready"), "{text}");
    let report = Shell::of(&stack).await.run("explain api --json").await.json(0);
    assert_eq!(report["tasks"].as_array().unwrap().len(), 4);
}

#[tokio::test]
async fn labels_that_no_allow_list_matches_are_named_without_their_values() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    let labels = json!({ "promethus.io/port": "8080", "db.password": "hunter2" });
    stack.run(definition("api", "awsvpc", &labels), fixed()).await;
    insta::assert_snapshot!("unmatched_labels", explain(&stack, "api").await);
}

#[tokio::test]
async fn a_bad_label_is_shown_at_each_task_of_its_revision() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    let mut labels = both();
    labels["prometheus.io/port"] = json!("9090");
    labels["traefik.http.routers.api.midlewares"] = json!("auth@file");
    let first = stack.run(definition("api", "bridge", &labels), fixed()).await;
    let second = stack.aws.start_task("shop", "api", fixed());
    stack.settle().await;
    let text = explain(&stack, &first).await;
    assert_eq!(explain(&stack, &second).await, text);
    insta::assert_snapshot!("bad_labels", text);
}

#[tokio::test]
async fn a_service_connect_tls_port_cannot_be_scraped_in_the_clear() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    let api = definition("api", "awsvpc", &json!({ "prometheus.io/port": "http" }));
    let connect = vec![ConnectPort { tls: true, ..ConnectPort::new(NAMESPACE, "http", "api") }];
    let arn = stack.aws.register_definition(api);
    stack.aws.deploy(&ServiceSpec { connect, ..ServiceSpec::new("shop", "api", &arn) });
    stack.aws.start_task("shop", "api", fixed());
    stack.settle().await;
    insta::assert_snapshot!("service_connect_tls", explain(&stack, "api").await);
}

#[tokio::test]
async fn a_lost_event_shows_as_a_record_that_is_missing_stale_or_left_over() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    let mut api = definition("api", "awsvpc", &both());
    api["containerDefinitions"][0]["healthCheck"] = json!({ "command": ["CMD", "true"] });
    stack.deploy_service(api);
    let id = stack.aws.start_task("shop", "api", fixed());
    stack.aws.purge_queue();
    insta::assert_snapshot!("no_record", explain(&stack, "api").await);

    stack.sweep().await;
    stack.aws.set_health(&id, false);
    insta::assert_snapshot!("stale_record", explain(&stack, "api").await);

    stack.aws.stop_task(&id);
    stack.aws.purge_queue();
    insta::assert_snapshot!("left_over_record", explain(&stack, "api").await);

    stack.sweep().await;
    insta::assert_snapshot!("no_task", explain(&stack, "api").await);
}

#[tokio::test]
async fn a_task_that_is_starting_is_no_problem() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    stack.aws.set_conditions(|it| it.start_up = 3_600_000..=3_600_000);
    stack.run(definition("api", "awsvpc", &both()), fixed()).await;
    insta::assert_snapshot!("starting", explain(&stack, "api").await);
}

#[tokio::test]
async fn in_place_does_not_cover_a_task_that_ecs_registers_nowhere() {
    let stack = Stack::new(PlacementKind::InPlace).await;
    let arn = stack.aws.register_definition(definition("job", "awsvpc", &both()));
    let id = stack.aws.run_task("shop", &arn, fixed());
    stack.settle().await;
    insta::assert_snapshot!("not_registered", explain(&stack, &id).await);
}

#[tokio::test]
async fn an_ignored_cluster_and_a_missing_sweep_are_named() {
    let settings = [(Variable::Clusters, "other")];
    let stack = Stack::deploy(Simulator::default(), PlacementKind::Catalog, &settings);
    stack.run(definition("api", "awsvpc", &both()), fixed()).await;
    insta::assert_snapshot!("ignored_cluster", explain(&stack, "api").await);
}

#[tokio::test]
async fn a_name_that_ecs_does_not_know_is_an_error() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    stack.run(definition("api", "awsvpc", &both()), fixed()).await;
    let shell = Shell::of(&stack).await;
    for (subject, expected) in [
        ("apy", r#"no service "apy" in the clusters ["shop"]"#),
        ("other/api", r#"no service "api" in the clusters ["other"]"#),
        (&"0".repeat(32), "no task"),
    ] {
        let ran = shell.run(&format!("explain {subject}")).await;
        assert!(ran.error().contains(expected), "{ran:?}");
    }
    assert!(shell.run("explain a/b/c").await.stderr.contains("CLUSTER/SERVICE"));
}

#[tokio::test]
async fn what_the_annotator_keeps_on_purpose_is_up_to_date() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    let mut api = definition("api", "awsvpc", &both());
    api["containerDefinitions"][0]["healthCheck"] = json!({ "command": ["CMD", "true"] });
    let id = stack.run(api, TaskSpec { healthy_after: None, ..fixed() }).await;

    // As if ECS's reply were from before the check passed, and no longer had the deployment.
    let mut instances = stack.aws.instances("cloudmap-sd").into_iter();
    let ((shard, _), mut instance) = instances.find(|it| it.0.1 == id).expect("a record");
    let body = instance.attributes.get_mut("CLOUDMAP_SD_TASK").expect("a body");
    *body = body
        .replace("UNKNOWN", "HEALTHY")
        .replace(r#""check":true"#, r#""check":true,"health":"HEALTHY""#);
    stack.aws.put_instance("cloudmap-sd", &shard, &id, Some(instance.attributes));
    let unknown = Interference::Fail("ClusterNotFoundException");
    stack.aws.add_outage(Outage::new("ecs:DescribeServices", Aim::Operation, unknown));

    let shell = Shell::of(&stack).await;
    assert_eq!(shell.run("sweep --dry-run --json").await.json(0)["changes"], json!([]));
    let ran = shell.run("explain api").await;
    assert!(ran.status == 0 && ran.stdout.contains("It is up to date"), "{ran:?}");
}

#[tokio::test]
async fn a_task_whose_ports_alone_do_not_fit_has_one_reason_whoever_finds_it() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    let mut api = definition("api", "awsvpc", &both());
    let mappings =
        (1..=100).map(|n| json!({ "name": crate::check::noise(60 + n), "containerPort": n }));
    api["containerDefinitions"][0]["portMappings"] = mappings.collect();
    stack.run(api.clone(), fixed()).await;
    stack.sweep().await;

    let (shell, reason) = (Shell::of(&stack).await, "labels_too_large");
    assert_eq!(stack.problems().await[0].reason.to_string(), reason);
    assert_eq!(
        crate::check::check(&api, "--json").await.json(1)["definitions"][0]["problems"][0]["reason"],
        reason
    );
    let steps = shell.run("explain api --json").await.json(1)["tasks"][0]["steps"].take();
    let reasons =
        steps.as_array().expect("steps").iter().filter_map(|step| step["reason"].as_str());
    assert_eq!(std::collections::BTreeSet::from_iter(reasons), [reason].into());
}

#[tokio::test]
async fn a_task_with_no_record_is_given_the_real_cause() {
    let aws = Simulator::default();
    aws.set_conditions(|it| it.namespace_quota = 1);
    let settings = [(Variable::NamespaceQuota, "1"), (Variable::StandaloneTasks, "none")];
    let stack = Stack::deploy(aws.clone(), PlacementKind::Catalog, &settings);
    stack.sweep().await;
    let [on, off] = [("on", "true"), ("off", "false")]
        .map(|(name, enable)| definition(name, "awsvpc", &json!({ "traefik.enable": enable })));
    let job = aws.run_task("shop", &aws.register_definition(on.clone()), TaskSpec::default());
    stack.run(on, TaskSpec::default()).await;
    stack.run(off, TaskSpec::default()).await;
    let shell = Shell::of(&stack).await;
    for (subject, cause) in
        [("on", "[catalog_full]"), ("off", "traefik.enable=false"), (&job, "StandaloneTasks")]
    {
        let text = shell.run(&format!("explain shop/{subject}")).await.stdout;
        assert!(text.contains(cause) && !text.contains("cloudmap-sd sweep"), "{text}");
    }
}
