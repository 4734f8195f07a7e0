//! Writes the marker, which says whether Cloud Map holds the whole fleet.

use std::time::Duration;

use model::{Problem, Reason};
use shared::placement::Site;
use shared::{Layout, Marker, PreviousLayout};

use super::Reconciler;
use super::room::Need;
use crate::failure::{Failure, Part};
use crate::timing::{OPERATION_TIMEOUT, is_within, poll_until};

/// A sweep that fails is tried again within seconds, so it is no news while the last good one is
/// younger than the shortest `SweepMinutes`.
const RECENT: Duration = Duration::from_secs(120);

impl Reconciler {
    pub fn layout(&self) -> Layout {
        Layout::of(self.store.settings())
    }

    /// Replaces a marker of another layout, and starts the sweep that will finish ours. A worker
    /// does this once, and writes no task's record until it has.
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

    /// Ends the answers of another layout before its records move. The two functions are not
    /// updated together, and the old discovery function would answer 200 without them.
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
        match self.write_marker(&marker).await? {
            true => Ok(marker),
            false => Err(marker_not_shown()),
        }
    }

    /// Keeps the marker a place in a catalog that is about to fill up. If it is full already, the
    /// sweep's removals come first.
    pub async fn reserve_marker(&self, marker: &Marker) -> Result<(), shared::Error> {
        let attributes = self.store.encode_marker(marker);
        match self.store.register(&Site::OF_MARKER, Marker::ID, attributes).await {
            Err(error) if error.is("ResourceLimitExceeded") || error.is("DuplicateRequest") => {
                Ok(())
            }
            written => written,
        }
    }

    /// Puts into `/status`, and into the 503 before a first marker, why sweeps do not finish.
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

    /// Whether Cloud Map comes to show this marker, or one that supersedes it.
    pub async fn write_marker(&self, marker: &Marker) -> Result<bool, shared::Error> {
        let started_at = |it: &Marker| it.sweep.as_ref().map(|sweep| sweep.started_at);
        let is_shown = || async {
            let Ok(Some(shown)) = self.store.marker().await else { return false };
            let is_later = started_at(&shown) > started_at(marker);
            let is_same = started_at(&shown) == started_at(marker)
                && shown.coverage.obstacles.first() == marker.coverage.obstacles.first();
            shown.layout == marker.layout && (is_later || is_same)
        };
        let attributes = self.store.encode_marker(marker);
        let register =
            || self.register(&Site::OF_MARKER, Marker::ID, attributes.clone(), Need::Marker, None);
        match register().await {
            Ok(()) => {}
            // The operation that is under way may be another worker's, and do as well.
            Err(error) if error.is("DuplicateRequest") => {
                let is_done = || async { is_shown().await || register().await.is_ok() };
                poll_until(OPERATION_TIMEOUT, is_done).await;
            }
            Err(error) => return Err(error),
        }
        Ok(poll_until(OPERATION_TIMEOUT, is_shown).await)
    }
}

pub(crate) fn marker_not_shown() -> Failure {
    let message = "Cloud Map accepts the marker, and does not show it: see `aws servicediscovery \
                   list-operations` for the cause.";
    Failure { part: Part::Store, ..Failure::of_sweep(message) }
}
