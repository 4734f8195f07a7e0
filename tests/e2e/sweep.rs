//! The sweep and its marker: first installs, changed settings, and what cannot be recorded.

use std::collections::BTreeSet;
use std::time::Duration;

use annotator::SweepMode;
use cloudmap_sd_tests::{SWEEP, Stack, definition};
use model::Reason;
use serde_json::json;
use shared::Marker;
use shared::settings::PlacementKind::{self, Catalog, InPlace};
use shared::settings::Variable;
use simulator::{Conditions, Interference, Simulator, TaskSpec};

use crate::{CATALOG, addresses, set, start_unheard, web, with_mode};

for_both_placements!(paused:
    nothing_is_served_before_the_first_sweep_has_recorded_all,
    lost_starts_and_stops_are_repaired_removals_first,
    a_failed_listing_removes_nothing_and_writes_no_marker,
    a_changed_allow_list_is_applied,
    a_label_that_is_not_yet_in_every_record_is_not_tested,
    a_changed_cluster_list_is_applied,
    a_first_sweep_that_fails_on_most_tasks_starts_no_answers,
    a_cold_sweep_of_a_quiet_fleet_reads_no_definition,
    a_task_that_cannot_be_recorded_is_listed_and_the_rest_are_served,
);

async fn nothing_is_served_before_the_first_sweep_has_recorded_all(placement: PlacementKind) {
    // At this latency the sweep needs several invocations.
    let conditions = Conditions { page_size: 3, latency: 900..=900, ..Conditions::default() };
    let stack = Stack::deploy(Simulator::new(conditions, 1), placement, &[(Variable::Shards, "2")]);
    start_unheard(&stack, "api", 10);
    stack.aws.send_message(SWEEP);

    let mut continuations = 0;
    while !stack.has_swept().await {
        stack.aws.set_conditions(|conditions| conditions.latency = 0..=0);
        for route in ["/prometheus", "/traefik"] {
            assert!(stack.get(route).await.refusal(503).starts_with("No sweep has finished"));
        }
        assert_eq!(stack.get("/status").await.json()["ready"], false);
        stack.aws.set_conditions(|conditions| conditions.latency = 900..=900);

        let batch = stack.aws.receive().await;
        continuations += usize::from(batch.payload.to_string().contains("cursor"));
        // Each invocation is a cold one: a continuation's whole state is in its message.
        let cold = Stack::deploy(stack.aws.clone(), placement, &[(Variable::Shards, "2")]);
        stack.aws.complete(&batch, &cold.invoke(batch.payload.clone()).await.expect("no error"));
    }
    stack.aws.set_conditions(|conditions| conditions.latency = 0..=0);
    assert!(continuations >= 2, "{continuations}");
    assert_eq!(stack.servers().await.len(), 10);
    let sweep = stack.get("/status").await.json()["last_sweep"].take();
    assert_eq!([&sweep["listed"], &sweep["recorded"], &sweep["failed"]], [10, 10, 0]);
}

async fn lost_starts_and_stops_are_repaired_removals_first(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let stopped = stack.run(web("old"), TaskSpec::default()).await;
    stack.drain().await;
    stack.aws.stop_task(&stopped);
    let started = start_unheard(&stack, "new", 1);

    let before = stack.aws.instance_changes();
    let planned =
        stack.annotator.sweep(SweepMode::DryRun, |_| {}).await.expect("a dry run").changes;
    assert_eq!((stack.aws.instance_changes(), stack.aws.queued()), (before, Vec::new()));
    let actions: Vec<_> = planned.iter().map(|change| change.action).collect();
    assert_eq!(actions, if placement == Catalog { &["remove", "add"][..] } else { &["add"] });

    assert_eq!(stack.sweep().await.changes, planned);
    assert_eq!(stack.servers().await, addresses(&stack, &[&started[0]]));
}

async fn a_failed_listing_removes_nothing_and_writes_no_marker(placement: PlacementKind) {
    for action in ["ecs:ListClusters", "ecs:ListTasks", "ecs:DescribeTasks"] {
        let stack = Stack::new(placement).await;
        stack.run(web("api"), TaskSpec::default()).await;
        stack.drain().await;
        let before = stack.aws.instance_changes();
        stack.aws.interfere(move |call| {
            (call.action == action).then_some(Interference::Fail("ThrottlingException"))
        });
        let error = stack.invoke(json!({ "sweep": {} })).await.expect_err("the sweep fails");
        assert!(shared::aws::causes(&error).contains(action), "{error}");
        assert_eq!(stack.aws.instance_changes(), before);
    }
}

