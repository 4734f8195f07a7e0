//! Whole or nothing, and the URL's parameters.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::Duration;

use cloudmap_sd_tests::{NAMESPACE, Stack, TOKEN, definition};
use serde_json::json;
use shared::settings::PlacementKind::{self, Catalog};
use shared::settings::Variable;
use simulator::{Interference, Simulator, TaskSpec};

use crate::claiming;
use crate::{CATALOG, addresses, set, web};

for_both_placements!(paused:
    an_empty_fleet_is_an_empty_document,
    one_failed_or_slow_read_of_several_is_a_503_and_not_an_old_copy,
    a_service_is_read_whole_and_equal_records_give_equal_bytes,
    a_record_of_a_newer_format_is_a_503,
    a_read_is_reused_for_the_cache_time_and_by_concurrent_polls,
);

const ROUTES: [&str; 4] = ["/prometheus", "/traefik", "/status", "/metrics"];

async fn an_empty_fleet_is_an_empty_document(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    assert_eq!(
        [stack.get("/prometheus").await.text(), stack.get("//traefik/").await.text()],
        ["[]", "{}"]
    );
}

async fn one_failed_or_slow_read_of_several_is_a_503_and_not_an_old_copy(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    stack.run(web("api"), TaskSpec::default()).await;
    stack.run(web("other"), TaskSpec::default()).await;
    let troubles = [
        (Interference::Fail("InternalFailure"), "InternalFailure"),
        (Interference::Fail("RequestLimitExceeded"), "RequestLimitExceeded"),
        (Interference::Fail("ServiceNotFound"), "Cloud Map could not be read"),
        (Interference::Hang, "more than 3 s"),
    ];
    for (trouble, cause) in troubles {
        assert_eq!(stack.servers().await.len(), 2);
        stack.aws.interfere(move |call| {
            ["tasks-3", "other"].contains(&call.input["ServiceName"].as_str()?).then_some(trouble)
        });
        for route in ROUTES {
            let message = stack.get(route).await.refusal(503);
            assert!(message.contains(cause), "{message}");
        }
        stack.aws.stop_interfering();
    }
}

async fn a_service_is_read_whole_and_equal_records_give_equal_bytes(placement: PlacementKind) {
    let stack = Stack::deploy(Simulator::default(), placement, &[(Variable::Shards, "1")]);
    stack.deploy_service(web("api"));
    (0..120).for_each(|_| drop(stack.aws.start_task("shop", "api", TaskSpec::default())));
    stack.aws.skip(Duration::from_secs(1));
    stack.sweep().await;
    let all = stack.targets().await;
    assert_eq!((all.len(), stack.servers().await.len()), (120, 120));
    let cold = Stack::deploy(stack.aws.clone(), placement, &[(Variable::Shards, "1")]);
    for route in ROUTES {
        assert_eq!(stack.get(route).await.body, cold.get(route).await.body);
    }

    let mut parts = Vec::new();
    for index in 0..3 {
        let part = stack.get(&format!("/prometheus?shard={index}/3")).await.targets();
        assert!(part.len() > 20);
        parts.extend(part);
    }
    parts.sort();
    assert_eq!(parts, Vec::from_iter(all));
}

async fn a_record_of_a_newer_format_is_a_503(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let task = stack.run(web("api"), TaskSpec::default()).await;
    stack.drain().await;
    let namespace = if placement == Catalog { CATALOG } else { NAMESPACE };
    let ((service, _), mut instance) = stack
        .aws
        .instances(namespace)
        .into_iter()
        .find(|((_, id), _)| *id == task)
        .expect("a record");
    let mut set_format = |format: &str| {
        instance.attributes.insert("CLOUDMAP_SD_FORMAT".to_owned(), format.to_owned());
        stack.aws.put_instance(namespace, &service, &task, Some(instance.attributes.clone()));
    };
    set_format("1.7");
    assert_eq!(stack.servers().await.len(), 1);
    set_format("3");
    assert!(stack.get("/traefik").await.refusal(503).contains("update this function"));
    // After a rollback of the release, the sweep brings the format back too.
    stack.sweep().await;
    assert_eq!(stack.servers().await.len(), 1);
}

async fn a_read_is_reused_for_the_cache_time_and_by_concurrent_polls(placement: PlacementKind) {
    let stack = Stack::deploy(Simulator::default(), placement, &[(Variable::CacheSeconds, "2")]);
    stack.sweep().await;
    stack.aws.set_conditions(|conditions| conditions.latency = 30..=30);
    let one_read = if placement == Catalog { 4 } else { 1 };
    for (pause, reads) in [(0, one_read), (1, 0), (1, one_read)] {
        tokio::time::sleep(Duration::from_secs(pause)).await;
        futures::future::join_all(ROUTES.map(|route| stack.get(route))).await;
        assert_eq!(
            stack.aws.take_calls().count("discovery", "servicediscovery:DiscoverInstances"),
            reads
        );
    }
}

