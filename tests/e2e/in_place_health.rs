//! The health of ECS's instances, which each `in-place` write has to state anew.

use cloudmap_sd_tests::Stack;
use shared::settings::PlacementKind::InPlace;
use simulator::{Conditions, Interference, Simulator, TaskSpec};

use crate::SECOND;
use crate::in_place::{instance, our_changes};
use crate::{web, with_health_check};

#[tokio::test(start_paused = true)]
async fn an_instance_keeps_its_health() {
    let stack = Stack::new(InPlace).await;
    let task = stack
        .run(with_health_check(web("api")), TaskSpec { healthy_after: None, ..TaskSpec::default() })
        .await;
    stack.run_for(100 * SECOND).await;
    assert_eq!((instance(&stack, "api", &task).health, our_changes(&stack)), ("UNHEALTHY", 1));
    stack.aws.set_health(&task, true);
    stack.run_for(4 * SECOND).await;
    assert_eq!((instance(&stack, "api", &task).health, our_changes(&stack)), ("HEALTHY", 2));
}

#[tokio::test(start_paused = true)]
async fn health_that_our_write_undid_comes_back() {
    let conditions = Conditions { health_update: 1000..=1000, ..Conditions::default() };
    let stack = Stack::deploy(Simulator::new(conditions, 0), InPlace, &[]);
    stack.aws.interfere(|call| {
        call.action.ends_with(":RegisterInstance").then_some(Interference::Delay(SECOND * 3 / 2))
    });
    let task = stack.run(web("api"), TaskSpec::default()).await;
    assert_eq!(instance(&stack, "api", &task).health, "UNHEALTHY");
    stack.run_for(45 * SECOND).await;
    assert_eq!(instance(&stack, "api", &task).health, "HEALTHY");
}

#[tokio::test(start_paused = true)]
async fn a_sweep_brings_it_back_if_the_later_look_is_lost() {
    for definition in [web("api"), with_health_check(web("api"))] {
        let conditions = Conditions { health_update: 1000..=1000, ..Conditions::default() };
        let stack = Stack::deploy(Simulator::new(conditions, 0), InPlace, &[]);
        stack.aws.interfere(|call| {
            let is_write = call.action.ends_with(":RegisterInstance");
            is_write.then_some(Interference::Delay(SECOND * 3 / 2))
        });
        let task = stack.run(definition, TaskSpec::default()).await;
        stack.aws.purge_queue();
        for (pause, health) in [(10, "UNHEALTHY"), (60, "HEALTHY")] {
            stack.run_for(pause * SECOND).await;
            assert_eq!(stack.sweep().await.summary.failed, 0);
            assert_eq!(instance(&stack, "api", &task).health, health);
        }
    }
}
