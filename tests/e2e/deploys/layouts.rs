//! A new layout may be unable to read the old one's records, and keeps the shares even so.

use cloudmap_sd_tests::{SWEEP, Stack};
use shared::settings::PlacementKind::{Catalog, InPlace};
use shared::settings::Variable::Shards;
use simulator::{Aim, Interference, Outage, Stage, TaskSpec};

use super::{Deploy, SECOND, revision};
use crate::failing::{DENIED, THROTTLED};
use crate::web;

/// Sweeps, and then moves to a catalog of `shards` while `call` fails.
async fn move_to_catalog(deploy: &mut Deploy, shards: &str, call: &'static str, how: Interference) {
    deploy.stack.sweep().await;
    let aws = deploy.stack.aws.clone();
    aws.add_outage(Outage::new(call, Aim::Operation, how));
    deploy.stack = Stack::deploy(aws, Catalog, &[(Shards, shards)]);
    deploy.stack.aws.send_message(SWEEP);
    deploy.stack.run_for(120 * SECOND).await;
}

#[tokio::test(start_paused = true)]
async fn a_green_that_starts_after_the_move_waits_for_its_share() {
    for effect in [DENIED, THROTTLED, Interference::Hang] {
        let mut deploy = Deploy::before(InPlace).await;
        move_to_catalog(&mut deploy, "4", "ecs:DescribeServices", effect).await;
        deploy.start_green().await;
        assert_eq!(deploy.stack.targets().await.len(), 4, "{effect:?}");
        assert_eq!(deploy.shares().await, [100, 0], "{effect:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shift_keeps_its_shares_through_the_move_and_goes_on_when_it_can_be_read() {
    for call in ["ecs:DescribeServices", "ecs:DescribeServiceDeployments"] {
        for (placement, shards) in [(InPlace, "4"), (Catalog, "1")] {
            let mut deploy = Deploy::open(placement).await;
            deploy.advance(Stage::shift(30.0)).await;
            move_to_catalog(&mut deploy, shards, call, DENIED).await;
            assert_eq!(deploy.shares().await, [70, 30], "{call}, from {placement}");

            deploy.stack.aws.end_outages();
            deploy.advance(Stage::BAKE).await;
            deploy.stack.aws.send_message(SWEEP);
            deploy.stack.run_for(60 * SECOND).await;
            assert_eq!(deploy.shares().await, [0, 100], "{call}, from {placement}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_shift_since_the_last_sweep_is_not_undone_by_the_move() {
    let mut deploy = Deploy::open(InPlace).await;
    deploy.stack.sweep().await;
    deploy.advance(Stage::BAKE).await;
    deploy.stack = Stack::deploy(deploy.stack.aws.clone(), Catalog, &[]);
    deploy.stack.sweep().await;
    assert_eq!(deploy.shares().await, [0, 100]);
}

#[tokio::test(start_paused = true)]
async fn of_more_services_than_the_marker_holds_the_open_deployments_are_kept() {
    let mut deploy = Deploy::open(InPlace).await;
    deploy.advance(Stage::shift(30.0)).await;
    for name in (0..110).map(|n| format!("a-team-{n}")) {
        deploy.stack.aws.set_strategy("shop", &name, "BLUE_GREEN");
        deploy.stack.deploy_service(web(&name));
        deploy.stack.aws.start_task("shop", &name, TaskSpec::default());
    }
    deploy.stack.run_for(20 * SECOND).await;
    move_to_catalog(&mut deploy, "4", "ecs:DescribeServices", DENIED).await;
    assert_eq!(deploy.shares().await, [70, 30]);
}

#[tokio::test(start_paused = true)]
async fn a_green_that_is_recorded_without_sight_of_blue_waits_for_its_share() {
    // `in-place` does not read the old catalog for an event, and the catalog's own read can fail.
    for (placement, bulk_read_fails) in [(InPlace, false), (Catalog, true)] {
        let mut deploy = Deploy::before(Catalog).await;
        deploy.stack.sweep().await;
        let aws = deploy.stack.aws.clone();
        aws.add_outage(Outage::new("ecs:DescribeServices", Aim::Operation, DENIED));
        if bulk_read_fails {
            let outage = Outage::new("servicediscovery:DiscoverInstances", Aim::Operation, DENIED);
            aws.add_outage(Outage { callers: "annotator", ..outage });
        }
        deploy.stack = Stack::deploy(aws, placement, &[]);
        deploy.stack.deploy_service(revision("green"));
        deploy.green = deploy.start(1);
        for _ in 0..60 {
            deploy.stack.run_for(SECOND / 2).await;
            if deploy.stack.get("/traefik").await.status == 200 {
                assert_eq!(deploy.shares().await, [100, 0], "{placement}");
            }
        }
        assert_eq!(deploy.stack.targets().await.len(), 4, "{placement}");
    }
}
