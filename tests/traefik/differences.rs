//! Each row of "Differences from the ECS provider" in `docs/reference/traefik-labels.md`, on real Traefik.
//! A broad router leads to the app `fallback`, which shows who gets a missing router's requests.
//! `diff` names each row in which the answers differ, and no other.

use cloudmap_sd_tests::App;
use serde_json::{Value, json};
use simulator::{Stage, TaskSpec};

use crate::fleet::{Fleet, Pair, behind, bridge};

const WEB: &str = "http.routers.web.rule=Host(`a`)";
const SERVICE: &str = "http.services.web.loadbalancer";

struct Scene {
    fleet: Fleet,
    one: App,
    two: App,
    _fallback: App,
}

impl Scene {
    async fn new() -> Self {
        let (fleet, fallback) = (Fleet::new().await, App::start("fallback").await);
        let broad = "http.routers.broad.rule=PathPrefix(`/`)\nhttp.routers.broad.priority=1";
        fleet.run(bridge("fallback", broad), behind(&fallback));
        Self {
            fleet,
            one: App::start("one").await,
            two: App::start("two").await,
            _fallback: fallback,
        }
    }

    /// Runs the service `api` behind the app `one`, with the router `web` and further labels.
    fn run(&self, lines: &str, edit: impl FnOnce(&mut Value), task: impl FnOnce(&mut TaskSpec)) {
        let (mut definition, mut spec) =
            (bridge("api", &format!("{WEB}\n{lines}")), behind(&self.one));
        edit(&mut definition["containerDefinitions"][0]);
        task(&mut spec);
        self.fleet.run(definition, spec);
    }

    async fn compare(&self) -> Pair<'_> {
        self.fleet.compare(&[]).await
    }

    /// Who answers for the router `web`.
    async fn answers(&self) -> [String; 2] {
        let pair = self.compare().await;
        let answers = pair.answers("a").await;
        match answers.each_ref().map(String::as_str) {
            [theirs, ours] if theirs == ours => assert_eq!(pair.diff().await, [""; 0]),
            ["fallback", "503"] => pair.assert_diff("changed: http router web", "503").await,
            ["fallback", _] => pair.assert_diff("added: http router web", "ECS provider").await,
            [_, "fallback" | "503"] => pair.assert_diff("lost: http router web", "container").await,
            _ => pair.assert_diff("changed: http service web", "another port").await,
        }
        answers
    }
}

/// Who answers for the router `web` when its container has these further labels.
async fn answers_with(lines: &str) -> [String; 2] {
    let scene = Scene::new().await;
    scene.run(lines, |_| {}, |_| {});
    scene.answers().await
}

#[tokio::test]
async fn a_container_must_be_enabled() {
    let scene = Scene::new().await;
    let labels = json!({ "traefik.http.routers.web.rule": "Host(`a`)" });
    scene.run("", |container| container["dockerLabels"] = labels, |_| {});
    assert_eq!(scene.answers().await, ["one", "fallback"]);
}

#[tokio::test]
async fn exposed_by_default_does_not_reach_a_container_with_no_copied_label() {
    let scene = Scene::new().await;
    scene.run("", |container| container["dockerLabels"] = json!({ "team": "shop" }), |_| {});
    let pair = scene.fleet.compare(&[("exposedByDefault", "true")]).await;
    assert_eq!(pair.answers("service-api-app").await, ["one", "fallback"]);
    pair.assert_diff("lost: http router service-api-app", "add traefik.enable=true").await;
}

#[tokio::test]
async fn a_container_waits_for_its_health_check() {
    let scene = Scene::new().await;
    let check = json!({ "command": ["CMD", "true"] });
    scene.run("", |container| container["healthCheck"] = check, |task| task.healthy_after = None);
    assert_eq!(scene.answers().await, ["one", "503"]);
}

#[tokio::test]
async fn of_two_revisions_the_newest_applies_and_both_serve() {
    let scene = Scene::new().await;
    scene.run("", |_| {}, |_| {});
    let rule = "http.routers.web.rule=Host(`a`) || Host(`b`)";
    scene.fleet.run(bridge("api", rule), behind(&scene.two));
    let pair = scene.compare().await;
    let mut answers = [pair.answers("b").await, pair.answers("b").await];
    answers.sort();
    assert_eq!(answers, [["fallback", "one"], ["fallback", "two"]]);
    pair.assert_diff("added: http router web", "two revisions").await;
}

