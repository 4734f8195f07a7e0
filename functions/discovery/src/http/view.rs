//! What one URL is answered from: a whole read of each catalog that it keeps.

use std::sync::Arc;
use std::time::Duration;

use model::{ClusterArn, Home, Problem, Reason, TaskId, TaskRecord, Warning, WarningReason};
use render::Limit;
use shared::{Settings, Snapshot, Source};

use super::gaps::{gap, unknown_clusters};
use super::query::{Query, QueryError};
use super::status::{ReadAge, SourceStatus, Status};
use crate::catalogs::{CatalogRead, Catalogs, ReadError, Reads};

/// Why a URL has no view.
#[derive(Debug, thiserror::Error)]
pub enum ViewError {
    /// The stack's own catalog could not be read.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// The URL keeps no catalog.
    #[error(transparent)]
    Query(#[from] QueryError),
}

/// The catalogs that a URL keeps, as of now.
pub struct View<'a> {
    /// What the URL asks for.
    pub query: Query,
    catalogs: &'a Catalogs,
    own: Option<CatalogRead>,
    /// Each with its read, or a sentence about why it cannot be used.
    sources: Vec<(Source, Result<CatalogRead, String>)>,
    unmatched: Vec<String>,
}

impl<'a> View<'a> {
    /// Reads the catalogs.
    pub async fn of(catalogs: &'a Catalogs, query: Query) -> Result<Self, ViewError> {
        let Reads { own, sources, unmatched } = catalogs.read(&query.filter.places).await?;
        if own.is_none() && sources.is_empty() {
            let message = format!(
                "The parameter {:?} keeps no catalog: name the account and Region of this stack, or of \
                 an entry of CLOUDMAP_SD_SOURCES.",
                unmatched.join("&")
            );
            return Err(QueryError::new(message).into());
        }
        let sources = sources.into_iter().map(|(source, read)| {
            let checked = read.and_then(|read| {
                let gap = gap(&query, &read.snapshot, catalogs.store().settings());
                gap.map_or(Ok(read), |gap| Err(format!("cannot answer this URL yet. {gap}")))
            });
            let checked = checked.map_err(|rest| format!("The {source} {rest}"));
            (source, checked)
        });
        Ok(Self { sources: sources.collect(), query, catalogs, own, unmatched })
    }

    /// Why `/prometheus` and `/traefik` cannot be answered completely, if they cannot.
    pub fn gap(&self) -> Option<String> {
        let own = self.own().and_then(|it| gap(&self.query, it, self.settings()));
        own.or_else(|| self.missing_source().map(str::to_owned)).or_else(|| self.unknown_clusters())
    }

    /// Reports nothing while a source is left out, since that source may have the clusters.
    fn unknown_clusters(&self) -> Option<String> {
        let has_all = self.failures().next().is_none();
        let snapshots = Vec::from_iter(self.reads().map(|(_, read)| &read.snapshot));
        unknown_clusters(&self.query.filter, &snapshots).filter(|_| has_all)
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
        self.own.as_ref().map(|read| read.snapshot.as_ref())
    }

    /// Each read that is used, with its catalog's id.
    fn reads(&self) -> impl Iterator<Item = (&str, &CatalogRead)> {
        let own = self.own.iter().map(|read| (self.settings().catalog.as_str(), read));
        let sources = self.sources.iter();
        own.chain(
            sources.filter_map(|(source, read)| Some((&*source.catalog, read.as_ref().ok()?))),
        )
    }

    /// The age of the oldest stale read, if there is one.
    pub(super) fn stale_for(&self) -> Option<Duration> {
        let stale = self.reads().filter(|(_, read)| read.stale_because.is_some());
        stale.map(|(_, read)| read.finished.elapsed()).max()
    }

    /// One problem for each stale read.
    pub(super) fn stale_problems(&self) -> impl Iterator<Item = Problem> {
        self.reads().filter_map(|(catalog, read)| {
            let message = format!(
                "The catalog {catalog} {} It is served as it was {} s ago, until --max-stale has \
                 passed.",
                read.stale_because.as_ref()?,
                read.finished.elapsed().as_secs()
            );
            Some(Problem::new(Reason::StaleRead, message))
        })
    }

    /// The records and problems of all catalogs, with the marker of the stack's own.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        let own = self.own.as_ref().map(|read| read.snapshot.clone()).unwrap_or_default();
        if !self.catalogs.has_sources() {
            return own;
        }
        let mut all = Arc::unwrap_or_clone(own);
        all.home = all.home.with_sources();
        for (source, read) in &self.sources {
            match read {
                Err(why) => all.problems.push(Problem::new(Reason::SourceUnavailable, why)),
                Ok(CatalogRead { snapshot, .. }) => {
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

    /// What `/status` says, from a server with this `limit`.
    pub fn status(&self, limit: Limit) -> Status {
        let snapshot = self.snapshot();
        let mut fleet = self.query.fleet(&snapshot, limit);
        fleet.notices.warnings.extend(self.unmatched.iter().map(|parameter| {
            let message = format!("The parameter {parameter:?} matches no catalog: correct it.");
            Warning::new(WarningReason::UnmatchedParameter, message)
        }));
        fleet.notices.problems.extend(self.stale_problems());
        let has_swept = self.own().is_none_or(|it| it.sweep().is_some());
        Status {
            ready: has_swept && self.missing_source().is_none(),
            sources: self.sources.iter().map(|(it, read)| SourceStatus::of(it, read)).collect(),
            assumed: self.query.assumed(),
            reads: self.reads().map(|(catalog, read)| ReadAge::of(catalog, read)).collect(),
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
        // A source may not blame a problem on another account's cluster.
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
