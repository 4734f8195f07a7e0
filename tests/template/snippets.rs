//! Real Prometheus, vmagent and Traefik, started with the snippets in `docs/guide/connect.md`.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::process::Command;

use cloudmap_sd_tests::{
    App, Process, Prometheus, Server, definition, eventually, free_port, http_get, tool,
};
use serde_json::{Value, json};
use simulator::TaskSpec;
use tempfile::NamedTempFile;

use crate::deployment::Deployment;

const HOST: &str = "URL-ID.lambda-url.us-east-1.on.aws";

/// The default stack's routes, and the one task that they know.
async fn serve() -> (Server, App, String) {
    let (stack, app) = (Deployment::new(&[]).stack, App::start("api").await);
    let port = app.port().to_string();
    let labels = json!({
        "cloudmap.job": "federate",
        "prometheus.io/port": port,
        "traefik.enable": "true",
        "traefik.http.routers.api.rule": "Host(`shop.example`)",
        "traefik.http.services.api.loadbalancer.server.port": port,
    });
    let on_loopback = TaskSpec { ipv4: Some(Ipv4Addr::LOCALHOST), ..TaskSpec::default() };
    let task = stack.run(definition("api", "awsvpc", &labels), on_loopback).await;
    stack.sweep().await;
    stack.settle().await;
    (stack.serve().await, app, task)
}

/// What a snippet sets up, going by its content.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Tasks,
    OwnMetrics,
    Federation,
    Traefik2,
    Traefik3,
}

impl Kind {
    fn of(snippet: &Value) -> Self {
        if let Some(url) = snippet["providers"]["http"]["endpoint"].as_str() {
            return if url.contains("version=2.") { Self::Traefik2 } else { Self::Traefik3 };
        }
        let job = &snippet["scrape_configs"][0];
        if job["static_configs"].is_array() {
            Self::OwnMetrics
        } else if job["honor_labels"] == true {
            Self::Federation
        } else {
            assert!(job["http_sd_configs"].is_array(), "no test runs this snippet: {snippet}");
            Self::Tasks
        }
    }
}

/// The guide's YAML snippets of one kind, pointed at `routes`.
fn snippets(kind: Kind, routes: &Server) -> Vec<String> {
    let guide = crate::read("docs/guide/connect.md");
    let mut found = Vec::new();
    for block in guide.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()) {
        assert!(block.contains(HOST), "this snippet would not stay on loopback: {block}");
        let mut text = block
            .replace(HOST, &routes.address.to_string())
            .replace("https", "http")
            .replace("YOUR-CLUSTER", "shop");
        let mut snippet: Value = serde_norway::from_str(&text).unwrap();
        // The OpenTelemetry Collector embeds a configuration of Prometheus's.
        if let Some(embedded) = snippet.pointer("/receivers/prometheus/config").cloned() {
            text = serde_norway::to_string(&embedded).unwrap();
            snippet = embedded;
        }
        if Kind::of(&snippet) == kind {
            found.push(text);
        }
    }
    assert!(!found.is_empty(), "the guide has no snippet for {kind:?}");
    found
}

/// A file with Prometheus's token.
fn token_file() -> NamedTempFile {
    let token = NamedTempFile::new().unwrap();
    std::fs::write(&token, "PrometheusToken\n").unwrap();
    token
}

async fn start(program: &str, snippet: &str, token: &NamedTempFile) -> Prometheus {
    let snippet =
        snippet.replace("/etc/prometheus/cloudmap-sd-token", token.path().to_str().unwrap());
    let mut lines = Vec::from_iter(snippet.lines());
    if program == "vmagent" {
        // The guide says to leave this out.
        lines.retain(|line| !line.contains("refresh_interval"));
    }
    let configuration = format!("global: {{ scrape_interval: 1s }}\n{}\n", lines.join("\n"));
    Prometheus::start_as(program, &configuration).await
}

#[tokio::test]
async fn prometheus_2_scrapes_the_tasks_and_our_own_counts() {
    assert_scrapes("prometheus").await;
}

#[tokio::test]
async fn prometheus_3_scrapes_the_tasks_and_our_own_counts() {
    assert_scrapes("prometheus-3").await;
}

#[tokio::test]
async fn vmagent_scrapes_the_tasks_and_our_own_counts() {
    assert_scrapes("vmagent").await;
}

async fn assert_scrapes(program: &str) {
    let (routes, app, task) = serve().await;
    let token = token_file();
    let of_task = json!({
        "job": "ecs", "instance": app.server.address,
        "cluster": "shop", "service": "api", "container": "app", "task": task,
    });
    let of_routes = json!({ "job": "cloudmap-sd", "instance": routes.address });

    // Each takes seconds to find its targets, so all start before the first is checked.
    let mut started = Vec::new();
    for (kind, labels) in [(Kind::Tasks, &of_task), (Kind::OwnMetrics, &of_routes)] {
        for snippet in snippets(kind, &routes) {
            started.push((start(program, &snippet, &token).await, labels));
        }
    }
    for (prometheus, labels) in &started {
        eventually("the one target is up", async || {
            let describe = |it: &Value| json!([it["labels"], it["health"]]).to_string();
            let seen: BTreeSet<_> = prometheus.targets().await.iter().map(describe).collect();
            if seen == [json!([labels, "up"]).to_string()].into() { Ok(()) } else { Err(seen) }
        })
        .await;
    }
}

#[tokio::test]
async fn the_job_for_federation_sends_every_match() {
    let token = token_file();
    let (routes, app, _) = serve().await;
    let snippet = snippets(Kind::Federation, &routes).remove(0);
    let _prometheus = start("prometheus", &snippet, &token).await;
    let scrape = eventually("the task is scraped", async || app.requests().pop_first().ok_or(()));
    assert!(scrape.await.matches("match%5B%5D=").count() > 1);
}

#[tokio::test]
async fn traefik_2_routes_to_the_task() {
    assert_all_route(Kind::Traefik2, "2.11.2").await;
}

#[tokio::test]
async fn traefik_3_routes_to_the_task() {
    assert_all_route(Kind::Traefik3, "3.0.0").await;
    assert_all_route(Kind::Traefik3, "3.7.1").await;
}

async fn assert_all_route(kind: Kind, version: &str) {
    let (routes, _app, _) = serve().await;
    for snippet in snippets(kind, &routes) {
        assert_routes(&snippet, version).await;
    }
}

async fn assert_routes(snippet: &str, version: &str) {
    // Traefik ignores its flags when it has a file, so the rest of the configuration goes there too.
    let (folder, web) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
    let configuration = format!(
        "{}global: {{ checkNewVersion: false, sendAnonymousUsage: false }}\n\
         entryPoints: {{ web: {{ address: '{web}' }} }}\n",
        snippet.replace("TOKEN", "TraefikToken")
    );
    std::fs::write(folder.path().join("traefik.yml"), configuration).unwrap();
    let mut command = Command::new(tool(&format!("traefik-{version}")));
    let traefik = Process::start(command.arg("--configfile=traefik.yml"), folder);

    let body = eventually("Traefik routes", async || {
        match http_get(&format!("http://{web}/"), &[("host", "shop.example")]).await {
            Ok(answer) if answer.status == 200 => Ok(answer.text()),
            other => Err(other),
        }
    });
    assert_eq!(body.await, "app_info{name=\"api\"} 1\n");
    assert!(!traefik.output().contains("TraefikToken"));
}
