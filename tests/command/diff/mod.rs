//! `diff` against real consumers. `tests/traefik` has it on the agreement fleet, and on each row of
//! the table of differences.

mod prometheus;
mod refusals;
mod traefik;

use std::time::Duration;

use cloudmap_sd_tests::{Stack, definition};
use serde_json::{Value, json};
use shared::settings::PlacementKind;
use simulator::{Simulator, TaskSpec};

const HOUR: Duration = Duration::from_secs(3600);

/// A stack whose tasks seem to have run for an hour, until its clock is skipped on by as much.
async fn settled() -> Stack {
    let stack = Stack::deploy(Simulator::started_ago(HOUR), PlacementKind::Catalog, &[]);
    stack.sweep().await;
    stack
}

fn at(last: u8) -> TaskSpec {
    TaskSpec { ipv4: Some([127, 0, 0, last].into()), ..TaskSpec::default() }
}

/// A service with a router of its name, and these lines of `key=value` under `traefik.`.
fn routed(name: &str, lines: &str) -> Value {
    let lines = format!("enable=true\nhttp.routers.{name}.rule=Host(`{name}`)\n{lines}");
    let pairs = lines.lines().filter_map(|line| line.trim().split_once('='));
    let labels = pairs.map(|(key, value)| (format!("traefik.{key}"), json!(value)));
    let mut definition = definition(name, "awsvpc", &labels.collect());
    definition["containerDefinitions"][0]["portMappings"][0]["hostPort"] = json!(8080);
    definition
}

/// A saved `/api/rawdata` in which the router `api` leads to the tasks at these addresses.
fn rawdata(addresses: &[u8]) -> String {
    let servers = addresses.iter().map(|it| json!({ "url": format!("http://127.0.0.{it}:8080") }));
    let router =
        json!({ "rule": "Host(`api`)", "service": "service-api-app", "status": "enabled" });
    let service = json!({ "loadBalancer": { "servers": Vec::from_iter(servers) } });
    json!({ "routers": { "api@ecs": router }, "services": { "service-api-app@ecs": service } })
        .to_string()
}
