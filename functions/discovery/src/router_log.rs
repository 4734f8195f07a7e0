//! Logs each router that appears, closes, opens, changes or disappears between two polls of a URL.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::num::NonZeroUsize;

use lru::LruCache;
use model::{Owner, text};
use parking_lot::Mutex;
use render::traefik::{Protocol, Route};

/// How many URLs are remembered. The next poll of a forgotten URL is logged as its first.
const URLS: NonZeroUsize = NonZeroUsize::new(16).expect("not zero");

type Routers = HashMap<(Protocol, String), Served>;

/// What was last served for each URL. It logs names, and no label's value.
pub(crate) struct RouterLog {
    hasher: RandomState,
    by_url: Mutex<LruCache<u64, Routers>>,
}

struct Served {
    cluster: String,
    service: String,
    is_closed: bool,
    checksum: u32,
}

impl RouterLog {
    pub fn new() -> Self {
        Self { hasher: RandomState::new(), by_url: Mutex::new(LruCache::new(URLS)) }
    }

    /// Takes note that the URL with these `parameters` has been given `routes`.
    pub fn note(&self, parameters: impl Hash, routes: &[Route]) {
        let url = self.hasher.hash_one(parameters);
        let mut by_url = self.by_url.lock();
        let last = by_url.pop(&url);
        let is_first = last.is_none();
        if is_first {
            tracing::info!(routers = routes.len(), "answered the first poll of a URL");
        }
        let mut last = last.unwrap_or_default();
        let mut current = Routers::new();
        for route in routes {
            let name = (route.protocol, route.router.clone());
            let now = Served::of(route);
            let change = match last.remove(&name) {
                None if now.is_closed => Some("closed"),
                None => (!is_first).then_some("appeared"),
                Some(before) => now.change_since(&before),
            };
            if let Some(change) = change {
                now.log(&name, change);
            }
            current.insert(name, now);
        }
        for (name, before) in &last {
            before.log(name, "went");
        }
        by_url.put(url, current);
    }
}

impl Served {
    fn of(route: &Route) -> Self {
        Self {
            cluster: route.cluster.clone(),
            service: Owner::name_in(&route.group).to_owned(),
            is_closed: route.fails_closed,
            checksum: route.checksum,
        }
    }

    fn change_since(&self, before: &Self) -> Option<&'static str> {
        if self.is_closed != before.is_closed {
            return Some(if self.is_closed { "closed" } else { "opened" });
        }
        let has_other_owner = self.cluster != before.cluster || self.service != before.service;
        (has_other_owner || self.checksum != before.checksum).then_some("changed")
    }

    fn log(&self, (protocol, router): &(Protocol, String), change: &str) {
        let [cluster, service, router] =
            [&self.cluster, &self.service, router].map(|it| text::escape(it));
        tracing::info!(cluster, service, %protocol, router, change, "a router changed");
    }
}
