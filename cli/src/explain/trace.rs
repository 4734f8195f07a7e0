//! One task's steps: ECS, labels, ports, record, and the two answers. No I/O.

use annotator::ecs::{Definition, Lifecycle, Task};
use discovery::notices::Notices;
use discovery::status::record_problems;
use discovery::traefik::{self, Configuration, Exposure};
use discovery::{Query, prometheus};
use serde::Serialize;
use shared::placement::{self, Goal, Site, Standing};
use shared::record::{ClusterArn, PortMapping, TaskId, TaskRecord};
use shared::{Entry, Problem, Snapshot, Store};

use super::subject::{Found, Running};
use crate::findings::{self, Target};
use crate::notes;
use crate::terminal::count;

const REPAIR: &str = "If that lasts, run `cloudmap-sd sweep`.";

/// What Cloud Map holds, and what Traefik is told about the whole fleet.
pub struct Context<'a> {
    pub store: &'a Store,
    pub entries: Vec<Entry>,
    pub snapshot: &'a Snapshot,
    pub query: Query,
    pub now: jiff::Timestamp,
    pub traefik: (Configuration, Notices),
}

#[derive(Serialize)]
pub struct Trace {
    pub cluster: String,
    pub service: String,
    pub task: TaskId,
    /// `family:revision`.
    definition: String,
    /// The last is where the task's way ends.
    pub steps: Vec<Step>,
}

#[derive(PartialEq, Serialize)]
pub struct Step {
    pub stage: Stage,
    pub outcome: Outcome,
    pub reason: Option<String>,
    pub message: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    Ecs,
    Labels,
    Ports,
    Record,
    Prometheus,
    Traefik,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    /// Something is left out, as its owner may well have meant.
    Note,
    Warning,
    Problem,
}

impl Trace {
    fn new(cluster: &ClusterArn, group: &str, task: &TaskId, definition_arn: &str) -> Self {
        Self {
            cluster: cluster.name().to_owned(),
            service: findings::name_of(group).to_owned(),
            task: task.clone(),
            definition: definition_arn.rsplit('/').next().unwrap_or_default().to_owned(),
            steps: Vec::new(),
        }
    }

    fn of(task: &Task) -> Self {
        Self::new(&task.cluster, &task.group, &task.id, &task.definition_arn)
    }

    /// Whether both tell one story, but for their addresses and the like.
    pub fn is_like(&self, other: &Self) -> bool {
        let alike = |(a, b): (&Step, &Step)| {
            a == b || (a.stage == b.stage && [a.outcome, b.outcome] == [Outcome::Ok; 2])
        };
        (&self.cluster, &self.definition) == (&other.cluster, &other.definition)
            && self.steps.len() == other.steps.len()
            && self.steps.iter().zip(&other.steps).all(alike)
    }

    fn add(&mut self, stage: Stage, outcome: Outcome, message: impl Into<String>) {
        self.steps.push(Step { stage, outcome, reason: None, message: message.into() });
    }

    fn report(&mut self, stage: Stage, problem: &Problem) {
        let (reason, message) =
            (Some(problem.reason.to_string()), findings::within_service(problem));
        self.steps.push(Step { stage, outcome: Outcome::Problem, reason, message });
    }

    /// The task's own problems and warnings.
    fn report_own(&mut self, stage: Stage, notices: &Notices) {
        let task = self.task.clone();
        notices.problems.of_task(&task).for_each(|problem| self.report(stage, problem));
        for warning in notices.warnings.of_task(&task) {
            let (reason, message) =
                (Some(warning.reason.to_string()), findings::within_service(warning));
            self.steps.push(Step { stage, outcome: Outcome::Warning, reason, message });
        }
    }
}

