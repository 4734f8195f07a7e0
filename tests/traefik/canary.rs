//! Requests through real Traefik while ECS shifts a service's traffic, and takes it back.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use cloudmap_sd_tests::{App, Server, Traefik, eventually, free_port};
use serde_json::json;
use simulator::{ServiceSpec, Stage, TaskSpec};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

use crate::fleet::{Fleet, app_name, behind, bridge};

const VERSIONS: [&str; 2] = ["2.11.2", "3.7.1"];
const REQUESTS: u32 = 200;
/// Each stage, and green's percentage in it.
const STAGES: [(Stage, u32); 4] =
    [(Stage::SCALE_UP, 0), (Stage::shift(10.0), 10), (Stage::BAKE, 100), (Stage::ROLLING_BACK, 0)];
const ROUTE: &str =
    "http.routers.web.rule=Host(`a`)\nhttp.services.web.loadbalancer.server.port=8080";

/// The service `api`, behind a Traefik that polls us.
struct Canary {
    fleet: Fleet,
    traefik: Traefik,
    _discovery: Server,
}

impl Canary {
    async fn start(version: &str, entry_points: &[String]) -> Self {
        let fleet = Fleet::new().await;
        fleet.stack.aws.set_strategy("shop", "api", "CANARY");
        let (traefik, discovery) = fleet.start_traefik(version, entry_points).await;
        Self { fleet, traefik, _discovery: discovery }
    }

    /// A new revision, with a task behind each of `apps`.
    async fn deploy(&self, lines: &str, apps: &[App]) -> Vec<String> {
        let tasks = deploy(&self.fleet, lines, apps);
        self.catch_up().await;
        tasks
    }

    async fn advance(&self, stage: Stage) {
        self.fleet.stack.aws.advance("shop", "api", stage);
        self.catch_up().await;
    }

    /// Ten seconds pass, and Traefik serves a router that was deployed after them.
    async fn catch_up(&self) {
        self.fleet.stack.run_for(Duration::from_secs(10)).await;
        self.fleet.await_traefik(&self.traefik).await;
    }

    /// Deploys `green` and rolls it back, while requests flow. Returns how many each task answered.
    async fn keeps_to_the_shares(
        &self,
        lines: &str,
        green: &[App],
        version: &str,
    ) -> BTreeMap<String, u32> {
        // The flow is the only client, so that any run of its answers shows the shares.
        let (sender, mut answers) = tokio::sync::mpsc::unbounded_channel();
        let (is_done, mut counts) = (Cell::new(false), BTreeMap::<String, u32>::new());
        let flow = async {
            while !is_done.get() {
                let name = app_name(&self.traefik.request("a", "/").await);
                *counts.entry(name.clone()).or_default() += 1;
                sender.send(name).unwrap();
            }
        };
        let scheduler = async {
            let tasks = self.deploy(lines, green).await;
            for (stage, wanted) in STAGES {
                self.advance(stage).await;
                let earlier = std::iter::from_fn(|| answers.try_recv().ok())
                    .filter(|it| it.starts_with("green"));
                assert!(earlier.count() == 0 || stage != Stage::SCALE_UP, "green served too early");
                // It may have been under way.
                answers.recv().await;
                let measured = percentage(async || answers.recv().await.unwrap()).await;
                println!("Traefik {version}, ECS's {wanted}%: green has {measured}%");
                assert_near(measured, wanted, version);
            }
            tasks.iter().for_each(|task| self.fleet.stack.aws.stop_task(task));
            self.advance(Stage::ROLLED_BACK).await;
            is_done.set(true);
        };
        tokio::join!(flow, scheduler);
        println!("Traefik {version}: {counts:?}");
        counts
    }

    async fn green_percentage(&self) -> u32 {
        percentage(async || app_name(&self.traefik.request("a", "/").await)).await
    }
}

fn deploy(fleet: &Fleet, lines: &str, apps: &[App]) -> Vec<String> {
    let aws = &fleet.stack.aws;
    aws.deploy(&ServiceSpec::new("shop", "api", &aws.register_definition(bridge("api", lines))));
    apps.iter().map(|app| aws.start_task("shop", "api", behind(app))).collect()
}

async fn apps(colour: &str, count: usize) -> Vec<App> {
    futures::future::join_all((0..count).map(async |n| App::start(&format!("{colour}{n}")).await))
        .await
}

/// Green's part of the answers, all of which must be blue's or green's.
async fn percentage(mut ask: impl AsyncFnMut() -> String) -> u32 {
    let mut green = 0;
    for _ in 0..REQUESTS {
        let name = ask().await;
        assert!(name.starts_with("blue") || name.starts_with("green"), "{name}");
        green += u32::from(name.starts_with("green"));
    }
    green * 100 / REQUESTS
}

