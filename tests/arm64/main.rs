//! Both functions, built for arm64 and run by qemu behind the Lambda Runtime API. `make test-arm64`
//! builds them first.
#![cfg(test)]

use cloudmap_sd_tests::{Lambda, Stack, TOKEN, definition, eventually, http_get, project_root};
use serde_json::json;
use shared::settings::PlacementKind;
use simulator::TaskSpec;

/// Where ELF names the machine, and its number for AArch64.
const MACHINE: (usize, u8) = (18, 183);

#[tokio::test]
async fn the_functions_answer_an_event_and_a_poll() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    let (endpoint, work) = (stack.aws.listen().await.unwrap(), project_root().join("target/arm64"));
    let start = async |name: &str| {
        let binary = std::fs::read(work.join("aarch64-unknown-linux-gnu/debug").join(name));
        assert_eq!(binary.unwrap()[MACHINE.0], MACHINE.1, "{name} is not for arm64");
        Lambda::start(&work.join("bin").join(name), &stack.environment(&endpoint, name)).await
    };
    let (annotator, url) =
        (start("annotator").await, start("discovery").await.function_url().await);
    tokio::spawn(annotator.poll_queue(stack.aws.clone()));

    let labels = json!({ "prometheus.io/port": "8080", "traefik.enable": "true" });
    stack.deploy_service(definition("api", "awsvpc", &labels));
    let task = stack.aws.start_task("shop", "api", TaskSpec::default());
    let expected = [format!("{}:8080", stack.aws.task(&task).address.unwrap())].into();
    let poll = async |route| http_get(&url.url(route), &[("authorization", TOKEN)]).await.unwrap();
    eventually("the task is a target", async || {
        let answer = poll("/prometheus").await;
        if answer.status == 200 && answer.targets() == expected { Ok(()) } else { Err(answer) }
    })
    .await;
    assert_eq!(poll("/traefik").await.servers(), expected);
}
