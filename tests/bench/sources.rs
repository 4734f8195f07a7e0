//! Five sources beside one with as many tasks, and the most targets that one answer holds.

use cloudmap_sd_tests::Stack;
use serde_json::Value;
use shared::settings::PlacementKind::Catalog;
use simulator::{Conditions, Simulator};

use crate::fleet::{real_time, start_tasks, virtual_time};
use crate::function::{PROMETHEUS, request, start_uncached, time};
use crate::table::{Table, median, ms};

const ACCOUNTS: [&str; 10] = [
    "200000000000",
    "200000000001",
    "200000000002",
    "200000000003",
    "200000000004",
    "200000000005",
    "200000000006",
    "200000000007",
    "200000000008",
    "200000000009",
];
const ROUNDS: usize = 31;

/// A stack with no task of its own, and `count` sources of `tasks` each.
fn hub(count: usize, tasks: usize) -> Stack {
    let conditions = || Conditions { namespace_quota: 20_000, ..Conditions::default() };
    let (hub, accounts) = virtual_time().block_on(async {
        let mut hub = Stack::deploy(Simulator::new(conditions(), 1), Catalog, &[]);
        hub.sweep().await;
        let (mut accounts, mut entries) = (vec![hub.aws.clone()], Vec::new());
        for (index, account) in ACCOUNTS.into_iter().take(count).enumerate() {
            let (source, entry) = hub.add_source(account, "eu-west-1");
            start_tasks(&source.aws, index * tasks..(index + 1) * tasks);
            source.sweep().await;
            source.settle().await;
            accounts.push(source.aws);
            entries.push(entry);
        }
        hub.set_sources(&entries.join(","));
        hub.variables.set(shared::settings::Variable::Token, "token");
        (hub, Vec::from_iter(accounts.into_iter().map(|aws| (aws.elapsed(), aws))))
    });
    for (elapsed, aws) in accounts {
        aws.skip(elapsed);
        aws.set_conditions(|it| *it = Conditions::assumed());
    }
    hub
}

pub fn measure(table: &mut Table) {
    let hubs = [hub(1, 2000), hub(5, 400)];
    real_time().block_on(async {
        let mut functions = Vec::new();
        for hub in &hubs {
            let endpoint = hub.aws.listen().await.expect("a port");
            functions.push((start_uncached(hub, &endpoint, "discovery").await, endpoint));
        }
        for route in ["/prometheus", "/traefik"] {
            let mut times = [Vec::new(), Vec::new()];
            for _ in 0..ROUNDS {
                for ((function, _), times) in functions.iter().zip(&mut times) {
                    times.push(time(function, &request(route)).await.wall);
                }
            }
            let [one, five] = times.map(median);
            let ratio = five.div_duration_f64(one);
            table.target(
                &format!("Warm `{route}`, five sources of 400 tasks against one of 2,000"),
                &format!("{} against {}, {ratio:.2} times", ms(five), ms(one)),
                "at most 1.3 times",
                ratio <= 1.3,
            );
        }
    });

    let hub = hub(10, 2000);
    real_time().block_on(async {
        let endpoint = hub.aws.listen().await.expect("a port");
        let function = start_uncached(&hub, &endpoint, "discovery").await;
        let answer = function.invoke(&request(PROMETHEUS)).await.expect("an answer");
        let groups = serde_json::from_str::<Vec<Value>>(answer["body"].as_str().expect("a body"));
        let targets = groups.map_or(0, |it| it.len());
        table.target(
            "Targets in one answer with the documented `labels=` and `meta=none`",
            &format!("{targets} in {:.1} MB", answer.to_string().len() as f64 / 1e6),
            "20,000",
            targets == 20_000,
        );
    });
}
