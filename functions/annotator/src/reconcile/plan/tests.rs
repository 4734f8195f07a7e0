//! The plan for each state of a task and of its service, in the catalog.

use aws_types::SdkConfig;
use model::{Container, Health, Labels, LastTask, ServiceRecord, Traffic, codec};
use shared::aws::cloud_map;
use shared::settings::Variable;
use shared::{Settings, Variables};

use super::*;
use crate::ecs::{Demand, Service};
use crate::reconcile::request::Hint;
use crate::reconcile::stored::Instance;
use crate::reconcile::task_state::{Observation, Running, TaskState};
use crate::timing::after;

const NOW: Timestamp = Timestamp::constant(1_000_000, 0);
const LONG_AGO: Timestamp = Timestamp::UNIX_EPOCH;
const BLUE: &str = "ecs-svc/1";
const GREEN: &str = "ecs-svc/2";

/// One service, `api`, with all that a plan is made from.
struct Case {
    store: Store,
    request: Request,
    observed: Observed,
    stored: Stored,
}

fn task(id: &str, deployment: &str) -> TaskRecord {
    let labels = Labels::from([("traefik.enable".to_owned(), "true".to_owned())]);
    let container = Container { running: true, labels: labels.into(), ..Container::default() };
    TaskRecord {
        started_by: Some(deployment.to_owned()),
        deployed_at: Some(LONG_AGO),
        service_created_at: Some(LONG_AGO),
        containers: vec![container],
        ..TaskRecord::example("api", id.parse().unwrap())
    }
}

fn with_health(health: Health) -> TaskRecord {
    let mut record = TaskRecord { health, ..task("a", BLUE) };
    record.containers[0].has_health_check = true;
    record.containers[0].health = health;
    record
}

fn running_since(started_at: Timestamp, record: &TaskRecord) -> TaskState {
    let record = record.clone();
    TaskState::Running(
        Running { record, started_at, in_service: true, deployment_failure: None }.into(),
    )
}

fn running(record: &TaskRecord) -> TaskState {
    running_since(LONG_AGO, record)
}

fn weights(green: u16, is_open: bool) -> Traffic {
    let mut weights = [(BLUE.to_owned(), 1000 - green), (GREEN.to_owned(), green)].to_vec();
    weights.retain(|(_, weight)| *weight > 0);
    Traffic { read_at: NOW, weights: weights.into_iter().collect(), is_open, ..Traffic::default() }
}

fn entry(cloud_map_service: CloudMapService, id: String, attributes: Attributes) -> Entry {
    Entry {
        cloud_map_service,
        id,
        instance: cloud_map::Instance { attributes, health: Health::Unknown },
    }
}

impl Case {
    fn new() -> Self {
        let mut variables = Variables::default();
        variables.set(Variable::Catalog, "ns-catalog");
        Self {
            store: Store::new(&SdkConfig::builder().build(), Settings::read(&variables).unwrap()),
            request: Request::for_all(Key::of_record(&task("a", BLUE)), NOW),
            observed: Observed::default(),
            stored: Stored { has_all_records: true, service: Some(Ok(None)), ..Stored::default() },
        }
    }

    fn stored(mut self, record: &TaskRecord) -> Self {
        let cloud_map_service = self.store.homes(&record.id, &[]).remove(0);
        let goal = Goal::Record { record, in_service: true };
        let Step::Register(attributes) =
            self.store.plan(goal, Current::new(&cloud_map_service, None, false))
        else {
            panic!("a new record is registered");
        };
        let instance =
            Instance::new(entry(cloud_map_service.clone(), record.id.to_string(), attributes));
        self.stored.set(&record.id, &cloud_map_service, Some(instance));
        self
    }

    /// ECS says `state` of a task that the request has a hint for.
    fn observed(mut self, record: &TaskRecord, state: TaskState) -> Self {
        let observation = Observation { state, group: None, version: 1, created_at: LONG_AGO };
        self.observed.tasks.insert(record.id.clone(), observation);
        self.request.hints.insert(record.id.clone(), Hint::new(1, LONG_AGO));
        self
    }

    fn steady(self, record: &TaskRecord) -> Self {
        self.stored(record).observed(record, running(record))
    }

    fn service(mut self, demand: Demand, traffic: Traffic) -> Self {
        let service = Service { read_at: NOW, demand, traffic, ..Service::default() };
        self.observed.service = Some(Ok(service.into()));
        self
    }

    fn unreadable_service(mut self) -> Self {
        self.observed.service = Some(Err(Failure::transient("It is throttled.")));
        self
    }

    fn service_record(mut self, traffic: Option<Traffic>, last_task: Option<LastTask>) -> Self {
        let record = ServiceRecord { owner: task("a", BLUE).owner(), traffic, last_task };
        let id = codec::service::id_of(&record.owner);
        let entry = entry(CloudMapService::OF_MARKER, id, codec::service::encode(&record));
        self.stored.service = Some(Ok(Some(entry)));
        self
    }

    fn plan_at(&self, now: Timestamp) -> Plan {
        plan(&self.request, &self.observed, &self.stored, &self.store, now)
    }

    /// The plan in words.
    fn summary(&self) -> String {
        let plan = self.plan_at(NOW);
        let mut steps = Vec::from_iter(plan.service.as_ref().map(describe));
        steps.extend(plan.puts.iter().map(|it| format!("put {}", it.task)));
        if plan.removes_last_task {
            steps.push("wait".to_owned());
        }
        steps.extend(plan.removals.iter().map(|it| format!("remove {}", it.task)));
        steps.extend(plan.requeue.map(|it| format!("again in {:?}", it.delay)));
        steps.join(", ")
    }
}

