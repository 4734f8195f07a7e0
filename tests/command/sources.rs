//! `status`, `diff` and `serve` on a stack that has sources.

use cloudmap_sd_tests::{Stack, TOKEN, definition, http_get};
use serde_json::json;
use shared::settings::PlacementKind;
use simulator::{Aim, Interference, Outage, TaskSpec};

use crate::account::describe_as_deployed;
use crate::shell::Shell;

const LAB: &str = "333333333333";

/// A stack `sd` with no task, and its source, whose one task is routed.
async fn hub_and_lab() -> (Stack, Stack) {
    hub_and_lab_with(&[]).await
}

async fn hub_and_lab_with(more: &[(&str, &str)]) -> (Stack, Stack) {
    let mut hub = Stack::new(PlacementKind::Catalog).await;
    let (lab, entry) = hub.add_source(LAB, "eu-west-1");
    let mut labels =
        json!({ "traefik.enable": "true", "traefik.http.routers.api.rule": "Host(`api`)" });
    for (key, value) in more {
        labels[key] = json!(value);
    }
    let task = TaskSpec { ipv4: Some([127, 0, 0, 3].into()), ..TaskSpec::default() };
    lab.run(definition("api", "awsvpc", &labels), task).await;
    lab.sweep().await;
    hub.set_sources(&entry);
    describe_as_deployed(&hub, &[("TraefikSecret", &hub.aws.put_secret("traefik", TOKEN))]);
    (hub, lab)
}

/// What the source's own Traefik has from its ECS provider.
fn rawdata() -> String {
    let router =
        json!({ "rule": "Host(`api`)", "service": "service-api-app", "status": "enabled" });
    let service = json!({ "loadBalancer": { "servers": [{ "url": "http://127.0.0.3:8080" }] } });
    json!({ "routers": { "api@ecs": router }, "services": { "service-api-app@ecs": service } })
        .to_string()
}

fn deny(stack: &Stack) {
    let effect = Interference::Fail("AccessDeniedException");
    stack.aws.add_outage(Outage::new("servicediscovery:", Aim::Operation, effect));
}

#[tokio::test]
async fn status_and_the_page_show_each_source() {
    let (hub, lab) = hub_and_lab().await;
    let shell = Shell::new(&hub.aws).await;
    let status = shell.run("status --stack sd --json").await.json(0);
    assert_eq!(status, hub.get("/status").await.json());
    assert_eq!(
        (&status["sources"][0]["account"], &status["counts"]["routers"]),
        (&json!(LAB), &json!(1))
    );

    let (_server, address) = shell.serve("--stack sd").await;
    let page = http_get(&format!("http://{address}/"), &[("authorization", TOKEN)]).await;
    let page = page.expect("an answer").text();
    assert!(
        page.contains(LAB) && page.contains("eu-west-1") && page.contains("127.0.0.3"),
        "{page}"
    );

    deny(&lab);
    let down = shell.run("status --stack sd").await;
    assert!(down.status == 1 && down.stdout.contains(LAB), "{down:?}");
    shell.run("status --stack sd --json --source-region us-east-1").await.json(0);
}

#[tokio::test]
async fn diff_compares_one_accounts_traefik_with_its_source() {
    let (hub, lab) = hub_and_lab().await;
    let shell = Shell::new(&hub.aws).await;
    shell.write("rawdata", rawdata());

    let arguments = format!("diff --stack sd --traefik rawdata --source-account {LAB}");
    let agreed = shell.run(&arguments).await;
    assert!(agreed.status == 0 && agreed.stdout.contains(&format!("account={LAB}")), "{agreed:?}");
    deny(&lab);
    assert!(shell.run(&arguments).await.error().contains(LAB));
    assert!(shell.run(&arguments.replace("--stack sd ", "")).await.error().contains("--stack"));
}

#[tokio::test]
async fn diff_names_the_label_that_closes_a_router_of_a_source() {
    let (hub, _lab) = hub_and_lab_with(&[("traefik.http.routers.api.priority", "high")]).await;
    let shell = Shell::new(&hub.aws).await;
    shell.write("rawdata", rawdata());
    let run = shell.run(&format!("diff --stack sd --traefik rawdata --source-account {LAB}")).await;
    assert!(run.status == 1 && run.stdout.contains("routers.api.priority"), "{run:?}");
}
