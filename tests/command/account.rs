//! `--stack`, `--profile` and `--region`, and what is said when AWS says no.

use std::collections::BTreeMap;

use cloudmap_sd_tests::{NAMESPACE, Server, Stack, definition, http_get, project_root};
use serde_json::json;
use serde_norway::Value as Yaml;
use shared::settings::{PlacementKind, Variable};
use simulator::{Interference, QUEUE_URL, Simulator, TaskSpec};

use crate::shell::{CALLER, Shell};

pub fn template() -> Yaml {
    let text = std::fs::read_to_string(project_root().join("template.yaml"));
    serde_norway::from_str(&text.expect("the template")).expect("YAML")
}

/// Describes `stack` as `sd`, under the names that the real template has, with `more` outputs.
pub fn describe_as_deployed(stack: &Stack, more: &[(&str, &str)]) {
    describe_as("sd", stack, more);
}

pub fn describe_as(stack_name: &str, stack: &Stack, more: &[(&str, &str)]) {
    let template = template();
    let variables = template["Globals"]["Function"]["Environment"]["Variables"].as_mapping();
    let (mut parameters, mut outputs) = (BTreeMap::new(), BTreeMap::new());
    for (variable, reference) in variables.expect("variables") {
        let name = reference.as_str().expect("a !Ref");
        let value = stack.variables.iter().find(|(it, _)| variable.as_str() == Some(it));
        if template["Parameters"].get(name).is_some() {
            parameters.insert(name.to_owned(), value.unwrap_or_default().1.to_owned());
        }
    }
    for variable in [Variable::Sources, Variable::TraefikParameters] {
        let value = stack.variables.get(variable);
        parameters.extend(value.map(|value| (format!("{variable:?}"), value.to_owned())));
    }
    let catalog = stack.settings().catalog.as_str();
    for (name, value) in [&[("Catalog", catalog), ("QueueUrl", QUEUE_URL)], more].concat() {
        assert!(template["Outputs"].get(name).is_some(), "the template has no output {name}");
        outputs.insert(name.to_owned(), value.to_owned());
    }
    stack.aws.put_stack(stack_name, &parameters, &outputs);
}

#[tokio::test]
async fn a_stack_supplies_every_setting_whatever_the_shell_has() {
    let settings = [
        (Variable::Shards, "16"),
        (Variable::NamespaceQuota, "5000"),
        (Variable::Clusters, "shop"),
        (Variable::LabelPrefixes, "team"),
        (Variable::TagPrefixes, "R&D"),
    ];
    let stack = Stack::deploy(Simulator::default(), PlacementKind::InPlace, &settings);
    let labels = json!({ "traefik.enable": "true", "team": "checkout" });
    let task = TaskSpec { tags: [("R&D".into(), "yes".into())].into(), ..TaskSpec::default() };
    stack.run(definition("api", "awsvpc", &labels), task.clone()).await;
    let unwatched = stack.deploy_service(definition("other", "awsvpc", &labels)).definition;
    stack.aws.run_task("other", &unwatched, task);
    stack.sweep().await;
    let secret = stack.aws.put_secret("traefik", "from-the-stack");
    describe_as_deployed(&stack, &[("TraefikSecret", &secret)]);

    let mut shell = Shell::new(&stack.aws).await;
    shell.set("CLOUDMAP_SD_SHARDS", "2");
    shell.set("CLOUDMAP_SD_NAMESPACES", &format!("not-{NAMESPACE}"));
    assert_eq!(
        shell.run("status --stack sd --json").await.json(0),
        stack.get("/status").await.json()
    );
    assert_eq!(shell.run("sweep --stack sd --json").await.json(0)["changes"], json!([]));
    assert_eq!(shell.run("explain api --stack sd").await.status, 0);

    let (_server, address) = shell.serve("--stack sd").await;
    let token = [("authorization", "Bearer from-the-stack")];
    let get = async |route| http_get(&format!("http://{address}/{route}"), &token).await.unwrap();
    assert_eq!((get("traefik").await.servers().len(), get("prometheus").await.status), (1, 401));
}

#[tokio::test]
async fn a_profile_supplies_the_credentials_and_the_region() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    let mut shell = Shell::of(&stack).await;
    for name in ["AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
        shell.variables.remove(name);
    }
    let keys = "aws_access_key_id = of-work\naws_secret_access_key = dummy";
    shell.write("config", format!("[profile work]\nregion = us-east-1\n{keys}\n"));
    shell.set("AWS_CONFIG_FILE", "config");
    assert_eq!(shell.run("status --profile work").await.status, 0);
    assert!(stack.aws.calls().count("of-work", "") > 0);

    let mut sentences = Vec::new();
    for flags in
        ["", " --profile wrok", " --region us-east-1", " --region us-east-1 --profile wrok"]
    {
        sentences.push(shell.run(&format!("status{flags}")).await.error().to_owned());
    }
    insta::assert_snapshot!("missing_region_or_credentials", sentences.join("\n"));
}

#[tokio::test]
async fn a_missing_stack_is_one_sentence() {
    let aws = Simulator::default();
    aws.put_stack("other", &BTreeMap::new(), &BTreeMap::new());
    let (shell, mut sentences) = (Shell::new(&aws).await, Vec::new());
    for arguments in ["status", "status --stack absent", "status --stack other"] {
        sentences.push(shell.run(arguments).await.error().to_owned());
    }
    insta::assert_snapshot!("missing_stack", sentences.join("\n"));
}

