//! Fails each AWS call in turn, and holds the product to its row in `docs/dev/failing-calls.md`.

use std::collections::BTreeSet;
use std::path::Path;

use cloudmap_sd_tests::{NAMESPACE, Stack, project_root};
use regex::Regex;
use shared::settings::PlacementKind::{self, Catalog, InPlace};
use shared::settings::Variable;
use simulator::{Aim, Interference, Launch, Outage, Registry, ServiceSpec, Simulator, TaskSpec};

use super::{DENIED, SECOND, THROTTLED, cold, fail, scheduled_sweep};
use crate::{web, with_mode};

/// Each row's call, and what it stops under each placement.
fn rows() -> Vec<(&'static str, [String; 2])> {
    let page = std::fs::read_to_string(project_root().join("docs/dev/failing-calls.md"))
        .expect("the page");
    let row = Regex::new(r"(?m)^\| `([a-z0-9]+:\w+)` \| ([^|]+) \| ([^|]+) \|").expect("a pattern");
    let rows = row.captures_iter(&page);
    rows.map(|it| (&*it[1].to_owned().leak(), [it[2].to_owned(), it[3].to_owned()])).collect()
}

fn calls_in(path: &Path, calls: &mut BTreeSet<String>) {
    if path.is_dir() {
        return path
            .read_dir()
            .expect("a folder")
            .for_each(|it| calls_in(&it.expect("a file").path(), calls));
    }
    let call = Regex::new(r#""([a-z][a-z0-9]+:[A-Z][a-z]+[A-Z]\w+)""#).expect("a pattern");
    let source = std::fs::read_to_string(path).expect("text");
    calls.extend(call.captures_iter(&source).map(|it| it[1].to_owned()));
}

#[test]
fn every_call_that_we_make_has_a_row() {
    let mut calls = BTreeSet::new();
    for folder in ["cli/src", "functions/annotator/src", "functions/discovery/src", "shared/src"] {
        calls_in(&project_root().join(folder), &mut calls);
    }
    assert_eq!(calls, rows().into_iter().map(|(call, _)| call.to_owned()).collect());
}

#[tokio::test(start_paused = true)]
async fn each_call_stops_what_its_row_says_when_it_is_denied_throttled_or_hangs() {
    let mut wrong = Vec::new();
    for (call, documented) in rows() {
        for (placement, documented) in [Catalog, InPlace].into_iter().zip(documented) {
            let mut stopped = Vec::new();
            for effect in [DENIED, THROTTLED, Interference::Hang] {
                stopped.extend(what_stops(placement, call, effect).await);
            }
            let all = ["starts", "stops", "sweeps", "polls"].into_iter();
            let stopped = Vec::from_iter(all.filter(|it| stopped.contains(it))).join(", ");
            if stopped != documented.replace("nothing", "") {
                wrong.push(format!("{call} under {placement} stops {stopped:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// With cold functions, a new revision on a new host replaces a task, and a sweep runs.
async fn what_stops(
    placement: PlacementKind,
    call: &'static str,
    effect: Interference,
) -> Vec<&'static str> {
    let aws = Simulator::default();
    let secret = aws.put_secret("traefik", "from-the-secret");
    let settings = [(Variable::TraefikSecret, &*secret), (Variable::Shards, "1")];
    let mut stack = Stack::deploy(aws.clone(), placement, &settings);
    if call.starts_with("sts:") {
        let (source, entry) = stack.add_source("222222222222", simulator::REGION);
        source.sweep().await;
        stack.set_sources(&entry);
    }
    let start = |host: u8| {
        let definition = aws.register_definition(with_mode(web("api"), "bridge"));
        let srv = Some(("app".to_owned(), 8080));
        let registry = Some(Registry { srv, ..Registry::new(NAMESPACE, "api") });
        aws.deploy(&ServiceSpec { registry, ..ServiceSpec::new("shop", "api", &definition) });
        let (ipv4, host_ports) = (Some([127, 9, 0, host].into()), [(8080, 8080)].into());
        let launch = if call.starts_with("ssm:") { Launch::External } else { Launch::Ec2 };
        aws.start_task("shop", "api", TaskSpec { launch, ipv4, host_ports, ..TaskSpec::default() })
    };
    let (_steady, old) = (start(1), start(2));
    scheduled_sweep(&stack).await;
    stack.run_for(180 * SECOND).await;
    let swept_at = async || stack.get("/status").await.json()["last_sweep"]["finished_at"].take();
    let before = swept_at().await;

    let failing = cold(&stack);
    fail(&stack, call, Aim::Operation, effect);
    start(3);
    aws.stop_task(&old);
    failing.run_for(30 * SECOND).await;
    let servers = stack.servers().await;
    assert!(servers.contains("127.9.0.1:8080"), "{call} cost a task that needed no call");
    scheduled_sweep(&failing).await;

    let mut stopped = Vec::new();
    stopped.extend((!servers.contains("127.9.0.3:8080")).then_some("starts"));
    stopped.extend(servers.contains("127.9.0.2:8080").then_some("stops"));
    stopped.extend((swept_at().await == before).then_some("sweeps"));
    // Without the marker's own calls, only the log and the alarms can tell.
    let can_report =
        !["GetInstance", "RegisterInstance", "ListServices"].iter().any(|it| call.ends_with(it));
    let status = stack.get("/status").await.text();
    assert!(
        stopped.is_empty() || !can_report || status.contains(call),
        "{call}, {effect:?}: {status}"
    );

    aws.add_outage(Outage::new(call, Aim::Operation, effect));
    let poll =
        cold(&stack).get_with("/traefik", &[("authorization", "Bearer from-the-secret")]).await;
    stopped.extend((poll.status != 200).then(|| poll.refusal(503)).map(|_| "polls"));
    stopped
}
