//! Discovery's routes on a socket, with the page at `/` and a health route.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use discovery::Discovery;
use http::Request;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use tokio::net::TcpListener;

use super::connections;
use crate::report::page;

/// Where `serve` and `demo` listen unless they are told otherwise.
pub const DEFAULT_PORT: u16 = 8470;

/// Serves until `stop`, and then lets the polls under way finish.
pub async fn run(listener: TcpListener, discovery: Arc<Discovery>, stop: impl Future<Output = ()>) {
    let router = Router::new()
        .route("/", get(show_page))
        // It reads nothing: replacing this process would not mend Cloud Map.
        .route("/healthz", get("ok\n"))
        .fallback(answer)
        .with_state(discovery);
    connections::serve(listener, router, stop).await;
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

async fn show_page(State(discovery): State<Arc<Discovery>>, request: Parts) -> Response {
    let headers = [
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'; img-src data:"),
    ];
    // The page says what `/status` does and more, so it has the same auth and parameters.
    match discovery.report(&Request::from_parts(request, ())).await {
        Ok(report) => (headers, Html(page::render(&report).into_string())).into_response(),
        Err(refusal) => refusal.into_response().map(Body::from),
    }
}
