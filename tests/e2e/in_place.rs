//! The `in-place` placement: ECS's own instances gain the record, and lose nothing.

use std::sync::Mutex;
use std::time::Duration;

use aws_sdk_servicediscovery::types::HealthStatusFilter;
use cloudmap_sd_tests::{NAMESPACE, Stack, definition};
use model::Reason;
use serde_json::{Value, json};
use shared::aws::cloud_map::CloudMap;
use shared::settings::{PlacementKind::InPlace, Variable};
use simulator::{
    Attributes, Conditions, ConnectPort, Instance, Interference, Registry, ServiceSpec, Simulator,
    TaskSpec,
};

use crate::SECOND;
use crate::{CATALOG, addresses, set, web, with};

fn deploy_connected(stack: &Stack, definition: Value, connect: Vec<ConnectPort>) {
    let name = definition["family"].as_str().expect("a family").to_owned();
    let arn = stack.aws.register_definition(definition);
    stack.aws.deploy(&ServiceSpec { connect, ..ServiceSpec::new("shop", &name, &arn) });
}

fn start_connected(stack: &Stack, definition: Value) -> String {
    let name = definition["family"].as_str().expect("a family").to_owned();
    deploy_connected(stack, definition, vec![ConnectPort::new(NAMESPACE, "http", &name)]);
    stack.aws.start_task("shop", &name, TaskSpec::default())
}

pub fn instance(stack: &Stack, service: &str, task: &str) -> Instance {
    stack
        .aws
        .instances(NAMESPACE)
        .remove(&(service.to_owned(), task.to_owned()))
        .expect("an instance")
}

fn stands_for(instance: &Instance) -> [Option<&str>; 3] {
    ["ECS_CONTAINER_NAME", "ECS_CONTAINER_PORT", "ECS_PORT_NAME"]
        .map(|key| instance.attributes.get(key).map(String::as_str))
}

pub fn our_changes(stack: &Stack) -> usize {
    stack
        .aws
        .instance_changes()
        .iter()
        .filter(|it| it.caller != "ecs" && it.namespace != CATALOG)
        .count()
}

#[tokio::test(start_paused = true)]
async fn a_plain_query_by_a_labels_attribute_finds_that_teams_tasks() {
    let stack = Stack::new(InPlace).await;
    let of_team = |team| definition("api", "awsvpc", &json!({ "cloudmap.team": team }));
    let wanted = start_connected(&stack, of_team("payments"));
    start_connected(&stack, of_team("search"));
    stack.drain().await;

    let cloud_map = CloudMap::new(&stack.aws.sdk_config("anybody"));
    let namespace = cloud_map
        .namespace(&stack.aws.create_namespace(NAMESPACE))
        .await
        .expect("a read")
        .expect("it exists");
    let client = aws_sdk_servicediscovery::Client::new(
        &stack.aws.sdk_config("anybody").to_builder().endpoint_url("http://localhost").build(),
    );
    let query = client.discover_instances().namespace_name(namespace.http_name).service_name("api");
    let found = query
        .health_status(HealthStatusFilter::All)
        .query_parameters("team", "payments")
        .send()
        .await
        .expect("an answer");
    let [found] = found.instances() else { panic!("one instance: {found:?}") };
    let attributes = found.attributes().expect("attributes");
    assert_eq!(found.instance_id(), Some(wanted.as_str()));
    assert_eq!(
        [&attributes["ECS_SERVICE_NAME"], &attributes["ECS_CONTAINER_NAME"]],
        ["api", "app"]
    );
}