async fn a_changed_allow_list_is_applied(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    stack
        .run(
            definition("a", "awsvpc", &json!({ "prometheus.io/port": "1", "team": "x" })),
            TaskSpec::default(),
        )
        .await;
    stack.run(definition("b", "awsvpc", &json!({ "team": "y" })), TaskSpec::default()).await;
    stack.drain().await;
    for (prefixes, copied) in [("team", 2), ("", 0)] {
        let updated =
            Stack::deploy(stack.aws.clone(), placement, &[(Variable::LabelPrefixes, prefixes)]);
        updated.sweep().await;
        let snapshot = updated.annotator.store().snapshot().await.expect("a read");
        let with_team =
            snapshot.records.iter().filter(|it| it.containers[0].labels.contains_key("team"));
        assert_eq!((with_team.count(), snapshot.records.tasks.len()), (copied, copied.max(1)));
    }
}

async fn a_label_that_is_not_yet_in_every_record_is_not_tested(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    let mut private = web("api");
    private["containerDefinitions"][0]["dockerLabels"]["tier"] = json!("private");
    stack.run(private, TaskSpec::default()).await;
    stack.drain().await;

    let updated = Stack::deploy(stack.aws.clone(), placement, &[(Variable::LabelPrefixes, "tier")]);
    let public = "/traefik?constraints=!Label(%60tier%60,%60private%60)";
    for url in [public, "/prometheus?label=tier=private"] {
        assert!(updated.get(url).await.refusal(503).contains("CLOUDMAP_SD_LABEL_PREFIXES"));
    }
    assert_eq!(updated.get("/traefik?label=traefik.enable=true").await.servers().len(), 1);
    updated.sweep().await;
    assert_eq!(updated.get(public).await.servers(), set([]));
}

async fn a_first_sweep_that_fails_on_most_tasks_starts_no_answers(placement: PlacementKind) {
    for action in ["ecs:DescribeTaskDefinition", "ecs:DescribeContainerInstances"] {
        let stack = Stack::deploy(Simulator::default(), placement, &[]);
        let on_hosts = |name: &str, count| {
            stack.deploy_service(with_mode(web(name), "bridge"));
            for host in 0..count {
                let ipv4 = Some([127, 9, count, host].into());
                stack.aws.start_task("shop", name, TaskSpec { ipv4, ..TaskSpec::default() });
            }
            stack.aws.skip(Duration::from_secs(1));
            stack.aws.purge_queue();
        };
        on_hosts("api", 2);
        let denied = move |call: &simulator::Call| {
            (call.action == action).then_some(Interference::Fail("AccessDeniedException"))
        };
        stack.aws.interfere(denied);
        let error = stack.annotator.sweep(SweepMode::Repair, |_| {}).await.expect_err("no marker");
        assert!(error.to_string().contains(action), "{error}");
        stack.get("/traefik").await.refusal(503);

        stack.aws.stop_interfering();
        stack.sweep().await;
        // From now on a failure is reported through the marker.
        on_hosts("other", 3);
        stack.aws.interfere(denied);
        assert_eq!((stack.sweep().await.summary.failed, stack.servers().await.len()), (3, 2));
    }
}

async fn a_changed_cluster_list_is_applied(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    stack.run(web("api"), TaskSpec::default()).await;
    stack.drain().await;
    let narrowed = Stack::deploy(stack.aws.clone(), placement, &[(Variable::Clusters, "typo")]);
    narrowed.sweep().await;
    assert_eq!((narrowed.servers().await, stack.aws.instances(CATALOG).len()), (set([]), 1));
    assert_eq!(narrowed.problems().await[0].reason, Reason::ClusterNotFound);

    let arn = model::ClusterArn::example("shop");
    let by_arn = Stack::deploy(stack.aws.clone(), placement, &[(Variable::Clusters, arn.as_str())]);
    by_arn.sweep().await;
    assert_eq!((by_arn.servers().await.len(), by_arn.problems().await), (1, Vec::new()));
}

