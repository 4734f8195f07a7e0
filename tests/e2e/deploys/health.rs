//! A replacement's launch is the cue for a loss of health, which sends no event.

use cloudmap_sd_tests::Stack;
use shared::settings::PlacementKind;
use simulator::TaskSpec;

use super::SECOND;
use crate::{addresses, web, with_health_check};

for_both_placements!(paused:
    an_unhealthy_task_leaves_when_its_replacement_is_launched,
    a_launch_costs_no_ecs_call_without_health_checks,
);

/// Two tasks that run, in an account where the next one takes a minute to start.
async fn steady(placement: PlacementKind, definition: serde_json::Value) -> (Stack, [String; 2]) {
    let stack = Stack::new(placement).await;
    stack.deploy_service(definition);
    let tasks = [(); 2].map(|()| stack.aws.start_task("shop", "api", TaskSpec::default()));
    stack.drain().await;
    stack.aws.set_conditions(|it| it.start_up = 60_000..=60_000);
    stack.aws.take_calls();
    (stack, tasks)
}

async fn an_unhealthy_task_leaves_when_its_replacement_is_launched(placement: PlacementKind) {
    let (stack, [sick, well]) = steady(placement, with_health_check(web("api"))).await;
    stack.aws.set_health(&sick, false);
    stack.run_for(20 * SECOND).await;
    assert_eq!(stack.servers().await.len(), 2);
    stack.aws.start_task("shop", "api", TaskSpec::default());
    stack.run_for(SECOND).await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&well]));
    assert_eq!(stack.aws.calls().count("annotator", "ecs:"), 1);
}

async fn a_launch_costs_no_ecs_call_without_health_checks(placement: PlacementKind) {
    let (stack, _) = steady(placement, web("api")).await;
    stack.aws.start_task("shop", "api", TaskSpec::default());
    stack.run_for(50 * SECOND).await;
    let calls = stack.aws.calls();
    assert!(calls.count("annotator", "servicediscovery:DiscoverInstances") > 0, "{calls:?}");
    assert_eq!(calls.count("annotator", "ecs:"), 0, "{calls:?}");
}
