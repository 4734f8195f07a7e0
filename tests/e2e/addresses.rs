//! Which address and port a consumer is given, in each network mode.

use std::net::Ipv4Addr;

use cloudmap_sd_tests::{NAMESPACE, Stack, definition};
use model::Reason;
use serde_json::{Value, json};
use shared::settings::PlacementKind::{self, Catalog};
use simulator::{ConnectPort, Launch, Registry, ServiceSpec, TaskSpec};

use crate::{set, web, with};

for_both_placements!(paused:
    a_bridge_port_label_gives_its_own_binding,
    two_containers_on_one_container_port_get_their_own_host_ports,
    each_protocol_uses_its_own_binding,
    a_port_that_nothing_binds_is_held_back,
    a_health_check_on_the_servers_port_follows_the_server,
    host_mode_needs_no_port_mapping,
    the_network_mode_decides_and_not_the_attachments,
    ipv6_is_bracketed_and_dual_stack_gives_one_target,
    awsvpc_on_ec2_uses_the_tasks_own_interface,
    two_ports_of_one_container_are_two_targets,
    a_task_in_three_services_is_one_target_with_its_ports_service,
    an_unknown_port_name_lists_the_names_that_exist,
);

fn on_host(host_ports: &[(u16, u16)]) -> TaskSpec {
    let host_ports = host_ports.iter().copied().collect();
    TaskSpec { ipv4: Some(Ipv4Addr::new(127, 0, 0, 9)), host_ports, ..TaskSpec::default() }
}

fn routed(port: &str) -> Value {
    json!({ "prometheus.io/port": port, "traefik.enable": "true", "traefik.http.services.s.loadbalancer.server.port": port })
}

async fn assert_both(stack: &Stack, address: &str) {
    assert_eq!((stack.targets().await, stack.servers().await), (set([address]), set([address])));
    assert_eq!(stack.problems().await, []);
}

async fn a_bridge_port_label_gives_its_own_binding(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let ports = json!([{ "containerPort": 80 }, { "containerPort": 81 }]);
    let mut api = with(definition("api", "bridge", &routed("81")), "portMappings", ports);
    api.as_object_mut().expect("an object").remove("networkMode");
    stack.run(api, on_host(&[(80, 32134), (81, 32135)])).await;
    assert_both(&stack, "127.0.0.9:32135").await;
}

async fn two_containers_on_one_container_port_get_their_own_host_ports(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let container = |name, host| {
        let ports = json!([{ "containerPort": 80, "hostPort": host }]);
        json!({ "name": name, "portMappings": ports, "dockerLabels": { "prometheus.io/port": "80" } })
    };
    let containers = json!([container("a", 32001), container("b", 32002)]);
    stack.run(json!({ "family": "api", "containerDefinitions": containers }), on_host(&[])).await;
    let groups = stack.get("/prometheus").await.json();
    let seen = [0, 1].map(|i| {
        json!([groups[i]["labels"]["__meta_ecs_container_name"], groups[i]["targets"][0]])
    });
    assert_eq!(seen, [json!(["a", "127.0.0.9:32001"]), json!(["b", "127.0.0.9:32002"])]);
}

async fn each_protocol_uses_its_own_binding(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let mut labels = routed("53");
    labels["traefik.tcp.services.t.loadbalancer.server.port"] = json!("53");
    labels["traefik.udp.services.u.loadbalancer.server.port"] = json!("53");
    let ports = json!([
        { "containerPort": 53, "hostPort": 32002, "protocol": "udp" },
        { "containerPort": 53, "hostPort": 32001, "protocol": "tcp" },
    ]);
    stack
        .run(with(definition("dns", "bridge", &labels), "portMappings", ports), on_host(&[]))
        .await;
    assert_both(&stack, "127.0.0.9:32001").await;
    let document = stack.get("/traefik").await.json();
    assert_eq!(
        document["tcp"]["services"]["t"]["loadBalancer"]["servers"][0]["address"],
        "127.0.0.9:32001"
    );
    assert_eq!(
        document["udp"]["services"]["u"]["loadBalancer"]["servers"][0]["address"],
        "127.0.0.9:32002"
    );
}

