//! What ECS does not say, says late, or refuses to say, never leaves a route without a server.
//! Only a weight of 0 that ECS has given does.

use cloudmap_sd_tests::Stack;
use model::WarningReason::{NoReadyShare, UncertainShares};
use serde_json::json;
use shared::settings::PlacementKind::{self, Catalog};
use simulator::{Aim, Fault, Faults, Interference, Outage, Quirks, Stage};

use super::{Deploy, SECOND, revision};

for_both_placements!(paused:
    without_weights_blue_keeps_all_until_the_shift_is_over,
    weights_that_lag_are_followed_with_a_warning,
    an_unknown_stage_or_status_changes_nothing,
    a_call_that_fails_mid_deploy_keeps_the_last_shares,
    a_call_that_fails_all_along_gives_green_the_traffic_when_blue_is_gone,
    green_gets_nothing_when_blue_crashes_while_ecs_gives_green_nothing,
);

const CALLS: [&str; 3] =
    ["ecs:DescribeServiceDeployments", "ecs:ListServiceDeployments", "ecs:DescribeServices"];
const FAILURES: [Interference; 3] = [
    Interference::Fail("AccessDeniedException"),
    Interference::Fail("ThrottlingException"),
    Interference::Hang,
];

async fn without_weights_blue_keeps_all_until_the_shift_is_over(placement: PlacementKind) {
    let deploy = Deploy::open(placement).await;
    deploy.stack.aws.set_quirks(Quirks { no_weights: true, ..Quirks::default() });
    assert_eq!(deploy.advance(Stage::shift(90.0)).await, [100, 0]);
    deploy.assert_warning(UncertainShares, "no weights").await;
    assert_eq!(deploy.advance(Stage::BAKE).await, [0, 100]);
    assert_eq!(deploy.advance(Stage::ROLLING_BACK).await, [100, 0]);
    assert_eq!(deploy.stack.warnings("").await, []);
}

async fn weights_that_lag_are_followed_with_a_warning(placement: PlacementKind) {
    let deploy = Deploy::open(placement).await;
    deploy.stack.aws.set_quirks(Quirks { weights_lag: 60 * SECOND, ..Quirks::default() });
    assert_eq!(deploy.advance(Stage::BAKE).await, [100, 0]);
    deploy.assert_warning(UncertainShares, "do not match").await;
    assert_eq!(deploy.advance(Stage::SUCCESSFUL).await, [0, 100]);
}

async fn an_unknown_stage_or_status_changes_nothing(placement: PlacementKind) {
    for (name, unknown) in [
        ("\"NEW_STAGE\"", Stage::in_progress("NEW_STAGE", 0.0)),
        ("\"PAUSED\"", Stage { status: "PAUSED", ..Stage::SCALE_UP }),
    ] {
        let deploy = Deploy::open(placement).await;
        deploy.stack.aws.set_quirks(Quirks { no_weights: true, ..Quirks::default() });
        for (known, shares) in [(Stage::SCALE_UP, [100, 0]), (Stage::BAKE, [0, 100])] {
            assert_eq!([deploy.advance(known).await, deploy.advance(unknown).await], [shares; 2]);
            deploy.assert_warning(UncertainShares, name).await;
        }
    }
}

async fn a_call_that_fails_mid_deploy_keeps_the_last_shares(placement: PlacementKind) {
    for effect in FAILURES {
        let mut deploy = Deploy::open(placement).await;
        deploy.advance(Stage::shift(30.0)).await;
        deploy.stack.aws.add_outage(Outage::new(CALLS[0], Aim::Operation, effect));
        deploy.advance(Stage::BAKE).await;
        deploy.green.extend(deploy.start(1));
        deploy.stack.run_for(60 * SECOND).await;
        assert_eq!(deploy.shares().await, [70, 30], "{effect:?}");
        deploy.assert_warning(UncertainShares, CALLS[0]).await;

        deploy.stack.aws.end_outages();
        deploy.stack.run_for(60 * SECOND).await;
        assert_eq!((deploy.shares().await, deploy.stack.warnings("").await), ([0, 100], vec![]));
    }
}

