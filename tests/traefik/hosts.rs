//! With `host=`, a request for a reserved host reaches only its owners or a supplier, whatever rules the
//! other teams write.
//!
//! `TRAEFIK_FLEETS` is the count of fleets, and `TRAEFIK_FLEET_SEED` the first seed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use model::Labels;
use render::traefik::Options;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::proxy::{Proxy, enabled, review, setting, task};
use crate::seeds::assert_all_pass;

const TEAMS: [&str; 3] = ["payments", "shop-web", "blog"];
const SUPPLIER: &str = "platform";
/// Each host, with the patterns that match it, the most specific first.
const HOSTS: [(&str, &[&str]); 5] = [
    ("pay.test", &["pay.test", "*.test"]),
    ("admin.shop.test", &["admin.shop.test", "*.shop.test", "*.test"]),
    ("a.b.shop.test", &["*.shop.test", "*.test"]),
    ("shop.test", &["*.test"]),
    ("free.example", &[]),
];

/// The teams that may have each pattern.
type Reservations = BTreeMap<&'static str, BTreeSet<&'static str>>;

fn pick<T: Copy>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())]
}

fn reservations(rng: &mut Rng) -> Reservations {
    let mut all = Reservations::new();
    for (pattern, chance) in
        [("pay.test", 100), ("*.shop.test", 70), ("admin.shop.test", 50), ("*.test", 15)]
    {
        if rng.u8(..100) < chance {
            all.insert(pattern, (0..rng.usize(1..=2)).map(|_| pick(rng, &TEAMS)).collect());
        }
    }
    all
}

/// A host as a rule or a request may spell it.
fn spell(host: &str, rng: &mut Rng) -> String {
    let host = if rng.u8(..4) == 0 { host.to_uppercase() } else { host.to_owned() };
    host + pick(rng, &["", "", "", "", ".", ".", ":80", ".:80", ".."])
}

struct Grammar {
    is_tcp: bool,
    is_v2: bool,
}

impl Grammar {
    fn rule(&self, rng: &mut Rng, depth: u8) -> String {
        let form = if depth == 0 { 0 } else { rng.u8(..7) };
        let mut operand = || format!("({})", self.rule(rng, depth - 1));
        match form {
            0..3 => self.matcher(rng),
            3 | 4 => format!("{} || {}", operand(), operand()),
            5 => format!("{} && {}", operand(), operand()),
            _ => format!("!{}", operand()),
        }
    }

    fn matcher(&self, rng: &mut Rng) -> String {
        let exact = match (self.is_tcp, self.is_v2) {
            (true, _) => pick(rng, &["HostSNI", "hostsni"]),
            (false, true) => pick(rng, &["Host", "HostHeader"]),
            (false, false) => pick(rng, &["Host", "host", "HOST"]),
        };
        let regexp = if self.is_tcp { "HostSNIRegexp" } else { "HostRegexp" };
        let host = |rng: &mut Rng| spell(pick(rng, &HOSTS).0, rng);
        match rng.u8(..12) {
            0 if self.is_v2 => format!("{regexp}(`{}`)", pick(rng, &["{any:.+}", "{a}.shop.test"])),
            0 => format!("{regexp}(`{}`)", pick(rng, &[".+", "^pay", r"(?i)SHOP\.test$"])),
            1 => format!("{exact}(`{}`)", pick(rng, &["*", "*.test", "*.shop.test"])),
            2 | 3 if self.is_tcp => pick(rng, &["ClientIP(`127.0.0.0/8`)", "ALPN(`h2`)"]).into(),
            2 | 3 => pick(rng, &["PathPrefix(`/`)", "Path(`/a`)", "Method(`GET`)"]).into(),
            4 | 5 if self.is_v2 => format!("{exact}(`{}`, `{}`)", host(rng), host(rng)),
            6 => format!("{exact}(\"{}\")", host(rng).replace('.', r"\x2e")),
            _ => format!("{exact}(`{}`)", host(rng)),
        }
    }
}

/// Routers with names that the other teams use too.
fn labels(rng: &mut Rng, count: usize, is_v3: bool, may_use_tcp: bool) -> Labels {
    let mut labels = Labels::new();
    for number in 0..count {
        let is_tcp = may_use_tcp && rng.u8(..3) == 0;
        let grammar = Grammar { is_tcp, is_v2: !is_v3 || rng.u8(..4) == 0 };
        let protocol = if is_tcp { "tcp" } else { "http" };
        let mut set = |field: &str, value: &str| {
            labels.insert(format!("traefik.{protocol}.routers.r{number}.{field}"), value.into());
        };
        set("rule", &grammar.rule(rng, 2));
        set("entrypoints", "web");
        if is_v3 && grammar.is_v2 {
            set("rulesyntax", "v2");
        }
        if rng.u8(..3) == 0 {
            set("priority", pick(rng, &["-1", "1", "20", "1000"]));
        }
        match rng.u8(..6) {
            0..3 if is_tcp => set("tls.passthrough", "true"),
            3 | 4 if is_tcp => set("tls", "true"),
            0 => set("tls", "true"),
            _ => {}
        }
    }
    enabled(labels)
}

