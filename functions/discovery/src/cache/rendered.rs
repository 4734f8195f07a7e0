//! Rendered answers, kept for as long as the records are equal.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use shared::Contents;

use crate::route::Route;

/// Room for every shard of the largest fleet. Past it, an answer is rendered each time.
const MAX_BYTES: usize = 32 * 1024 * 1024;
/// What an answer takes besides its query and body, roughly.
const OVERHEAD: usize = 128;

/// All that an answer depends on, besides the reads and the settings.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub route: Route,
    pub parameters: String,
    pub gzip: bool,
    pub limit: Option<usize>,
}

#[derive(Default)]
pub(crate) struct RenderCache(Mutex<HashMap<Key, Kept>>);

struct Kept {
    /// The reads that it was rendered from. A reader drops one when its catalog has changed.
    reads: Vec<Weak<Contents>>,
    body: Bytes,
}

impl RenderCache {
    /// The body that `render` gave for this key and the same reads, or gives now.
    pub fn get_or_render(
        &self,
        key: Key,
        reads: &[&Arc<Contents>],
        render: impl FnOnce() -> Bytes,
    ) -> Bytes {
        let is_current = |kept: &&Kept| {
            kept.reads.iter().map(Weak::as_ptr).eq(reads.iter().map(|it| Arc::as_ptr(it)))
        };
        {
            let mut all = self.0.lock();
            if let Some(kept) = all.get(&key).filter(is_current) {
                return kept.body.clone();
            }
            all.retain(|_, kept| kept.reads.iter().all(|it| it.strong_count() > 0));
        }
        let body = render();
        let mut all = self.0.lock();
        let size = |key: &Key, body: &Bytes| OVERHEAD + key.parameters.len() + body.len();
        let used: usize = all.iter().map(|(key, kept)| size(key, &kept.body)).sum();
        if !reads.is_empty() && used + size(&key, &body) <= MAX_BYTES {
            let reads = reads.iter().map(|it| Arc::downgrade(it)).collect();
            all.insert(key, Kept { reads, body: body.clone() });
        }
        body
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(cache: &RenderCache, query: &str, reads: &[&Arc<Contents>], body: Bytes) -> Bytes {
        let key =
            Key { route: Route::Status, parameters: query.to_owned(), gzip: false, limit: None };
        cache.get_or_render(key, reads, || body)
    }

    #[test]
    fn an_answer_is_kept_until_a_read_differs() {
        let (cache, one, two) = (RenderCache::default(), &Arc::default(), &Arc::default());
        assert_eq!(ask(&cache, "a", &[one], "first".into()), "first");
        assert_eq!(ask(&cache, "b", &[two], "other".into()), "other");
        assert_eq!(ask(&cache, "a", &[one], "second".into()), "first");
        assert_eq!(ask(&cache, "a", &[one, two], "third".into()), "third");
        assert_eq!(ask(&cache, "a", &[two], "fourth".into()), "fourth");
    }

    #[test]
    fn answers_past_the_limit_are_served_and_not_kept_until_there_is_room() {
        let (cache, half) = (RenderCache::default(), Bytes::from(vec![0; MAX_BYTES / 2]));
        let mut read = Arc::default();
        for query in ["kept", "not kept"] {
            assert_eq!(ask(&cache, query, &[&read], half.clone()).len(), half.len());
        }
        assert_eq!(ask(&cache, "kept", &[&read], "again".into()).len(), half.len());
        assert_eq!(ask(&cache, "not kept", &[&read], "again".into()), "again");
        read = Arc::default();
        ask(&cache, "later", &[&read], half.clone());
        assert_eq!(ask(&cache, "later", &[&read], "again".into()).len(), half.len());
    }
}
