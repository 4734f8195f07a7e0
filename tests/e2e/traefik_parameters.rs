//! `/traefik` needs a version and a cluster, from its URL or from the stack.

use cloudmap_sd_tests::{Stack, TOKEN, definition, url_event};
use discovery::{Discovery, function_url};
use serde_json::{Value, json};
use shared::settings::{PlacementKind::Catalog, Variable};
use simulator::{ServiceSpec, Simulator, TaskSpec};

const STAGING: &str = "127.0.0.1:8080";
const PROD: &str = "127.0.0.2:8080";

fn run(stack: &Stack, cluster: &str, service: &str, last: u8, labels: &Value) {
    let arn = stack.aws.register_definition(definition(service, "awsvpc", labels));
    stack.aws.skip(std::time::Duration::from_secs(1));
    stack.aws.deploy(&ServiceSpec::new(cluster, service, &arn));
    let spec = TaskSpec { ipv4: Some([127, 0, 0, last].into()), ..TaskSpec::default() };
    stack.aws.start_task(cluster, service, spec);
}

/// Equal labels in `staging`, which is older, and in `prod`.
async fn two_clusters(defaults: &str) -> Stack {
    let settings = [(Variable::TraefikParameters, defaults)];
    let stack = Stack::deploy(Simulator::default(), Catalog, &settings);
    let labels = json!({
        "prometheus.io/port": "8080",
        "traefik.enable": "true",
        "traefik.http.routers.shop.rule": "Host(`shop`)",
        "traefik.http.services.shop.loadbalancer.sticky.cookie.path": "/cart",
    });
    run(&stack, "staging", "shop", 1, &labels);
    run(&stack, "prod", "shop", 2, &labels);
    stack.sweep().await;
    stack
}

/// The servers that a router leads to.
async fn servers(stack: &Stack, parameters: &str) -> Vec<String> {
    let http = stack.get(&format!("/traefik?{parameters}")).await.json()["http"].take();
    let routers = http["routers"].as_object().expect("routers").values();
    let services = routers.map(|it| &http["services"][it["service"].as_str().expect("a name")]);
    let servers =
        services.flat_map(|it| it["loadBalancer"]["servers"].as_array().expect("servers"));
    servers.map(|it| it["url"].as_str().expect("a URL").replace("http://", "")).collect()
}

#[tokio::test(start_paused = true)]
async fn a_url_that_lacks_either_gets_400_with_the_url_to_use() {
    let stack = two_clusters("").await;
    for (parameters, to_use) in [
        ("", "version=<VERSION>&cluster=<CLUSTER>"),
        ("version=3.7", "version=3.7&cluster=<CLUSTER>"),
        ("cluster=prod&supplier=prod/auth", "cluster=prod&supplier=prod%2Fauth&version=<VERSION>"),
        ("version=latest&cluster=prod", "cluster=prod&version=<VERSION>"),
        ("version=3.7&cluster=%3CCLUSTER%3E", "version=3.7&cluster=<CLUSTER>"),
        ("version=3.7&cluster=prod&traffic=some", "version=3.7&cluster=prod&traffic=<TRAFFIC>"),
        ("version=3.7&clusters=prod", "version=3.7&cluster=<CLUSTER>"),
    ] {
        let headers = [("authorization", TOKEN), ("host", "127.0.0.1:8470")];
        let error = stack.get_with(&format!("/traefik?{parameters}"), &headers).await.refusal(400);
        assert!(
            error.ends_with(&format!(" Use http://127.0.0.1:8470/traefik?{to_use}")),
            "{error}"
        );
    }
    assert_eq!(stack.aws.calls().count("discovery", ""), 0);
    assert_eq!(servers(&stack, "version=3.7&cluster=prod").await, [PROD]);
}