#[track_caller]
fn assert_near(measured: u32, wanted: u32, case: &str) {
    let margin = if matches!(wanted, 0 | 100) { 0 } else { 3 };
    assert!(measured.abs_diff(wanted) <= margin, "{case}: {measured}% and not {wanted}%");
}

#[tokio::test]
async fn a_canary_and_its_rollback_lose_no_request_and_keep_to_ecss_shares() {
    let (blue, green) = (apps("blue", 2).await, apps("green", 3).await);
    for version in VERSIONS {
        let canary = Canary::start(version, &[]).await;
        canary.deploy(ROUTE, &blue).await;
        let counts = canary.keeps_to_the_shares(ROUTE, &green, version).await;
        assert_eq!(Vec::from_iter(counts.keys()), ["blue0", "blue1", "green0", "green1", "green2"]);
    }
}

#[tokio::test]
async fn a_canary_that_renames_its_router_and_service_gets_no_more_than_its_share() {
    let renamed = "http.routers.site.rule=Host(`a`) && PathPrefix(`/`)
                   http.services.site.loadbalancer.server.port=8080";
    let (blue, green) = (apps("blue", 1).await, apps("green", 2).await);
    for version in VERSIONS {
        let canary = Canary::start(version, &[]).await;
        canary.deploy(ROUTE, &blue).await;
        canary.keeps_to_the_shares(renamed, &green, version).await;
    }
}

#[tokio::test]
async fn a_guard_that_a_canary_adds_stands_before_every_request_that_may_reach_it() {
    let guarded = format!(
        "{ROUTE}
         http.routers.web.middlewares=auth
         http.middlewares.auth.basicauth.users=ann:x"
    );
    let (blue, green) = (apps("blue", 1).await, apps("green", 1).await);
    for version in VERSIONS {
        let canary = Canary::start(version, &[]).await;
        canary.deploy(ROUTE, &blue).await;
        canary.deploy(&guarded, &green).await;
        for (stage, share) in STAGES {
            canary.advance(stage).await;
            for _ in 0..20 {
                let status = canary.traefik.request("a", "/").await.status;
                assert_eq!(status, if share == 0 { 200 } else { 401 }, "{version}, {share}%");
            }
        }
    }
}

#[tokio::test]
async fn the_ecs_provider_goes_by_the_number_of_tasks_at_every_stage() {
    let (blue, green, fleet) = (apps("blue", 2).await, apps("green", 3).await, Fleet::new().await);
    fleet.stack.aws.set_strategy("shop", "api", "CANARY");
    deploy(&fleet, ROUTE, &blue);
    let pair = fleet.compare(&[]).await;
    deploy(&fleet, ROUTE, &green);
    for (stage, _) in STAGES {
        fleet.stack.aws.advance("shop", "api", stage);
        pair.catch_up().await;
        let measured =
            percentage(async || app_name(&pair.proxies[0].request("a", "/").await)).await;
        println!("the ECS provider, {stage:?}: green has {measured}%");
        assert_near(measured, 60, "the ECS provider");
    }
}

/// A client that keeps its cookies.
#[derive(Default)]
struct Browser(BTreeMap<String, String>);

impl Browser {
    async fn visit(&mut self, traefik: &Traefik) -> String {
        let cookies = Vec::from_iter(self.0.iter().map(|(name, value)| format!("{name}={value}")));
        let answer =
            traefik.request_with("/", &[("host", "a"), ("cookie", &cookies.join("; "))]).await;
        for cookie in answer.headers.get_all("set-cookie") {
            let pair = cookie.to_str().unwrap().split(';').next().unwrap();
            self.0.extend(pair.split_once('=').map(|(name, value)| (name.into(), value.into())));
        }
        app_name(&answer)
    }
}

#[tokio::test]
async fn a_sticky_client_changes_its_server_only_with_its_revision() {
    let (blue, green) = (apps("blue", 3).await, apps("green", 2).await);
    for (version, cookie) in
        VERSIONS.into_iter().flat_map(|it| [(it, "=true"), (it, ".name=session")])
    {
        let lines = format!("{ROUTE}\nhttp.services.web.loadbalancer.sticky.cookie{cookie}");
        let canary = Canary::start(version, &[]).await;
        let mut browsers = Vec::from_iter((0..20).map(|_| Browser::default()));
        let mut visit = async || {
            let mut names = Vec::new();
            // In another order than before, so that taking turns does not look like sticking.
            browsers.reverse();
            for browser in &mut browsers {
                let name = browser.visit(&canary.traefik).await;
                assert_eq!(browser.visit(&canary.traefik).await, name, "{version}, {cookie}");
                names.insert(0, name);
            }
            names
        };
        canary.deploy(&lines, &blue).await;
        let mut before = visit().await;
        canary.deploy(&lines, &green).await;
        for (stage, on_green) in
            [(Stage::shift(25.0), 5), (Stage::shift(50.0), 5), (Stage::BAKE, 20)]
        {
            canary.advance(stage).await;
            let now = visit().await;
            for (before, now) in before.iter().rev().zip(&now) {
                assert!(
                    before == now || before[..4] != now[..4],
                    "{version}, {cookie}: {before} to {now}"
                );
            }
            assert_eq!(
                now.iter().filter(|it| it.starts_with("green")).count(),
                on_green,
                "{stage:?}"
            );
            before = now;
        }
    }
}

