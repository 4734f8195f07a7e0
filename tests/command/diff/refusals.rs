//! What cannot be compared is never "no differences".

use cloudmap_sd_tests::{Server, Stack, free_port};
use shared::settings::PlacementKind;
use simulator::{Aim, Interference, Outage, ServiceSpec, Simulator, TaskSpec};

use super::{at, rawdata, routed, settled};
use crate::shell::Shell;

#[tokio::test]
async fn an_api_that_gives_no_table_is_named_with_the_cause() {
    let stack = settled().await;
    stack.run(routed("api", ""), at(2)).await;
    let shell = Shell::new(&stack.aws).await;
    let no_targets = r#"{"data": {"activeTargets": []}}"#;
    for (flag, status, body, cause) in [
        ("traefik", 200, "<html>", "is not Traefik's /api/rawdata"),
        ("traefik", 200, "{}", "is not Traefik's /api/rawdata"),
        ("traefik", 200, no_targets, "is not Traefik's /api/rawdata"),
        ("traefik", 200, "", "empty or cut short"),
        ("traefik", 200, r#"{"routers": {"api@internal": {}}}"#, "no router of the ECS provider"),
        ("traefik", 200, &rawdata(&[9]), "check --region and --profile"),
        ("traefik", 302, "", "no redirect is followed"),
        ("traefik", 403, "", "--user"),
        ("traefik", 404, "", "turn on Traefik's API"),
        ("traefik", 502, "", "502"),
        ("prometheus", 200, "<html>", "is not Prometheus's /api/v1/targets"),
        ("prometheus", 200, no_targets, "no active target"),
    ] {
        let body = bytes::Bytes::from(body.to_owned());
        let server = Server::start(move |_| {
            let response = http::Response::builder().status(status).header("location", "/in");
            std::future::ready(response.body(body.clone()).unwrap())
        });
        let server = server.await;
        let ran = shell.run(&format!("diff --{flag} {}", server.url(""))).await;
        assert!(ran.error().contains(cause), "{cause}: {ran:?}");
    }
    for (arguments, cause) in [
        (&*format!("--traefik http://127.0.0.1:{}", free_port()), "cannot be read"),
        ("--traefik 127.0.0.1:8080", "starts with http://"),
        ("--traefik saved --user ann", "NAME:PASSWORD"),
        ("--traefik saved --ca-cert saved", "holds no certificate"),
        ("--traefik saved --cluster shpo", "ECS has no cluster \"shpo\""),
    ] {
        shell.write("saved", rawdata(&[2]));
        let ran = shell.run(&format!("diff {arguments}")).await;
        assert!(ran.error().contains(cause), "{cause}: {ran:?}");
    }
}

#[tokio::test]
async fn each_call_that_is_denied_is_named() {
    let stack = settled().await;
    stack.aws.set_strategy("shop", "api", "CANARY");
    stack.run(routed("api", ""), at(2)).await;
    let mut green = routed("api", "");
    green["networkMode"] = "host".into();
    stack.run(green, at(3)).await;
    let shell = Shell::new(&stack.aws).await;
    shell.write("saved", rawdata(&[2]));
    for action in [
        "ecs:ListClusters",
        "ecs:ListTasks",
        "ecs:DescribeTasks",
        "ecs:DescribeTaskDefinition",
        "ecs:DescribeServices",
        "ecs:DescribeServiceDeployments",
        "ecs:DescribeContainerInstances",
        "ec2:DescribeInstances",
        "servicediscovery:GetService",
    ] {
        stack.aws.add_outage(Outage::new(
            action,
            Aim::Operation,
            Interference::Fail("AccessDenied"),
        ));
        let ran = shell.run("diff --traefik saved").await;
        assert!(ran.error().contains(action), "{action}: {ran:?}");
        stack.aws.end_outages();
    }
}

#[tokio::test]
async fn a_stack_that_has_not_been_swept_cannot_be_compared() {
    let shell = Shell::of(&Stack::deploy(Simulator::default(), PlacementKind::Catalog, &[])).await;
    shell.write("saved", rawdata(&[2]));
    assert!(shell.run("diff --traefik saved").await.error().contains("No sweep has finished"));
}

#[tokio::test]
async fn a_url_that_the_stack_would_refuse_cannot_be_compared() {
    let stack = Stack::deploy(Simulator::default(), PlacementKind::Catalog, &[]);
    let arn = stack.aws.register_definition(routed("api", ""));
    for cluster in ["lab", "shop"] {
        stack.aws.deploy(&ServiceSpec::new(cluster, "api", &arn));
        stack.aws.start_task(cluster, "api", TaskSpec::default());
    }
    let denied = Interference::Fail("AccessDeniedException");
    stack.aws.add_outage(Outage::new("ecs:", Aim::Cluster("lab".to_owned()), denied));
    stack.sweep().await;
    stack.aws.end_outages();
    let shell = Shell::of(&stack).await;
    shell.write("saved", rawdata(&[2]));
    let ran = shell.run("diff --traefik saved --cluster lab").await;
    assert!(ran.error().contains("which no sweep has read yet"), "{ran:?}");
}
