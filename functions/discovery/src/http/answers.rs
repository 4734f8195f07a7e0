//! Builds the body of each route's 200, within the size that the server can send.

use std::io::Write;
use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use render::traefik::{Configuration, Detail, LabelCache};
use render::{Limit, prometheus};

use super::metrics;
use super::parameters::Pairs;
use super::response::{fits_as_base64, gzip, to_json};
use super::view::View;
use crate::route::Route;
use crate::router_log::RouterLog;

/// How many URLs of `/traefik` keep their decoded labels. Each cache takes no more memory than its
/// poll did. Further URLs still work, but their labels are decoded again.
const CACHED_URLS: NonZeroUsize = NonZeroUsize::new(3).expect("not zero");

/// How a body will be sent.
#[derive(Clone, Copy)]
pub(super) struct Delivery {
    /// The limit on a body that is not compressed.
    pub limit: Limit,
    pub is_compressed: bool,
}

impl Delivery {
    fn encode(self, body: Bytes) -> Bytes {
        if self.is_compressed { gzip(|to| to.write_all(&body)) } else { body }
    }

    /// Calls `build` with the largest limit whose result can be sent.
    fn fit<T>(self, mut build: impl FnMut(Limit) -> (Bytes, T)) -> (Bytes, T) {
        if self.is_compressed && self.limit == Limit::Lambda {
            let built = build(Limit::Uncompressed);
            if fits_as_base64(&built.0) {
                return built;
            }
        }
        build(self.limit)
    }
}

pub(super) struct Answers {
    label_caches: Mutex<LruCache<Pairs, LabelCache>>,
    pub router_log: Option<Arc<RouterLog>>,
}

impl Answers {
    pub fn new() -> Self {
        Self { label_caches: Mutex::new(LruCache::new(CACHED_URLS)), router_log: None }
    }

    pub fn body(&self, route: Route, view: &View, delivery: Delivery) -> Bytes {
        match route {
            Route::Prometheus => targets(view, delivery),
            Route::Traefik => self.routes(view, delivery),
            Route::Status => delivery.encode(to_json(&view.status(delivery.limit))),
            Route::Metrics => {
                let text = metrics::render(&view.status(delivery.limit), &view.query.shape);
                delivery.encode(text.into())
            }
        }
    }

    fn routes(&self, view: &View, delivery: Delivery) -> Bytes {
        let query = &view.query;
        let snapshot = view.snapshot();
        let selection = query.traefik_filter.apply(&snapshot.records);
        // Take the cache out of the lock, so that two polls do not wait for each other.
        let mut cache = self.label_caches.lock().pop(&query.traefik_pairs).unwrap_or_default();
        let (body, routes) = delivery.fit(|limit| {
            let options = query.traefik.clone().within(limit);
            let detail =
                if self.router_log.is_some() { Detail::Routes(None) } else { Detail::None };
            let configuration = cache.build(&selection, &options, &snapshot.home, detail);
            (encode_routes(&configuration, delivery), configuration.routes())
        });
        self.label_caches.lock().put(query.traefik_pairs.clone(), cache);
        if let Some(log) = &self.router_log {
            log.note(&query.traefik_pairs, &routes);
        }
        body
    }
}

fn encode_routes(configuration: &Configuration, delivery: Delivery) -> Bytes {
    if delivery.is_compressed {
        gzip(|to| configuration.write(to))
    } else {
        configuration.to_bytes().into()
    }
}

fn targets(view: &View, delivery: Delivery) -> Bytes {
    let snapshot = view.snapshot();
    let selection = view.query.filter.apply(&snapshot.records);
    let (body, ()) = delivery.fit(|limit| {
        let json = prometheus::build(&selection, &view.query.shape, limit);
        (delivery.encode(json.into()), ())
    });
    body
}