#[tokio::test(start_paused = true)]
async fn every_instance_keeps_ecss_attributes_and_says_which_port_it_is() {
    for mode in ["awsvpc", "bridge"] {
        let stack = Stack::new(InPlace).await;
        let mut api = definition(
            "api",
            mode,
            &json!({ "prometheus.io/port": "http", "cloudmap.DeploymentId": "mine" }),
        );
        let sidecar = json!({ "name": "sidecar", "portMappings": [{ "name": "admin", "containerPort": 9106 }] });
        api["containerDefinitions"].as_array_mut().expect("a list").push(sidecar);
        let overridden = ConnectPort {
            ingress_port_override: Some(15000),
            ..ConnectPort::new(NAMESPACE, "http", "api")
        };
        let connect = vec![overridden, ConnectPort::new(NAMESPACE, "admin", "admin")];
        let registry = Some(Registry {
            srv: Some(("app".to_owned(), 8080)),
            ..Registry::new(NAMESPACE, "api-srv")
        });
        stack.aws.deploy(&ServiceSpec {
            connect,
            registry,
            ..ServiceSpec::new("shop", "api", &stack.aws.register_definition(api))
        });
        let task = stack.aws.start_task(
            "shop",
            "api",
            TaskSpec { host_ports: [(8080, 8080)].into(), ..TaskSpec::default() },
        );
        stack.drain().await;

        let http = [Some("app"), Some("8080"), Some("http")];
        assert_eq!(stands_for(&instance(&stack, "api", &task)), http);
        assert_eq!(stands_for(&instance(&stack, "api-srv", &task)), http);
        assert_eq!(
            stands_for(&instance(&stack, "admin", &task)),
            [Some("sidecar"), Some("9106"), Some("admin")]
        );
        for registered in stack.aws.instance_changes().into_iter().filter(|it| it.caller == "ecs") {
            let of_ecs = |mut attributes: Attributes| {
                attributes.remove("AWS_INIT_HEALTH_STATUS");
                attributes
            };
            let now = model::codec::strip(&instance(&stack, &registered.service, &task).attributes);
            assert_eq!(of_ecs(now), of_ecs(registered.attributes.expect("a registration")));
        }
        assert_eq!(stack.targets().await, addresses(&stack, &[&task]));
        assert_eq!(stack.problems().await[0].reason, Reason::AttributeRefused);
        assert_eq!(stack.aws.instances(CATALOG).len(), 1, "only the marker");
    }
}

#[tokio::test(start_paused = true)]
async fn many_labels_fit_in_the_slots_that_ecs_leaves() {
    let stack = Stack::new(InPlace).await;
    let attributes = (0..40).map(|n| (format!("cloudmap.key{n:02}"), "v".to_owned()));
    let labels: Value =
        attributes.chain([("prometheus.io/port".to_owned(), "8080".to_owned())]).collect();
    let task = stack.run(definition("api", "awsvpc", &labels), TaskSpec::default()).await;
    let attributes = instance(&stack, "api", &task).attributes;
    assert_eq!(attributes.keys().filter(|key| !key.starts_with("AWS_")).count(), 30);
    assert_eq!(
        (stack.targets().await.len(), stack.problems().await[0].reason),
        (1, Reason::AttributeRefused)
    );
}

#[tokio::test(start_paused = true)]
async fn a_task_follows_its_own_deployment_and_not_the_newest() {
    let stack = Stack::new(InPlace).await;
    let old = start_connected(&stack, web("api"));
    deploy_connected(&stack, web("api"), vec![ConnectPort::new(NAMESPACE, "http", "renamed")]);
    let new = stack.aws.start_task("shop", "api", TaskSpec::default());
    stack.drain().await;
    assert_eq!(
        stands_for(&instance(&stack, "api", &old)),
        stands_for(&instance(&stack, "renamed", &new))
    );
    assert_eq!(stack.servers().await, addresses(&stack, &[&old, &new]));
}

