//! Prometheus labels as people type them, from the task definition through Cloud Map to the answer.

use cloudmap_sd_tests::{Stack, definition};
use model::{Problem, Reason};
use serde_json::{Value, json};
use shared::settings::{PlacementKind::Catalog, Variable};
use simulator::{Simulator, TaskSpec};

use crate::with;

/// Each target as its port and its labels but the meta labels, and the problems.
pub async fn outcome_of(definition: Value) -> (Value, Vec<Problem>) {
    let stack = Stack::new(Catalog).await;
    stack.run(definition, TaskSpec::default()).await;
    let mut groups = stack.get("/prometheus").await.json();
    let targets = groups.as_array_mut().expect("a list").iter_mut().map(|group| {
        let mut labels = group["labels"].take();
        labels.as_object_mut().expect("labels").retain(|name, _| !name.starts_with("__meta_"));
        labels["port"] = json!(group["targets"][0].as_str().and_then(|it| it.rsplit(':').next()));
        labels
    });
    (targets.collect(), stack.problems().await)
}

pub async fn assert_targets(labels: Value, expected: Value) {
    assert_eq!(
        outcome_of(definition("api", "awsvpc", &labels)).await,
        (expected, Vec::new()),
        "{labels}"
    );
}

/// Expects no target, and one problem at the last label.
async fn assert_held_back(labels: &[(&str, &str)], reason: Reason, phrase: &str) {
    let (targets, problems) =
        outcome_of(definition("api", "awsvpc", &labels.iter().copied().collect())).await;
    assert_eq!((targets, problems.len()), (json!([]), 1), "{labels:?}: {problems:?}");
    assert_eq!(
        (problems[0].reason, problems[0].label.as_deref()),
        (reason, labels.last().map(|it| it.0))
    );
    assert!(problems[0].message.contains(phrase), "{}", problems[0]);
}