#[tokio::test]
async fn a_canary_gets_ecss_share() {
    let scene = Scene::new().await;
    let aws = &scene.fleet.stack.aws;
    aws.set_strategy("shop", "api", "CANARY");
    scene.run("", |_| {}, |_| {});
    scene.fleet.stack.run_for(std::time::Duration::from_secs(1)).await;
    scene.fleet.run(bridge("api", WEB), behind(&scene.two));
    let service = "changed: http service service-api-app";
    scene.compare().await.assert_diff(service, "no production traffic").await;
    aws.advance("shop", "api", Stage::shift(10.0));
    scene.fleet.stack.run_for(std::time::Duration::from_secs(10)).await;
    scene.compare().await.assert_diff(service, "ECS's weights").await;
}

#[tokio::test]
async fn two_owners_of_one_name_are_both_served() {
    let scene = Scene::new().await;
    scene.run("", |_| {}, |_| {});
    scene.fleet.run(bridge("other", "http.routers.web.rule=Host(`b`)"), behind(&scene.two));
    let pair = scene.compare().await;
    assert_eq!(pair.answers("a").await, ["fallback", "one"]);
    assert_eq!(pair.answers("b").await, ["fallback", "two"]);
    assert_eq!(pair.at("/routers/web/rule").await, [json!(null), json!("Host(`a`)")]);
    pair.assert_diff("added: http router web:", "Host(`a`)").await;
    pair.assert_diff("added: http router web.", "Host(`b`)").await;
}

#[tokio::test]
async fn clusters_do_not_merge_unasked() {
    let scene = Scene::new().await;
    scene.run("", |_| {}, |_| {});
    scene.fleet.run_in("staging", bridge("api", WEB), behind(&scene.two));
    let pair = scene.compare().await;
    pair.assert_diff("changed: http service service-api-app: would lose servers", "cluster").await;
    let servers = pair.at("/services/service-api-app/loadBalancer/servers").await;
    assert_eq!(servers[0].as_array().unwrap().len(), 2);
    assert_eq!(servers[1], json!([{ "url": scene.one.server.url("") }]));
}

#[tokio::test]
async fn a_reference_does_not_reach_another_cluster() {
    let scene = Scene::new().await;
    let supplier = bridge("zip", "http.middlewares.zip.compress=true");
    scene.fleet.run_in("staging", supplier, behind(&scene.two));
    scene.run("http.routers.web.middlewares=zip", |_| {}, |_| {});
    assert_eq!(scene.answers().await, ["one", "503"]);
}

#[tokio::test]
async fn equal_services_whose_routers_differ_keep_their_own_servers() {
    let (scene, service) = (Scene::new().await, format!("{SERVICE}.server.port=8080"));
    scene.run(&service, |_| {}, |_| {});
    let other = bridge("other", &format!("http.routers.other.rule=Host(`b`)\n{service}"));
    scene.fleet.run(other, behind(&scene.two));
    let pair = scene.compare().await;
    let mut answers = [pair.answers("a").await, pair.answers("a").await];
    answers.sort();
    assert_eq!(answers, [["one", "one"], ["two", "one"]]);
    pair.assert_diff("changed: http service web: would lose servers", "name_conflict").await;
}

#[tokio::test]
async fn a_standalone_task_with_a_services_labels_is_no_server() {
    let (scene, lines) = (Scene::new().await, format!("{WEB}\n{SERVICE}.server.port=8080"));
    scene.fleet.run(bridge("api", &lines), behind(&scene.one));
    let aws = &scene.fleet.stack.aws;
    aws.run_task("shop", &aws.register_definition(bridge("api", &lines)), behind(&scene.two));
    let pair = scene.compare().await;
    let mut answers = [pair.answers("a").await, pair.answers("a").await];
    answers.sort();
    assert_eq!(answers, [["one", "one"], ["two", "one"]]);
    pair.assert_diff("changed: http service web: would lose servers", "standalone").await;
}

#[tokio::test]
async fn a_router_does_not_pass_by_the_guard_of_another_owners_service() {
    let scene = Scene::new().await;
    let guarded = "http.routers.pay.middlewares=auth
                   http.middlewares.auth.basicauth.users=ann:x
                   http.services.pay.loadbalancer.server.port=8080";
    scene.fleet.run(bridge("pay", guarded), behind(&scene.two));
    scene.run("http.routers.web.service=pay", |_| {}, |_| {});
    assert_eq!(scene.answers().await, ["two", "503"]);
}

