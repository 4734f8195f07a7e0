//! What one team's labels can do to everybody's answers, and what a wrong URL does.

use std::collections::BTreeSet;
use std::time::Duration;

use cloudmap_sd_tests::{Stack, TOKEN, definition, url_event};
use model::WarningReason;
use serde_json::{Value, json};
use shared::settings::PlacementKind::{self, Catalog};
use shared::settings::Variable;
use simulator::{Simulator, TaskSpec};

use crate::{start_unheard, web};

for_both_placements!(paused: a_proxy_waits_for_the_essential_containers_behind_it);

const LAMBDAS_LIMIT: usize = 6 * 1024 * 1024;

async fn a_proxy_waits_for_the_essential_containers_behind_it(placement: PlacementKind) {
    for (essential, servers_at_first) in [(true, 0), (false, 1)] {
        let (stack, mut store) = (Stack::new(placement).await, web("store"));
        let check = json!({ "command": ["CMD", "true"] });
        let worker = json!({ "name": "worker", "essential": essential, "healthCheck": check });
        store["containerDefinitions"].as_array_mut().expect("a list").push(worker);
        let task = TaskSpec { healthy_after: Some(Duration::from_secs(20)), ..TaskSpec::default() };
        stack.run(store, task).await;
        stack.run_for(Duration::from_secs(10)).await;
        // A cold worker's sweep, which knows no definition, must not let it through either.
        Stack::deploy(stack.aws.clone(), placement, &[]).sweep().await;
        assert_eq!(stack.servers().await.len(), servers_at_first);
        stack.run_for(Duration::from_secs(30)).await;
        assert_eq!(stack.servers().await.len(), 1, "with no further event");
    }
}

/// A stack with three usual tasks, and these services with their labels and task counts.
async fn beside_usual_tasks(services: &[(&str, Value, usize)]) -> Stack {
    let stack = Stack::deploy(Simulator::default(), Catalog, &[]);
    for (name, labels, tasks) in services {
        stack.deploy_service(definition(name, "awsvpc", labels));
        (0..*tasks).for_each(|_| drop(stack.aws.start_task("shop", name, TaskSpec::default())));
    }
    start_unheard(&stack, "usual", 3);
    stack.sweep().await;
    stack
}

/// The body of a 200 through the Function URL.
async fn through_lambda(stack: &Stack, path: &str) -> Value {
    let request = http::Request::get(path).header("authorization", format!("Bearer {TOKEN}"));
    let event =
        serde_json::from_value(url_event(&request.body(()).expect("a request"))).expect("an event");
    let response = json!(discovery::function_url::handle(&stack.discovery, event).await.0);
    assert_eq!(response["statusCode"], 200, "{}", response["body"]);
    assert!(response.to_string().len() < LAMBDAS_LIMIT);
    response["body"].as_str().expect("a body").parse().expect("JSON")
}

fn endpoints(count: usize) -> Value {
    let fields =
        [("port", "1"), ("path", "/metrics/of/this/part"), ("job", "a-job"), ("interval", "30s")];
    let all = (0..count).flat_map(|n| {
        fields.map(|(field, value)| (format!("prometheus.endpoints.e{n}.{field}"), value))
    });
    all.collect()
}

fn distinct(list: &Value, pointer: &str) -> BTreeSet<String> {
    let items = list.as_array().expect("a list").iter();
    items.filter_map(|it| Some(it.pointer(pointer)?.as_str()?.to_owned())).collect()
}

#[tokio::test(start_paused = true)]
async fn outsize_owners_are_held_back_largest_first_until_the_answer_fits() {
    const SERVICE: &str = "/labels/__meta_ecs_service";
    for (count, tasks) in [(10, 165), (28, 25), (28, 15)] {
        let stack =
            beside_usual_tasks(&[("huge", endpoints(count), tasks), ("big", endpoints(10), 65)])
                .await;
        let served = distinct(&through_lambda(&stack, "/prometheus").await, SERVICE);
        assert_eq!(Vec::from_iter(served), ["big", "usual"], "{count} on {tasks}");
        let problems = &through_lambda(&stack, "/status").await["problems"];
        assert_eq!(Vec::from_iter(distinct(problems, "/service")), ["huge"]);
        assert_eq!(Vec::from_iter(distinct(problems, "/reason")), ["response_too_large"]);
        // A server with no such limit holds nothing back.
        assert!(distinct(&stack.get("/prometheus").await.json(), SERVICE).contains("huge"));
    }
}

#[tokio::test(start_paused = true)]
async fn status_warns_before_the_answer_is_too_large() {
    for (tasks, expected) in [(60, &[][..]), (130, &["large_answer"])] {
        let stack = beside_usual_tasks(&[("big", endpoints(10), tasks)]).await;
        let status = through_lambda(&stack, "/status").await;
        assert_eq!(Vec::from_iter(distinct(&status["warnings"], "/reason")), expected);
        assert_eq!(status["problems"], json!([]));
    }
}

#[tokio::test(start_paused = true)]
async fn status_fits_whatever_the_labels_and_no_team_crowds_out_another() {
    let typos = (0..600).map(|n| (format!("traefik.http.routers.web.\"\\{n}"), "1"));
    let typos: Value = typos.chain([("traefik.enable".to_owned(), "true")]).collect();
    let one_slip = json!({ "prometheus.io/prot": "1" });
    let stack = beside_usual_tasks(&[("noisy", typos, 60), ("quiet", one_slip, 1)]).await;

    let status = through_lambda(&stack, "/status").await;
    let listed = status["problems"].as_array().expect("a list").len();
    assert_eq!(status["counts"]["problems"], 600 * 60 + 1);
    assert_eq!(status["omitted"], json!({ "problems": 600 * 60 + 1 - listed, "warnings": 0 }));
    assert_eq!(distinct(&status["problems"], "/label").len(), 601, "each at least once");
    let metrics = stack.get("/metrics").await.text();
    assert!(metrics.contains("problems{reason=\"unknown_label\"} 36001\n"), "{metrics}");
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_can_never_match_is_refused_and_one_that_does_not_is_a_warning() {
    let stack = Stack::deploy(Simulator::default(), Catalog, &[(Variable::Clusters, "shop,bank")]);
    start_unheard(&stack, "api", 1);
    stack.sweep().await;
    for (parameters, phrase) in [
        ("cluster=%5B%22shop%22%5D", "no quotes or brackets"),
        ("service=shop/api", "its name alone"),
        ("namespace=a+b", "no spaces"),
        ("cluster=lab", "which the stack ignores"),
        ("supplier=api", "CLUSTER/SERVICE"),
    ] {
        let message = stack.get(&format!("/traefik?{parameters}")).await.refusal(400);
        assert!(message.contains(phrase), "{message}");
    }
    for parameters in [
        "cluster=bank",
        "cluster=shop&cluster=%5Bx%5D",
        "service=api&service=apl",
        "namespace=intrenal",
        "label=traefik.enable=True",
        "supplier=shop/api&supplier=shop/platform",
    ] {
        assert_eq!(stack.get(&format!("/traefik?{parameters}")).await.status, 200);
        let reasons = Vec::from_iter(stack.warnings(parameters).await.iter().map(|it| it.reason));
        assert_eq!(reasons, [WarningReason::UnmatchedParameter], "{parameters}");
    }
    assert_eq!(stack.warnings("cluster=shop&service=api&label=traefik.enable=true").await, []);
    let metrics = stack.get("/metrics?cluster=bank").await.text();
    assert!(metrics.contains("warnings{reason=\"unmatched_parameter\"} 1\n"), "{metrics}");
}
