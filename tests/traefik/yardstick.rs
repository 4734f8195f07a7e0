//! The yardstick of `docs/dev/testing.md`: when one team changes its labels, the other teams fare
//! no worse with us than with Traefik's ECS provider, and lose no guard.
//!
//! `TRAEFIK_FLEETS` is the count of fleets, and `TRAEFIK_FLEET_SEED` the first seed.

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::time::Duration;

use cloudmap_sd_tests::{App, Server, Stack, TOKEN, Traefik, definition, eventually, free_port};
use fastrand::Rng;
use futures::future::join_all;
use model::Labels;
use serde_json::json;
use shared::settings::{PlacementKind, Variable};
use simulator::{Endpoint, ServiceSpec, Simulator, TaskSpec};

use crate::proxy::setting;
use crate::teams::{Cluster, Mutation, Request, Router, TEAMS, requests};

/// The provider reads ECS once a second, so several sets of Traefiks share the waiting.
const MOST_BENCHES: u64 = 12;
/// A set is replaced after this many fleets, before their stopped tasks slow the simulator down.
const FLEETS_PER_BENCH: usize = 25;

/// What a client sees.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Seen {
    status: u16,
    team: Option<usize>,
    stamp: Option<String>,
}

impl Seen {
    fn is_refused_by_a_guard(&self) -> bool {
        [401, 403].contains(&self.status)
    }
}

/// One request, through the ECS provider, through us, and through us with `supplier=`.
#[derive(Debug)]
struct Answers {
    provider: Seen,
    ours: Seen,
    supplied: Seen,
}

/// A cluster behind three Traefiks.
struct Bench {
    stack: Stack,
    apps: Vec<App>,
    proxies: Vec<Traefik>,
    rounds: usize,
    marker: Option<String>,
    _servers: (Endpoint, Server),
}

impl Bench {
    async fn start(seeds: &[u64]) -> Self {
        let stack =
            Stack::deploy(Simulator::default(), PlacementKind::Catalog, &[(Variable::Shards, "1")]);
        stack.sweep().await;
        let (aws, discovery) = (stack.aws.listen().await.unwrap(), stack.serve().await);
        let url = format!("http://traefik:{TOKEN}@{}/traefik?version=3.7.1", discovery.address);
        let suppliers: String =
            seeds.iter().map(|it| format!("&supplier=shop/platform{it}")).collect();
        let provider = [
            "ecs.clusters=shop",
            "ecs.refreshSeconds=1",
            "ecs.exposedByDefault=false",
            "providersthrottleduration=10ms",
        ];
        let arguments = [
            provider.map(|it| format!("--providers.{it}")).to_vec(),
            Traefik::polling(&url),
            Traefik::polling(&format!("{url}{suppliers}")),
        ];
        let environment = aws.environment("traefik");
        let proxies = arguments.map(async |mut arguments| {
            arguments.push(format!("--entrypoints.internal.address=127.0.0.1:{}", free_port()));
            Traefik::start("3.7.1", &arguments, &environment).await
        });
        let apps = (0..TEAMS).map(async |team| App::start(&team.to_string()).await);
        let (apps, proxies) = (join_all(apps).await, join_all(proxies).await);
        Self { stack, apps, proxies, rounds: 0, marker: None, _servers: (aws, discovery) }
    }

    /// Each deployment is a second younger than the last.
    fn deploy(&self, service: &str, labels: &Labels, team: usize) -> String {
        let (aws, port) = (&self.stack.aws, self.apps[team].port());
        let mut definition = definition(service, "awsvpc", &json!(labels));
        definition["containerDefinitions"][0]["portMappings"] =
            json!([{ "containerPort": port, "hostPort": port }]);
        aws.skip(Duration::from_secs(1));
        aws.deploy(&ServiceSpec::new("shop", service, &aws.register_definition(definition)));
        aws.start_task(
            "shop",
            service,
            TaskSpec { ipv4: Some(Ipv4Addr::LOCALHOST), ..TaskSpec::default() },
        )
    }

