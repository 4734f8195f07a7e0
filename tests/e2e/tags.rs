//! Tags as target labels, and as labels of our own metrics.

use cloudmap_sd_tests::Stack;
use serde_json::{Value, json};
use shared::settings::PlacementKind::{self, Catalog};
use shared::settings::Variable;
use simulator::{Aim, Interference, Outage, Simulator, Stage, TaskSpec};

use crate::{SECOND, web};

for_both_placements!(paused: a_tasks_tag_wins_over_its_services_and_a_sweep_brings_changes);

async fn stack_with_tags(placement: PlacementKind) -> Stack {
    let prefixes = [(Variable::TagPrefixes, "team,cost,job,service,_,deployment")];
    let stack = Stack::deploy(Simulator::default(), placement, &prefixes);
    stack.sweep().await;
    stack.aws.tag_service("shop", "api", "team", "shop");
    stack
}

async fn labels(stack: &Stack, parameters: &str) -> Value {
    stack.get(&format!("/prometheus?{parameters}")).await.json()[0]["labels"].take()
}

async fn a_tasks_tag_wins_over_its_services_and_a_sweep_brings_changes(placement: PlacementKind) {
    let stack = stack_with_tags(placement).await;
    stack.aws.tag_service("shop", "api", "cost-centre", "7");
    stack.aws.tag_service("shop", "api", "password", "hunter2");
    let task = stack.run(web("api"), TaskSpec::default()).await;
    stack.drain().await;
    let plain = "labels=tag.team,tag.cost-centre,tag.costly&meta=none";
    assert_eq!(labels(&stack, plain).await, json!({ "team": "shop", "cost_centre": "7" }));
    let meta = labels(&stack, "").await;
    assert_eq!(meta["__meta_ecs_tag_service_team"], "shop");
    assert!(!meta.to_string().contains("hunter2"));

    stack.aws.tag_task(&task, "team", "search");
    stack.aws.tag_service("shop", "api", "cost-centre", "8");
    stack.sweep().await;
    let changed = json!({ "team": "search", "cost_centre": "8" });
    assert_eq!(labels(&stack, plain).await, changed);

    // A cold worker that cannot read the service keeps its tags.
    let denied = Interference::Fail("AccessDeniedException");
    stack.aws.add_outage(Outage::new("ecs:DescribeServices", Aim::Operation, denied));
    let prefixes = stack.variables.get(Variable::TagPrefixes).expect("prefixes");
    let cold = Stack::deploy(stack.aws.clone(), placement, &[(Variable::TagPrefixes, prefixes)]);
    assert_eq!(cold.sweep().await.summary.failed, 0);
    cold.drain().await;
    assert_eq!(labels(&stack, plain).await, changed);
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_gives_a_reserved_or_second_label_is_a_400() {
    let stack = stack_with_tags(Catalog).await;
    for (url, phrase) in [
        ("/prometheus?labels=tag.job", "reserved label job"),
        ("/prometheus?labels=tag.__address__", "reserved label __address__"),
        ("/prometheus?labels=service,tag.service", "a second time"),
        ("/prometheus?labels=tag.cost-a,tag.cost.a", "a second time"),
        ("/prometheus?labels=tag.", "write tag.KEY"),
        ("/prometheus?labels=tag.owner", "CLOUDMAP_SD_TAG_PREFIXES"),
        ("/metrics?labels=tag.deployment", "our metrics have already"),
        ("/metrics?labels=zone", "only tags"),
    ] {
        let message = stack.get(url).await.refusal(400);
        assert!(message.contains(phrase), "{url}: {message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_canarys_weights_and_a_service_that_is_down_carry_the_team() {
    let stack = stack_with_tags(Catalog).await;
    stack.aws.set_strategy("shop", "api", "CANARY");
    let blue = stack.run(web("api"), TaskSpec::default()).await;
    let green = stack.run(web("api"), TaskSpec::default()).await;
    stack.aws.advance("shop", "api", Stage::shift(10.0));
    stack.run_for(10 * SECOND).await;
    let series = async |name: &str| {
        let metrics = stack.get("/metrics?labels=tag.team").await.text();
        Vec::from_iter(metrics.lines().filter(|it| it.starts_with(name)).map(str::to_owned))
    };

    let weights = series("cloudmap_sd_deployment_weight").await;
    let document = stack.get("/traefik").await.json();
    let parts = document["http"]["services"]["api"]["weighted"]["services"].as_array().unwrap();
    for (definition, weight, share) in [("api:1", 9, "0.9"), ("api:2", 1, "0.1")] {
        let name =
            parts.iter().find(|it| it["weight"] == weight).unwrap()["name"].as_str().unwrap();
        let end = format!(r#"traefik_service="{name}@http",team="shop"}} {share}"#);
        assert!(
            weights.iter().any(|it| it.contains(definition) && it.ends_with(&end)),
            "{weights:?}"
        );
    }

    stack.aws.set_desired_count("shop", "api", 1);
    [blue, green].iter().for_each(|task| stack.aws.stop_task(task));
    stack.run_for(10 * SECOND).await;
    let closed = series("cloudmap_sd_service_closed_routers").await;
    assert!(closed[0].ends_with(r#"service="api",team="shop"} 1"#), "{closed:?}");
}