#[tokio::test]
async fn a_revision_that_fails_traefiks_health_check_passes_its_share_on() {
    let lines = format!(
        "{ROUTE}
         http.services.web.loadbalancer.healthcheck.path=/up
         http.services.web.loadbalancer.healthcheck.interval=1s
         http.services.web.loadbalancer.healthcheck.timeout=900ms"
    );
    for version in VERSIONS {
        let (blue, green) = (apps("blue", 1).await, apps("green", 1).await);
        let canary = Canary::start(version, &[]).await;
        canary.deploy(&lines, &blue).await;
        canary.deploy(&lines, &green).await;
        canary.advance(Stage::shift(50.0)).await;
        assert!(canary.green_percentage().await > 0);
        drop(green);
        eventually("blue gets all", async || {
            let mut names = Vec::new();
            for _ in 0..10 {
                names.push(app_name(&canary.traefik.request("a", "/").await));
            }
            if names == ["blue0"; 10] { Ok(()) } else { Err(names) }
        })
        .await;
    }
}

/// Answers its name to TCP and to UDP, and is reached there by a task's container port 53.
async fn name_server(name: &'static str) -> TaskSpec {
    let address = ("127.0.0.1", free_port());
    let (tcp, udp) =
        (TcpListener::bind(address).await.unwrap(), UdpSocket::bind(address).await.unwrap());
    tokio::spawn(async move {
        loop {
            tokio::select! {
                Ok((mut stream, _)) = tcp.accept() => drop(stream.write_all(name.as_bytes()).await),
                Ok((_, peer)) = udp.peek_from(&mut []) => {
                    drop(udp.recv(&mut [0; 8]).await);
                    drop(udp.send_to(name.as_bytes(), peer).await);
                }
            }
        }
    });
    TaskSpec {
        ipv4: Some([127, 0, 0, 1].into()),
        host_ports: [(53, address.1)].into(),
        ..TaskSpec::default()
    }
}

#[tokio::test]
async fn tcp_and_udp_follow_the_shares() {
    let lines = "tcp.routers.dns.rule=HostSNI(`*`)
                 tcp.routers.dns.entrypoints=tcp
                 udp.routers.dns.entrypoints=udp";
    let mut definition = bridge("api", lines);
    definition["containerDefinitions"][0]["portMappings"] =
        json!([{ "containerPort": 53 }, { "containerPort": 53, "protocol": "udp" }]);
    for version in VERSIONS {
        let address = format!("127.0.0.1:{}", free_port());
        let entry_points =
            ["tcp", "udp"].map(|it| format!("--entrypoints.{it}.address={address}/{it}"));
        let canary = Canary::start(version, &entry_points).await;
        let aws = &canary.fleet.stack.aws;
        for names in [&["blue"][..], &["green", "green"]] {
            aws.deploy(&ServiceSpec::new(
                "shop",
                "api",
                &aws.register_definition(definition.clone()),
            ));
            for name in names {
                aws.start_task("shop", "api", name_server(name).await);
            }
        }
        for (stage, wanted) in STAGES {
            canary.advance(stage).await;
            // The entry points switch one by one.
            canary.catch_up().await;
            let by_tcp = percentage(async || {
                let (mut stream, mut name) =
                    (TcpStream::connect(&address).await.unwrap(), String::new());
                stream.read_to_string(&mut name).await.unwrap();
                name
            });
            assert_near(by_tcp.await, wanted, &format!("TCP through {version}"));
            // Traefik knows a client by its address, so none may be used twice.
            let by_udp = percentage(async || {
                let (socket, mut name) =
                    (UdpSocket::bind(("127.0.0.2", free_port())).await.unwrap(), [0; 8]);
                socket.send_to(b"?", &address).await.unwrap();
                let length =
                    tokio::time::timeout(Duration::from_secs(30), socket.recv(&mut name)).await;
                String::from_utf8_lossy(&name[..length.unwrap().unwrap()]).into_owned()
            });
            assert_near(by_udp.await, wanted, &format!("UDP through {version}"));
        }
    }
}
