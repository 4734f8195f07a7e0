//! The alert rules in `deploy/prometheus`: their unit tests, and the metrics that they name.

use std::collections::BTreeSet;
use std::process::Command;

use cloudmap_sd_tests::{
    Prometheus, Stack, Traefik, definition, eventually, http_get, project_root, tool,
};
use regex::Regex;
use serde_json::json;
use shared::settings::PlacementKind;
use simulator::TaskSpec;

fn found(file: &str, pattern: &str) -> BTreeSet<String> {
    let (text, pattern) = (crate::read(file), Regex::new(pattern).unwrap());
    pattern.captures_iter(&text).map(|it| it[1].to_owned()).collect()
}

#[test]
fn every_rule_has_a_unit_test_that_passes_and_a_row_in_the_manual() {
    let alerts = found("deploy/prometheus/alerts.yml", r"alert: (\w+)");
    assert_eq!(found("deploy/prometheus/alerts.test.yml", r"alertname: (\w+)"), alerts);
    assert_eq!(found("docs/operate/alarms.md", r"`(CloudmapSd\w+)`"), alerts);
    let mut promtool = Command::new(tool("promtool"));
    promtool.args(["test", "rules", "deploy/prometheus/alerts.test.yml"]);
    let output = promtool.current_dir(project_root()).env_clear().output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn every_metric_in_a_rule_rises_above_zero_in_the_real_program() {
    let mut stack = Stack::new(PlacementKind::Catalog).await;
    let (source, entry) = stack.add_source("222222222222", "eu-west-1");
    source.sweep().await;
    stack.set_sources(&entry);
    let labels = json!({
        "traefik.enable": "true",
        "traefik.http.routers.api.rule": "Host(`api`)",
        "traefik.http.routers.api.middlewares": "absent",
    });
    let on_loopback = TaskSpec { ipv4: Some([127, 0, 0, 1].into()), ..TaskSpec::default() };
    stack.run(definition("api", "awsvpc", &labels), on_loopback).await;

    // They have no token, so their polls fail.
    let routes = stack.serve().await;
    let job =
        json!({ "job_name": "ecs", "http_sd_configs": [{ "url": routes.url("/prometheus") }] });
    let configuration = json!({ "scrape_configs": [job] }).to_string();
    let prometheus = Prometheus::start_as("prometheus-3", &configuration).await;
    let vmagent = Prometheus::start_as("vmagent", &configuration).await;
    let traefik = Traefik::start("3.7.1", &["--metrics.prometheus=true".to_owned()], &[]).await;

    let names = r"\b((?:cloudmap_sd|prometheus|promscrape|traefik)_\w+)";
    eventually("each metric is there", async || {
        let mut all = stack.get("/metrics").await.text();
        for url in [&prometheus.url, &vmagent.url, &traefik.api_url()] {
            all += &http_get(&format!("{url}/metrics"), &[]).await.unwrap().text();
        }
        let mut missing = found("deploy/prometheus/alerts.yml", names);
        for line in all.lines().filter(|it| !it.ends_with(" 0")) {
            missing.remove(line.split(['{', ' ']).next().unwrap());
        }
        if missing.is_empty() { Ok(()) } else { Err(missing) }
    })
    .await;
}
