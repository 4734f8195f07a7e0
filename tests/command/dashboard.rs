//! The Grafana dashboard's queries, against a real Prometheus that scrapes the demo.

use cloudmap_sd_tests::{Prometheus, eventually, free_port, http_get, project_root};
use serde_json::{Value, json};

use crate::shell::Shell;

#[tokio::test]
async fn each_query_returns_series() {
    let text = std::fs::read_to_string(project_root().join("deploy/grafana/dashboard.json"));
    let dashboard: Value = text.unwrap().parse().unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = Vec::from_iter(targets.map(|target| target["expr"].as_str().unwrap()));
    assert!(!queries.is_empty());

    let (shell, port) = (Shell::offline().await, free_port());
    let _demo = shell.start(&format!("demo --port {port}"), r"Open (\S+) to").await;
    let job = json!({
        "job_name": "cloudmap-sd",
        "scrape_interval": "1s",
        "params": { "labels": ["tag.team"] },
        "static_configs": [{ "targets": [format!("127.0.0.1:{port}")] }],
    });
    let prometheus = Prometheus::start(&json!({ "scrape_configs": [job] }).to_string()).await;
    let teams_in = async |query: &str| {
        let query = query.replace("$job", "cloudmap-sd").replace("$team", ".*");
        let query = String::from_iter(form_urlencoded::byte_serialize(query.as_bytes()));
        let url = format!("{}/api/v1/query?query={query}", prometheus.url);
        eventually(&query, async || {
            let answer = http_get(&url, &[]).await.map_err(|error| error.to_string())?;
            let result =
                answer.text().parse::<Value>().unwrap_or_default()["data"]["result"].take();
            let series = result.as_array().filter(|it| !it.is_empty()).ok_or(answer.text())?;
            Ok::<_, String>(Vec::from_iter(series.iter().map(|it| it["metric"]["team"].clone())))
        })
        .await
    };
    for query in &queries {
        teams_in(query).await;
    }
    // The demo has no closed router, so those queries have found only their `or vector(0)`.
    let of_closed = queries.iter().filter(|it| it.contains("closed_routers"));
    for query in of_closed {
        let query = query.trim_end_matches(" or vector(0)");
        teams_in(&query.replace("service_closed_routers", "service_problems")).await;
    }
    let by_team = queries.iter().find(|it| it.contains("service_problems")).unwrap();
    assert!(teams_in(by_team).await.contains(&json!("payments")));
}
