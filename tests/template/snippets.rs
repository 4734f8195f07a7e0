//! Real Prometheus, vmagent and Traefik, started with the snippets in `docs/consumers.md`.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::process::Command;

use cloudmap_sd_tests::{
    App, Process, Prometheus, Server, definition, eventually, free_port, http_get, tool,
};
use serde_json::{Value, json};
use simulator::TaskSpec;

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

/// The YAML under a heading, pointed at `routes`.
fn snippets(heading: &str, routes: &Server) -> Vec<String> {
    let manual = crate::read("docs/consumers.md");
    let section =
        manual.split("\n## ").find_map(|it| it.strip_prefix(heading)?.strip_prefix('\n')).unwrap();
    let blocks = section.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let point = |block: &str| {
        assert!(block.contains(HOST), "this snippet would not stay on loopback: {block}");
        block
            .replace(HOST, &routes.address.to_string())
            .replace("https", "http")
            .replace("YOUR-CLUSTER", "shop")
    };
    blocks.map(point).collect()
}

#[test]
fn no_snippet_is_left_out() {
    assert_eq!(crate::read("docs/consumers.md").matches("```yaml").count(), 7);
}

#[tokio::test]
async fn prometheus_2_scrapes_the_tasks_and_our_own_counts() {
    assert_scrapes("Prometheus", "prometheus").await;
}

#[tokio::test]
async fn prometheus_3_scrapes_the_tasks_and_our_own_counts() {
    assert_scrapes("Prometheus", "prometheus-3").await;
}

#[tokio::test]
async fn vmagent_scrapes_the_tasks_and_our_own_counts() {
    assert_scrapes("vmagent", "vmagent").await;
}

async fn assert_scrapes(heading: &str, program: &str) {
    let (routes, app, task) = serve().await;
    let token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token, "PrometheusToken\n").unwrap();
    let start = async |heading| {
        let [snippet] = &snippets(heading, &routes)[..] else { panic!("expected one snippet") };
        let snippet =
            snippet.replace("/etc/prometheus/cloudmap-sd-token", token.path().to_str().unwrap());
        Prometheus::start_as(program, &format!("global: {{ scrape_interval: 1s }}\n{snippet}"))
            .await
    };
    let (tasks, own) = (start(heading).await, start("Our own metrics").await);

    let of_task = json!({
        "job": "ecs", "instance": app.server.address,
        "cluster": "shop", "service": "api", "container": "app", "task": task,
    });
    for (prometheus, labels) in
        [(&tasks, of_task), (&own, json!({ "job": "cloudmap-sd", "instance": routes.address }))]
    {
        eventually("the one target is up", async || {
            let describe = |it: &Value| json!([it["labels"], it["health"]]).to_string();
            let seen: BTreeSet<_> = prometheus.targets().await.iter().map(describe).collect();
            if seen == [json!([labels, "up"]).to_string()].into() { Ok(()) } else { Err(seen) }
        })
        .await;
    }
    assert_eq!(
        own.targets().await[0]["scrapeUrl"],
        routes.url("/metrics?cluster=shop&version=3.0")
    );
}

#[tokio::test]
async fn the_job_for_federation_sends_every_match() {
    let (routes, app, _) = serve().await;
    let token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token, "PrometheusToken\n").unwrap();
    let snippet = snippets("Federation", &routes)[0]
        .replace("/etc/prometheus/cloudmap-sd-token", token.path().to_str().unwrap());
    let _prometheus =
        Prometheus::start(&format!("global: {{ scrape_interval: 1s }}\n{snippet}")).await;
    let scrape = eventually("the task is scraped", async || app.requests().pop_first().ok_or(()));
    assert_eq!(scrape.await.matches("match%5B%5D=").count(), 2);
}

#[tokio::test]
async fn traefik_2_routes_to_the_task() {
    assert_routes("Traefik 2.11", "2.11.2").await;
}

#[tokio::test]
async fn traefik_3_routes_to_the_task() {
    assert_routes("Traefik 3", "3.0.0").await;
    assert_routes("Traefik 3", "3.7.1").await;
}

#[tokio::test]
async fn a_fast_traefik_routes_to_the_task() {
    assert_routes("A fast Traefik", "3.7.1").await;
}

async fn assert_routes(heading: &str, version: &str) {
    let (routes, _app, _) = serve().await;
    let [snippet] = &snippets(heading, &routes)[..] else { panic!("expected one snippet") };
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
