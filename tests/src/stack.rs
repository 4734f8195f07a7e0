//! A deployed stack on the simulator, with both functions' libraries in process.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use annotator::{Annotator, SweepMode, SweepReport};
use discovery::Discovery;
use serde_json::{Value, json};
use shared::settings::{PlacementKind, Variable};
use shared::{Settings, Variables};
use simulator::{ACCOUNT, QUEUE_URL, Registry, ServiceSpec, Simulator, TaskSpec};

use crate::{Answer, Server};

/// The token that opens every route.
pub const TOKEN: &str = "test-token";
/// The namespace in which ECS publishes the tests' services.
pub const NAMESPACE: &str = "internal";
/// The message that starts a sweep.
pub const SWEEP: &str = r#"{"sweep": {}}"#;

const FUNCTION_TIMEOUT: Duration = Duration::from_secs(60);

/// The stack. Its calls are counted under the callers `annotator` and `discovery`.
pub struct Stack {
    /// The account.
    pub aws: Simulator,
    /// The functions' variables.
    pub variables: Variables,
    /// The write path.
    pub annotator: Arc<Annotator>,
    /// The read path.
    pub discovery: Arc<Discovery>,
}

/// A definition with one container, `app`, which maps the port 8080 as `http`.
pub fn definition(family: &str, network_mode: &str, labels: &Value) -> Value {
    let ports = json!([{ "name": "http", "containerPort": 8080 }]);
    json!({
        "family": family,
        "networkMode": network_mode,
        "containerDefinitions": [{ "name": "app", "portMappings": ports, "dockerLabels": labels }],
    })
}

impl Stack {
    /// A stack in an empty account, after its first sweep. It reads Cloud Map on every poll.
    pub async fn new(placement: PlacementKind) -> Self {
        let stack = Self::deploy(Simulator::default(), placement, &[]);
        stack.sweep().await;
        stack
    }

    /// Deploys or updates the stack in `aws`, with cold functions. It runs no sweep.
    pub fn deploy(aws: Simulator, placement: PlacementKind, settings: &[(Variable, &str)]) -> Self {
        aws.create_namespace(NAMESPACE);
        let mut variables = Variables::default();
        let placement = placement.to_string();
        let defaults = [
            (Variable::Placement, placement.as_str()),
            (Variable::Namespaces, NAMESPACE),
            (Variable::QueueUrl, QUEUE_URL),
            (Variable::Token, TOKEN),
            (Variable::CacheSeconds, "0"),
            (Variable::TraefikParameters, "version=3.0&cluster=*"),
        ];
        defaults
            .iter()
            .chain(settings)
            .for_each(|(variable, value)| variables.set(*variable, *value));
        let shards =
            variables.get(Variable::Shards).map_or(4, |text| text.parse().expect("a shard count"));
        variables.set(Variable::Catalog, aws.create_catalog(shards));

        let annotator =
            Annotator::new(&aws.sdk_config("annotator"), &variables).expect("valid settings");
        let discovery =
            Discovery::new(&aws.sdk_config("discovery"), &variables).expect("valid settings");
        Self { aws, variables, annotator: annotator.into(), discovery: discovery.into() }
    }

    /// Deploys a stack in another account or Region, and returns it with its entry of `Sources`. In
    /// another account, our calls are counted under the caller `reader`.
    pub fn add_source(&self, account: &'static str, region: &'static str) -> (Self, String) {
        let aws = self.aws.add_account(account, region);
        let source = Self::deploy(aws, PlacementKind::Catalog, &[]);
        let mut entry = source.aws.namespace_arn("cloudmap-sd");
        if account != ACCOUNT {
            entry += &format!(";role={}", self.aws.grant_role(account, "reader"));
        }
        (source, entry)
    }

    /// Sets `Sources`, which gives a cold discovery function.
    pub fn set_sources(&mut self, entries: &str) {
        self.variables.set(Variable::Sources, entries);
        let discovery = Discovery::new(&self.aws.sdk_config("discovery"), &self.variables);
        self.discovery = discovery.expect("valid settings").into();
    }

    /// The functions' settings.
    pub fn settings(&self) -> &Settings {
        self.discovery.settings()
    }

    /// All that a built binary needs in its environment to be this stack's function `caller`.
    pub fn environment(
        &self,
        endpoint: &simulator::Endpoint,
        caller: &str,
    ) -> Vec<(String, String)> {
        let variables =
            self.variables.iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
        variables.chain(endpoint.environment(caller)).collect()
    }

