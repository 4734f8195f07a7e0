//! The URL parameters that choose tasks and containers, before anything is merged.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use model::{ClusterArn, Container, Owner, Problem, RecordRef, TaskRecord, Warning, WarningReason};

use crate::notices::Tasks;
use crate::shares::{self, Shares};

/// Repeats of one parameter are alternatives; different parameters must all hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// `cluster`: names or ARNs.
    pub clusters: Vec<String>,
    /// `service`: ECS service names.
    pub services: Vec<String>,
    /// `namespace`: Cloud Map namespaces where ECS publishes the task.
    pub namespaces: Vec<String>,
    /// `label=key=value`: the container's own labels.
    pub labels: Vec<(String, String)>,
}

/// What passes a filter, by revision, so that labels are read once for all of its tasks.
pub struct Selection<'a> {
    /// By owner, family and revision.
    pub(crate) revisions: Vec<Replicas<'a>>,
    /// The clusters that the URL names without doubt: by ARN, or by a name that only one has.
    pub(crate) named_clusters: BTreeSet<&'a ClusterArn>,
    pub(crate) shares: BTreeMap<Owner, Shares<'a>>,
}

/// The tasks of one owner, revision and deployment that have equal labels.
pub(crate) struct Replicas<'a> {
    /// The record to take labels from. Those of `tasks` may have none.
    pub labelled: &'a TaskRecord,
    /// The indexes of the containers that pass.
    pub containers: Vec<usize>,
    /// Never empty.
    pub tasks: Vec<&'a TaskRecord>,
    ids: OnceCell<Tasks>,
}

impl<'a> Selection<'a> {
    /// Each owner's revisions.
    pub(crate) fn by_owner(&self) -> impl Iterator<Item = &[Replicas<'a>]> {
        let owner = |it: &Replicas<'a>| (&it.labelled.cluster, &it.labelled.group);
        self.revisions.chunk_by(move |a, b| owner(a) == owner(b))
    }
}

impl<'a> Replicas<'a> {
    pub fn deployment(&self) -> Option<&'a str> {
        self.tasks[0].deployment_id()
    }

    pub fn ids(&self) -> &Tasks {
        self.ids.get_or_init(|| self.tasks.iter().copied().collect())
    }

    /// The tasks in which the container at `index` is live, each with that container.
    pub fn live(&self, index: usize) -> impl Iterator<Item = (&'a TaskRecord, &'a Container)> {
        let all = self.tasks.iter().map(move |task| (*task, &task.containers[index]));
        all.filter(|(task, container)| task.is_live(container))
    }
}