/// Traefik, and a server for each team.
struct Bench {
    version: &'static str,
    proxy: Proxy,
    ports: Vec<(&'static str, u16)>,
    /// The teams whose servers have got anything.
    reached: Arc<Mutex<BTreeSet<&'static str>>>,
    tls_client: reqwest::Client,
    rounds: u32,
}

/// How many requests for reserved hosts had each outcome.
type Tally = RefCell<BTreeMap<&'static str, u32>>;

impl Bench {
    async fn start(version: &'static str) -> Self {
        let (proxy, reached) = (Proxy::start(version).await, Arc::<Mutex<BTreeSet<_>>>::default());
        let mut ports = Vec::new();
        for team in TEAMS.into_iter().chain([SUPPLIER]) {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            ports.push((team, listener.local_addr().unwrap().port()));
            tokio::spawn(answer_anything(listener, team, reached.clone()));
        }
        let traefik = ([127, 0, 0, 1], proxy.traefik.web_port()).into();
        let builder = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
        let builder = HOSTS.iter().fold(builder, |builder, it| builder.resolve(it.0, traefik));
        let tls_client = builder.danger_accept_invalid_certs(true).build().unwrap();
        Self { version, proxy, ports, reached, tls_client, rounds: 0 }
    }

    async fn load(&mut self, rng: &mut Rng, reservations: &Reservations) {
        let mut options = Options::default();
        options.set("version", self.version).unwrap();
        options.set("supplier", &format!("default/{SUPPLIER}")).unwrap();
        for (pattern, teams) in reservations {
            for team in teams {
                let team = team.replace("-web", "-*");
                options.set("host", &format!("{pattern}=default/{team}")).unwrap();
            }
        }
        self.rounds += 1;
        let (marker, is_v3) = (format!("marker{}", self.rounds), self.version.starts_with('3'));
        let mut tasks = Vec::new();
        for &(team, port) in &self.ports {
            let count = if team == SUPPLIER { rng.usize(..2) } else { rng.usize(2..6) };
            let mut labels = labels(rng, count, is_v3, team != SUPPLIER);
            if team == SUPPLIER {
                let rule = format!("Host(`{marker}`)");
                let fields = [("rule", &*rule), ("service", "noop@internal"), ("priority", "9999")];
                labels.extend(
                    fields.map(|(key, it)| (format!("traefik.http.routers.m.{key}"), it.into())),
                );
            }
            tasks.push(task(team, labels, port));
        }
        self.proxy.switch_to(review(tasks, &options).0.to_bytes().into(), &marker).await;
    }

    /// The teams that a request reaches.
    async fn send(
        &self,
        host: &str,
        spelt: &str,
        path: &str,
        uses_tls: bool,
    ) -> BTreeSet<&'static str> {
        if uses_tls {
            let url = format!("https://{host}:{}{path}", self.proxy.traefik.web_port());
            // With passthrough the handshake fails, since the server has no TLS.
            drop(self.tls_client.get(url).header("host", spelt).send().await);
        } else {
            self.proxy.traefik.request(spelt, path).await;
        }
        std::mem::take(&mut self.reached.lock().unwrap())
    }

    async fn run(&mut self, seed: u64, tally: &Tally) -> Result<(), String> {
        let mut rng = Rng::with_seed(seed);
        let reservations = reservations(&mut rng);
        self.load(&mut rng, &reservations).await;
        self.reached.lock().unwrap().clear();
        for (host, patterns) in HOSTS {
            let Some(owners) = patterns.iter().find_map(|it| reservations.get(it)) else {
                continue;
            };
            for (path, uses_tls) in [("/", false), ("/a", false), ("/a", true)] {
                let spelt = spell(host, &mut rng);
                let reached = self.send(host, &spelt, path, uses_tls).await;
                let outcome = match reached.first() {
                    None => "nobody",
                    Some(&SUPPLIER) => "the supplier",
                    Some(_) if uses_tls => "an owner, over TLS",
                    Some(_) => "an owner",
                };
                *tally.borrow_mut().entry(outcome).or_default() += 1;
                if reached.iter().any(|it| *it != SUPPLIER && !owners.contains(it)) {
                    return Err(format!(
                        "{spelt}{path} (TLS: {uses_tls}) of {owners:?} reaches {reached:?}"
                    ));
                }
            }
        }
        Ok(())
    }
}

/// It notes `team` before it answers, so the client never sees the answer first.
async fn answer_anything(
    listener: TcpListener,
    team: &'static str,
    reached: Arc<Mutex<BTreeSet<&'static str>>>,
) {
    while let Ok((mut stream, _)) = listener.accept().await {
        let reached = reached.clone();
        tokio::spawn(async move {
            if stream.read(&mut [0; 4096]).await.is_ok_and(|count| count > 0) {
                reached.lock().unwrap().insert(team);
                drop(
                    stream.write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n").await,
                );
            }
        });
    }
}

async fn holds_on(version: &'static str, fleets: u64) {
    let tally = Tally::default();
    let run = async |bench: &mut Bench, seed| bench.run(seed, &tally).await;
    assert_all_pass(fleets, async || Bench::start(version).await, run).await;
    let tally = tally.into_inner();
    println!("Traefik {version}, {fleets} fleets: {tally:?}");
    assert!(fleets < 50 || tally.len() == 4, "each outcome must be reached");
}

#[tokio::test]
async fn a_reserved_host_reaches_only_its_owners_on_traefik_3_7() {
    holds_on("3.7.1", setting("TRAEFIK_FLEETS", 100)).await;
}

#[tokio::test]
async fn and_on_traefik_2_11() {
    holds_on("2.11.2", setting("TRAEFIK_FLEETS", 100).div_ceil(5)).await;
}