    /// Registers `definition` and deploys it as the service of its family's name in the cluster
    /// `shop`, published by service discovery so that both placements cover it.
    pub fn deploy_service(&self, definition: Value) -> ServiceSpec {
        let name = definition["family"].as_str().expect("a family").to_owned();
        let arn = self.aws.register_definition(definition);
        let spec = ServiceSpec {
            registry: Some(Registry::new(NAMESPACE, &name)),
            ..ServiceSpec::new("shop", &name, &arn)
        };
        self.aws.deploy(&spec);
        spec
    }

    /// Deploys `definition`, starts one task of it, and lets the annotator settle.
    pub async fn run(&self, definition: Value, task: TaskSpec) -> String {
        let service = self.deploy_service(definition);
        let id = self.aws.start_task(&service.cluster, &service.name, task);
        self.settle().await;
        id
    }

    /// Invokes the annotator.
    pub async fn invoke(&self, payload: Value) -> Result<Value, annotator::Error> {
        self.annotator.handle(payload, FUNCTION_TIMEOUT).await.response
    }

    /// Runs a whole sweep.
    pub async fn sweep(&self) -> SweepReport {
        self.annotator.sweep(SweepMode::Repair, |_| {}).await.expect("the sweep finishes")
    }

    /// Whether the marker says that a sweep has finished.
    pub async fn has_swept(&self) -> bool {
        let marker = self.annotator.store().marker().await.expect("a read");
        marker.is_some_and(|it| it.sweep.is_some())
    }

    /// Gives the annotator the messages that are due, until none is and Cloud Map has done as it
    /// was asked. Later requeues stay on the queue.
    pub async fn settle(&self) {
        loop {
            while self.aws.has_pending_operations() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            let Some(batch) = self.aws.try_receive() else { return };
            self.work_on(batch).await;
        }
    }

    /// Gives the annotator one batch, as Lambda would.
    pub async fn work_on(&self, batch: simulator::Batch) {
        if let Ok(response) = self.invoke(batch.payload.clone()).await {
            self.aws.complete(&batch, &response);
        }
    }

    /// Like [`Self::settle`], for `time` on the simulator's clock, which jumps from one message to
    /// the next.
    pub async fn run_for(&self, time: Duration) {
        let end = self.aws.elapsed() + time;
        loop {
            self.settle().await;
            let Some(left) = end.checked_sub(self.aws.elapsed()).filter(|left| !left.is_zero())
            else {
                return;
            };
            self.aws.skip(self.aws.time_to_next_change().map_or(left, |next| next.min(left)));
        }
    }

    /// Runs until every chain of requeues has ended, which must be within two hours.
    pub async fn drain(&self) {
        let end = self.aws.elapsed() + Duration::from_secs(7200);
        self.settle().await;
        while let Some(next) = self.aws.time_to_next_change() {
            assert!(self.aws.elapsed() < end, "the queue never drains: {:?}", self.aws.queued());
            self.aws.skip(next);
            self.settle().await;
        }
    }

    /// Polls a route with the token.
    pub async fn get(&self, path: &str) -> Answer {
        self.get_with(path, &[("authorization", &format!("Bearer {TOKEN}"))]).await
    }

    /// Polls a route with only these headers.
    pub async fn get_with(&self, path: &str, headers: &[(&str, &str)]) -> Answer {
        let request = headers
            .iter()
            .fold(http::Request::get(path), |it, (name, value)| it.header(*name, *value));
        self.discovery.handle(&request.body(()).expect("a valid request")).await.into()
    }

    /// The addresses in `/prometheus`.
    pub async fn targets(&self) -> BTreeSet<String> {
        self.get("/prometheus").await.targets()
    }

    /// The addresses of the HTTP servers in `/traefik`.
    pub async fn servers(&self) -> BTreeSet<String> {
        self.get("/traefik").await.servers()
    }

    /// The problems in `/status`.
    pub async fn problems(&self) -> Vec<model::Problem> {
        serde_json::from_value(self.get("/status").await.json()["problems"].take())
            .expect("problems")
    }

    /// The warnings in `/status` with these parameters.
    pub async fn warnings(&self, parameters: &str) -> Vec<model::Warning> {
        let mut status = self.get(&format!("/status?{parameters}")).await.json();
        serde_json::from_value(status["warnings"].take()).expect("warnings")
    }

    /// Serves the routes on loopback, for a real consumer.
    pub async fn serve(&self) -> Server {
        let discovery = self.discovery.clone();
        Server::start(move |request| {
            let discovery = discovery.clone();
            async move { discovery.handle(&request.map(drop)).await }
        })
        .await
    }
}
