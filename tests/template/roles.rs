//! Each function's calls against its role: none is denied, and nothing is allowed in vain.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cloudmap_sd_tests::{NAMESPACE, definition};
use discovery::Discovery;
use serde_json::{Value, json};
use simulator::{
    ACCOUNT, Call, ConnectPort, Launch, QUEUE_URL, Quirks, ServiceSpec, Simulator, Stage, TaskSpec,
};

use crate::deployment::{Deployment, IN_PLACE, service_arn};
use crate::template::{Template, strings, text};

/// What Lambda does under the function's role.
const BY_LAMBDA: [&str; 5] = [
    "logs:CreateLogStream",
    "logs:PutLogEvents",
    "sqs:DeleteMessage",
    "sqs:GetQueueAttributes",
    "sqs:ReceiveMessage",
];

/// What Cloud Map does under the role when it writes an instance that has a DNS record.
const BY_CLOUD_MAP: [&str; 4] = [
    "route53:CreateHealthCheck",
    "route53:DeleteHealthCheck",
    "route53:GetHealthCheck",
    "route53:UpdateHealthCheck",
];

#[tokio::test(start_paused = true)]
async fn the_default_roles_are_exact() {
    assert_roles_are_exact(&[]).await;
}

#[tokio::test(start_paused = true)]
async fn the_in_place_roles_are_exact() {
    assert_roles_are_exact(&IN_PLACE).await;
}

#[tokio::test(start_paused = true)]
async fn the_roles_follow_the_other_parameters() {
    let parameters =
        [("Shards", "16"), ("Clusters", "shop"), ("Auth", "iam"), ("TagPrefixes", "team")];
    assert_roles_are_exact(&parameters).await;
}

#[test]
fn by_default_only_the_annotator_writes_and_only_to_the_stack() {
    let template = Template::with(&[("Shards", "16")]);
    let may_write = |function| {
        let statements = template.statements(function).into_iter();
        let reads = |action: &String| {
            [":Get", ":List", ":Describe", ":Discover"].iter().any(|it| action.contains(it))
        };
        let writing = statements.filter(|it| !strings(&it["Action"]).iter().all(reads));
        writing.flat_map(|it| strings(&it["Resource"])).collect::<BTreeSet<_>>()
    };
    let shards = (0..16).map(|n| format!("<Shard{n}.Arn>"));
    let own =
        shards.chain(["<Queue.Arn>", "<StopQueue.Arn>", "<AnnotatorLogs.Arn>"].map(String::from));
    assert_eq!(may_write("Annotator"), own.collect());
    assert_eq!(may_write("Discovery"), ["<DiscoveryLogs.Arn>".to_owned()].into());
}