#[tokio::test(start_paused = true)]
async fn task_sets_and_shared_namespaces_are_annotated() {
    let aws = Simulator::default();
    aws.share_namespace("platform", "210987654321");
    let stack = Stack::deploy(aws, InPlace, &[(Variable::Namespaces, "internal,platform")]);
    stack.sweep().await;
    deploy_connected(&stack, web("api"), vec![ConnectPort::new("platform", "http", "api")]);
    let shared = stack.aws.start_task("shop", "api", TaskSpec::default());
    let arn = stack.aws.register_definition(web("blue"));
    let registry = Some(Registry::new(NAMESPACE, "blue"));
    stack.aws.deploy(&ServiceSpec {
        task_set: true,
        registry,
        ..ServiceSpec::new("shop", "blue", &arn)
    });
    let in_set = stack.aws.start_task("shop", "blue", TaskSpec::default());
    stack.drain().await;
    assert_eq!(
        stack.get("/traefik?namespace=platform").await.servers(),
        addresses(&stack, &[&shared])
    );
    assert_eq!(
        stack.get("/traefik?namespace=internal").await.servers(),
        addresses(&stack, &[&in_set])
    );
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_appears_late_is_annotated_and_never_created() {
    let stack = Stack::new(InPlace).await;
    stack.aws.set_conditions(|conditions| conditions.registration = 200_000..=200_000);
    start_connected(&stack, web("api"));
    stack.run_for(199 * SECOND).await;
    assert_eq!((our_changes(&stack), stack.sweep().await.summary.failed), (0, 0));
    stack.run_for(5 * SECOND).await;
    assert_eq!(stack.servers().await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn attributes_that_ecs_overwrites_come_back_at_the_next_sweep() {
    let stack = Stack::new(InPlace).await;
    let task = start_connected(&stack, web("api"));
    stack.drain().await;
    stack.aws.overwrite_instances(&task);
    stack.settle().await;
    assert_eq!(stack.servers().await, set([]));
    stack.sweep().await;
    assert_eq!(stack.servers().await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_labelled_task_that_ecs_registers_nowhere_is_reported() {
    let stack = Stack::new(InPlace).await;
    stack.aws.run_task("shop", &stack.aws.register_definition(web("job")), TaskSpec::default());
    deploy_connected(&stack, web("api"), vec![ConnectPort::new("elsewhere", "http", "api")]);
    stack.aws.start_task("shop", "api", TaskSpec::default());
    stack.drain().await;
    stack.sweep().await;
    let problems = stack.problems().await;
    assert_eq!(
        Vec::from_iter(problems.iter().map(|it| it.service.as_deref())),
        [Some("api"), Some("job")]
    );
    assert!(
        problems
            .iter()
            .all(|it| it.reason == Reason::NotRegistered && it.message.contains("catalog"))
    );
}

#[tokio::test(start_paused = true)]
async fn an_ordinary_stop_writes_nothing() {
    let stack = Stack::new(InPlace).await;
    let task = start_connected(&stack, web("api"));
    stack.drain().await;
    // Slower than a recheck, which must not remove the instance of a task that is RUNNING.
    stack.aws.set_conditions(|conditions| conditions.deactivation = 100_000..=100_000);
    stack.aws.stop_task(&task);
    stack.run_for(50 * SECOND).await;
    stack.sweep().await;
    stack.drain().await;
    assert_eq!((our_changes(&stack), stack.aws.instances(NAMESPACE).len()), (1, 0));
}

/// Stops the task just before the annotator's `nth` call, for every call of its first look, with
/// ECS's deregistration done by then or still pending, and with the stop's events lost or not.
#[tokio::test(start_paused = true)]
async fn no_instance_outlives_its_task_in_any_order_of_read_write_and_deregistration() {
    let (mut resurrected, mut blocked) = (0, 0);
    for nth in 1..=20 {
        for (delay, operation, events_lost) in
            [(0, 20, false), (100, 20, false), (100, 20, true), (0, 900, true)]
        {
            let stack = Stack::new(InPlace).await;
            let task = start_connected(&stack, web("api"));
            stack.aws.skip(SECOND);
            stack.aws.set_conditions(|conditions| conditions.operation = operation..=operation);
            let (aws, id, calls) = (stack.aws.clone(), task.clone(), Mutex::new(0));
            let stop = move || {
                aws.set_conditions(|it| {
                    it.faults.chances =
                        [(simulator::Fault::LostEvent, f64::from(events_lost))].into()
                });
                aws.stop_task(&id);
            };
            let stop_in_between = stop.clone();
            stack.aws.interfere(move |_| {
                let mut calls = calls.lock().expect("no panic");
                *calls += 1;
                (*calls == nth)
                    .then(&stop_in_between)
                    .map(|()| Interference::Delay(Duration::from_millis(delay)))
            });
            let batch = stack.aws.receive().await;
            stack
                .aws
                .complete(&batch, &stack.invoke(batch.payload.clone()).await.expect("no error"));
            // If the look had fewer calls, the stop comes while our write is pending.
            stop();
            stack.run_for(45 * SECOND).await;
            assert_eq!(
                stack.aws.instances(NAMESPACE).len(),
                0,
                "stopped at call {nth}, {delay} ms before it arrived"
            );

            let changes = stack.aws.instance_changes().into_iter().filter(|it| it.instance == task);
            let order: Vec<_> =
                changes.map(|it| (it.caller == "ecs", it.attributes.is_some())).collect();
            resurrected +=
                usize::from(order == [(true, true), (true, false), (false, true), (false, false)]);
            blocked += usize::from(order == [(true, true), (false, true), (false, false)]);
            stack.aws.stop_interfering();
        }
    }
    assert!(
        resurrected > 0 && blocked > 0,
        "the races were forced {resurrected} and {blocked} times"
    );
}

#[tokio::test(start_paused = true)]
async fn instances_that_we_had_no_hand_in_are_left_alone() {
    let stack = Stack::new(InPlace).await;
    let labelled = start_connected(&stack, web("api"));
    let unlabelled = start_connected(&stack, definition("db", "awsvpc", &json!({})));
    stack.drain().await;
    let (ours, ecss) = (
        instance(&stack, "api", &labelled).attributes,
        instance(&stack, "db", &unlabelled).attributes,
    );
    stack.aws.stop_task(&unlabelled);
    stack.settle().await;

    // One that ECS forgot, a database, and a task of another account with its own stack.
    stack.aws.put_instance(NAMESPACE, "db", &unlabelled, Some(ecss));
    stack.aws.put_instance(
        NAMESPACE,
        "rds",
        "primary",
        Some([("AWS_INSTANCE_IPV4".to_owned(), "127.0.0.5".to_owned())].into()),
    );
    let foreign =
        ours.into_iter().map(|(key, value)| (key, value.replace("123456789012", "210987654321")));
    stack.aws.put_instance(NAMESPACE, "theirs", "0123abcd", Some(foreign.collect()));
    let before = stack.aws.instances(NAMESPACE);
    stack.run_for(600 * SECOND).await;
    stack.sweep().await;
    stack.drain().await;
    assert_eq!(stack.aws.instances(NAMESPACE), before);
}

#[tokio::test(start_paused = true)]
async fn services_are_listed_with_paging_and_reused_for_30_s() {
    let aws = Simulator::new(Conditions { page_size: 2, ..Conditions::default() }, 0);
    let stack = Stack::deploy(aws, InPlace, &[(Variable::CacheSeconds, "1")]);
    (0..7).for_each(|n| drop(start_connected(&stack, web(&format!("api-{n}")))));
    stack.aws.cloud_map_service(NAMESPACE, "empty");
    stack.drain().await;
    stack.sweep().await;
    let lists_after = async |seconds: u32| {
        tokio::time::sleep(SECOND * seconds).await;
        stack.aws.take_calls();
        assert_eq!(stack.servers().await.len(), 7);
        stack.aws.calls().count("discovery", "servicediscovery:ListServices") > 0
    };
    assert_eq!(
        [lists_after(0).await, lists_after(29).await, lists_after(2).await],
        [true, false, true]
    );
    stack.aws.delete_cloud_map_service(NAMESPACE, "empty");
    assert!(lists_after(2).await, "a deleted service is no failure");
}

#[tokio::test(start_paused = true)]
async fn a_tls_port_is_reported_unless_the_proxy_listens_elsewhere() {
    for (ingress_port_override, reasons) in
        [(None, &[Reason::ServiceConnectTls][..]), (Some(15000), &[])]
    {
        let stack = Stack::new(InPlace).await;
        let port = ConnectPort {
            tls: true,
            ingress_port_override,
            ..ConnectPort::new(NAMESPACE, "http", "api")
        };
        deploy_connected(
            &stack,
            with(web("api"), "dockerLabels", json!({ "prometheus.io/port": "http" })),
            vec![port],
        );
        stack.aws.start_task("shop", "api", TaskSpec::default());
        stack.drain().await;
        assert_eq!(Vec::from_iter(stack.problems().await.iter().map(|it| it.reason)), reasons);
    }
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_is_deleted_is_a_503_until_it_is_made_again() {
    let stack = Stack::new(InPlace).await;
    assert_eq!(stack.servers().await, set([]));
    stack.aws.delete_namespace(NAMESPACE);
    assert!(stack.get("/traefik").await.refusal(503).contains("CLOUDMAP_SD_NAMESPACES"));

    let task = stack.run(web("api"), TaskSpec::default()).await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&task]));
}

#[tokio::test(start_paused = true)]
async fn a_new_service_that_cloud_map_does_not_show_yet_is_asked_for_again() {
    let stack = Stack::new(InPlace).await;
    stack.aws.interfere(|call| {
        (call.action == "servicediscovery:GetService")
            .then_some(Interference::Fail("ServiceNotFound"))
    });
    let task = start_connected(&stack, web("api"));
    stack.run_for(5 * SECOND).await;
    assert_eq!(stack.servers().await, set([]));

    stack.aws.stop_interfering();
    stack.run_for(5 * SECOND).await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&task]));
}
