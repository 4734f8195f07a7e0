//! A revision's exposed containers, with their servers. Labels are decoded once for all its tasks,
//! and no other revision has a say in this.

use std::sync::OnceLock;

use jiff::Timestamp;
use model::{Container, Home, Owner, Presence, Problem, Reason, TaskRecord};

use super::document::Json;
use crate::filter::Replicas;
use crate::notices::{Grouped, Notices, Tasks};
use crate::traefik::labels::{
    Definition, Exposure, Object, Section, Server, Unreachable, exposure,
};
use crate::traefik::options::Options;

/// What a revision can supply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    /// Held back, or not running. It keeps its names, and its routers fail closed.
    Absent,
    /// Running but not ready. It supplies middlewares too.
    Live,
    /// It supplies routers and servers too.
    Ready,
}

pub(crate) struct Exposed {
    /// The container's index in the records.
    pub index: usize,
    pub owner: Owner,
    /// When its owner was created. A redeploy does not make a service younger.
    pub oldest: Timestamp,
    /// When the newest deployment among its readiest tasks was created. A rollback is a new deployment.
    pub newest: Timestamp,
    pub readiness: Readiness,
    pub definition: Definition,
    /// For each of the definition's servers, the addresses of the ready tasks.
    pub addresses: Vec<Vec<String>>,
    /// For each of the definition's objects, its JSON when it stands alone.
    pub kept: Vec<OnceLock<Json>>,
}

impl Exposed {
    /// By name.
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

    /// The container at `index`, unless it is passed over.
    pub fn of(
        replicas: &Replicas,
        index: usize,
        options: &Options,
        home: &Home,
        mut notices: Option<&mut Notices>,
    ) -> Result<Self, Exposure> {
        let (record, mut errors) = (replicas.first(), Vec::new());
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
            // It has no labels for a router or a service, and must not get the default ones.
            definition.objects.retain(|object| object.kind.section == Section::Middlewares);
            definition = Definition { objects: definition.objects, ..Definition::default() };
        }
        let unless_held_back = notices.as_deref_mut().filter(|_| !definition.is_held_back);
        let (readiness, newest) = readiest(replicas, index);
        let born = |it: &&TaskRecord| it.service_created_at.unwrap_or_else(|| deployed_at(it));
        let mut exposed = Self {
            index,
            owner: record.owner(),
            oldest: replicas.tasks.iter().map(born).min().unwrap_or_default(),
            newest,
            readiness,
            addresses: Vec::new(),
            kept: vec![OnceLock::new(); definition.objects.len()],
            definition,
        };
        exposed.find_addresses(replicas, unless_held_back.map(|it| &mut it.problems));
        if let Some(notices) = notices {
            let Definition { problems, warnings, .. } = &exposed.definition;
            notices.problems.add_all(problems, record, container, replicas.ids());
            notices.warnings.add_all(warnings, record, container, replicas.ids());
        }
        Ok(exposed)
    }

    /// Holds back each service that reaches none of the live tasks.
    fn find_addresses(&mut self, replicas: &Replicas, mut problems: Option<&mut Grouped<Reason>>) {
        let (index, labelled) = (self.index, &replicas.first().containers[self.index]);
        let Definition { objects, servers, .. } = &mut self.definition;
        for (at, server) in servers {
            let service = &mut objects[*at];
            let Reached { addresses, missed, is_empty } =
                reach(server, service, replicas.live(index));
            self.addresses.push(addresses);
            service.is_held_back |= is_empty && !missed.is_empty();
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

/// What a service makes of the live tasks.
struct Reached<'a> {
    /// Those of the ready ones.
    addresses: Vec<String>,
    missed: Vec<(Unreachable, Vec<&'a TaskRecord>)>,
    /// Whether it reaches none, ready or not.
    is_empty: bool,
}

impl<'a> Reached<'a> {
    fn miss(&mut self, cause: Unreachable, task: &'a TaskRecord) {
        match self.missed.iter_mut().find(|(known, _)| *known == cause) {
            Some((_, tasks)) => tasks.push(task),
            None => self.missed.push((cause, vec![task])),
        }
    }
}

fn reach<'a>(
    server: &Server,
    service: &mut Object,
    live: impl Iterator<Item = (&'a TaskRecord, &'a Container)>,
) -> Reached<'a> {
    let mut reached = Reached { addresses: Vec::new(), missed: Vec::new(), is_empty: true };
    if service.is_held_back {
        return reached;
    }
    for (task, container) in live {
        let mut address = server.address(service, task, container);
        if reached.is_empty {
            address = address
                .and_then(|it| server.adapt_health_check(service, task, container).map(|()| it));
        }
        match address {
            Ok(address) => {
                reached.is_empty = false;
                reached.addresses.extend(task.is_ready(container).then_some(address));
                // It stays a server: the proxy may be set up otherwise than ECS's API shows.
                if server.misses_tls(service, task, container) {
                    reached.miss(Unreachable::ServiceConnectTls, task);
                }
            }
            Err(cause) => reached.miss(cause, task),
        }
    }
    reached
}
