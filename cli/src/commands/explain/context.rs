//! Follows one task through ECS, its labels, ports and record, and the two answers. No I/O.

use annotator::Wanted;
use annotator::ecs::{Definition, Lifecycle, Task};
use discovery::Query;
use model::{Owner, PortMapping, Reason, TaskId, TaskRecord};
use render::fleet::{Deployment, Fleet};
use render::record_problems;
use render::traefik::{self, Exposure};
use shared::placement::{Current, Goal, Site, Step};
use shared::{Entry, Snapshot, Store};

use super::subject::Found;
use super::trace::{Outcome, Stage, Trace};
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
                trace.add(Stage::Ecs, Outcome::Note, "ECS does not know the task.");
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
                trace.add(Stage::Ecs, Outcome::Ok, message);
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
                trace.add(Stage::Record, Outcome::Problem, message);
            }
            (None, None) if matches!(found, Found::Running(_)) => {
                let message = format!("It needs none. {}", unserved::NO_LABELS);
                trace.add(Stage::Record, Outcome::Note, message);
            }
            (None, None) => {}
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
        for problem in unserved::misspelt_prefixes(definition, allow_list) {
            trace.report(Stage::Labels, &problem);
        }
        trace.add(Stage::Labels, Outcome::Note, unserved::IMAGE_LABELS);
    }

    fn record(&self, wanted: &TaskRecord, trace: &mut Trace) {
        let kept = annotator::supersede(wanted, self.stored(&wanted.id), self.now);
        let homes = self.store.homes(&wanted.id, &kept.as_ref().unwrap_or(wanted).registrations);
        if let Some(problem) = self.store.why_not_covered().filter(|_| homes.is_empty()) {
            return trace.report(Stage::Record, &problem);
        }
        for site in &homes {
            self.standing(wanted, site, trace);
        }
        let failures = self.snapshot.sweep().into_iter().flat_map(|sweep| &sweep.failures);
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
            (Current::new(site, entry, false), entry.and_then(|it| it.record()?.ok()));
        // ECS's reply may be the older of the two, and then the annotator keeps what is stored.
        let record = annotator::supersede(observed, stored.as_ref(), self.now).or(stored);
        let record = record.as_ref().unwrap_or(observed);
        let place = site.name_for(record);
        let goal = Goal::Record { record, in_service: false };

        let problem = match self.store.plan(goal, standing) {
            Step::Keep => {
                let message = format!("It is up to date in {place}.");
                return trace.add(Stage::Record, Outcome::Ok, message);
            }
            Step::Wait => format!(
                "ECS has no instance of it in {place} to carry the record. If that lasts, see the \
                 service's events in ECS."
            ),
            Step::Refuse(error) => return trace.report(Stage::Record, &error.problem()),
            _ if entry.and_then(Entry::record).is_some_and(|it| it.is_ok()) => {
                format!("Its record in {place} is not what ECS says now. {REPAIR}")
            }
            _ => format!("It has no record in {place}. {REPAIR}"),
        };
        trace.add(Stage::Record, Outcome::Problem, problem);
    }

    fn prometheus(&self, record: &TaskRecord, trace: &mut Trace) {
        let (task, notices) = (self.fleet.tasks.get(&record.id), &self.fleet.of_prometheus);
        let targets = task.map_or(&[][..], |task| &task.targets);
        targets
            .iter()
            .for_each(|it| trace.add(Stage::Prometheus, Outcome::Ok, describe_target(it)));
        trace.report_own(Stage::Prometheus, notices);
        for container in &record.containers {
            let name = &container.name;
            if !targets.iter().any(|it| it.container == *name)
                && !notices
                    .problems
                    .of_task(&record.id)
                    .any(|it| it.container.as_ref() == Some(name))
            {
                trace.add(Stage::Prometheus, Outcome::Note, unserved::no_target(record, container));
            }
        }
    }

    fn share(&self, record: &TaskRecord, trace: &mut Trace) {
        let is_its = |it: &&Deployment| it.cluster == trace.cluster && it.service == trace.service;
        if let Some(deployment) = self.fleet.deployments.iter().find(is_its) {
            let message = format!("A deployment is open. {}.", describe_deployment(deployment));
            trace.add(Stage::Traefik, Outcome::Note, message);
        }
        if self.fleet.tasks.get(&record.id).is_some_and(|task| task.percent == Some(0.0)) {
            let message =
                "ECS gives its deployment no production traffic. traffic=test serves the newest.";
            trace.add(Stage::Traefik, Outcome::Note, message);
        }
    }

    fn traefik(&self, record: &TaskRecord, trace: &mut Trace) {
        if !self.query.traefik_filter.keeps(record) {
            let message = "The stack's TraefikParameters leave it out.";
            return trace.add(Stage::Traefik, Outcome::Note, message);
        }
        self.share(record, trace);
        let mut is_exposed = false;
        for container in &record.containers {
            let exposure = traefik::exposure(record, container, &self.query.traefik);
            is_exposed |=
                matches!(exposure, Exposure::Routed | Exposure::NotReady | Exposure::HeldBack);
            if exposure != Exposure::Routed {
                trace.add(Stage::Traefik, Outcome::Note, unserved::no_route(container, exposure));
            }
        }
        for route in self.fleet.configuration.routes().iter().filter(|_| is_exposed) {
            if route.cluster == record.cluster.name() && route.group == record.group {
                let outcome = if route.fails_closed { Outcome::Problem } else { Outcome::Ok };
                trace.add(Stage::Traefik, outcome, describe_route(route));
            }
        }
        trace.report_own(Stage::Traefik, &self.fleet.of_traefik);
        if let Some(sentence) = assumptions(&self.query.assumed()).filter(|_| is_exposed) {
            trace.add(Stage::Traefik, Outcome::Note, sentence);
        }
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