    /// Waits until every Traefik serves a router that was deployed last, and then asks them all.
    async fn ask(&mut self, requests: &[Request]) -> Vec<Answers> {
        self.rounds += 1;
        self.marker.iter().for_each(|task| self.stack.aws.stop_task(task));
        self.stack.settle().await;
        let host = format!("marker{}", self.rounds);
        let labels = [
            ("enable", "true"),
            ("http.routers.marker.rule", &format!("Host(`{host}`)")),
            ("http.routers.marker.priority", "1000000"),
            ("http.routers.marker.service", "noop@internal"),
        ];
        let labels = labels.map(|(key, value)| (format!("traefik.{key}"), value.to_owned()));
        self.marker = Some(self.deploy("marker", &labels.into(), 0));
        self.stack.settle().await;
        for proxy in &self.proxies {
            let is_current = async || {
                let is_excused = || std::ptr::eq(proxy, &self.proxies[0]) && self.has_frozen();
                (proxy.request(&host, "/").await.status == 418 || is_excused())
                    .then_some(())
                    .ok_or(())
            };
            eventually("Traefik is current", is_current).await;
        }
        let mut answers = Vec::new();
        for request in requests {
            let (provider, ours, supplied) =
                tokio::join!(self.see(0, request), self.see(1, request), self.see(2, request));
            answers.push(Answers { provider, ours, supplied });
        }
        answers
    }

    /// Whether the provider's Traefik has panicked, as it does on a `basicAuth` with no user. It then
    /// never takes another configuration.
    fn has_frozen(&self) -> bool {
        self.proxies[0].process.output().contains("Error in Go routine")
    }

    async fn see(&self, proxy: usize, request: &Request) -> Seen {
        let answer = self.proxies[proxy].request(&request.host, request.path).await;
        Seen {
            status: answer.status,
            team: answer.text().split('"').nth(1).and_then(|name| name.parse().ok()),
            stamp: answer.headers.get("x-stamp").map(|it| it.to_str().unwrap().to_owned()),
        }
    }

    async fn run(&mut self, seed: u64, tally: &Tally) {
        let (mut rng, requests) = (Rng::with_seed(seed), requests());
        let cluster = Cluster::generate(&mut rng, &Vec::from_iter(self.apps.iter().map(App::port)));
        let mutation = cluster.mutate(&mut rng);
        let service = |team| match team == cluster.platform {
            true => format!("platform{seed}"),
            false => format!("team{team}-{seed}"),
        };
        let deploy = |(team, labels)| self.deploy(&service(team), labels, team);
        let mut tasks: Vec<_> = cluster.labels.iter().enumerate().map(deploy).collect();
        let before = self.ask(&requests).await;
        tasks.push(self.deploy(&service(mutation.team), &mutation.labels, mutation.team));
        self.stack.aws.stop_task(&tasks.swap_remove(mutation.team));
        let after = self.ask(&requests).await;
        // A service that is only scaled to zero would keep its guards' names from the next cluster.
        for team in 0..cluster.labels.len() {
            self.stack.aws.delete_service("shop", &service(team));
        }
        tasks.iter().for_each(|task| self.stack.aws.stop_task(task));

        let froze = self.has_frozen();
        tally.froze_the_provider.update(|it| it + u32::from(froze));
        for (request, (before, after)) in requests.iter().zip(before.iter().zip(&after)) {
            if let Err(clause) = judge(&cluster, &mutation, request, [before, after], froze, tally)
            {
                let old = &cluster.labels[mutation.team];
                panic!(
                    "seed {seed}: {clause}\n{request:?}\n{before:?}\n{after:?}\n{old:?}\n{mutation:?}"
                );
            }
        }
    }
}

