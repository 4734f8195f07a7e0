//! All that Cloud Map holds, decoded: each task once.

use std::borrow::Borrow;
use std::sync::Arc;

use crate::decoded::{Content, Decoded};
use crate::placement::Site;
use crate::record::{Health, TaskRecord};
use crate::{Coverage, Entry, Error, Layout, Problem, Settings, SweepSummary};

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

/// A snapshot, with what it is known to lack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contents {
    /// The records.
    pub snapshot: Arc<Snapshot>,
    /// What the sweeps of our own layout have yet to cover.
    pub coverage: Coverage,
}

impl Snapshot {
    /// Decodes `entries`.
    pub fn decode(entries: &[Entry], settings: &Settings) -> Result<Self, Error> {
        Ok(Self::of(entries.iter().map(Decoded::of).collect(), settings)?.0)
    }

    /// Borrows each record.
    pub fn tasks(&self) -> impl Iterator<Item = &TaskRecord> {
        self.records.iter().map(Arc::as_ref)
    }

    pub(crate) fn of(
        mut instances: Vec<impl Borrow<Decoded>>,
        settings: &Settings,
    ) -> Result<(Self, Coverage), Error> {
        // Cloud Map's order is random.
        instances.sort_unstable_by(|a, b| {
            let (a, b) = (a.borrow(), b.borrow());
            (&a.id, &a.site).cmp(&(&b.id, &b.site))
        });
        let (mut snapshot, mut coverage) = (Self::default(), Coverage::default());
        for Decoded { id, site, content } in instances.iter().map(Borrow::borrow) {
            snapshot.catalog_instances += u32::from(matches!(site, Site::Shard(_)));
            match content {
                Content::Marker(marker) if marker.0.layout == Layout::of(settings) => {
                    snapshot.sweep.clone_from(&marker.0.sweep);
                    coverage.clone_from(&marker.1);
                    snapshot.problems.extend_from_slice(&coverage.obstacles);
                }
                Content::Record(record) if settings.watches(&record.cluster) => {
                    snapshot.add(record.clone());
                }
                Content::Corrupt(problem) => snapshot.problems.push(Problem::clone(problem)),
                Content::NewerFormat(cause) => {
                    return Err(Error::NewerFormat { instance: id.clone(), cause: cause.clone() });
                }
                Content::Marker(_) | Content::Record(_) | Content::Nothing => {}
            }
        }
        Ok((snapshot, coverage))
    }

    /// A task has an instance in each service that lists it, and they are not written together.
    fn add(&mut self, record: Arc<TaskRecord>) {
        let rank = |it: &TaskRecord| {
            let reported = it.containers.iter().filter(|it| it.health != Health::Unknown).count();
            (std::cmp::Reverse(it.left_out.labels.len()), it.version, reported, it.tags.len())
        };
        match self.records.last_mut() {
            Some(other) if other.id == record.id => {
                if rank(&record) > rank(other) {
                    *other = record;
                }
            }
            _ => self.records.push(record),
        }
    }
}
