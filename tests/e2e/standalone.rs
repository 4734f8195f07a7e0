//! `StandaloneTasks`, and the count of the instances that are billed.

use cloudmap_sd_tests::Stack;
use shared::settings::PlacementKind::Catalog;
use shared::settings::Variable;
use simulator::{Simulator, TaskSpec};

use crate::{SECOND, addresses, web};

async fn stack_with(aws: Simulator, setting: &str) -> Stack {
    let stack = Stack::deploy(aws, Catalog, &[(Variable::StandaloneTasks, setting)]);
    stack.sweep().await;
    stack
}

fn run_job(stack: &Stack) -> String {
    stack.aws.run_task("shop", &stack.aws.register_definition(web("job")), TaskSpec::default())
}

#[tokio::test(start_paused = true)]
async fn with_none_a_job_costs_no_call_and_the_old_ones_records_go() {
    let before = stack_with(Simulator::default(), "all").await;
    let (job, task) = (run_job(&before), before.run(web("api"), TaskSpec::default()).await);
    before.drain().await;
    assert_eq!(before.targets().await, addresses(&before, &[&job, &task]));

    let stack = stack_with(before.aws.clone(), "none").await;
    stack.drain().await;
    stack.aws.take_calls();
    run_job(&stack);
    stack.drain().await;
    assert_eq!(stack.aws.calls().count("annotator", "ecs:"), 0);
    assert_eq!(stack.sweep().await.summary.failed, 0);
    assert_eq!(stack.targets().await, addresses(&stack, &[&task]));
}

#[tokio::test(start_paused = true)]
async fn with_seconds_only_a_job_that_lasts_is_recorded() {
    let stack = stack_with(Simulator::default(), "120").await;
    let (short, long) = (run_job(&stack), run_job(&stack));
    stack.run_for(100 * SECOND).await;
    assert_eq!(stack.sweep().await.summary.failed, 0);
    stack.aws.stop_task(&short);
    assert!(stack.targets().await.is_empty());

    stack.aws.take_calls();
    stack.run_for(25 * SECOND).await;
    assert_eq!(stack.targets().await, addresses(&stack, &[&long]), "with no sweep");
    stack.drain().await;
    assert_eq!(stack.aws.calls().count("annotator", "servicediscovery:RegisterInstance"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_is_left_to_the_sweep() {
    let stack = stack_with(Simulator::default(), "86400").await;
    let job = run_job(&stack);
    stack.drain().await;
    assert!(stack.targets().await.is_empty());
    stack.aws.skip(86_400 * SECOND);
    stack.sweep().await;
    assert_eq!(stack.targets().await, addresses(&stack, &[&job]));
}

#[tokio::test(start_paused = true)]
async fn a_new_instance_is_counted_and_a_rewrite_is_not() {
    let stack = Stack::deploy(Simulator::default(), Catalog, &[(Variable::TagPrefixes, "team")]);
    stack.sweep().await;
    let job = run_job(&stack);
    stack.aws.purge_queue();
    for (team, expected) in [("a", 1.0), ("b", 0.0)] {
        stack.aws.tag_task(&job, "team", team);
        let metrics =
            stack.annotator.handle(serde_json::json!({ "sweep": {} }), 60 * SECOND).await.metrics;
        assert!(metrics.contains(&("NewInstances", expected)), "{metrics:?}");
        assert!(metrics.contains(&("Writes", 1.0)), "{metrics:?}");
    }
}
