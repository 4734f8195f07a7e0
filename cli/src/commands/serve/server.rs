//! Discovery's routes on a socket, with the page at `/` and two health routes.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use discovery::Discovery;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{Request, StatusCode};

use crate::report::page;

/// Where `serve` and `demo` listen unless they are told otherwise.
pub const DEFAULT_PORT: u16 = 8470;

pub fn router(discovery: Arc<Discovery>) -> Router {
    Router::new()
        .route("/", get(show_page))
        // It reads nothing: replacing this process would not mend Cloud Map.
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(show_readiness))
        .fallback(answer)
        .with_state(discovery)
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

async fn answer(State(discovery): State<Arc<Discovery>>, request: Parts) -> Response {
    discovery.handle(&Request::from_parts(request, ())).await.map(Body::from)
}

async fn show_readiness(State(discovery): State<Arc<Discovery>>, request: Parts) -> Response {
    match discovery.is_ready(&Request::from_parts(request, ())).await {
        true => "ok\n".into_response(),
        // Anybody may ask, so it does not say why.
        false => {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready: the log has the cause\n").into_response()
        }
    }
}

async fn show_page(State(discovery): State<Arc<Discovery>>, request: Parts) -> Response {
    let headers = [
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'; img-src data:"),
    ];
    // The page says what `/status` does and more, so it has the same auth and parameters.
    match discovery.status(&Request::from_parts(request, ())).await {
        Ok(status) => (headers, Html(page::render(&status).into_string())).into_response(),
        Err(refusal) => refusal.into_response().map(Body::from),
    }
}
