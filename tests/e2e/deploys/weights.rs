//! The weights hold whatever the size of the records and however ECS words them.

use cloudmap_sd_tests::{NAMESPACE, Stack};
use serde_json::{Value, json};
use shared::settings::PlacementKind;
use simulator::{Quirks, Stage};

use super::{Deploy, SECOND, revision};
use crate::failing::cold;
use crate::{CATALOG, noise};

for_both_placements!(paused:
    green_gets_nothing_at_0_however_full_the_records_are,
    an_open_deployment_keeps_its_weights_when_the_strategy_becomes_rolling,
    a_source_that_has_no_task_is_ignored,
    the_stage_before_the_production_shift_is_part_of_it,
    green_gets_nothing_when_blues_only_task_crashes_at_0,
);

fn with_labels(host: &str, labels: &[(String, String)]) -> Value {
    let mut definition = revision(host);
    for (key, value) in labels {
        definition["containerDefinitions"][0]["dockerLabels"][key] = json!(value);
    }
    definition
}

/// One blue and one green task that have `labels`, with green at 0%.
async fn open_with(placement: PlacementKind, labels: &[(String, String)]) -> Deploy {
    let mut deploy = Deploy { stack: Stack::new(placement).await, blue: vec![], green: vec![] };
    deploy.stack.aws.set_strategy("shop", "api", "BLUE_GREEN");
    deploy.stack.deploy_service(with_labels("blue", labels));
    deploy.blue = deploy.start(1);
    deploy.stack.drain().await;
    deploy.stack.deploy_service(with_labels("green", labels));
    deploy.green = deploy.start(1);
    deploy.stack.run_for(10 * SECOND).await;
    deploy
}

/// The characters of the largest instance.
fn largest_instance(stack: &Stack) -> usize {
    let all = [CATALOG, NAMESPACE].into_iter().flat_map(|it| stack.aws.instances(it).into_values());
    let sizes =
        all.map(|it| it.attributes.iter().map(|(key, value)| key.len() + value.len()).sum());
    sizes.max().unwrap_or_default()
}

async fn green_gets_nothing_at_0_however_full_the_records_are(placement: PlacementKind) {
    let attributes = (0..21).map(|n| (format!("cloudmap.key{n}"), "x".to_owned()));
    let mut cases = vec![Vec::from_iter(attributes)];
    let header = "traefik.http.middlewares.note.headers.customrequestheaders.note";
    cases.extend((3600..5000).step_by(100).map(|it| vec![(header.to_owned(), noise(it))]));
    let mut largest = 0;
    for labels in cases {
        let deploy = open_with(placement, &labels).await;
        largest = largest.max(largest_instance(&deploy.stack));
        assert_eq!(deploy.shares().await, [100, 0], "{labels:?}");
    }
    assert!(largest >= 4900, "{largest}");
}

async fn an_open_deployment_keeps_its_weights_when_the_strategy_becomes_rolling(
    placement: PlacementKind,
) {
    let mut deploy = Deploy::open(placement).await;
    deploy.stack.aws.set_strategy("shop", "api", "ROLLING");
    deploy.stack = cold(&deploy.stack);
    deploy.green.extend(deploy.start(1));
    assert_eq!(deploy.advance(Stage::SCALE_UP).await, [100, 0]);
    deploy.stack = cold(&deploy.stack);
    assert_eq!(deploy.advance(Stage::shift(10.0)).await, [90, 10]);
}

async fn a_source_that_has_no_task_is_ignored(placement: PlacementKind) {
    for other_numbers in [false, true] {
        let mut deploy = Deploy::before(placement).await;
        deploy.stack.aws.set_quirks(Quirks {
            idle_source: true,
            other_numbers,
            ..Quirks::default()
        });
        deploy.start_green().await;
        for (stage, shares) in [(Stage::SCALE_UP, [100, 0]), (Stage::shift(10.0), [90, 10])] {
            assert_eq!(deploy.advance(stage).await, shares);
            assert_eq!(deploy.stack.warnings("").await, []);
        }
    }
}

async fn the_stage_before_the_production_shift_is_part_of_it(placement: PlacementKind) {
    let deploy = Deploy::open(placement).await;
    for (percent, shares) in [(0.0, [100, 0]), (20.0, [80, 20])] {
        let stage = Stage::in_progress("PRE_PRODUCTION_TRAFFIC_SHIFT", percent);
        assert_eq!(deploy.advance(stage).await, shares);
        assert_eq!(deploy.stack.warnings("").await, []);
    }
}

async fn green_gets_nothing_when_blues_only_task_crashes_at_0(placement: PlacementKind) {
    let deploy = open_with(placement, &[]).await;
    deploy.stop(&deploy.blue);
    for seconds in [0, 10, 120] {
        deploy.stack.run_for(seconds * SECOND).await;
        assert_eq!(deploy.shares().await, [0, 0], "after {seconds} s");
        assert_eq!(deploy.rule().await, "Host(`blue`)");
    }
    assert_eq!(deploy.advance(Stage::BAKE).await, [0, 100]);
}
