//! One cluster of several fails, and tasks that are not for us.

use cloudmap_sd_tests::{NAMESPACE, Stack};
use shared::settings::PlacementKind::{self, Catalog};
use simulator::{Aim, Interference, Registry, ServiceSpec, Simulator, TaskSpec};

use super::{DENIED, SECOND, THROTTLED, fail, scheduled_sweep};
use crate::{addresses, start_unheard, web};

for_both_placements!(paused:
    a_cluster_that_is_denied_at_install_is_reported_and_the_other_is_served,
    a_cluster_that_fails_later_keeps_its_records_and_stops_no_repair,
    a_managed_daemon_has_nothing_to_copy,
);

/// A task in the cluster `lab`, which comes before `shop` in a sweep.
fn start_in_lab(stack: &Stack) -> String {
    let arn = stack.aws.register_definition(web("trial"));
    let registry = Some(Registry::new(NAMESPACE, "trial"));
    stack.aws.deploy(&ServiceSpec { registry, ..ServiceSpec::new("lab", "trial", &arn) });
    stack.aws.start_task("lab", "trial", TaskSpec::default())
}

async fn a_cluster_that_is_denied_at_install_is_reported_and_the_other_is_served(
    placement: PlacementKind,
) {
    let stack = Stack::deploy(Simulator::default(), placement, &[]);
    let (lab, shop) = (start_in_lab(&stack), start_unheard(&stack, "api", 1).remove(0));
    fail(&stack, "ecs:", Aim::Cluster("lab".to_owned()), DENIED);
    for _ in 0..2 {
        scheduled_sweep(&stack).await;
        assert_eq!(stack.servers().await, addresses(&stack, &[&shop]));
        assert_eq!(stack.get("/traefik?cluster=shop").await.status, 200);
        for url in [
            "/traefik?cluster=lab",
            "/prometheus?cluster=shop&cluster=arn:aws:ecs:us-east-1:123456789012:cluster/lab",
        ] {
            assert!(stack.get(url).await.refusal(503).contains("ecs:ListTasks"));
        }
        let [problem] = &stack.problems().await[..] else { panic!("one problem") };
        assert!(
            problem.cluster.as_deref() == Some("lab") && problem.message.contains("AccessDenied")
        );
    }

    stack.aws.end_outages();
    scheduled_sweep(&stack).await;
    assert_eq!(stack.get("/traefik?cluster=lab").await.servers(), addresses(&stack, &[&lab]));
    assert_eq!(stack.problems().await, []);
}

async fn a_cluster_that_fails_later_keeps_its_records_and_stops_no_repair(
    placement: PlacementKind,
) {
    for effect in [DENIED, THROTTLED, Interference::Hang] {
        let stack = Stack::new(placement).await;
        let (lab, stopped) =
            (start_in_lab(&stack), stack.run(web("api"), TaskSpec::default()).await);
        stack.drain().await;
        fail(&stack, "ecs:", Aim::Cluster("lab".to_owned()), effect);
        stack.aws.stop_task(&stopped);
        let started = start_unheard(&stack, "api", 1).remove(0);
        scheduled_sweep(&stack).await;

        assert_eq!(stack.servers().await, addresses(&stack, &[&lab, &started]));
        assert_eq!(stack.get("/traefik?cluster=lab").await.servers().len(), 1);
        let [problem] = &stack.problems().await[..] else { panic!("one problem") };
        assert!(problem.message.contains("lab is not swept: ecs:DescribeTasks"), "{problem}");
    }
}

async fn a_managed_daemon_has_nothing_to_copy(placement: PlacementKind) {
    let stack = Stack::deploy(Simulator::default(), placement, &[]);
    stack.aws.run_daemon("shop", "agent");
    scheduled_sweep(&stack).await;
    assert_eq!(
        (stack.get("/prometheus").await.text(), stack.problems().await),
        ("[]".into(), vec![])
    );
    assert_eq!(stack.aws.calls().count("", "ecs:DescribeTaskDefinition"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_hangs_holds_up_no_start_in_another() {
    let stack = Stack::new(Catalog).await;
    fail(&stack, "ecs:", Aim::Cluster("lab".to_owned()), Interference::Hang);
    let started_at = stack.aws.elapsed();
    start_in_lab(&stack);
    let task = stack.run(web("api"), TaskSpec::default()).await;
    let mut changes = stack.aws.instance_changes().into_iter();
    let write =
        changes.find(|it| it.instance == task && it.caller == "annotator").expect("a record");
    assert!(write.accepted_at - started_at < SECOND, "{write:?}");
}

#[tokio::test(start_paused = true)]
async fn a_url_whose_clusters_are_all_unknown_gets_an_error_on_both_routes() {
    let stack = Stack::new(Catalog).await;
    assert_eq!(stack.get("/prometheus?cluster=prdo").await.status, 200, "there is no list yet");
    stack.aws.create_cluster("prod");
    stack.sweep().await;
    stack.run(web("api"), TaskSpec::default()).await;
    for route in ["/prometheus", "/traefik"] {
        let refusal = stack.get(&format!("{route}?cluster=prdo")).await.refusal(503);
        assert!(refusal.contains("cluster=prdo"), "{refusal}");
        // One that is empty, one that is newer than the sweep, and one of two.
        for query in ["cluster=prod", "cluster=shop", "cluster=prdo&cluster=prod"] {
            assert_eq!(stack.get(&format!("{route}?{query}")).await.status, 200, "{query}");
        }
    }
}
