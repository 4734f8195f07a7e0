//! Reads Cloud Map for polls: whole, in time, and once for all who are waiting.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use shared::{Contents, Store};
use tokio::sync::Mutex;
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

pub(crate) struct Reader {
    store: Arc<Store>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last: Option<Read>,
    /// The read under way, and when it started. It belongs to no poll: when one runs out of time,
    /// the next in line drives it on. Otherwise a line of polls that are each nearly out of time
    /// would start and cancel reads for ever.
    under_way: Option<(Instant, BoxFuture<'static, Result<Contents, shared::Error>>)>,
}

struct Read {
    started: Instant,
    finished: Instant,
    contents: Arc<Contents>,
}

impl Reader {
    pub fn new(store: Store) -> Self {
        Self { store: store.into(), state: Mutex::default() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub async fn contents(&self) -> Result<Arc<Contents>, ReadError> {
        timeout(DEADLINE, self.read(Instant::now())).await.unwrap_or(Err(ReadError::TooSlow))
    }

    async fn read(&self, asked: Instant) -> Result<Arc<Contents>, ReadError> {
        let mut state = self.state.lock().await;
        let is_reusable = |read: &&Read| {
            read.finished > asked || read.started.elapsed() < self.store.settings().cache
        };
        if let Some(read) = state.last.as_ref().filter(is_reusable) {
            return Ok(read.contents.clone());
        }
        loop {
            state.under_way.take_if(|(started, _)| started.elapsed() >= DEADLINE);
            let (started, read) = state.under_way.get_or_insert_with(|| {
                let store = self.store.clone();
                (Instant::now(), Box::pin(async move { store.contents().await }))
            });
            let started = *started;
            let result = timeout_at(started + DEADLINE, read).await;
            state.under_way = None;
            match result {
                Ok(contents) => {
                    let (finished, contents) = (Instant::now(), Arc::new(contents?));
                    state.last = Some(Read { started, finished, contents: contents.clone() });
                    return Ok(contents);
                }
                Err(_) if started >= asked => return Err(ReadError::TooSlow),
                // It was an earlier poll's read, and this poll has time left for another.
                Err(_) => {}
            }
        }
    }
}