async fn a_port_that_nothing_binds_is_held_back(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let task = stack.run(definition("api", "bridge", &routed("8090")), on_host(&[])).await;
    assert_eq!((stack.targets().await, stack.servers().await), (set([]), set([])));
    let problems = stack.problems().await;
    assert_eq!(problems.len(), 2, "{problems:?}");
    for problem in problems {
        assert_eq!(
            (problem.reason, problem.task.expect("a task").as_str()),
            (Reason::PortNotBound, task.as_str())
        );
        assert!(problem.message.contains("8090") && problem.message.contains("portMappings"));
    }
}

async fn a_health_check_on_the_servers_port_follows_the_server(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let checked_on = |port| {
        let mut labels = routed("8080");
        labels["traefik.http.services.s.loadbalancer.healthcheck.path"] = json!("/up");
        labels["traefik.http.services.s.loadbalancer.healthcheck.port"] = json!(port);
        let ports = json!([{ "containerPort": 8080 }, { "containerPort": 9000 }]);
        with(definition("api", "bridge", &labels), "portMappings", ports)
    };
    let first = stack.run(checked_on("8080"), on_host(&[])).await;
    let document = stack.get("/traefik").await.json();
    assert_eq!(
        document["http"]["services"]["s"]["loadBalancer"]["healthCheck"],
        json!({ "path": "/up" })
    );
    assert_eq!(stack.problems().await, []);

    stack.aws.stop_task(&first);
    stack.run(checked_on("9000"), on_host(&[])).await;
    assert_eq!(stack.problems().await[0].reason, Reason::HealthCheckPort);
}

async fn host_mode_needs_no_port_mapping(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    stack
        .run(
            with(definition("api", "host", &routed("443")), "portMappings", json!([])),
            on_host(&[]),
        )
        .await;
    assert_both(&stack, "127.0.0.9:443").await;
}

async fn the_network_mode_decides_and_not_the_attachments(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let arn = stack.aws.register_definition(definition("api", "bridge", &routed("http")));
    let connect = vec![ConnectPort::new(NAMESPACE, "http", "api")];
    stack.aws.deploy(&ServiceSpec { connect, ..ServiceSpec::new("shop", "api", &arn) });
    stack.aws.start_task("shop", "api", on_host(&[(8080, 32100)]));
    stack.drain().await;
    // Not the proxy's port, which is the one on ECS's instance.
    assert_both(&stack, "127.0.0.9:32100").await;
}

async fn ipv6_is_bracketed_and_dual_stack_gives_one_target(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let ipv6 = "2001:db8::5".parse().ok();
    let only_v6 = stack.run(web("api"), TaskSpec { ipv6, ..TaskSpec::default() }).await;
    assert_both(&stack, "[2001:db8::5]:8080").await;

    stack.aws.stop_task(&only_v6);
    stack.run(web("api"), TaskSpec { ipv6, ..on_host(&[]) }).await;
    assert_both(&stack, "127.0.0.9:8080").await;
}

async fn awsvpc_on_ec2_uses_the_tasks_own_interface(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    stack.run(web("api"), TaskSpec { launch: Launch::Ec2, ..on_host(&[]) }).await;
    assert_both(&stack, "127.0.0.9:8080").await;
    assert_eq!(stack.aws.calls().count("", "ec2:"), 0);
}

