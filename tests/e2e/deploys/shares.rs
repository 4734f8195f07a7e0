//! Who gets the requests, and whose labels hold.

use cloudmap_sd_tests::{NAMESPACE, Stack};
use serde_json::json;
use shared::settings::PlacementKind::{self, Catalog};
use simulator::{Quirks, Registry, ServiceSpec, Stage, TaskSpec};

use super::{Deploy, SECOND, revision};
use crate::{addresses, web};

for_both_placements!(paused:
    a_deploy_moves_the_traffic_step_by_step_under_each_reading_of_aws,
    a_rollback_gives_the_traffic_back,
    a_test_listener_gets_the_newest_and_all_ignores_the_shares,
    the_primary_task_set_gets_the_traffic_however_old_the_sets_are,
    a_change_of_strategy_takes_effect_with_its_deploy,
);

async fn a_deploy_moves_the_traffic_step_by_step_under_each_reading_of_aws(
    placement: PlacementKind,
) {
    for (no_current_deployment, other_numbers) in [(false, false), (true, false), (false, true)] {
        let mut deploy = Deploy::before(placement).await;
        deploy.stack.aws.set_quirks(Quirks {
            no_current_deployment,
            other_numbers,
            ..Quirks::default()
        });
        deploy.start_green().await;
        for (stage, shares, host) in [
            (Stage::SCALE_UP, [100, 0], "blue"),
            (Stage::in_progress("TEST_TRAFFIC_SHIFT", 0.0), [100, 0], "blue"),
            (Stage::shift(10.0), [90, 10], "blue"),
            (Stage::shift(50.0), [50, 50], "blue"),
            (Stage::shift(60.0), [40, 60], "green"),
            (Stage::BAKE, [0, 100], "green"),
            (Stage::SUCCESSFUL, [0, 100], "green"),
        ] {
            assert_eq!(deploy.advance(stage).await, shares, "{stage:?}");
            assert_eq!(deploy.rule().await, format!("Host(`{host}`)"), "{stage:?}");
            assert_eq!(deploy.stack.targets().await.len(), 4);
            assert_eq!(
                (deploy.stack.problems().await, deploy.stack.warnings("").await),
                (vec![], vec![])
            );
        }
        deploy.stop(&deploy.blue);
        deploy.stack.drain().await;
        assert_eq!(deploy.shares().await, [0, 100]);
    }
}

async fn a_rollback_gives_the_traffic_back(placement: PlacementKind) {
    let mut deploy = Deploy::open(placement).await;
    assert_eq!(deploy.advance(Stage::BAKE).await, [0, 100]);
    assert_eq!(deploy.advance(Stage::ROLLING_BACK).await, [100, 0]);
    assert_eq!(deploy.rule().await, "Host(`blue`)");
    assert_eq!(deploy.advance(Stage::ROLLED_BACK).await, [100, 0]);
    deploy.stop(&deploy.green);
    deploy.blue.extend(deploy.start(1));
    deploy.stack.drain().await;
    assert_eq!(deploy.shares().await, [100, 0]);

    // The next try starts from blue too.
    deploy.start_green().await;
    assert_eq!(deploy.shares().await, [100, 0]);
    assert_eq!(deploy.advance(Stage::shift(25.0)).await, [75, 25]);
}

async fn a_test_listener_gets_the_newest_and_all_ignores_the_shares(placement: PlacementKind) {
    let mut deploy = Deploy::before(placement).await;
    assert_eq!(deploy.shares_in("/traefik?traffic=test").await, [100, 0]);
    deploy.start_green().await;
    for stage in [Stage::SCALE_UP, Stage::shift(10.0)] {
        deploy.advance(stage).await;
        assert_eq!(deploy.shares_in("/traefik?traffic=test").await, [0, 100]);
        assert_eq!(deploy.shares_in("/traefik?traffic=all").await, [100, 100]);
        assert_eq!(deploy.shares_in("/traefik?traffic=production").await, deploy.shares().await);
    }
    let refusal = deploy.stack.get("/traefik?traffic=green").await.refusal(400);
    assert!(refusal.contains("green") && refusal.contains("test"), "{refusal}");
}

async fn the_primary_task_set_gets_the_traffic_however_old_the_sets_are(placement: PlacementKind) {
    let mut deploy = Deploy { stack: Stack::new(placement).await, blue: vec![], green: vec![] };
    let aws = deploy.stack.aws.clone();
    let create_set = |host| {
        let spec = ServiceSpec::new("shop", "api", &aws.register_definition(revision(host)));
        aws.deploy(&ServiceSpec {
            task_set: true,
            registry: Some(Registry::new(NAMESPACE, "api")),
            ..spec
        })
    };
    let blue = create_set("blue");
    aws.set_primary_task_set("shop", "api", Some(&blue));
    deploy.blue = deploy.start(2);
    deploy.stack.drain().await;
    let green = create_set("green");
    deploy.green = deploy.start(1);
    for (primary, shares) in [(Some(&blue), [100, 0]), (Some(&green), [0, 100]), (None, [100, 100])]
    {
        aws.set_primary_task_set("shop", "api", primary.map(String::as_str));
        deploy.stack.run_for(10 * SECOND).await;
        assert_eq!(deploy.shares().await, shares);
    }

    // Task sets that are hours old are still followed, and with no sweep.
    aws.skip(7200 * SECOND);
    for (primary, shares) in [(&blue, [100, 0]), (&green, [0, 100])] {
        deploy.stack.run_for(61 * SECOND).await;
        aws.set_primary_task_set("shop", "api", Some(primary));
        deploy.stack.run_for(60 * SECOND).await;
        assert_eq!(deploy.shares().await, shares);
    }
}

