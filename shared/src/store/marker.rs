//! The marker: a reserved instance that tells readers that Cloud Map holds the whole fleet.

use std::collections::BTreeSet;

use jiff::Timestamp;
use model::codec::{self, Attributes, DecodeError, get_json, put_json};
use model::{ClusterArn, Owner, Problem, Traffic};
use serde::{Deserialize, Serialize};

use crate::settings::Settings;

const SWEEP: &str = "CLOUDMAP_SD_SWEEP";
const COVERAGE: &str = "CLOUDMAP_SD_COVERAGE";

/// The settings that decide where a record is stored. A reader with different ones would see only
/// part of the fleet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// `catalog` or `in-place`.
    pub placement: String,
    /// The shard count.
    pub shards: u16,
}

impl Layout {
    /// The layout that `settings` ask for.
    pub fn of(settings: &Settings) -> Self {
        Self { placement: settings.placement.to_string(), shards: settings.shards }
    }
}

/// The reserved instance in `tasks-0`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    /// The layout that the annotator writes.
    #[serde(flatten)]
    pub layout: Layout,
    /// The last sweep that finished under that layout. None while the first is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<SweepSummary>,
    /// What the sweeps have yet to cover. It is stored in an attribute of its own.
    #[serde(skip)]
    pub coverage: Coverage,
}

/// What a sweep found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SweepSummary {
    /// When it started.
    pub started_at: Timestamp,
    /// When it finished.
    pub finished_at: Timestamp,
    /// How many running tasks ECS listed.
    pub listed: u32,
    /// How many tasks have a record.
    pub recorded: u32,
    /// How many tasks and clusters it failed to record.
    pub failed: u32,
    /// The first of those failures, as many as fit.
    pub failures: Vec<Problem>,
}

/// What the sweeps have yet to cover, and why. The default covers everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Coverage {
    /// The names of the clusters that have failed in every sweep of this layout.
    pub unswept: BTreeSet<String>,
    /// Why the latest sweep did not finish, and then what it failed to record.
    pub obstacles: Vec<Problem>,
    /// The layout that this one replaces, until its first sweep has finished.
    pub previous: Option<PreviousLayout>,
    /// The label prefixes that the stack adds, for those who read it as a source.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub label_prefixes: Vec<String>,
    /// The names of the clusters that the last sweep listed or that the settings name. Empty if
    /// they are not known.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub clusters: BTreeSet<String>,
    /// Checksums of the services that had rolling deployments in the last sweep. After a change of
    /// layout, the annotator may be able to read neither the old records nor the ECS service. It
    /// then assumes that a service that is not listed here needs weights.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub rolling: BTreeSet<u32>,
    /// The weights that release 0.1.0 kept here. Nothing depends on them, and a sweep drops them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "shares")]
    pub weights: Vec<ServiceWeights>,
}

/// One service's entry in [`Coverage::weights`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceWeights {
    /// The service's cluster.
    pub cluster: ClusterArn,
    /// Its name.
    pub service: String,
    /// Its weights.
    pub traffic: Traffic,
}

impl Coverage {
    /// The checksum of `service` in [`Self::rolling`].
    pub fn checksum(service: &Owner) -> u32 {
        crc32fast::hash(service.to_string().as_bytes())
    }
}

/// What a layout was not serving when it was replaced. Its successor must serve all the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PreviousLayout {
    /// When it was replaced.
    pub until: Timestamp,
    /// The clusters that it had not swept, and the owners of the tasks that it had failed to
    /// record, as `<cluster>/<service>`.
    pub unserved: BTreeSet<String>,
    /// Whether it had no room for some tasks.
    pub was_full: bool,
}

impl PreviousLayout {
    /// A placeholder for an unknown layout, when there are records but their marker is gone.
    pub fn lost() -> Self {
        Self { was_full: true, ..Self::default() }
    }

    /// Whether it is [`Self::lost`].
    pub fn is_lost(&self) -> bool {
        *self == Self::lost()
    }
}

impl Marker {
    /// The instance's id. No task id has a dot.
    pub const ID: &str = "cloudmap-sd.sweep";

    /// The marker of a layout whose first sweep has not finished.
    pub fn unfinished(layout: Layout) -> Self {
        Self { layout, sweep: None, coverage: Coverage::default() }
    }

    /// The marker as attributes. If it does not fit, its lists are cut, the least needed first.
    pub fn encode(&self) -> Attributes {
        let mut marker = self.clone();
        loop {
            let mut attributes =
                [(codec::FORMAT.to_owned(), codec::FIRST_VERSION.to_string())].into();
            put_json(&mut attributes, SWEEP, &marker);
            let coverage = &mut marker.coverage;
            if *coverage != Coverage::default() {
                put_json(&mut attributes, COVERAGE, coverage);
            }
            let mut shorten = || {
                coverage.weights.pop().is_some()
                    || halve(&mut coverage.rolling)
                    || marker.sweep.as_mut().and_then(|it| it.failures.pop()).is_some()
                    || !std::mem::take(&mut coverage.clusters).is_empty()
                    || (coverage.obstacles.len() > 1 && coverage.obstacles.pop().is_some())
                    || !std::mem::take(&mut coverage.label_prefixes).is_empty()
                    || coverage.previous.as_mut().and_then(|it| it.unserved.pop_last()).is_some()
                    || coverage.unswept.pop_last().is_some()
            };
            if codec::fit(&attributes) || !shorten() {
                return attributes;
            }
        }
    }

    /// Reads a marker.
    pub fn decode(attributes: &Attributes) -> Result<Self, DecodeError> {
        codec::check_format(attributes)?;
        let coverage = get_json(attributes, COVERAGE).unwrap_or_default();
        Ok(Self { coverage, ..get_json(attributes, SWEEP)? })
    }
}

/// Drops half of `checksums`. Returns false if it was already empty.
fn halve(checksums: &mut BTreeSet<u32>) -> bool {
    let before = checksums.len();
    *checksums = checksums.iter().copied().take(before / 2).collect();
    before > 0
}