fn describe(change: &ServiceChange) -> String {
    let Some(attributes) = &change.attributes else { return "drop the service".to_owned() };
    let record = codec::service::decode(&change.id, attributes).unwrap();
    let labels = record.last_task.map(|it| format!("keep the labels of {}", it.record.id));
    let weights = record.traffic.map(|it| match it.doubt {
        Some(_) => format!("doubt {:?}", Vec::from_iter(it.weights.into_values())),
        None => format!("weigh {:?}", Vec::from_iter(it.weights.into_values())),
    });
    Vec::from_iter(weights.into_iter().chain(labels)).join(", ")
}

#[test]
fn each_state_of_a_task_has_its_change_and_its_requeue() {
    let plain = task("a", BLUE);
    let newer = TaskRecord { version: 2, ..plain.clone() };
    let starting = with_health(Health::Unknown);
    let unhealthy = with_health(Health::Unhealthy);
    let failed = TaskState::Failed(Failure::transient("It is throttled."));
    for (stored, state, expected) in [
        (None, TaskState::Starting, ""),
        (None, TaskState::NothingToCopy, ""),
        (None, TaskState::Stopping, ""),
        (None, running(&plain), "put a, again in 2s"),
        (None, TaskState::Stale, "again in 2s"),
        (Some(&plain), running(&plain), ""),
        (Some(&plain), running(&newer), "put a, again in 2s"),
        (Some(&newer), running(&plain), ""),
        (Some(&plain), failed, "again in 2s"),
        (Some(&plain), TaskState::Stopping, "remove a, again in 2s"),
        (Some(&plain), TaskState::Ended, "remove a, again in 2s"),
        (Some(&plain), TaskState::HostStopped, "remove a, again in 2s"),
        (Some(&starting), running_since(NOW, &starting), "again in 3s"),
        (Some(&unhealthy), running(&unhealthy), "again in 15s"),
    ] {
        let mut case = Case::new().steady(&task("b", BLUE)).observed(&plain, state.clone());
        if let Some(record) = stored {
            case = case.stored(record);
        }
        assert_eq!(case.summary(), expected, "{state:?} over {stored:?}");
    }
}

#[test]
fn the_last_tasks_labels_are_kept_unless_ecs_says_that_it_wants_no_task() {
    let last = task("a", BLUE);
    let stops = || Case::new().stored(&last).observed(&last, TaskState::Stopping);
    let kept = "keep the labels of a, wait, remove a, again in 2s";
    for (case, expected) in [
        (stops().service(Demand::Tasks, Traffic::default()), kept),
        (stops().unreadable_service(), kept),
        (stops().service(Demand::ScaledToZero, Traffic::default()), "remove a, again in 2s"),
        (stops().service(Demand::Deleted, Traffic::default()), "remove a, again in 2s"),
    ] {
        assert_eq!(case.summary(), expected);
    }
}

#[test]
fn kept_labels_go_only_once_a_task_has_lasted_or_ecs_wants_none() {
    let next = task("b", BLUE);
    let closed = |demand| {
        let last_task = LastTask::of(&task("a", BLUE), LONG_AGO);
        Case::new().service_record(None, last_task).service(demand, Traffic::default())
    };
    let with_next = |state| closed(Demand::Tasks).stored(&next).observed(&next, state);
    for (case, expected) in [
        (closed(Demand::Tasks).observed(&next, running(&next)), "put b, again in 2s"),
        (with_next(running_since(NOW, &next)), "again in 10s"),
        (with_next(running(&next)), "drop the service, again in 2s"),
        (closed(Demand::ScaledToZero), "drop the service, again in 2s"),
    ] {
        assert_eq!(case.summary(), expected);
    }
}

#[test]
fn weights_are_stored_while_they_can_matter_and_written_only_when_they_change() {
    let [blue, green] = [task("a", BLUE), task("b", GREEN)];
    let both = || Case::new().steady(&blue).steady(&green);
    let at_10 = |case: Case| case.service_record(Some(weights(100, true)), None);
    let ecs = |case: Case, traffic| case.service(Demand::Tasks, traffic);
    for (case, expected) in [
        (ecs(both(), Traffic::default()), ""),
        (ecs(both(), weights(100, true)), "weigh [900, 100], again in 2s"),
        (ecs(at_10(both()), weights(100, true)), "again in 5s"),
        (ecs(at_10(both()), weights(500, true)), "weigh [500, 500], again in 2s"),
        (at_10(both()).unreadable_service(), "doubt [900, 100], again in 2s"),
        (ecs(at_10(both()), weights(1000, false)), "weigh [1000], again in 2s"),
        (
            ecs(at_10(Case::new().steady(&green)), weights(1000, false)),
            "drop the service, again in 2s",
        ),
    ] {
        assert_eq!(case.summary(), expected);
    }
}

#[test]
fn a_chain_that_only_meets_failures_ends_and_says_why() {
    let failed = TaskState::Failed(Failure::transient("It is throttled."));
    let mut case = Case::new().observed(&task("a", BLUE), failed);
    let mut now = NOW;
    let mut plan = case.plan_at(now);
    while let Some(requeue) = plan.requeue {
        now = after(now, requeue.delay);
        assert!(now < after(NOW, Duration::from_secs(15 * 60)), "it goes on");
        case.request = requeue.request;
        plan = case.plan_at(now);
    }
    assert!(case.request.until <= now && plan.given_up.is_some());
}
