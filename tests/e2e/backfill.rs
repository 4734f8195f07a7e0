//! Sweeps of several turns: a first one, and those that meet.

use std::time::Duration;

use cloudmap_sd_tests::{SWEEP, Stack};
use shared::settings::PlacementKind::{self, Catalog};
use shared::settings::Variable;
use simulator::{Aim, Conditions, Fault, Simulator, TaskSpec};

use crate::SECOND;
use crate::failing::{DENIED, THROTTLED, cold, fail};
use crate::{CATALOG, start_unheard, web};

for_both_placements!(paused: a_first_sweep_leaves_ecs_its_half_of_the_writes);

const TASKS: usize = 600;
const REGISTER: &str = "servicediscovery:RegisterInstance";

fn fleet(placement: PlacementKind) -> Stack {
    let stack = Stack::deploy(Simulator::new(Conditions::default(), 1), placement, &[]);
    start_unheard(&stack, "api", TASKS - 10);
    start_unheard(&stack, "small", 10);
    stack.aws.skip(3600 * SECOND);
    stack.aws.send_message(SWEEP);
    stack
}

/// Runs two workers until there is a first answer. Returns its servers, and how long it took.
async fn first_answer(stack: &Stack) -> (usize, Duration) {
    let started = stack.aws.elapsed();
    let worker = async |worker: Stack| loop {
        worker.work_on(stack.aws.receive().await).await;
    };
    let answer = async {
        while !stack.has_swept().await {
            assert!(stack.aws.elapsed() < started + 600 * SECOND, "no marker");
            tokio::time::sleep(SECOND).await;
        }
        (stack.servers().await.len(), stack.aws.elapsed() - started)
    };
    tokio::select! {
        answer = answer => answer,
        never = worker(cold(stack)) => never,
        never = worker(cold(stack)) => never,
    }
}

fn sweeps(stack: &Stack) -> Vec<String> {
    stack.aws.queued().into_iter().filter(|it| it.starts_with(r#"{"sweep""#)).collect()
}

async fn a_first_sweep_leaves_ecs_its_half_of_the_writes(placement: PlacementKind) {
    let stack = fleet(placement);
    stack.aws.limit_cloud_map_rates();
    stack.aws.add_ecs_registrations(24, 60 * SECOND);
    let (servers, took) = first_answer(&stack).await;
    // The writes alone take 58 s, at their pace.
    assert!(servers == TASKS && took < 65 * SECOND, "{servers} servers after {took:?}");
    assert_eq!(stack.aws.throttled_by_cloud_map("ecs"), 0);
    let sweep = stack.get("/status").await.json()["last_sweep"].take();
    assert_eq!([&sweep["listed"], &sweep["recorded"], &sweep["failed"]], [TASKS, TASKS, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_fails_between_two_turns_costs_no_task() {
    for action in [REGISTER, "ecs:ListTasks", "ecs:DescribeTasks", "ecs:ListClusters"] {
        let stack = fleet(Catalog);
        stack.work_on(stack.aws.receive().await).await;
        let (aws, until) = (stack.aws.clone(), stack.aws.elapsed() + 15 * SECOND);
        stack.aws.interfere(move |call| {
            (call.action == action && aws.elapsed() < until).then_some(THROTTLED)
        });
        assert_eq!(first_answer(&stack).await.0, TASKS, "{action}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_teams_unreadable_definition_is_reported_once_and_slows_nobody() {
    let stack = fleet(Catalog);
    fail(&stack, "ecs:", Aim::Definition("small".to_owned()), DENIED);
    let (servers, took) = first_answer(&stack).await;
    assert!(servers == TASKS - 10 && took < 65 * SECOND, "{servers} servers after {took:?}");
    assert_eq!(stack.get("/status").await.json()["last_sweep"]["failed"], 10);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_takes_one_worker() {
    let stack = Stack::new(Catalog).await;
    start_unheard(&stack, "api", 300);
    stack.aws.send_message(SWEEP);
    stack.work_on(stack.aws.receive().await).await;
    assert_eq!(sweeps(&stack).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_starts_again_when_the_layout_changes() {
    let old = fleet(Catalog);
    old.work_on(old.aws.receive().await).await;
    let stack = Stack::deploy(old.aws.clone(), Catalog, &[(Variable::Shards, "16")]);
    assert_eq!(first_answer(&stack).await.0, TASKS);
}

/// The definitions that a cold worker reads to check another's write, and the servers after that.
async fn check_cold(stack: &Stack) -> (u64, usize) {
    stack.aws.take_calls();
    cold(stack).drain().await;
    let definitions = stack.aws.calls().count("annotator", "ecs:DescribeTaskDefinition");
    (definitions, stack.servers().await.len())
}

#[tokio::test(start_paused = true)]
async fn another_workers_write_is_checked_without_the_definition_only_if_it_is_whole() {
    // The definition of a service's last task is read for the labels that may have to be kept.
    for (change, expected) in
        [("none", (0, 1)), ("stopped", (1, 0)), ("lost", (1, 1)), ("altered", (1, 1))]
    {
        let stack = Stack::new(Catalog).await;
        let task = stack.run(web("api"), TaskSpec::default()).await;
        let mut instances = stack.aws.instances(CATALOG).into_iter();
        let ((shard, _), mut instance) = instances.find(|((_, id), _)| *id == task).unwrap();
        let written = instance.attributes.clone();
        instance.attributes.insert("REGION".to_owned(), "elsewhere".to_owned());
        stack.aws.set_conditions(|it| it.faults.chances = [(Fault::LostEvent, 1.0)].into());
        match change {
            "stopped" => stack.aws.stop_task(&task),
            "lost" => stack.aws.put_instance(CATALOG, &shard, &task, None),
            "altered" => stack.aws.put_instance(CATALOG, &shard, &task, Some(instance.attributes)),
            _ => {}
        }
        assert_eq!(check_cold(&stack).await, expected, "{change}");
        let now = stack.aws.instances(CATALOG).remove(&(shard, task)).map(|it| it.attributes);
        assert!(now.is_none_or(|it| it == written), "{change}");
    }
}

#[tokio::test(start_paused = true)]
async fn copies_of_a_sweep_do_not_multiply() {
    for turns in 1..=3 {
        let stack = fleet(Catalog);
        for _ in 0..turns {
            stack.work_on(stack.aws.receive().await).await;
        }
        let before = sweeps(&stack);
        stack.aws.purge_queue();
        before.iter().cycle().take(10).for_each(|it| stack.aws.send_message(it));
        stack.work_on(stack.aws.receive().await).await;
        assert!(sweeps(&stack).len() <= 2, "after {turns} turns: {:?}", sweeps(&stack));
        assert_eq!(first_answer(&stack).await.0, TASKS);
    }
}

#[tokio::test(start_paused = true)]
async fn a_sweep_leaves_the_marker_of_one_that_started_later() {
    let stack = Stack::new(Catalog).await;
    start_unheard(&stack, "api", 300);
    stack.aws.send_message(SWEEP);
    stack.work_on(stack.aws.receive().await).await;
    stack.sweep().await;
    let later = stack.get("/status").await.json()["last_sweep"].take();
    stack.drain().await;
    assert_eq!(stack.get("/status").await.json()["last_sweep"], later);
}
