//! ECS's state: definitions, services with their deployments, hosts and tasks.

mod api;
mod describe;
mod hosts;
mod lifecycle;
mod publish;
mod services;
mod shifts;
mod spec;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

pub use shifts::{Quirks, Stage};
pub use spec::{ConnectPort, Launch, Registry, ServiceSpec, TaskFacts, TaskSpec};

use crate::accounts::Place;
use crate::history::History;
use crate::protocol::{items, text};
use crate::{Attributes, Simulator};

#[derive(Default)]
pub(crate) struct State {
    clusters: BTreeSet<String>,
    /// By ARN.
    definitions: BTreeMap<String, Arc<Value>>,
    revisions: BTreeMap<String, u32>,
    /// Each service's deployments, oldest first, by cluster and name.
    services: BTreeMap<(String, String), Vec<Arc<Deployment>>>,
    strategies: BTreeMap<(String, String), &'static str>,
    /// What the services have been told to run, where a test has said so.
    desires: BTreeMap<(String, String), History<services::Desire>>,
    service_tags: BTreeMap<(String, String), BTreeMap<String, String>>,
    /// When the circuit breaker gave up on a deployment, by its id.
    failed_at: BTreeMap<String, Duration>,
    /// When a caller first got a description of each service, by the service's name.
    first_described_at: BTreeMap<String, Duration>,
    shifts: Vec<shifts::Shift>,
    quirks: Quirks,
    primary_sets: BTreeMap<(String, String), Option<String>>,
    hosts: Vec<hosts::Host>,
    tasks: BTreeMap<String, Task>,
    last_host_port: u16,
}

struct Deployment {
    id: String,
    created_at: Duration,
    spec: ServiceSpec,
    /// The ARN of the namespace and of the Cloud Map service, for each of `spec.connect`.
    connect_arns: Vec<(String, String)>,
    registry_arn: Option<String>,
}

struct Task {
    place: Place,
    id: String,
    cluster: String,
    group: String,
    deployment: Option<Arc<Deployment>>,
    definition: Arc<Value>,
    created_at: Duration,
    /// Its index among the hosts, on EC2.
    host: Option<usize>,
    ipv4: Option<Ipv4Addr>,
    ipv6: Option<Ipv6Addr>,
    bindings: Vec<Binding>,
    /// The attributes that ECS gave each of its instances, by the Cloud Map service's ARN.
    instances: BTreeMap<String, Attributes>,
    status: History<Status>,
    events: Vec<String>,
    announced_at: Vec<Duration>,
}

/// What changes during a task's life.
#[derive(Clone)]
struct Status {
    version: u64,
    last: &'static str,
    desired: &'static str,
    /// That of the containers that have a check.
    health: &'static str,
    started_at: Option<Duration>,
    ready_at: Option<Duration>,
    stopping_at: Option<Duration>,
    tags: BTreeMap<String, String>,
    /// Containers that have exited while the task runs on.
    exited: BTreeSet<String>,
}

struct Binding {
    container: String,
    protocol: String,
    /// The first and last container port.
    ports: (u16, u16),
    host_port: u16,
    ipv6_host_port: Option<u16>,
}

fn containers(definition: &Value) -> &[Value] {
    items(definition, "containerDefinitions")
}

fn network_mode(definition: &Value) -> &str {
    definition["networkMode"].as_str().unwrap_or("bridge")
}

impl Task {
    fn arn(&self) -> String {
        self.place.ecs_arn(&format!("task/{}/{}", self.cluster, self.id))
    }

    fn has_health_check(&self) -> bool {
        containers(&self.definition).iter().any(|container| container.get("healthCheck").is_some())
    }
}

impl Simulator {
    /// Registers the next revision of a task definition, given as for `RegisterTaskDefinition`,
    /// and returns its ARN.
    pub fn register_definition(&self, mut definition: Value) -> String {
        let crate::World { ecs, place, .. } = &mut *self.world();
        let family = text(&definition, "family").to_owned();
        assert!(
            !family.is_empty() && !containers(&definition).is_empty(),
            "a definition has a family and containers"
        );
        let revision =
            ecs.revisions.entry(family.clone()).and_modify(|last| *last += 1).or_insert(1);
        let arn = place.ecs_arn(&format!("task-definition/{family}:{revision}"));
        definition["taskDefinitionArn"] = json!(arn);
        definition["revision"] = json!(*revision);
        definition["status"] = json!("ACTIVE");
        ecs.definitions.insert(arn.clone(), Arc::new(definition));
        arn
    }

    /// Creates a cluster. A service or task creates the one that it names.
    pub fn create_cluster(&self, name: &str) {
        self.world().ecs.clusters.insert(name.to_owned());
    }

    /// Creates a service, or gives it a new primary deployment, and returns the deployment's id.
    /// It starts and stops no task: the caller plays the scheduler.
    pub fn deploy(&self, spec: &ServiceSpec) -> String {
        let mut world = self.world();
        assert!(
            world.ecs.definitions.contains_key(&spec.definition),
            "no definition {}",
            spec.definition
        );
        let description = format!(
            "Managed by {}",
            world.place.ecs_arn(&format!("service/{}/{}", spec.cluster, spec.name))
        );
        let connect_arns = spec.connect.iter().map(|port| {
            let service =
                world.service_named(&port.namespace, port.name(), Some(description.clone()), false);
            (world.namespace_arn(&port.namespace), service)
        });
        let connect_arns = connect_arns.collect();
        let registry_arn = spec
            .registry
            .as_ref()
            .map(|it| world.service_named(&it.namespace, &it.name, None, true));
        let id = format!("ecs-svc/0{}", world.random_id(b"0123456789", 18));

        let key = (spec.cluster.clone(), spec.name.clone());
        // No two deployments in an account have one creation time, however quick a test is.
        let last = world
            .ecs
            .services
            .values()
            .flatten()
            .map(|it| it.created_at + Duration::from_millis(1))
            .max();
        let created_at = last.unwrap_or_default().max(world.now);
        let deployment = Deployment {
            id: id.clone(),
            created_at,
            spec: spec.clone(),
            connect_arns,
            registry_arn,
        };
        world.ecs.clusters.insert(spec.cluster.clone());
        world.ecs.services.entry(key.clone()).or_default().push(Arc::new(deployment));
        world.start_shift(&key);
        id
    }

    /// The truth about a task now.
    pub fn task(&self, id: &str) -> TaskFacts {
        let world = self.world();
        world.facts(&world.ecs.tasks[id])
    }

    /// Waits until the truth about a task satisfies `holds`.
    pub async fn task_is(&self, id: &str, holds: impl Fn(&TaskFacts) -> bool) {
        self.wait_for(|world| {
            let next = world.next_action().map(|time| time.saturating_sub(world.now));
            holds(&world.facts(&world.ecs.tasks[id])).then_some(()).ok_or(next)
        })
        .await;
    }

    /// The truth about every task that there has been.
    pub fn tasks(&self) -> Vec<TaskFacts> {
        let world = self.world();
        world.ecs.tasks.values().map(|task| world.facts(task)).collect()
    }

    /// Every event that ECS has emitted for a task, also those that the stack's rule ignores.
    pub fn events(&self, id: &str) -> Vec<Value> {
        let world = self.world();
        world.ecs.tasks[id].events.iter().map(|event| event.parse().expect("we wrote it")).collect()
    }
}
