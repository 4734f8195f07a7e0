//! A label that does not reach Cloud Map may be a guard, so what needs it answers 503.

use cloudmap_sd_tests::Stack;
use model::Reason;
use serde_json::{Value, json};
use shared::settings::PlacementKind;
use simulator::TaskSpec;

use crate::{CATALOG, addresses, noise, web};

for_both_placements!(paused:
    a_misspelt_prefix_closes_the_routers_and_its_value_is_not_copied,
    a_prefix_that_is_another_on_purpose_changes_nothing,
    a_label_that_is_too_large_closes_only_the_routers_that_need_it,
);

/// Runs `api`, whose router `admin` is beside its usual one, with these further labels.
async fn run_with(placement: PlacementKind, labels: &[(&str, &str)]) -> (Stack, String) {
    let mut definition = web("api");
    let all = &mut definition["containerDefinitions"][0]["dockerLabels"];
    all["traefik.http.routers.admin.rule"] = json!("Host(`admin.example`)");
    for (key, value) in labels {
        all[*key] = json!(value);
    }
    let stack = Stack::new(placement).await;
    let task = stack.run(definition, TaskSpec::default()).await;
    (stack, task)
}

/// Whether the routers `admin` and `api` have a server. Both must be in the answer.
async fn are_open(stack: &Stack) -> [bool; 2] {
    let http: Value = stack.get("/traefik").await.json()["http"].take();
    ["admin", "api"].map(|router| {
        let service = http["routers"][router]["service"].as_str().expect("the router");
        http["services"][service]["loadBalancer"]["servers"][0].is_object()
    })
}

async fn assert_problem(stack: &Stack, reason: Reason, key: &str) {
    let problems = stack.problems().await;
    let names_it = problems.iter().any(|it| it.reason == reason && it.message.contains(key));
    assert!(names_it, "{problems:?}");
}

async fn a_misspelt_prefix_closes_the_routers_and_its_value_is_not_copied(
    placement: PlacementKind,
) {
    for prefix in ["treafik", "traefic", "trafik", "Taefik"] {
        let key = format!("{prefix}.http.routers.admin.middlewares");
        let (stack, _) = run_with(placement, &[(&key, "hunter2")]).await;
        assert_eq!(are_open(&stack).await, [false, false], "{prefix}");
        assert_problem(&stack, Reason::UnknownLabel, &key).await;
        let snapshot = stack.annotator.store().snapshot().await.expect("a read");
        assert!(!format!("{:?}", snapshot.records).contains("hunter2"));
    }
}

async fn a_prefix_that_is_another_on_purpose_changes_nothing(placement: PlacementKind) {
    for prefix in ["traefik2", "_traefik", "caddy"] {
        let key = format!("{prefix}.http.routers.admin.middlewares");
        let (stack, _) = run_with(placement, &[(&key, "ip")]).await;
        assert_eq!((are_open(&stack).await, stack.problems().await), ([true, true], vec![]));
    }
}

async fn a_label_that_is_too_large_closes_only_the_routers_that_need_it(placement: PlacementKind) {
    let hashes = noise(70 * 100).into_bytes();
    let users = hashes.chunks(100).enumerate();
    let users = users.map(|(n, hash)| format!("user{n}:$2y$05${}", String::from_utf8_lossy(hash)));
    let mut random = fastrand::Rng::with_seed(1);
    let ranges = (0..900).map(|_| format!("{}/32", std::net::Ipv4Addr::from(random.u32(..))));
    for (field, values) in [
        ("basicauth.users", Vec::from_iter(users)),
        ("ipallowlist.sourcerange", Vec::from_iter(ranges)),
    ] {
        let key = format!("traefik.http.middlewares.guard.{field}");
        let labels =
            [(&*key, &*values.join(",")), ("traefik.http.routers.admin.middlewares", "guard")];
        let (stack, task) = run_with(placement, &labels).await;
        assert_eq!(are_open(&stack).await, [false, true], "{field}");
        assert_eq!(stack.targets().await, addresses(&stack, &[&task]));
        assert_problem(&stack, Reason::LabelsTooLarge, &key).await;

        stack.drain().await;
        let before = stack.aws.instances(CATALOG).len();
        assert_eq!(
            (stack.sweep().await.changes, stack.aws.instances(CATALOG).len()),
            (vec![], before)
        );
    }
}
