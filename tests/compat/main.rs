//! The last release's functions beside today's, as in the middle of an upgrade or a rollback.
//! `make test-compat` builds them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use cloudmap_sd_tests::{Lambda, SWEEP, Stack, TOKEN, binary, definition, project_root, url_event};
use serde_json::{Value, json};
use shared::settings::PlacementKind::{self, Catalog, InPlace};
use simulator::{Endpoint, Simulator, Stage, TaskSpec};

/// Both functions of one release.
struct Release {
    annotator: Arc<Lambda>,
    discovery: Arc<Lambda>,
}

struct Account {
    stack: Stack,
    old: Release,
    new: Release,
    _endpoint: Endpoint,
}

impl Release {
    /// Gives the annotator one batch, if one is due. Every message of it must succeed.
    async fn take_batch(&self, aws: &Simulator) -> bool {
        while aws.has_pending_operations() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let Some(batch) = aws.try_receive() else { return false };
        let response = self.annotator.invoke(&batch.payload).await.expect("the batch is handled");
        assert_eq!(response["batchItemFailures"], json!([]), "{}", self.annotator.logs());
        aws.complete(&batch, &response);
        true
    }

    /// Takes the messages that are due, and leaves the later ones on the queue.
    async fn settle(&self, aws: &Simulator) {
        while self.take_batch(aws).await {}
    }

    async fn drain(&self, aws: &Simulator) {
        self.settle(aws).await;
        while let Some(next) = aws.time_to_next_change() {
            aws.skip(next);
            self.settle(aws).await;
        }
    }

    async fn answer(&self, path: &str) -> Value {
        let request = http::Request::get(path).header("authorization", format!("Bearer {TOKEN}"));
        let event = url_event(&request.body(()).expect("a request"));
        self.discovery.invoke(&event).await.expect("an answer")
    }

    async fn get(&self, path: &str) -> Value {
        let response = self.answer(path).await;
        assert_eq!(response["statusCode"], 200, "{response}");
        response["body"].as_str().expect("a body").parse().expect("JSON")
    }
}

impl Account {
    async fn new(placement: PlacementKind) -> Self {
        let stack = Stack::deploy(Simulator::default(), placement, &[]);
        let endpoint = stack.aws.listen().await.expect("a port");
        let start = async |name: &str, is_old: bool| {
            let old = project_root().join("target/compat/bin").join(name);
            assert!(old.exists(), "the released {name} is not built: run `make test-compat`");
            let program = if is_old { old } else { binary(name) };
            Lambda::start(&program, &stack.environment(&endpoint, name)).await
        };
        let release = async |is_old| Release {
            annotator: start("annotator", is_old).await,
            discovery: start("discovery", is_old).await,
        };
        let (old, new) = (release(true).await, release(false).await);
        Self { stack, old, new, _endpoint: endpoint }
    }

    /// One task for each form of a record: plain, packed, on a host, and waiting for its health.
    fn start_tasks(&self, prefix: &str) -> Vec<String> {
        let start = |form: &str, mode: &str| {
            let name = format!("{prefix}-{form}");
            let mut labels = json!({
                "prometheus.io/port": "8080",
                "cloudmap.team": "shop",
                "traefik.enable": "true",
                format!("traefik.http.routers.{name}.rule"): format!("Host(`{name}`)"),
            });
            for n in (0..40).filter(|_| form == "packed") {
                labels[format!("prometheus.labels.l{n}")] = json!("é");
            }
            let mut definition = definition(&name, mode, &labels);
            if form == "checked" {
                definition["containerDefinitions"][0]["healthCheck"] =
                    json!({ "command": ["CMD", "true"] });
            }
            self.stack.deploy_service(definition);
            let healthy_after = Some(Duration::from_secs(20));
            self.stack.aws.start_task(
                "shop",
                &name,
                TaskSpec { healthy_after, ..TaskSpec::default() },
            )
        };
        let forms = [
            ("plain", "awsvpc"),
            ("packed", "awsvpc"),
            ("bridge", "bridge"),
            ("checked", "awsvpc"),
        ];
        forms.map(|(form, mode)| start(form, mode)).into()
    }

    /// Both releases give the same answers, with a target and a server for each of `tasks`.
    async fn assert_serves(&self, tasks: &[String]) {
        let groups = self.new.get("/prometheus").await;
        let status = self.old.get("/status").await;
        // The order of target groups means nothing to Prometheus.
        let sorted = |groups: &Value| {
            let mut groups = groups.as_array().expect("a list").clone();
            groups.sort_by_key(Value::to_string);
            groups
        };
        assert_eq!(sorted(&self.old.get("/prometheus").await), sorted(&groups));
        assert_eq!(self.old.get("/traefik").await, self.new.get("/traefik").await);
        let arns = groups
            .as_array()
            .expect("a list")
            .iter()
            .map(|it| &it["labels"]["__meta_ecs_task_arn"]);
        let served: BTreeSet<_> = arns.filter_map(|arn| arn.as_str()?.rsplit('/').next()).collect();
        assert_eq!(served, tasks.iter().map(String::as_str).collect());
        assert_eq!(self.stack.servers().await.len(), tasks.len());
        assert_eq!(status["problems"], json!([]));
    }

