//! Writes the marker, which says whether Cloud Map holds the whole fleet.

use std::time::Duration;

use jiff::SignedDuration;
use model::{Problem, Reason};
use shared::aws::Clock;
use shared::placement::{Scope, cheapest_to_evict};
use shared::{Coverage, Layout, Marker, PreviousLayout, Store};
use tokio::sync::OnceCell;
use tokio::time::sleep;

use crate::failure::{Failure, Source};
use crate::queue::Queue;

/// How long to wait for an accepted change to show.
pub(crate) const OPERATION: Duration = Duration::from_secs(4);

/// A sweep that fails is tried again within seconds, so it is no news while the last good one is
/// younger than the shortest `SweepMinutes`.
const RECENT: SignedDuration = SignedDuration::from_mins(2);

pub(crate) struct MarkerWriter<'a> {
    pub store: &'a Store,
    pub queue: &'a Queue,
    pub clock: &'a Clock,
    /// Set once no marker of another layout can be serving what this worker writes.
    pub claimed: &'a OnceCell<()>,
}

impl MarkerWriter<'_> {
    pub fn layout(&self) -> Layout {
        Layout::of(self.store.settings())
    }

    /// Replaces a marker of another layout, and starts the sweep that will finish ours. A worker
    /// does this once, and writes no record until it has.
    pub async fn claim_once(&self) -> Result<(), Failure> {
        let claim = || async {
            match self.store.marker().await? {
                Some(marker) if marker.layout != self.layout() => {
                    self.queue.start_sweep().await.map_err(shared::Error::from)?;
                    self.replace(marker).await.map(drop)
                }
                _ => Ok(()),
            }
        };
        self.claimed.get_or_try_init(claim).await.copied()
    }

    /// Ends the answers of another layout before its records move. The two functions are not
    /// updated together, and the old discovery function would answer 200 without them.
    pub async fn replace(&self, old: Marker) -> Result<Coverage, Failure> {
        let mut marker = Marker::unfinished(self.layout());
        marker.coverage.shares = old.coverage.shares;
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
        match self.write(&marker).await? {
            true => Ok(marker.coverage),
            false => Err(not_shown()),
        }
    }

    /// Keeps the marker a place in a catalog that is about to fill up. If it is full already, the
    /// sweep's removals come first.
    pub async fn reserve_a_place(&self) -> Result<(), shared::Error> {
        match self.store.write_marker(&Marker::unfinished(self.layout())).await {
            Err(error) if error.is("ResourceLimitExceeded") || error.is("DuplicateRequest") => {
                Ok(())
            }
            written => written,
        }
    }

    /// Puts into `/status`, and into the 503 before a first marker, why sweeps do not finish.
    pub async fn report(&self, obstacles: Vec<Problem>) -> Result<(), shared::Error> {
        let stored = self.store.marker().await?;
        let mut marker = stored.unwrap_or_else(|| Marker::unfinished(self.layout()));
        let age = marker.sweep.as_ref().map(|it| self.clock.now().duration_since(it.finished_at));
        if marker.layout == self.layout()
            && age.is_none_or(|age| age > RECENT)
            && marker.coverage.obstacles != obstacles
        {
            marker.coverage.obstacles = obstacles;
            self.write(&marker).await?;
        }
        Ok(())
    }

    /// Whether Cloud Map comes to show this marker, or one that supersedes it.
    pub async fn write(&self, marker: &Marker) -> Result<bool, shared::Error> {
        let started_at = |it: &Marker| it.sweep.as_ref().map(|sweep| sweep.started_at);
        let is_shown = || async {
            let stored = self.store.marker().await?;
            Ok(stored.is_some_and(|shown| {
                let is_later = started_at(&shown) > started_at(marker);
                let is_same = started_at(&shown) == started_at(marker)
                    && shown.coverage.obstacles.first() == marker.coverage.obstacles.first();
                shown.layout == marker.layout && (is_later || is_same)
            }))
        };
        // An operation that is under way may be another worker's, and do as well.
        let mut pause = Duration::from_millis(50);
        while !self.start_write(marker).await? {
            sleep(pause).await;
            pause *= 2;
            let is_shown = is_shown().await?;
            if is_shown || pause > OPERATION {
                return Ok(is_shown);
            }
        }
        await_shown(is_shown).await
    }

    /// False if another operation on the marker is under way.
    async fn start_write(&self, marker: &Marker) -> Result<bool, shared::Error> {
        let mut written = self.store.write_marker(marker).await;
        if written.as_ref().is_err_and(|error| error.is("ResourceLimitExceeded")) {
            self.evict_a_record().await?;
            written = self.store.write_marker(marker).await;
        }
        match written {
            Err(error) if error.is("DuplicateRequest") => Ok(false),
            written => written.map(|()| true),
        }
    }

    /// A lost marker's place may have gone to a task. Without the marker no task is served, so one
    /// gives its place back.
    async fn evict_a_record(&self) -> Result<(), shared::Error> {
        let entries = self.store.read(Scope::Everything).await?;
        let Some(entry) = cheapest_to_evict(&entries) else { return Ok(()) };
        self.store.deregister(&entry.site, &entry.id).await?;
        tracing::warn!(task = entry.id, site = %entry.site, "removed a record to make room for the marker");
        await_shown(|| async { Ok(self.store.entry(&entry.site, &entry.id).await?.is_none()) })
            .await
            .map(drop)
    }
}

async fn await_shown<Check: Future<Output = Result<bool, shared::Error>>>(
    is_shown: impl Fn() -> Check,
) -> Result<bool, shared::Error> {
    let mut pause = Duration::from_millis(50);
    while pause < OPERATION {
        sleep(pause).await;
        if is_shown().await? {
            return Ok(true);
        }
        pause *= 2;
    }
    Ok(false)
}

pub(crate) fn not_shown() -> Failure {
    let message = "Cloud Map accepts the marker, and does not show it: see `aws servicediscovery \
                   list-operations` for the cause.";
    Failure { source: Source::Store, ..Failure::of_sweep(message) }
}
