//! Rendered answers, kept for as long as the records are equal.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use shared::Contents;

use crate::route::Route;

/// Room for every shard of the largest fleet. Past it, an answer is rendered each time.
const MAX_BYTES: usize = 32 * 1024 * 1024;
/// What an answer takes besides its query and body, roughly.
const OVERHEAD: usize = 128;

/// All that an answer depends on, besides the snapshot and the settings.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub route: Route,
    pub parameters: String,
    pub gzip: bool,
    pub limit: Option<usize>,
}

#[derive(Default)]
pub(crate) struct RenderCache(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    snapshot: Arc<Contents>,
    bodies: HashMap<Key, Bytes>,
    bytes: usize,
}

impl RenderCache {
    /// The body that `render` gave for this key and an equal snapshot, or gives now.
    pub fn get_or_render(
        &self,
        key: Key,
        snapshot: &Arc<Contents>,
        render: impl FnOnce() -> Bytes,
    ) -> Bytes {
        if let Some(body) = self.kept_for(snapshot).bodies.get(&key) {
            return body.clone();
        }
        let body = render();
        let mut kept = self.kept_for(snapshot);
        let bytes = kept.bytes + OVERHEAD + key.parameters.len() + body.len();
        if bytes <= MAX_BYTES && kept.bodies.insert(key, body.clone()).is_none() {
            kept.bytes = bytes;
        }
        body
    }

    fn kept_for(&self, snapshot: &Arc<Contents>) -> MutexGuard<'_, Kept> {
        let mut kept = self.0.lock();
        // Quick: records that did not change are the same allocations.
        if kept.snapshot != *snapshot {
            *kept = Kept { snapshot: snapshot.clone(), ..Kept::default() };
        }
        kept
    }
}

#[cfg(test)]
mod tests {
    use shared::Snapshot;

    use super::*;

    fn ask(cache: &RenderCache, query: &str, instances: u32, body: Bytes) -> Bytes {
        let key =
            Key { route: Route::Status, parameters: query.to_owned(), gzip: false, limit: None };
        let snapshot =
            Arc::new(Snapshot { catalog_instances: instances, ..Snapshot::default() }.into());
        cache.get_or_render(key, &snapshot, || body)
    }

    #[test]
    fn an_answer_is_kept_until_the_snapshot_differs() {
        let cache = RenderCache::default();
        assert_eq!(ask(&cache, "a", 1, "first".into()), "first");
        assert_eq!(ask(&cache, "b", 1, "other".into()), "other");
        assert_eq!(ask(&cache, "a", 1, "second".into()), "first");
        assert_eq!(ask(&cache, "a", 2, "third".into()), "third");
    }

    #[test]
    fn answers_past_the_limit_are_served_and_not_kept() {
        let (cache, half) = (RenderCache::default(), Bytes::from(vec![0; MAX_BYTES / 2]));
        for query in ["kept", "not kept"] {
            assert_eq!(ask(&cache, query, 1, half.clone()).len(), half.len());
        }
        assert_eq!(ask(&cache, "kept", 1, "again".into()).len(), half.len());
        assert_eq!(ask(&cache, "not kept", 1, "again".into()), "again");
    }
}
