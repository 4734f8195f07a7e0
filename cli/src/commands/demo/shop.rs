//! The demo's own fleet: a small shop, with a live app behind every port.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use render::fleet::Fleet;
use serde_json::{Value, json};
use simulator::{ConnectPort, Registry, ServiceSpec, Simulator, Stage, TaskSpec};

use super::app;
use super::stack::NAMESPACE;
use crate::report::{Text, count, services};

/// The host name in the shop's routes.
pub const HOST: &str = "shop.localhost";

pub const CLUSTER: &str = "shop";
/// The service that is always in the middle of a deploy.
const CANARY: &str = "storefront";
const STAGE_TIME: Duration = Duration::from_secs(15);

pub async fn start(aws: &Simulator) -> io::Result<()> {
    start_worker(aws).await?;
    // The worker ran before the stack did, so only the sweep can find it.
    aws.purge_queue();

    for (service, team) in [(CANARY, "web"), ("api", "checkout"), ("billing", "payments")] {
        aws.tag_service(CLUSTER, service, "team", team);
    }

    let storefront = json!({
        "prometheus.io/scrape": "true",
        "traefik.enable": "true",
        "traefik.http.routers.storefront.rule": format!("Host(`{HOST}`)"),
    });
    aws.set_strategy(CLUSTER, CANARY, "CANARY");
    for tasks in [2, 1] {
        start_service(aws, CANARY, tasks, &[("http", 3000, "/metrics")], storefront.clone())
            .await?;
    }

    let ports = [("http", 8080, "/metrics"), ("admin", 9090, "/actuator/prometheus")];
    let api = json!({
        "prometheus.endpoints.http.job": "api",
        "prometheus.endpoints.admin.job": "api-jvm",
        "prometheus.endpoints.admin.path": "/actuator/prometheus",
        "traefik.enable": "true",
        "traefik.http.routers.api.rule": format!("Host(`{HOST}`) && PathPrefix(`/api`)"),
        "traefik.http.routers.api.middlewares": "api-retry",
        "traefik.http.middlewares.api-retry.retry.attempts": "2",
        "traefik.http.services.api.loadbalancer.server.port": "http",
        "cloudmap.team": "checkout",
    });
    start_service(aws, "api", 2, &ports, api).await?;

    let billing = json!({
        "prometheus.endpoints.app.port": "http",
        "prometheus.endpoints.jvm.port": "admn",
    });
    start_service(aws, "billing", 1, &ports, billing).await
}

/// Shifts the canary's traffic, takes it back, and starts over, for ever.
pub async fn keep_deploying(aws: &Simulator) {
    let stages =
        [Stage::shift(10.0), Stage::shift(50.0), Stage::BAKE, Stage::ROLLING_BACK, Stage::SCALE_UP];
    for stage in stages.into_iter().cycle() {
        aws.advance(CLUSTER, CANARY, stage);
        tokio::time::sleep(STAGE_TIME).await;
    }
}

/// Writes the shop's targets, routes and problems.
pub fn write(fleet: &Fleet, text: &mut Text) {
    let all = fleet.services();
    for ((cluster, name), service) in &all {
        text.heading(&format!("{cluster}/{name} ({})", count(service.tasks.len(), "task")));
        services::write(service, text);
    }
    text.gap();
    text.line(&services::totals(all.values()));
    text.line("billing's label is wrong on purpose. It holds back nothing but its own endpoint.");
    let seconds = STAGE_TIME.as_secs();
    text.line(&format!(
        "{CANARY} has a canary, which moves on every {seconds} s while the demo runs."
    ));
}

/// On Fargate, with classic service discovery. In `awsvpc` mode the container's port is the app's.
async fn start_worker(aws: &Simulator) -> io::Result<()> {
    let port = app::start("worker", "/metrics").await?;
    let labels = json!({
        "PROMETHEUS_EXPORTER_PORT": port.to_string(),
        "PROMETHEUS_EXPORTER_JOB_NAME": "worker",
    });
    let definition = aws.register_definition(json!({
        "family": "worker",
        "networkMode": "awsvpc",
        "containerDefinitions": [{ "name": "app", "dockerLabels": labels }],
    }));
    let registry = Some(Registry::new(NAMESPACE, "worker"));
    aws.deploy(&ServiceSpec { registry, ..ServiceSpec::new(CLUSTER, "worker", &definition) });
    aws.start_task(CLUSTER, "worker", on_loopback());
    Ok(())
}

/// On EC2 in bridge mode, with Service Connect. A port is its name, number and metrics path.
async fn start_service(
    aws: &Simulator,
    name: &'static str,
    tasks: usize,
    ports: &[(&str, u16, &str)],
    labels: Value,
) -> io::Result<()> {
    let mappings =
        ports.iter().map(|(name, port, _)| json!({ "name": name, "containerPort": port }));
    let definition = aws.register_definition(json!({
        "family": name,
        "networkMode": "bridge",
        "containerDefinitions": [{
            "name": "app",
            "portMappings": Vec::from_iter(mappings),
            "healthCheck": { "command": ["CMD", "true"] },
            "dockerLabels": labels,
        }],
    }));
    let published = |port: &str| ConnectPort::new(NAMESPACE, port, &format!("{name}-{port}"));
    let connect = ports.iter().map(|(port, ..)| published(port)).collect();
    aws.deploy(&ServiceSpec { connect, ..ServiceSpec::new(CLUSTER, name, &definition) });
    for _ in 0..tasks {
        let mut task = on_loopback();
        for (_, port, metrics_path) in ports {
            task.host_ports.insert(*port, app::start(name, metrics_path).await?);
        }
        aws.start_task(CLUSTER, name, task);
    }
    Ok(())
}

fn on_loopback() -> TaskSpec {
    TaskSpec { ipv4: Some(Ipv4Addr::LOCALHOST), ..TaskSpec::default() }
}
