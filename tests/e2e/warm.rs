//! What a warm function remembers must never show in an answer.

use std::collections::BTreeSet;
use std::time::Duration;

use cloudmap_sd_tests::{NAMESPACE, Stack, TOKEN, definition};
use discovery::Discovery;
use fastrand::Rng;
use serde_json::{Value, json};
use shared::settings::PlacementKind;
use simulator::{Attributes, TaskSpec};

use crate::{CATALOG, web, with_health_check};

for_both_placements!(paused: a_warm_function_answers_as_a_cold_one_after_any_change);

const SERVICES: [&str; 3] = ["api", "shop", "blog"];
const URLS: [&str; 7] = [
    "/prometheus",
    "/prometheus?shard=0/2",
    "/prometheus?service=api",
    "/traefik",
    "/traefik?service=api",
    "/status",
    "/metrics",
];

/// One of the changes that a careless comparison would miss.
fn change(random: &mut Rng, mut attributes: Attributes) -> Option<Attributes> {
    let mut any_key = || random.choice(attributes.keys()).expect("an attribute").clone();
    let (one, other) = (any_key(), any_key());
    let (value, other_value) = (attributes[&one].clone(), attributes[&other].clone());
    match random.u8(..6) {
        0 => return None,
        1 => drop(attributes.remove(&one)),
        2 => attributes.extend([(one, other_value), (other, value)]),
        3 => attributes.values_mut().for_each(|it| *it = it.replace("8080", "8081")),
        4 => attributes.values_mut().for_each(|it| *it = it.replace(".example", ".exampel")),
        _ => {}
    }
    Some(attributes)
}

async fn a_warm_function_answers_as_a_cold_one_after_any_change(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    for service in ["api", "api", "shop"] {
        stack.run(web(service), TaskSpec::default()).await;
    }
    let aws = &stack.aws;
    let instances: Vec<_> = [CATALOG, NAMESPACE]
        .into_iter()
        .flat_map(|namespace| aws.instances(namespace).into_iter().map(move |it| (namespace, it)))
        .filter(|(_, (_, instance))| instance.attributes.contains_key("CLOUDMAP_SD_FORMAT"))
        .collect();
    assert_eq!(instances.len(), 4, "three records and the marker");

    let mut random = Rng::with_seed(1);
    for round in 0..40 {
        let (namespace, ((service, id), _)) = random.choice(&instances).expect("an instance");
        // Now and then another instance's attributes, so that the id alone differs.
        let own = instances.iter().find(|(_, ((_, it), _))| it == id && round % 4 > 0);
        let (_, (_, source)) = own.or_else(|| random.choice(&instances)).expect("an instance");
        aws.put_instance(namespace, service, id, change(&mut random, source.attributes.clone()));
        assert_answers_as_if_cold(&stack, &mut random, &format!("round {round}")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn incremental_answers_equal_fresh_ones_over_seeded_histories() {
    for seed in 0..4 {
        let (stack, mut random) = (Stack::new(PlacementKind::Catalog).await, Rng::with_seed(seed));
        let (mut tasks, mut tables) = (Vec::<String>::new(), BTreeSet::new());
        for service in SERVICES {
            stack.deploy_service(revision(&mut random, service));
        }
        for step in 0..40 {
            let service = SERVICES[random.usize(..SERVICES.len())];
            let task = (!tasks.is_empty()).then(|| random.usize(..tasks.len()));
            match (random.u8(..7), task) {
                (0, _) => drop(stack.deploy_service(revision(&mut random, service))),
                (1, Some(task)) => stack.aws.stop_task(&tasks.swap_remove(task)),
                (2 | 3, Some(task)) => {
                    stack.aws.set_health(&tasks[task], random.bool());
                    stack.sweep().await;
                }
                _ => tasks.push(stack.aws.start_task("shop", service, TaskSpec::default())),
            }
            stack.run_for(Duration::from_secs(1)).await;
            assert_answers_as_if_cold(&stack, &mut random, &format!("seed {seed}, step {step}"))
                .await;
            tables.insert(stack.get("/traefik").await.body);
        }
        assert!(tables.len() > 5, "the history of seed {seed} hardly changes the answer");
    }
}

/// Labels whose names other services want too, so that one's change decides another's claim.
fn revision(random: &mut Rng, family: &str) -> Value {
    let mut name = || ["shared", family][random.usize(..2)];
    let (router, service, guard, host) = (name(), name(), name(), name());
    let mut labels = json!({
        "prometheus.io/port": "8080",
        "prometheus.io/path": format!("/metrics-{}", random.u8(..3)),
        "traefik.enable": "true",
        format!("traefik.http.routers.{router}.rule"): format!("Host(`{host}.example`)"),
        format!("traefik.http.routers.{router}.middlewares"): guard,
        format!("traefik.http.services.{service}.loadbalancer.server.port"): "8080",
    });
    if random.u8(..4) > 0 {
        labels[format!("traefik.http.middlewares.{guard}.retry.attempts")] =
            json!(["2", "3", "many"][random.usize(..3)]);
    }
    let revision = definition(family, "awsvpc", &labels);
    if random.u8(..3) == 0 { with_health_check(revision) } else { revision }
}

async fn assert_answers_as_if_cold(stack: &Stack, random: &mut Rng, moment: &str) {
    let config = stack.aws.sdk_config("discovery");
    for (url, encoding) in URLS.map(|url| (url, ["gzip", "identity"][random.usize(..2)])) {
        let request = http::Request::get(url)
            .header("authorization", format!("Bearer {TOKEN}"))
            .header("accept-encoding", encoding)
            .body(())
            .expect("a request");
        let cold = Discovery::new(&config, &stack.variables).expect("valid settings");
        let [warm, cold] = [stack.discovery.handle(&request).await, cold.handle(&request).await]
            .map(|it| (it.status(), it.headers().clone(), it.into_body()));
        assert_eq!(warm, cold, "{url} in {moment}");
    }
}

#[tokio::test]
async fn the_annotator_can_run_on_any_thread() {
    let annotator = Stack::new(PlacementKind::Catalog).await.annotator;
    let run = tokio::spawn(async move {
        let swept = annotator.sweep(annotator::SweepMode::Repair, |_| {}).await;
        let payload = json!({ "Records": [] });
        swept.and(annotator.handle(payload, Duration::from_secs(60)).await.response)
    });
    assert!(run.await.expect("no panic").is_ok());
}