#[tokio::test(start_paused = true)]
async fn the_stack_gives_the_defaults_and_the_url_replaces_them_by_name() {
    let stack = two_clusters("?version=3.7&cluster=prod").await;
    assert_eq!(servers(&stack, "").await, [PROD]);
    assert_eq!(servers(&stack, "cluster=staging").await, [STAGING]);
    assert_eq!(servers(&stack, "cluster=*").await, [STAGING]);
    assert_eq!(servers(&stack, "cluster=*&cluster=prod&cluster=staging").await, [STAGING, PROD]);
    // The cookie's path came with 3.3.
    assert_eq!(servers(&stack, "version=3.0").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_defaults_choose_the_routers_of_a_report_and_nothing_of_prometheus() {
    let stack = two_clusters("version=3.7&cluster=prod").await;
    let status = stack.get("/status").await.json();
    let counts = json!({ "services": 2, "tasks": 2, "targets": 2, "routers": 1, "problems": 0 });
    assert_eq!((&status["counts"], &status["assumed"]), (&counts, &json!([])));
    assert_eq!(stack.targets().await.len(), 2);
    assert!(stack.get("/metrics").await.text().contains("\ncloudmap_sd_targets 2\n"));

    let status = two_clusters("").await.get("/status").await.json();
    assert_eq!(status["assumed"], json!(["version=3.8", "cluster=*"]));
    assert_eq!(status["problems"][0]["reason"], "duplicate_router");
}

#[tokio::test(start_paused = true)]
async fn a_wrong_default_is_refused_at_start_by_name() {
    let stack = Stack::new(Catalog).await;
    for (defaults, name) in
        [("version=4", "version"), ("clusters=prod", "clusters"), ("label=team=a", "label")]
    {
        let mut variables = stack.variables.clone();
        variables.set(Variable::TraefikParameters, defaults);
        let error = Discovery::new(&stack.aws.sdk_config("discovery"), &variables).err().unwrap();
        let start = format!("CLOUDMAP_SD_TRAEFIK_PARAMETERS has a wrong {name:?}.");
        assert!(error.to_string().starts_with(&start), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_poll_with_the_right_token_counts_towards_the_alarm() {
    let stack = two_clusters("").await;
    for (path, token, errors) in [
        ("/traefik", TOKEN, 1.0),
        ("/prometheus?shrad=0/2", TOKEN, 1.0),
        ("/traefik", "wrong", 0.0),
        ("/status?version=4", TOKEN, 0.0),
    ] {
        let request = http::Request::get(path).header("authorization", token).body(()).unwrap();
        let event = serde_json::from_value(url_event(&request)).unwrap();
        let (_, metrics) = function_url::handle(&stack.discovery, event).await;
        assert_eq!(metrics[0], ("ServerErrors", errors), "{path} {token}");
    }
}

#[tokio::test(start_paused = true)]
async fn readiness_for_traefik_needs_what_its_poll_does() {
    let stack = two_clusters("version=3.7").await;
    for (parameters, is_ready) in [
        ("", true),
        ("for=prometheus&meta=none", true),
        ("for=traefik", false),
        ("for=traefik&cluster=prod", true),
        ("for=treafik&cluster=prod", false),
    ] {
        let request = http::Request::get(format!("/readyz?{parameters}")).body(()).unwrap();
        assert_eq!(stack.discovery.is_ready(&request).await, is_ready, "{parameters}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_report_on_one_service_is_computed_from_all() {
    let stack = Stack::new(Catalog).await;
    let with = |key: &str, value| json!({ "traefik.enable": "true", key: value });
    run(&stack, "prod", "auth", 1, &with("traefik.http.middlewares.auth.basicauth.users", "a:x"));
    run(&stack, "prod", "shop", 2, &with("traefik.http.routers.shop.middlewares", "auth"));
    run(&stack, "prod", "blog", 3, &with("traefik.http.routers.blog.middlewares", "absent"));
    stack.settle().await;
    let counts = json!({ "services": 1, "tasks": 1, "targets": 0, "routers": 1, "problems": 0 });
    assert_eq!(stack.get("/status?service=shop").await.json()["counts"], counts);
    assert_eq!(stack.get("/status?service=blog").await.json()["counts"]["problems"], 1);
    // In Traefik's own URL it is a filter, which leaves the guard out.
    assert_eq!(servers(&stack, "service=shop").await, [""; 0]);
}
