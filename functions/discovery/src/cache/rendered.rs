//! Each URL's answer, kept for as long as the reads are equal, and its renderer, kept beyond that.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use render::{prometheus, traefik};
use shared::Snapshot;

use crate::route::Route;

/// Room for both consumers of the largest fleet. Past it, the URL that was asked for least recently
/// is forgotten.
const MAX_BYTES: usize = 48 * 1024 * 1024;
/// What an answer takes besides its query and body, roughly.
const OVERHEAD: usize = 512;

/// All that an answer depends on, besides the reads and the settings.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub route: Route,
    pub parameters: String,
    pub gzip: bool,
    pub limit: Option<usize>,
}

/// What a URL's last answer leaves for its next.
#[derive(Default)]
pub(crate) struct Renderers {
    pub prometheus: Option<prometheus::Renderer>,
    pub traefik: Option<traefik::Renderer>,
}

pub(crate) struct RenderCache(Mutex<LruCache<Key, Kept>>);

struct Kept {
    /// The reads that it was rendered from.
    reads: Vec<Weak<Snapshot>>,
    body: Bytes,
    renderers: Renderers,
    size: usize,
}

impl Default for RenderCache {
    fn default() -> Self {
        Self(Mutex::new(LruCache::unbounded()))
    }
}

impl RenderCache {
    /// The body that `render` gave for this key and the same reads, or gives now.
    pub fn get_or_render(
        &self,
        key: Key,
        reads: &[&Arc<Snapshot>],
        render: impl FnOnce(&mut Renderers) -> Bytes,
    ) -> Bytes {
        let is_current = |kept: &&Kept| {
            kept.reads.iter().map(Weak::as_ptr).eq(reads.iter().map(|it| Arc::as_ptr(it)))
        };
        let mut renderers = {
            let mut all = self.0.lock();
            if let Some(kept) = all.get(&key).filter(is_current) {
                return kept.body.clone();
            }
            all.pop(&key).map(|it| it.renderers).unwrap_or_default()
        };
        let body = render(&mut renderers);
        let size = OVERHEAD
            + key.parameters.len()
            + body.len()
            + renderers.prometheus.as_ref().map_or(0, prometheus::Renderer::size)
            + renderers.traefik.as_ref().map_or(0, traefik::Renderer::size);
        let can_be_sent = key.limit.is_none_or(|limit| body.len() <= limit);
        if !reads.is_empty() && can_be_sent && size <= MAX_BYTES {
            let reads = reads.iter().map(|it| Arc::downgrade(it)).collect();
            self.keep(key, Kept { reads, body: body.clone(), renderers, size });
        }
        body
    }

    fn keep(&self, key: Key, kept: Kept) {
        let mut all = self.0.lock();
        all.put(key, kept);
        let mut used: usize = all.iter().map(|(_, it)| it.size).sum();
        while used > MAX_BYTES
            && let Some((_, oldest)) = all.pop_lru()
        {
            used -= oldest.size;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(cache: &RenderCache, query: &str, reads: &[&Arc<Snapshot>], body: Bytes) -> Bytes {
        let key =
            Key { route: Route::Status, parameters: query.to_owned(), gzip: false, limit: None };
        cache.get_or_render(key, reads, |_| body)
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
    fn past_the_limit_the_answer_that_was_asked_for_least_recently_goes() {
        let (cache, read) = (RenderCache::default(), &[&Arc::default()]);
        let all = Bytes::from(vec![0; MAX_BYTES]);
        for query in ["polled", "asked once", "polled", "new"] {
            ask(&cache, query, read, all.slice(..MAX_BYTES / 3));
        }
        assert_eq!(ask(&cache, "too large", read, all).len(), MAX_BYTES);
        let is_kept = |query| !ask(&cache, query, read, Bytes::new()).is_empty();
        assert_eq!(
            ["polled", "new", "asked once", "too large"].map(is_kept),
            [true, true, false, false]
        );
    }
}
