//! The containers of a revision that are exposed to Traefik, with their servers. Labels are decoded
//! once for all of the revision's tasks. The result does not depend on other revisions, so it can
//! be cached.

use jiff::Timestamp;
use model::{Container, Home, Owner, Presence, Problem, Reason, TaskRecord};
use serde::Serialize;

use crate::filter::Replicas;
use crate::notices::{Grouped, Notices, Tasks};
use crate::size::Size;
use crate::traefik::labels::{
    Definition, Exposure, Object, Section, Server, Unreachable, exposure,
};
use crate::traefik::options::Options;

/// How much of a revision's configuration can be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    /// Held back, or not running. It still claims its names, and its routers fail closed.
    Absent,
    /// Running but not ready. Its middlewares can be used.
    Live,
    /// Ready. Its routers and servers can be used too.
    Ready,
}

pub(crate) struct Exposed {
    /// The container's index in the records.
    pub index: usize,
    pub owner: Owner,
    /// When its owner was created. A redeploy does not make a service younger.
    pub oldest: Timestamp,
    /// When the newest deployment was created, among the tasks with the best readiness. A rollback
    /// counts as a new deployment.
    pub newest: Timestamp,
    pub readiness: Readiness,
    pub definition: Definition,
    /// For each of the definition's servers, the position of the first live task that it reaches.
    pub first_reached: Vec<Option<usize>>,
    /// An estimate of what it adds to the document.
    pub size: Size,
}

impl Exposed {
    /// The exposed containers of `replicas`, sorted by name.
    pub fn all(
        replicas: &Replicas,
        options: &Options,
        home: &Home,
        mut notices: Option<&mut Notices>,
    ) -> Vec<Self> {
        let mut indexes = replicas.containers.clone();
        indexes.sort_by_key(|index| &replicas.first().containers[*index].name);
        let exposed = |index| Self::of(replicas, index, options, home, notices.as_deref_mut());
        indexes.into_iter().flat_map(exposed).collect()
    }

    /// The container at `index`, or the reason why it is not exposed.
    pub fn of(
        replicas: &Replicas,
        index: usize,
        options: &Options,
        home: &Home,
        mut notices: Option<&mut Notices>,
    ) -> Result<Self, Exposure> {
        let record = replicas.first();
        let mut errors = Vec::new();
        let container = &record.containers[index];
        if let Err(exposure) = exposure::admit(record, container, options, &mut errors) {
            if let Some(notices) = notices {
                let problems = Vec::from_iter(errors.into_iter().map(Problem::from));
                notices.problems.add_all(&problems, record, container, replicas.ids());
            }
            return Err(exposure);
        }
        let mut definition = Definition::of(record, container, options, home, errors);
        if replicas.presence == Presence::ScaledToZero {
            // The record has only the names of its guards. It must not get a default router or
            // service.
            definition.objects.retain(|object| object.kind.section == Section::Middlewares);
            definition = Definition { objects: definition.objects, ..Definition::default() };
        }
        let unless_held_back = notices.as_deref_mut().filter(|_| !definition.is_held_back);
        let (readiness, newest) = readiest(replicas, index);
        let owner_created_at =
            |it: &TaskRecord| it.service_created_at.unwrap_or_else(|| deployed_at(it));
        let mut exposed = Self {
            index,
            owner: record.owner(),
            oldest: replicas.records().map(owner_created_at).min().unwrap_or_default(),
            newest,
            readiness,
            first_reached: Vec::new(),
            size: definition.objects.iter().map(size_of_object).sum(),
            definition,
        };
        exposed.reach_tasks(replicas, unless_held_back.map(|it| &mut it.problems));
        if let Some(notices) = notices {
            let Definition { problems, warnings, .. } = &exposed.definition;
            notices.problems.add_all(problems, record, container, replicas.ids());
            notices.warnings.add_all(warnings, record, container, replicas.ids());
        }
        Ok(exposed)
    }

