//! After a rollback, the revision that ECS has gone back to decides the rule.

use cloudmap_sd_tests::Stack;
use shared::settings::PlacementKind;
use simulator::Stage;

use super::{Deploy, SECOND, revision};
use crate::service_instance;

for_both_placements!(paused:
    the_circuit_breaker_brings_the_old_rule_back_while_the_failed_task_still_runs,
    a_rollback_by_a_new_deployment_brings_the_old_rule_back,
    a_sweep_with_a_clock_that_is_ahead_does_not_outrank_a_later_rollback,
);

/// A rolling deploy, whose first green task has brought its rule.
async fn rolling(placement: PlacementKind) -> Deploy {
    let stack = Stack::new(placement).await;
    stack.deploy_service(revision("blue"));
    let mut deploy = Deploy { stack, blue: Vec::new(), green: Vec::new() };
    deploy.blue = deploy.start(2);
    deploy.stack.drain().await;
    deploy.start_green().await;
    deploy.stop(&deploy.blue[1..]);
    deploy.stack.drain().await;
    assert_eq!(deploy.rule().await, "Host(`green`)");
    deploy
}

async fn the_circuit_breaker_brings_the_old_rule_back_while_the_failed_task_still_runs(
    placement: PlacementKind,
) {
    let mut deploy = rolling(placement).await;
    deploy.stack.aws.trip_circuit_breaker("shop", "api");
    deploy.blue.extend(deploy.start(1));
    deploy.stack.run_for(SECOND).await;
    assert_eq!(deploy.rule().await, "Host(`blue`)");
    assert_eq!(deploy.shares().await, [100, 100]);

    deploy.stop(&deploy.green);
    deploy.stack.drain().await;
    assert_eq!(deploy.rule().await, "Host(`blue`)");
    assert_eq!(service_instance(&deploy.stack), None);

    // The next try is the newest revision again.
    deploy.start_green().await;
    assert_eq!(deploy.rule().await, "Host(`green`)");
}

async fn a_rollback_by_a_new_deployment_brings_the_old_rule_back(placement: PlacementKind) {
    let deploy = rolling(placement).await;
    deploy.stack.deploy_service(revision("blue"));
    deploy.start(1);
    deploy.stack.run_for(SECOND).await;
    assert_eq!(deploy.rule().await, "Host(`blue`)");
}

async fn a_sweep_with_a_clock_that_is_ahead_does_not_outrank_a_later_rollback(
    placement: PlacementKind,
) {
    let deploy = Deploy::open(placement).await;
    let Stack { aws, variables, .. } = &deploy.stack;
    aws.advance("shop", "api", Stage::shift(50.0));
    let config = aws.sdk_config_with_clock_ahead("command", 120 * SECOND);
    let command = annotator::Annotator::new(&config, variables).expect("valid settings");
    command.sweep(annotator::SweepMode::Repair, |_| {}).await.expect("a sweep");
    assert_eq!(deploy.shares().await, [50, 50]);

    assert_eq!(deploy.advance(Stage::ROLLING_BACK).await, [100, 0]);
    deploy.stack.run_for(180 * SECOND).await;
    assert_eq!(deploy.shares().await, [100, 0]);
}
