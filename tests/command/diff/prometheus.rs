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

#[tokio::test]
async fn a_jobs_own_settings_stay_but_a_daemon_and_a_label_from_a_regex_would_be_lost() {
    let stack = settled().await;
    stack.run(definition("api", "awsvpc", &json!({ "prometheus.io/port": "8080" })), at(2)).await;
    let mut daemon = definition("node", "host", &json!({}));
    daemon["containerDefinitions"][0]["portMappings"] = json!([]);
    stack.aws.run_task("shop", &stack.aws.register_definition(daemon), at(3));
    let job = json!({
        "job_name": "old",
        "scheme": "https",
        "metrics_path": "/actuator/prometheus",
        "params": { "as": ["text"] },
        "static_configs": [
            { "targets": ["127.0.0.2:8080"], "labels": { "__meta_dns_name": "api.prod.local" } },
            { "targets": ["127.0.0.3:9100"] },
        ],
        "relabel_configs": [
            { "source_labels": ["__meta_dns_name"], "regex": "(.*).local", "target_label": "name" },
        ],
    });
    let configuration = json!({ "global": { "scrape_interval": "1h" }, "scrape_configs": [job] });
    let prometheus = Prometheus::start(&configuration.to_string()).await;
    let has_all = async || Some(prometheus.targets().await.len()).filter(|it| *it == 2).ok_or(());
    eventually("Prometheus has its targets", has_all).await;

    let diff = format!("diff --prometheus {} --json", prometheus.url);
    let report = Shell::new(&stack.aws).await.run(&diff).await.json(1);
    let differences = report["comparison"]["differences"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(differences.map(|it| &it["difference"])),
        ["would not scrape", "the label name would be lost"]
    );
}

#[tokio::test]
async fn a_job_that_uses_labels_or_whose_settings_are_unknown_has_no_false_difference() {
    let stack = settled().await;
    for (name, last) in [("api", 2), ("web", 3)] {
        stack
            .run(definition(name, "awsvpc", &json!({ "prometheus.io/port": "8080" })), at(last))
            .await;
    }
    let server = stack.serve().await;
    let url = server.url("/prometheus?labels=service,family,task&meta=none");
    let authorization = json!({ "type": "Bearer", "credentials": TOKEN });
    let job = json!({
        "job_name": "ecs",
        "metrics_path": "/actuator/prometheus",
        "http_sd_configs": [{ "url": url, "authorization": authorization }],
    });
    let shell = Shell::new(&stack.aws).await;
    shell.write("jobs.yml", json!({ "scrape_configs": [job] }).to_string());
    let files = [shell.folder().join("jobs.yml")];
    let configuration =
        json!({ "global": { "scrape_interval": "1h" }, "scrape_config_files": files });
    let prometheus = Prometheus::start_as("prometheus-3", &configuration.to_string()).await;
    let has_all = async || Some(prometheus.targets().await.len()).filter(|it| *it == 2).ok_or(());
    eventually("Prometheus has its targets", has_all).await;

    let diff = format!("diff --prometheus {} --json", prometheus.url);
    let report = shell.run(&diff).await.json(0);
    assert_eq!(report["comparison"]["differences"], json!([]));
    assert_eq!(report["comparison"]["jobs_with_unknown_settings"], json!(["ecs"]));
    assert_eq!(
        report["next_steps"]["prometheus"]["url"],
        "https://URL-OF-THE-STACK/prometheus?labels=family,service,task&meta=none"
    );

    // This stack has no Function URL.
    crate::account::describe_as_deployed(&stack, &[]);
    let steps = shell.run(&format!("{diff} --stack sd")).await.json(0)["next_steps"].take();
    assert!(
        steps["prometheus"]["url"].as_str().unwrap().starts_with("http://ADDRESS-OF-SERVE:8470/")
    );
    assert_eq!(steps["catalog"]["bill"]["churn"][2]["each_replaced_task"], 0.1);
}
