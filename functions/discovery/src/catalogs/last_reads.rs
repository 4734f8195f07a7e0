//! Each catalog's last complete read, for `serve` to answer from while the catalog is down.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shared::Snapshot;
use tokio::time::Instant;

/// One whole read of one catalog.
#[derive(Clone)]
pub(crate) struct CatalogRead {
    pub snapshot: Arc<Snapshot>,
    pub finished: Instant,
    /// Set if this is an old read: why there is no current one. In a message, the text follows the
    /// catalog's name.
    pub stale_because: Option<String>,
}

/// One read for each catalog. The default keeps none, which is right for Lambda: each sandbox would
/// remember a different read.
#[derive(Default)]
pub(crate) struct LastReads {
    max_age: Duration,
    by_catalog: Mutex<HashMap<String, CatalogRead>>,
}

impl LastReads {
    pub fn new(max_age: Duration) -> Self {
        Self { max_age, by_catalog: Mutex::default() }
    }

    /// `read` if it is complete. Otherwise the catalog's last complete read, unless that is too
    /// old.
    pub fn or_last<E>(
        &self,
        catalog: &str,
        read: Result<CatalogRead, E>,
        describe: impl FnOnce(&E) -> String,
    ) -> Result<CatalogRead, E> {
        if self.max_age.is_zero() {
            return read;
        }
        let mut all = self.by_catalog.lock();
        all.retain(|_, last| last.finished.elapsed() < self.max_age);
        let cause = match &read {
            Ok(current) if current.snapshot.sweep().is_some() => {
                if all.get(catalog).is_none_or(|last| last.finished <= current.finished) {
                    all.insert(catalog.to_owned(), current.clone());
                }
                return read;
            }
            Ok(_) => "waits for its first sweep with these settings.".to_owned(),
            Err(error) => describe(error),
        };
        match all.get(catalog) {
            Some(last) => Ok(CatalogRead { stale_because: Some(cause), ..last.clone() }),
            None => read,
        }
    }
}
