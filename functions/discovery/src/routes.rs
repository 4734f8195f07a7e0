//! From a request to its answer, whatever server it came through.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use aws_types::SdkConfig;
use bytes::Bytes;
use http::header::{
    ACCEPT_ENCODING, ALLOW, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use serde::Serialize;
use serde_json::json;
use shared::aws::{Clock, causes};
use shared::{Contents, SettingError, Settings, Snapshot, Store, Variables};
use strum::IntoEnumIterator;

use crate::answers::{Answers, Question};
use crate::auth::Auth;
use crate::gaps::gap;
use crate::reader::{DEADLINE, ReadError, Reader};
use crate::status::Report;
use crate::{Query, metrics, prometheus, traefik};

const JSON: &str = "application/json";

/// What can be asked for.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumIter, strum::EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum Route {
    /// http_sd target groups.
    Prometheus,
    /// Dynamic configuration.
    Traefik,
    /// Counts, the last sweep and problems.
    Status,
    /// The same counts for Prometheus.
    Metrics,
}

impl Route {
    /// The route at `path`. A Function URL ends in a slash, so people often double it.
    pub fn at(path: &str) -> Option<Self> {
        path.trim_matches('/').parse().ok()
    }
}

/// How long ago the last sweep finished. It is an extension of each response that read the marker.
#[derive(Clone, Copy, Debug)]
pub struct SweepAge(pub Duration);

/// The most bytes that the server can send as a JSON string. It is an extension of a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SizeLimit(pub usize);

/// Any answer but a 200. Both consumers keep their last state when they get one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    /// `message` is a sentence that names the fix.
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    /// `{"error": <message>}`.
    pub fn into_response(self) -> Response<Bytes> {
        let mut response = respond(JSON, to_json(&json!({ "error": self.message })));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        match self.status {
            StatusCode::UNAUTHORIZED => headers
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"cloudmap-sd\"")),
            StatusCode::METHOD_NOT_ALLOWED => {
                headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"))
            }
            _ => None,
        };
        response
    }
}

/// The routes, with their clients and caches.
pub struct Discovery {
    auth: Auth,
    reader: Reader,
    answers: Answers,
    clock: Clock,
}

