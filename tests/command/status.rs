//! `status`: the table, and the same document as `/status`.

use cloudmap_sd_tests::{Stack, definition};
use serde_json::json;
use shared::settings::PlacementKind;
use simulator::{Simulator, TaskSpec};

use crate::shell::{CALLER, Shell};

#[tokio::test]
async fn it_shows_the_sweep_the_counts_and_each_problem_once() {
    let stack = Stack::deploy(Simulator::default(), PlacementKind::Catalog, &[]);
    let mut shell = Shell::of(&stack).await;
    shell.variables.remove("CLOUDMAP_SD_TOKEN");
    insta::assert_snapshot!("before_the_first_sweep", shell.run("status").await.transcript());

    let labels = json!({ "prometheus.io/scrape": "true", "traefik.enable": "true" });
    stack.run(definition("api", "awsvpc", &labels), TaskSpec::default()).await;
    stack.sweep().await;
    insta::assert_snapshot!("clean", shell.run("status").await.transcript());

    let labels = json!({ "prometheus.io/port": "admn", "prometheus.\u{1b}[2J": "1" });
    stack.run(definition("billing", "awsvpc", &labels), TaskSpec::default()).await;
    stack.aws.start_task("shop", "billing", TaskSpec::default());
    stack.sweep().await;
    insta::assert_snapshot!("problems", shell.run("status").await.transcript());

    assert_eq!(shell.run("status --json").await.json(1), stack.get("/status").await.json());
    let flags = "--cluster shop --service api --service web --label traefik.enable=true";
    let filtered =
        stack.get("/status?cluster=shop&service=api&service=web&label=traefik.enable=true");
    assert_eq!(shell.run(&format!("status --json {flags}")).await.json(0), filtered.await.json());
    assert!(shell.run("status --label team=a").await.error().contains("not copied"));
    let calls = stack.aws.calls();
    assert_eq!(calls.count(CALLER, ""), calls.count(CALLER, "servicediscovery:"));
}