async fn a_call_that_fails_all_along_gives_green_the_traffic_when_blue_is_gone(
    placement: PlacementKind,
) {
    for (call, effect) in CALLS.into_iter().flat_map(|call| FAILURES.map(|it| (call, it))) {
        let mut deploy = Deploy::before(placement).await;
        deploy.stack.aws.set_quirks(Quirks { no_current_deployment: true, ..Quirks::default() });
        deploy.stack.aws.add_outage(Outage::new(call, Aim::Operation, effect));
        deploy.start_green().await;
        assert_eq!(deploy.advance(Stage::shift(10.0)).await, [100, 0], "{call}, {effect:?}");
        assert_eq!(deploy.stack.targets().await.len(), 4, "{call}, {effect:?}");

        deploy.advance(Stage::SUCCESSFUL).await;
        deploy.stack.aws.send_message(cloudmap_sd_tests::SWEEP);
        deploy.stack.run_for(120 * SECOND).await;
        let status = deploy.stack.get("/status").await.text();
        assert!(status.contains(call), "{call}, {effect:?}: {status}");

        deploy.stop(&deploy.blue);
        deploy.stack.run_for(20 * SECOND).await;
        assert_eq!(deploy.shares().await, [0, 100], "{call}, {effect:?}");
        deploy.stack.drain().await;
    }
}

async fn green_gets_nothing_when_blue_crashes_while_ecs_gives_green_nothing(
    placement: PlacementKind,
) {
    let deploy = Deploy::open(placement).await;
    deploy.stop(&deploy.blue);
    deploy.stack.run_for(10 * SECOND).await;
    assert_eq!(deploy.shares().await, [0, 0]);
    assert_eq!(deploy.rule().await, "Host(`blue`)");
    deploy.assert_warning(NoReadyShare, "ready task").await;
}

/// Blue, a second revision that was rolled back and still runs, and a third that is ready.
async fn with_a_loser() -> Deploy {
    let mut deploy = Deploy::open(Catalog).await;
    deploy.advance(Stage::ROLLED_BACK).await;
    deploy.stack.run_for(60 * SECOND).await;
    deploy.start_green().await;
    assert_eq!((deploy.shares().await, deploy.stack.targets().await.len()), ([100, 0], 5));
    deploy
}

