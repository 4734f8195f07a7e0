//! The routes: each request is checked, and answered from one whole read of Cloud Map.

use std::sync::Arc;
use std::time::Duration;

use aws_types::SdkConfig;
use bytes::Bytes;
use http::header::{AGE, CONTENT_ENCODING, HOST};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use render::Limit;
use shared::aws::{Clock, causes};
use shared::{SettingError, Settings, Variables};
use strum::IntoEnumIterator;

use super::answers::{Answers, Delivery};
use super::query::{Query, QueryError};
use super::response::{FailedPoll, HttpError, JSON, SweepAge, accepts_gzip, respond};
use super::status::Status;
use super::view::{View, ViewError};
use super::{metrics, parameters};
use crate::auth::{Auth, Denial, Ranges, Rights};
use crate::catalogs::{Catalogs, DEADLINE, LastReads};
use crate::route::Route;
use crate::router_log::RouterLog;

/// What the log says about a 400 or a 403. The response's own message is not logged, because it may
/// quote the URL, and so a label's value.
const WRONG_PARAMETERS: &str = "A parameter is missing or wrong, and the answer to a poll with it \
                                says which.";

/// These parameters take time and memory to compile, so a readiness probe needs a token to use
/// them.
const COMPILED_PARAMETERS: [&str; 2] = ["constraints", "defaultRule"];

/// An extension of a request that came through a Function URL.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ViaFunctionUrl;

/// The state that a long-running server keeps when it replaces its [`Discovery`].
pub struct ServerMemory {
    last_reads: Arc<LastReads>,
    router_log: Arc<RouterLog>,
}

impl ServerMemory {
    /// A catalog that is down is served from its last complete read for `max_stale`.
    pub fn new(max_stale: Duration) -> Self {
        Self { last_reads: LastReads::new(max_stale).into(), router_log: RouterLog::new().into() }
    }
}

/// The routes, with their clients and caches.
pub struct Discovery {
    ranges: Ranges,
    auth: Auth,
    catalogs: Catalogs,
    answers: Answers,
    clock: Clock,
}

impl Discovery {
    /// Reads the settings. Makes no call.
    pub fn new(config: &SdkConfig, variables: &Variables) -> Result<Self, SettingError> {
        let catalogs = Catalogs::new(config, variables)?;
        Query::check_defaults(catalogs.store().settings())?;
        let ranges = Ranges::read(variables)?;
        let auth = Auth::new(config, variables)?;
        Ok(Self { ranges, auth, catalogs, answers: Answers::new(), clock: Clock::of(config) })
    }

    /// Makes it answer from stale reads, and log the changes of routers.
    #[must_use]
    pub fn with_memory(mut self, memory: &ServerMemory) -> Self {
        self.catalogs.last_reads = memory.last_reads.clone();
        self.answers.router_log = Some(memory.router_log.clone());
        self
    }

    /// Whether every token has been read.
    pub async fn has_tokens(&self) -> bool {
        self.auth.is_ready().await
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> &Settings {
        self.catalogs.store().settings()
    }

    /// Checks the settings against Cloud Map and fetches the tokens, concurrently. Only a wrong
    /// setting is an error. The first poll will meet any other failure again, and report it.
    pub async fn start(&self) -> Result<(), SettingError> {
        let verify = tokio::time::timeout(DEADLINE, self.catalogs.store().verify());
        match futures::join!(verify, self.auth.warm_up()).0 {
            Ok(Err(shared::Error::Setting(error))) => Err(error),
            _ => Ok(()),
        }
    }

    /// Whether a request with these headers may read `route`.
    pub async fn authorize(&self, route: Route, headers: &HeaderMap) -> Result<(), HttpError> {
        self.auth.check(route, headers).await.map(drop).map_err(denial_to_error)
    }

    /// Whether a poll with the parameters of `request` and the right token would get a 200 now. If
    /// not, it logs why. The parameter `for` names the poll's route.
    pub async fn is_ready(&self, request: &Request<()>) -> bool {
        let cause = match futures::join!(self.auth.is_ready(), self.probe(request)) {
            (false, _) => Some(Denial::TokensUnread.to_string()),
            (_, Ok(view)) => view.gap(),
            (_, Err(http_error)) if http_error.status.is_server_error() => Some(http_error.message),
            (_, Err(http_error)) if http_error.status == StatusCode::UNAUTHORIZED => {
                Some(http_error.message)
            }
            (_, Err(_)) => Some(WRONG_PARAMETERS.to_owned()),
        };
        cause.inspect(|cause| tracing::warn!(cause, "not ready")).is_none()
    }

    async fn probe(&self, request: &Request<()>) -> Result<View<'_>, HttpError> {
        let pairs = request.uri().query().unwrap_or_default().split('&');
        let (routes, others): (Vec<_>, Vec<_>) = pairs.partition(|it| it.starts_with("for="));
        let route = match routes[..] {
            [] => Route::Status,
            ["for=traefik"] => Route::Traefik,
            ["for=prometheus"] => Route::Prometheus,
            _ => return Err(HttpError::new(StatusCode::BAD_REQUEST, "Use for=traefik.")),
        };
        let rights = self.auth.check(route, request.headers()).await.unwrap_or(Rights::None);
        let others = others.join("&");
        let mut names = parameters::split(&others).into_iter().map(|(name, _)| name);
        if rights == Rights::None
            && let Some(name) = names.find(|name| COMPILED_PARAMETERS.contains(&name.as_str()))
        {
            let message = format!("A probe with {name} needs a token: leave that parameter out.");
            return Err(HttpError::new(StatusCode::UNAUTHORIZED, message));
        }
        self.read(route, &others, rights, request).await
    }

