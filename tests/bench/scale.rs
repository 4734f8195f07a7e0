//! Whether CPU and memory stay in proportion: to owners that clash, labels, sources and files.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use cloudmap_sd_tests::{Stack, definition, project_root};
use model::Labels;
use serde_json::{Value, json};
use shared::settings::Variable;
use simulator::{Conditions, Simulator};

use crate::fleet::real_time;
use crate::function::{PROMETHEUS, request, start_uncached, time, usage, usage_of};
use crate::records::{Filled, routed};
use crate::table::{Table, Usage, ms};

const RUNS: usize = 5;

/// The labels of the owner with this number.
type Labelling = fn(usize) -> Labels;

const MISTAKES: [(&str, Labelling); 4] = [
    ("one rule and one broken middleware", |_| guarded("web", "m", "retry.attempts", "many")),
    ("one rule and a middleware that nobody has", |_| {
        guarded("web", "typo", "retry.attempts", "2")
    }),
    ("one router's name for different hosts", |owner| {
        let mut labels = guarded("web", "m", "retry.attempts", "2");
        labels.insert("traefik.http.routers.web.rule".to_owned(), format!("Host(`s{owner}`)"));
        labels
    }),
    ("one guard's name for different users", |owner| {
        guarded(&format!("s{owner}"), "m", "basicauth.users", &format!("u{owner}:hash"))
    }),
];

/// A router called `name` that names the middleware `named`, and the middleware `m` with one field.
fn guarded(name: &str, named: &str, field: &str, value: &str) -> Labels {
    routed([
        (format!("routers.{name}.rule"), format!("Host(`{name}`)")),
        (format!("routers.{name}.middlewares"), named.to_owned()),
        (format!("middlewares.m.{field}"), value.to_owned()),
    ])
}

fn sound(owner: usize) -> Labels {
    guarded(&format!("s{owner}"), "m", "retry.attempts", "2")
}

pub fn measure(table: &mut Table) {
    real_time().block_on(async {
        let of_sound = with_owners(10_000, sound).await;
        for (mistake, labelling) in MISTAKES {
            let small = with_owners(1000, labelling).await;
            let large = with_owners(10_000, labelling).await;
            let [small, large, of_sound] = polled([&small, &large, &of_sound]).await;
            table.tenfold(&format!("owners, with {mistake}"), small, large);
            let ratio = large.cpu.div_duration_f64(of_sound.cpu);
            table.target(
                "Their CPU, against 10,000 sound owners",
                &format!("{ratio:.2} times"),
                "at most 2 times",
                ratio <= 2.0,
            );
        }
        let [few, many] = polled([&with_labels(60).await, &with_labels(600).await]).await;
        table.tenfold("labels", few, many);
        let [one, ten] =
            polled([&with_sources(1, 1000).await, &with_sources(10, 1000).await]).await;
        table.tenfold("sources", one, ten);
        large_sources(table).await;
    });
    table.tenfold("task definitions, for `check`", checked(2000), checked(20_000));
}

/// For each stack, a new function's poll of each route, and its `/status`. The stacks take turns,
/// so that a busy moment of the machine hits them all.
async fn polled<const N: usize>(stacks: [&Stack; N]) -> [Usage; N] {
    let mut runs = stacks.map(|_| Vec::new());
    for _ in 0..RUNS {
        for (stack, runs) in stacks.iter().zip(&mut runs) {
            let endpoint = stack.aws.listen().await.expect("a port");
            let discovery = start_uncached(stack, &endpoint, "discovery").await;
            for route in ["/traefik", PROMETHEUS, "/status"] {
                time(&discovery, &request(route)).await;
            }
            runs.push(usage(&discovery));
        }
    }
    runs.map(median_run)
}

fn median_run(mut runs: Vec<Usage>) -> Usage {
    runs.sort_by_key(|run| run.cpu);
    runs[runs.len() / 2]
}

