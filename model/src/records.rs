//! All the records from which an answer to Prometheus or Traefik is built.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use crate::owner::Owner;
use crate::record::TaskRecord;
use crate::service::LastTask;
use crate::traffic::Traffic;

/// The records of a fleet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records {
    /// One for each task.
    pub tasks: Vec<Arc<TaskRecord>>,
    /// The weights of each service that has any.
    pub traffic: BTreeMap<Owner, Traffic>,
    /// The last task of each service that has no recorded task to take its requests.
    pub absent: BTreeMap<Owner, LastTask>,
}

/// What a record in [`Records`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// A task.
    Recorded,
    /// A service that should have a task, but has none recorded. Its routers answer 503.
    Awaited,
    /// A service that is scaled to zero. Only the names of its guards stay reserved.
    ScaledToZero,
}

impl Records {
    /// Borrows each task's record.
    pub fn iter(&self) -> impl Iterator<Item = &TaskRecord> + Clone {
        self.tasks.iter().map(Arc::as_ref)
    }

    /// Removes everything about these services.
    pub fn remove(&mut self, services: &BTreeSet<Owner>) {
        self.tasks.retain(|task| !services.contains(&task.owner()));
        self.traffic.retain(|service, _| !services.contains(service));
        self.absent.retain(|service, _| !services.contains(service));
    }

    /// Sets the weights of a service, unless it has later ones.
    pub fn add_traffic(&mut self, service: Owner, traffic: &Traffic) {
        let known = self.traffic.get(&service);
        let latest = Traffic::latest(known.into_iter().chain([traffic])).unwrap_or(traffic);
        self.traffic.insert(service, latest.clone());
    }

    /// Borrows the last task's record of each service in `absent`.
    pub fn iter_absent(&self) -> impl Iterator<Item = (&Arc<TaskRecord>, Presence)> {
        self.absent.values().map(|last| {
            let presence =
                if last.is_scaled_to_zero { Presence::ScaledToZero } else { Presence::Awaited };
            (&last.record, presence)
        })
    }

    /// Fills in missing weights, and drops from `absent` each service that has a task to take its
    /// requests. Both need all of a service's records, so call it after the last is added.
    pub fn complete(&mut self) {
        self.hold_back_deployments_without_weights();
        if self.absent.is_empty() {
            return;
        }
        for task in &self.tasks {
            let owner = task.owner();
            if self.traffic.get(&owner).is_none_or(|traffic| traffic.admits(task)) {
                self.absent.remove(&owner);
            }
        }
    }

    /// If a service's newest deployment needs a weight and none is known, the oldest deployment
    /// with a ready task gets all traffic. So a lost write cannot give a new revision traffic
    /// early.
    fn hold_back_deployments_without_weights(&mut self) {
        let weighted = self.tasks.iter().filter(|task| task.needs_weight);
        let mut services: BTreeMap<_, Vec<&TaskRecord>> =
            weighted.map(|task| ((&task.cluster, &task.group), Vec::new())).collect();
        for task in &self.tasks {
            if let Some(tasks) = services.get_mut(&(&task.cluster, &task.group)) {
                tasks.push(task);
            }
        }
        for ((cluster, group), tasks) in services {
            let Some(oldest) = oldest_ready_beside_a_weighted_deployment(&tasks) else { continue };
            let traffic = self.traffic.entry(Owner::new(cluster, group)).or_default();
            // If no task set is PRIMARY, the weights are known to be empty, and are not missing.
            let is_known_to_be_empty = traffic.is_open && traffic.doubt.is_none();
            if traffic.weights.is_empty() && !is_known_to_be_empty {
                traffic.weights.insert(oldest.to_owned(), Traffic::WHOLE);
            }
        }
    }
}

/// The oldest deployment with a ready task, if there are several and the newest needs a weight.
///
/// At least one of `tasks` has `needs_weight`. We assume that the newest deployment needs a weight
/// too, until ECS has described it. Before that, its records may lack the flag only because the
/// annotator could not read the ECS service or the other records.
fn oldest_ready_beside_a_weighted_deployment<'a>(tasks: &[&'a TaskRecord]) -> Option<&'a str> {
    struct Deployment {
        created_at: Timestamp,
        is_described: bool,
        needs_weight: bool,
        is_ready: bool,
    }
    let mut deployments = BTreeMap::new();
    for task in tasks {
        let Some(id) = task.deployment_id() else { continue };
        let created_at = task.deployed_at.unwrap_or(task.created_at);
        let new =
            Deployment { created_at, is_described: false, needs_weight: false, is_ready: false };
        let deployment = deployments.entry(id).or_insert(new);
        deployment.created_at = deployment.created_at.min(created_at);
        deployment.is_described |= !task.awaits_deployment();
        deployment.needs_weight |= task.needs_weight;
        deployment.is_ready |= task.has_ready_container();
    }
    let newest = deployments.values().max_by_key(|it| it.created_at)?;
    let is_known_to_roll = newest.is_described && !newest.needs_weight;
    if deployments.len() < 2 || is_known_to_roll {
        return None;
    }
    let ready = deployments.iter().filter(|(_, it)| it.is_ready);
    ready.min_by_key(|(_, it)| it.created_at).map(|(id, _)| *id)
}

impl FromIterator<TaskRecord> for Records {
    fn from_iter<I: IntoIterator<Item = TaskRecord>>(tasks: I) -> Self {
        Self { tasks: tasks.into_iter().map(Arc::new).collect(), ..Self::default() }
    }
}