impl Context<'_> {
    pub fn trace(&self, found: &Found) -> Trace {
        let mut trace = match found {
            Found::Gone(it) => Trace::new(&it.cluster, &it.group, &it.id, &it.definition_arn()),
            Found::PassedOver(task) => Trace::of(task),
            Found::Running(running) => Trace::of(&running.task),
        };
        let mut wanted = None;
        match found {
            Found::Gone(_) => trace.add(Stage::Ecs, Outcome::Note, "ECS does not know the task."),
            Found::PassedOver(task) => self.passed_over(task, &mut trace),
            Found::Running(running) => {
                let Running { task, definition, .. } = &**running;
                let has_check = definition.containers.iter().any(|it| it.has_health_check);
                let health = if has_check {
                    format!(", and its health is {}", task.health)
                } else {
                    String::new()
                };
                trace.add(
                    Stage::Ecs,
                    Outcome::Ok,
                    format!("It runs {}{health}.", trace.definition),
                );
                self.labels(definition, &mut trace);
                wanted = running.wanted.as_ref();
            }
        }
        let stored = self.stored(&trace.task);
        match (wanted, stored) {
            (Some(wanted), _) => {
                ports(wanted, &mut trace);
                self.record(wanted, &mut trace);
            }
            (None, Some(_)) => {
                let message = format!("It still has a record, so it is still served. {REPAIR}");
                trace.add(Stage::Record, Outcome::Problem, message);
            }
            (None, None) if matches!(found, Found::Running(_)) => {
                trace.add(
                    Stage::Record,
                    Outcome::Note,
                    format!("It needs none. {}", notes::NO_LABELS),
                );
            }
            (None, None) => {}
        }
        // The answers come from what is stored, whatever ECS says now.
        if let Some(stored) = stored {
            record_problems(stored).iter().for_each(|it| trace.report(Stage::Record, it));
            self.prometheus(stored, &mut trace);
            self.traefik(stored, &mut trace);
        }
        trace
    }

    fn stored(&self, task: &TaskId) -> Option<&TaskRecord> {
        self.snapshot.tasks().find(|record| record.id == *task)
    }

    fn passed_over(&self, task: &Task, trace: &mut Trace) {
        let (outcome, message) = match task.lifecycle {
            _ if !self.store.settings().watches(&task.cluster) => (
                Outcome::Problem,
                "The stack ignores its cluster: add it to Clusters (CLOUDMAP_SD_CLUSTERS).",
            ),
            Lifecycle::Starting => (Outcome::Note, "It is starting, and is recorded once it runs."),
            _ => (Outcome::Note, "It is stopping or has stopped, so it belongs in neither answer."),
        };
        trace.add(Stage::Ecs, outcome, message);
    }

    /// It names keys and no value: the labels that are not copied hold passwords in practice.
    fn labels(&self, definition: &Definition, trace: &mut Trace) {
        let allow_list = &self.store.settings().allow_list;
        for container in &definition.containers {
            let (copied, others): (Vec<_>, Vec<_>) =
                container.labels.keys().partition(|key| allow_list.allows_label(key));
            let (name, number) = (&container.name, count(copied.len(), "label"));
            let outcome = if copied.is_empty() { Outcome::Note } else { Outcome::Ok };
            trace.add(Stage::Labels, outcome, format!("container {name:?}: {number} to copy."));
            if !others.is_empty() {
                let message = format!(
                    "container {name:?}: no allow-list matches {others:?}. To copy one, add its \
                     prefix to LabelPrefixes (CLOUDMAP_SD_LABEL_PREFIXES)."
                );
                trace.add(Stage::Labels, Outcome::Note, message);
            }
        }
        for problem in notes::misspelt_prefixes(definition, allow_list) {
            trace.report(Stage::Labels, &problem);
        }
        trace.add(Stage::Labels, Outcome::Note, notes::IMAGE_LABELS);
    }

    fn record(&self, wanted: &TaskRecord, trace: &mut Trace) {
        let kept = annotator::supersede(wanted, self.stored(&wanted.id), self.now);
        let homes = self.store.homes(&wanted.id, &kept.as_ref().unwrap_or(wanted).registrations);
        if homes.is_empty() {
            return trace.report(Stage::Record, &self.store.not_covered());
        }
        for site in &homes {
            self.standing(wanted, site, trace);
        }
        let failures = self.snapshot.sweep.iter().flat_map(|sweep| &sweep.failures);
        let failures = failures.filter(|_| self.stored(&wanted.id).is_none());
        for problem in failures.chain(&self.snapshot.problems) {
            if problem.task.as_ref() == Some(&wanted.id) {
                trace.report(Stage::Record, problem);
            }
        }
    }

    /// Asks the placement what it would do about the task's instance at `site`.
    fn standing(&self, observed: &TaskRecord, site: &Site, trace: &mut Trace) {
        let entry =
            self.entries.iter().find(|it| it.site == *site && it.id == observed.id.as_str());
        let (standing, stored) =
            (Standing::new(site, entry, false), entry.and_then(|it| it.record()?.ok()));
        // ECS's reply may be the older of the two, and then the annotator keeps what is stored.
        let record = annotator::supersede(observed, stored.as_ref(), self.now).or(stored);
        let record = record.as_ref().unwrap_or(observed);
        let published = record.registrations.iter().find(|it| Site::Ecs(it.arn.clone()) == *site);
        let place = published
            .map_or_else(|| site.to_string(), |it| format!("{}.{}", it.service, it.namespace));
        let problem = match self.store.plan(Goal::Record { record, in_service: false }, standing) {
            placement::Step::Keep => {
                return trace.add(
                    Stage::Record,
                    Outcome::Ok,
                    format!("It is up to date in {place}."),
                );
            }
            placement::Step::Wait => format!(
                "ECS has no instance of it in {place} to carry the record. If that lasts, see the \
                 service's events in ECS."
            ),
            placement::Step::Refuse(error) => return trace.report(Stage::Record, &error.problem()),
            _ if entry.and_then(Entry::record).is_some_and(|it| it.is_ok()) => {
                format!("Its record in {place} is not what ECS says now. {REPAIR}")
            }
            _ => format!("It has no record in {place}. {REPAIR}"),
        };
        trace.add(Stage::Record, Outcome::Problem, problem);
    }

    fn prometheus(&self, record: &TaskRecord, trace: &mut Trace) {
        let (document, notices) = prometheus::review(&[record], &self.query.filter);
        let targets: Vec<_> = document.iter().map(Target::of).collect();
        targets.iter().for_each(|it| trace.add(Stage::Prometheus, Outcome::Ok, it.to_string()));
        trace.report_own(Stage::Prometheus, &notices);
        for container in &record.containers {
            let name = &container.name;
            if !targets.iter().any(|it| it.container == *name)
                && !notices.problems.distinct().any(|it| it.container.as_ref() == Some(name))
            {
                trace.add(Stage::Prometheus, Outcome::Note, notes::no_target(record, container));
            }
        }
    }

    fn traefik(&self, record: &TaskRecord, trace: &mut Trace) {
        let mut is_exposed = false;
        for container in &record.containers {
            let exposure = traefik::exposure(record, container, &self.query.traefik);
            is_exposed |=
                matches!(exposure, Exposure::Routed | Exposure::NotReady | Exposure::HeldBack);
            if exposure != Exposure::Routed {
                trace.add(Stage::Traefik, Outcome::Note, notes::no_route(container, exposure));
            }
        }
        for route in self.traefik.0.routes().iter().filter(|_| is_exposed) {
            if route.cluster == record.cluster.name() && route.group == record.group {
                let outcome = if route.fails_closed { Outcome::Problem } else { Outcome::Ok };
                trace.add(Stage::Traefik, outcome, findings::describe_route(route));
            }
        }
        trace.report_own(Stage::Traefik, &self.traefik.1);
    }
}

fn ports(record: &TaskRecord, trace: &mut Trace) {
    let mode = record.network_mode;
    let Some(address) = record.address() else {
        let message = format!("It has no address in the network mode {mode}.");
        return trace.add(Stage::Ports, Outcome::Note, message);
    };
    for container in &record.containers {
        let mappings: Vec<_> = container.ports.iter().map(describe_mapping).collect();
        let mappings = if mappings.is_empty() { "no port".to_owned() } else { mappings.join(", ") };
        let message =
            format!("container {:?} at {address} ({mode}) maps {mappings}.", container.name);
        trace.add(Stage::Ports, Outcome::Ok, message);
    }
}

/// `8080/TCP "http" to 32768`.
fn describe_mapping(mapping: &PortMapping) -> String {
    let range = mapping.range_end.map(|last| format!("-{last}")).unwrap_or_default();
    let name = mapping.name.as_ref().map(|name| format!(" {name:?}")).unwrap_or_default();
    let host = match mapping.host_port {
        Some(port) if port == mapping.container_port => String::new(),
        Some(port) => format!(" to {port}"),
        None => " to nothing".to_owned(),
    };
    format!("{}{range}/{}{name}{host}", mapping.container_port, mapping.protocol)
}