/// How many requests each clause was put to.
#[derive(Debug, Default)]
struct Tally {
    served_alike: Cell<u32>,
    guarded: Cell<u32>,
    /// Of those, the ones that the provider now serves with no guard.
    guarded_only_by_us: Cell<u32>,
    with_supplier: Cell<u32>,
    closed_for_an_unreadable_guard: Cell<u32>,
    /// A count of fleets.
    froze_the_provider: Cell<u32>,
}

fn judge(
    cluster: &Cluster,
    mutation: &Mutation,
    request: &Request,
    [before, after]: [&Answers; 2],
    provider_froze: bool,
    tally: &Tally,
) -> Result<(), &'static str> {
    let check = |count: &Cell<u32>, holds: bool, clause| {
        count.update(|it| it + 1);
        if holds { Ok(()) } else { Err(clause) }
    };
    if before.ours != before.provider || before.supplied != before.provider {
        return Err("they differ before the mutation");
    }
    let Some(router) = cluster.router_of(request).filter(|it| it.team != mutation.team) else {
        return Ok(());
    };
    if mutation.is_of_a_middleware {
        check(&tally.with_supplier, after.supplied == before.supplied, "supplier= did not hold")?;
    }

    let outranks = |it: &Router| it.matches(request) && it.priority() >= router.priority();
    let takes_by_right = after.provider.team == Some(mutation.team)
        || mutation.router.as_ref().is_some_and(outranks);
    let mut own = cluster.routers.iter().filter(|it| it.team == mutation.team);
    let closes_own_host =
        after.ours.status == 503 && own.any(|it| it.host.is_some() && it.matches(request));
    // A supplier may take the teeth out of its own guard, and then the provider's answer counts.
    let is_disarmed = mutation.team == cluster.platform
        && after.provider.team == Some(router.team)
        && after.ours == after.provider
        && mutation.labels.iter().any(|(key, value)| key.contains(".chain.") && value.is_empty());
    if takes_by_right || closes_own_host || is_disarmed {
        return Ok(());
    }

    // The provider discards `users[0]`, and its guard then lets nobody in, whatever the password.
    let admits_nobody = mutation.team == cluster.platform
        && after.provider.status == 401
        && mutation.labels.keys().any(|key| key.ends_with("auth.users[0]"));
    if after.provider == before.provider && !provider_froze && !admits_nobody {
        // The one exception: it looks just like a typo in a guard that these routes rely on.
        if mutation.is_unreadable_guard && after.ours.status == 503 {
            tally.closed_for_an_unreadable_guard.update(|it| it + 1);
            return Ok(());
        }
        check(&tally.served_alike, after.ours == after.provider, "the provider still serves it")?;
    }
    if before.ours.is_refused_by_a_guard() {
        tally.guarded_only_by_us.update(|it| it + u32::from(after.provider.status == 200));
        let holds = |it: &Seen| it.is_refused_by_a_guard() || it.status == 503;
        check(&tally.guarded, holds(&after.ours) && holds(&after.supplied), "it lost its guard")?;
    }
    Ok(())
}

#[tokio::test]
async fn one_teams_labels_cost_no_other_its_traffic_or_its_guards() {
    let (first, fleets) = (setting("TRAEFIK_FLEET_SEED", 0), setting("TRAEFIK_FLEETS", 48));
    let (tally, benches) = (Tally::default(), fleets.div_ceil(16).min(MOST_BENCHES));
    let work = async |bench: u64| {
        let seeds: Vec<_> =
            (first..first + fleets).filter(|seed| seed % benches == bench).collect();
        for seeds in seeds.chunks(FLEETS_PER_BENCH) {
            let mut bench = Bench::start(seeds).await;
            for seed in seeds {
                bench.run(*seed, &tally).await;
                if bench.has_frozen() {
                    bench = Bench::start(seeds).await;
                }
            }
        }
    };
    join_all((0..benches).map(work)).await;
    println!("{fleets} fleets: {tally:?}");
    let counts = [&tally.served_alike, &tally.guarded_only_by_us, &tally.with_supplier];
    assert!(fleets < 48 || counts.iter().all(|it| it.get() > 0), "every clause must be reached");
}
