//! The stack's own catalog and its sources, read side by side.

use std::sync::Arc;
use std::time::Duration;

use aws_types::SdkConfig;
use futures::future::{BoxFuture, join, join_all};
use render::Places;
use shared::{Remote, SettingError, Settings, Snapshot, Source, SourceError, Store, Variables};
use tokio::time::timeout;

use crate::cache::snapshot::{DEADLINE, ReadError, Reader};

/// All that a stack reads.
pub struct Catalogs {
    store: Arc<Store>,
    region: String,
    own: Reader<ReadError>,
    sources: Vec<(Source, Reader<SourceError>)>,
    deadline: Duration,
}

/// One read of the catalogs that the filters keep.
pub(crate) struct Reads {
    pub own: Option<Arc<Snapshot>>,
    pub sources: Vec<(Source, Result<Arc<Snapshot>, SourceError>)>,
    /// The filters' values that match none of them.
    pub unmatched: Vec<String>,
}

impl Catalogs {
    /// Reads the settings. Makes no call.
    pub fn new(config: &SdkConfig, variables: &Variables) -> Result<Self, SettingError> {
        let store = Arc::new(Store::new(config, Settings::read(variables)?));
        let (sources, reuse_for) = (store.settings().sources.clone(), store.settings().cache);
        let (own_store, has_sources) = (store.clone(), !sources.is_empty());
        let own = Reader::new(reuse_for, move || {
            let store = own_store.clone();
            Box::pin(async move {
                let snapshot = store.snapshot().await?;
                Ok(if has_sources { snapshot.confined() } else { snapshot })
            })
        });
        let sources = sources.into_iter().map(|source| {
            let remote = Arc::new(Remote::new(config, source.clone()));
            let reader = Reader::new(reuse_for, move || {
                let remote = remote.clone();
                Box::pin(async move { remote.snapshot().await })
            });
            (source, reader)
        });
        let region = config.region().map(ToString::to_string).unwrap_or_default();
        Ok(Self { store, region, own, sources: sources.collect(), deadline: DEADLINE })
    }

    /// For a caller that can wait: only the time-outs of the calls then end a read.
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

    async fn own(&self) -> Result<Arc<Snapshot>, ReadError> {
        self.own.snapshot(self.deadline).await
    }

    /// Only a failure of the stack's own catalog is an error.
    pub(crate) async fn read(&self, places: &Places) -> Result<Reads, ReadError> {
        // Boxed, because the SDK's futures nest past the compiler's limit.
        let own: BoxFuture<'_, _> = Box::pin(async {
            let is_kept = places.keeps_region(&self.region)
                && (places.accounts.is_empty()
                    || places.keeps_account(self.store.account().await?));
            if !is_kept {
                return Ok::<_, ReadError>(None);
            }
            Ok(Some((self.own().await?, self.store.account().await?)))
        });
        let kept = (self.sources.iter())
            .filter(|(it, _)| places.keeps_account(&it.account) && places.keeps_region(&it.region));
        let sources = join_all(Vec::from_iter(kept).into_iter().map(|it| self.source(it)));
        let (own, sources) = join(timeout(self.deadline, own), sources).await;
        let (own, account) = own??.unzip();
        let of_sources = sources.iter().map(|(it, _)| (it.account.as_str(), it.region.as_str()));
        let kept = Vec::from_iter(of_sources.chain(account.zip(Some(self.region.as_str()))));
        Ok(Reads { unmatched: places.unmatched(&kept), own, sources })
    }

    async fn source(
        &self,
        (source, reader): &(Source, Reader<SourceError>),
    ) -> (Source, Result<Arc<Snapshot>, SourceError>) {
        (source.clone(), reader.snapshot(self.deadline).await)
    }
}
