//! One container of one revision, with all its owner's tasks that run it.

use std::sync::OnceLock;

use jiff::Timestamp;
use model::{Container, Notice, Owner, Port, TaskRecord};

use super::document::Json;
use super::exposed::{Exposed, Readiness};
use crate::filter::Replicas;
use crate::notices::Grouped;
use crate::traefik::labels::{Definition, Object};

/// An [`Exposed`] container in one answer.
#[derive(Clone, Copy)]
pub(crate) struct Revision<'a> {
    pub replicas: &'a Replicas<'a>,
    /// The container, with its labels.
    pub container: &'a Container,
    pub owner: &'a Owner,
    pub oldest: Timestamp,
    pub newest: Timestamp,
    pub readiness: Readiness,
    /// Its deployment's thousandths of the traffic, if its service has shares.
    pub share: Option<u16>,
    pub definition: &'a Definition,
    pub addresses: &'a [Vec<String>],
    pub kept: &'a [OnceLock<Json>],
}

impl<'a> Revision<'a> {
    pub fn new(replicas: &'a Replicas<'a>, exposed: &'a Exposed) -> Self {
        let Exposed { index, owner, oldest, newest, readiness, definition, addresses, kept } =
            exposed;
        Self {
            replicas,
            container: &replicas.first().containers[*index],
            owner,
            oldest: *oldest,
            newest: *newest,
            readiness: *readiness,
            share: None,
            definition,
            addresses,
            kept,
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
        let Definition { objects, servers, is_held_back, .. } = self.definition;
        *is_held_back || servers.iter().all(|(at, _)| objects[*at].is_held_back)
    }

    /// The record that has its labels, family and revision number.
    pub fn record(&self) -> &'a TaskRecord {
        self.replicas.first()
    }

    /// For each of its servers, the index of its service and the container's port, if that is known.
    pub fn ports(&self) -> impl Iterator<Item = (usize, Option<Port>)> {
        let Definition { objects, servers, .. } = self.definition;
        servers.iter().map(|(at, server)| {
            (*at, server.container_port(&objects[*at], self.record(), self.container))
        })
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
