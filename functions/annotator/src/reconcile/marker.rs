//! Writes the marker, which says whether Cloud Map holds the whole fleet.

use std::time::Duration;

use model::{Problem, Reason};
use shared::placement::CloudMapService;
use shared::{Layout, Marker, PreviousLayout};

use super::Reconciler;
use super::room::Priority;
use crate::failure::{Failure, Part};
use crate::timing::{OPERATION_TIMEOUT, is_within, poll_until};

/// A failed sweep is not reported while the last good one is younger than this, the shortest
/// `SweepMinutes`. It is retried within seconds anyway.
const RECENT: Duration = Duration::from_secs(120);

impl Reconciler {
    pub fn layout(&self) -> Layout {
        Layout::of(self.store.settings())
    }

    /// If the marker is from another layout, replaces it and starts a sweep to fill ours. Each
    /// worker checks this once, and writes no task's record before it has.
    pub async fn claim_marker(&self) -> Result<(), Failure> {
        let claim = || async {
            match self.store.marker().await? {
                Some(marker) if marker.layout != self.layout() => {
                    self.queue.start_sweep().await.map_err(shared::Error::from)?;
                    self.replace_marker(marker).await.map(drop)
                }
                _ => Ok(()),
            }
        };
        self.marker_claimed.get_or_try_init(claim).await.copied()
    }

    /// Replaces another layout's marker with an unfinished one, before any record moves. The two
    /// Lambda functions are not updated together, and the old discovery function would otherwise
    /// answer 200 without the moved records.
    pub async fn replace_marker(&self, old: Marker) -> Result<Marker, Failure> {
        let mut marker = Marker::unfinished(self.layout());
        marker.coverage.rolling = old.coverage.rolling;
        marker.coverage.previous = old.sweep.map_or(old.coverage.previous, |sweep| {
            let unrecorded = sweep.failures.iter().filter(|it| it.task.is_some());
            let owners = unrecorded.filter_map(|it| {
                Some(format!("{}/{}", it.cluster.as_ref()?, it.service.as_ref()?))
            });
            Some(PreviousLayout {
                until: self.clock.now(),
                unserved: owners.chain(old.coverage.unswept).collect(),
                was_full: sweep.failures.iter().any(|it| it.reason == Reason::CatalogFull),
            })
        });
        if self.write_marker(&marker).await? { Ok(marker) } else { Err(marker_not_visible()) }
    }

    /// Registers the marker early, so that it has room even if the catalog then fills up. If the
    /// catalog is already full, the marker is written after the sweep's removals.
    pub async fn reserve_marker(&self, marker: &Marker) -> Result<(), shared::Error> {
        let attributes = self.store.encode_marker(marker);
        match self.store.register(&CloudMapService::OF_MARKER, Marker::ID, attributes).await {
            Err(error) if error.is("ResourceLimitExceeded") || error.is("DuplicateRequest") => {
                Ok(())
            }
            written => written,
        }
    }

    /// Stores in the marker why sweeps do not finish. Readers show that in `/status`, and in the
    /// 503 that they answer before the first sweep has finished.
    pub async fn report_obstacles(
        &self,
        obstacles: Vec<Problem>,
        previous: Option<PreviousLayout>,
    ) -> Result<(), shared::Error> {
        let mut marker = self.store.marker().await?.unwrap_or_else(|| {
            let mut marker = Marker::unfinished(self.layout());
            marker.coverage.previous = previous;
            marker
        });
        let finished_at = marker.sweep.as_ref().map(|it| it.finished_at);
        let is_recent = finished_at.is_some_and(|at| is_within(RECENT, at, self.clock.now()));
        if marker.layout == self.layout() && !is_recent && marker.coverage.obstacles != obstacles {
            marker.coverage.obstacles = obstacles;
            self.write_marker(&marker).await?;
        }
        Ok(())
    }

    /// Writes the marker. Returns whether it, or a later one, became visible in time.
    pub async fn write_marker(&self, marker: &Marker) -> Result<bool, shared::Error> {
        let started_at = |it: &Marker| it.sweep.as_ref().map(|sweep| sweep.started_at);
        let is_visible = || async {
            let Ok(Some(stored)) = self.store.marker().await else { return false };
            let is_later = started_at(&stored) > started_at(marker);
            let is_same = started_at(&stored) == started_at(marker)
                && stored.coverage.obstacles.first() == marker.coverage.obstacles.first();
            stored.layout == marker.layout && (is_later || is_same)
        };
        let attributes = self.store.encode_marker(marker);
        let register = || {
            self.register(
                &CloudMapService::OF_MARKER,
                Marker::ID,
                attributes.clone(),
                Priority::Marker,
                None,
            )
        };
        match register().await {
            Ok(()) => {}
            // The operation in progress may be another worker's, and write a marker that is as
            // good.
            Err(error) if error.is("DuplicateRequest") => {
                let is_done = || async { is_visible().await || register().await.is_ok() };
                poll_until(OPERATION_TIMEOUT, is_done).await;
            }
            Err(error) => return Err(error),
        }
        Ok(poll_until(OPERATION_TIMEOUT, is_visible).await)
    }
}

pub(crate) fn marker_not_visible() -> Failure {
    let message = "Cloud Map accepts the marker, and does not show it: see `aws servicediscovery \
                   list-operations` for the cause.";
    Failure { part: Part::Store, ..Failure::of_sweep(message) }
}