async fn a_cold_sweep_of_a_quiet_fleet_reads_no_definition(placement: PlacementKind) {
    let stack = Stack::new(placement).await;
    start_unheard(&stack, "api", 3);
    stack.sweep().await;
    stack.drain().await;
    stack.aws.take_calls();
    Stack::deploy(stack.aws.clone(), placement, &[]).sweep().await;
    let calls = stack.aws.calls();
    let ecs: Vec<_> =
        calls.counts.keys().filter_map(|(_, action)| action.strip_prefix("ecs:")).collect();
    assert_eq!(ecs, ["DescribeTasks", "ListClusters", "ListTasks"]);
    assert_eq!(calls.count("", "servicediscovery:RegisterInstance"), 1);
}

async fn a_task_that_cannot_be_recorded_is_listed_and_the_rest_are_served(
    placement: PlacementKind,
) {
    for code in ["ClientException", "ThrottlingException"] {
        let stack = Stack::deploy(Simulator::default(), placement, &[]);
        if code == "ThrottlingException" {
            // A first marker waits for what trying again can cure: `failing/first_marker.rs`.
            stack.sweep().await;
        }
        let (good, bad) = (start_unheard(&stack, "good", 1), start_unheard(&stack, "bad", 1));
        stack.aws.interfere(move |call| {
            call.input["taskDefinition"]
                .as_str()?
                .contains("/bad:")
                .then_some(Interference::Fail(code))
        });
        stack.aws.send_message(SWEEP);
        stack.drain().await;
        assert_eq!(stack.servers().await, addresses(&stack, &[&good[0]]));
        let [problem] = &stack.problems().await[..] else { panic!("one problem") };
        assert_eq!(
            (problem.reason, problem.service.as_deref()),
            (Reason::RecordFailed, Some("bad"))
        );
        assert_eq!(problem.task.as_ref().map(ToString::to_string), Some(bad[0].clone()));
        assert!(
            problem.message.contains("ecs:DescribeTaskDefinition")
                && problem.message.contains(code)
        );
        assert_eq!(stack.get("/status?service=good").await.json()["problems"], json!([]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_layout_never_serves_half_a_fleet() {
    let mut stack = Stack::new(Catalog).await;
    let mut count = start_unheard(&stack, "api", 12).len();
    stack.sweep().await;
    for (placement, shards) in [(Catalog, "16"), (InPlace, "16"), (Catalog, "16")] {
        stack.drain().await;
        let updated = Stack::deploy(stack.aws.clone(), placement, &[(Variable::Shards, shards)]);
        updated.get("/traefik").await.refusal(503);

        // The annotator was updated first, and a task starts.
        stack.aws.start_task("shop", "api", TaskSpec::default());
        count += 1;
        let batch = stack.aws.receive().await;
        stack.aws.complete(&batch, &updated.invoke(batch.payload.clone()).await.expect("no error"));
        stack.aws.skip(Duration::from_secs(1));
        stack.get("/traefik").await.refusal(503);

        updated.drain().await;
        assert_eq!(updated.servers().await.len(), count);
        let in_catalog = if placement == Catalog { count } else { 0 };
        assert_eq!(stack.aws.instances(CATALOG).len(), in_catalog + 1);
        stack = updated;
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_namespace_is_reported_with_its_quota() {
    let aws = Simulator::new(Conditions { namespace_quota: 5, ..Conditions::default() }, 0);
    let stack = Stack::deploy(aws, Catalog, &[(Variable::NamespaceQuota, "5")]);
    stack.sweep().await;
    start_unheard(&stack, "api", 70);
    stack.aws.send_message(SWEEP);
    stack.drain().await;

    let status = stack.get("/status").await.json();
    assert_eq!(status["catalog"], json!({ "instances": 5, "capacity": 5, "percent": 100.0 }));
    assert_eq!((&status["last_sweep"]["failed"], stack.servers().await.len()), (&json!(66), 4));
    let problems = stack.problems().await;
    assert!((10..=50).contains(&problems.len()), "{}", problems.len());
    assert!(problems.iter().all(
        |it| it.reason == Reason::CatalogFull && it.message.contains("Instances per namespace")
    ));
    assert_eq!(stack.aws.dead_letters(), [""; 0]);

    // A page of tasks finds out that there is no room, and the rest are not tried.
    start_unheard(&stack, "api", 400);
    stack.aws.take_calls();
    assert_eq!(stack.sweep().await.summary.failed, 466);
    let writes = stack.aws.calls().count("", "servicediscovery:RegisterInstance");
    assert!(writes <= 101, "{writes}");
}

#[tokio::test(start_paused = true)]
async fn a_sweep_describes_full_pages_however_many_clusters_there_are() {
    let stack = Stack::new(Catalog).await;
    let arn = stack.aws.register_definition(web("job"));
    for index in 0..300 {
        stack.aws.run_task(&format!("cluster-{}", index % 6), &arn, TaskSpec::default());
    }
    stack.drain().await;
    stack.aws.take_calls();
    assert_eq!(stack.sweep().await.summary.recorded, 300);
    assert_eq!(stack.aws.calls().count("", "ecs:DescribeTasks"), 6);
}

#[tokio::test(start_paused = true)]
async fn sweeps_neither_pile_up_nor_hold_a_worker_together() {
    let conditions = Conditions { page_size: 1, latency: 900..=900, ..Conditions::default() };
    let stack = Stack::deploy(Simulator::new(conditions, 1), Catalog, &[]);
    start_unheard(&stack, "api", 30);
    let sweeps = || stack.aws.queued().iter().filter(|it| it.starts_with(r#"{"sweep""#)).count();
    let work = async || {
        let (batch, started) = (stack.aws.receive().await, stack.aws.elapsed());
        stack.aws.complete(&batch, &stack.invoke(batch.payload.clone()).await.expect("no error"));
        stack.aws.elapsed() - started
    };

    (0..3).for_each(|_| stack.aws.send_message(SWEEP));
    assert!(work().await < Duration::from_secs(30));
    assert_eq!(sweeps(), 3);

    stack.aws.purge_queue();
    stack.aws.send_message(SWEEP);
    let long = stack.aws.elapsed() + Duration::from_secs(90);
    while stack.aws.elapsed() < long {
        work().await;
    }
    stack.invoke(json!({ "sweep": {} })).await.expect("no error");
    assert_eq!(sweeps(), 1);
    stack.drain().await;
    assert_eq!(stack.servers().await.len(), 30);
}

#[tokio::test(start_paused = true)]
async fn a_corrupt_record_is_skipped_and_then_rewritten_or_removed() {
    let stack = Stack::new(Catalog).await;
    let good = stack.run(web("good"), TaskSpec::default()).await;
    let damaged = stack.run(web("damaged"), TaskSpec::default()).await;
    stack.drain().await;
    let ((shard, _), mut instance) = stack
        .aws
        .instances(CATALOG)
        .into_iter()
        .find(|((_, id), _)| *id == damaged)
        .expect("a record");
    instance.attributes.remove("label:app:traefik.enable");
    stack.aws.put_instance(CATALOG, &shard, &damaged, Some(instance.attributes));
    stack.aws.put_instance(
        CATALOG,
        "tasks-1",
        "stray",
        Some([("a".to_owned(), "b".to_owned())].into()),
    );

    assert_eq!(stack.servers().await, addresses(&stack, &[&good]));
    assert_eq!(
        Vec::from_iter(stack.problems().await.iter().map(|it| it.reason)),
        [Reason::CorruptRecord; 2]
    );
    stack.sweep().await;
    stack.settle().await;
    let ids: BTreeSet<_> = stack.aws.instances(CATALOG).into_keys().map(|(_, id)| id).collect();
    assert_eq!((ids, stack.problems().await), (set([&good, &damaged, Marker::ID]), Vec::new()));
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_was_repaired_since_the_sweep_read_it_is_not_removed() {
    let stack = Stack::new(Catalog).await;
    let task = stack.run(web("api"), TaskSpec::default()).await;
    stack.drain().await;
    let ((shard, _), good) = stack
        .aws
        .instances(CATALOG)
        .into_iter()
        .find(|((_, id), _)| *id == task)
        .expect("a record");

    // Only the sweep's last bulk read sees it damaged.
    let (aws, id) = (stack.aws.clone(), task.clone());
    stack.aws.interfere(move |call| {
        let attributes = match call.action.as_str() {
            "ecs:ListTasks" => [("a".to_owned(), "b".to_owned())].into(),
            "servicediscovery:GetInstance" => good.attributes.clone(),
            _ => return None,
        };
        aws.put_instance(CATALOG, &shard, &id, Some(attributes));
        None
    });
    stack.sweep().await;
    stack.drain().await;
    assert_eq!(stack.aws.calls().count("", "servicediscovery:DeregisterInstance"), 0);
    assert_eq!(stack.servers().await, addresses(&stack, &[&task]));
}
