//! One container of one revision, with all its owner's tasks that run it. Its labels are decoded
//! once for all of them.

use jiff::Timestamp;
use model::{Container, Notice, Owner, Reason, TaskRecord};

use crate::filter::Replicas;
use crate::notices::{Grouped, Notices, Tasks};
use crate::traefik::labels::{Definition, Exposure, Object, Server, Unreachable, exposure};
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

pub(crate) struct Revision<'a> {
    pub replicas: &'a Replicas<'a>,
    /// The container, with its labels.
    pub container: &'a Container,
    pub owner: Owner,
    /// When its owner was created. A redeploy does not make a service younger.
    pub oldest: Timestamp,
    /// When the newest deployment among its readiest tasks was created. A rollback is a new deployment.
    pub newest: Timestamp,
    pub readiness: Readiness,
    /// Its deployment's thousandths of the traffic, if its service has shares.
    pub share: Option<u16>,
    pub definition: Definition,
    /// For each of the definition's servers, the addresses of the ready tasks.
    pub addresses: Vec<Vec<String>>,
}

/// The exposed containers, with those of one owner and task definition side by side.
pub(crate) fn collect<'a>(
    all: &'a [Replicas<'a>],
    options: &Options,
    mut notices: Option<&mut Notices>,
) -> Vec<Revision<'a>> {
    let mut revisions = Vec::new();
    for replicas in all {
        let mut indexes = replicas.containers.clone();
        indexes.sort_by_key(|index| &replicas.labelled.containers[*index].name);
        for index in indexes {
            revisions.extend(Revision::of(replicas, index, options, notices.as_deref_mut()));
        }
    }
    revisions
}

impl<'a> Revision<'a> {
    /// The container at `index`, unless it is passed over.
    pub fn of(
        replicas: &'a Replicas<'a>,
        index: usize,
        options: &Options,
        mut notices: Option<&mut Notices>,
    ) -> Result<Self, Exposure> {
        let (record, mut problems) = (replicas.labelled, Vec::new());
        let container = &record.containers[index];
        if let Err(exposure) = exposure::admit(record, container, options, &mut problems) {
            if let Some(notices) = notices {
                notices.problems.add_all(&problems, record, container, replicas.ids());
            }
            return Err(exposure);
        }
        let definition = Definition::of(record, container, options, problems);
        let born = |it: &&TaskRecord| it.service_created_at.unwrap_or_else(|| deployed_at(it));
        let readiness_of = |(task, container): (&TaskRecord, _)| {
            let readiness =
                if task.is_ready(container) { Readiness::Ready } else { Readiness::Live };
            (readiness, deployed_at(task))
        };
        let stopped = replicas.tasks.iter().map(|task| (Readiness::Absent, deployed_at(task)));
        let (readiness, newest) = (replicas.live(index).map(readiness_of).chain(stopped).max())
            .unwrap_or((Readiness::Absent, Timestamp::MIN));
        let mut revision = Self {
            replicas,
            container,
            owner: record.owner(),
            oldest: replicas.tasks.iter().map(born).min().unwrap_or_default(),
            newest,
            readiness,
            share: None,
            addresses: Vec::new(),
            definition,
        };
        let unless_held_back = notices.as_deref_mut().filter(|_| !revision.definition.is_held_back);
        revision.find_addresses(index, unless_held_back.map(|it| &mut it.problems));
        if let Some(notices) = notices {
            let Definition { problems, warnings, .. } = &revision.definition;
            notices.problems.add_all(problems, record, container, replicas.ids());
            notices.warnings.add_all(warnings, record, container, replicas.ids());
        }
        Ok(revision)
    }

    /// Holds back each service that reaches none of the live tasks.
    fn find_addresses(&mut self, index: usize, mut problems: Option<&mut Grouped<Reason>>) {
        let (replicas, labelled) = (self.replicas, self.container);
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
                problems.add(problem.of_container(replicas.labelled, labelled), &tasks);
            }
        }
    }

    /// Of an owner's revisions, the one with the highest supplies each object: the newest, or with
    /// shares the largest, and on a tie the older.
    pub fn precedence(&self) -> (u16, i64) {
        let time = self.newest.as_millisecond();
        self.share.map_or((0, time), |share| (share, -time))
    }

    /// Whether a problem keeps it from being a server of any service.
    pub fn is_held_back(&self) -> bool {
        let Definition { objects, servers, is_held_back, .. } = &self.definition;
        *is_held_back || servers.iter().all(|(at, _)| objects[*at].is_held_back)
    }

    /// The record that has its labels, family and revision number.
    pub fn record(&self) -> &'a TaskRecord {
        self.replicas.labelled
    }

    /// The readiness of one of its objects.
    pub fn readiness_of(&self, object: &Object) -> Readiness {
        match (object.is_held_back, self.definition.is_held_back) {
            (true, _) => Readiness::Absent,
            (false, true) => self.readiness.min(Readiness::Live),
            (false, false) => self.readiness,
        }
    }

    /// Reports something for each of its tasks, so that any of them can be looked up by its id.
    pub fn report<R: Copy + Ord>(&self, notice: Notice<R>, notices: &mut Grouped<R>) {
        notices.add_all(&[notice], self.record(), self.container, self.replicas.ids());
    }
}

/// What a service makes of the live tasks.
struct Reached<'a> {
    /// Those of the ready ones.
    addresses: Vec<String>,
    missed: Vec<(Unreachable, Vec<&'a TaskRecord>)>,
    /// Whether it reaches none, ready or not.
    is_empty: bool,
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
            }
            Err(cause) => match reached.missed.iter_mut().find(|(known, _)| *known == cause) {
                Some((_, tasks)) => tasks.push(task),
                None => reached.missed.push((cause, vec![task])),
            },
        }
    }
    reached
}

/// A task outside a service has no deployment, and counts as its own.
fn deployed_at(record: &TaskRecord) -> Timestamp {
    record.deployed_at.unwrap_or(record.created_at)
}
