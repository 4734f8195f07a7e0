//! A built function behind the Runtime API: how long it takes, and what it uses.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cloudmap_sd_tests::{Lambda, Stack, project_root, url_event};
use serde_json::Value;
use simulator::Endpoint;

use crate::fleet::is_large;
use crate::table::Usage;

/// One invocation.
#[derive(Clone, Copy)]
pub struct Timing {
    pub wall: Duration,
    /// The function's own share of it, without the simulator's work and latency.
    pub cpu: Duration,
    pub response_bytes: usize,
}

/// The URL of the snippet in `docs/guide/connect.md`.
pub const PROMETHEUS: &str = "/prometheus?labels=cluster,service,container,task&meta=none";

/// The release build of a function. A profiler needs symbols: `FUNCTIONS=target/measure`.
pub fn release(name: &str) -> PathBuf {
    let folder = std::env::var("FUNCTIONS");
    let folder = folder.as_deref().unwrap_or("target/x86_64-unknown-linux-gnu/release");
    let path = project_root().join(folder).join(name);
    assert!(path.exists(), "there is no {}: run `make bench`", path.display());
    path
}

/// Each route at its largest. With every meta label, 10,000 tasks need `shard=`.
pub fn routes(tasks: usize) -> [&'static str; 2] {
    [if is_large(tasks) { "/prometheus?shard=0/4" } else { "/prometheus" }, "/traefik"]
}

pub fn request(route: &str) -> Value {
    let request = http::Request::get(route).header("authorization", "Bearer token");
    let request = if route.starts_with("/traefik") {
        request.header("accept-encoding", "gzip")
    } else {
        request
    };
    url_event(&request.body(()).expect("a request"))
}

/// Starts a function that reads Cloud Map on every poll.
pub async fn start_uncached(stack: &Stack, endpoint: &Endpoint, name: &str) -> Arc<Lambda> {
    let mut variables = stack.environment(endpoint, name);
    variables.push(("CLOUDMAP_SD_CACHE_SECONDS".to_owned(), "0".to_owned()));
    Lambda::start(&release(name), &variables).await
}

pub async fn time(lambda: &Lambda, payload: &Value) -> Timing {
    let (cpu_before, started) = (on_cpu(lambda), Instant::now());
    let response = lambda.invoke_raw(payload).await.expect("an answer");
    let (wall, cpu) = (started.elapsed(), on_cpu(lambda) - cpu_before);
    assert!(
        !response.starts_with(br#"{"statusCode""#) || response.starts_with(br#"{"statusCode":200"#),
        "{:.300}",
        String::from_utf8_lossy(&response)
    );
    Timing { wall, cpu, response_bytes: response.len() }
}

pub fn peak_mib(lambda: &Lambda) -> f64 {
    usage(lambda).peak_mib
}

fn on_cpu(lambda: &Lambda) -> Duration {
    usage(lambda).cpu
}

/// Since the function started.
pub fn usage(lambda: &Lambda) -> Usage {
    usage_of(lambda.process.lock().expect("no panic").id())
}

/// The CPU is that of the main thread, on which the functions and `check` do their work.
pub fn usage_of(process: u32) -> Usage {
    let read = |name| std::fs::read_to_string(format!("/proc/{process}/{name}")).expect("Linux");
    let (schedstat, status) = (read("schedstat"), read("status"));
    let nanoseconds = schedstat.split(' ').next().and_then(|it| it.parse().ok()).expect("a time");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("a peak");
    let peak_kib: f64 = peak.trim_end_matches("kB").trim().parse().expect("a number");
    Usage { cpu: Duration::from_nanos(nanoseconds), peak_mib: peak_kib / 1024.0 }
}
