//! From a host name or an address to the tasks behind it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use annotator::ecs::Ecs;
use annotator::survey;
use anyhow::bail;
use model::{AllowList, TaskId, TaskRecord};
use render::fleet::Fleet;
use render::traefik::{Chance, Request, Route};

use crate::input::running::{Running, RunningTask};
use crate::input::web;
use crate::report::progress;

/// Task ids, by their cluster's name or ARN.
pub type TaskIds = BTreeMap<String, BTreeSet<TaskId>>;

#[derive(Clone)]
pub enum Place {
    /// With the path, if one is given.
    Host(String, Option<String>),
    Address(IpAddr, Option<u16>),
}

impl Place {
    /// It also takes a URL, as pasted from a browser or from Prometheus's page of targets.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(address) = text.parse() {
            return Some(Self::Address(address, None));
        }
        let (url, host) = web::with_host(text)?;
        let is_name = host.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it));
        match host.parse() {
            Ok(address) => Some(Self::Address(address, url.port())),
            Err(_) if is_name && (text.contains("://") || host.contains('.')) => {
                Some(Self::Host(host, Some(url.path().to_owned()).filter(|it| !it.is_empty())))
            }
            Err(_) => None,
        }
    }

    /// The routers that can get a request for a host, in the order in which Traefik tries them.
    pub fn routers<'a>(&self, fleet: &'a Fleet) -> Vec<(&'a Route, Chance)> {
        let Self::Host(host, path) = self else { return Vec::new() };
        Request { host, path: path.as_deref() }.routers(&fleet.configuration)
    }

    /// Finds the tasks behind the host or address. It lists all of ECS's tasks only if no record
    /// matches. A host may have routers but no task here, if it belongs to another account or its
    /// service is down.
    pub async fn find(
        &self,
        ecs: &Ecs,
        records: &[&TaskRecord],
        fleet: &Fleet,
        allow_list: &AllowList,
    ) -> anyhow::Result<TaskIds> {
        let mut ids = self.among(&records.iter().map(|it| RunningTask::from(*it)).collect(), fleet);
        if ids.is_empty() {
            let surveyed = survey(ecs, allow_list, &[], progress::bar()?).await?;
            ids = self.among(&surveyed.iter().map(RunningTask::from).collect(), fleet);
        }
        match (ids.is_empty() && self.routers(fleet).is_empty(), self) {
            (false, _) => Ok(ids),
            (true, Self::Host(..)) => bail!(
                "No running task has a rule that names the host {self}: check the name, --region \
                 and --profile."
            ),
            (true, Self::Address(..)) => bail!(
                "No running task has the address {self}: it may have stopped. Else check --region \
                 and --profile."
            ),
        }
    }

    fn among(&self, running: &Running, fleet: &Fleet) -> TaskIds {
        let tasks: Vec<_> = match self {
            Self::Address(address, None) => running.at(*address).collect(),
            Self::Address(address, Some(port)) => {
                running.listening(*address, *port).into_iter().map(|(task, _)| task).collect()
            }
            Self::Host(host, _) => {
                let names_it =
                    |rule: &str| rule.split(['`', '"']).any(|it| it.eq_ignore_ascii_case(host));
                // Search the routes as well as the labels, since no label holds a default rule.
                let mut routes = fleet.configuration.routes();
                routes.retain(|it| names_it(&it.rule));
                let has_it = |task: &&RunningTask| {
                    let mut labels = task.containers.iter().flat_map(|it| it.labels.iter());
                    routes.iter().any(|it| it.belongs_to(&task.owner, &fleet.home))
                        || labels
                            .any(|(key, it)| key.to_lowercase().ends_with(".rule") && names_it(it))
                };
                running.tasks.iter().filter(has_it).collect()
            }
        };
        let mut ids = TaskIds::new();
        for task in tasks {
            ids.entry(task.owner.cluster.as_str().to_owned()).or_default().insert(task.id.clone());
        }
        ids
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host, path) => write!(f, "{host}{}", path.as_deref().unwrap_or_default()),
            Self::Address(address, None) => address.fmt(f),
            Self::Address(address, Some(port)) => SocketAddr::new(*address, *port).fmt(f),
        }
    }
}
