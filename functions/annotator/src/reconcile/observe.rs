//! Asks ECS what is true of some tasks, in as few calls as it allows (the *ask ECS* rule).

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;
use jiff::Timestamp;
use model::{ClusterArn, Health, Owner, TaskRecord};
use shared::{Entry, Store};

use super::compose::{is_complete, refresh};
use super::index::Index;
use super::request::{Followed, Origin, Request};
use super::traffic;
use super::wanted::{Failures, Wanted, load_services, look_up_beside};
use crate::ecs::{Ecs, Lifecycle, Reading, Task};
use crate::failure::Failure;

/// What a look found out about its task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Observation {
    /// It runs, and has something to copy.
    Running(Box<Running>),
    /// It runs and has nothing to copy, or its cluster is not watched.
    NothingToCopy,
    /// It is not RUNNING yet, and will send an event when it is.
    Starting,
    /// ECS's reply is older than what we know.
    Stale,
    Stopping,
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Running {
    pub record: TaskRecord,
    pub started_at: Timestamp,
    /// Whether ECS has reason to hold the task's own instances healthy.
    pub in_service: bool,
    /// Why the record lacks its deployment.
    pub deployment_failure: Option<Failure>,
    /// This worker's latest reading of the service's shares, and why there is none more recent.
    pub reading: Option<Reading>,
    pub reading_failure: Option<Failure>,
}

pub(super) type Observed = Result<Observation, Failure>;

pub(super) struct Observer<'a> {
    pub ecs: &'a Ecs,
    pub store: &'a Store,
    pub index: &'a Index,
    pub now: Timestamp,
}

