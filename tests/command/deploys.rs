//! An open deployment in `status`, `explain` and the page.

use std::time::Duration;

use cloudmap_sd_tests::{Stack, TOKEN, definition};
use serde_json::json;
use shared::settings::PlacementKind;
use simulator::{Stage, TaskSpec};

use crate::shell::Shell;

#[tokio::test]
async fn each_shows_the_stage_and_each_revisions_share() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    stack.aws.set_strategy("shop", "api", "LINEAR");
    let api = definition("api", "awsvpc", &json!({ "traefik.enable": "true" }));
    stack.run(api.clone(), TaskSpec::default()).await;
    let green = stack.run(api, TaskSpec::default()).await;
    let shell = Shell::of(&stack).await;
    let explain = async |flags| shell.run(&format!("explain {green}{flags}")).await.transcript();
    insta::assert_snapshot!("green_waits", explain("").await);
    insta::assert_snapshot!("green_under_test", explain(" --traffic test").await);
    assert!(shell.run("status --traffic green").await.error().contains("production"));

    stack.aws.advance("shop", "api", Stage::shift(0.5));
    stack.run_for(Duration::from_secs(10)).await;
    let (_server, address) = shell.serve("").await;
    let page = crate::page::load(&format!("http://user:{TOKEN}@{address}/")).await;
    for shown in [page, explain("").await, shell.run("status").await.transcript()] {
        let shares = "PRODUCTION_TRAFFIC_SHIFT: api:1 has 99.5% (1 task), api:2 has 0.5% (1 task)";
        assert!(shown.contains(shares), "{shown}");
    }
}
