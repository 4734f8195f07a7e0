//! Follows one task through ECS, its labels, ports and record, and the two answers. No I/O.

use annotator::Wanted;
use annotator::ecs::{Definition, Lifecycle, Task};
use discovery::Query;
use model::{Owner, PortMapping, Reason, TaskId, TaskRecord};
use render::fleet::{Deployment, Fleet};
use render::record_problems;
use render::traefik::{self, Exposure};
use shared::placement::{CloudMapService, Current, Goal, Step};
use shared::{Entry, Snapshot, Store};

use super::subject::Found;
use super::trace::{Stage, StageStatus, Trace};
use crate::report::{
    assumptions, count, describe_deployment, describe_route, describe_target, unserved,
};

const REPAIR: &str = "If that lasts, run `cloudmap-sd sweep`.";

/// What Cloud Map holds, and what is served from it.
pub struct Context<'a> {
    pub store: &'a Store,
    pub entries: Vec<Entry>,
    pub snapshot: &'a Snapshot,
    pub query: &'a Query,
    pub now: jiff::Timestamp,
    pub fleet: Fleet,
}

impl Context<'_> {
    pub fn trace(&self, found: &Found) -> Trace {
        let of =
            |it: &Task| Trace::new(&Owner::new(&it.cluster, &it.group), &it.id, &it.definition_arn);
        let (mut trace, wanted);
        match found {
            Found::Gone(it) => {
                (trace, wanted) = (Trace::new(&it.owner(), &it.id, &it.definition_arn()), None);
                trace.add(Stage::Ecs, StageStatus::Note, "ECS does not know the task.");
            }
            Found::PassedOver(task) => {
                (trace, wanted) = (of(task), None);
                self.passed_over(task, &mut trace);
            }
            Found::Running(running) => {
                let (task, Wanted { definition, record, .. }) = &**running;
                (trace, wanted) = (of(task), record.as_ref());
                let has_check = definition.containers.iter().any(|it| it.has_health_check);
                let health = has_check.then(|| format!(", and its health is {}", task.health));
                let message =
                    format!("It runs {}{}.", trace.definition, health.unwrap_or_default());
                trace.add(Stage::Ecs, StageStatus::Ok, message);
                self.labels(definition, &mut trace);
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
                trace.add(Stage::Record, StageStatus::Problem, message);
            }
            (None, None) => {
                if let Found::Running(running) = found {
                    let allow_list = &self.store.settings().allow_list;
                    let cause = unserved::no_record(&running.1.definition, allow_list);
                    trace.add(Stage::Record, StageStatus::Note, format!("It needs none. {cause}"));
                }
            }
        }
        // The answers come from what is stored, whatever ECS says now.
        if let Some(stored) = stored {
            record_problems(stored).iter().for_each(|it| trace.report(Stage::Record, it));
            let problems = self.fleet.notices.problems.of_task(&stored.id);
            for problem in problems.filter(|it| it.reason == Reason::NoReadyTask) {
                trace.report(Stage::Record, problem);
            }
            self.prometheus(stored, &mut trace);
            self.traefik(stored, &mut trace);
        }
        trace
    }

    fn stored(&self, task: &TaskId) -> Option<&TaskRecord> {
        self.snapshot.records.iter().find(|record| record.id == *task)
    }

    fn passed_over(&self, task: &Task, trace: &mut Trace) {
        let (outcome, message) = match task.lifecycle {
            _ if !self.store.settings().watches(&task.cluster) => (
                StageStatus::Problem,
                "The stack ignores its cluster: add it to Clusters (CLOUDMAP_SD_CLUSTERS).",
            ),
            Lifecycle::Running => (
                StageStatus::Note,
                "It has no service, and the stack's StandaloneTasks does not record it, or not yet.",
            ),
            Lifecycle::Starting => {
                (StageStatus::Note, "It is starting, and is recorded once it runs.")
            }
            _ => (
                StageStatus::Note,
                "It is stopping or has stopped, so it belongs in neither answer.",
            ),
        };
        trace.add(Stage::Ecs, outcome, message);
    }

    /// Reports which labels are copied. It shows keys only, because the labels that are not copied
    /// often hold passwords.
    fn labels(&self, definition: &Definition, trace: &mut Trace) {
        let allow_list = &self.store.settings().allow_list;
        for container in &definition.containers {
            let (copied, others): (Vec<_>, Vec<_>) =
                container.labels.keys().partition(|key| allow_list.allows_label(key));
            let (name, number) = (&container.name, count(copied.len(), "label"));
            let outcome = if copied.is_empty() { StageStatus::Note } else { StageStatus::Ok };
            trace.add(Stage::Labels, outcome, format!("container {name:?}: {number} to copy."));
            if !others.is_empty() {
                let message = format!(
                    "container {name:?}: no allow-list matches {others:?}. To copy one, add its \
                     prefix to LabelPrefixes (CLOUDMAP_SD_LABEL_PREFIXES)."
                );
                trace.add(Stage::Labels, StageStatus::Note, message);
            }
        }
        for problem in unserved::misspelt_prefixes(definition, allow_list) {
            trace.report(Stage::Labels, &problem);
        }
        trace.add(Stage::Labels, StageStatus::Note, unserved::IMAGE_LABELS);
    }

    fn record(&self, wanted: &TaskRecord, trace: &mut Trace) {
        let kept = annotator::supersede(wanted, self.stored(&wanted.id), self.now);
        let homes = self.store.homes(&wanted.id, &kept.as_ref().unwrap_or(wanted).registrations);
        if let Some(problem) = self.store.why_not_covered().filter(|_| homes.is_empty()) {
            return trace.report(Stage::Record, &problem);
        }
        for cloud_map_service in &homes {
            self.check_instance(wanted, cloud_map_service, trace);
        }
        let failures = self.snapshot.sweep().into_iter().flat_map(|sweep| &sweep.failures);
        let failures = failures.filter(|_| self.stored(&wanted.id).is_none());
        for problem in failures.chain(&self.snapshot.problems) {
            if problem.task.as_ref() == Some(&wanted.id) && problem.reason != Reason::CatalogFull {
                trace.report(Stage::Record, problem);
            }
        }
    }

    /// Asks the placement what it would do about the task's instance at `cloud_map_service`.
    fn check_instance(
        &self,
        observed: &TaskRecord,
        cloud_map_service: &CloudMapService,
        trace: &mut Trace,
    ) {
        let entry = self
            .entries
            .iter()
            .find(|it| it.cloud_map_service == *cloud_map_service && it.id == observed.id.as_str());
        let current = Current::new(cloud_map_service, entry, false);
        let stored = entry.and_then(|it| it.record()?.ok());
        // ECS's reply may be the older of the two, and then the annotator keeps what is stored.
        let record = annotator::supersede(observed, stored.as_ref(), self.now).or(stored);
        let record = record.as_ref().unwrap_or(observed);
        let place = cloud_map_service.name_for(record);
        let goal = Goal::Record { record, in_service: false };

        let problem = match self.store.plan(goal, current) {
            Step::Keep => {
                let message = format!("It is up to date in {place}.");
                return trace.add(Stage::Record, StageStatus::Ok, message);
            }
            Step::Wait => format!(
                "ECS has no instance of it in {place} to carry the record. If that lasts, see the \
                 service's events in ECS."
            ),
            Step::Refuse(error) => return trace.report(Stage::Record, &error.problem()),
            _ if entry.and_then(Entry::record).is_some_and(|it| it.is_ok()) => {
                format!("Its record in {place} is not what ECS says now. {REPAIR}")
            }
            _ if cloud_map_service.is_own() && self.is_catalog_full() => {
                return trace.report(Stage::Record, &self.store.why_full(cloud_map_service));
            }
            _ => format!("It has no record in {place}. {REPAIR}"),
        };
        trace.add(Stage::Record, StageStatus::Problem, problem);
    }

    fn is_catalog_full(&self) -> bool {
        self.snapshot.catalog_instances >= self.store.settings().capacity()
            || self.snapshot.unrecorded().any(|problem| problem.reason == Reason::CatalogFull)
    }

    fn prometheus(&self, record: &TaskRecord, trace: &mut Trace) {
        let task = self.fleet.tasks.get(&record.id);
        let notices = &self.fleet.of_prometheus;
        let targets = task.map_or(&[][..], |task| &task.targets);
        for target in targets {
            trace.add(Stage::Prometheus, StageStatus::Ok, describe_target(target));
        }
        trace.report_own(Stage::Prometheus, notices);
        for container in &record.containers {
            let name = &container.name;
            if !targets.iter().any(|it| it.container == *name)
                && !notices
                    .problems
                    .of_task(&record.id)
                    .any(|it| it.container.as_ref() == Some(name))
            {
                trace.add(
                    Stage::Prometheus,
                    StageStatus::Note,
                    unserved::no_target(record, container),
                );
            }
        }
    }

    fn weight(&self, record: &TaskRecord, trace: &mut Trace) {
        let is_its = |it: &&Deployment| it.cluster == trace.cluster && it.service == trace.service;
        if let Some(deployment) = self.fleet.deployments.iter().find(is_its) {
            let message = format!("A deployment is open. {}.", describe_deployment(deployment));
            trace.add(Stage::Traefik, StageStatus::Note, message);
        }
        if self.fleet.tasks.get(&record.id).is_some_and(|task| task.percent == Some(0.0)) {
            let message =
                "ECS gives its deployment no production traffic. traffic=test serves the newest.";
            trace.add(Stage::Traefik, StageStatus::Note, message);
        }
    }

    fn traefik(&self, record: &TaskRecord, trace: &mut Trace) {
        if !self.query.traefik_filter.keeps(record) {
            let message = "The stack's TraefikParameters leave it out.";
            return trace.add(Stage::Traefik, StageStatus::Note, message);
        }
        self.weight(record, trace);
        let mut is_exposed = false;
        for container in &record.containers {
            let exposure = traefik::exposure(record, container, &self.query.traefik);
            is_exposed |=
                matches!(exposure, Exposure::Routed | Exposure::NotReady | Exposure::HeldBack);
            if exposure != Exposure::Routed {
                trace.add(
                    Stage::Traefik,
                    StageStatus::Note,
                    unserved::no_route(container, exposure),
                );
            }
        }
        for route in self.fleet.configuration.routes().iter().filter(|_| is_exposed) {
            if route.belongs_to(&record.owner(), &self.fleet.home) {
                let outcome =
                    if route.fails_closed { StageStatus::Problem } else { StageStatus::Ok };
                trace.add(Stage::Traefik, outcome, describe_route(route));
            }
        }
        trace.report_own(Stage::Traefik, &self.fleet.of_traefik);
        if let Some(sentence) = assumptions(&self.query.assumed()).filter(|_| is_exposed) {
            trace.add(Stage::Traefik, StageStatus::Note, sentence);
        }
    }
}

fn ports(record: &TaskRecord, trace: &mut Trace) {
    let mode = record.network_mode;
    let Some(address) = record.address() else {
        let message = format!("It has no address in the network mode {mode}.");
        return trace.add(Stage::Ports, StageStatus::Note, message);
    };
    for container in &record.containers {
        let mappings: Vec<_> = container.ports.iter().map(describe_mapping).collect();
        let mappings = if mappings.is_empty() { "no port".to_owned() } else { mappings.join(", ") };
        let message =
            format!("container {:?} at {address} ({mode}) maps {mappings}.", container.name);
        trace.add(Stage::Ports, StageStatus::Ok, message);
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
