//! A bounded cache that concurrent reconciles can share.

use std::borrow::Borrow;
use std::hash::Hash;
use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;

/// Twice the number of services in the largest fleet that 16 shards hold, at five tasks a service.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(5000).expect("not zero");

pub(crate) struct Cache<K, V>(Mutex<LruCache<K, V>>);

impl<K: Hash + Eq, V> Default for Cache<K, V> {
    fn default() -> Self {
        let mut cache = LruCache::unbounded();
        cache.resize(CAPACITY);
        Self(Mutex::new(cache))
    }
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.0.lock().get(key).cloned()
    }

    pub fn put(&self, key: K, value: V) {
        self.0.lock().put(key, value);
    }

    pub fn remove(&self, key: &K) {
        self.0.lock().pop(key);
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