#[tokio::test]
async fn of_two_owners_identical_routers_the_guarded_one_is_served() {
    let scene = Scene::new().await;
    scene.run("", |_| {}, |_| {});
    let guarded = "http.routers.pay.rule=Host(`a`)
                   http.routers.pay.middlewares=auth
                   http.middlewares.auth.basicauth.users=ann:x";
    scene.fleet.run(bridge("pay", guarded), behind(&scene.two));
    let pair = scene.compare().await;
    assert_eq!(pair.answers("a").await[1], "401");
    pair.assert_diff("lost: http router web", "duplicate_router").await;
}

#[tokio::test]
async fn a_guard_that_would_be_lost_closes_the_router() {
    let rejected = "http.routers.admin.rule=PathPrefix(`admin`)
                    http.routers.admin.middlewares=sso@file";
    for lines in [rejected, "frontend.auth.basic=ann:x", "http.routers.web.tls=1"] {
        assert_eq!(answers_with(lines).await, ["one", "503"], "{lines}");
    }
}

#[tokio::test]
async fn a_bad_label_fails_closed() {
    assert_eq!(answers_with(&format!("{SERVICE}.sever.port=8080")).await, ["fallback", "503"]);
}

#[tokio::test]
async fn a_missing_middleware_fails_closed() {
    assert_eq!(answers_with("http.routers.web.middlewares=auth").await, ["fallback", "503"]);
}

#[tokio::test]
async fn a_guard_that_traefik_cannot_build_fails_closed() {
    let lines = "http.routers.web.middlewares=m\nhttp.middlewares.m.ipallowlist.sourcerange=10/8";
    assert_eq!(answers_with(lines).await, ["fallback", "503"]);
}

#[tokio::test]
async fn a_router_that_could_mean_several_services_fails_closed() {
    let lines =
        format!("{SERVICE}.server.port=8080\nhttp.services.b.loadbalancer.server.port=8080");
    assert_eq!(answers_with(&lines).await, ["fallback", "503"]);
}

#[tokio::test]
async fn a_rule_that_cannot_be_read_is_left_out() {
    let scene = Scene::new().await;
    scene.run("http.routers.web.rule=Host(`a`", |_| {}, |_| {});
    let pair = scene.compare().await;
    assert_eq!(pair.at("/routers/web/status").await, [json!("disabled"), json!(null)]);
    assert_eq!(pair.diff().await, [""; 0]);
}

#[tokio::test]
async fn a_forbidden_field_fails_closed() {
    let lines =
        format!("{SERVICE}.server.port=8080\nhttp.services.web.weighted.services[0].name=b");
    assert_eq!(answers_with(&lines).await, ["one", "503"]);
}

#[tokio::test]
async fn v1_labels_with_no_rule_beside_them_hold_the_container_back() {
    let scene = Scene::new().await;
    scene.fleet.run(bridge("api", "frontend.auth.basic=ann:x"), behind(&scene.one));
    let pair = scene.compare().await;
    assert_eq!(pair.answers("service-api-app").await, ["one", "503"]);
    pair.assert_diff("lost: http router service-api-app", "traefik_v1_label").await;
}

#[tokio::test]
async fn a_v1_label_beside_a_rule_is_no_difference() {
    assert_eq!(answers_with("port=1").await, ["one", "one"]);
}

#[tokio::test]
async fn a_bad_label_spares_the_objects_that_do_not_need_it() {
    assert_eq!(answers_with("http.middlewares.unused.retry.atempts=1").await, ["fallback", "one"]);
}

#[tokio::test]
async fn a_value_on_a_name_holds_the_container_back() {
    assert_eq!(answers_with("http.routers.middlewares=auth").await, ["one", "503"]);
}

#[tokio::test]
async fn an_unreadable_enable_fails_closed() {
    assert_eq!(answers_with("enable=yes").await, ["fallback", "503"]);
}

#[tokio::test]
async fn a_container_waits_for_its_tasks_essential_containers() {
    let scene = Scene::new().await;
    let mut definition = bridge("api", WEB);
    let worker = json!({ "name": "worker", "healthCheck": { "command": ["CMD", "true"] } });
    definition["containerDefinitions"].as_array_mut().unwrap().push(worker);
    scene.fleet.run(definition, TaskSpec { healthy_after: None, ..behind(&scene.one) });
    assert_eq!(scene.answers().await, ["one", "503"]);
}