#[tokio::test(start_paused = true)]
async fn repeats_of_a_filter_are_alternatives_and_different_filters_all_hold() {
    let stack = Stack::new(Catalog).await;
    let (a, b) = (
        stack.run(web("a"), TaskSpec::default()).await,
        stack.run(web("b"), TaskSpec::default()).await,
    );
    let c =
        stack.aws.run_task("lab", &stack.aws.register_definition(web("c")), TaskSpec::default());
    stack.settle().await;
    let cases: [(&str, &[&String]); 7] = [
        ("service=a&service=b", &[&a, &b]),
        ("cluster=lab", &[&c]),
        ("cluster=arn:aws:ecs:us-east-1:123456789012:cluster/lab", &[&c]),
        ("cluster=lab&service=a", &[]),
        ("namespace=internal", &[&a, &b]),
        (
            "label=traefik.http.routers.b.rule=Host(%60b.example%60)&label=prometheus.io/port=1",
            &[&b],
        ),
        ("label=prometheus.io/port=8080&service=a", &[&a]),
    ];
    for (query, tasks) in cases {
        assert_eq!(
            stack.get(&format!("/prometheus?{query}")).await.targets(),
            addresses(&stack, tasks),
            "{query}"
        );
        assert_eq!(
            stack.get(&format!("/traefik?{query}")).await.servers(),
            addresses(&stack, tasks),
            "{query}"
        );
        assert_eq!(
            stack.get(&format!("/status?{query}")).await.json()["counts"]["tasks"],
            tasks.len(),
            "{query}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_parameter_is_a_400_that_names_it_before_any_read() {
    let stack = Stack::new(Catalog).await;
    let long = format!("/prometheus?service={}", "a".repeat(9000));
    let nested = format!("/traefik?constraints={}", "(".repeat(2000));
    for (path, phrase) in [
        ("/prometheus?clusters=a", r#""clusters""#),
        ("/prometheus?version=3.0", r#""version""#),
        ("/traefik?shard=0/2", r#""shard""#),
        ("/prometheus?shard=2/2", r#""2/2""#),
        ("/prometheus?shard=0/0", r#""0/0""#),
        ("/traefik?version=3.0&version=3.7", "version is given twice"),
        ("/status?version=1.7", "1.7"),
        ("/traefik?cluster=", "cluster is empty"),
        ("/traefik?service=a,b", "service=a&service=b"),
        ("/traefik?label=team", "label=key=value"),
        ("/prometheus?label=team=a", "CLOUDMAP_SD_LABEL_PREFIXES"),
        ("/traefik?constraints=!Label(%60team%60,%60a%60)", "CLOUDMAP_SD_LABEL_PREFIXES"),
        (&long, "at most 8192"),
        (&nested, "constraints"),
    ] {
        let message = stack.get(path).await.refusal(400);
        assert!(message.contains(phrase), "{path:.80}: {message}");
    }
    assert!(stack.get("/").await.refusal(404).contains("/prometheus"));
    assert_eq!(stack.aws.calls().count("discovery", ""), 0);
}

#[tokio::test(start_paused = true)]
async fn gzip_is_used_only_when_it_is_asked_for() {
    let stack = Stack::new(Catalog).await;
    stack.run(web("api"), TaskSpec::default()).await;
    let (plain, token) = (stack.get("/traefik").await.body, format!("Bearer {TOKEN}"));
    for (accepted, zipped) in
        [("gzip", true), ("br, GZIP;q=0.5", true), ("gzip;q=0", false), ("identity", false)]
    {
        let answer = stack
            .get_with("/traefik", &[("authorization", &token), ("accept-encoding", accepted)])
            .await;
        assert_eq!(answer.headers.contains_key("content-encoding"), zipped, "{accepted}");
        let mut body = answer.body.to_vec();
        if zipped {
            body.clear();
            flate2::read::GzDecoder::new(&answer.body[..]).read_to_end(&mut body).expect("gzip");
        }
        assert_eq!(body, plain);
    }
}

#[tokio::test(start_paused = true)]
async fn each_task_that_is_left_out_can_be_looked_up_and_is_counted() {
    let stack = Stack::new(Catalog).await;
    stack.run(web("good"), TaskSpec::default()).await;
    let typo = json!({ "traefik.enable": "true", "traefik.http.services.s.loadbalancer.sever.port": "8080" });
    let first = stack.run(definition("bad", "awsvpc", &typo), TaskSpec::default()).await;
    let second = stack.aws.start_task("shop", "bad", TaskSpec::default());
    stack.settle().await;

    let tasks: BTreeSet<_> = stack
        .problems()
        .await
        .iter()
        .filter_map(|it| Some(it.task.as_ref()?.to_string()))
        .collect();
    assert_eq!(tasks, set([&first, &second]));
    let status = stack.get("/status?service=bad").await.json();
    let fields = Vec::from_iter(
        status["problems"][0].as_object().expect("a problem").keys().map(String::as_str),
    );
    assert_eq!(fields, ["cluster", "container", "label", "message", "reason", "service", "task"]);
    let metrics = stack.get("/metrics").await.text();
    for line in [
        "cloudmap_sd_tasks 3",
        "cloudmap_sd_targets 1",
        r#"cloudmap_sd_problems{reason="unknown_label"} 2"#,
    ] {
        assert!(metrics.lines().any(|it| it == line), "{line} in {metrics}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_redeploy_does_not_cost_the_older_service_a_contested_name() {
    let stack = Stack::new(Catalog).await;
    let first = stack.run(claiming("older"), TaskSpec::default()).await;
    stack.run(claiming("newer"), TaskSpec::default()).await;
    stack.aws.stop_task(&first);
    stack.run(claiming("older"), TaskSpec::default()).await;
    assert_eq!(
        stack.get("/traefik").await.json()["http"]["routers"]["web"]["rule"],
        "Host(`older`)"
    );
}
