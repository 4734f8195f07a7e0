//! How one container of a revision is scraped, and the targets that this gives in each task.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::net::SocketAddr;

use model::{Container, Problem, Reason, ResolvedPort, TaskRecord, Warning};

use super::conventions;
use super::endpoint::{Endpoint, Target};
use super::labels::{self, TargetLabels};
use super::members::{Members, close, write_member};
use super::shape::{Meta, Shape};
use crate::filter::Replicas;
use crate::notices::Notices;

/// Endpoints are limited, because each one gets a copy of the container's common labels.
const MAX_ENDPOINTS: usize = 128;

const ENDPOINT_LABEL: &str = "endpoint";

/// One endpoint in one task.
pub(super) struct Scraped<'a> {
    pub record: &'a TaskRecord,
    container: &'a Container,
    endpoint: &'a Endpoint<'a>,
    port: ResolvedPort<'a>,
    address: SocketAddr,
    /// The meta labels of its revision and of its task's tags. `None` with `meta=none`.
    meta: Option<[&'a Members; 2]>,
    /// The labels from `labels=`, the user's own labels, and the scrape's settings.
    labels: BTreeMap<&'a str, Cow<'a, str>>,
}

impl Scraped<'_> {
    /// Appends its target group and a comma.
    pub fn write(&self, json: &mut Vec<u8>) {
        write!(json, r#"{{"targets":["{}"],"labels":{{"#, self.address)
            .expect("writing to a Vec cannot fail");
        if let Some([of_revision, of_tags]) = self.meta {
            json.extend_from_slice(of_revision.as_bytes());
            json.extend_from_slice(of_tags.as_bytes());
            labels::write_of_target(
                json,
                self.record,
                self.container,
                self.endpoint.name,
                self.port,
            );
        }
        for (name, value) in &self.labels {
            write_member(json, name, value);
        }
        close(json, b'}');
        json.extend_from_slice(b"},");
    }

    /// The target in the form that reports show.
    pub fn target(&self) -> Target {
        let mut target = self.endpoint.target(self.container, self.address);
        if let Some(name) = self.labels.get(ENDPOINT_LABEL) {
            target.labels.insert(ENDPOINT_LABEL.into(), name.to_string());
        }
        target
    }

    /// What tells its series apart from another target's. Labels that start with `__` do not count,
    /// because Prometheus drops them.
    fn identity(&self) -> (SocketAddr, Vec<(&str, &str)>) {
        let kept = self.labels.iter().filter(|(name, _)| !name.starts_with("__"));
        (self.address, kept.map(|(name, value)| (*name, value.as_ref())).collect())
    }
}

/// The scrape settings that a container's labels declare.
pub(super) struct Scrape<'a> {
    shape: &'a Shape,
    /// Each with the labels that it gives its targets.
    endpoints: Vec<(Endpoint<'a>, TargetLabels)>,
    /// The meta labels that are equal in all tasks. `None` with `meta=none`.
    meta: Option<Members>,
    problems: Vec<Problem>,
    warnings: Vec<Warning>,
}

impl<'a> Scrape<'a> {
    /// For the container at `index` in the revision of `record`.
    pub fn of(record: &'a TaskRecord, index: usize, shape: &'a Shape, meta: Meta) -> Self {
        let container = &record.containers[index];
        let mut problems = Vec::new();
        let mut warnings = Vec::new();
        let mut declared = conventions::declared(&container.labels, &mut problems, &mut warnings);
        if declared.len() > MAX_ENDPOINTS {
            problems.push(too_many_endpoints(declared.len()));
            declared.clear();
        }
        let mut endpoints = Vec::new();
        for declared in declared {
            match Endpoint::check(declared, &mut problems, &mut warnings) {
                Ok(Some(endpoint)) => {
                    let labels = endpoint.target_labels().collect();
                    endpoints.push((endpoint, labels));
                }
                Ok(None) => {}
                Err(problem) => problems.push(problem),
            }
        }
        let mut members = None;
        if meta != Meta::None && !endpoints.is_empty() {
            let members = members.insert(labels::of_revision(record, container));
            if meta == Meta::All {
                members.add_all(&labels::of_container(container, &mut problems));
            }
        }
        Self { shape, endpoints, meta: members, problems, warnings }
    }

    /// Reports what is wrong with the labels, for the tasks in which the container is live.
    pub fn report(&self, replicas: &Replicas, index: usize, notices: &mut Notices) {
        if self.problems.is_empty() && self.warnings.is_empty() {
            return;
        }
        let record = replicas.first();
        let container = &record.containers[index];
        let tasks = replicas.live(index).map(|(task, _)| task).collect();
        notices.problems.add_all(&self.problems, record, container, &tasks);
        notices.warnings.add_all(&self.warnings, record, container, &tasks);
    }

    /// Passes each target of one task to `take`, until that returns false. Returns whether it took
    /// them all. Problems with the task's address, ports and tags go into `problems`.
    pub fn for_each_target(
        &self,
        record: &TaskRecord,
        container: &Container,
        problems: &mut Vec<Problem>,
        take: impl FnMut(&Scraped) -> bool,
    ) -> bool {
        if self.endpoints.is_empty() {
            return true;
        }
        let Some(ip) = record.address() else {
            problems.push(no_address(record));
            return true;
        };
        let tags = self.meta.is_some().then(|| labels::of_tags(record, problems));
        let meta = self.meta.as_ref().zip(tags.as_ref()).map(<[_; 2]>::from);

        let mut targets = Vec::with_capacity(self.endpoints.len());
        for (endpoint, own_labels) in &self.endpoints {
            let port = match endpoint.port(record, container) {
                Ok(port) => port,
                Err(problem) => {
                    problems.push(problem);
                    continue;
                }
            };
            if record.publication(container, port.container_port).is_some_and(|it| it.tls) {
                problems.extend(endpoint.behind_tls(port));
            }
            let mut labels = BTreeMap::new();
            labels.extend(self.shape.labels(record, container));
            labels.extend(own_labels.iter().map(|(name, value)| (name.as_ref(), value.into())));
            let address = SocketAddr::new(ip, port.dial.get());
            targets.push(Scraped { record, container, endpoint, port, address, meta, labels });
        }
        if targets.len() > 1 {
            tell_apart(&mut targets);
        }
        targets.iter().all(take)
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
        let target = &mut targets[index];
        if let Some(name) = target.endpoint.name {
            target.labels.insert(ENDPOINT_LABEL, name.into());
        }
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

fn too_many_endpoints(count: usize) -> Problem {
    let message = format!(
        "It declares {count} endpoints, so it has no target: declare at most {MAX_ENDPOINTS}."
    );
    Problem::new(Reason::TooManyEndpoints, message)
}
