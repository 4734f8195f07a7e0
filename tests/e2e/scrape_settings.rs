//! Endpoints that Prometheus would merge, time out or drop, and servers that cannot work.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use cloudmap_sd_tests::{App, NAMESPACE, Prometheus, Stack, TOKEN, definition, eventually};
use model::{Reason, WarningReason};
use serde_json::{Value, json};
use shared::settings::PlacementKind::Catalog;
use simulator::{ConnectPort, ServiceSpec, TaskSpec};

#[tokio::test]
async fn prometheus_keeps_every_endpoint_apart_with_the_time_that_it_needs() {
    let (stack, app) = (Stack::new(Catalog).await, App::start("api").await);
    let mut labels = json!({
        "prometheus.endpoints.slow.interval": "20s",
        "prometheus.endpoints.patient.timeout": "90s",
        "prometheus.endpoints.careful.timeout": "15s",
        "prometheus.endpoints.own.job": "own",
    });
    for name in ["slow", "patient", "careful", "own"] {
        labels[format!("prometheus.endpoints.{name}.port")] = json!(app.port().to_string());
        labels[format!("prometheus.endpoints.{name}.path")] = json!(name);
    }
    let on_loopback = TaskSpec { ipv4: Some(Ipv4Addr::LOCALHOST), ..TaskSpec::default() };
    stack.run(definition("api", "awsvpc", &labels), on_loopback).await;
    let warnings = stack.warnings("").await;
    assert_eq!(
        Vec::from_iter(warnings.iter().map(|it| it.reason)),
        [WarningReason::ImpliedInterval; 2]
    );

    let routes = stack.serve().await;
    let url = routes.url("/prometheus?labels=cluster,service,container,task&meta=none");
    let discovery =
        json!({ "url": url, "authorization": { "type": "Bearer", "credentials": TOKEN } });
    let job =
        json!({ "job_name": "ecs", "scrape_interval": "12s", "http_sd_configs": [discovery] });
    let prometheus = Prometheus::start(&json!({ "scrape_configs": [job] }).to_string()).await;
    let describe = |it: &Value| {
        format!("{} {} {}", it["labels"]["endpoint"], it["scrapeInterval"], it["scrapeTimeout"])
    };
    let expected = [
        r#""careful" "1m" "15s""#,
        r#""patient" "90s" "90s""#,
        r#""slow" "20s" "20s""#,
        r#"null "12s" "10s""#,
    ];
    eventually("Prometheus has all four", async || {
        let seen = BTreeSet::from_iter(prometheus.targets().await.iter().map(describe));
        if seen.iter().eq(expected) { Ok(()) } else { Err(seen) }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_repeated_parameter_is_held_back_with_the_reason() {
    let stack = Stack::new(Catalog).await;
    let labels = json!({ "prometheus.io/path": "/federate?match[]=a&match[]=b" });
    stack.run(definition("api", "awsvpc", &labels), TaskSpec::default()).await;
    assert_eq!(stack.targets().await, [].into());
    assert!(stack.problems().await[0].message.contains("the scrape config's params"));
}

#[tokio::test(start_paused = true)]
async fn a_traefik_server_behind_service_connects_tls_is_a_problem() {
    for (scheme, expected) in [("http", vec![Reason::ServiceConnectTls]), ("https", vec![])] {
        let stack = Stack::new(Catalog).await;
        let key = "traefik.http.services.api.loadbalancer.server.scheme";
        let labels = json!({ "traefik.enable": "true", key: scheme });
        let arn = stack.aws.register_definition(definition("api", "awsvpc", &labels));
        let connect = vec![ConnectPort { tls: true, ..ConnectPort::new(NAMESPACE, "http", "api") }];
        stack.aws.deploy(&ServiceSpec { connect, ..ServiceSpec::new("shop", "api", &arn) });
        stack.aws.start_task("shop", "api", TaskSpec::default());
        stack.settle().await;
        assert_eq!(Vec::from_iter(stack.problems().await.iter().map(|it| it.reason)), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_is_a_problem_once_all_its_tasks_are_unhealthy() {
    for labels in [json!({ "traefik.enable": "true" }), json!({ "prometheus.io/port": "8080" })] {
        let stack = Stack::new(Catalog).await;
        let mut definition = definition("api", "awsvpc", &labels);
        definition["containerDefinitions"][0]["healthCheck"] =
            json!({ "command": ["CMD", "true"] });
        stack.deploy_service(definition);
        let tasks = [(); 2].map(|()| stack.aws.start_task("shop", "api", TaskSpec::default()));
        stack.run_for(Duration::from_secs(60)).await;
        for (task, expected) in tasks.iter().zip([vec![], vec![Reason::NoReadyTask; 2]]) {
            stack.aws.set_health(task, false);
            stack.sweep().await;
            assert_eq!(Vec::from_iter(stack.problems().await.iter().map(|it| it.reason)), expected);
        }
    }
}
