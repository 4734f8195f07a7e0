//! What only the built binaries show: their start, their raw responses and their logs.

use std::sync::Arc;

use cloudmap_sd_tests::{Lambda, Stack, TOKEN, binary, definition, eventually, url_event};
use serde_json::{Value, json};
use shared::settings::PlacementKind::{Catalog, InPlace};
use simulator::{Endpoint, Interference, TaskSpec};

use crate::CATALOG;

async fn start(stack: &Stack, name: &str, overrides: &[(&str, &str)]) -> (Arc<Lambda>, Endpoint) {
    let endpoint = stack.aws.listen().await.expect("a port");
    let mut variables = stack.environment(&endpoint, name);
    variables
        .extend(overrides.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
    (Lambda::start(&binary(name), &variables).await, endpoint)
}

async fn poll(discovery: &Lambda, path: &str, token: &str) -> Value {
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    let request = http::Request::get(path).header("authorization", format!("Bearer {token}"));
    let mut event = url_event(&request.body(()).expect("a request"));
    event["rawQueryString"] = json!(query);
    discovery.invoke(&event).await.expect("an answer")
}

fn log_lines(lambda: &Lambda) -> Vec<Value> {
    lambda
        .logs()
        .lines()
        .map(|line| line.parse().unwrap_or_else(|_| panic!("not JSON: {line}")))
        .collect()
}

const WRONG_FOR_BOTH: [(&str, &str); 5] = [
    ("CLOUDMAP_SD_CATALOG", ""),
    ("CLOUDMAP_SD_CATALOG", "ns-absent"),
    ("CLOUDMAP_SD_SHARDS", "many"),
    ("CLOUDMAP_SD_NAMESPACES", ""),
    ("CLOUDMAP_SD_NAMESPACES", "internal,absent"),
];

#[tokio::test]
async fn a_wrong_setting_stops_discovery_at_start() {
    let stack = Stack::new(InPlace).await;
    for (name, value) in WRONG_FOR_BOTH.into_iter().chain([
        ("CLOUDMAP_SD_TOKEN", ""),
        ("CLOUDMAP_SD_AUTH", "off"),
        ("CLOUDMAP_SD_ALLOWED_CIDRS", "10.0.0.0/8,10.0.0.0/33"),
    ]) {
        let (discovery, _aws) = start(&stack, "discovery", &[(name, value)]).await;
        let exited = async || {
            discovery.process.lock().expect("no panic").exit_status().ok_or("still running")
        };
        assert!(!eventually("discovery stops", exited).await.success());
        let error = log_lines(&discovery)[0]["error"].to_string();
        assert!(
            error.contains(name) && error.contains(value.rsplit(',').next().unwrap_or("")),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_wrong_setting_fails_each_of_the_annotators_invocations() {
    let stack = Stack::new(InPlace).await;
    for (name, value) in WRONG_FOR_BOTH.into_iter().chain([("CLOUDMAP_SD_QUEUE_URL", "")]) {
        let (annotator, _aws) = start(&stack, "annotator", &[(name, value)]).await;
        for payload in [json!({ "sweep": {} }), json!({ "Records": [] })] {
            let error = annotator.invoke(&payload).await.expect_err("it fails");
            assert_eq!(error["errorType"], "Setting");
            assert!(error["errorMessage"].to_string().contains(name), "{error}");
        }
    }
}

#[tokio::test]
async fn every_raw_response_is_json_and_says_so() {
    let stack = Stack::new(Catalog).await;
    let (discovery, _aws) = start(&stack, "discovery", &[]).await;
    let unescaped = "/traefik?defaultRule=Host(`{{ normalize .Name }}`)";
    for (path, token, status) in [
        ("/prometheus", TOKEN, 200),
        (unescaped, TOKEN, 200),
        ("/status", TOKEN, 200),
        ("/status?x", TOKEN, 400),
        ("/status", "wrong", 401),
        ("/", TOKEN, 404),
    ] {
        let response = poll(&discovery, path, token).await;
        assert_eq!(
            (&response["statusCode"], &response["headers"]["content-type"]),
            (&json!(status), &json!("application/json")),
            "{path}"
        );
        response["body"].as_str().expect("a body").parse::<Value>().expect("JSON");
    }
}

#[tokio::test]
async fn logs_are_json_with_ids_causes_and_metrics_and_no_secret() {
    let stack = Stack::new(Catalog).await;
    let verbose = [("RUST_LOG", "trace")];
    let ((annotator, _a), (discovery, _d)) =
        (start(&stack, "annotator", &verbose).await, start(&stack, "discovery", &verbose).await);
    stack.deploy_service(definition(
        "api",
        "awsvpc",
        &json!({ "prometheus.io/port": "8080", "prometheus.labels.a": "hunter2" }),
    ));
    let task = stack.aws.start_task("shop", "api", TaskSpec::default());
    stack.aws.send_message(
        json!({ "id": "event-7", "detail-type": "ECS Task State Change", "detail": "hunter2" })
            .to_string(),
    );
    stack.aws.send_message(r#"{"sweep": {}}"#);
    let response = annotator.invoke(&stack.aws.receive().await.payload).await.expect("a response");
    assert_eq!(response["batchItemFailures"].as_array().map(Vec::len), Some(1));

    assert!(poll(&discovery, "/prometheus", TOKEN).await.to_string().contains("hunter2"));
    poll(&discovery, "/prometheus?label=hunter2", TOKEN).await;
    poll(&discovery, "/prometheus", "hunter2").await;
    stack.aws.interfere(|_| Some(Interference::Fail("AccessDeniedException")));
    assert_eq!(poll(&discovery, "/traefik", TOKEN).await["statusCode"], 503);

    let logs = annotator.logs() + &discovery.logs();
    assert!(!logs.contains("hunter2") && !logs.contains(TOKEN), "{logs}");
    for phrase in [
        &task,
        "event-7",
        "servicediscovery:DiscoverInstances failed",
        "a test asked for this failure",
    ] {
        assert!(logs.contains(phrase), "{phrase} in {logs}");
    }
    let metrics = |lambda, name: &str| {
        let lines = log_lines(lambda)
            .into_iter()
            .filter(|line| line["_aws"].to_string().contains(&format!("\"{name}\"")));
        Vec::from_iter(
            lines
                .filter(|line| line["Catalog"] == stack.settings().catalog)
                .filter_map(|line| line[name].as_f64()),
        )
    };
    assert_eq!(metrics(&discovery, "ServerErrors"), [0.0, 1.0, 0.0, 1.0]);
    assert_eq!(
        [metrics(&annotator, "SweepsFinished"), metrics(&annotator, "Tasks")],
        [[1.0], [1.0]]
    );
}

#[tokio::test]
async fn an_answer_over_6_mb_names_shards_that_give_every_target_once() {
    let stack = Stack::new(Catalog).await;
    // Each task stays under the 8 KiB at which its owner would be held back instead.
    let labels =
        json!({ "prometheus.io/port": "8080", "prometheus.labels.long": "x".repeat(3_000) });
    let task = stack.run(definition("api", "awsvpc", &labels), TaskSpec::default()).await;
    let (_, instance) = stack
        .aws
        .instances(CATALOG)
        .into_iter()
        .find(|((_, id), _)| *id == task)
        .expect("a record");
    (1..950).for_each(|n| {
        stack.aws.put_instance(
            CATALOG,
            "tasks-1",
            &format!("copy-{n}"),
            Some(instance.attributes.clone()),
        )
    });

    let (discovery, _aws) = start(&stack, "discovery", &[]).await;
    let refused = poll(&discovery, "/prometheus", TOKEN).await;
    assert_eq!(refused["statusCode"], 500);
    assert!(refused["body"].to_string().contains("shard=0/4 to shard=3/4"), "{refused}");
    let mut targets = Vec::new();
    for index in 0..4 {
        let response = poll(&discovery, &format!("/prometheus?shard={index}/4"), TOKEN).await;
        let groups: Vec<Value> =
            serde_json::from_str(response["body"].as_str().expect("a body")).expect("groups");
        targets.extend(
            groups
                .iter()
                .map(|it| format!("{} {}", it["labels"]["__meta_ecs_task_arn"], it["targets"])),
        );
    }
    assert_eq!((targets.len(), std::collections::BTreeSet::from_iter(&targets).len()), (950, 950));
}
