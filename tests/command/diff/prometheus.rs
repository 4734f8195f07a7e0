//! `diff --prometheus`.

use cloudmap_sd_tests::{Prometheus, TOKEN, definition, eventually};
use serde_json::json;

use super::{at, settled};
use crate::shell::Shell;

#[tokio::test]
async fn a_real_prometheus_is_compared_job_by_job() {
    let stack = settled().await;
    let fleet = [
        ("same", json!({ "prometheus.io/port": "8080", "prometheus.labels.team": "shop" })),
        (
            "path",
            json!({
                "prometheus.endpoints.http.path": "/stats?as=text",
                "prometheus.endpoints.http.interval": "5m",
            }),
        ),
        ("typo", json!({ "prometheus.io/port": "htp" })),
        ("plain", json!({})),
        ("new", json!({ "prometheus.io/port": "8080" })),
    ];
    for ((name, labels), last) in fleet.into_iter().zip(2..) {
        stack.run(definition(name, "awsvpc", &labels), at(last)).await;
    }
    let server = stack.serve().await;
    let addresses = |all: &[u8]| Vec::from_iter(all.iter().map(|it| format!("127.0.0.{it}:8080")));
    let relabel = |source, target| json!({ "source_labels": [source], "target_label": target });
    let authorization = json!({ "type": "Bearer", "credentials": TOKEN });
    let jobs = json!([
        {
            "job_name": "old",
            "static_configs": [
                { "targets": addresses(&[2]), "labels": { "team": "shop", "__meta_ecs_service": "same" } },
                { "targets": addresses(&[3, 4, 5, 9]), "labels": { "owner": "ann", "__meta_zone": "a" } },
            ],
            "relabel_configs": [relabel("__meta_zone", "zone"), relabel("__meta_ecs_service", "service")],
        },
        {
            "job_name": "switched",
            "http_sd_configs": [{ "url": server.url("/prometheus"), "authorization": authorization }],
            "relabel_configs": [relabel("__meta_ecs_service", "team")],
        },
        { "job_name": "other", "static_configs": [{ "targets": addresses(&[10]) }] },
    ]);
    let configuration = json!({ "global": { "scrape_interval": "1h" }, "scrape_configs": jobs });
    let prometheus = Prometheus::start(&configuration.to_string()).await;
    let has_all = async || Some(prometheus.targets().await.len()).filter(|it| *it == 9).ok_or(());
    eventually("Prometheus has its targets", has_all).await;

    let (shell, diff) =
        (Shell::new(&stack.aws).await, format!("diff --prometheus {}/targets", prometheus.url));
    insta::assert_snapshot!("old_job", shell.run(&format!("{diff} --job old")).await.transcript());
    let switched = shell.run(&format!("{diff} --job switched --json")).await.json(0);
    let clean = json!({ "compared": 3, "differences": [], "left_aside": [], "ignored_jobs": [] });
    assert_eq!(switched["comparison"], clean);

    let all =
        Shell::of(&stack).await.run(&format!("{diff} --json")).await.json(1)["comparison"].take();
    assert_eq!((&all["compared"], &all["ignored_jobs"]), (&json!(8), &json!(["other"])));
    assert!(
        shell
            .run(&format!("{diff} --job odl"))
            .await
            .error()
            .contains(r#"["old", "other", "switched"]"#)
    );
}
