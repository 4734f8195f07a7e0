//! The real template, built and deployed by the SAM CLI to ministack, which runs the release
//! binaries under the template's roles. `make test-deploy` runs it.
#![cfg(test)]

mod ministack;

use std::collections::{BTreeMap, BTreeSet};

use cloudmap_sd_tests::{definition, eventually};
use ministack::Ministack;
use serde_json::json;
use simulator::{ServiceSpec, Simulator, TaskSpec};

/// A deployed stack, and the ECS that it reads.
struct Deployed {
    account: Ministack,
    ecs: Simulator,
    outputs: BTreeMap<String, String>,
}

impl Deployed {
    async fn token(&self, output: &str) -> String {
        let secrets = aws_sdk_secretsmanager::Client::new(&self.account.config);
        let secret = secrets.get_secret_value().secret_id(&self.outputs[output]).send().await;
        secret.unwrap().secret_string.unwrap()
    }

    async fn status_of(&self, output: &str, token: &str) -> u16 {
        self.account.get(&self.outputs[output], token).await.status
    }

    /// Plays EventBridge: ministack refuses events that claim to be from ECS.
    async fn forward_events(&self) {
        let sqs = aws_sdk_sqs::Client::new(&self.account.config);
        let events = self.ecs.purge_queue();
        assert!(!events.is_empty());
        for event in events {
            sqs.send_message()
                .queue_url(&self.outputs["QueueUrl"])
                .message_body(event)
                .send()
                .await
                .unwrap();
        }
    }

    /// Waits until both routes give exactly these tasks.
    async fn await_tasks(&self, tasks: &[String]) {
        let address = |id: &String| format!("{}:8080", self.ecs.task(id).address.unwrap());
        let expected: BTreeSet<_> = tasks.iter().map(address).collect();
        let tokens = [self.token("PrometheusSecret").await, self.token("TraefikSecret").await];
        eventually(&format!("both routes give {expected:?}"), async || {
            let prometheus = self.account.get(&self.outputs["PrometheusUrl"], &tokens[0]).await;
            let traefik = self.account.get(&self.outputs["TraefikUrl"], &tokens[1]).await;
            let answered = prometheus.status == 200 && traefik.status == 200;
            let right =
                answered && prometheus.targets() == expected && traefik.servers() == expected;
            if right { Ok(()) } else { Err((prometheus, traefik)) }
        })
        .await;
    }

    async fn shards(&self) -> usize {
        let cloud_map = aws_sdk_servicediscovery::Client::new(&self.account.config);
        cloud_map.list_services().send().await.unwrap().services().len()
    }
}

#[tokio::test]
async fn the_stack_is_deployed_used_updated_and_deleted() {
    let ecs = Simulator::default();
    let labels = json!({ "prometheus.io/port": "8080", "traefik.enable": "true" });
    let arn = ecs.register_definition(definition("api", "awsvpc", &labels));
    ecs.deploy(&ServiceSpec::new("shop", "api", &arn));
    let start_task = || ecs.start_task("shop", "api", TaskSpec::default());
    let mut tasks: Vec<_> = std::iter::repeat_with(start_task).take(8).collect();
    let endpoint = ecs.listen().await.unwrap();
    let account = Ministack::start(&endpoint).await;
    ecs.purge_queue();

    println!("every default gives a stack that finds what was running");
    let outputs = account.deploy(&["--guided"]).await;
    let stack = Deployed { account, ecs: ecs.clone(), outputs };
    stack.await_tasks(&tasks).await;

    println!("events add and remove tasks");
    tasks.push(start_task());
    stack.forward_events().await;
    stack.await_tasks(&tasks).await;
    ecs.stop_task(&tasks.remove(0));
    stack.forward_events().await;
    stack.await_tasks(&tasks).await;

    println!("doctor passes");
    let (status, report) = stack.account.doctor(&stack.outputs["PrometheusUrl"], &endpoint).await;
    let checks = report["checks"].as_array().unwrap().iter();
    let notes = Vec::from_iter(checks.filter(|it| it["outcome"] != "ok").map(|it| &it["fix"]));
    assert_eq!((status, notes), (0, vec![&json!("Set AlarmTopic.")]), "{report:#}");

    each_token_opens_its_own_route_through_a_rotation(&stack).await;
    updates_keep_the_url_the_tokens_and_the_tasks(&stack, &tasks).await;
    deletion_leaves_nothing(&stack).await;
}

async fn each_token_opens_its_own_route_through_a_rotation(stack: &Deployed) {
    println!("each token opens its own route, through a rotation");
    let old = stack.token("PrometheusSecret").await;
    assert_eq!(old.len(), 48);
    assert_eq!(stack.status_of("StatusUrl", &old).await, 200);
    assert_eq!(stack.status_of("TraefikUrl", &old).await, 401);
    assert_eq!(stack.status_of("PrometheusUrl", "").await, 401);

    let secrets = aws_sdk_secretsmanager::Client::new(&stack.account.config);
    let rotation = secrets.put_secret_value().secret_id(&stack.outputs["PrometheusSecret"]);
    rotation.secret_string("rotated").send().await.unwrap();
    assert_eq!(stack.status_of("PrometheusUrl", "rotated").await, 200);
    assert_eq!(stack.status_of("PrometheusUrl", &old).await, 200);
}

async fn updates_keep_the_url_the_tokens_and_the_tasks(stack: &Deployed, tasks: &[String]) {
    let deploy =
        async |parameter| stack.account.deploy(&["--parameter-overrides", parameter]).await;
    for (parameter, shards) in [("Shards=16", 16), ("Shards=4", 4)] {
        println!("an update to {parameter} keeps the URL, the tokens and the tasks");
        assert_eq!(deploy(parameter).await, stack.outputs);
        assert_eq!(stack.shards().await, shards);
        assert_eq!(stack.token("PrometheusSecret").await, "rotated");
        stack.await_tasks(tasks).await;
    }

    println!("in-place is refused without namespaces");
    let refused =
        stack.account.sam(&["deploy", "--parameter-overrides", "Placement=in-place"]).await;
    assert!(refused.unwrap_err().contains("set Namespaces"));

    println!("with IAM, a token opens nothing");
    let outputs = deploy("Auth=iam").await;
    assert_eq!(outputs["PrometheusUrl"], stack.outputs["PrometheusUrl"]);
    assert_eq!(outputs.get("PrometheusSecret"), None);
    assert_eq!(stack.status_of("PrometheusUrl", "rotated").await, 403);
}

async fn deletion_leaves_nothing(stack: &Deployed) {
    println!("deletion leaves nothing");
    let config = &stack.account.config;
    let sqs = aws_sdk_sqs::Client::new(config);
    let dead_letters =
        sqs.receive_message().queue_url(&stack.outputs["DeadLetterQueueUrl"]).send().await;
    assert_eq!(dead_letters.unwrap().messages(), []);

    stack
        .account
        .sam(&["delete", "--no-prompts"])
        .await
        .unwrap_or_else(|printed| panic!("{printed}"));
    let namespaces = aws_sdk_servicediscovery::Client::new(config).list_namespaces().send().await;
    let secrets = aws_sdk_secretsmanager::Client::new(config).list_secrets().send().await;
    assert_eq!(namespaces.unwrap().namespaces(), []);
    assert_eq!(secrets.unwrap().secret_list(), []);
    assert_eq!(sqs.list_queues().send().await.unwrap().queue_urls().len(), 0);
    assert_eq!(stack.shards().await, 0);
    assert_eq!(stack.status_of("PrometheusUrl", "rotated").await, 404);
}
