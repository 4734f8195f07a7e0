//! A full catalog, a lost marker and a lost shard.

use cloudmap_sd_tests::{Stack, definition};
use serde_json::json;
use shared::Marker;
use shared::settings::PlacementKind::Catalog;
use shared::settings::Variable;
use simulator::{Conditions, Simulator, TaskSpec};

use super::{SECOND, scheduled_sweep};
use crate::{CATALOG, addresses, start_unheard, web};

async fn with_quota(namespace_quota: usize, settings: &[(Variable, &str)]) -> Stack {
    let aws = Simulator::new(Conditions { namespace_quota, ..Conditions::default() }, 0);
    let stack = Stack::deploy(aws, Catalog, settings);
    stack.sweep().await;
    stack
}

#[tokio::test(start_paused = true)]
async fn tags_alone_take_no_place_in_the_catalog() {
    let stack = with_quota(5, &[(Variable::TagPrefixes, "team")]).await;
    let job = stack.aws.register_definition(definition("job", "awsvpc", &json!({})));
    for _ in 0..10 {
        let tags = [("team".to_owned(), "shop".to_owned())].into();
        stack.aws.run_task("shop", &job, TaskSpec { tags, ..TaskSpec::default() });
    }
    stack.drain().await;
    let task = stack.run(web("api"), TaskSpec::default()).await;
    assert_eq!(
        (stack.servers().await, stack.aws.instances(CATALOG).len()),
        (addresses(&stack, &[&task]), 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_lost_marker_comes_back_in_a_full_catalog() {
    for (stopped, served) in [(10, 20), (0, 29)] {
        let stack = with_quota(30, &[]).await;
        stack.aws.put_instance(CATALOG, "tasks-0", Marker::ID, None);
        stack.deploy_service(web("api"));
        let tasks: Vec<_> =
            (0..30).map(|_| stack.aws.start_task("shop", "api", TaskSpec::default())).collect();
        stack.drain().await;
        assert_eq!(stack.aws.instances(CATALOG).len(), 30);
        tasks[..stopped].iter().for_each(|task| stack.aws.stop_task(task));
        stack.aws.purge_queue();

        scheduled_sweep(&stack).await;
        assert_eq!(stack.servers().await.len(), served);
    }
}

#[tokio::test(start_paused = true)]
async fn a_freed_place_goes_to_a_waiting_task_with_no_sweep() {
    let stack = with_quota(2, &[]).await;
    let old = stack.run(web("api"), TaskSpec::default()).await;
    let new = stack.run(web("api"), TaskSpec::default()).await;
    stack.run_for(60 * SECOND).await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&old]));
    stack.aws.stop_task(&old);
    stack.run_for(20 * SECOND).await;
    assert_eq!(stack.servers().await, addresses(&stack, &[&new]));
}

#[tokio::test(start_paused = true)]
async fn a_shard_that_is_made_again_under_a_warm_worker_is_right_after_one_sweep() {
    for shard in ["tasks-0", "tasks-1"] {
        let stack = Stack::new(Catalog).await;
        start_unheard(&stack, "api", 40);
        scheduled_sweep(&stack).await;
        stack.aws.recreate_cloud_map_service(CATALOG, shard);
        stack.sweep().await;
        assert_eq!(stack.servers().await.len(), 40);
    }
}
