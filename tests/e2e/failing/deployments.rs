//! `DescribeServices`, and the names of Cloud Map services.

use std::collections::BTreeSet;

use cloudmap_sd_tests::{NAMESPACE, Stack};
use shared::settings::PlacementKind::{self, Catalog};
use simulator::{Aim, ConnectPort, Interference, ServiceSpec, TaskSpec};

use super::{DENIED, SECOND, THROTTLED, cold, fail, scheduled_sweep};
use crate::claiming;
use crate::{addresses, start_unheard, web, with_health_check, with_mode};

for_both_placements!(paused:
    a_deploy_is_served_while_describe_services_fails,
    one_unreadable_registry_costs_no_service_its_tasks,
    a_service_that_fails_a_shared_call_costs_the_others_nothing,
    a_host_that_fails_a_shared_call_costs_only_its_own_tasks,
);

async fn a_deploy_is_served_while_describe_services_fails(placement: PlacementKind) {
    for (effect, by_service_connect) in [(THROTTLED, false), (Interference::Hang, true)] {
        let stack = Stack::new(placement).await;
        let deploy = || match by_service_connect {
            true => {
                let arn = stack.aws.register_definition(with_health_check(web("api")));
                let connect = vec![ConnectPort::new(NAMESPACE, "http", "api")];
                stack.aws.deploy(&ServiceSpec { connect, ..ServiceSpec::new("shop", "api", &arn) });
            }
            false => drop(stack.deploy_service(web("api"))),
        };
        let start = || stack.aws.start_task("shop", "api", TaskSpec::default());
        deploy();
        let mut tasks = vec![start(), start(), start()];
        stack.run(web("other"), TaskSpec::default()).await;
        stack.drain().await;
        let served = async |url: &str| stack.get(url).await.servers();

        fail(&stack, "ecs:DescribeServices", Aim::Operation, effect);
        deploy();
        for _ in 0..3 {
            tasks.push(start());
            stack.run_for(10 * SECOND).await;
            stack.aws.stop_task(&tasks.remove(0));
            stack.run_for(10 * SECOND).await;
            assert_eq!(
                served("/traefik?service=api").await,
                addresses(&stack, &Vec::from_iter(&tasks))
            );
        }
        let refusal = stack.get("/traefik?namespace=internal").await.refusal(503);
        assert!(refusal.contains("shop/api") && refusal.contains("DescribeServices"), "{refusal}");
        assert_eq!(served("/traefik?namespace=internal&service=other").await.len(), 1);

        // A requeue completes the records, with no sweep.
        stack.aws.end_outages();
        stack.run_for(60 * SECOND).await;
        assert_eq!(served("/traefik?namespace=internal").await.len(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_keeps_its_age_and_so_its_names_while_describe_services_fails() {
    let stack = Stack::new(Catalog).await;
    let first = stack.run(claiming("older"), TaskSpec::default()).await;
    stack.run_for(60 * SECOND).await;
    stack.run(claiming("newer"), TaskSpec::default()).await;
    stack.drain().await;

    fail(&stack, "ecs:DescribeServices", Aim::Operation, DENIED);
    stack.run(claiming("older"), TaskSpec::default()).await;
    stack.aws.stop_task(&first);
    stack.drain().await;
    assert_eq!(
        stack.get("/traefik").await.json()["http"]["routers"]["web"]["rule"],
        "Host(`older`)"
    );
}

#[tokio::test(start_paused = true)]
async fn a_service_that_ecs_does_not_know_refuses_no_url() {
    let stack = Stack::new(Catalog).await;
    // As for a task that `RunTask` put in the group `service:api`.
    fail(
        &stack,
        "ecs:DescribeServices",
        Aim::Operation,
        Interference::Fail("ClusterNotFoundException"),
    );
    stack.run(web("api"), TaskSpec::default()).await;
    assert_eq!(
        (stack.servers().await.len(), stack.get("/traefik?namespace=internal").await.status),
        (1, 200)
    );
}

/// Ten services of five tasks, of which `service-3` fails `action`, under a cold worker.
async fn with_one_of_ten_failing(placement: PlacementKind, action: &'static str) {
    let stack = cold(&Stack::new(placement).await);
    (0..10).for_each(|n| drop(start_unheard(&stack, &format!("service-{n}"), 5)));
    fail(&stack, action, Aim::Service("service-3".to_owned()), DENIED);
    scheduled_sweep(&stack).await;

    assert_eq!(stack.servers().await.len(), 50);
    assert_eq!(stack.get("/traefik?namespace=internal&service=service-4").await.servers().len(), 5);
    let [problem] = &stack.problems().await[..] else { panic!("one problem") };
    assert_eq!(problem.service.as_deref(), Some("service-3"));
    for phrase in [action, "AccessDeniedException", "Allow "] {
        assert!(problem.message.contains(phrase), "{problem}");
    }
}

async fn one_unreadable_registry_costs_no_service_its_tasks(placement: PlacementKind) {
    with_one_of_ten_failing(placement, "servicediscovery:GetService").await;
}

async fn a_service_that_fails_a_shared_call_costs_the_others_nothing(placement: PlacementKind) {
    with_one_of_ten_failing(placement, "ecs:DescribeServices").await;
}

async fn a_host_that_fails_a_shared_call_costs_only_its_own_tasks(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    stack.deploy_service(with_mode(web("api"), "host"));
    let on_host = |n| TaskSpec { ipv4: Some([127, 9, 0, n].into()), ..TaskSpec::default() };
    let tasks = [1, 2, 3].map(|n| stack.aws.start_task("shop", "api", on_host(n)));
    let host =
        stack.aws.events(&tasks[0]).pop().expect("an event")["detail"]["containerInstanceArn"]
            .take();
    stack.aws.interfere(move |call| {
        call.input["containerInstances"].as_array()?.contains(&host).then_some(DENIED)
    });
    stack.run_for(10 * SECOND).await;
    let expected: BTreeSet<_> = addresses(&stack, &[&tasks[1], &tasks[2]]);
    assert_eq!(stack.servers().await, expected);
}
