//! `/status`: what is served, when it was last checked, and all that is left out.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use model::{Problem, Warning};
use render::fleet::{Deployment, Fleet};
use serde::Serialize;
use shared::{Settings, Snapshot, Source};

use crate::catalogs::CatalogRead;

/// The most JSON that the problems may take, and the warnings too. Escaped for Lambda, both
/// together stay under its 6 MB.
const MAX_LIST_BYTES: usize = 1024 * 1024;

/// The document at `/status`.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// The release that answers.
    pub version: &'static str,
    /// Whether a sweep has finished and each required source can be read, so that `/prometheus` and
    /// `/traefik` answer.
    pub ready: bool,
    /// `catalog` or `in-place`.
    pub placement: String,
    /// The shard count.
    pub shards: u16,
    /// What passes the filters.
    pub counts: Counts,
    /// How full the stack's namespace is.
    pub catalog: CatalogUse,
    /// The last sweep that finished.
    pub last_sweep: Option<LastSweep>,
    /// As many problems as fit, sorted by cluster, service and task.
    pub problems: Vec<Problem>,
    /// The sources that the URL keeps.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceStatus>,
    /// The deployments that are open.
    pub deployments: Vec<Deployment>,
    /// As many warnings as fit, in the order of the problems.
    pub warnings: Vec<Warning>,
    /// How many entries did not fit.
    pub omitted: Omitted,
    /// The parameters that were assumed for the routers, because neither the URL nor the stack
    /// gives them.
    pub assumed: Vec<String>,
    /// How old each catalog's read is.
    #[serde(skip)]
    pub reads: Vec<ReadAge>,
    /// What it counts, with all problems and warnings.
    #[serde(skip)]
    pub fleet: Fleet,
}

/// One source, as of this read.
#[derive(Clone, Debug, Serialize)]
#[expect(missing_docs, reason = "the fields without a comment are the source's")]
pub struct SourceStatus {
    pub account: String,
    pub region: String,
    pub catalog: String,
    pub optional: bool,
    /// How many of its tasks have a record.
    pub tasks: usize,
    /// When its last sweep finished.
    pub last_sweep: Option<Timestamp>,
    /// Why it is not served.
    pub error: Option<String>,
}

impl SourceStatus {
    pub(super) fn of(source: &Source, read: &Result<CatalogRead, String>) -> Self {
        let snapshot = read.as_ref().ok().map(|read| &read.snapshot);
        let Source { account, region, catalog, is_optional, .. } = source.clone();
        Self {
            account,
            region,
            catalog,
            optional: is_optional,
            tasks: snapshot.map_or(0, |it| it.records.tasks.len()),
            last_sweep: snapshot.and_then(|it| it.sweep()).map(|it| it.finished_at),
            error: read.as_ref().err().cloned(),
        }
    }
}

/// The age of the read that one catalog is served from.
#[derive(Clone, Debug)]
pub struct ReadAge {
    /// The catalog's account.
    pub account: String,
    /// Its Region.
    pub region: String,
    /// Its id.
    pub catalog: String,
    /// The time since the read finished.
    pub age: Duration,
    /// Whether this is an old read, used because there is no current one.
    pub is_stale: bool,
}

impl ReadAge {
    pub(super) fn of(catalog: &str, read: &CatalogRead) -> Self {
        Self {
            account: read.snapshot.home.account().to_owned(),
            region: read.snapshot.home.region().to_owned(),
            catalog: catalog.to_owned(),
            age: read.finished.elapsed(),
            is_stale: read.stale_because.is_some(),
        }
    }
}

/// How many entries each list lacks.
#[derive(Clone, Copy, Debug, Serialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Omitted {
    pub problems: usize,
    pub warnings: usize,
}

/// How many of each there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Counts {
    pub services: usize,
    pub tasks: usize,
    pub targets: usize,
    pub routers: usize,
    pub problems: usize,
}

/// The use of the stack's namespace.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct CatalogUse {
    /// Its instances, with the marker.
    pub instances: u32,
    /// The lower of its quota and what its shards hold.
    pub capacity: u32,
    /// `instances` as a percentage of `capacity`.
    pub percent: f64,
}

/// The counts in the sweep's marker. The sweep's failures are listed among the problems.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[expect(missing_docs, reason = "the fields are the marker's")]
pub struct LastSweep {
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    pub listed: u32,
    pub recorded: u32,
    pub failed: u32,
}

impl Status {
    /// The status of one catalog, whose `snapshot` gave `fleet`.
    pub(super) fn of(fleet: Fleet, snapshot: &Snapshot, settings: &Settings) -> Self {
        let Fleet { tasks, configuration, notices, .. } = &fleet;
        let problems = notices.problems.expand_within(MAX_LIST_BYTES);
        let warnings = notices.warnings.expand_within(MAX_LIST_BYTES);
        let omitted = Omitted {
            problems: notices.problems.count(|_| true) - problems.len(),
            warnings: notices.warnings.count(|_| true) - warnings.len(),
        };
        let instances = snapshot.catalog_instances;
        let capacity = settings.capacity();
        Self {
            version: model::VERSION,
            ready: snapshot.sweep().is_some(),
            placement: settings.placement.to_string(),
            shards: settings.shards,
            counts: Counts {
                services: BTreeSet::from_iter(tasks.values().map(|task| &task.owner)).len(),
                tasks: tasks.len(),
                targets: tasks.values().map(|task| task.targets.len()).sum(),
                routers: configuration.router_count(),
                problems: notices.problems.count(|_| true),
            },
            catalog: CatalogUse {
                instances,
                capacity,
                percent: f64::from(instances * 1000 / capacity) / 10.0,
            },
            last_sweep: snapshot.sweep().map(|sweep| LastSweep {
                started_at: sweep.started_at,
                finished_at: sweep.finished_at,
                listed: sweep.listed,
                recorded: sweep.recorded,
                failed: sweep.failed,
            }),
            problems,
            sources: Vec::new(),
            deployments: fleet.deployments.clone(),
            warnings,
            omitted,
            assumed: Vec::new(),
            reads: Vec::new(),
            fleet,
        }
    }
}
