//! Reads Cloud Map for polls: whole, in time, and once for all who are waiting.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use shared::Snapshot;
use tokio::sync::Mutex;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, timeout, timeout_at};

/// Traefik gives up on a poll after 5 s, and a 503 that says why serves it better.
pub(crate) const DEADLINE: Duration = Duration::from_secs(3);

/// Why there is no snapshot. An old one is never served instead: it would be a wrong 200.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// A read failed.
    #[error(transparent)]
    Failed(#[from] shared::Error),
    /// The reads were too slow.
    #[error("it took more than {} s", DEADLINE.as_secs())]
    TooSlow,
}

impl From<Elapsed> for ReadError {
    fn from(_: Elapsed) -> Self {
        Self::TooSlow
    }
}

type Reading<E> = BoxFuture<'static, Result<Snapshot, E>>;

/// Reads one catalog. Equal snapshot are the same allocation from one read to the next.
pub(crate) struct Reader<E> {
    start: Box<dyn Fn() -> Reading<E> + Send + Sync>,
    reuse_for: Duration,
    state: Mutex<State<E>>,
}

struct State<E> {
    last: Option<Read>,
    /// The read under way, and when it started. It belongs to no poll: when one runs out of time,
    /// the next in line drives it on. Otherwise a line of polls that are each nearly out of time
    /// would start and cancel reads for ever.
    under_way: Option<(Instant, Reading<E>)>,
}

struct Read {
    started: Instant,
    finished: Instant,
    snapshot: Arc<Snapshot>,
}

impl<E: From<Elapsed>> Reader<E> {
    pub fn new(
        reuse_for: Duration,
        start: impl Fn() -> Reading<E> + Send + Sync + 'static,
    ) -> Self {
        let state = Mutex::new(State { last: None, under_way: None });
        Self { start: Box::new(start), reuse_for, state }
    }

    pub async fn snapshot(&self, deadline: Duration) -> Result<Arc<Snapshot>, E> {
        timeout(deadline, self.read(Instant::now(), deadline)).await?
    }

    async fn read(&self, asked: Instant, deadline: Duration) -> Result<Arc<Snapshot>, E> {
        let mut state = self.state.lock().await;
        let is_reusable =
            |read: &&Read| read.finished > asked || read.started.elapsed() < self.reuse_for;
        if let Some(read) = state.last.as_ref().filter(is_reusable) {
            return Ok(read.snapshot.clone());
        }
        loop {
            state.under_way.take_if(|(started, _)| started.elapsed() >= deadline);
            let (started, read) =
                state.under_way.get_or_insert_with(|| (Instant::now(), (self.start)()));
            let started = *started;
            let result = timeout_at(started + deadline, read).await;
            state.under_way = None;
            match result {
                Ok(snapshot) => {
                    let (finished, snapshot) = (Instant::now(), snapshot?);
                    // Quick: records that did not change are the same allocations.
                    let equal =
                        state.last.take().map(|it| it.snapshot).filter(|it| **it == snapshot);
                    let snapshot = equal.unwrap_or_else(|| snapshot.into());
                    state.last = Some(Read { started, finished, snapshot: snapshot.clone() });
                    return Ok(snapshot);
                }
                Err(elapsed) if started >= asked => return Err(elapsed.into()),
                // It was an earlier poll's read, and this poll has time left for another.
                Err(_) => {}
            }
        }
    }
}
