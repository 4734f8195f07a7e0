//! The address of a host: on EC2, on Managed Instances, on ECS Anywhere, and by its attribute.

use std::net::Ipv6Addr;

use cloudmap_sd_tests::{SWEEP, Stack};
use model::Reason;
use shared::settings::PlacementKind::{self, Catalog};
use simulator::{Launch, TaskSpec};

use crate::SECOND;
use crate::{set, web, with_mode};

for_both_placements!(paused:
    each_kind_of_host_has_its_address_unless_its_attribute_overrides_it,
);

async fn with_service(placement: PlacementKind, network_mode: &str) -> Stack {
    let stack = Stack::new(placement).await;
    stack.deploy_service(with_mode(web("api"), network_mode));
    stack
}

fn start(stack: &Stack, launch: Launch, host: u8) -> String {
    let task = TaskSpec { launch, ipv4: Some([127, 9, 0, host].into()), ..TaskSpec::default() };
    stack.aws.start_task("shop", "api", task)
}

async fn each_kind_of_host_has_its_address_unless_its_attribute_overrides_it(
    placement: PlacementKind,
) {
    for (launch, name) in [
        (Launch::Ec2, "EC2"),
        (Launch::Managed, "MANAGED_INSTANCES"),
        (Launch::External, "EXTERNAL"),
    ] {
        let stack = with_service(placement, "host").await;
        start(&stack, launch, 1);
        stack.aws.set_host_address_attribute(&start(&stack, launch, 2), "127.8.0.2");
        stack.aws.set_host_address_attribute(&start(&stack, launch, 3), "::1");
        stack.drain().await;
        let expected = set(["127.9.0.1:8080", "127.8.0.2:8080", "[::1]:8080"]);
        assert_eq!([stack.targets().await, stack.servers().await], [expected.clone(), expected]);
        assert_eq!(
            stack.get("/prometheus").await.json()[0]["labels"]["__meta_ecs_launch_type"],
            name
        );
        assert_eq!(stack.aws.calls().count("", "ssm:") > 0, launch == Launch::External);
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_on_managed_instances_has_its_own_interface() {
    let stack = with_service(Catalog, "awsvpc").await;
    start(&stack, Launch::Managed, 1);
    stack.drain().await;
    assert_eq!(stack.servers().await, set(["127.9.0.1:8080"]));
}

#[tokio::test(start_paused = true)]
async fn a_task_without_an_address_is_reported() {
    let stack = with_service(Catalog, "none").await;
    start(&stack, Launch::Ec2, 1);
    stack.settle().await;
    assert_eq!(stack.targets().await, set([]));
    assert_eq!(stack.problems().await[0].reason, Reason::NoAddress);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_systems_manager_does_not_know_costs_only_its_own_tasks() {
    let stack = with_service(Catalog, "host").await;
    let tasks = [1, 2, 3].map(|host| start(&stack, Launch::External, host));
    stack.aws.deregister_managed_node(&tasks[1]);
    stack.drain().await;
    assert_eq!(stack.servers().await, set(["127.9.0.1:8080", "127.9.0.3:8080"]));
    let problem = stack.problems().await.remove(0);
    assert!(
        problem.reason == Reason::NoAddress && problem.message.contains("cloudmap-sd.address"),
        "{problem}"
    );

    stack.aws.set_host_address_attribute(&tasks[1], "127.8.0.2");
    stack.sweep().await;
    stack.settle().await;
    assert_eq!((stack.servers().await.len(), stack.problems().await), (3, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_served_task_keeps_its_address_when_its_host_is_lost_or_its_attribute_is_wrong() {
    let stack = with_service(Catalog, "host").await;
    let tasks = [1, 2].map(|host| start(&stack, Launch::External, host));
    stack.drain().await;
    stack.aws.deregister_managed_node(&tasks[0]);
    stack.aws.set_host_address_attribute(&tasks[1], "db.example");
    stack.run_for(600 * SECOND).await;
    stack.aws.send_message(SWEEP);
    stack.run_for(120 * SECOND).await;
    assert_eq!(stack.servers().await, set(["127.9.0.1:8080", "127.9.0.2:8080"]));
}

#[tokio::test(start_paused = true)]
async fn an_attribute_that_is_no_address_is_named() {
    let stack = with_service(Catalog, "host").await;
    start(&stack, Launch::External, 1);
    stack.aws.set_host_address_attribute(&start(&stack, Launch::External, 2), "db.example");
    stack.aws.send_message(SWEEP);
    stack.run_for(120 * SECOND).await;
    assert_eq!(stack.servers().await, set(["127.9.0.1:8080"]));
    let problem = stack.problems().await.remove(0);
    assert!(problem.message.contains(r#"cloudmap-sd.address is "db.example""#), "{problem}");
}

#[tokio::test(start_paused = true)]
async fn an_ipv4_address_gets_the_ipv4_binding_though_ecs_lists_the_ipv6_one_first() {
    let stack = with_service(Catalog, "bridge").await;
    let task = TaskSpec {
        ipv4: Some([127, 9, 0, 1].into()),
        host_ports: [(8080, 49160)].into(),
        ipv6_host_ports: [(8080, 49159)].into(),
        ..TaskSpec::default()
    };
    stack.aws.start_task("shop", "api", task);
    stack.drain().await;
    assert_eq!(stack.servers().await, set(["127.9.0.1:49160"]));
}

#[tokio::test(start_paused = true)]
async fn an_ipv6_only_host_is_reached_at_the_address_of_its_interface() {
    let stack = with_service(Catalog, "bridge").await;
    let task = TaskSpec {
        ipv6: Some(Ipv6Addr::LOCALHOST),
        host_ports: [(8080, 49160)].into(),
        ipv6_host_ports: [(8080, 49159)].into(),
        ..TaskSpec::default()
    };
    stack.aws.start_task("shop", "api", task);
    stack.drain().await;
    assert_eq!((stack.servers().await, stack.problems().await), (set(["[::1]:49159"]), vec![]));
}
