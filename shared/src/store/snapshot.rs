//! All that Cloud Map holds, decoded: each task once.

use std::cmp::Reverse;
use std::sync::Arc;

use model::{ClusterArn, Health, Home, Problem, Reason, Records, TaskRecord};

use super::decode_cache::{Content, DecodedInstance};
use super::error::Error;
use super::marker::{Coverage, Layout, Marker, SweepSummary};

/// One complete read of a catalog.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The records of the watched clusters, by task id.
    pub records: Records,
    /// The instances that could not be read, and what keeps sweeps from finishing.
    pub problems: Vec<Problem>,
    /// The marker, if it is of the reader's own layout.
    pub marker: Option<Marker>,
    /// How many instances were read from the stack's own namespace.
    pub catalog_instances: u32,
    /// The account and Region of the catalog.
    pub home: Home,
}

impl Snapshot {
    /// The last sweep that finished. Without one, the records may be only a part of the fleet.
    pub fn sweep(&self) -> Option<&SweepSummary> {
        self.marker.as_ref()?.sweep.as_ref()
    }

    /// What the sweeps have yet to cover.
    pub fn coverage(&self) -> Option<&Coverage> {
        self.marker.as_ref().map(|marker| &marker.coverage)
    }

    /// Why tasks have no record: the last sweep's failures, and then the other problems.
    pub fn unrecorded(&self) -> impl Iterator<Item = &Problem> {
        let failures = self.sweep().into_iter().flat_map(|sweep| &sweep.failures);
        failures.chain(&self.problems)
    }

    /// Replaces each record of another account or Region with a problem. The problem names no
    /// owner, because the owner that the record claims did not write it.
    #[must_use]
    pub fn confined(mut self) -> Self {
        self.records.traffic.retain(|service, _| self.home.holds(&service.cluster));
        self.records.absent.retain(|service, _| self.home.holds(&service.cluster));
        for record in self.records.tasks.extract_if(.., |it| !self.home.holds(&it.cluster)) {
            let TaskRecord { id, cluster, .. } = &*record;
            let message = format!(
                "A record of {cluster} is left out, because a catalog supplies only its own \
                 account and Region: deregister the instance, and list that account's own stack in \
                 Sources."
            );
            let problem = Problem::new(Reason::ForeignRecord, message);
            self.problems.push(Problem { task: Some(id.clone()), ..problem });
        }
        self
    }

    pub(crate) fn of(
        mut instances: Vec<Arc<DecodedInstance>>,
        layout: &Layout,
        watches: impl Fn(&ClusterArn) -> bool,
    ) -> Result<Self, Error> {
        // Cloud Map's order is random.
        instances.sort_unstable_by(|a, b| {
            (&a.id, &a.cloud_map_service).cmp(&(&b.id, &b.cloud_map_service))
        });
        let mut snapshot = Self::default();
        for DecodedInstance { id, cloud_map_service, content } in instances.iter().map(Arc::as_ref)
        {
            snapshot.catalog_instances += u32::from(cloud_map_service.is_own());
            match content {
                Content::Marker(marker) if marker.layout == *layout => {
                    snapshot.problems.extend_from_slice(&marker.coverage.obstacles);
                    snapshot.marker = Some(Marker::clone(marker));
                }
                Content::Record(record, traffic) if watches(&record.cluster) => {
                    if let Some(traffic) = traffic {
                        snapshot.records.add_traffic(record.owner(), traffic);
                    }
                    snapshot.add(record.clone());
                }
                Content::Service(service) if watches(&service.owner.cluster) => {
                    if let Some(traffic) = &service.traffic {
                        snapshot.records.add_traffic(service.owner.clone(), traffic);
                    }
                    if let Some(last_task) = &service.last_task {
                        snapshot.records.absent.insert(service.owner.clone(), last_task.clone());
                    }
                }
                Content::Corrupt(problem) => snapshot.problems.push(Problem::clone(problem)),
                Content::NewerFormat(cause) => {
                    return Err(Error::NewerFormat { instance: id.clone(), cause: cause.clone() });
                }
                Content::Marker(_)
                | Content::Record(..)
                | Content::Service(_)
                | Content::Nothing => {}
            }
        }
        snapshot.records.complete();
        Ok(snapshot)
    }

    /// Adds a task's record. A task can have instances in several Cloud Map services, which are not
    /// written together. The most complete of its records is kept.
    fn add(&mut self, record: Arc<TaskRecord>) {
        let rank = |it: &TaskRecord| {
            let reported = it.containers.iter().filter(|it| it.health != Health::Unknown).count();
            (Reverse(it.left_out.labels.len()), it.version, reported, it.tags.len())
        };
        match self.records.tasks.last_mut() {
            Some(other) if other.id == record.id => {
                if rank(&record) > rank(other) {
                    *other = record;
                }
            }
            _ => self.records.tasks.push(record),
        }
    }
}
