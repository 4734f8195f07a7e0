//! What a warm function remembers must never show in an answer.

use cloudmap_sd_tests::{NAMESPACE, Stack, TOKEN};
use discovery::Discovery;
use fastrand::Rng;
use shared::settings::PlacementKind;
use simulator::{Attributes, TaskSpec};

use crate::{CATALOG, web};

for_both_placements!(paused: a_warm_function_answers_as_a_cold_one_after_any_change);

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

        let config = aws.sdk_config("discovery");
        for (url, encoding) in URLS.map(|url| (url, ["gzip", "identity"][random.usize(..2)])) {
            let request = http::Request::get(url)
                .header("authorization", format!("Bearer {TOKEN}"))
                .header("accept-encoding", encoding)
                .body(())
                .expect("a request");
            let cold = Discovery::new(&config, &stack.variables).expect("valid settings");
            let [warm, cold] =
                [stack.discovery.handle(&request).await, cold.handle(&request).await]
                    .map(|it| (it.status(), it.headers().clone(), it.into_body()));
            assert_eq!(warm, cold, "{url} in round {round}");
        }
    }
}

#[tokio::test]
async fn the_annotator_can_run_on_any_thread() {
    let annotator = Stack::new(shared::settings::PlacementKind::Catalog).await.annotator;
    let run = tokio::spawn(async move {
        let swept = annotator.sweep(annotator::SweepMode::Repair, |_| {}).await;
        let payload = serde_json::json!({ "Records": [] });
        swept.and(annotator.handle(payload, std::time::Duration::from_secs(60)).await.response)
    });
    assert!(run.await.expect("no panic").is_ok());
}
