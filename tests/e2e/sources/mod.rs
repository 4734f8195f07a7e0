//! Several accounts and Regions behind one URL.

mod failing;
mod labels;
mod routing;

use cloudmap_sd_tests::Stack;
use shared::settings::PlacementKind::Catalog;
use simulator::{ACCOUNT, TaskSpec};

use crate::web;

const PAYMENTS: &str = "222222222222";
const LAB: &str = "333333333333";
const EUROPE: &str = "eu-west-1";

/// Three accounts in two Regions, after their first sweeps. `hub` reads the other two.
struct Company {
    hub: Stack,
    payments: Stack,
    lab: Stack,
    /// Those of `payments` and `lab`.
    entries: [String; 2],
}

impl Company {
    async fn new() -> Self {
        let mut hub = Stack::new(Catalog).await;
        let (payments, first) = hub.add_source(PAYMENTS, simulator::REGION);
        let (lab, second) = hub.add_source(LAB, EUROPE);
        payments.sweep().await;
        lab.sweep().await;
        let entries = [first, format!("{second};optional")];
        hub.set_sources(&entries.join(","));
        Self { hub, payments, lab, entries }
    }

    /// With one task in each account: 127.0.0.1 in `hub`, and so on.
    async fn with_a_task_each() -> Self {
        let company = Self::new().await;
        for ((name, _, stack), last) in company.stacks().into_iter().zip(1..) {
            stack.run(web(name), at(last)).await;
        }
        company
    }

    fn stacks(&self) -> [(&'static str, &'static str, &Stack); 3] {
        [
            ("hub", ACCOUNT, &self.hub),
            ("payments", PAYMENTS, &self.payments),
            ("lab", LAB, &self.lab),
        ]
    }

    /// The last bytes of the addresses that both routes give.
    async fn served(&self, parameters: &str) -> Vec<u8> {
        let targets = self.hub.get(&format!("/prometheus?{parameters}")).await.targets();
        assert_eq!(self.hub.get(&format!("/traefik?{parameters}")).await.servers(), targets);
        let last = |it: &String| it.split(['.', ':']).nth(3)?.parse().ok();
        targets.iter().map(|it| last(it).expect("an address")).collect()
    }

    /// The sentence in the 503 that both routes give.
    async fn refusal(&self, parameters: &str) -> String {
        self.hub.get(&format!("/prometheus?{parameters}")).await.refusal(503);
        self.hub.get(&format!("/traefik?{parameters}")).await.refusal(503)
    }
}

fn at(last: u8) -> TaskSpec {
    TaskSpec { ipv4: Some([127, 0, 0, last].into()), ..TaskSpec::default() }
}
