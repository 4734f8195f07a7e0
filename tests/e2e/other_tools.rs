//! Every key that the tools behind the three Prometheus conventions read is read, or refused.

use cloudmap_sd_tests::{Stack, definition};
use model::WarningReason;
use serde_json::{Value, json};
use shared::settings::PlacementKind::Catalog;
use simulator::TaskSpec;

use crate::prometheus_labels::{assert_targets, outcome_of};

#[tokio::test(start_paused = true)]
async fn dynamic_export_scrapes_the_only_binding() {
    let stack = Stack::new(Catalog).await;
    let api = definition("api", "bridge", &json!({ "PROMETHEUS_DYNAMIC_EXPORT": "1" }));
    stack.run(api, TaskSpec { host_ports: [(8080, 32001)].into(), ..TaskSpec::default() }).await;
    let targets = Vec::from_iter(stack.targets().await);
    assert!(matches!(&targets[..], [only] if only.ends_with(":32001")), "{targets:?}");
    assert_targets(json!({ "PROMETHEUS_DYNAMIC_EXPORT": "0" }), json!([])).await;
}

#[tokio::test(start_paused = true)]
async fn each_suffixed_port_label_gives_a_target_unless_it_repeats_a_port() {
    let labels = json!({
        "ECS_PROMETHEUS_EXPORTER_PORT_A": "1", "ECS_PROMETHEUS_EXPORTER_PORT_B": "2",
        "ECS_PROMETHEUS_EXPORTER_PORT_C": "1", "ECS_PROMETHEUS_JOB_NAME": "j",
    });
    assert_targets(labels, json!([{ "port": "1", "job": "j" }, { "port": "2", "job": "j" }])).await;
}

#[tokio::test(start_paused = true)]
async fn the_other_path_label_parameters_and_slow_scrapes_are_read() {
    for (labels, target) in [
        (
            json!({ "ECS_PROMETHEUS_EXPORTER_PORT": "1", "ECS_PROMETHEUS_EXPORTER_METRICS_PATH": "/n" }),
            json!({ "port": "1", "__metrics_path__": "/n" }),
        ),
        (
            json!({ "prometheus.io/scrape": "true", "prometheus.io/param_style": "text" }),
            json!({ "port": "8080", "__param_style": "text" }),
        ),
        (
            json!({ "prometheus.io/scrape-slow": "true" }),
            json!({ "port": "8080", "__scrape_interval__": "5m", "__scrape_timeout__": "30s" }),
        ),
        (
            json!({ "PROMETHEUS_EXPORTER_PORT": "1", "PROMETHEUS_EXPORTER_SCHEME": "", "PROMETHEUS_EXPORTER_JOB_NAME": "" }),
            json!({ "port": "1" }),
        ),
    ] {
        assert_targets(labels, json!([target])).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_not_read_says_why_and_hints_only_at_a_near_key_that_is_not_set() {
    for (port, key, phrase) in [
        (
            "PROMETHEUS_EXPORTER_PORT",
            "PROMETHEUS_EXPORTER_SERVER_NAME",
            "no label may name another host",
        ),
        ("prometheus.io/port", "prometheus.io/probe", "a scrape config of its own"),
        ("ECS_PROMETHEUS_EXPORTER_PORT", "ECS_PROMETHEUS_JOB_NAME_1", "which port it is for"),
        ("prometheus.io/port", "prometheus.io/interval", "use prometheus.endpoints.<name>.<field>"),
        ("prometheus.io/port", "prometheus.io/port2", "use prometheus.endpoints.<name>.<field>"),
    ] {
        let labels = json!({ port: "1", key: "x" });
        let (targets, problems) = outcome_of(definition("api", "awsvpc", &labels)).await;
        assert_eq!((targets, problems.len()), (json!([{ "port": "1" }]), 1), "{key}");
        assert!(problems[0].message.contains(phrase), "{}", problems[0]);
    }
}

async fn ignored(labels: Value) -> Vec<String> {
    let stack = Stack::new(Catalog).await;
    stack.run(definition("api", "awsvpc", &labels), TaskSpec::default()).await;
    let warnings = stack.warnings("").await;
    assert!(warnings.iter().all(|it| it.reason == WarningReason::IgnoredLabel));
    warnings.into_iter().filter_map(|it| it.label).collect()
}

#[tokio::test(start_paused = true)]
async fn a_convention_that_loses_is_a_warning_unless_it_says_the_same() {
    let beside = |port| json!({ "prometheus.io/scrape": "true", "prometheus.io/port": port, "prometheus.endpoints.jmx.port": "2" });
    assert_eq!(ignored(beside("1")).await, ["prometheus.io/port"]);
    assert_eq!(ignored(beside("2")).await, [""; 0]);
    let paths = json!({ "ECS_PROMETHEUS_METRICS_PATH": "/a", "ECS_PROMETHEUS_EXPORTER_METRICS_PATH": "/b" });
    assert_eq!(ignored(paths).await, ["ECS_PROMETHEUS_EXPORTER_METRICS_PATH"]);
}