#[tokio::test]
async fn a_refusal_is_one_sentence_that_names_what_is_missing() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    let labels = json!({ "prometheus.io/scrape": "true" });
    stack.run(definition("api", "bridge", &labels), TaskSpec::default()).await;
    let shell = Shell::of(&stack).await;
    let denied = "AccessDeniedException";
    for (arguments, action, code) in [
        ("status --stack sd", "cloudformation:DescribeStacks", "AccessDenied"),
        ("status", "servicediscovery:GetNamespace", denied),
        ("status", "servicediscovery:DiscoverInstances", denied),
        ("explain api", "ecs:ListClusters", denied),
        ("explain api", "ecs:DescribeTaskDefinition", denied),
        ("explain api", "ec2:DescribeInstances", "UnauthorizedOperation"),
        ("sweep --dry-run", "ecs:ListTasks", denied),
        ("sweep --dry-run", "ecs:DescribeTasks", denied),
        ("sweep", "servicediscovery:RegisterInstance", denied),
    ] {
        stack
            .aws
            .interfere(move |call| (call.action == action).then_some(Interference::Fail(code)));
        let ran = shell.run(arguments).await;
        assert!(ran.error().contains(action), "{ran:?}");
    }
    stack.aws.interfere(|_| Some(Interference::Fail("ExpiredTokenException")));
    assert!(shell.run("status").await.error().contains("have expired"));
    stack.aws.interfere(|_| Some(Interference::Fail("UnrecognizedClientException")));
    assert!(shell.run("status").await.error().contains("does not know your credentials"));
}

#[tokio::test]
async fn a_named_profile_wins_over_the_keys_in_the_environment() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    let mut shell = Shell::of(&stack).await;
    shell.write(
        "config",
        "[profile other]\naws_access_key_id = of-other\naws_secret_access_key = dummy\n",
    );
    shell.set("AWS_CONFIG_FILE", "config");
    assert_eq!(shell.run("status --profile other").await.status, 0);
    assert!(shell.run("status --profile absent").await.error().contains("absent"));
    let calls = stack.aws.calls();
    assert!(calls.count("of-other", "") > 0 && calls.count(CALLER, "") == 0, "{calls:?}");
}

#[tokio::test]
async fn a_profile_from_aws_login_supplies_the_credentials() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    let mut shell = Shell::of(&stack).await;
    shell.write(
        "config",
        "[profile console]\nlogin_session = arn:aws:iam::123456789012:user/example\n",
    );
    let token = json!({
        "accessToken": {
            "accessKeyId": "of-login", "secretAccessKey": "dummy", "sessionToken": "dummy",
            "accountId": "123456789012", "expiresAt": "2099-01-01T00:00:00Z",
        },
        "tokenType": "aws_sigv4", "clientId": "dummy", "refreshToken": "dummy", "dpopKey": "dummy",
    });
    // The file's name is the SHA-256 of the session's ARN.
    shell.write(
        "9bb204a438cc20be99d2d29d20b0e03df71ad02dd9a3d26f545325e5731681a5.json",
        token.to_string(),
    );
    shell.set("AWS_CONFIG_FILE", "config");
    shell.set("AWS_LOGIN_CACHE_DIRECTORY", ".");
    let ran = shell.run("status --profile console").await;
    assert!(ran.status == 0 && stack.aws.calls().count("of-login", "") > 0, "{ran:?}");
}

#[tokio::test]
async fn every_client_goes_through_the_proxy_in_the_environment() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    let labels = json!({ "prometheus.io/scrape": "true" });
    stack.run(definition("api", "bridge", &labels), TaskSpec::default()).await;
    describe_as_deployed(&stack, &[]);
    let mut shell = Shell::new(&stack.aws).await;

    // The simulator answers a request for any host, so it is its own proxy. Nothing listens on port 1.
    let simulator = shell.variables["AWS_ENDPOINT_URL"].clone();
    shell.set("AWS_ENDPOINT_URL", "http://127.0.0.1:1");
    shell.set("HTTP_PROXY", &simulator);
    assert_eq!(shell.run("explain api --stack sd").await.status, 0);
    assert!(stack.aws.calls().count(CALLER, "ec2:") > 0);
    shell.set("NO_PROXY", "127.0.0.1");
    shell.run("status --stack sd").await.error();

    let (asked, mut tunnels) = tokio::sync::mpsc::unbounded_channel();
    let proxy = Server::start(move |request| {
        let _ = asked.send(format!("{} {}", request.method(), request.uri()));
        std::future::ready(
            http::Response::builder().status(403).body("".into()).expect("a response"),
        )
    });
    let proxy = proxy.await;
    shell.variables.remove("NO_PROXY");
    shell.set("AWS_ENDPOINT_URL", "https://127.0.0.1:1");
    shell.set("HTTPS_PROXY", &proxy.url(""));
    shell.run("status --stack sd").await.error();
    assert_eq!(tunnels.try_recv().as_deref(), Ok("CONNECT 127.0.0.1:1"));
}

#[tokio::test]
async fn the_fips_and_dual_stack_settings_reach_cloudformation() {
    for (variable, name) in
        [("AWS_USE_FIPS_ENDPOINT", "FIPS"), ("AWS_USE_DUALSTACK_ENDPOINT", "Dualstack")]
    {
        let mut shell = Shell::offline().await;
        shell.set(variable, "true");
        // The SDK refuses either beside our loopback endpoint, and so shows that it has read them.
        let ran = shell.run("status --stack sd").await;
        assert!(ran.error().contains("DescribeStacks") && ran.error().contains(name), "{ran:?}");
    }
}
