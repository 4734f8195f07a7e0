//! Discovery's routes on a socket, with the page at `/` and two health routes.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use discovery::Discovery;
use http::header::{AGE, CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{Request, StatusCode};
use tokio::sync::watch;

use crate::report::page::{self, Search};

/// Where `serve` and `demo` listen unless they are told otherwise.
pub const DEFAULT_PORT: u16 = 8470;

/// The current [`Discovery`], which is replaced when the stack's settings change.
pub type Current = watch::Receiver<Arc<Discovery>>;

pub fn router(current: Current) -> Router {
    Router::new()
        .route("/", get(show_page))
        // This does not read Cloud Map, because restarting the process would not fix an outage
        // there.
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(show_readiness))
        .fallback(answer)
        .with_state(current)
}

/// Catches Ctrl-C and SIGTERM from now on, and ends at the first.
#[cfg(unix)]
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Ends at Ctrl-C.
#[cfg(not(unix))]
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

async fn answer(State(current): State<Current>, request: Parts) -> Response {
    let discovery = current.borrow().clone();
    discovery.handle(&Request::from_parts(request, ())).await.map(Body::from)
}

async fn show_readiness(State(current): State<Current>, request: Parts) -> Response {
    let discovery = current.borrow().clone();
    if discovery.is_ready(&Request::from_parts(request, ())).await {
        return "ok\n".into_response();
    }
    // The response gives no cause, because this route needs no token.
    (StatusCode::SERVICE_UNAVAILABLE, "not ready: the log has the cause\n").into_response()
}

/// The page says what `/status` does and more, so it has the same tokens and parameters.
async fn show_page(State(current): State<Current>, mut request: Parts) -> Response {
    let discovery = current.borrow().clone();
    let search = Search::parse(request.uri.query().unwrap_or_default());
    match format!("/?{}", search.other_parameters()).parse() {
        Ok(uri) => request.uri = uri,
        Err(_) => return StatusCode::URI_TOO_LONG.into_response(),
    }
    let status = match discovery.status(&Request::from_parts(request, ())).await {
        Ok(status) => status,
        Err(error) => return error.into_response().map(Body::from),
    };
    let policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'";
    let headers = [
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CONTENT_SECURITY_POLICY, policy),
    ];
    let stale = status.reads.iter().filter(|read| read.is_stale);
    let age = stale.map(|read| read.age.as_secs()).max().map(|seconds| [(AGE, seconds)]);
    (headers, age, Html(page::render(&status, &search).into_string())).into_response()
}
