//! Both answers in typed form, with their problems and warnings. `/status`, the status page and the
//! command show it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use model::{
    Health, Home, Owner, Presence, Problem, Reason, Records, TaskId, TaskRecord, Traffic, Warning,
};
use serde::Serialize;

use crate::filter::{Filter, Replicas, Selection};
use crate::left_out::{label_problems, task_problems};
use crate::notices::Notices;
use crate::prometheus::{self, Shape, Target};
use crate::size::Limit;
use crate::traefik::{self, Configuration, Options, Route};
use crate::{health, overlap};

/// What is served of the tasks that pass a filter.
#[derive(Clone, Debug)]
pub struct Fleet {
    /// The tasks that have a record.
    pub tasks: BTreeMap<TaskId, Task>,
    /// The deployments that are open.
    pub deployments: Vec<Deployment>,
    /// What Traefik gets.
    pub configuration: Configuration,
    /// All problems and warnings.
    pub notices: Notices,
    /// The notices about `/prometheus`.
    pub of_prometheus: Notices,
    /// The notices about `/traefik`.
    pub of_traefik: Notices,
    /// The stack's account and Region, which decide whether a cluster is shown by name or by ARN.
    pub home: Home,
    /// A record of each owner's newest revision, even if that revision has no task left.
    newest: Vec<Arc<TaskRecord>>,
}

/// A task that has a record.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the fields without a comment are the record's")]
pub struct Task {
    pub owner: Owner,
    /// `family:revision`.
    pub definition: String,
    pub address: Option<IpAddr>,
    pub health: Health,
    /// Its deployment's percentage of the production traffic, if its service has weights.
    pub percent: Option<f64>,
    /// Its part of `/prometheus`.
    pub targets: Vec<Target>,
}

/// A service between whose revisions ECS is shifting traffic.
#[derive(Clone, Debug, Serialize)]
pub struct Deployment {
    /// The cluster's name, or its ARN if it is a source's.
    pub cluster: String,
    /// The service's name.
    pub service: String,
    /// ECS's stage or status, or `TASK_SETS`.
    pub stage: Option<String>,
    /// The revisions that have a record, oldest first.
    pub revisions: Vec<RevisionWeight>,
}

/// One side of a [`Deployment`].
#[derive(Clone, Debug, Serialize)]
pub struct RevisionWeight {
    /// `family:revision`.
    pub definition: String,
    /// The id of its deployment or task set.
    pub deployment: Option<String>,
    /// How many of its tasks have a record.
    pub tasks: usize,
    /// Its percentage of the production traffic. `None` if all ready tasks get some.
    pub percent: Option<f64>,
    /// The services in Traefik's document that have its tasks as their servers.
    pub traefik_services: Vec<String>,
}

/// One owner's part of the fleet. It has each problem and warning once, with the first task.
#[derive(Debug, Default, Serialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Service<'a> {
    #[serde(skip)]
    pub tasks: Vec<(&'a TaskId, &'a Task)>,
    #[serde(skip)]
    pub deployment: Option<&'a Deployment>,
    /// A record of its newest revision, for its tags.
    #[serde(skip)]
    pub newest: Option<&'a TaskRecord>,
    pub targets: Vec<&'a Target>,
    pub routes: Vec<&'a Route>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Warning>,
}

impl Service<'_> {
    /// Whether one of its routers answers 503, or none of its tasks is ready.
    pub fn is_down(&self) -> bool {
        self.routes.iter().any(|route| route.fails_closed)
            || self.problems.iter().any(|problem| problem.reason == Reason::NoReadyTask)
    }
}

