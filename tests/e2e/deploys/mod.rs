//! Traefik's traffic follows ECS's: blue/green, linear and canary deploys, task sets, and health.

mod doubts;
mod health;
mod layouts;

mod requeues;
mod rollbacks;
mod shares;
mod weights;

use std::collections::BTreeMap;

use cloudmap_sd_tests::{Stack, definition};
use model::WarningReason;
use serde_json::{Value, json};
use shared::settings::PlacementKind;
use simulator::{Stage, TaskSpec};

use crate::SECOND;
use crate::addresses;

/// The service `api`, with three blue tasks and one green.
struct Deploy {
    stack: Stack,
    blue: Vec<String>,
    green: Vec<String>,
}

/// A revision of `api` whose rule has `host`.
fn revision(host: &str) -> Value {
    let labels = json!({
        "prometheus.io/port": "8080",
        "traefik.enable": "true",
        "traefik.http.routers.api.rule": format!("Host(`{host}`)"),
        "traefik.http.services.api.loadbalancer.server.port": "8080",
    });
    definition("api", "awsvpc", &labels)
}

impl Deploy {
    /// Only blue runs.
    async fn before(placement: PlacementKind) -> Self {
        let stack = Stack::new(placement).await;
        stack.aws.set_strategy("shop", "api", "CANARY");
        stack.deploy_service(revision("blue"));
        let mut deploy = Self { stack, blue: Vec::new(), green: Vec::new() };
        deploy.blue = deploy.start(3);
        deploy.stack.drain().await;
        deploy
    }

    /// Green is ready, and has no traffic yet.
    async fn open(placement: PlacementKind) -> Self {
        let mut deploy = Self::before(placement).await;
        deploy.start_green().await;
        deploy
    }

    async fn start_green(&mut self) {
        self.stack.deploy_service(revision("green"));
        self.green = self.start(1);
        self.stack.run_for(10 * SECOND).await;
    }

    fn start(&self, count: usize) -> Vec<String> {
        (0..count).map(|_| self.stack.aws.start_task("shop", "api", TaskSpec::default())).collect()
    }

    fn stop(&self, tasks: &[String]) {
        tasks.iter().for_each(|task| self.stack.aws.stop_task(task));
    }

    /// Moves ECS on, and waits for as long as a shift may take to arrive.
    async fn advance(&self, stage: Stage) -> [u16; 2] {
        self.stack.aws.advance("shop", "api", stage);
        self.stack.run_for(10 * SECOND).await;
        self.shares().await
    }

    async fn shares(&self) -> [u16; 2] {
        self.shares_in("/traefik").await
    }

    /// The percentages of blue and green. Each side's live tasks must all have the same.
    async fn shares_in(&self, url: &str) -> [u16; 2] {
        let served: BTreeMap<_, _> = self.stack.get(url).await.shares();
        [&self.blue, &self.green].map(|tasks| {
            let live = Vec::from_iter(tasks.iter().filter(|it| self.stack.aws.task(it).live));
            let addresses = addresses(&self.stack, &live);
            let shares =
                Vec::from_iter(addresses.iter().map(|it| served.get(it).map_or(0, |it| *it)));
            assert!(shares.windows(2).all(|it| it[0] == it[1]), "{addresses:?} in {served:?}");
            shares.first().copied().unwrap_or_default()
        })
    }

    async fn rule(&self) -> Value {
        self.stack.get("/traefik").await.json()["http"]["routers"]["api"]["rule"].take()
    }

    /// The one warning has `reason`, and says `phrase`.
    async fn assert_warning(&self, reason: WarningReason, phrase: &str) {
        let warnings = self.stack.warnings("").await;
        assert!(
            matches!(&warnings[..], [it] if it.reason == reason && it.message.contains(phrase)),
            "{phrase:?} in {warnings:#?}"
        );
    }
}
