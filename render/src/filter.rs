//! The URL parameters that choose tasks and containers, before anything is merged.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use model::{
    ClusterArn, Container, Owner, Presence, Problem, Records, TaskRecord, Warning, WarningReason,
};

use crate::notices::Tasks;
use crate::places::Places;
use crate::prometheus::Shard;
use crate::secrets;
use crate::weights::{self, Weights};

/// A task must pass every parameter. If a parameter is repeated, any one of its values will do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// `cluster`: names or ARNs.
    pub clusters: Vec<String>,
    /// `cluster=*`: other clusters pass too.
    pub keeps_any_cluster: bool,
    /// The accounts and the Regions of the clusters.
    pub places: Places,
    /// `service`: ECS service names.
    pub services: Vec<String>,
    /// `namespace`: Cloud Map namespaces where ECS publishes the task.
    pub namespaces: Vec<String>,
    /// `label=key=value`: the container's own labels.
    pub labels: Vec<(String, String)>,
    /// `shard=i/n`: one part of the tasks.
    pub shard: Shard,
}

/// What passes a filter. It is grouped by revision, so that a revision's labels are read only once.
pub struct Selection<'a> {
    /// Sorted by owner, family and revision.
    pub(crate) revisions: Vec<Replicas<'a>>,
    /// The clusters that the URL names unambiguously: by ARN, or by a name that only one has.
    pub(crate) named_clusters: BTreeSet<&'a ClusterArn>,
    pub(crate) weights: BTreeMap<&'a Owner, Weights<'a>>,
}

/// The tasks of one owner, revision and deployment that have equal labels.
pub(crate) struct Replicas<'a> {
    /// The indexes of the containers that pass.
    pub containers: Vec<usize>,
    /// Never empty.
    pub tasks: Vec<&'a Arc<TaskRecord>>,
    /// Whether `tasks` are real tasks, or one placeholder record for a service that has none.
    pub presence: Presence,
    ids: OnceCell<Tasks>,
}

impl<'a> Selection<'a> {
    /// Each owner's revisions.
    pub(crate) fn by_owner(&self) -> impl Iterator<Item = &[Replicas<'a>]> {
        let owner = |it: &Replicas<'a>| (&it.first().cluster, &it.first().group);
        self.revisions.chunk_by(move |a, b| owner(a) == owner(b))
    }
}

impl<'a> Replicas<'a> {
    /// One of the tasks, for what they all have in common: owner, revision and labels.
    pub fn first(&self) -> &'a TaskRecord {
        self.tasks[0]
    }

    pub fn deployment(&self) -> Option<&'a str> {
        self.first().deployment_id()
    }

    pub fn records(&self) -> impl Iterator<Item = &'a TaskRecord> {
        self.tasks.iter().map(|&task| task.as_ref())
    }

    pub fn ids(&self) -> &Tasks {
        self.ids.get_or_init(|| self.records().collect())
    }

    /// The tasks in which the container at `index` is live, each with that container.
    pub fn live(&self, index: usize) -> impl Iterator<Item = (&'a TaskRecord, &'a Container)> {
        let all = self.records().map(move |task| (task, &task.containers[index]));
        all.filter(|(task, container)| task.is_live(container))
    }
}

