//! Both answers as types, with all that they leave out. `/status`, the page and the command show it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use model::{Health, Owner, Problem, RecordRef, TaskId, Warning};

use crate::filter::Filter;
use crate::left_out::{label_problems, task_problems};
use crate::notices::Notices;
use crate::prometheus::{self, Target};
use crate::traefik::{self, Configuration, Options, Route};

/// What is served of the tasks that pass a filter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fleet {
    /// The tasks that have a record.
    pub tasks: BTreeMap<TaskId, Task>,
    /// What Traefik gets.
    pub configuration: Configuration,
    /// All problems and warnings.
    pub notices: Notices,
    /// Those about `/prometheus`.
    pub of_prometheus: Notices,
    /// Those about `/traefik`.
    pub of_traefik: Notices,
}

/// A task that has a record.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields without a comment are the record's")]
pub struct Task {
    pub owner: Owner,
    /// `family:revision`.
    pub definition: String,
    pub address: Option<IpAddr>,
    pub health: Health,
    /// Its part of `/prometheus`.
    pub targets: Vec<Target>,
}

/// One owner's part of the fleet. It has each problem and warning once, with the first task.
#[derive(Debug, Default, serde::Serialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names say it")]
pub struct Service<'a> {
    #[serde(skip)]
    pub tasks: Vec<(&'a TaskId, &'a Task)>,
    pub targets: Vec<&'a Target>,
    pub routes: Vec<&'a Route>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Warning>,
}

impl Fleet {
    /// `home` and `limit` are those of [`traefik::build`] and [`prometheus::build`].
    pub fn of<'a>(
        records: impl Iterator<Item = RecordRef<'a>> + Clone,
        filter: &Filter,
        options: &Options,
        home: Option<&str>,
        limit: Option<usize>,
    ) -> Self {
        let (selection, mut tasks) = (filter.apply(records.clone()), BTreeMap::new());
        let [mut notices, mut of_prometheus, mut of_traefik] = <[Notices; 3]>::default();
        notices.warnings.extend(filter.unmatched(records));
        for replicas in &selection.revisions {
            for problem in label_problems(replicas.labelled) {
                notices.problems.add(problem, replicas.ids());
            }
            for record in &replicas.tasks {
                notices.problems.extend(task_problems(record));
                let (owner, definition) =
                    (record.owner(), format!("{}:{}", record.family, record.revision));
                let (address, health) = (record.address(), record.health);
                tasks.insert(
                    record.id.clone(),
                    Task { owner, definition, address, health, targets: Vec::new() },
                );
            }
        }
        let targets = prometheus::by_task(&selection, limit, Some(&mut of_prometheus), |it| {
            it.endpoint.target(it.container, it.address)
        });
        for (id, target) in targets {
            tasks.entry(id.clone()).and_modify(|task| task.targets.push(target));
        }
        let configuration = traefik::build(&selection, options, home, Some(&mut of_traefik));
        [&of_prometheus, &of_traefik].into_iter().for_each(|it| notices.merge(it));
        Self { tasks, configuration, notices, of_prometheus, of_traefik }
    }

    /// Every owner that has a record or a notice, by its cluster's name and its own.
    pub fn services(&self) -> BTreeMap<(String, String), Service<'_>> {
        let mut services = BTreeMap::<_, Service>::new();
        let key = |cluster: &str, name: &str| (cluster.to_owned(), name.to_owned());
        for (id, task) in &self.tasks {
            let service =
                services.entry(key(task.owner.cluster.name(), task.owner.name())).or_default();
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
