//! The routes: each request is checked, and answered from one whole read of Cloud Map.

use aws_types::SdkConfig;
use bytes::Bytes;
use http::header::{CONTENT_ENCODING, HOST};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use render::{prometheus, traefik};
use shared::aws::{Clock, causes};
use shared::{SettingError, Settings, Variables};
use strum::IntoEnumIterator;

use super::metrics;
use super::query::{Query, QueryError};
use super::reading::{Reading, ReadingError};
use super::response::{JSON, Refusal, SweepAge, WrongPoll, accepts_gzip, gzip, respond, to_json};
use super::status::Status;
use crate::auth::{Auth, Denial, Ranges, Rights};
use crate::cache::rendered::{Key, RenderCache, Renderers};
use crate::cache::snapshot::DEADLINE;
use crate::catalogs::Catalogs;
use crate::route::Route;

/// What the log says of a 400 or a 403. The answer itself may quote the URL, and so a label's value.
const WRONG_PARAMETERS: &str = "A parameter is missing or wrong, and the answer to a poll with it \
                                says which. /traefik needs version and cluster.";

/// The most bytes that the server can send as a JSON string. It is an extension of a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SizeLimit(pub usize);

/// The routes, with their clients and caches.
pub struct Discovery {
    ranges: Ranges,
    auth: Auth,
    catalogs: Catalogs,
    rendered: RenderCache,
    clock: Clock,
}

impl Discovery {
    /// Reads the settings. Makes no call.
    pub fn new(config: &SdkConfig, variables: &Variables) -> Result<Self, SettingError> {
        let catalogs = Catalogs::new(config, variables)?;
        Query::check_defaults(catalogs.store().settings())?;
        let (ranges, auth) = (Ranges::read(variables)?, Auth::new(config, variables)?);
        Ok(Self {
            ranges,
            auth,
            catalogs,
            rendered: RenderCache::default(),
            clock: Clock::of(config),
        })
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> &Settings {
        self.catalogs.store().settings()
    }

    /// Checks the settings against Cloud Map and fetches the tokens, side by side. Only a wrong
    /// setting is an error: any other failure is met again, and answered, by the first poll.
    pub async fn start(&self) -> Result<(), SettingError> {
        let verify = tokio::time::timeout(DEADLINE, self.catalogs.store().verify());
        match futures::join!(verify, self.auth.warm_up()).0 {
            Ok(Err(shared::Error::Setting(error))) => Err(error),
            _ => Ok(()),
        }
    }

    /// Whether a request with these headers may read `route`.
    pub async fn authorize(&self, route: Route, headers: &HeaderMap) -> Result<(), Refusal> {
        self.auth.check(route, headers).await.map(drop).map_err(refusal)
    }

    /// Whether a poll with the parameters of `request` and the right token would get a 200 now. If
    /// not, it logs why. The parameter `for` names the poll's route.
    pub async fn is_ready(&self, request: &Request<()>) -> bool {
        let cause = match futures::join!(self.auth.is_ready(), self.probe(request)) {
            (false, _) => Some(Denial::TokensUnread.to_string()),
            (_, Ok(reading)) => reading.gap(),
            (_, Err(refusal)) if refusal.status.is_server_error() => Some(refusal.message),
            (_, Err(_)) => Some(WRONG_PARAMETERS.to_owned()),
        };
        cause.inspect(|cause| tracing::warn!(cause, "not ready")).is_none()
    }

    async fn probe(&self, request: &Request<()>) -> Result<Reading<'_>, Refusal> {
        let pairs = request.uri().query().unwrap_or_default().split('&');
        let (routes, others): (Vec<_>, Vec<_>) = pairs.partition(|it| it.starts_with("for="));
        let route = match routes[..] {
            [] => Route::Status,
            ["for=traefik"] => Route::Traefik,
            ["for=prometheus"] => Route::Prometheus,
            _ => return Err(Refusal::new(StatusCode::BAD_REQUEST, "Use for=traefik.")),
        };
        let rights = self.auth.check(route, request.headers()).await.unwrap_or(Rights::None);
        self.read(route, &others.join("&"), rights, request).await
    }

    /// Whether callers must have signed their requests, which only the server can tell.
    pub fn needs_signature(&self) -> bool {
        matches!(self.auth, Auth::Iam)
    }

    /// What `/status` would say to `request`, with the fleet behind it.
    pub async fn status(&self, request: &Request<()>) -> Result<Status, Refusal> {
        Ok(self.admit(Route::Status, request).await?.status(None))
    }

    /// Answers one request.
    pub async fn handle(&self, request: &Request<()>) -> Response<Bytes> {
        let route = Route::at(request.uri().path());
        self.answer(route, request).await.unwrap_or_else(|refusal| {
            let is_wrong_poll = refusal.is_about_parameters && route.is_some_and(Route::is_poll);
            let (route, status) = (route.map(tracing::field::display), refusal.status.as_u16());
            if refusal.status.is_server_error() {
                tracing::error!(route, status, error = refusal.message, "a poll failed");
            } else if is_wrong_poll {
                tracing::error!(route, status, error = WRONG_PARAMETERS, "a poll failed");
            } else {
                tracing::warn!(route, status, "refused a request");
            }
            let mut response = refusal.into_response();
            if is_wrong_poll {
                response.extensions_mut().insert(WrongPoll);
            }
            response
        })
    }