impl Observer<'_> {
    /// Observes the tasks of `requests`, which are of one cluster and fit one call. Each comes back
    /// with the age, group and version that ECS gave its task.
    pub async fn observe(&self, requests: &[Request]) -> Vec<(Request, Observed)> {
        let Some(cluster) = requests.first().map(|request| &request.cluster) else {
            return Vec::new();
        };
        let expected = self.expected_services(requests);
        let unread = || {
            expected.iter().filter(|it| self.ecs.traffic(it).is_none()).map(Owner::name).collect()
        };
        let ahead = load_services(self.ecs, cluster, unread).shared();
        let (mut observed, _) =
            futures::join!(self.describe(cluster, requests, ahead.clone()), ahead);
        self.add_readings(cluster, &mut observed).await;
        observed
    }

    /// The services that have records and a new task. It will need its deployment, so a worker that
    /// has never read the service does so beside the task and its definition, and not after them.
    fn expected_services(&self, requests: &[Request]) -> BTreeSet<Owner> {
        let new = requests.iter().filter(|it| self.index.lacks_started(it));
        new.map(Request::owner).filter(|it| !self.index.records_of(it).is_empty()).collect()
    }

    async fn describe<'a>(
        &self,
        cluster: &ClusterArn,
        requests: &[Request],
        ahead: impl Future<Output = Failures<'a>>,
    ) -> Vec<(Request, Observed)> {
        let needs_ecs = |it: &Request| !it.stopped && self.store.settings().watches(&it.cluster);
        let ids: Vec<_> = requests.iter().filter(|it| needs_ecs(it)).map(|it| &it.task).collect();
        let with_tags = !self.store.settings().allow_list.tag_prefixes.is_empty();
        let tasks = match &ids[..] {
            [] => Ok(Vec::new()),
            ids => self.ecs.describe_tasks(cluster.as_str(), ids, with_tags).await,
        };

        let (mut observed, mut to_compose) = (Vec::new(), Vec::new());
        for request in requests {
            let task = tasks.iter().flatten().find(|task| task.id == request.task);
            let observation = match (&tasks, task) {
                _ if request.stopped => Some(Ok(Observation::Stopping)),
                _ if !needs_ecs(request) => Some(Ok(Observation::NothingToCopy)),
                (Err(error), _) => Some(Err(Failure::of_cluster(error))),
                // The *missing is not gone* rule.
                (_, None) if request.is_young(self.now) => Some(Ok(Observation::Stale)),
                (_, None) => Some(Ok(Observation::Ended)),
                (_, Some(task)) => self.without_definition(request, task).map(Ok),
            };
            let request = task.map_or_else(|| request.clone(), |task| with_facts_of(request, task));
            match observation {
                Some(observation) => observed.push((request, observation)),
                None => to_compose.extend(task.map(|task| (request, task))),
            }
        }
        let written = join_all(to_compose.iter().map(|(it, task)| self.as_written(it, task))).await;
        let (mut requests, mut tasks) = (Vec::new(), Vec::new());
        for ((request, task), written) in to_compose.into_iter().zip(written) {
            if let Some(observation) = written {
                observed.push((request, Ok(observation)));
            } else {
                requests.push(request);
                tasks.push(task);
            }
        }
        let allow_list = &self.store.settings().allow_list;
        let wanted = look_up_beside(ahead, self.ecs, allow_list, cluster, &tasks).await;
        let composed = tasks.into_iter().zip(wanted).map(|(task, wanted)| {
            let Wanted { definition, record, deployment_error } =
                wanted.map_err(|it| Failure::from(&it))?;
            let has_checks = definition.containers.iter().any(|it| it.has_health_check);
            let failure = deployment_error.as_ref().map(Failure::from);
            Ok(record
                .map_or(Observation::NothingToCopy, |it| running(it, task, has_checks, failure)))
        });
        observed.extend(requests.into_iter().zip(composed));
        observed
    }

    async fn add_readings(&self, cluster: &ClusterArn, observed: &mut [(Request, Observed)]) {
        let is_due = |(request, observed): &&(Request, Observed)| {
            let (cached, stored) =
                (self.ecs.traffic(&request.owner()), self.index.traffic_beside(&request.task));
            matches!(observed, Ok(Observation::Running(it)) if it.deployment_failure.is_none())
                && request.origin != Origin::Sibling
                && traffic::is_due(cached.as_ref(), stored.as_ref(), self.now)
        };
        let due = observed.iter().filter(is_due).filter_map(|(it, _)| it.service()).collect();
        let errors = traffic::reload(self.ecs, cluster, &due, self.now).await;
        for (request, observed) in observed {
            if let (Some(service), Ok(Observation::Running(running))) =
                (request.service(), observed)
            {
                running.reading = self.ecs.traffic(&service);
                running.reading_failure = errors.get(service.name()).map(Failure::from);
            }
        }
    }

    fn without_definition(&self, request: &Request, task: &Task) -> Option<Observation> {
        match task.lifecycle {
            Lifecycle::Ended => Some(Observation::Ended),
            Lifecycle::Stopping => Some(Observation::Stopping),
            _ if task.version < request.version => Some(Observation::Stale),
            Lifecycle::Starting => Some(Observation::Starting),
            // A look that checks a write must not go by a bulk read.
            Lifecycle::Running if !request.follows.is_empty() => None,
            Lifecycle::Running => self.index.entries(&task.id).iter().find_map(|stored| {
                // A stop may be waiting for a sibling, which therefore makes no further call.
                let will_do =
                    |it: &&Arc<TaskRecord>| is_complete(it) || request.origin == Origin::Sibling;
                let record = stored.record.as_ref().filter(will_do)?;
                self.standing_in(record, &stored.entry, task)
            }),
        }
    }

    /// Spares a worker the definition when it checks another's write to the catalog. For ECS's own
    /// instance it takes the definition to know if the task is in service.
    async fn as_written(&self, request: &Request, task: &Task) -> Option<Observation> {
        let [Followed { site, digest: Some(digest) }] = &request.follows[..] else { return None };
        if !site.is_own() || self.ecs.has_definition(&task.definition_arn) {
            return None;
        }
        let entry = self.store.entry(site, task.id.as_str()).await.ok()??;
        let record =
            entry.record()?.ok().filter(|it| entry.digest() == *digest && is_complete(it))?;
        self.standing_in(&record, &entry, task)
    }

    fn standing_in(&self, record: &TaskRecord, entry: &Entry, task: &Task) -> Option<Observation> {
        let record = refresh(record, task, &self.store.settings().allow_list)?;
        entry.is_current().then(|| running(record, task, true, None))
    }
}

fn with_facts_of(request: &Request, task: &Task) -> Request {
    let (group, version) = (Some(task.group.clone()), request.version.max(task.version));
    Request { created_at: task.created_at, group, version, ..request.clone() }
}

fn running(
    record: TaskRecord,
    task: &Task,
    may_have_checks: bool,
    deployment_failure: Option<Failure>,
) -> Observation {
    let in_service = task.health == Health::Healthy || !may_have_checks;
    let started_at = task.started_at.unwrap_or(task.created_at);
    Observation::Running(Box::new(Running {
        record,
        started_at,
        in_service,
        deployment_failure,
        reading: None,
        reading_failure: None,
    }))
}