impl Filter {
    /// Applies the filter.
    pub fn apply<'a>(
        &self,
        records: impl IntoIterator<Item = impl Into<RecordRef<'a>>>,
    ) -> Selection<'a> {
        // Records that share their labels need no comparing.
        let (mut sharing, mut clusters) =
            (HashMap::<_, (_, Vec<&TaskRecord>)>::default(), BTreeSet::new());
        let records: Vec<RecordRef> = records.into_iter().map(Into::into).collect();
        for &RecordRef { task, labelled, .. } in &records {
            clusters.extend((!self.clusters.is_empty()).then_some(&task.cluster));
            if self.keeps_task(task) {
                let key = (std::ptr::from_ref(labelled), task.started_by.as_deref());
                sharing.entry(key).or_insert((labelled, Vec::new())).1.push(task);
            }
        }
        let mut revisions = BTreeMap::<_, (_, Vec<_>)>::new();
        for (labelled, mut tasks) in sharing.into_values() {
            let key = (labelled.label_key(), tasks[0].deployment_id());
            revisions
                .entry(key)
                .and_modify(|it| it.1.append(&mut tasks))
                .or_insert((labelled, tasks));
        }
        let revisions = revisions.into_values().filter_map(|(labelled, mut tasks)| {
            tasks.sort_by_key(|task| &task.id);
            let passes = |index: &usize| self.keeps_container(&labelled.containers[*index]);
            let containers: Vec<_> = (0..labelled.containers.len()).filter(passes).collect();
            let is_kept = self.labels.is_empty() || !containers.is_empty();
            is_kept.then(|| Replicas { labelled, containers, tasks, ids: OnceCell::new() })
        });
        let named_clusters = self.clusters.iter().filter_map(|name| {
            let mut matches = clusters.iter().filter(|cluster| cluster.is(name));
            matches.next().filter(|_| matches.next().is_none()).copied()
        });
        Selection {
            revisions: revisions.collect(),
            named_clusters: named_clusters.collect(),
            shares: shares::latest(&records),
        }
    }

    /// A warning for each value that matches none of `records`, or names two clusters.
    pub(crate) fn unmatched<'a>(
        &self,
        records: impl Iterator<Item = RecordRef<'a>> + Clone,
    ) -> Vec<Warning> {
        const NOTHING: &str =
            "matches no task with a record: correct it, unless it has yet to start";
        let none =
            |holds: &dyn Fn(RecordRef) -> bool| (!records.clone().any(holds)).then_some(NOTHING);
        let clusters = self.clusters.iter().map(|name| {
            let all = records.clone().map(|it| &it.task.cluster);
            let doubt = match BTreeSet::from_iter(all.filter(|it| it.is(name))).len() {
                0 => Some(NOTHING),
                1 => None,
                _ => Some("names clusters of several accounts, which do not merge: use ARNs"),
            };
            (format!("cluster={name}"), doubt)
        });
        let services = self
            .services
            .iter()
            .map(|name| (format!("service={name}"), none(&|it| it.task.service() == Some(name))));
        let namespaces = self
            .namespaces
            .iter()
            .map(|name| (format!("namespace={name}"), none(&|it| is_published_in(it.task, name))));
        let labels = self.labels.iter().map(|(key, value)| {
            let has_it = |it: &Container| it.labels.get(key) == Some(value);
            (format!("label={key}={value}"), none(&|it| it.labelled.containers.iter().any(has_it)))
        });
        let all = clusters.chain(services).chain(namespaces).chain(labels);
        let warnings = all.filter_map(|(parameter, doubt)| {
            let message = format!("The URL's {parameter:?} {}.", doubt?);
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

    /// Whether the task passes `cluster`, `service` and `namespace`.
    pub fn keeps_task(&self, record: &TaskRecord) -> bool {
        any(&self.clusters, |cluster| record.cluster.is(cluster))
            && any(&self.services, |service| record.service() == Some(service))
            && any(&self.namespaces, |namespace| is_published_in(record, namespace))
    }

    /// Whether the task passes, and, if there is a `label` filter, one of its containers too.
    pub fn keeps_record(&self, record: &TaskRecord) -> bool {
        self.keeps(record.into())
    }

    /// The same, for a record that shares its labels.
    pub fn keeps(&self, RecordRef { task, labelled, .. }: RecordRef) -> bool {
        self.keeps_task(task)
            && (self.labels.is_empty()
                || labelled.containers.iter().any(|container| self.keeps_container(container)))
    }

    /// Whether a task that has no readable record may pass, as far as its problem tells.
    pub fn may_keep(&self, problem: &Problem) -> bool {
        let may_be = |wanted: &[String], name: &Option<String>| {
            // Either may be an ARN.
            let names = |arn: &str, name: &str| arn == name || arn.rsplit('/').next() == Some(name);
            name.as_deref().is_none_or(|name| any(wanted, |it| names(it, name) || names(name, it)))
        };
        may_be(&self.clusters, &problem.cluster) && may_be(&self.services, &problem.service)
    }

    fn keeps_container(&self, container: &Container) -> bool {
        any(&self.labels, |(key, value)| container.labels.get(key) == Some(value))
    }
}

fn is_published_in(record: &TaskRecord, namespace: &str) -> bool {
    record.registrations.iter().any(|it| it.namespace == namespace)
}

fn any<T>(alternatives: &[T], holds: impl Fn(&T) -> bool) -> bool {
    alternatives.is_empty() || alternatives.iter().any(holds)
}