    async fn answer(
        &self,
        route: Option<Route>,
        request: &Request<()>,
    ) -> Result<Response<Bytes>, Refusal> {
        let route = route.ok_or_else(|| {
            let routes: Vec<_> = Route::iter().map(|route| format!("/{route}")).collect();
            let message = format!("There is no such route: use {}.", routes.join(", "));
            Refusal::new(StatusCode::NOT_FOUND, message)
        })?;
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "Use GET."));
        }
        let reading = self.admit(route, request).await?;
        let is_poll = route.is_poll();
        if is_poll && let Some(gap) = reading.gap() {
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, gap));
        }
        let mut reads = reading.reads();
        for (source, _) in reading.failures() {
            // Why may quote a label's key, and /status has it.
            tracing::warn!(source = source.arn, "a source is left out");
            if !is_poll {
                // A report quotes the failure, which the reads do not show, so it is not kept.
                reads.clear();
            }
        }

        let compress = accepts_gzip(request.headers());
        let limit = request.extensions().get::<SizeLimit>().map(|limit| limit.0);
        // Repeated labels compress to nearly nothing.
        let limit = limit.filter(|_| route != Route::Prometheus || !compress);
        let parameters = request.uri().query().unwrap_or_default().to_owned();
        let key = Key { route, parameters, gzip: compress, limit };
        let body = self.rendered.get_or_render(key, &reads, |renderers| {
            let body = render(route, &reading, limit, renderers);
            if compress { gzip(&body) } else { body }
        });
        let content_type = if route == Route::Metrics { metrics::CONTENT_TYPE } else { JSON };
        let mut response = respond(content_type, body);
        if compress {
            response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        if let Some(sweep) = reading.own().and_then(|it| it.sweep()) {
            let age = self.clock.now().duration_since(sweep.finished_at);
            response.extensions_mut().insert(SweepAge(age.try_into().unwrap_or_default()));
        }
        Ok(response)
    }

    /// Checks the address, the token and the parameters, and only then reads Cloud Map.
    async fn admit(&self, route: Route, request: &Request<()>) -> Result<Reading<'_>, Refusal> {
        self.ranges.check(request).map_err(refusal)?;
        let rights = self.auth.check(route, request.headers()).await.map_err(refusal)?;
        self.read(route, request.uri().query().unwrap_or_default(), rights, request).await
    }

    async fn read(
        &self,
        route: Route,
        parameters: &str,
        rights: Rights,
        request: &Request<()>,
    ) -> Result<Reading<'_>, Refusal> {
        let query = Query::parse(route, parameters, self.settings());
        let query = query.map_err(|error| bad_request(error, request))?;
        let allowed = rights.check(&query.own_label_keys);
        allowed.map_err(|denial| Refusal::of_parameters(denial.status(), denial.to_string()))?;
        Reading::of(&self.catalogs, query).await.map_err(|error| match error {
            ReadingError::Query(error) => bad_request(error, request),
            ReadingError::Read(error) => {
                let message = format!("Cloud Map could not be read: {}", causes(&error));
                Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message)
            }
        })
    }
}

fn bad_request(
    QueryError { mut message, correction }: QueryError,
    request: &Request<()>,
) -> Refusal {
    if let Some(parameters) = correction {
        // Only a Function URL has a size limit, and only it speaks TLS.
        let has_tls = request.extensions().get::<SizeLimit>().is_some();
        let scheme = if has_tls { "https" } else { "http" };
        let host = request.headers().get(HOST).and_then(|it| it.to_str().ok());
        let origin = host.map(|host| format!("{scheme}://{host}")).unwrap_or_default();
        message += &format!(" Use {origin}/traefik?{parameters}");
    }
    Refusal::of_parameters(StatusCode::BAD_REQUEST, message)
}

fn render(route: Route, reading: &Reading, limit: Option<usize>, kept: &mut Renderers) -> Bytes {
    let query = &reading.query;
    match route {
        Route::Prometheus => {
            let new =
                || prometheus::Renderer::new(query.filter.clone(), query.shape.clone(), limit);
            kept.prometheus.get_or_insert_with(new).render(&reading.snapshot().records).into()
        }
        Route::Traefik => {
            let new =
                || traefik::Renderer::new(query.traefik_filter.clone(), query.traefik.clone());
            let snapshot = reading.snapshot();
            kept.traefik.get_or_insert_with(new).render(&snapshot.records, &snapshot.home).into()
        }
        Route::Status => to_json(&reading.status(limit)),
        Route::Metrics => metrics::render(&reading.status(limit)).into(),
    }
}

fn refusal(denial: Denial) -> Refusal {
    Refusal::new(denial.status(), denial.to_string())
}
