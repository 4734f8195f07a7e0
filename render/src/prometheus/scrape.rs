//! How one container of a revision is scraped, and the targets that this gives in each task.

use std::collections::HashMap;
use std::net::SocketAddr;

use model::{Container, Problem, Reason, TaskRecord, Warning};
use serde::Serialize;

use super::conventions;
use super::endpoint::{Endpoint, Target};
use super::labels::{self, TargetLabels};
use super::shape::Shape;
use crate::filter::Replicas;
use crate::notices::Notices;

/// Every endpoint repeats all of its container's labels, so a few hundred of them, which compress
/// into one record, would take everybody's answer past Lambda's 6 MB.
const MAX_BYTES_PER_CONTAINER: usize = 256 * 1024;

const ENDPOINT_LABEL: &str = "endpoint";

/// One target with its labels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TargetGroup {
    /// `address:port`.
    pub targets: [String; 1],
    /// Meta labels, scrape settings and the user's own labels.
    pub labels: TargetLabels,
}

/// One endpoint in one task.
pub(crate) struct Scraped<'a> {
    pub endpoint: &'a Endpoint<'a>,
    pub container: &'a Container,
    pub address: SocketAddr,
    pub group: TargetGroup,
}

impl Scraped<'_> {
    /// As people read it.
    pub fn target(&self) -> Target {
        let mut target = self.endpoint.target(self.container, self.address);
        let name = self.group.labels.get_key_value(ENDPOINT_LABEL);
        target.labels.extend(name.map(|(label, name)| (label.clone(), name.clone())));
        target
    }

    /// What tells its series from those of another target: Prometheus drops all labels with `__`.
    fn identity(&self) -> (SocketAddr, Vec<(&str, &str)>) {
        let kept = self.group.labels.iter().filter(|(name, _)| !name.starts_with("__"));
        (self.address, kept.map(|(name, value)| (&**name, value.as_str())).collect())
    }
}

/// All that a container's labels decide.
#[derive(Default)]
pub(super) struct Scrape<'a> {
    endpoints: Vec<Endpoint<'a>>,
    /// The meta labels of its Docker labels.
    meta: TargetLabels,
    meta_bytes: usize,
    problems: Vec<Problem>,
    warnings: Vec<Warning>,
}

impl<'a> Scrape<'a> {
    pub fn of(container: &'a Container) -> Self {
        let mut scrape = Self::default();
        let Self { endpoints, problems, warnings, .. } = &mut scrape;
        let declared = conventions::declared(&container.labels, problems, warnings);
        let bytes = labels::size(&labels::of_container(container, &mut Vec::new()));
        if let Err(problem) = check_size(declared.len(), bytes) {
            problems.push(problem);
            return scrape;
        }
        for declared in declared {
            match Endpoint::check(declared, problems, warnings) {
                Ok(endpoint) => endpoints.extend(endpoint),
                Err(problem) => problems.push(problem),
            }
        }
        if !endpoints.is_empty() {
            (scrape.meta, scrape.meta_bytes) = (labels::of_container(container, problems), bytes);
        }
        scrape
    }

    /// Reports what is wrong with the labels, for the tasks in which the container is live.
    pub fn report(&self, replicas: &Replicas, index: usize, notices: &mut Notices) {
        if self.problems.is_empty() && self.warnings.is_empty() {
            return;
        }
        let (record, tasks) = (replicas.first(), replicas.live(index).map(|it| it.0).collect());
        let container = &record.containers[index];
        notices.problems.add_all(&self.problems, record, container, &tasks);
        notices.warnings.add_all(&self.warnings, record, container, &tasks);
    }

    /// The targets in one task, and what its address, ports and tags cost it.
    pub fn targets<'s>(
        &'s self,
        record: &TaskRecord,
        container: &'s Container,
        shape: &Shape,
        problems: &mut Vec<Problem>,
    ) -> Result<Vec<Scraped<'s>>, Problem> {
        let mut targets = Vec::new();
        if self.endpoints.is_empty() {
            return Ok(targets);
        }
        let address = record.address().ok_or_else(|| no_address(record))?;
        let tags = labels::of_tags(record, problems);
        check_size(self.endpoints.len(), self.meta_bytes + labels::size(&tags))?;
        for endpoint in &self.endpoints {
            let Ok(port) = endpoint.port(record, container).map_err(|it| problems.push(it)) else {
                continue;
            };
            if record.publication(container, port.container_port).is_some_and(|it| it.tls) {
                problems.extend(endpoint.behind_tls(port));
            }
            let mut labels = TargetLabels::new();
            if !shape.lacks_meta {
                labels = labels::meta(record, container, endpoint.name, port);
                let copied = self.meta.iter().chain(&tags);
                labels.extend(copied.map(|(name, it)| (name.clone(), it.clone())));
            }
            labels.extend(shape.labels(record, container));
            labels.extend(endpoint.target_labels());
            let address = SocketAddr::new(address, port.dial.get());
            let group = TargetGroup { targets: [address.to_string()], labels };
            targets.push(Scraped { endpoint, container, address, group });
        }
        if targets.len() > 1 {
            tell_apart(&mut targets);
        }
        Ok(targets)
    }
}

/// Gives the label `endpoint` to targets that would otherwise write to the same series.
fn tell_apart(targets: &mut [Scraped]) {
    let mut alike = HashMap::<_, Vec<usize>>::new();
    for (index, target) in targets.iter().enumerate() {
        alike.entry(target.identity()).or_default().push(index);
    }
    let clashing: Vec<_> = alike.into_values().filter(|it| it.len() > 1).flatten().collect();
    for index in clashing {
        let Scraped { endpoint, group, .. } = &mut targets[index];
        group.labels.extend(endpoint.name.map(|name| (ENDPOINT_LABEL.into(), name.to_owned())));
    }
}

fn no_address(record: &TaskRecord) -> Problem {
    let message = format!(
        "The task has no address in the network mode {}: {}.",
        record.network_mode,
        record.address_advice()
    );
    Problem::new(Reason::NoAddress, message)
}

fn check_size(endpoints: usize, bytes_each: usize) -> Result<(), Problem> {
    if endpoints * bytes_each <= MAX_BYTES_PER_CONTAINER {
        return Ok(());
    }
    let message = format!(
        "Each of its {endpoints} endpoints repeats its labels, and together they pass {} KiB, so it \
         has no target: declare fewer endpoints, or shorten the labels.",
        MAX_BYTES_PER_CONTAINER / 1024
    );
    Err(Problem::new(Reason::TooManyEndpoints, message))
}
