//! What we would serve, and why a container is not in it.

use std::collections::HashMap;
use std::net::SocketAddr;

use anyhow::ensure;
use discovery::Query;
use jiff::SignedDuration;
use model::{Container, Problem, Reason, TaskId, TaskRecord, WarningReason};
use render::Limit;
use render::fleet::Fleet;
use render::traefik::{self, Exposure};
use shared::{Settings, Snapshot};

use super::consumer::{ApiAnswer, Consumer};
use super::findings::{Cause, Kind};
use super::our_side::Tasks;
use crate::input::running::{Running, RunningTask};
use crate::input::web;
use crate::report::{unserved, within_service};

/// How long a task may run before both sides have it: two of Prometheus's default refreshes.
const LAG: SignedDuration = SignedDuration::from_mins(2);

/// A container of a running task.
pub type Behind<'a> = (&'a RunningTask, &'a Container);

pub struct Ours<'a> {
    pub snapshot: &'a Snapshot,
    pub running: &'a Running,
    pub query: &'a Query,
    pub fleet: Fleet,
    settings: &'a Settings,
    records: HashMap<&'a TaskId, &'a TaskRecord>,
}

/// Why we would not serve a container as the consumer does.
enum Explanation {
    /// A cause that applies however recently its task started.
    Permanent(Cause),
    /// A cause that is normal if its task has only just started.
    Transient(Cause),
    Unknown,
}

impl<'a> Ours<'a> {
    pub fn new(tasks: &'a Tasks, settings: &'a Settings, query: &'a Query) -> Self {
        let Tasks { snapshot, running, .. } = tasks;
        let records = snapshot.records.iter().map(|it| (&it.id, it)).collect();
        let fleet = query.fleet(snapshot, Limit::Uncompressed);
        Self { snapshot, running, query, fleet, settings, records }
    }