impl Fleet {
    /// The tasks and targets that pass `filter`, and the routes of the tasks that pass
    /// `traefik_filter`. If `filter` names services, only their routes and route problems are
    /// shown. `shape` and `limit` are those of [`prometheus::build`].
    pub fn of(
        records: &Records,
        filter: &Filter,
        traefik_filter: &Filter,
        shape: &Shape,
        options: &Options,
        home: &Home,
        limit: Limit,
    ) -> Self {
        let selection = filter.apply(records);
        let mut tasks = BTreeMap::new();
        let mut notices = Notices::default();
        let mut of_traefik = Notices::default();
        notices.warnings.extend(filter.unmatched(records));
        for replicas in selection.revisions.iter().filter(|it| it.presence == Presence::Recorded) {
            for problem in label_problems(replicas.first()) {
                notices.problems.add(problem, replicas.ids());
            }
            for record in &replicas.tasks {
                notices.problems.extend(task_problems(record));
                let owner = record.owner();
                let percent =
                    selection.weights.get(&owner).and_then(|it| percent(it.traffic, record));
                let task = Task {
                    owner,
                    definition: record.definition(),
                    address: record.address(),
                    health: record.health,
                    percent,
                    targets: Vec::new(),
                };
                tasks.insert(record.id.clone(), task);
            }
        }
        let mut report = prometheus::Report::default();
        prometheus::build_with_report(&selection, shape, limit, Some(&mut report));
        let mut of_prometheus = report.notices;
        for (id, target) in report.targets {
            tasks.entry(id).and_modify(|task| task.targets.push(target));
        }
        let of_routes = (traefik_filter != filter).then(|| traefik_filter.apply(records));
        if of_routes.is_some() {
            notices.warnings.extend(traefik_filter.unmatched(records));
        }
        let of_routes = of_routes.as_ref().unwrap_or(&selection);
        let mut configuration = traefik::build(of_routes, options, home, Some(&mut of_traefik));
        if !filter.services.is_empty() {
            let is_shown = |name: &str| filter.services.iter().any(|it| it == name);
            configuration.routes.retain(|it| Owner::service_in(&it.group).is_some_and(is_shown));
            of_traefik.retain_services(is_shown);
        }
        health::report(&selection, &configuration.routes, home, &mut notices);
        notices.merge(&of_prometheus);
        notices.merge(&of_traefik);
        if home.has_sources() {
            notices.warnings.extend(overlap::warnings(&selection));
            for it in [&mut notices, &mut of_prometheus, &mut of_traefik] {
                it.rename_clusters(|id| Some(home.name_of(&tasks.get(id)?.owner.cluster)));
            }
        }
        Self {
            tasks,
            deployments: deployments(&selection, &configuration, home),
            newest: selection.by_owner().filter_map(newest).collect(),
            home: home.clone(),
            configuration,
            notices,
            of_prometheus,
            of_traefik,
        }
    }

    /// Every owner that has a record or a notice, by its cluster's name and its own.
    pub fn services(&self) -> BTreeMap<(String, String), Service<'_>> {
        let mut services = BTreeMap::<_, Service>::new();
        let key = |cluster: &str, name: &str| (cluster.to_owned(), name.to_owned());
        for (id, task) in &self.tasks {
            let service = services
                .entry(key(self.home.name_of(&task.owner.cluster), task.owner.name()))
                .or_default();
            service.tasks.push((id, task));
            service.targets.extend(&task.targets);
        }
        for route in &self.configuration.routes {
            services
                .entry(key(&route.cluster, Owner::name_in(&route.group)))
                .or_default()
                .routes
                .push(route);
        }
        for record in &self.newest {
            let key = key(self.home.name_of(&record.cluster), Owner::name_in(&record.group));
            services.entry(key).and_modify(|service| service.newest = Some(record));
        }
        for it in &self.deployments {
            services.entry(key(&it.cluster, &it.service)).or_default().deployment = Some(it);
        }
        for problem in self.notices.problems.examples() {
            if let Some(key) = problem.cluster.clone().zip(problem.service.clone()) {
                services.entry(key).or_default().problems.push(problem);
            }
        }
        for warning in self.notices.warnings.examples() {
            if let Some(key) = warning.cluster.clone().zip(warning.service.clone()) {
                services.entry(key).or_default().warnings.push(warning);
            }
        }
        services
    }
}

fn newest(revisions: &[Replicas]) -> Option<Arc<TaskRecord>> {
    let tasks = revisions.iter().flat_map(|replicas| &replicas.tasks);
    tasks.max_by_key(|task| (task.deployed_at, task.created_at)).map(|&task| task.clone())
}

fn deployments(
    selection: &Selection,
    configuration: &Configuration,
    home: &Home,
) -> Vec<Deployment> {
    let open = selection.by_owner().filter_map(|revisions| {
        let owner = revisions[0].first().owner();
        let traffic = selection.weights.get(&owner).filter(|it| it.traffic.is_open)?.traffic;
        let mut revisions = Vec::from_iter(revisions);
        revisions.sort_by_key(|it| it.tasks[0].deployed_at);
        let revisions = revisions.into_iter().map(|it| RevisionWeight {
            definition: it.first().definition(),
            deployment: it.deployment().map(str::to_owned),
            tasks: if it.presence == Presence::Recorded { it.tasks.len() } else { 0 },
            percent: percent(traffic, it.tasks[0]),
            traefik_services: configuration.balancers_of(&owner, it.deployment()),
        });
        Some(Deployment {
            cluster: home.name_of(&owner.cluster).to_owned(),
            service: owner.name().to_owned(),
            stage: traffic.stage.clone(),
            revisions: revisions.collect(),
        })
    });
    open.collect()
}

fn percent(traffic: &Traffic, record: &TaskRecord) -> Option<f64> {
    traffic.weight_of(record.deployment_id()).map(|weight| f64::from(weight) / 10.0)
}
