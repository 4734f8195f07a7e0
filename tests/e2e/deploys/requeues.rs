//! The chain of requeues that follows an open deployment, and the service's record of its weights.

use cloudmap_sd_tests::{SWEEP, Stack};
use shared::settings::PlacementKind;
use simulator::{Stage, TaskSpec};

use super::{Deploy, SECOND};
use crate::{CATALOG, service_instance, web};

for_both_placements!(paused:
    a_rolling_deploy_makes_no_further_call,
    one_chain_watches_a_service_whatever_its_size_and_ends_with_the_deploy,
    a_sweep_restarts_a_lost_chain,
    the_weights_outlive_each_task,
    green_waits_while_the_services_record_is_missing_and_a_sweep_brings_it_back,
);

async fn a_rolling_deploy_makes_no_further_call(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    for _ in 0..2 {
        stack.run(web("api"), TaskSpec::default()).await;
    }
    stack.sweep().await;
    stack.drain().await;
    assert_eq!(stack.servers().await.len(), 2);
    let calls = ["ecs:DescribeServiceDeployments", "ecs:ListServiceDeployments"];
    assert_eq!(calls.map(|call| stack.aws.calls().count("", call)), [0, 0]);
}

async fn one_chain_watches_a_service_whatever_its_size_and_ends_with_the_deploy(
    placement: PlacementKind,
) {
    for end in [Stage::SUCCESSFUL, Stage::ROLLED_BACK, Stage { status: "STOPPED", ..Stage::BAKE }] {
        let mut deploy = Deploy::open(placement).await;
        let aws = deploy.stack.aws.clone();
        deploy.green.extend(deploy.start(30));
        aws.send_message(SWEEP);
        deploy.stack.run_for(180 * SECOND).await;
        aws.take_calls();
        deploy.stack.run_for(60 * SECOND).await;
        let calls = aws.take_calls();
        // Two calls every 5 s.
        assert!((22..=26).contains(&calls.count("annotator", "ecs:")), "{calls:?}");
        assert_eq!(calls.count("annotator", "servicediscovery:RegisterInstance"), 0);

        // A shift is written to the service's record alone.
        assert_eq!(deploy.advance(Stage::shift(20.0)).await, [80, 20]);
        assert_eq!(aws.calls().count("annotator", "servicediscovery:RegisterInstance"), 1);

        deploy.advance(end).await;
        deploy.stack.run_for(240 * SECOND).await;
        assert_eq!(aws.queued(), Vec::<String>::new(), "{end:?}");
        assert_eq!(deploy.stack.sweep().await.changes.len(), 0, "{end:?}");
    }
}

async fn a_sweep_restarts_a_lost_chain(placement: PlacementKind) {
    let deploy = Deploy::open(placement).await;
    deploy.stack.aws.purge_queue();
    deploy.stack.run_for(60 * SECOND).await;
    assert_eq!(deploy.advance(Stage::shift(10.0)).await, [100, 0]);
    deploy.stack.aws.send_message(SWEEP);
    deploy.stack.run_for(10 * SECOND).await;
    assert_eq!(deploy.shares().await, [90, 10]);
    assert_eq!(deploy.advance(Stage::BAKE).await, [0, 100]);
}

async fn the_weights_outlive_each_task(placement: PlacementKind) {
    let mut deploy = Deploy::open(placement).await;
    deploy.green.extend(deploy.start(2));
    deploy.stack.run_for(120 * SECOND).await;
    deploy.advance(Stage::shift(40.0)).await;
    // No requeue is left to repair them.
    deploy.stack.aws.purge_queue();
    for (blue, green) in deploy.blue.iter().zip(&deploy.green).take(2) {
        deploy.stop(&[blue.clone(), green.clone()]);
        deploy.stack.settle().await;
        assert_eq!(deploy.shares().await, [60, 40]);
    }
}

async fn green_waits_while_the_services_record_is_missing_and_a_sweep_brings_it_back(
    placement: PlacementKind,
) {
    let deploy = Deploy::open(placement).await;
    let aws = &deploy.stack.aws;
    deploy.advance(Stage::shift(10.0)).await;
    aws.purge_queue();
    let (shard, id) = service_instance(&deploy.stack).expect("the service's record");
    aws.put_instance(CATALOG, &shard, &id, None);
    deploy.stack.run_for(90 * SECOND).await;
    assert_eq!(deploy.shares().await, [100, 0]);
    deploy.stack.sweep().await;
    deploy.stack.settle().await;
    assert_eq!(deploy.shares().await, [90, 10]);
}