#[tokio::test]
async fn a_harmless_middleware_with_a_younger_guards_name_closes_third_parties() {
    let scene = Scene::new().await;
    scene
        .fleet
        .run(bridge("old", "http.middlewares.secure.headers.framedeny=true"), behind(&scene.two));
    scene.fleet.stack.run_for(std::time::Duration::from_secs(1)).await;
    scene
        .fleet
        .run(bridge("new", "http.middlewares.secure.basicauth.users=a:x"), behind(&scene.two));
    scene.run("http.routers.web.middlewares=secure", |_| {}, |_| {});
    assert_eq!(scene.answers().await, ["fallback", "503"]);
}

#[tokio::test]
async fn a_label_that_traefik_discards_fails_closed() {
    for lines in ["http.routers.web.middlewares[0]=auth", "htp.routers.web.middlewares=auth"] {
        assert_eq!(answers_with(lines).await, ["one", "503"], "{lines}");
    }
}

#[tokio::test]
async fn the_decoders_list_separator_fails_closed() {
    let lines = "http.routers.web.middlewares=m\nhttp.middlewares.m.stripprefix.prefixes=║x";
    assert_eq!(answers_with(lines).await, ["one", "503"]);
}

#[tokio::test]
async fn a_reference_to_the_ecs_provider_is_rewritten() {
    let lines = "http.routers.web.service=service-api-app@ecs
                 http.routers.web.middlewares=chain@ecs
                 http.middlewares.chain.chain.middlewares=auth@ecs
                 http.middlewares.auth.basicauth.users=ann:x";
    assert_eq!(answers_with(lines).await, ["401", "401"]);
}

#[tokio::test]
async fn a_port_may_be_a_name() {
    assert_eq!(answers_with(&format!("{SERVICE}.server.port=http")).await, ["fallback", "one"]);
}

#[tokio::test]
async fn in_bridge_mode_a_port_that_nothing_binds_is_not_dialled() {
    let scene = Scene::new().await;
    scene.run(&format!("{SERVICE}.server.port={}", scene.two.port()), |_| {}, |_| {});
    assert_eq!(scene.answers().await, ["two", "503"]);
}

#[tokio::test]
async fn in_bridge_mode_a_port_is_bound_by_protocol() {
    let scene = Scene::new().await;
    let ports = json!([
        { "containerPort": 53, "hostPort": scene.two.port(), "protocol": "udp" },
        { "containerPort": 53, "hostPort": scene.one.port(), "protocol": "tcp" },
    ]);
    scene.run(&format!("{SERVICE}.server.port=53"), |it| it["portMappings"] = ports, |_| {});
    assert_eq!(scene.answers().await, ["two", "one"]);
}

#[tokio::test]
async fn in_bridge_mode_a_health_check_follows_the_server() {
    let scene = Scene::new().await;
    let inner = scene.two.port();
    let lines = format!("{SERVICE}.healthcheck.path=/up\n{SERVICE}.healthcheck.port={inner}");
    let ports = json!([{ "containerPort": inner }]);
    scene.run(
        &lines,
        |it| it["portMappings"] = ports,
        |it| it.host_ports = [(inner, scene.one.port())].into(),
    );
    let pair = scene.compare().await;
    pair.assert_diff("changed: http service web: its loadBalancer.healthCheck.port", "docs/").await;
    let checked = pair.at("/services/web/loadBalancer/healthCheck/port").await;
    assert_eq!(checked, [json!(inner), json!(null)]);
}

#[tokio::test]
async fn in_bridge_mode_a_health_check_on_another_dynamic_port_fails_closed() {
    let scene = Scene::new().await;
    let inner = scene.two.port();
    let lines = format!(
        "{SERVICE}.server.port=8080\n{SERVICE}.healthcheck.path=/up\n{SERVICE}.healthcheck.port={inner}"
    );
    let ports = json!([{ "containerPort": 8080 }, { "containerPort": inner }]);
    let elsewhere = App::start("elsewhere").await;
    scene.run(
        &lines,
        |it| it["portMappings"] = ports,
        |it| it.host_ports.extend([(inner, elsewhere.port())]),
    );
    assert_eq!(scene.answers().await, ["one", "503"]);
}