async fn a_change_of_strategy_takes_effect_with_its_deploy(placement: PlacementKind) {
    let mut deploy = Deploy::before(placement).await;
    deploy.stack.aws.set_strategy("shop", "api", "ROLLING");
    deploy.start_green().await;
    assert_eq!(deploy.shares().await, [100, 100]);

    deploy.stop(&deploy.blue);
    deploy.stack.drain().await;
    deploy.blue = std::mem::take(&mut deploy.green);
    deploy.stack.aws.set_strategy("shop", "api", "BLUE_GREEN");
    deploy.start_green().await;
    assert_eq!(deploy.shares().await, [100, 0]);
}

#[tokio::test(start_paused = true)]
async fn what_only_green_declares_waits_for_its_first_share() {
    let mut deploy = Deploy::before(Catalog).await;
    let mut green = revision("blue");
    green["containerDefinitions"][0]["dockerLabels"]["traefik.http.routers.beta.rule"] =
        json!("Host(`beta`)");
    deploy.stack.deploy_service(green);
    deploy.green = deploy.start(1);
    for (stage, is_served) in
        [(Stage::SCALE_UP, false), (Stage::shift(10.0), true), (Stage::ROLLING_BACK, false)]
    {
        deploy.advance(stage).await;
        let document = deploy.stack.get("/traefik").await.json();
        assert_eq!(document["http"]["routers"]["beta"].is_object(), is_served, "{stage:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_keeps_only_green_does_not_open_its_gate() {
    let deploy = Deploy::open(Catalog).await;
    let only_green =
        "/traefik?constraints=Label(`traefik.http.routers.api.rule`,\"Host(`green`)\")";
    let only_green = only_green.replace('`', "%60").replace('"', "%22");
    assert_eq!(deploy.shares_in(&only_green).await, [0, 0]);
    deploy.advance(Stage::BAKE).await;
    assert_eq!(deploy.shares_in(&only_green).await, [0, 100]);
}

#[tokio::test(start_paused = true)]
async fn a_deploy_changes_nothing_of_another_service_and_status_shows_it() {
    let deploy = Deploy::open(Catalog).await;
    deploy.stack.run(web("other"), TaskSpec::default()).await;
    let other =
        async || deploy.stack.get("/traefik").await.json()["http"]["services"]["other"].take();
    let before = other().await;
    deploy.advance(Stage::shift(12.5)).await;
    assert_eq!(other().await, before);

    let groups = deploy.stack.get("/prometheus?service=api").await.json();
    let id = |task: &String| {
        let arn = deploy.stack.aws.task(task).arn;
        let mut labels = groups.as_array().into_iter().flatten().map(|it| &it["labels"]);
        let labels = labels.find(|it| it["__meta_ecs_task_arn"] == arn).expect("a target");
        assert_eq!(
            labels["__meta_ecs_deployment_id"],
            deploy.stack.aws.events(task)[0]["detail"]["startedBy"]
        );
        labels["__meta_ecs_deployment_id"].clone()
    };
    let document = deploy.stack.get("/traefik").await.json();
    let mut weighted = document["http"]["services"]["api"]["weighted"]["services"].clone();
    let weighted = weighted.as_array_mut().expect("weights");
    weighted.sort_by_key(|it| std::cmp::Reverse(it["weight"].as_u64()));
    let revisions = json!([
        { "definition": "api:1", "deployment": id(&deploy.blue[0]), "tasks": 3, "percent": 87.5, "traefik_services": [weighted[0]["name"]] },
        { "definition": "api:2", "deployment": id(&deploy.green[0]), "tasks": 1, "percent": 12.5, "traefik_services": [weighted[1]["name"]] },
    ]);
    assert_eq!(
        deploy.stack.get("/status").await.json()["deployments"],
        json!([{ "cluster": "shop", "service": "api", "stage": "PRODUCTION_TRAFFIC_SHIFT", "revisions": revisions }])
    );
}

#[tokio::test(start_paused = true)]
async fn each_revision_is_probed_by_its_own_health_check() {
    let checked = |path: Option<&str>| {
        let mut definition = revision("api");
        let labels = definition["containerDefinitions"][0]["dockerLabels"].as_object_mut();
        let key = "traefik.http.services.api.loadbalancer.healthcheck.path";
        labels.into_iter().for_each(|it| it.extend(path.map(|it| (key.to_owned(), json!(it)))));
        definition
    };
    for paths in [[Some("/old"), Some("/new")], [Some("/old"), None], [None, Some("/new")]] {
        let deploy = Deploy { stack: Stack::new(Catalog).await, blue: vec![], green: vec![] };
        deploy.stack.aws.set_strategy("shop", "api", "CANARY");
        let tasks = paths.map(|path| {
            deploy.stack.aws.skip(SECOND);
            deploy.stack.deploy_service(checked(path));
            deploy.start(1)
        });
        deploy.advance(Stage::shift(10.0)).await;
        let services = deploy.stack.get("/traefik").await.json()["http"]["services"].take();
        for (tasks, path) in tasks.iter().zip(paths) {
            let address = addresses(&deploy.stack, &[&tasks[0]]).into_iter().next();
            let url = format!("http://{}", address.expect("an address"));
            let all = services.as_object().into_iter().flat_map(|it| it.values());
            let own = all.map(|it| &it["loadBalancer"]).find(|it| it["servers"][0]["url"] == url);
            assert_eq!(own.expect("a part")["healthCheck"]["path"].as_str(), path, "{services}");
        }
        // Traefik refuses a weighted service's health check unless each part has one.
        let is_passed_on = services["api"]["weighted"]["healthCheck"].is_object();
        assert_eq!(is_passed_on, paths.iter().all(Option::is_some), "{services}");
    }
}