async fn with_owners(count: usize, labelling: Labelling) -> Stack {
    let mut filled = Filled::new(Simulator::default()).await;
    for owner in 0..count {
        filled.add(&format!("s{owner}"), labelling(owner), 1);
    }
    filled.stack
}

/// 100 services with this many labels each.
async fn with_labels(count: usize) -> Stack {
    let mut filled = Filled::new(Simulator::default()).await;
    for owner in 0..100 {
        let label = |n| (format!("middlewares.s{owner}m{n}.retry.attempts"), "2".to_owned());
        filled.add(&format!("s{owner}"), routed((0..count).map(label)), 5);
    }
    filled.stack
}

/// A stack with no task of its own. Its sources are optional, so that a slow one would be left out.
async fn with_sources(count: usize, tasks: usize) -> Stack {
    let mut hub = Stack::new(shared::settings::PlacementKind::Catalog).await;
    let mut entries = Vec::new();
    for index in 0..count {
        let (source, entry) = hub.add_source(format!("20000000000{index}").leak(), "eu-west-1");
        let filled = Filled::usual(source.aws, &format!("a{index}-"), tasks).await;
        filled.stack.aws.set_conditions(|it| it.latency = Conditions::assumed().latency);
        entries.push(format!("{entry};optional"));
    }
    hub.set_sources(&entries.join(","));
    hub.variables.set(Variable::Token, "token");
    hub
}

/// With sources the template gives discovery 2,048 MB, and so a whole core, as it has here.
async fn large_sources(table: &mut Table) {
    let stack = with_sources(5, 10_000).await;
    let endpoint = stack.aws.listen().await.expect("a port");
    let poll = http::Request::get("/traefik").header("authorization", "Bearer token");
    let poll = poll.header("accept-encoding", "gzip").body(Default::default()).expect("a request");
    let started = Instant::now();
    let discovery = start_uncached(&stack, &endpoint, "discovery").await;
    let answer = discovery.clone().answer(poll).await;
    let took = started.elapsed();

    let mut document = String::new();
    flate2::read::GzDecoder::new(&answer.body()[..]).read_to_string(&mut document).expect("gzip");
    let servers = document.matches(r#"{"url":"#).count();
    table.target(
        "A cold `/traefik` of five sources of 10,000 tasks",
        &format!("{servers} servers in {}; {:.0} MiB", ms(took), usage(&discovery).peak_mib),
        "all 50,000, in under 4 s",
        servers == 50_000 && took < Duration::from_secs(4),
    );
}

/// `check` of a plan with this many definitions of one family, in modules that are 60 deep.
fn checked(definitions: usize) -> Usage {
    let labels = json!({ "traefik.enable": "true", "traefik.http.routers.a.rule": "Host(`a`)" });
    let containers = definition("api", "awsvpc", &labels)["containerDefinitions"].to_string();
    let values =
        json!({ "family": "api", "network_mode": "awsvpc", "container_definitions": containers });
    let resource = json!({ "type": "aws_ecs_task_definition", "name": "api", "values": values });
    let innermost = json!({ "resources": Value::from(vec![resource; definitions]) });
    let root = (0..59).fold(innermost, |inner, _| json!({ "child_modules": [inner] }));
    let plan = json!({ "terraform_version": "1.9.0", "planned_values": { "root_module": root } });
    let file = tempfile::NamedTempFile::new().expect("a file");
    std::fs::write(&file, plan.to_string()).expect("room for it");

    let run = |_| {
        let mut check = Command::new(project_root().join("target/lambda/cloudmap-sd/bootstrap"));
        check.arg("check").arg(file.path()).env_clear().stdout(Stdio::piped());
        let mut check = check.spawn().expect("it starts");
        // It prints when all its work is done, and then waits for the full pipe.
        check.stdout.as_mut().expect("a pipe").read_exact(&mut [0]).expect("a report");
        let usage = usage_of(check.id());
        assert_eq!(check.wait_with_output().expect("it ends").status.code(), Some(1));
        usage
    };
    median_run((0..RUNS).map(run).collect())
}
