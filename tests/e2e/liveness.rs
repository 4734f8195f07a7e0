//! What changes in ECS with no event: a lost stop, a recovery, and a host that is gone.

use cloudmap_sd_tests::{SWEEP, Stack};
use model::Reason;
use shared::settings::PlacementKind::{self, Catalog};
use simulator::{Launch, TaskSpec};

use crate::{CATALOG, SECOND, addresses, set, web, with_health_check, with_mode};

for_both_placements!(paused:
    a_task_that_is_unhealthy_at_a_sweep_is_served_within_20_s_of_its_recovery,
    a_stopped_hosts_task_is_gone_after_one_sweep_and_a_disconnected_agents_is_not,
    two_live_tasks_may_share_an_address,
);

fn at(host: u8) -> TaskSpec {
    TaskSpec { ipv4: Some([127, 9, 0, host].into()), ..TaskSpec::default() }
}

#[tokio::test(start_paused = true)]
async fn a_record_whose_stop_was_lost_goes_before_the_next_holder_of_its_address_is_served() {
    let stack = Stack::new(Catalog).await;
    let old = stack.run(web("api"), at(1)).await;
    stack.run(web("api"), at(2)).await;
    stack.drain().await;
    stack.aws.stop_task(&old);
    stack.aws.skip(60 * SECOND);
    stack.aws.purge_queue();

    stack.aws.set_conditions(|it| it.operation = 500..=500);
    let new = stack.run(web("other"), at(1)).await;
    let changes = stack.aws.instance_changes();
    let last_of = |task: &str| {
        changes.iter().rfind(|it| it.instance == task && it.namespace == CATALOG).expect("a change")
    };
    assert!(last_of(&old).attributes.is_none());
    assert!(last_of(&old).effective_at.is_some_and(|at| at <= last_of(&new).accepted_at));
    let services = stack.get("/traefik").await.json()["http"]["services"].take();
    assert_eq!(services["api"]["loadBalancer"]["servers"].as_array().map(Vec::len), Some(1));
}

async fn two_live_tasks_may_share_an_address(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    for service in ["api", "other"] {
        stack.run(web(service), at(1)).await;
        stack.drain().await;
    }
    let services = stack.get("/traefik").await.json()["http"]["services"].take();
    for service in ["api", "other"] {
        assert_eq!(services[service]["loadBalancer"]["servers"][0]["url"], "http://127.9.0.1:8080");
    }
}

async fn a_task_that_is_unhealthy_at_a_sweep_is_served_within_20_s_of_its_recovery(
    placement: PlacementKind,
) {
    for seconds_unhealthy in [1, 47, 570] {
        let stack = Stack::new(placement).await;
        let task = stack.run(with_health_check(web("api")), TaskSpec::default()).await;
        stack.run_for(3600 * SECOND).await;
        stack.aws.set_health(&task, false);
        stack.aws.send_message(SWEEP);
        stack.run_for(seconds_unhealthy * SECOND).await;
        assert_eq!(stack.servers().await, set([]));

        stack.aws.set_health(&task, true);
        stack.run_for(20 * SECOND).await;
        assert_eq!(stack.servers().await, addresses(&stack, &[&task]), "{seconds_unhealthy}");
    }
}

async fn a_stopped_hosts_task_is_gone_after_one_sweep_and_a_disconnected_agents_is_not(
    placement: PlacementKind,
) {
    for network_mode in ["host", "awsvpc"] {
        let stack = Stack::new(placement).await;
        let task = TaskSpec { launch: Launch::Ec2, ..at(1) };
        let task = stack.run(with_mode(web("api"), network_mode), task).await;
        let sweep = async || {
            stack.drain().await;
            stack.aws.skip(SECOND);
            stack.sweep().await;
            stack.drain().await;
            stack.servers().await
        };
        stack.aws.disconnect_agent(&task);
        assert_eq!(sweep().await, set(["127.9.0.1:8080"]), "{network_mode}");

        stack.aws.stop_host(&task);
        for _ in 0..2 {
            assert_eq!(sweep().await, set([]), "{network_mode}");
            let problems = stack.problems().await;
            assert!(problems.iter().any(|it| it.reason == Reason::HostStopped), "{problems:?}");
        }
    }
}