impl Discovery {
    /// Reads the settings. Makes no call.
    pub fn new(config: &SdkConfig, variables: &Variables) -> Result<Self, SettingError> {
        let reader = Reader::new(Store::new(config, Settings::read(variables)?));
        let auth = Auth::new(config, variables)?;
        Ok(Self { auth, reader, answers: Answers::default(), clock: Clock::of(config) })
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> &Settings {
        self.reader.store().settings()
    }

    /// Checks the settings against Cloud Map and fetches the tokens, side by side. Only a wrong
    /// setting is an error: any other failure is met again, and answered, by the first poll.
    pub async fn start(&self) -> Result<(), SettingError> {
        let verify = tokio::time::timeout(DEADLINE, self.reader.store().verify());
        match futures::join!(verify, self.auth.warm_up()).0 {
            Ok(Err(shared::Error::Setting(error))) => Err(error),
            _ => Ok(()),
        }
    }

    /// Whether a request with these headers may read `route`.
    pub async fn authorize(&self, route: Route, headers: &HeaderMap) -> Result<(), Refusal> {
        self.auth.check(route, headers).await
    }

    /// Whether callers must have signed their requests, which only the server can tell.
    pub fn needs_signature(&self) -> bool {
        matches!(self.auth, Auth::Iam)
    }

    /// All that Cloud Map holds, from a read that is recent enough.
    pub async fn snapshot(&self) -> Result<Arc<Snapshot>, ReadError> {
        Ok(self.contents().await?.snapshot().into())
    }

    /// The same in less memory.
    pub async fn contents(&self) -> Result<Arc<Contents>, ReadError> {
        self.reader.contents().await
    }

    /// Answers one request.
    pub async fn handle(&self, request: &Request<()>) -> Response<Bytes> {
        let route = Route::at(request.uri().path());
        self.answer(route, request).await.unwrap_or_else(|refusal| {
            let (route, status) = (route.map(tracing::field::display), refusal.status.as_u16());
            if refusal.status.is_server_error() {
                tracing::error!(route, status, error = refusal.message, "a poll failed");
            } else {
                // The message may quote the URL, and so a label's value.
                tracing::warn!(route, status, "refused a request");
            }
            refusal.into_response()
        })
    }

    async fn answer(
        &self,
        route: Option<Route>,
        request: &Request<()>,
    ) -> Result<Response<Bytes>, Refusal> {
        let route = route.ok_or_else(|| {
            let routes: Vec<_> = Route::iter().map(|route| format!("/{route}")).collect();
            Refusal::new(
                StatusCode::NOT_FOUND,
                format!("There is no such route: use {}.", routes.join(", ")),
            )
        })?;
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "Use GET."));
        }
        self.authorize(route, request.headers()).await?;
        let parameters = request.uri().query().unwrap_or_default();
        let query = Query::for_stack(route, parameters, self.settings())
            .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error.to_string()))?;
        let contents = self.reader.contents().await.map_err(|error| {
            Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("Cloud Map could not be read: {}", causes(&error)),
            )
        })?;

        if matches!(route, Route::Prometheus | Route::Traefik)
            && let Some(gap) = gap(&query, &contents, self.settings())
        {
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, gap));
        }

        let compress = accepts_gzip(request.headers());
        let limit = request.extensions().get::<SizeLimit>().map(|limit| limit.0);
        // Repeated labels compress to nearly nothing.
        let limit = limit.filter(|_| route != Route::Prometheus || !compress);
        let question = Question { route, query: parameters.to_owned(), gzip: compress, limit };
        let body = self.answers.get_or_render(question, &contents, || {
            let body = self.render(route, &query, &contents, limit);
            if compress { gzip(&body) } else { body }
        });
        let content_type = if route == Route::Metrics { metrics::CONTENT_TYPE } else { JSON };
        let mut response = respond(content_type, body);
        if compress {
            response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        if let Some(sweep) = &contents.sweep {
            let age = self.clock.now().duration_since(sweep.finished_at);
            response.extensions_mut().insert(SweepAge(age.try_into().unwrap_or_default()));
        }
        Ok(response)
    }

    fn render(
        &self,
        route: Route,
        query: &Query,
        contents: &Contents,
        limit: Option<usize>,
    ) -> Bytes {
        let report = || Report::of(contents, self.settings(), query, limit);
        match route {
            Route::Prometheus => {
                let records = contents.tasks().filter(|it| query.shard.holds(&it.task.id));
                to_json(&prometheus::build(&query.filter.apply(records), limit, None))
            }
            Route::Traefik => {
                let (selection, home) = (query.filter.apply(contents.tasks()), &contents.home);
                traefik::build(&selection, &query.traefik, home.as_deref(), None).to_bytes().into()
            }
            Route::Status => to_json(&report()),
            Route::Metrics => metrics::render(&report()).into(),
        }
    }
}

fn to_json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("our documents have string keys and no failing field").into()
}

fn respond(content_type: &'static str, body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    let headers = [
        (CONTENT_TYPE, content_type),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Traefik asks for gzip. Prometheus's http_sd does not, and cannot read it.
fn accepts_gzip(headers: &HeaderMap) -> bool {
    let values = headers.get_all(ACCEPT_ENCODING).iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, "q=1"));
        let refused =
            weight.trim().strip_prefix("q=").and_then(|q| q.parse::<f32>().ok()) == Some(0.0);
        name.trim().eq_ignore_ascii_case("gzip") && !refused
    })
}

fn gzip(body: &[u8]) -> Bytes {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder
        .write_all(body)
        .and_then(|()| encoder.finish())
        .expect("writing to a Vec cannot fail")
        .into()
}
