//! Reads the stack's own catalog and its sources concurrently. A *source* is the catalog of another
//! stack, usually in another account or Region.

mod last_reads;
mod reader;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use aws_types::SdkConfig;
use futures::future::{BoxFuture, join, join_all};
use render::Places;
use shared::aws::causes;
use shared::{Remote, SettingError, Settings, Snapshot, Source, SourceError, Store, Variables};
use tokio::time::timeout;

use self::reader::{Read, Reader};

pub(crate) use self::last_reads::{CatalogRead, LastReads};
pub(crate) use self::reader::DEADLINE;
pub use self::reader::ReadError;

/// An error is the rest of a message that starts with the source's name.
type Decoded = Result<Arc<Snapshot>, String>;
/// A source's replies. The first poll that needs them decodes them.
type Fetched = Arc<LazyLock<Decoded, Box<dyn FnOnce() -> Decoded + Send>>>;

/// All the catalogs that a stack reads.
pub struct Catalogs {
    store: Arc<Store>,
    region: String,
    own: Reader<Arc<Snapshot>, ReadError>,
    sources: Vec<(Source, Reader<Fetched, SourceError>)>,
    deadline: Duration,
    pub(crate) last_reads: Arc<LastReads>,
}

/// One read of the catalogs that the filters keep.
pub(crate) struct Reads {
    pub own: Option<CatalogRead>,
    /// An error is the rest of a message that starts with the source's name.
    pub sources: Vec<(Source, Result<CatalogRead, String>)>,
    /// The values of `account` and `region` that match no catalog.
    pub unmatched: Vec<String>,
}

impl Catalogs {
    /// Reads the settings. Makes no call.
    pub fn new(config: &SdkConfig, variables: &Variables) -> Result<Self, SettingError> {
        let store = Arc::new(Store::new(config, Settings::read(variables)?));
        let Settings { sources, cache, .. } = store.settings();
        let sources = sources.iter().map(|source| {
            let remote = Remote::new(config, source.clone());
            (source.clone(), source_reader(remote.into(), *cache))
        });
        Ok(Self {
            region: config.region().map(ToString::to_string).unwrap_or_default(),
            own: own_reader(store.clone()),
            sources: sources.collect(),
            deadline: DEADLINE,
            last_reads: Arc::default(),
            store,
        })
    }

    /// Lifts the deadline, for a caller that can wait. The AWS calls' own time-outs still apply.
    #[must_use]
    pub fn without_deadline(self) -> Self {
        Self { deadline: Duration::from_hours(24), ..self }
    }

    /// The stack's own catalog.
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn has_sources(&self) -> bool {
        !self.sources.is_empty()
    }

    /// Only a failure of the stack's own catalog is an error.
    pub(crate) async fn read(&self, places: &Places) -> Result<Reads, ReadError> {
        let mut kept = Vec::new();
        let mut fetches = Vec::new();
        for (source, reader) in &self.sources {
            if places.keeps_account(&source.account) && places.keeps_region(&source.region) {
                kept.push(source);
                fetches.push(reader.read(self.deadline));
            }
        }
        // Boxed, because the SDK's futures nest past the compiler's limit.
        let own: BoxFuture<'_, _> = Box::pin(self.read_own(places));
        let (own, fetched) = join(own, join_all(fetches)).await;
        let own = own?;

        // Decode only after all replies are in, so that decoding one source does not use up
        // another's deadline.
        let mut sources = Vec::new();
        for (source, fetched) in kept.iter().zip(fetched) {
            let read = fetched.map_err(|error| error.to_string()).and_then(|read| {
                let snapshot = LazyLock::force(&read.result).clone()?;
                Ok(CatalogRead { snapshot, finished: read.finished, stale_because: None })
            });
            sources.push((
                (*source).clone(),
                self.last_reads.or_last(&source.arn, read, Clone::clone),
            ));
        }

        let mut found = Vec::from_iter(kept.iter().map(|it| (&*it.account, &*it.region)));
        found.extend(own.iter().map(|read| (read.snapshot.home.account(), self.region.as_str())));
        Ok(Reads { unmatched: places.unmatched(&found), own, sources })
    }

    /// `None` if `places` leave the stack's own catalog out.
    async fn read_own(&self, places: &Places) -> Result<Option<CatalogRead>, ReadError> {
        if !places.keeps_region(&self.region) {
            return Ok(None);
        }
        let read = timeout(self.deadline, async {
            if !places.accounts.is_empty() && !places.keeps_account(self.store.account().await?) {
                return Ok(None);
            }
            let Read { finished, result, .. } = self.own.read(self.deadline).await?;
            Ok(Some(CatalogRead { snapshot: result, finished, stale_because: None }))
        });
        let read = read.await.unwrap_or(Err(ReadError::TooSlow));
        let Some(read) = read.transpose() else { return Ok(None) };
        let describe =
            |error: &ReadError| format!("cannot be read: {}.", causes(error).trim_end_matches('.'));
        let read = self.last_reads.or_last(&self.store.settings().catalog, read, describe)?;
        Ok(Some(read).filter(|read| places.keeps_account(read.snapshot.home.account())))
    }
}

fn own_reader(store: Arc<Store>) -> Reader<Arc<Snapshot>, ReadError> {
    Reader::new(store.settings().cache, move || {
        let store = store.clone();
        Box::pin(async move {
            let snapshot = store.snapshot().await?;
            let has_sources = !store.settings().sources.is_empty();
            Ok(Arc::new(if has_sources { snapshot.confined() } else { snapshot }))
        })
    })
}

fn source_reader(remote: Arc<Remote>, reuse_for: Duration) -> Reader<Fetched, SourceError> {
    Reader::new(reuse_for, move || {
        let remote = remote.clone();
        Box::pin(async move {
            let replies = remote.fetch().await?;
            let decode = move || remote.decode(replies).map(Arc::new).map_err(|it| it.to_string());
            Ok(Fetched::new(LazyLock::new(Box::new(decode))))
        })
    })
}
