//! What one team's labels can do to everybody's answers, and what a wrong URL does.

use std::time::Duration;

use cloudmap_sd_tests::Stack;
use model::WarningReason;
use serde_json::json;
use shared::settings::PlacementKind::{self, Catalog};
use shared::settings::Variable;
use simulator::{Simulator, TaskSpec};

use crate::{start_unheard, web};

for_both_placements!(paused: a_proxy_waits_for_the_essential_containers_behind_it);

async fn a_proxy_waits_for_the_essential_containers_behind_it(placement: PlacementKind) {
    for (essential, servers_at_first) in [(true, 0), (false, 1)] {
        let (stack, mut store) = (Stack::new(placement).await, web("store"));
        let check = json!({ "command": ["CMD", "true"] });
        let worker = json!({ "name": "worker", "essential": essential, "healthCheck": check });
        store["containerDefinitions"].as_array_mut().expect("a list").push(worker);
        let task = TaskSpec { healthy_after: Some(Duration::from_secs(20)), ..TaskSpec::default() };
        stack.run(store, task).await;
        stack.run_for(Duration::from_secs(10)).await;
        // A cold worker's sweep, which knows no definition, must not let it through either.
        Stack::deploy(stack.aws.clone(), placement, &[]).sweep().await;
        assert_eq!(stack.servers().await.len(), servers_at_first);
        stack.run_for(Duration::from_secs(30)).await;
        assert_eq!(stack.servers().await.len(), 1, "with no further event");
    }
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_can_never_match_is_refused_and_one_that_does_not_is_a_warning() {
    let stack = Stack::deploy(Simulator::default(), Catalog, &[(Variable::Clusters, "shop,bank")]);
    start_unheard(&stack, "api", 1);
    stack.sweep().await;
    for (parameters, phrase) in [
        ("cluster=%5B%22shop%22%5D", "no quotes or brackets"),
        ("service=shop/api", "its name alone"),
        ("namespace=a+b", "no spaces"),
        ("cluster=lab", "which the stack ignores"),
        ("supplier=api", "CLUSTER/SERVICE"),
    ] {
        let message = stack.get(&format!("/traefik?{parameters}")).await.refusal(400);
        assert!(message.contains(phrase), "{message}");
    }
    for parameters in [
        "cluster=bank",
        "cluster=shop&cluster=%5Bx%5D",
        "service=api&service=apl",
        "namespace=intrenal",
        "label=traefik.enable=True",
        "supplier=shop/api&supplier=shop/platform",
    ] {
        assert_eq!(stack.get(&format!("/traefik?{parameters}")).await.status, 200);
        let reasons = Vec::from_iter(stack.warnings(parameters).await.iter().map(|it| it.reason));
        assert_eq!(reasons, [WarningReason::UnmatchedParameter], "{parameters}");
    }
    assert_eq!(stack.warnings("cluster=shop&service=api&label=traefik.enable=true").await, []);
    let metrics = stack.get("/metrics?cluster=bank").await.text();
    assert!(metrics.contains("warnings{reason=\"unmatched_parameter\"} 1\n"), "{metrics}");
}
