//! The product from the outside: events and sweeps in, answers out, on the simulator.

/// Makes each `async fn(PlacementKind)` a test for both placements. With `paused`, on a virtual clock.
macro_rules! for_both_placements {
    (paused: $($name:ident),+ $(,)?) => { for_both_placements!(@ true $($name)+); };
    ($($name:ident),+ $(,)?) => { for_both_placements!(@ false $($name)+); };
    (@ $paused:tt $($name:ident)+) => {$(
        mod $name {
            use shared::settings::PlacementKind;

            #[tokio::test(start_paused = $paused)]
            async fn catalog() {
                super::$name(PlacementKind::Catalog).await;
            }

            #[tokio::test(start_paused = $paused)]
            async fn in_place() {
                super::$name(PlacementKind::InPlace).await;
            }
        }
    )+};
}

mod addresses;
mod answers;
mod auth;
mod backfill;
mod binaries;
mod consumers;
mod deploys;
mod failing;
mod history;
mod hosts;
mod in_place;
mod in_place_health;
mod lifecycle;
mod liveness;
mod lost_labels;
mod no_task;
mod other_tools;
mod oversized;
mod prometheus_labels;
mod queue;
mod scrape_settings;
mod side_by_side;
mod simulator_limits;
mod sources;
mod stale;
mod standalone;
mod sweep;
mod tags;
mod teams;
mod together;
mod traefik_parameters;
mod warm;

use std::collections::BTreeSet;
use std::time::Duration;

use cloudmap_sd_tests::{Stack, definition};
use serde_json::{Value, json};
use simulator::TaskSpec;

/// The stack's own namespace in the simulator.
const CATALOG: &str = "cloudmap-sd";
const SECOND: Duration = Duration::from_secs(1);

/// A definition that gives one target and one route, on the port 8080.
fn web(family: &str) -> Value {
    let labels = json!({
        "prometheus.io/port": "8080",
        "traefik.enable": "true",
        format!("traefik.http.routers.{family}.rule"): format!("Host(`{family}.example`)"),
        format!("traefik.http.services.{family}.loadbalancer.server.port"): "8080",
    });
    definition(family, "awsvpc", &labels)
}

/// A service that wants the router name `web` for a host of its own.
fn claiming(family: &str) -> Value {
    let rule = format!("Host(`{family}`)");
    let labels = json!({ "traefik.enable": "true", "traefik.http.routers.web.rule": rule });
    definition(family, "awsvpc", &labels)
}

/// `definition` with one field of its first container set.
fn with(mut definition: Value, field: &str, value: Value) -> Value {
    definition["containerDefinitions"][0][field] = value;
    definition
}

fn with_mode(mut definition: Value, network_mode: &str) -> Value {
    definition["networkMode"] = json!(network_mode);
    definition
}

fn with_health_check(definition: Value) -> Value {
    with(definition, "healthCheck", json!({ "command": ["CMD", "check"] }))
}

/// Tasks whose events are lost.
fn start_unheard(stack: &Stack, service: &str, count: usize) -> Vec<String> {
    stack.deploy_service(web(service));
    let tasks =
        (0..count).map(|_| stack.aws.start_task("shop", service, TaskSpec::default())).collect();
    stack.aws.skip(Duration::from_secs(1));
    stack.aws.purge_queue();
    tasks
}

/// Where [`web`] tasks are reached.
fn addresses(stack: &Stack, tasks: &[&String]) -> BTreeSet<String> {
    tasks
        .iter()
        .map(|task| format!("{}:8080", stack.aws.task(task).address.expect("an address")))
        .collect()
}

/// The shard and the id of the one instance that holds a service's own record, if there is one.
fn service_instance(stack: &Stack) -> Option<(String, String)> {
    stack.aws.instances(CATALOG).into_keys().find(|(_, id)| id.starts_with("service."))
}

/// Text that compresses badly.
fn noise(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    (0..length).map(|_| random.alphanumeric()).collect()
}

fn set<const N: usize>(items: [&str; N]) -> BTreeSet<String> {
    items.map(str::to_owned).into()
}
