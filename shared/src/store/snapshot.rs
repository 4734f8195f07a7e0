//! All that Cloud Map holds, decoded: each task once.

use std::borrow::Borrow;
use std::sync::Arc;

use model::{ClusterArn, Health, Home, Problem, Reason, RecordRef, SharedRecord, TaskRecord};

use super::decode_cache::{Content, DecodedInstance};
use super::error::Error;
use super::marker::{Coverage, Layout, SweepSummary};
use super::placement::Entry;
use crate::settings::Settings;

/// One whole read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The records of the watched clusters, by task id.
    pub records: Vec<Arc<TaskRecord>>,
    /// The instances that could not be read, and what keeps sweeps from finishing.
    pub problems: Vec<Problem>,
    /// The last sweep that finished under our own layout. Without one, `records` may be a part of
    /// the fleet.
    pub sweep: Option<SweepSummary>,
    /// How many instances were read from the stack's own namespace.
    pub catalog_instances: u32,
}

/// A [`Snapshot`] that holds each revision's labels once, with what it is known to lack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields without a comment are the snapshot's")]
pub struct Contents {
    pub records: Vec<SharedRecord>,
    pub problems: Vec<Problem>,
    pub sweep: Option<SweepSummary>,
    pub catalog_instances: u32,
    /// What the sweeps of our own layout have yet to cover.
    pub coverage: Coverage,
    /// The account and Region of the catalog.
    pub home: Home,
}

impl Snapshot {
    /// Decodes `entries`.
    pub fn decode(entries: &[Entry], settings: &Settings) -> Result<Self, Error> {
        let decoded =
            entries.iter().map(|entry| DecodedInstance::of(entry, |it| Arc::new(it).into()));
        Ok(Contents::of(decoded.collect(), &Layout::of(settings), |it| settings.watches(it))?
            .snapshot())
    }

    /// Borrows each record.
    pub fn tasks(&self) -> impl Iterator<Item = &TaskRecord> {
        self.records.iter().map(Arc::as_ref)
    }
}

impl From<Snapshot> for Contents {
    fn from(Snapshot { records, problems, sweep, catalog_instances }: Snapshot) -> Self {
        let records = records.into_iter().map(Into::into).collect();
        Self { records, problems, sweep, catalog_instances, ..Self::default() }
    }
}

impl Contents {
    /// Borrows each record.
    pub fn tasks(&self) -> impl Iterator<Item = RecordRef<'_>> + Clone {
        self.records.iter().map(SharedRecord::get)
    }

    /// The same, with labels in every record.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            records: self.records.iter().map(SharedRecord::whole).collect(),
            problems: self.problems.clone(),
            sweep: self.sweep.clone(),
            catalog_instances: self.catalog_instances,
        }
    }

    /// Turns each record of another account or Region into a problem, which names no owner: that
    /// owner did nothing.
    #[must_use]
    pub fn confined(mut self) -> Self {
        for record in self.records.extract_if(.., |it| !self.home.holds(&it.get().task.cluster)) {
            let TaskRecord { id, cluster, .. } = record.get().task;
            let message = format!(
                "A record of {cluster} is left out, because a catalog supplies only its own account \
                 and Region: deregister the instance, and list that account's own stack in Sources."
            );
            let problem = Problem::new(Reason::CorruptRecord, message);
            self.problems.push(Problem { task: Some(id.clone()), ..problem });
        }
        self
    }

    pub(crate) fn of(
        mut instances: Vec<impl Borrow<DecodedInstance>>,
        layout: &Layout,
        watches: impl Fn(&ClusterArn) -> bool,
    ) -> Result<Self, Error> {
        // Cloud Map's order is random.
        instances.sort_unstable_by(|a, b| {
            let (a, b) = (a.borrow(), b.borrow());
            (&a.id, &a.site).cmp(&(&b.id, &b.site))
        });
        let mut contents = Self::default();
        for DecodedInstance { id, site, content } in instances.iter().map(Borrow::borrow) {
            contents.catalog_instances += u32::from(site.is_own());
            match content {
                Content::Marker(marker) if marker.0.layout == *layout => {
                    contents.sweep.clone_from(&marker.0.sweep);
                    contents.coverage.clone_from(&marker.1);
                    contents.problems.extend_from_slice(&marker.1.obstacles);
                }
                Content::Record(record) if watches(&record.get().task.cluster) => {
                    contents.add(record.clone());
                }
                Content::Corrupt(problem) => contents.problems.push(Problem::clone(problem)),
                Content::NewerFormat(cause) => {
                    return Err(Error::NewerFormat { instance: id.clone(), cause: cause.clone() });
                }
                Content::Marker(_) | Content::Record(_) | Content::Nothing => {}
            }
        }
        Ok(contents)
    }

    /// A task has an instance in each service that lists it, and they are not written together.
    fn add(&mut self, record: SharedRecord) {
        let rank = |it: &TaskRecord| {
            let reported = it.containers.iter().filter(|it| it.health != Health::Unknown).count();
            (std::cmp::Reverse(it.left_out.labels.len()), it.version, reported, it.tags.len())
        };
        match self.records.last_mut() {
            Some(other) if other.get().task.id == record.get().task.id => {
                let is_better = rank(record.get().task) > rank(other.get().task);
                let (kept, dropped) =
                    if is_better { (record, other.clone()) } else { (other.clone(), record) };
                *other = kept.with_traffic(dropped.get().traffic);
            }
            _ => self.records.push(record),
        }
    }
}