impl Filter {
    /// Applies the filter.
    pub fn apply<'a>(&self, records: &'a Records) -> Selection<'a> {
        let mut revisions = Vec::new();
        let recorded = group_replicas(records.tasks.iter().filter(|task| self.keeps(task)));
        let recorded = recorded.map(|tasks| (tasks, Presence::Recorded));
        let absent = records.iter_absent().filter(|(last, _)| self.keeps(last));
        let absent = absent.map(|(last, presence)| (vec![last], presence));
        for (mut tasks, presence) in recorded.chain(absent) {
            tasks.sort_by_key(|task| &task.id);
            let all = tasks[0].containers.iter().enumerate();
            let containers = all.filter(|(_, it)| self.keeps_container(it)).map(|(at, _)| at);
            let containers = containers.collect();
            revisions.push(Replicas { containers, tasks, presence, ids: OnceCell::new() });
        }
        revisions.sort_by_cached_key(|it| (revision_of(it.first()), &it.first().id));

        let mut clusters = BTreeSet::new();
        if !self.clusters.is_empty() {
            clusters.extend(records.iter().map(|task| &task.cluster));
            clusters.extend(records.absent.keys().map(|service| &service.cluster));
        }
        let named_clusters = self.clusters.iter().filter_map(|name| {
            let mut matches = clusters.iter().filter(|cluster| cluster.is(name));
            matches.next().filter(|_| matches.next().is_none()).copied()
        });
        let named_clusters = named_clusters.collect();
        Selection { revisions, named_clusters, weights: weights::of(records) }
    }

    /// A warning for each value that matches none of `records`, or names two clusters.
    pub(crate) fn unmatched(&self, records: &Records) -> Vec<Warning> {
        const NOTHING: &str =
            "matches no task with a record: correct it, unless it has yet to start";
        let none =
            |holds: &dyn Fn(&TaskRecord) -> bool| (!records.iter().any(holds)).then_some(NOTHING);
        let clusters = self.clusters.iter().map(|name| {
            let all = records.iter().map(|it| &it.cluster);
            let complaint = match BTreeSet::from_iter(all.filter(|it| it.is(name))).len() {
                0 => Some(NOTHING),
                1 => None,
                _ => Some("names clusters of several accounts, which do not merge: use ARNs"),
            };
            (format!("cluster={name}"), complaint)
        });
        let services = self
            .services
            .iter()
            .map(|name| (format!("service={name}"), none(&|it| it.service() == Some(name))));
        let namespaces = self
            .namespaces
            .iter()
            .map(|name| (format!("namespace={name}"), none(&|it| is_published_in(it, name))));
        let labels = self.labels.iter().map(|(key, value)| {
            let has_it = |it: &Container| it.labels.get(key) == Some(value);
            let shown = if secrets::reader_of(key).is_some() { "..." } else { value };
            (format!("label={key}={shown}"), none(&|it| it.containers.iter().any(has_it)))
        });
        let all = clusters.chain(services).chain(namespaces).chain(labels);
        let warnings = all.filter_map(|(parameter, complaint)| {
            let message = format!("The parameter {parameter:?} {}.", complaint?);
            Some(Warning::new(WarningReason::UnmatchedParameter, message))
        });
        warnings.collect()
    }

    /// The containers that pass, with their tasks, in the order of `records`.
    pub fn select<'a>(
        &self,
        records: impl IntoIterator<Item = &'a TaskRecord>,
    ) -> impl Iterator<Item = (&'a TaskRecord, &'a Container)> {
        records
            .into_iter()
            .filter(|record| self.keeps_task(record))
            .flat_map(|record| record.containers.iter().map(move |container| (record, container)))
            .filter(|(_, container)| self.keeps_container(container))
    }

    /// Whether the tasks of `cluster` may pass.
    pub fn keeps_cluster(&self, cluster: &ClusterArn) -> bool {
        (self.keeps_any_cluster || any(&self.clusters, |name| cluster.is(name)))
            && self.places.keeps_account(cluster.account())
            && self.places.keeps_region(cluster.region())
    }

    /// Whether the task passes `cluster`, `service`, `namespace` and `shard`.
    pub fn keeps_task(&self, record: &TaskRecord) -> bool {
        self.keeps_cluster(&record.cluster)
            && any(&self.services, |service| record.service() == Some(service))
            && any(&self.namespaces, |namespace| is_published_in(record, namespace))
            && self.shard.holds(&record.id)
    }

    /// Whether the task passes, and, if there is a `label` filter, one of its containers too.
    pub fn keeps(&self, record: &TaskRecord) -> bool {
        self.keeps_task(record)
            && (self.labels.is_empty()
                || record.containers.iter().any(|container| self.keeps_container(container)))
    }

    /// Whether a task that has no readable record may pass, judging by the names in its problem.
    pub fn may_keep(&self, problem: &Problem) -> bool {
        let may_be = |wanted: &[String], name: &Option<String>| {
            // Either may be an ARN.
            let names = |arn: &str, name: &str| arn == name || arn.rsplit('/').next() == Some(name);
            name.as_deref().is_none_or(|name| any(wanted, |it| names(it, name) || names(name, it)))
        };
        (self.keeps_any_cluster || may_be(&self.clusters, &problem.cluster))
            && may_be(&self.services, &problem.service)
    }

    fn keeps_container(&self, container: &Container) -> bool {
        any(&self.labels, |(key, value)| container.labels.get(key) == Some(value))
    }
}

/// A task's owner, revision and deployment.
fn revision_of(task: &TaskRecord) -> (&ClusterArn, &str, &str, u32, Option<&str>) {
    (&task.cluster, &task.group, &task.family, task.revision, task.deployment_id())
}

/// Groups the tasks of each revision that have equal labels. Labels can differ within a revision
/// while its records are being rewritten under a new allow-list.
fn group_replicas<'a>(
    tasks: impl Iterator<Item = &'a Arc<TaskRecord>>,
) -> impl Iterator<Item = Vec<&'a Arc<TaskRecord>>> {
    let mut revisions = HashMap::<_, Vec<Vec<&Arc<TaskRecord>>>>::default();
    for task in tasks {
        let groups = revisions.entry(revision_of(task)).or_default();
        match groups.iter_mut().find(|group| have_equal_labels(group[0], task)) {
            Some(group) => group.push(task),
            None => groups.push(vec![task]),
        }
    }
    revisions.into_values().flatten()
}

/// This is usually fast, because labels that share an allocation are equal without a comparison.
fn have_equal_labels(a: &TaskRecord, b: &TaskRecord) -> bool {
    let mut pairs = a.containers.iter().zip(&b.containers);
    a.containers.len() == b.containers.len()
        && a.left_out.labels == b.left_out.labels
        && pairs.all(|(a, b)| a.name == b.name && a.labels == b.labels)
}

fn is_published_in(record: &TaskRecord, namespace: &str) -> bool {
    record.registrations.iter().any(|it| it.namespace == namespace)
}

fn any<T>(alternatives: &[T], holds: impl Fn(&T) -> bool) -> bool {
    alternatives.is_empty() || alternatives.iter().any(holds)
}
