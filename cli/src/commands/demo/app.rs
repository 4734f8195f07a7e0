//! What stands in for a container: a web server that counts its requests.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::Router;
use axum::routing::get;
use http::Uri;
use http::header::CONTENT_TYPE;
use tokio::net::TcpListener;

/// Starts one that lives as long as the process, and returns its port. macOS has no loopback
/// address but 127.0.0.1, so apps differ by port alone.
pub async fn start(name: &'static str, metrics_path: &str) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let port = listener.local_addr()?.port();
    let requests = Arc::new(AtomicU64::new(0));
    let counted = requests.clone();
    let metrics = async move || {
        let total = counted.load(Ordering::Relaxed);
        let body = format!("# TYPE demo_requests_total counter\ndemo_requests_total {total}\n");
        ([(CONTENT_TYPE, "text/plain; version=0.0.4")], body)
    };
    let greeting = async move |uri: Uri| {
        requests.fetch_add(1, Ordering::Relaxed);
        format!("{name} on port {port} answers {}\n", uri.path())
    };
    let router = Router::new().route(metrics_path, get(metrics)).fallback(greeting);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(port)
}