    /// Finds the first live task that each service reaches, and reports the tasks that it cannot. A
    /// service is held back if there are live tasks and it reaches none of them.
    fn reach_tasks(&mut self, replicas: &Replicas, mut problems: Option<&mut Grouped<Reason>>) {
        let index = self.index;
        let labelled = &replicas.first().containers[index];
        let Definition { objects, servers, .. } = &mut self.definition;
        let ready = replicas.live(index).filter(|(task, it)| task.is_ready(it)).count();
        for (at, server) in servers {
            let service = &mut objects[*at];
            let Reached { first, missed } =
                reach(server, service, replicas.live(index), problems.is_some());
            service.is_held_back |= first.is_none() && !missed.is_empty();
            self.first_reached.push(first.as_ref().map(|(position, _)| *position));
            if let Some((_, address)) = first {
                let count = if server.has_fixed_url() { 1 } else { ready };
                self.size += size_of_server(server, &address) * count;
            }
            let Some(problems) = &mut problems else { continue };
            for (cause, tasks) in missed {
                let problem = cause.problem(service, &labelled.labels);
                let is_all = tasks.len() == replicas.tasks.len();
                let tasks: Tasks =
                    if is_all { replicas.ids().clone() } else { tasks.into_iter().collect() };
                problems.add(problem.of_container(replicas.first(), labelled), &tasks);
            }
        }
    }
}

/// The best readiness of the container at `index`, and the newest deployment that has it.
fn readiest(replicas: &Replicas, index: usize) -> (Readiness, Timestamp) {
    let readiness_of = |(task, container): (&TaskRecord, _)| {
        let readiness = if task.is_ready(container) { Readiness::Ready } else { Readiness::Live };
        (readiness, deployed_at(task))
    };
    let stopped = replicas.tasks.iter().map(|task| (Readiness::Absent, deployed_at(task)));
    let all = replicas.live(index).map(readiness_of).chain(stopped);
    all.max().unwrap_or((Readiness::Absent, Timestamp::MIN))
}

/// A task outside a service has no deployment, and counts as its own.
fn deployed_at(record: &TaskRecord) -> Timestamp {
    record.deployed_at.unwrap_or(record.created_at)
}

/// Which of the live tasks a service can reach.
struct Reached<'a> {
    /// The position and address of the first task that it reaches, whether ready or not.
    first: Option<(usize, String)>,
    missed: Vec<(Unreachable, Vec<&'a TaskRecord>)>,
}

impl<'a> Reached<'a> {
    fn miss(&mut self, cause: Unreachable, task: &'a TaskRecord) {
        match self.missed.iter_mut().find(|(known, _)| *known == cause) {
            Some((_, tasks)) => tasks.push(task),
            None => self.missed.push((cause, vec![task])),
        }
    }
}

/// Tries to reach each live task. Stops at the first success, unless `wants_all_misses` is set.
fn reach<'a>(
    server: &Server,
    service: &mut Object,
    live: impl Iterator<Item = (&'a TaskRecord, &'a Container)>,
    wants_all_misses: bool,
) -> Reached<'a> {
    let mut reached = Reached { first: None, missed: Vec::new() };
    if service.is_held_back {
        return reached;
    }
    for (position, (task, container)) in live.enumerate() {
        let mut result = server.socket(service, task, container).map(drop);
        if reached.first.is_none() {
            result = result.and_then(|()| server.adapt_health_check(service, task, container));
            if result.is_ok() {
                reached.first =
                    server.address(service, task, container).ok().map(|it| (position, it));
            }
        }
        match result {
            // Report the task, but keep it as a server: the proxy's real setup may differ from what
            // ECS's API shows.
            Ok(()) if server.misses_tls(service, task, container) => {
                reached.miss(Unreachable::ServiceConnectTls, task);
            }
            Ok(()) => {}
            Err(cause) => reached.miss(cause, task),
        }
        if reached.first.is_some() && !wants_all_misses {
            break;
        }
    }
    reached
}

fn size_of_json(value: &impl Serialize) -> Size {
    Size::of(&serde_json::to_vec(value).unwrap_or_default())
}

/// A router that may get a safeguard counts twice, because the safeguard repeats its rule.
fn size_of_object(object: &Object) -> Size {
    let may_be_repeated = object.has_default_rule || object.middlewares().next().is_some();
    size_of_json(&(&object.name, &object.fields)) * if may_be_repeated { 2 } else { 1 }
}

/// The word `address` is padding, because other tasks' addresses may be a few digits longer.
fn size_of_server(server: &Server, address: &str) -> Size {
    size_of_json(&("address", address, &server.fields))
}