    /// `first` stores records and queues requeues, and `second` takes over from it.
    async fn hand_over(&self, first: &Release, second: &Release) {
        let (aws, mut tasks) = (&self.stack.aws, self.start_tasks("a"));
        aws.send_message(SWEEP);
        first.settle(aws).await;
        aws.stop_task(&tasks.remove(0));
        first.settle(aws).await;
        assert!(aws.queued().iter().any(|it| it.to_string().contains("looks")), "looks are left");
        second.drain(aws).await;
        self.assert_serves(&tasks).await;

        tasks.extend(self.start_tasks("b"));
        aws.stop_task(&tasks.remove(0));
        aws.send_message(SWEEP);
        second.drain(aws).await;
        self.assert_serves(&tasks).await;
    }
}

#[tokio::test]
async fn an_upgrade_keeps_what_was_stored_and_queued() {
    for placement in [Catalog, InPlace] {
        let account = Account::new(placement).await;
        account.hand_over(&account.old, &account.new).await;
    }
}

#[tokio::test]
async fn so_does_a_rollback() {
    for placement in [Catalog, InPlace] {
        let account = Account::new(placement).await;
        account.hand_over(&account.new, &account.old).await;
    }
}

#[tokio::test]
async fn a_sweep_that_the_old_annotator_began_is_finished_by_the_new_one() {
    let account = Account::new(Catalog).await;
    let (stack, aws) = (&account.stack, &account.stack.aws);
    // The two releases differ in a router that has the default rule.
    let rule = "traefik.http.routers.api.rule";
    let labels =
        json!({ "prometheus.io/port": "8080", "traefik.enable": "true", rule: "Host(`api`)" });
    stack.deploy_service(definition("api", "awsvpc", &labels));
    // More than it writes in one invocation.
    let tasks: Vec<_> =
        (0..450).map(|_| aws.start_task("shop", "api", TaskSpec::default())).collect();
    aws.skip(Duration::from_secs(1));
    aws.purge_queue();
    aws.send_message(SWEEP);
    account.old.take_batch(aws).await;
    assert!(!stack.has_swept().await, "the sweep is under way");

    account.new.drain(aws).await;
    account.assert_serves(&tasks).await;
}

/// An account in which `old` has recorded a canary at 10%.
async fn with_a_canary(placement: PlacementKind) -> Account {
    let account = Account::new(placement).await;
    let (stack, aws) = (&account.stack, &account.stack.aws);
    let rule = "traefik.http.routers.api.rule";
    let labels = json!({ "traefik.enable": "true", rule: "Host(`api`)" });
    aws.set_strategy("shop", "api", "CANARY");
    for _ in ["blue", "green"] {
        stack.deploy_service(definition("api", "awsvpc", &labels));
        aws.start_task("shop", "api", TaskSpec::default());
    }
    aws.advance("shop", "api", Stage::shift(10.0));
    aws.send_message(SWEEP);
    account.old.settle(aws).await;
    account
}

/// The percentages of blue and green.
async fn split(stack: &Stack) -> Vec<u16> {
    stack.get("/traefik").await.shares().into_values().collect()
}

impl Release {
    /// Takes the messages of the next minute, and checks the split after each batch.
    async fn keep_split(&self, stack: &Stack, expected: [u16; 2]) {
        for _ in 0..12 {
            stack.aws.skip(Duration::from_secs(5));
            while self.take_batch(&stack.aws).await {
                assert_eq!(split(stack).await, expected);
            }
        }
        assert_eq!(split(stack).await, expected);
    }
}

#[tokio::test]
async fn an_upgrade_in_the_middle_of_a_canary_changes_no_split() {
    for placement in [Catalog, InPlace] {
        let Account { stack, old, new, _endpoint } = with_a_canary(placement).await;
        let before = old.get("/traefik").await;
        assert_eq!(split(&stack).await, [90, 10]);
        assert_eq!(new.get("/traefik").await, before);

        stack.aws.send_message(SWEEP);
        new.keep_split(&stack, [90, 10]).await;
        assert_eq!(new.get("/traefik").await, before);
        // The old discovery function cannot read the weights any more, and must not guess.
        assert_eq!(old.answer("/traefik").await["statusCode"], 503);

        stack.aws.advance("shop", "api", Stage::shift(50.0));
        stack.aws.skip(Duration::from_secs(10));
        new.settle(&stack.aws).await;
        assert_eq!(split(&stack).await, [50, 50]);
        assert_eq!(stack.aws.dead_letters(), [""; 0]);
    }
}

#[tokio::test]
async fn the_way_back_from_the_middle_of_a_canary_is_the_old_release_and_one_sweep() {
    for placement in [Catalog, InPlace] {
        let Account { stack, old, new, _endpoint } = with_a_canary(placement).await;
        let before = old.get("/traefik").await;
        stack.aws.send_message(SWEEP);
        new.keep_split(&stack, [90, 10]).await;

        stack.aws.send_message(SWEEP);
        for _ in 0..12 {
            old.settle(&stack.aws).await;
            // Until the sweep is done it refuses, and Traefik keeps its table.
            if old.answer("/traefik").await["statusCode"] != 503 {
                assert_eq!(old.get("/traefik").await, before);
            }
            stack.aws.skip(Duration::from_secs(5));
        }
        assert_eq!(old.get("/traefik").await, before);
        assert_eq!(old.get("/status").await["problems"], json!([]));
        assert_eq!(stack.aws.dead_letters(), [""; 0]);
    }
}
