//! The service record: what we store about an ECS service when its tasks' records are not enough.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use crate::allow_list::strip_prefix;
use crate::container::{Container, Health, Labels};
use crate::owner::Owner;
use crate::record::{LeftOut, TaskRecord};
use crate::traffic::Traffic;

/// The types of Traefik middleware that decide who gets in.
pub const GUARD_TYPES: [&str; 6] =
    ["basicAuth", "digestAuth", "forwardAuth", "ipAllowList", "ipWhiteList", "plugin"];

/// The record of an ECS service. A service that has tasks and no deployment in progress needs none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceRecord {
    /// The service.
    pub owner: Owner,
    /// Its weights, during a shift or a rollback and until only one deployment has records.
    pub traffic: Option<Traffic>,
    /// Its last task, whose labels keep the service's routers while no task is recorded.
    pub last_task: Option<LastTask>,
}

/// What is kept of a service's last task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastTask {
    /// Its record, with no address and no running container.
    pub record: Arc<TaskRecord>,
    /// When it was saved in the service record.
    pub kept_at: Timestamp,
    /// Whether the service is scaled to zero. Of Traefik's objects the record then has only the
    /// names of the guards.
    pub is_scaled_to_zero: bool,
}

impl ServiceRecord {
    /// Whether it holds nothing, and so need not be stored.
    pub fn is_empty(&self) -> bool {
        self.traffic.is_none() && self.last_task.is_none()
    }
}

impl LastTask {
    /// Keeps the labels of `task`, so that its routers answer 503. `None` if it has none of
    /// Traefik's.
    pub fn of(task: &TaskRecord, now: Timestamp) -> Option<Self> {
        let mut record = TaskRecord {
            ipv4: None,
            ipv6: None,
            health: Health::Unknown,
            needs_weight: false,
            left_out: LeftOut::default(),
            ..task.clone()
        };
        record.containers.retain(Container::is_for_traefik);
        for container in &mut record.containers {
            container.running = false;
            container.health = Health::Unknown;
        }
        let has_labels = !record.containers.is_empty();
        has_labels.then(|| Self { record: record.into(), kept_at: now, is_scaled_to_zero: false })
    }

    /// The form for a service that is scaled to zero: no routers, and only the names of the guards.
    /// `None` if there is no guard.
    pub fn scaled_to_zero(&self) -> Option<Self> {
        let mut record = TaskRecord::clone(&self.record);
        record.containers.retain(|container| !guards(&container.labels).is_empty());
        for container in &mut record.containers {
            container.labels = with_guard_names_only(&container.labels).into();
        }
        let has_guards = !record.containers.is_empty();
        has_guards.then(|| Self { record: record.into(), is_scaled_to_zero: true, ..*self })
    }
}

/// The label prefix of each guard (a middleware that controls access), such as
/// `traefik.http.middlewares.auth`. A chain may contain a guard, so it counts as one.
fn guards(labels: &Labels) -> BTreeSet<String> {
    let mut guards = BTreeSet::new();
    for key in labels.keys().filter_map(|key| strip_prefix(key, "traefik.")) {
        let segments: Vec<_> = key.split('.').collect();
        let [protocol, section, name, kind, ..] = segments[..] else { continue };
        let is_guard = GUARD_TYPES.iter().chain(&["chain"]).any(|it| it.eq_ignore_ascii_case(kind));
        if is_guard && section.eq_ignore_ascii_case("middlewares") {
            guards.insert(format!("traefik.{protocol}.middlewares.{name}"));
        }
    }
    guards
}

/// Replaces each guard with one of the same name that admits nobody, so that no password is stored.
/// Labels that declare no Traefik object stay, because a URL's filters may read them.
fn with_guard_names_only(labels: &Labels) -> Labels {
    let declares_an_object = |key: &str| {
        let roots = ["traefik.http.", "traefik.tcp.", "traefik.udp.", "traefik.tls."];
        roots.iter().any(|root| strip_prefix(key, root).is_some())
    };
    let mut kept = labels.clone();
    kept.retain(|key, _| !declares_an_object(key));
    for guard in guards(labels) {
        kept.insert(format!("{guard}.ipwhitelist.sourcerange"), "0.0.0.0/32".to_owned());
    }
    kept
}
