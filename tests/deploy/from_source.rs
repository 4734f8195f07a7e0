//! `sam build`, and the stack's whole life.

use serde_json::json;
use simulator::TaskSpec;

use crate::deployed::Deployed;

#[tokio::test]
async fn the_stack_is_deployed_used_updated_and_deleted() {
    let mut stack = Deployed::prepare().await;
    let (ecs, mut tasks) = (stack.ecs.clone(), stack.tasks.clone());
    let start_task = || ecs.start_task("shop", "api", TaskSpec::default());
    stack.account.build().await;

    println!("every default gives a stack that finds what was running");
    stack.outputs = stack.account.deploy(&["--guided"]).await;
    stack.await_tasks(&tasks).await;

    println!("events add and remove tasks");
    tasks.push(start_task());
    stack.forward_events().await;
    stack.await_tasks(&tasks).await;
    ecs.stop_task(&tasks.remove(0));
    stack.forward_events().await;
    stack.await_tasks(&tasks).await;

    println!("doctor passes");
    let (status, report) =
        stack.account.doctor(&stack.outputs["PrometheusUrl"], &stack.endpoint).await;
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
