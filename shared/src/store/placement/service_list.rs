//! Lists Cloud Map services within the rate limit of `ListServices`.
//!
//! That limit is 2 calls a second for the whole account, and a listing of one namespace pages
//! through the services of all. A listing can therefore outlast the poll that needs it, so it keeps
//! its place, and the next caller takes it further.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::scope::{CloudMapService, Listing, ServiceToRead};
use crate::aws::AwsError;
use crate::aws::cloud_map::{CloudMap, Namespace, Service};
use crate::settings::{Settings, Variable};
use crate::store::error::Error;

/// How long a list is reused before the next listing starts.
const TTL: Duration = Duration::from_secs(30);
/// Once a listing has hit the rate limit, its result is reused this long for each call that it
/// took. A reader then uses an eighth of the limit.
const TTL_PER_CALL: Duration = Duration::from_secs(4);
/// While a new listing is unfinished, the last list is used until it is this many times its TTL
/// old.
const MAX_STALE_TTLS: u32 = 3;
/// How long a caller waits for a new listing while the last list is still usable.
const LISTING_WAIT: Duration = Duration::from_secs(1);
/// The calls that the limit allows at once.
const BURST: u32 = 10;
/// The time in which the limit allows one more call.
const REFILL: Duration = Duration::from_millis(500);
/// A page that is throttled this often in a row is a failure.
const MAX_THROTTLES: u32 = 3;

/// The listing of one namespace. A caller that is cancelled loses only the page under way.
#[derive(Default)]
pub(super) struct Pages {
    services: Vec<Service>,
    token: Option<String>,
    calls: u32,
}

impl Pages {
    /// Reads the remaining pages, and returns all the services.
    pub async fn finish(
        &mut self,
        cloud_map: &CloudMap,
        namespace: &str,
    ) -> Result<Vec<Service>, AwsError> {
        let mut throttles = 0;
        loop {
            match cloud_map.service_page(namespace, self.token.clone()).await {
                Ok((page, next)) => {
                    self.services.extend(page);
                    self.token = next;
                    self.calls += 1;
                    throttles = 0;
                    if self.token.is_none() {
                        return Ok(std::mem::take(&mut self.services));
                    }
                }
                Err(error) if error.is_throttled() => {
                    throttles += 1;
                    if throttles == MAX_THROTTLES {
                        return Err(error);
                    }
                    sleep(REFILL).await;
                }
                Err(error) => {
                    // Start over next time, in case the page token caused the error.
                    self.services = Vec::new();
                    self.token = None;
                    return Err(error);
                }
            }
        }
    }
}

/// The services of the namespaces that `in-place` annotates.
pub(super) struct ServiceList {
    cloud_map: CloudMap,
    names: Vec<String>,
    min_ttl: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last: Option<List>,
    partial: Option<PartialListing>,
}

struct List {
    started: Instant,
    ttl: Duration,
    sources: Arc<[ServiceToRead]>,
}

struct PartialListing {
    started: Instant,
    /// The namespaces that remain to be listed. `pages` belongs to the last of them.
    namespaces: Vec<Namespace>,
    pages: Pages,
    sources: Vec<ServiceToRead>,
}

impl ServiceList {
    pub fn new(settings: &Settings, cloud_map: CloudMap) -> Self {
        let min_ttl = if settings.cache.is_zero() { Duration::ZERO } else { TTL };
        Self { cloud_map, names: settings.namespaces.clone(), min_ttl, state: Mutex::default() }
    }

    /// The configured namespaces. Each listing looks them up again, because a recreated namespace
    /// has a new id.
    pub async fn namespaces(&self) -> Result<Vec<Namespace>, Error> {
        let mut all = self.cloud_map.namespaces().await?;
        if let Some(name) = self.names.iter().find(|name| !all.iter().any(|it| it.name == **name)) {
            let known: Vec<_> = all.iter().map(|it| it.name.as_str()).collect();
            let rest = format!("holds {name:?}, which is no namespace here: choose from {known:?}");
            return Err(Variable::Namespaces.error(rest).into());
        }
        all.retain(|namespace| self.names.contains(&namespace.name));
        Ok(all)
    }

    pub async fn get(
        &self,
        listing: Listing,
        own_account: &str,
    ) -> Result<Arc<[ServiceToRead]>, Error> {
        let mut state = self.state.lock().await;
        if listing == Listing::Fresh && state.last.take().is_some() {
            state.partial = None;
        }
        let younger_than = |ttls: u32| {
            let last = state.last.as_ref().filter(|it| it.started.elapsed() < it.ttl * ttls);
            last.map(|list| list.sources.clone())
        };
        match (younger_than(1), younger_than(MAX_STALE_TTLS)) {
            (Some(current), _) => Ok(current),
            (None, None) => self.list(&mut state, own_account).await,
            (None, Some(last)) => {
                match timeout(LISTING_WAIT, self.list(&mut state, own_account)).await {
                    Ok(Err(Error::Aws(error))) if error.is_throttled() => Ok(last),
                    Ok(listed) => listed,
                    Err(_) => Ok(last),
                }
            }
        }
    }

    async fn list(
        &self,
        state: &mut State,
        own_account: &str,
    ) -> Result<Arc<[ServiceToRead]>, Error> {
        let ttl = |calls| TTL.max(TTL_PER_CALL * calls);
        let is_too_old =
            |it: &PartialListing| it.started.elapsed() > ttl(it.pages.calls) * MAX_STALE_TTLS;
        let listing = match state.partial.take().filter(|it| !is_too_old(it)) {
            Some(listing) => listing,
            None => PartialListing {
                started: Instant::now(),
                namespaces: self.namespaces().await?,
                pages: Pages::default(),
                sources: Vec::new(),
            },
        };
        let listing = state.partial.insert(listing);
        while let Some(namespace) = listing.namespaces.last() {
            let owner = Some(namespace.account()).filter(|account| *account != own_account);
            let name = if owner.is_some() { &namespace.arn } else { &namespace.id };
            let services = match listing.pages.finish(&self.cloud_map, name).await {
                Ok(services) => services,
                Err(error) => {
                    state.partial.take_if(|_| !error.is_throttled());
                    return Err(error.into());
                }
            };
            listing.sources.extend(services.into_iter().map(|it| source(it, namespace, owner)));
            listing.namespaces.pop();
        }
        // The SDK's own retries hide most throttled calls, but not the time that they take.
        let has_met_the_limit =
            listing.pages.calls > BURST && listing.started.elapsed() > LISTING_WAIT;
        let list = List {
            started: listing.started,
            ttl: if has_met_the_limit { ttl(listing.pages.calls) } else { self.min_ttl },
            sources: std::mem::take(&mut listing.sources).into(),
        };
        state.partial = None;
        Ok(state.last.insert(list).sources.clone())
    }
}

fn source(service: Service, namespace: &Namespace, owner: Option<&str>) -> ServiceToRead {
    ServiceToRead {
        cloud_map_service: CloudMapService::Ecs(service.arn),
        http_name: namespace.http_name.clone(),
        owner: owner.map(str::to_owned),
        service: service.name,
        managed_by: service
            .description
            .and_then(|text| text.strip_prefix("Managed by ").map(str::to_owned))
            .filter(|arn| arn.starts_with("arn:") && arn.matches('/').count() == 2),
    }
}
