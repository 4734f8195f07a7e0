//! Reads a whole catalog within a deadline. Polls that are waiting share one read.

use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::Mutex;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, timeout, timeout_at};

/// Traefik gives up on a poll after 5 s. A 503 that gives the cause is more useful than a time-out.
pub(crate) const DEADLINE: Duration = Duration::from_secs(3);

/// Why the stack's own catalog could not be read.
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

type Call<T, E> = BoxFuture<'static, Result<T, E>>;

/// Reads one catalog. A poll reuses the last result if it asked before that read finished, or if
/// the read started less than `reuse_for` ago. Errors are never reused.
pub(super) struct Reader<T, E> {
    start: Box<dyn Fn() -> Call<T, E> + Send + Sync>,
    reuse_for: Duration,
    state: Mutex<State<T, E>>,
}

struct State<T, E> {
    last: Option<Read<T>>,
    /// The read in progress, and when it started. It belongs to no single poll: when one poll runs
    /// out of time, the next in the queue continues it. Otherwise a queue of polls that are all
    /// nearly out of time would start and cancel reads forever.
    under_way: Option<(Instant, Call<T, E>)>,
}

#[derive(Clone)]
pub(super) struct Read<T> {
    started: Instant,
    pub finished: Instant,
    pub result: T,
}

impl<T: Clone, E: From<Elapsed>> Reader<T, E> {
    pub fn new(
        reuse_for: Duration,
        start: impl Fn() -> Call<T, E> + Send + Sync + 'static,
    ) -> Self {
        let state = Mutex::new(State { last: None, under_way: None });
        Self { start: Box::new(start), reuse_for, state }
    }

    pub async fn read(&self, deadline: Duration) -> Result<Read<T>, E> {
        timeout(deadline, self.read_in_turn(Instant::now(), deadline)).await?
    }

    async fn read_in_turn(&self, asked: Instant, deadline: Duration) -> Result<Read<T>, E> {
        let mut state = self.state.lock().await;
        let is_reusable =
            |read: &&Read<T>| read.finished > asked || read.started.elapsed() < self.reuse_for;
        if let Some(read) = state.last.as_ref().filter(is_reusable) {
            return Ok(read.clone());
        }
        loop {
            state.under_way.take_if(|(started, _)| started.elapsed() >= deadline);
            let (started, call) =
                state.under_way.get_or_insert_with(|| (Instant::now(), (self.start)()));
            let started = *started;
            let result = timeout_at(started + deadline, call).await;
            state.under_way = None;
            match result {
                Ok(result) => {
                    let read = Read { started, finished: Instant::now(), result: result? };
                    return Ok(state.last.insert(read).clone());
                }
                Err(elapsed) if started >= asked => return Err(elapsed.into()),
                // It was an earlier poll's read, and this poll has time left for another.
                Err(_) => {}
            }
        }
    }
}