#[tokio::test(start_paused = true)]
async fn each_convention_gives_its_target() {
    let io = json!({ "prometheus.io/scrape": "true", "prometheus.io/port": "1", "prometheus.io/path": "/a", "prometheus.io/scheme": "https" });
    assert_targets(io, json!([{ "port": "1", "__metrics_path__": "/a", "__scheme__": "https" }]))
        .await;
    let exporter = json!({ "PROMETHEUS_EXPORTER_PORT": "2", "PROMETHEUS_EXPORTER_PATH": "/b", "PROMETHEUS_EXPORTER_SCHEME": "http", "PROMETHEUS_EXPORTER_JOB_NAME": "j" });
    assert_targets(
        exporter,
        json!([{ "port": "2", "__metrics_path__": "/b", "__scheme__": "http", "job": "j" }]),
    )
    .await;
    let ecs = json!({ "ECS_PROMETHEUS_EXPORTER_PORT": "3", "ECS_PROMETHEUS_METRICS_PATH": "/c", "ECS_PROMETHEUS_JOB_NAME": "k" });
    assert_targets(ecs, json!([{ "port": "3", "__metrics_path__": "/c", "job": "k" }])).await;
    let own = json!({
        "prometheus.endpoints.http.params.module": "a b", "prometheus.endpoints.http.labels.team": "own",
        "prometheus.labels.team": "common", "prometheus.labels.tier": "1",
    });
    assert_targets(
        own,
        json!([{ "port": "8080", "__param_module": "a b", "team": "own", "tier": "1" }]),
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_first_convention_in_use_applies() {
    let all = [
        ("prometheus.endpoints.a.port", "1"),
        ("prometheus.io/port", "2"),
        ("PROMETHEUS_EXPORTER_PORT", "3"),
        ("ECS_PROMETHEUS_EXPORTER_PORT", "4"),
    ];
    for first in 0..all.len() {
        let labels =
            all[first..].iter().copied().chain([("prometheus.labels.team", "x")]).collect();
        assert_targets(labels, json!([{ "port": all[first].1, "team": "x" }])).await;
    }
    assert_targets(json!({ "prometheus.labels.team": "x" }), json!([])).await;
}

#[tokio::test(start_paused = true)]
async fn booleans_are_read_in_any_case() {
    for text in ["True", "TRUE", "1", " true "] {
        assert_targets(json!({ "prometheus.io/scrape": text }), json!([{ "port": "8080" }])).await;
    }
    assert_targets(
        json!({ "prometheus.io/scrape": "False", "PROMETHEUS_EXPORTER_PORT": "1" }),
        json!([]),
    )
    .await;
    assert_held_back(
        &[("prometheus.io/scrape", "yes")],
        Reason::InvalidLabel,
        r#""yes": use true or false"#,
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn spaces_capitals_and_a_missing_slash_give_the_clean_result() {
    let labels = json!({ "prometheus.io/port": " 9090 ", "prometheus.io/scheme": "HTTPS", "prometheus.io/path": "stats?a=1&b=x%20y" });
    let clean = json!({ "port": "9090", "__scheme__": "https", "__metrics_path__": "/stats", "__param_a": "1", "__param_b": "x y" });
    assert_targets(labels, json!([clean])).await;
}

#[tokio::test(start_paused = true)]
async fn any_text_survives_cloud_map_unchanged() {
    for text in
        ["Zürich 東京 🚀", "two\nlines", "  leading", "trailing\t", "", "\"quoted\" \\ \u{7f}"]
    {
        let labels = json!({ "prometheus.io/scrape": "true", "prometheus.labels.note": text });
        assert_targets(labels, json!([{ "port": "8080", "note": text }])).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_near_miss_names_the_key_that_was_meant() {
    let unknown = Reason::UnknownLabel;
    assert_held_back(
        &[("prometheus.io/scrape", "true"), ("prometheus.io/prot", "1")],
        unknown,
        "prometheus.io/port.",
    )
    .await;
    assert_held_back(
        &[("prometheus.endpoint.x.port", "1")],
        unknown,
        "prometheus.endpoints.x.port.",
    )
    .await;
    assert_held_back(
        &[("prometheus.endpoints.x.port", "1"), ("prometheus.endpoints.x.pth", "/")],
        unknown,
        "x.path.",
    )
    .await;
    assert_held_back(&[("Prometheus.io/Port", "1")], unknown, "prometheus.io/port.").await;
    assert_held_back(&[("prometheus_exporter_port", "1")], unknown, "PROMETHEUS_EXPORTER_PORT.")
        .await;
}

#[tokio::test(start_paused = true)]
async fn another_tools_label_is_reported_and_holds_nothing_back() {
    let labels = json!({ "PROMETHEUS_EXPORTER_PORT": "1", "PROMETHEUS_EXPORTER_SERVER_NAME": "x" });
    let (targets, problems) = outcome_of(definition("api", "awsvpc", &labels)).await;
    assert_eq!((targets, problems[0].reason), (json!([{ "port": "1" }]), Reason::UnknownLabel));
}

#[tokio::test(start_paused = true)]
async fn an_interval_gets_a_timeout_that_prometheus_accepts() {
    for (interval, timeout) in [("5s", "5s"), ("2m", "2m")] {
        let expected = json!([{ "port": "8080", "__scrape_interval__": interval, "__scrape_timeout__": timeout }]);
        assert_targets(json!({ "prometheus.endpoints.http.interval": interval }), expected).await;
    }
}

#[tokio::test(start_paused = true)]
async fn what_prometheus_would_drop_or_obey_is_held_back() {
    let invalid = Reason::InvalidLabel;
    assert_held_back(&[("prometheus.endpoints.a.interval", "1.5m")], invalid, r#""1.5m""#).await;
    assert_held_back(
        &[("prometheus.endpoints.a.interval", "5s"), ("prometheus.endpoints.a.timeout", "6s")],
        invalid,
        "longer",
    )
    .await;
    assert_held_back(&[("prometheus.io/scheme", "ftp")], invalid, "use http or https").await;
    assert_held_back(&[("prometheus.io/port", "0")], invalid, "not a port").await;
    assert_held_back(&[("prometheus.io/path", "/federate?match[]=up")], invalid, "match[]").await;
    assert_held_back(&[("prometheus.io/path", "/m?a=1&a=2")], invalid, "a second time").await;
    for key in ["prometheus.labels.__address__", "prometheus.labels.--unix_socket__"] {
        assert_held_back(
            &[("prometheus.io/port", "1"), (key, "x")],
            Reason::ForbiddenLabel,
            "reserves",
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_port_label_only_a_single_tcp_mapping_is_used() {
    let scraped = |ports| {
        with(
            definition("api", "awsvpc", &json!({ "prometheus.io/scrape": "true" })),
            "portMappings",
            ports,
        )
    };
    let one = json!([{ "containerPort": 53, "protocol": "udp" }, { "containerPort": 80 }]);
    assert_eq!(outcome_of(scraped(one)).await, (json!([{ "port": "80" }]), Vec::new()));
    let several = json!([{ "containerPort": 80 }, { "containerPort": 81 }]);
    for (ports, reason) in [(several, Reason::AmbiguousPort), (json!([]), Reason::NoPort)] {
        let (targets, problems) = outcome_of(scraped(ports)).await;
        assert_eq!((targets, problems[0].reason), (json!([]), reason));
    }
}

#[tokio::test(start_paused = true)]
async fn label_names_are_made_valid_and_a_collision_is_reported() {
    let labels = json!({
        "prometheus.io/port": "1", "prometheus.labels.team-name": "t", "prometheus.labels.9é": "n",
        "prometheus.labels.a.b": "dot", "prometheus.labels.a-b": "dash",
    });
    let (targets, problems) = outcome_of(definition("api", "awsvpc", &labels)).await;
    assert_eq!(targets, json!([{ "port": "1", "team_name": "t", "_9_": "n", "a_b": "dash" }]));
    let reported: Vec<_> = problems.iter().map(|it| (it.reason, it.label.as_deref())).collect();
    assert_eq!(reported, [(Reason::LabelCollision, Some("prometheus.labels.a.b"))]);
}

#[tokio::test(start_paused = true)]
async fn only_allow_listed_labels_are_copied_and_none_sets_the_job() {
    let stack = Stack::deploy(Simulator::default(), Catalog, &[(Variable::LabelPrefixes, "job")]);
    let labels = json!({
        "prometheus.io/port": "1", "job": "mine", "db.password": "hunter2",
        "traefik.http.middlewares.a.basicauth.users": "u:$2y$hash",
    });
    stack.run(definition("api", "awsvpc", &labels), TaskSpec::default()).await;
    stack.sweep().await;
    let answer = stack.get("/prometheus").await;
    let labels = &answer.json()[0]["labels"];
    assert_eq!(
        (&labels["job"], &labels["__meta_ecs_container_label_job"]),
        (&Value::Null, &json!("mine"))
    );
    assert!(!answer.text().contains("hash") && !answer.text().contains("traefik"));
    assert!(!format!("{:?}", stack.aws.instances(crate::CATALOG)).contains("hunter2"));
}

#[tokio::test(start_paused = true)]
async fn labels_too_large_hold_back_their_container_alone() {
    let noise: String = std::iter::repeat_with({
        let mut rng = fastrand::Rng::with_seed(1);
        move || rng.alphanumeric()
    })
    .take(8000)
    .collect();
    let containers = json!([
        { "name": "small", "dockerLabels": { "prometheus.io/port": "1" } },
        { "name": "large", "dockerLabels": { "prometheus.io/port": "2", "prometheus.labels.noise": noise } },
    ]);
    let (targets, problems) = outcome_of(
        json!({ "family": "api", "networkMode": "awsvpc", "containerDefinitions": containers }),
    )
    .await;
    assert_eq!(targets, json!([{ "port": "1" }]));
    assert_eq!(
        (problems[0].reason, problems[0].container.as_deref()),
        (Reason::LabelsTooLarge, Some("large"))
    );
}

#[tokio::test(start_paused = true)]
async fn only_a_container_with_too_many_endpoints_loses_them_in_a_small_answer() {
    let endpoints = |count| -> Value {
        (0..count).map(|n| (format!("prometheus.endpoints.e{n}.port"), "1")).collect()
    };
    let mut one_long_value = endpoints(10);
    one_long_value["prometheus.labels.note"] = json!("a".repeat(50_000));
    for (labels, targets) in [(endpoints(50), 50), (endpoints(500), 0), (one_long_value, 10)] {
        let (found, problems) = outcome_of(definition("api", "awsvpc", &labels)).await;
        assert_eq!(found.as_array().expect("a list").len(), targets);
        let reasons = Vec::from_iter(problems.iter().map(|it| it.reason));
        assert_eq!(reasons, Vec::from_iter((targets == 0).then_some(Reason::TooManyEndpoints)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_very_long_key_is_refused_without_a_search_for_the_nearest() {
    let key = format!("prometheus.endpoints.{}.prot", "a".repeat(20_000));
    assert_held_back(&[(&key, "1")], Reason::UnknownLabel, "that we read: remove it").await;
}