#[test]
fn records_are_read_only_in_the_namespaces_named() {
    let in_place = [("Placement", "in-place"), ("Namespaces", "a.local,b")];
    for (parameters, expected) in
        [(&[][..], [true, false, false, false]), (&in_place, [true, true, true, false])]
    {
        let mut template = Template::with(parameters);
        template.assign("AWS::StackName", "sd");
        for function in ["Annotator", "Discovery"] {
            let allowed = ["sd.catalog", "a.local", "b-x7k2", "payments"].map(|namespace| {
                let (action, input) = (
                    "servicediscovery:DiscoverInstances".into(),
                    json!({ "NamespaceName": namespace }),
                );
                let call = Call { caller: function.into(), action, input };
                template.statements(function).iter().any(|statement| allows(statement, &call))
            });
            assert_eq!(allowed, expected, "{function} with {parameters:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_readers_role_and_the_right_to_assume_it_are_exact() {
    const OTHER: &str = "222222222222";
    let (hub, calls) = (Deployment::new(&[]), Calls::default());
    let aws = &hub.stack.aws;
    let readers = [("ReaderAccounts", ACCOUNT)];
    let mut far = Deployment::in_account(aws.add_account(OTHER, "eu-west-1"), "far", &readers);
    let near = Deployment::in_account(aws.add_account(ACCOUNT, "eu-west-1"), "near", &[]);
    let role = far.template.properties("ReaderRole");
    assert_eq!(
        role["AssumeRolePolicyDocument"]["Statement"][0]["Principal"],
        json!({ "AWS": [ACCOUNT] })
    );
    let arn = aws.grant_role(OTHER, "Reader");
    assert!(arn.ends_with(&format!(":role{}Reader", text(&role["Path"]))));
    far.template.assign("ReaderRole.Arn", arn);
    for it in [&hub, &far, &near] {
        it.stack.sweep().await;
        log_calls(&it.stack.aws, &calls);
    }

    let sources = [&far, &near].map(|it| it.template.output("Source")).join(",");
    assert!(hub.template.accepts("Sources", &sources), "{sources}");
    let mut template = hub.template;
    template.assign("Sources", sources);
    let variables = template.variables("Discovery").into_iter().collect();
    let discovery = Discovery::new(&aws.sdk_config("Discovery"), &variables).unwrap();
    assert!(discovery.is_ready(&http::Request::new(())).await);

    let logs = BY_LAMBDA.into_iter().filter(|it| it.starts_with("logs:")).map(String::from);
    assert_eq!(unused(&template.statements("Discovery"), &calls, "Discovery"), logs.collect());
    let statements = role["Policies"][0]["PolicyDocument"]["Statement"].as_array().unwrap();
    assert_eq!(unused(statements, &calls, "Reader"), [].into());
    assert_eq!(Template::with(&[]).ids("AWS::IAM::Role"), ["AnnotatorRole", "DiscoveryRole"]);
}

type Calls = Arc<Mutex<Vec<Call>>>;

fn log_calls(aws: &Simulator, calls: &Calls) {
    let log = calls.clone();
    aws.interfere(move |call| {
        log.lock().unwrap().push(call.clone());
        None
    });
}

/// The actions of which a grant allowed none of `caller`'s calls. A call that none allows fails.
fn unused(statements: &[Value], calls: &Calls, caller: &str) -> BTreeSet<String> {
    let grants = statements.iter().enumerate().flat_map(|(index, statement)| {
        strings(&statement["Action"]).into_iter().map(move |action| (index, action))
    });
    let mut unused: BTreeSet<_> = grants.collect();
    for call in calls.lock().unwrap().iter().filter(|call| call.caller == caller) {
        let index = statements.iter().position(|statement| allows(statement, call));
        let index = index.unwrap_or_else(|| panic!("the role denies {call:?}"));
        unused.remove(&(index, call.action.clone()));
    }
    unused.into_iter().map(|(_, action)| action).collect()
}

async fn assert_roles_are_exact(parameters: &[(&str, &str)]) {
    let deployment = Deployment::new(parameters);
    let calls = Calls::default();
    log_calls(&deployment.stack.aws, &calls);
    live_a_whole_life(&deployment).await;

    for function in ["Annotator", "Discovery"] {
        let statements = deployment.template.statements(function);
        let unused = unused(&statements, &calls, function);
        let by_lambda =
            BY_LAMBDA.into_iter().filter(|it| function == "Annotator" || it.starts_with("logs:"));
        let writes_in_place = function == "Annotator" && parameters == IN_PLACE;
        let by_cloud_map = BY_CLOUD_MAP.into_iter().filter(|_| writes_in_place);
        assert_eq!(
            unused,
            by_lambda.chain(by_cloud_map).map(String::from).collect(),
            "what {function} may do, and never does"
        );
    }
}

/// From the stack's creation to its deletion, through every kind of call.
async fn live_a_whole_life(deployment: &Deployment) {
    let Deployment { template, stack, catalog } = deployment;
    let aws = &stack.aws;
    let clean_up = async |request_type, resource: &str| {
        let request = deployment.request(request_type, resource, "http://127.0.0.1/");
        // The answer needs no permission, and nothing here takes it: `clean_up` tests that.
        let _ = annotator::custom_resource::handle(
            &aws.sdk_config("Annotator"),
            request,
            Duration::from_secs(60),
        )
        .await;
    };
    clean_up("Create", "CleanUp").await;

    let labels = json!({ "prometheus.io/port": "8080", "traefik.enable": "true" });
    let stopped = stack.run(definition("classic", "awsvpc", &labels), TaskSpec::default()).await;
    let bridge = aws.register_definition(definition("connect", "bridge", &labels));
    let connect = vec![ConnectPort::new(NAMESPACE, "http", "connect")];
    let service = ServiceSpec { connect, ..ServiceSpec::new("shop", "connect", &bridge) };
    aws.set_strategy("shop", "connect", "BLUE_GREEN");
    aws.set_quirks(Quirks { no_current_deployment: true, ..Quirks::default() });
    // Enough to reach both the first 4 shards and the other 12.
    for launch in [Launch::Ec2, Launch::External] {
        aws.deploy(&service);
        (0..8).for_each(|_| {
            drop(aws.start_task("shop", "connect", TaskSpec { launch, ..TaskSpec::default() }))
        });
    }
    aws.advance("shop", "connect", Stage::SUCCESSFUL);
    aws.send_message("a message that fails");
    stack.drain().await;
    stack.sweep().await;

    stack.discovery.start().await.unwrap();
    let poll = async || {
        stack.get_with("/prometheus", &[("authorization", "Bearer PrometheusToken")]).await
    };
    assert_eq!(poll().await.targets().len(), 17);

    // An instance of ECS's that outlives its task, as when our write races its deregistration.
    let ghost = aws.instances(NAMESPACE)[&("classic".to_owned(), stopped.clone())].clone();
    aws.stop_task(&stopped);
    stack.drain().await;
    aws.put_instance(NAMESPACE, "classic", &stopped, Some(ghost.attributes));
    stack.sweep().await;
    stack.drain().await;
    tokio::time::sleep(stack.settings().cache).await;
    assert_eq!(poll().await.targets().len(), 16);

    for resource in template.ids("Custom::CleanUp") {
        clean_up("Delete", &resource).await;
    }
    assert_eq!(aws.instances(catalog), [].into());
}

/// IAM's evaluation of one statement, with the resources of the Service Authorization Reference.
fn allows(statement: &Value, call: &Call) -> bool {
    let input = &call.input;
    let resource = match (&input["ServiceId"], &input["SecretId"]) {
        (Value::String(id), _) => service_arn(id),
        (_, Value::String(arn)) => arn.clone(),
        _ if input["QueueUrl"] == QUEUE_URL => "<Queue.Arn>".to_owned(),
        _ => input["RoleArn"].as_str().unwrap_or("*").to_owned(),
    };
    let mut conditions = statement["Condition"].as_object().into_iter().flatten();
    assert_eq!(statement["Effect"], "Allow");
    strings(&statement["Action"]).contains(&call.action)
        && is_like(&resource, &statement["Resource"])
        && conditions.all(|(operator, keys)| {
            assert_eq!(operator, "StringLikeIfExists", "teach this test the operator");
            is_like(&text(&input["NamespaceName"]), &keys["servicediscovery:NamespaceName"])
        })
}

fn is_like(value: &str, patterns: &Value) -> bool {
    fn matches(value: &str, pattern: &str) -> bool {
        let Some((head, tail)) = pattern.split_once('*') else { return value == pattern };
        value
            .strip_prefix(head)
            .is_some_and(|rest| (0..=rest.len()).any(|skip| matches(&rest[skip..], tail)))
    }
    strings(patterns).iter().any(|pattern| matches(value, pattern))
}
