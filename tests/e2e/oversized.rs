//! What one team's labels can do to the size of everybody's answers.

use std::collections::BTreeSet;
use std::io::BufReader;

use base64::prelude::{BASE64_STANDARD, Engine};
use cloudmap_sd_tests::{Stack, TOKEN, definition, url_event};
use flate2::read::GzDecoder;
use serde_json::{Value, json};
use shared::settings::PlacementKind::Catalog;
use simulator::{Simulator, TaskSpec};

use crate::{noise, start_unheard};

const LAMBDAS_LIMIT: usize = 6 * 1024 * 1024;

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
    through_lambda_with(stack, path, "identity").await
}

async fn through_lambda_with(stack: &Stack, path: &str, encoding: &str) -> Value {
    let request = http::Request::get(path).header("authorization", format!("Bearer {TOKEN}"));
    let request = request.header("accept-encoding", encoding);
    let event =
        serde_json::from_value(url_event(&request.body(()).expect("a request"))).expect("an event");
    let response = json!(discovery::function_url::handle(&stack.discovery, event).await.0);
    assert_eq!(response["statusCode"], 200, "{}", response["body"]);
    assert!(response.to_string().len() < LAMBDAS_LIMIT);
    let body = response["body"].as_str().expect("a body");
    if encoding != "gzip" {
        return body.parse().expect("JSON");
    }
    let compressed = BASE64_STANDARD.decode(body).expect("base64");
    serde_json::from_reader(BufReader::new(GzDecoder::new(&compressed[..]))).expect("JSON")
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

/// The services among `groups`, each with whether its targets have their Docker labels.
fn services_in(groups: &Value) -> BTreeSet<(String, bool)> {
    let all = groups.as_array().expect("a list").iter().map(|group| {
        let labels = group["labels"].as_object().expect("labels");
        let has_labels = labels.keys().any(|it| it.starts_with("__meta_ecs_container_label_"));
        (labels["__meta_ecs_service"].as_str().expect("a name").to_owned(), has_labels)
    });
    all.collect()
}

async fn cut_services(stack: &Stack) -> Vec<String> {
    let problems = &through_lambda(stack, "/status").await["problems"];
    assert!(
        distinct(problems, "/reason").iter().all(|it| it == "response_too_large"),
        "{problems}"
    );
    distinct(problems, "/service").into_iter().collect()
}

#[tokio::test(start_paused = true)]
async fn the_largest_service_loses_its_meta_labels_first_and_then_its_targets() {
    let service = |name: &str, has_labels| (name.to_owned(), has_labels);
    for (count, tasks, keeps_targets) in
        [(10, 165, true), (28, 25, true), (28, 15, true), (28, 170, false)]
    {
        let stack =
            beside_usual_tasks(&[("huge", endpoints(count), tasks), ("big", endpoints(10), 65)])
                .await;
        let mut expected = BTreeSet::from([service("big", true), service("usual", true)]);
        expected.extend(keeps_targets.then(|| service("huge", false)));
        let served = services_in(&through_lambda(&stack, "/prometheus").await);
        assert_eq!(served, expected, "{count} on {tasks}");
        assert_eq!(cut_services(&stack).await, ["huge"]);

        // Only the bytes that are sent count.
        let bare = through_lambda(&stack, "/prometheus?meta=none").await;
        assert_eq!(bare.as_array().unwrap().len(), count * tasks + 650 + 3);
        assert_eq!(through_lambda(&stack, "/status?meta=none").await["problems"], json!([]));
        // A server with no limit of 6 MB still has that of 32.
        let served = services_in(&stack.get("/prometheus").await.json());
        assert!(served.contains(&service("huge", keeps_targets)), "{served:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_oversized_services_routers_answer_503_in_every_mode() {
    let of_scheme = |scheme: String| {
        json!({
            "traefik.enable": "true",
            "traefik.http.routers.huge.rule": "Host(`huge`)",
            "traefik.http.services.huge.loadbalancer.server.scheme": scheme,
        })
    };
    // The second has 7 MB.
    let noisy = of_scheme(format!("a{}", noise(2400).repeat(25)));
    for (labels, tasks, is_cut_everywhere) in
        [(of_scheme("a".repeat(60_000)), 550, true), (noisy, 120, false)]
    {
        let stack = beside_usual_tasks(&[("huge", labels, tasks)]).await;
        let is_cut = |document: &Value| {
            let http = &document["http"];
            assert_eq!(
                http["services"]["usual"]["loadBalancer"]["servers"].as_array().unwrap().len(),
                3
            );
            http["routers"]["huge"]["service"] == "cloudmap-sd.unavailable"
        };
        assert!(is_cut(&through_lambda(&stack, "/traefik").await));
        let served = stack.get("/traefik").await.json();
        assert_eq!(is_cut(&served), is_cut_everywhere, "{:?}", stack.problems().await.first());

        let compressed = is_cut(&through_lambda_with(&stack, "/traefik", "gzip").await);
        assert!(compressed || !is_cut_everywhere);
        assert_eq!(
            cut_services(&stack).await == ["huge"],
            compressed,
            "/status tells what Traefik gets"
        );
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