    /// Whether callers must have signed their requests, which only the server can tell.
    pub fn needs_signature(&self) -> bool {
        matches!(self.auth, Auth::Iam)
    }

    /// What `/status` would say to `request`, with the fleet behind it.
    pub async fn status(&self, request: &Request<()>) -> Result<Status, HttpError> {
        Ok(self.admit(Route::Status, request).await?.status(Limit::Uncompressed))
    }

    /// Answers one request.
    pub async fn handle(&self, request: &Request<()>) -> Response<Bytes> {
        let route = Route::at(request.uri().path());
        self.answer(route, request).await.unwrap_or_else(|http_error| {
            let is_wrong_poll = http_error.is_about_parameters && route.is_some_and(Route::is_poll);
            let route = route.map(tracing::field::display);
            let status = http_error.status.as_u16();
            if http_error.status.is_server_error() {
                tracing::error!(route, status, error = http_error.message, "a poll failed");
            } else if is_wrong_poll {
                tracing::error!(route, status, error = WRONG_PARAMETERS, "a poll failed");
            } else {
                tracing::warn!(route, status, "refused a request");
            }
            let mut response = http_error.into_response();
            if is_wrong_poll {
                response.extensions_mut().insert(FailedPoll);
            }
            response
        })
    }

    async fn answer(
        &self,
        route: Option<Route>,
        request: &Request<()>,
    ) -> Result<Response<Bytes>, HttpError> {
        let route = route.ok_or_else(|| {
            let routes: Vec<_> = Route::iter().map(|route| format!("/{route}")).collect();
            let message = format!("There is no such route: use {}.", routes.join(", "));
            HttpError::new(StatusCode::NOT_FOUND, message)
        })?;
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return Err(HttpError::new(StatusCode::METHOD_NOT_ALLOWED, "Use GET."));
        }
        let view = self.admit(route, request).await?;
        if route.is_poll()
            && let Some(gap) = view.gap()
        {
            return Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, gap));
        }
        for (source, _) in view.failures() {
            // Do not log the cause, which may quote a label's key. `/status` shows it.
            tracing::warn!(source = source.arn, "a source is left out");
        }

        let is_in_lambda = request.extensions().get::<ViaFunctionUrl>().is_some();
        let delivery = Delivery {
            limit: if is_in_lambda { Limit::Lambda } else { Limit::Uncompressed },
            is_compressed: accepts_gzip(request.headers()),
        };
        let content_type = if route == Route::Metrics { metrics::CONTENT_TYPE } else { JSON };
        let mut response = respond(content_type, self.answers.body(route, &view, delivery));
        if delivery.is_compressed {
            response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        if let Some(age) = view.stale_for() {
            response.headers_mut().insert(AGE, age.as_secs().into());
            if route.is_poll() {
                response.extensions_mut().insert(FailedPoll);
                for problem in view.stale_problems() {
                    tracing::error!(%route, error = problem.message, "a poll got a stale answer");
                }
            }
        }
        if let Some(sweep) = view.own().and_then(|it| it.sweep()) {
            let age = self.clock.now().duration_since(sweep.finished_at);
            response.extensions_mut().insert(SweepAge(age.try_into().unwrap_or_default()));
        }
        Ok(response)
    }

    /// Checks the address, the token and the parameters, and only then reads Cloud Map.
    async fn admit(&self, route: Route, request: &Request<()>) -> Result<View<'_>, HttpError> {
        self.ranges.check(request).map_err(denial_to_error)?;
        let rights = self.auth.check(route, request.headers()).await.map_err(denial_to_error)?;
        self.read(route, request.uri().query().unwrap_or_default(), rights, request).await
    }

    async fn read(
        &self,
        route: Route,
        parameters: &str,
        rights: Rights,
        request: &Request<()>,
    ) -> Result<View<'_>, HttpError> {
        let query = Query::parse(route, parameters, self.settings());
        let query = query.map_err(|error| bad_request(error, request))?;
        let allowed = rights.check(&query.own_label_keys);
        allowed.map_err(|denial| HttpError::of_parameters(denial.status(), denial.to_string()))?;
        View::of(&self.catalogs, query).await.map_err(|error| match error {
            ViewError::Query(error) => bad_request(error, request),
            ViewError::Read(error) => {
                let message = format!("Cloud Map could not be read: {}", causes(&error));
                HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message)
            }
        })
    }
}

fn bad_request(
    QueryError { mut message, correction }: QueryError,
    request: &Request<()>,
) -> HttpError {
    if let Some(parameters) = correction {
        let has_tls = request.extensions().get::<ViaFunctionUrl>().is_some();
        let scheme = if has_tls { "https" } else { "http" };
        let host = request.headers().get(HOST).and_then(|it| it.to_str().ok());
        let origin = host.map(|host| format!("{scheme}://{host}")).unwrap_or_default();
        message += &format!(" Use {origin}/traefik?{parameters}");
    }
    HttpError::of_parameters(StatusCode::BAD_REQUEST, message)
}

fn denial_to_error(denial: Denial) -> HttpError {
    HttpError::new(denial.status(), denial.to_string())
}
