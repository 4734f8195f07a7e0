//! Both built binaries behind the Lambda Runtime API, with real Prometheus and Traefik.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use cloudmap_sd_tests::{
    App, Lambda, NAMESPACE, Prometheus, Stack, TOKEN, Traefik, binary, definition, eventually,
};
use serde_json::{Value, json};
use shared::settings::PlacementKind;
use simulator::{Aim, ConnectPort, Interference, Outage, ServiceSpec, Simulator, TaskSpec};

for_both_placements!(
    tasks_are_scraped_and_routed_until_they_stop,
    the_same_while_one_cluster_is_denied_and_describe_services_is_down,
);

fn on_loopback(host_ports: &[(u16, &App)]) -> TaskSpec {
    let host_ports = host_ports.iter().map(|(port, app)| (*port, app.port())).collect();
    TaskSpec { ipv4: Some(Ipv4Addr::LOCALHOST), host_ports, ..TaskSpec::default() }
}

async fn await_scrapes(prometheus: &Prometheus, expected: &[(&str, String)]) {
    let expected: BTreeSet<_> =
        expected.iter().map(|(job, url)| format!("{job} {url} up")).collect();
    eventually("Prometheus scrapes exactly the expected targets", async || {
        let describe = |it: &Value| {
            format!("{} {} {}", it["labels"]["job"], it["scrapeUrl"], it["health"]).replace('"', "")
        };
        let seen: BTreeSet<_> = prometheus.targets().await.iter().map(describe).collect();
        if seen == expected { Ok(()) } else { Err(seen) }
    })
    .await;
}

async fn await_status(traefik: &Traefik, status: u16) -> String {
    eventually(&format!("Traefik answers {status}"), async || {
        let answer = traefik.request("shop.example", "/cart").await;
        if answer.status == status { Ok(answer.text()) } else { Err(answer) }
    })
    .await
}

async fn tasks_are_scraped_and_routed_until_they_stop(placement: PlacementKind) {
    run_the_main_job(&Stack::deploy(Simulator::default(), placement, &[]), 404).await;
}

async fn the_same_while_one_cluster_is_denied_and_describe_services_is_down(
    placement: PlacementKind,
) {
    let stack = Stack::deploy(Simulator::default(), placement, &[]);
    let job = stack.aws.register_definition(crate::web("job"));
    stack.aws.run_task("lab", &job, TaskSpec::default());
    for (action, aim, code) in [
        ("ecs:", Aim::Cluster("lab".to_owned()), "AccessDeniedException"),
        ("ecs:DescribeServices", Aim::Operation, "InternalFailure"),
    ] {
        stack.aws.add_outage(Outage::new(action, aim, Interference::Fail(code)));
    }
    // ECS cannot say that the service was scaled to zero, so its router stays, closed. In place the
    // record has gone with its instance, and ECS cannot say either that the service had one.
    run_the_main_job(&stack, if placement == PlacementKind::Catalog { 503 } else { 404 }).await;
    let problems = format!("{:?}", stack.problems().await);
    assert!(
        problems.contains("lab is not swept") && problems.contains("DescribeServices"),
        "{problems}"
    );
}

async fn run_the_main_job(stack: &Stack, status_after_stop: u16) {
    let (aws, endpoint) = (&stack.aws, stack.aws.listen().await.expect("a port"));
    let [web, admin, worker] =
        [App::start("web").await, App::start("admin").await, App::start("worker").await];

    // One service was running before the stack, and its event is long gone.
    let port = worker.port().to_string();
    stack.deploy_service(definition(
        "worker",
        "awsvpc",
        &json!({ "prometheus.io/port": port, "prometheus.io/path": "/q/metrics" }),
    ));
    aws.start_task("shop", "worker", on_loopback(&[]));
    aws.purge_queue();

    let annotator =
        Lambda::start(&binary("annotator"), &stack.environment(&endpoint, "annotator")).await;
    let discovery =
        Lambda::start(&binary("discovery"), &stack.environment(&endpoint, "discovery")).await;
    let url = discovery.function_url().await;
    tokio::spawn(annotator.clone().poll_queue(aws.clone()));
    aws.send_message(r#"{"sweep": {}}"#);

    let mut api = definition(
        "api",
        "bridge",
        &json!({
            "prometheus.endpoints.http.path": "/metrics",
            "prometheus.endpoints.admin.path": "/admin/stats?format=prometheus",
            "prometheus.endpoints.admin.job": "admin",
            "prometheus.endpoints.admin.interval": "500ms",
            "traefik.enable": "true",
            "traefik.http.routers.api.rule": "Host(`shop.example`)",
            "traefik.http.services.api.loadbalancer.server.port": "http",
        }),
    );
    api["containerDefinitions"][0]["portMappings"] = json!([{ "name": "http", "containerPort": 8080 }, { "name": "admin", "containerPort": 9106 }]);
    let connect = vec![
        ConnectPort::new(NAMESPACE, "http", "api"),
        ConnectPort::new(NAMESPACE, "admin", "api-admin"),
    ];
    aws.deploy(&ServiceSpec {
        connect,
        ..ServiceSpec::new("shop", "api", &aws.register_definition(api))
    });
    let task = aws.start_task("shop", "api", on_loopback(&[(8080, &web), (9106, &admin)]));

    let prometheus = Prometheus::start(
        &json!({
            "global": { "scrape_interval": "1s" },
            "scrape_configs": [{
                "job_name": "ecs",
                "http_sd_configs": [{
                    "url": url.url("/prometheus"),
                    "refresh_interval": "1s",
                    "authorization": { "type": "Bearer", "credentials": TOKEN },
                }],
            }],
        })
        .to_string(),
    )
    .await;
    let polling = Traefik::polling(&format!("http://traefik:{TOKEN}@{}/traefik", url.address));
    let traefik = Traefik::start("3.7.1", &polling, &[]).await;

    let scrapes = [
        ("ecs", worker.server.url("/q/metrics")),
        ("ecs", web.server.url("/metrics")),
        ("admin", admin.server.url("/admin/stats?format=prometheus")),
    ];
    await_scrapes(&prometheus, &scrapes).await;
    assert_eq!(admin.requests(), ["/admin/stats?format=prometheus".to_owned()].into());
    assert_eq!(await_status(&traefik, 200).await, "app_info{name=\"web\"} 1\n");

    aws.stop_task(&task);
    await_status(&traefik, status_after_stop).await;
    await_scrapes(&prometheus, &scrapes[..1]).await;

    let calls = aws.calls();
    assert!(calls.count("discovery", "servicediscovery:DiscoverInstances") > 0);
    assert_eq!(calls.count("discovery", ""), calls.count("discovery", "servicediscovery:"));
    assert!(annotator.logs().contains(&task));
}
