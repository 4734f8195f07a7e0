//! What one URL is answered from: a whole read of each catalog that it keeps.

use std::sync::Arc;

use model::{ClusterArn, Home, Problem, Reason, TaskId, TaskRecord, Warning, WarningReason};
use shared::{Settings, Snapshot, Source};

use super::gaps::{gap, unknown_clusters};
use super::query::{Query, QueryError};
use super::status::{SourceStatus, Status};
use crate::cache::snapshot::ReadError;
use crate::catalogs::{Catalogs, Reads};

/// Why a URL has no reading.
#[derive(Debug, thiserror::Error)]
pub enum ReadingError {
    /// The stack's own catalog could not be read.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// The URL keeps no catalog.
    #[error(transparent)]
    Query(#[from] QueryError),
}

/// The catalogs that a URL keeps, as of now.
pub struct Reading<'a> {
    /// What the URL asks for.
    pub query: Query,
    catalogs: &'a Catalogs,
    own: Option<Arc<Snapshot>>,
    /// Each with its snapshot, or a sentence about why they will not do.
    sources: Vec<(Source, Result<Arc<Snapshot>, String>)>,
    unmatched: Vec<String>,
}

impl<'a> Reading<'a> {
    /// Reads the catalogs.
    pub async fn of(catalogs: &'a Catalogs, query: Query) -> Result<Self, ReadingError> {
        let Reads { own, sources, unmatched } = catalogs.read(&query.filter.places).await?;
        if own.is_none() && sources.is_empty() {
            let message = format!(
                "The URL's {:?} keeps no catalog: name the account and Region of this stack, or of \
                 an entry of CLOUDMAP_SD_SOURCES.",
                unmatched.join("&")
            );
            return Err(QueryError::new(message).into());
        }
        let sources = sources.into_iter().map(|(source, read)| {
            let checked = read.map_err(|error| error.to_string()).and_then(|snapshot| {
                let gap = gap(&query, &snapshot, catalogs.store().settings());
                gap.map_or(Ok(snapshot), |gap| Err(format!("cannot answer this URL yet. {gap}")))
            });
            let checked = checked.map_err(|rest| format!("The {source} {rest}"));
            (source, checked)
        });
        Ok(Self { sources: sources.collect(), query, catalogs, own, unmatched })
    }

    /// Why `/prometheus` and `/traefik` would be a wrong 200.
    pub fn gap(&self) -> Option<String> {
        let own = self.own.as_ref().and_then(|it| gap(&self.query, it, self.settings()));
        own.or_else(|| self.missing_source().map(str::to_owned)).or_else(|| self.unknown_clusters())
    }

    /// A source that is left out may have them.
    fn unknown_clusters(&self) -> Option<String> {
        let has_all = self.failures().next().is_none();
        unknown_clusters(&self.query.filter, &self.reads()).filter(|_| has_all)
    }

    fn missing_source(&self) -> Option<&str> {
        self.failures().find(|(source, _)| !source.is_optional).map(|(_, why)| why)
    }

    /// The sources that are left out, each with a sentence about why.
    pub fn failures(&self) -> impl Iterator<Item = (&Source, &str)> {
        self.sources
            .iter()
            .filter_map(|(source, read)| Some((source, read.as_ref().err()?.as_str())))
    }

    /// The stack's own catalog, unless the URL leaves it out.
    pub fn own(&self) -> Option<&Snapshot> {
        self.own.as_deref()
    }

    pub(super) fn reads(&self) -> Vec<&Arc<Snapshot>> {
        self.own.iter().chain(self.sources.iter().flat_map(|(_, read)| read)).collect()
    }

    /// The records and problems of all, with the marker of the stack's own catalog.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        let own = self.own.clone().unwrap_or_default();
        if !self.catalogs.has_sources() {
            return own;
        }
        let mut all = Arc::unwrap_or_clone(own);
        all.home = all.home.with_sources();
        for (source, read) in &self.sources {
            match read {
                Err(why) => all.problems.push(Problem::new(Reason::SourceUnavailable, why)),
                Ok(snapshot) => {
                    all.records.tasks.extend_from_slice(&snapshot.records.tasks);
                    for (service, traffic) in &snapshot.records.traffic {
                        all.records.add_traffic(service.clone(), traffic);
                    }
                    all.records.absent.extend(snapshot.records.absent.clone());
                    all.problems.extend(problems(source, snapshot, &all.home));
                }
            }
        }
        // Two stacks of one account and Region may both have a task.
        all.records.tasks.sort_by(|a, b| identity(a).cmp(&identity(b)));
        all.records.tasks.dedup_by(|a, b| identity(a) == identity(b));
        all.into()
    }

    /// What `/status` says, from a server that can send `limit` bytes.
    pub fn status(&self, limit: Option<usize>) -> Status {
        let snapshot = self.snapshot();
        let mut fleet = self.query.fleet(&snapshot, limit);
        fleet.notices.warnings.extend(self.unmatched.iter().map(|parameter| {
            let message = format!("The URL's {parameter:?} matches no catalog: correct it.");
            Warning::new(WarningReason::UnmatchedParameter, message)
        }));
        let has_swept = self.own.as_ref().is_none_or(|it| it.sweep().is_some());
        Status {
            ready: has_swept && self.missing_source().is_none(),
            sources: self.sources.iter().map(|(it, read)| SourceStatus::of(it, read)).collect(),
            assumed: self.query.assumed(),
            ..Status::of(fleet, &snapshot, self.settings())
        }
    }

    fn settings(&self) -> &Settings {
        self.catalogs.store().settings()
    }
}

fn identity(task: &TaskRecord) -> (&TaskId, &ClusterArn) {
    (&task.id, &task.cluster)
}

/// A source's own problems, each of which says where it is.
fn problems(source: &Source, snapshot: &Snapshot, home: &Home) -> Vec<Problem> {
    let placed = snapshot.unrecorded().cloned().map(|problem| {
        // It cannot lay a problem at another account's door.
        let cluster = problem.cluster.as_ref().and_then(|name| snapshot.home.cluster(name));
        match cluster.filter(|it| snapshot.home.holds(it)) {
            Some(it) => Problem { cluster: Some(home.name_of(&it).to_owned()), ..problem },
            None => {
                let message = format!("In the {source}: {}", problem.message);
                Problem { cluster: None, message, ..problem }
            }
        }
    });
    placed.collect()
}
