//! What tells one team's series from another's: target labels, and our own metrics.

use cloudmap_sd_tests::{Stack, definition};
use serde_json::json;
use shared::settings::PlacementKind::Catalog;
use simulator::{ACCOUNT, REGION, TaskSpec};

use super::{Company, EUROPE, LAB, at};

#[tokio::test(start_paused = true)]
async fn labels_names_the_facts_and_the_containers_own_label_wins() {
    let stack = Stack::new(Catalog).await;
    let labels = json!({ "prometheus.io/port": "8080", "prometheus.labels.service": "checkout" });
    let task = stack.run(definition("api", "awsvpc", &labels), at(1)).await;
    let all = "account,region,zone,cluster,service,container,task,family,revision";
    let mut groups = stack.get(&format!("/prometheus?labels={all}&meta=none")).await.json();
    let labels = groups[0]["labels"].as_object_mut().expect("labels");
    labels.retain(|name, _| !["__metrics_path__", "__scheme__"].contains(&name.as_str()));
    let expected = json!({
        "account": ACCOUNT, "region": REGION, "zone": "us-east-1a", "cluster": "shop",
        "service": "checkout", "container": "app", "task": task, "family": "api", "revision": "1",
    });
    assert_eq!(json!(labels), expected);

    for (path, phrase) in [
        ("/prometheus?labels=service,tsak", "\"tsak\": choose from"),
        ("/prometheus?meta=no", "use none or all"),
        ("/prometheus?labels=task&labels=zone", "twice"),
        ("/traefik?labels=task", "labels"),
    ] {
        let message = stack.get(path).await.refusal(400);
        assert!(message.contains(phrase), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_teams_trouble_is_counted_once_a_revision_under_its_account() {
    let company = Company::with_a_task_each().await;
    let labels = json!({
        "traefik.enable": "true",
        "traefik.http.routers.typo.rule": "Host(`typo`)",
        "traefik.http.routers.typo.middleware": "auth",
    });
    company.lab.run(definition("typo", "awsvpc", &labels), at(4)).await;
    company.lab.aws.start_task("shop", "typo", at(5));
    company.lab.settle().await;

    let metrics = company.hub.get("/metrics").await.text();
    let team = format!(r#"{{account="{LAB}",region="{EUROPE}",cluster="shop",service="typo"}} 1"#);
    let series = metrics.lines().filter_map(|it| it.strip_prefix("cloudmap_sd_service_"));
    let expected =
        [format!("problems{team}"), format!("closed_routers{team}"), "series_omitted 0".into()];
    assert_eq!(Vec::from_iter(series), expected);
    let cluster = company.hub.problems().await[0].cluster.clone();
    assert_eq!(cluster, Some(format!("arn:aws:ecs:{EUROPE}:{LAB}:cluster/shop")));
}

#[tokio::test(start_paused = true)]
async fn the_series_of_services_are_bounded() {
    let stack = Stack::new(Catalog).await;
    for name in (0..503).map(|n| format!("team-{n}")) {
        stack.deploy_service(definition(&name, "awsvpc", &json!({ "prometheus.io/prot": "1" })));
        stack.aws.start_task("shop", &name, TaskSpec::default());
    }
    stack.sweep().await;
    let metrics = stack.get("/metrics").await.text();
    assert_eq!(metrics.matches("cloudmap_sd_service_problems{").count(), 500);
    assert!(metrics.contains("cloudmap_sd_service_series_omitted 3\n"));
}
