//! One container of one revision, with all its owner's tasks that run it.

use jiff::Timestamp;
use model::{Container, Notice, Owner, Port, TaskRecord};

use super::exposed::{Exposed, Readiness};
use crate::filter::Replicas;
use crate::notices::Grouped;
use crate::size::Size;
use crate::traefik::labels::{Definition, Object};

/// An [`Exposed`] container, with the state that applies to the current answer only.
#[derive(Clone, Copy)]
pub(crate) struct RevisionContainer<'a> {
    pub replicas: &'a Replicas<'a>,
    /// The container, with its labels.
    pub container: &'a Container,
    pub owner: &'a Owner,
    pub oldest: Timestamp,
    pub newest: Timestamp,
    pub readiness: Readiness,
    /// Its deployment's part of the traffic in thousandths, if its ECS service has weights.
    pub weight: Option<u16>,
    pub definition: &'a Definition,
    pub first_reached: &'a [Option<usize>],
    pub size: Size,
    /// Whether its service is oversized, and cut from the document.
    pub is_cut: bool,
    /// The container's index in the records.
    pub index: usize,
}

impl<'a> RevisionContainer<'a> {
    pub fn new(replicas: &'a Replicas<'a>, exposed: &'a Exposed) -> Self {
        let Exposed { index, owner, oldest, newest, readiness, definition, first_reached, size } =
            exposed;
        Self {
            replicas,
            container: &replicas.first().containers[*index],
            owner,
            oldest: *oldest,
            newest: *newest,
            readiness: *readiness,
            weight: None,
            definition,
            first_reached,
            size: *size,
            is_cut: false,
            index: *index,
        }
    }

    /// A sort key. Each object is taken from the owner's revision with the highest precedence.
    /// Without weights that is the newest. With weights it is the heaviest, and on a tie the older.
    pub fn precedence(&self) -> (u16, i64) {
        let time = self.newest.as_millisecond();
        self.weight.map_or((0, time), |weight| (weight, -time))
    }

    /// Whether a problem keeps it from being a server of any service.
    pub fn is_held_back(&self) -> bool {
        let Definition { objects, servers, is_held_back, .. } = self.definition;
        *is_held_back || servers.iter().all(|(at, _)| objects[*at].is_held_back)
    }

    /// The record that has its labels, family and revision number.
    pub fn record(&self) -> &'a TaskRecord {
        self.replicas.first()
    }

    /// For each of its servers, the index of its service and the container's port, if that is
    /// known.
    pub fn ports(&self) -> impl Iterator<Item = (usize, Option<Port>)> {
        let Definition { objects, servers, .. } = self.definition;
        servers.iter().map(|(at, server)| {
            (*at, server.container_port(&objects[*at], self.record(), self.container))
        })
    }

    /// The addresses of the ready tasks, for the server at this index of `definition.servers`.
    /// A revision that must get no requests has none, because any router may name its service.
    pub fn addresses(&self, server: usize) -> impl Iterator<Item = String> {
        let (service, declared) = &self.definition.servers[server];
        let service = &self.definition.objects[*service];
        let first = self.first_reached[server].filter(|_| self.readiness == Readiness::Ready);
        let reached = first.into_iter().flat_map(|it| self.replicas.live(self.index).skip(it));
        let ready = reached.filter(|(task, container)| task.is_ready(container));
        ready.filter_map(|(task, container)| declared.address(service, task, container).ok())
    }

    /// The readiness of one of its objects.
    pub fn readiness_of(&self, object: &Object) -> Readiness {
        match (object.is_held_back, self.definition.is_held_back) {
            (true, _) => Readiness::Absent,
            (false, true) => self.readiness.min(Readiness::Live),
            (false, false) => self.readiness,
        }
    }

    /// Reports `notice` for each of its tasks, so that a lookup by any task's id finds it.
    pub fn report<R: Copy + Ord>(&self, notice: Notice<R>, notices: &mut Grouped<R>) {
        notices.add_all(&[notice], self.record(), self.container, self.replicas.ids());
    }
}
