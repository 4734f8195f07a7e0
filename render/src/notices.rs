//! Problems and warnings, each held once however many tasks have it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::{Container, Notice, Reason, TaskId, TaskRecord, WarningReason};
use serde::Serialize;

/// What a task's id adds to an entry in JSON, at most.
const ID_BYTES: usize = 66;

/// Problems and warnings.
#[derive(Clone, Debug, Default)]
pub struct Notices {
    /// What is left out.
    pub problems: Grouped<Reason>,
    /// What is served, and is probably a mistake.
    pub warnings: Grouped<WarningReason>,
}

impl Notices {
    pub(crate) fn merge(&mut self, other: &Self) {
        self.problems.merge(&other.problems);
        self.warnings.merge(&other.warnings);
    }

    /// Keeps the notices of services whose names pass `is_kept`, and those that have no service.
    pub(crate) fn retain_services(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.problems.0.retain(|notice, _| notice.service.as_deref().is_none_or(&is_kept));
        self.warnings.0.retain(|notice, _| notice.service.as_deref().is_none_or(&is_kept));
    }

    /// Renames each notice's cluster to what `name_of` returns for its task.
    pub(crate) fn rename_clusters<'a>(&mut self, name_of: impl Fn(&TaskId) -> Option<&'a str>) {
        self.problems.rename_clusters(&name_of);
        self.warnings.rename_clusters(&name_of);
    }
}

/// The tasks that have a notice. A revision's notices share one list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tasks(Arc<[Option<TaskId>]>);

impl<'a> FromIterator<&'a TaskRecord> for Tasks {
    fn from_iter<I: IntoIterator<Item = &'a TaskRecord>>(records: I) -> Self {
        Self(records.into_iter().map(|record| Some(record.id.clone())).collect())
    }
}

/// Notices without their tasks, and the tasks that have each.
#[derive(Clone, Debug)]
pub struct Grouped<R>(BTreeMap<Notice<R>, BTreeSet<Tasks>>);

impl<R> Default for Grouped<R> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<R: Copy + Ord> Extend<Notice<R>> for Grouped<R> {
    fn extend<I: IntoIterator<Item = Notice<R>>>(&mut self, notices: I) {
        for notice in notices {
            let tasks = Tasks([notice.task.clone()].into());
            self.add(notice, &tasks);
        }
    }
}

impl<R: Copy + Ord> Grouped<R> {
    pub(crate) fn add(&mut self, notice: Notice<R>, tasks: &Tasks) {
        if !tasks.0.is_empty() {
            self.0.entry(Notice { task: None, ..notice }).or_default().insert(tasks.clone());
        }
    }

    /// Adds the `notices` about a container's labels, for each of `tasks`.
    pub(crate) fn add_all(
        &mut self,
        notices: &[Notice<R>],
        record: &TaskRecord,
        container: &Container,
        tasks: &Tasks,
    ) {
        notices.iter().for_each(|it| self.add(it.clone().of_container(record, container), tasks));
    }

    fn merge(&mut self, other: &Self) {
        for (notice, lists) in &other.0 {
            self.0.entry(notice.clone()).or_default().extend(lists.iter().cloned());
        }
    }

    fn rename_clusters<'a>(&mut self, name_of: impl Fn(&TaskId) -> Option<&'a str>) {
        for (notice, lists) in std::mem::take(&mut self.0) {
            for tasks in &lists {
                let name = tasks.0.iter().flatten().next().and_then(&name_of);
                let cluster = name.or(notice.cluster.as_deref()).map(str::to_owned);
                self.add(Notice { cluster, ..notice.clone() }, tasks);
            }
        }
    }

    /// Each notice once, without a task.
    pub fn distinct(&self) -> impl Iterator<Item = &Notice<R>> {
        self.0.keys()
    }

    /// Each notice once, with the first task that has it.
    pub fn examples(&self) -> impl Iterator<Item = Notice<R>> {
        self.0.iter().filter_map(|(notice, lists)| Some(entry(notice, ids(lists).next()?)))
    }

    /// The notices that one task has.
    pub fn of_task(&self, task: &TaskId) -> impl Iterator<Item = &Notice<R>> {
        let has_it = move |lists| ids(lists).any(|id| id.as_ref() == Some(task));
        self.0.iter().filter(move |(_, lists)| has_it(lists)).map(|(notice, _)| notice)
    }

    /// How many entries [`Self::expand`] would have whose reason passes `counts`.
    pub fn count(&self, counts: impl Fn(R) -> bool) -> usize {
        let counted = self.0.iter().filter(|(notice, _)| counts(notice.reason));
        counted.flat_map(|(_, lists)| lists).map(|tasks| tasks.0.len()).sum()
    }
}

impl<R: Copy + Ord + Serialize> Grouped<R> {
    /// An entry for each notice and task, by cluster, service and task.
    pub fn expand(&self) -> Vec<Notice<R>> {
        self.expand_within(usize::MAX)
    }

    /// As much of [`Self::expand`] as fits in `bytes` of JSON. Every notice gets its first entry
    /// before any gets its second, and the owners take turns, so that no owner crowds out another.
    pub fn expand_within(&self, mut bytes: usize) -> Vec<Notice<R>> {
        let mut turns = BTreeMap::new();
        let queue = self.0.iter().map(|(notice, lists)| {
            let turn = turns.entry((&notice.cluster, &notice.service)).or_insert(0_usize);
            *turn += 1;
            let size = serde_json::to_vec(notice).map_or(0, |json| json.len()) + ID_BYTES;
            (*turn, size, notice, ids(lists))
        });
        let mut queue = Vec::from_iter(queue);
        let mut entries = Vec::new();
        queue.sort_by_key(|(turn, ..)| *turn);
        while !queue.is_empty() {
            queue.retain_mut(|(_, size, notice, ids)| {
                let Some(id) = ids.next().filter(|_| *size <= bytes) else { return false };
                bytes -= *size;
                entries.push(entry(notice, id));
                true
            });
        }
        entries.sort();
        entries
    }
}

fn ids(lists: &BTreeSet<Tasks>) -> impl Iterator<Item = &Option<TaskId>> {
    lists.iter().flat_map(|tasks| tasks.0.iter())
}

fn entry<R: Copy>(notice: &Notice<R>, task: &Option<TaskId>) -> Notice<R> {
    Notice { task: task.clone(), ..notice.clone() }
}
