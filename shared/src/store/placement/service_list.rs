//! Lists Cloud Map services within the rate limit of `ListServices`.
//!
//! That limit is 2 calls a second for the whole account, and a listing of one namespace pages
//! through the services of all. A listing can therefore outlast the poll that needs it, so it keeps
//! its place, and the next caller takes it further.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::site::{Listing, ServiceToRead, Site};
use crate::aws::AwsError;
use crate::aws::cloud_map::{CloudMap, Namespace, Service};
use crate::settings::{Settings, Variable};
use crate::store::error::Error;

/// How long a list is reused before the next listing starts.
const LIFE: Duration = Duration::from_secs(30);
/// Once the limit is met, a list lives this long for each call that it took. A reader then uses an
/// eighth of the limit.
const LIFE_PER_CALL: Duration = Duration::from_secs(4);
/// A list stands in for an unfinished listing until it is this many lives old.
const LIVES: u32 = 3;
/// The most that a caller spends on the listing while the last list can stand in.
const TURN: Duration = Duration::from_secs(1);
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
                    (self.token, self.calls, throttles) = (next, self.calls + 1, 0);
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
                    // The token may be what was refused.
                    (self.services, self.token) = (Vec::new(), None);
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
    least_life: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last: Option<List>,
    under_way: Option<UnderWay>,
}

struct List {
    started: Instant,
    life: Duration,
    sources: Arc<[ServiceToRead]>,
}

struct UnderWay {
    started: Instant,
    /// The namespaces that are left. `pages` is of the last.
    namespaces: Vec<Namespace>,
    pages: Pages,
    sources: Vec<ServiceToRead>,
}

impl ServiceList {
    pub fn new(settings: &Settings, cloud_map: CloudMap) -> Self {
        let least_life = if settings.cache.is_zero() { Duration::ZERO } else { LIFE };
        Self { cloud_map, names: settings.namespaces.clone(), least_life, state: Mutex::default() }
    }

    /// Asked for each listing: a namespace that is deleted and made again has another id.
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
            state.under_way = None;
        }
        let younger_than = |lives: u32| {
            let last = state.last.as_ref().filter(|it| it.started.elapsed() < it.life * lives);
            last.map(|list| list.sources.clone())
        };
        match (younger_than(1), younger_than(LIVES)) {
            (Some(current), _) => Ok(current),
            (None, None) => self.list(&mut state, own_account).await,
            (None, Some(last)) => match timeout(TURN, self.list(&mut state, own_account)).await {
                Ok(Err(Error::Aws(error))) if error.is_throttled() => Ok(last),
                Ok(listed) => listed,
                Err(_) => Ok(last),
            },
        }
    }

    async fn list(
        &self,
        state: &mut State,
        own_account: &str,
    ) -> Result<Arc<[ServiceToRead]>, Error> {
        let life = |calls| LIFE.max(LIFE_PER_CALL * calls);
        let is_too_old = |it: &UnderWay| it.started.elapsed() > life(it.pages.calls) * LIVES;
        let listing = match state.under_way.take().filter(|it| !is_too_old(it)) {
            Some(listing) => listing,
            None => UnderWay {
                started: Instant::now(),
                namespaces: self.namespaces().await?,
                pages: Pages::default(),
                sources: Vec::new(),
            },
        };
        let listing = state.under_way.insert(listing);
        while let Some(namespace) = listing.namespaces.last() {
            let owner = Some(namespace.account()).filter(|account| *account != own_account);
            let name = if owner.is_some() { &namespace.arn } else { &namespace.id };
            let services = match listing.pages.finish(&self.cloud_map, name).await {
                Ok(services) => services,
                Err(error) => {
                    state.under_way.take_if(|_| !error.is_throttled());
                    return Err(error.into());
                }
            };
            listing.sources.extend(services.into_iter().map(|it| source(it, namespace, owner)));
            listing.namespaces.pop();
        }
        // The SDK's own retries hide most throttled calls, but not the time that they take.
        let has_met_the_limit = listing.pages.calls > BURST && listing.started.elapsed() > TURN;
        let list = List {
            started: listing.started,
            life: if has_met_the_limit { life(listing.pages.calls) } else { self.least_life },
            sources: std::mem::take(&mut listing.sources).into(),
        };
        state.under_way = None;
        Ok(state.last.insert(list).sources.clone())
    }
}

fn source(service: Service, namespace: &Namespace, owner: Option<&str>) -> ServiceToRead {
    ServiceToRead {
        site: Site::Ecs(service.arn),
        http_name: namespace.http_name.clone(),
        owner: owner.map(str::to_owned),
        service: service.name,
        managed_by: service
            .description
            .and_then(|text| text.strip_prefix("Managed by ").map(str::to_owned))
            .filter(|arn| arn.starts_with("arn:") && arn.matches('/').count() == 2),
    }
}