#[tokio::test(start_paused = true)]
async fn the_loser_of_an_earlier_deploy_stays_out_when_green_stands_in() {
    for failing in [CALLS[0], CALLS[2]] {
        let deploy = with_a_loser().await;
        deploy.stack.aws.add_outage(Outage::new(failing, Aim::Operation, FAILURES[0]));
        deploy.stack.run_for(20 * SECOND).await;
        deploy.stop(&deploy.blue);
        deploy.stack.run_for(10 * SECOND).await;
        let served = (deploy.shares().await, deploy.stack.servers().await.len());
        assert_eq!(served, ([0, 100], 1), "{failing:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_deploy_stays_out_while_a_green_that_won_unseen_stands_in() {
    for call in [CALLS[0], CALLS[2]] {
        let mut deploy = Deploy::open(Catalog).await;
        deploy.stack.aws.add_outage(Outage::new(call, Aim::Operation, FAILURES[0]));
        deploy.stack.aws.advance("shop", "api", Stage::SUCCESSFUL);
        deploy.stop(&deploy.blue);
        deploy.blue = deploy.green.clone();
        deploy.start_green().await;
        assert_eq!(deploy.shares().await, [100, 0], "{call}");

        deploy.stop(&deploy.blue);
        deploy.stack.run_for(10 * SECOND).await;
        assert_eq!(deploy.shares().await, [0, 100], "{call}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_loser_of_an_earlier_deploy_never_keeps_blue_out_and_is_the_last_resort() {
    let deploy = with_a_loser().await;
    deploy.advance(Stage::BAKE).await;
    deploy.stop(&deploy.green);
    deploy.stack.run_for(10 * SECOND).await;
    assert_eq!(deploy.stack.servers().await.len(), 4);

    let deploy = with_a_loser().await;
    deploy.stop(&[&deploy.blue[..], &deploy.green].concat());
    deploy.stack.run_for(10 * SECOND).await;
    assert_eq!(deploy.stack.servers().await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_deployment_that_still_drains_is_not_taken_for_blue() {
    for (end, shares) in [(Stage::ROLLED_BACK, [100, 0]), (Stage::SUCCESSFUL, [0, 100])] {
        let deploy = Deploy::open(Catalog).await;
        deploy.stack.aws.set_quirks(Quirks { other_numbers: true, ..Quirks::default() });
        deploy.advance(end).await;
        deploy.stack.deploy_service(revision("third"));
        deploy.start(1);
        assert_eq!(deploy.advance(Stage::SCALE_UP).await, shares, "{end:?}");
        deploy.assert_warning(UncertainShares, "cannot be matched").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_guess_just_after_a_shift_does_not_undo_it() {
    for effect in FAILURES {
        let mut deploy = Deploy::open(Catalog).await;
        let aws = deploy.stack.aws.clone();
        deploy.stack.run_for(120 * SECOND).await;
        aws.advance("shop", "api", Stage::BAKE);
        deploy.stack.run_for(5 * SECOND).await;
        assert_eq!(deploy.shares().await, [0, 100]);

        // Another worker takes the next look, and Cloud Map shows it the past.
        deploy.stack = Stack::deploy(aws.clone(), Catalog, &[]);
        aws.add_outage(Outage::new(CALLS[0], Aim::Operation, effect));
        let stale = Faults { chances: [(Fault::StaleRead, 1.0)].into(), staleness: 100 * SECOND };
        aws.set_conditions(|it| it.faults = stale);
        deploy.stack.run_for(10 * SECOND).await;
        aws.set_conditions(|it| it.faults = Faults::default());
        assert_eq!(deploy.shares().await, [0, 100], "{effect:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_outcome_of_an_earlier_deployment_is_not_taken_for_the_present() {
    let mut deploy = Deploy::open(Catalog).await;
    let aws = deploy.stack.aws.clone();
    // This worker has read the first deployment, and then gets no message for a while.
    let idle = std::mem::replace(&mut deploy.stack, Stack::deploy(aws.clone(), Catalog, &[]));
    deploy.advance(Stage::SUCCESSFUL).await;
    deploy.stop(&deploy.blue);
    deploy.stack.drain().await;
    deploy.blue = std::mem::take(&mut deploy.green);
    deploy.start_green().await;
    assert_eq!(deploy.advance(Stage::BAKE).await, [0, 100]);

    aws.add_outage(Outage::new(CALLS[2], Aim::Operation, FAILURES[1]));
    deploy.stack = idle;
    deploy.stack.run_for(20 * SECOND).await;
    assert_eq!(deploy.shares().await, [0, 100]);
}

async fn with_a_bad_label_in_green(key: &str) -> Deploy {
    let (mut deploy, mut green) = (Deploy::before(Catalog).await, revision("green"));
    green["containerDefinitions"][0]["dockerLabels"][format!("traefik.http.{key}")] = json!("bad");
    deploy.stack.deploy_service(green);
    deploy.green = deploy.start(1);
    deploy
}

#[tokio::test(start_paused = true)]
async fn a_green_revision_that_cannot_be_a_server_leaves_its_share_to_blue() {
    let deploy = with_a_bad_label_in_green("services.api.loadbalancer.server.port").await;
    for stage in [Stage::SCALE_UP, Stage::shift(60.0), Stage::BAKE] {
        assert_eq!(deploy.advance(stage).await, [100, 0], "{stage:?}");
        assert_eq!(deploy.stack.problems().await.len(), 1, "{stage:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn blues_router_stands_in_for_a_bad_one_while_blue_has_a_share() {
    let deploy = with_a_bad_label_in_green("routers.api.priority").await;
    assert_eq!(deploy.advance(Stage::shift(60.0)).await, [40, 60]);
    assert_eq!(deploy.rule().await, "Host(`blue`)");
    assert_eq!(deploy.stack.problems().await.len(), 1);
}