async fn two_ports_of_one_container_are_two_targets(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let labels = json!({
        "prometheus.endpoints.app.port": "8080", "prometheus.endpoints.app.path": "/a",
        "prometheus.endpoints.jmx.port": "9106", "prometheus.endpoints.jmx.path": "/b",
    });
    stack.run(definition("api", "awsvpc", &labels), on_host(&[])).await;
    let groups = stack.get("/prometheus").await.json();
    let seen =
        [0, 1].map(|i| json!([groups[i]["targets"][0], groups[i]["labels"]["__metrics_path__"]]));
    assert_eq!(seen, [json!(["127.0.0.9:8080", "/a"]), json!(["127.0.0.9:9106", "/b"])]);
}

async fn a_task_in_three_services_is_one_target_with_its_ports_service(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let ports = json!([{ "name": "http", "containerPort": 8080 }, { "name": "admin", "containerPort": 9106 }]);
    let api = with(
        definition("api", "awsvpc", &json!({ "prometheus.io/port": "admin" })),
        "portMappings",
        ports,
    );
    let arn = stack.aws.register_definition(api);
    let connect = vec![
        ConnectPort::new(NAMESPACE, "http", "api"),
        ConnectPort::new(NAMESPACE, "admin", "admin"),
    ];
    let registry = Some(Registry::new(NAMESPACE, "api-dns"));
    stack.aws.deploy(&ServiceSpec { connect, registry, ..ServiceSpec::new("shop", "api", &arn) });
    let task = stack.aws.start_task("shop", "api", on_host(&[]));
    stack.drain().await;

    let prefix = "arn:aws:ecs:us-east-1:123456789012";
    let expected = json!([{
        "targets": ["127.0.0.9:9106"],
        "labels": {
            "__meta_cloudmap_namespace_name": NAMESPACE,
            "__meta_cloudmap_service_name": "admin",
            "__meta_ecs_account": "123456789012",
            "__meta_ecs_availability_zone": "us-east-1a",
            "__meta_ecs_cluster": "shop",
            "__meta_ecs_cluster_arn": format!("{prefix}:cluster/shop"),
            "__meta_ecs_container_label_prometheus_io_port": "admin",
            "__meta_ecs_container_name": "app",
            "__meta_ecs_deployment_id": stack.aws.events(&task)[0]["detail"]["startedBy"],
            "__meta_ecs_desired_status": "RUNNING",
            "__meta_ecs_family": "api",
            "__meta_ecs_health_status": "UNKNOWN",
            "__meta_ecs_ip_address": "127.0.0.9",
            "__meta_ecs_last_status": "RUNNING",
            "__meta_ecs_launch_type": "FARGATE",
            "__meta_ecs_network_mode": "awsvpc",
            "__meta_ecs_port_name": "admin",
            "__meta_ecs_region": "us-east-1",
            "__meta_ecs_revision": "1",
            "__meta_ecs_service": "api",
            "__meta_ecs_task_arn": format!("{prefix}:task/shop/{task}"),
            "__meta_ecs_task_definition": arn,
            "__meta_ecs_task_group": "service:api",
            "__meta_ecs_task_id": task,
        },
    }]);
    assert_eq!(stack.get("/prometheus").await.json(), expected);
}

async fn an_unknown_port_name_lists_the_names_that_exist(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let labels =
        json!({ "prometheus.endpoints.a.port": "admin", "prometheus.endpoints.http.path": "/m" });
    stack.run(definition("api", "awsvpc", &labels), on_host(&[])).await;
    assert_eq!(stack.targets().await, set(["127.0.0.9:8080"]));
    assert_eq!(
        Vec::from_iter(stack.problems().await.iter().map(ToString::to_string)),
        [
            r#"shop/api: container "app": prometheus.endpoints.a.port names the port "admin", but its only named port is "http"."#
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_port_in_a_range_maps_by_offset() {
    let stack = Stack::new(Catalog).await;
    let ports = json!([{ "containerPortRange": "7000-7009" }]);
    stack
        .run(
            with(definition("api", "bridge", &routed("7003")), "portMappings", ports),
            on_host(&[(7000, 40000)]),
        )
        .await;
    assert_both(&stack, "127.0.0.9:40003").await;
}