    /// The containers behind a server's URL or a `host:port`; `None` if it names no IP address.
    pub fn behind(&self, server: &str) -> Option<Vec<Behind<'a>>> {
        socket(server).map(|it| self.running.listening(it.ip(), it.port()))
    }

    /// Classifies a `server` that only our side has. `None` if its task has only just started.
    pub fn only_ours(
        &self,
        answer: &ApiAnswer,
        server: &str,
        cause: &str,
    ) -> Option<(Kind, Cause)> {
        match self.behind(server).as_deref() {
            None => Some((Kind::Added, Cause::new(cause))),
            Some([]) => {
                let cause = "No running task has this address, so its record is stale: run \
                             `cloudmap-sd sweep`.";
                Some((Kind::Changed, Cause::new(cause)))
            }
            Some([(task, _), ..]) => {
                is_settled(answer, task).then(|| (Kind::Added, Cause::new(cause).of(&task.owner)))
            }
        }
    }

    /// Fails if no server belongs to a running task. It is more likely that we are reading the
    /// wrong account than that all the tasks have stopped.
    pub fn ensure_same_fleet<'s>(
        &self,
        answer: &ApiAnswer,
        servers: impl Iterator<Item = &'s str>,
    ) -> anyhow::Result<()> {
        let addresses = Vec::from_iter(servers.filter_map(socket));
        ensure!(
            addresses.is_empty() || addresses.iter().any(|it| self.running.at(it.ip()).count() > 0),
            "No address in {} is a running task's: check --region and --profile, or read it again.",
            answer.origin
        );
        Ok(())
    }

    /// The first cause that one of `containers` has, else `otherwise`. `None` if their tasks have
    /// all stopped, or only just started.
    pub fn cause(
        &self,
        (consumer, answer): (Consumer, &ApiAnswer),
        containers: &[Behind],
        otherwise: &str,
    ) -> Option<Cause> {
        let mut transient = None;
        let mut unknown = None;
        for (task, container) in containers {
            match self.explain(consumer, task, container) {
                Explanation::Permanent(cause) => return Some(cause.of(&task.owner)),
                _ if !is_settled(answer, task) => {}
                Explanation::Transient(cause) => {
                    transient = transient.or(Some(cause.of(&task.owner)))
                }
                Explanation::Unknown => {
                    unknown = unknown.or(Some(Cause::new(otherwise).of(&task.owner)))
                }
            }
        }
        transient.or(unknown)
    }

    fn explain(
        &self,
        consumer: Consumer,
        task: &RunningTask,
        container: &Container,
    ) -> Explanation {
        let permanent = |message: &str| Explanation::Permanent(Cause::new(message));
        let record = self.records.get(&task.id);
        let filter = match consumer {
            Consumer::Traefik => &self.query.traefik_filter,
            Consumer::Prometheus => &self.query.filter,
        };
        let copied =
            record.and_then(|it| it.containers.iter().find(|it| it.name == container.name));
        let is_own = self.snapshot.home.source_of(&task.owner.cluster).is_none();
        if is_own && !self.settings.watches(&task.owner.cluster) {
            return permanent("The stack ignores its cluster: add it to Clusters.");
        } else if !filter.keeps_cluster(&task.owner.cluster) {
            return permanent("Its cluster is not among those named: add a --cluster.");
        } else if let Some(problem) = self.problem(consumer, task, container) {
            let reason = Some(problem.reason.to_string());
            return Explanation::Permanent(Cause { reason, ..Cause::new(within_service(problem)) });
        } else if self.settings.allow_list.labels(&container.labels).is_empty() && copied.is_none()
        {
            let label = match consumer {
                Consumer::Traefik => "traefik.enable=true",
                Consumer::Prometheus => "prometheus.io/port",
            };
            return permanent(&format!(
                "container {:?} has no label that we copy: add {label}.",
                container.name
            ));
        }
        let Some((record, copied)) = record.zip(copied) else {
            let message = "Its task has no record in Cloud Map: see `cloudmap-sd explain`.";
            return Explanation::Transient(Cause::new(message));
        };
        if filter.select([*record]).all(|(_, it)| it.name != copied.name) {
            return permanent("The filters leave it out: widen --service, --namespace or --label.");
        }
        let served = self.fleet.tasks.get(&task.id);
        match consumer {
            Consumer::Traefik if served.is_some_and(|it| it.percent == Some(0.0)) => permanent(
                "ECS gives its deployment no production traffic: to ignore that, pass --traffic all.",
            ),
            Consumer::Traefik if self.is_a_job(task) => permanent(
                "It is a standalone task of an ECS service's family, and so no server: to route it, \
                 give it a family or router names of its own.",
            ),
            Consumer::Traefik => self.exposure(record, copied),
            _ if served
                .is_some_and(|it| it.targets.iter().any(|it| it.container == copied.name)) =>
            {
                Explanation::Unknown
            }
            _ if !record.is_live(copied) => {
                Explanation::Transient(Cause::new(unserved::no_target(record, copied)))
            }
            _ => permanent(&unserved::no_target(record, copied)),
        }
    }

    fn problem(
        &self,
        consumer: Consumer,
        task: &RunningTask,
        container: &Container,
    ) -> Option<&Problem> {
        let Fleet { notices, of_traefik, of_prometheus, .. } = &self.fleet;
        let others = if consumer == Consumer::Traefik { of_prometheus } else { of_traefik };
        let own = if consumer == Consumer::Traefik { of_traefik } else { of_prometheus };
        // Also count problems that belong to neither answer, such as those about the record. Skip
        // `NoReadyTask`, since the task may just be starting.
        let general = notices.problems.of_task(&task.id);
        let general = general.filter(|it| it.reason != Reason::NoReadyTask);
        let general =
            general.filter(|it| !others.problems.of_task(&task.id).any(|other| other == *it));
        let mut problems = own.problems.of_task(&task.id).chain(general);
        problems.find(|it| it.container.as_ref().is_none_or(|it| *it == container.name))
    }

    fn is_a_job(&self, task: &RunningTask) -> bool {
        let mut warnings = self.fleet.of_traefik.warnings.of_task(&task.id);
        warnings.any(|it| it.reason == WarningReason::StandaloneTask)
    }

    fn exposure(&self, record: &TaskRecord, container: &Container) -> Explanation {
        let exposure = traefik::exposure(record, container, &self.query.traefik);
        let cause = |fix| Cause::new(format!("{} {fix}", unserved::no_route(container, exposure)));
        match exposure {
            Exposure::Routed | Exposure::HeldBack => Explanation::Unknown,
            Exposure::NotReady => {
                Explanation::Transient(cause("See its task's health checks in ECS."))
            }
            Exposure::NotEnabled => {
                Explanation::Permanent(cause("Add it, or pass --exposed-by-default."))
            }
            Exposure::OptedOut | Exposure::FailsConstraints => {
                Explanation::Permanent(cause("Compare its labels with the provider's options."))
            }
        }
    }
}

/// Whether the task had run long enough for both sides to know it when `answer` was read.
pub fn is_settled(answer: &ApiAnswer, task: &RunningTask) -> bool {
    answer.read_at.duration_since(task.since) > LAG
}

fn socket(server: &str) -> Option<SocketAddr> {
    let (url, host) = web::with_host(server)?;
    Some(SocketAddr::new(host.parse().ok()?, url.port_or_known_default()?))
}
