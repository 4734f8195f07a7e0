//! Accepts HTTP connections, and closes idle ones, so that they cannot use up the descriptors.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use discovery::Caller;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, timeout};
use tokio_io_timeout::TimeoutWriter;

/// How long a connection may wait for its next request, or for its client to read. Traefik polls
/// every 5 s.
const IDLE: Duration = Duration::from_secs(10);
/// Most systems allow a process 1,024 descriptors, and the calls to Cloud Map need some.
const MAX_CONNECTIONS: usize = 512;
/// The room for one request's line and headers. Anybody can fill it, on every connection.
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// A poll takes 3 s at most, and ECS kills a container 30 s after it asks it to stop.
const DRAIN: Duration = Duration::from_secs(5);
/// How long to wait for a connection to end, when there is no room for another.
const PAUSE: Duration = Duration::from_millis(50);

/// When a connection was opened, or its last answer was ready. Locked while an answer is built.
type LastUse = Arc<Mutex<Instant>>;

/// Serves until `stop`, and then lets the requests under way finish. A panic ends one connection.
pub async fn serve(listener: TcpListener, router: Router, stop: impl Future<Output = ()>) {
    let mut stop = pin!(stop);
    let stopping = watch::Sender::new(());
    let mut connections = JoinSet::new();
    let mut open = Vec::<(AbortHandle, LastUse)>::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted.ok(),
            () = std::future::ready(()), if connections.len() >= MAX_CONNECTIONS => None,
            Some(_) = connections.join_next() => continue,
            () = &mut stop => break,
        };
        open.retain(|(connection, _)| !connection.is_finished());
        if let Some((stream, peer)) = accepted {
            let last_use = LastUse::new(Instant::now().into());
            let caller = Caller(peer.ip());
            let served =
                connection(stream, caller, router.clone(), last_use.clone(), stopping.subscribe());
            open.push((connections.spawn(served), last_use));
        } else {
            // We are at our own limit or the system's, so close the one that is idle the longest.
            let idle =
                open.iter().filter_map(|(it, last_use)| Some((it, *last_use.try_lock().ok()?)));
            if let Some((connection, _)) = idle.min_by_key(|(_, since)| *since) {
                connection.abort();
            }
            let ended = timeout(PAUSE, connections.join_next()).await;
            if let Ok(None) = ended {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
    drop((listener, stopping));
    let _ = timeout(DRAIN, async { while connections.join_next().await.is_some() {} }).await;
}

async fn connection(
    stream: TcpStream,
    caller: Caller,
    router: Router,
    last_use: LastUse,
    mut stopping: watch::Receiver<()>,
) {
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(IDLE));
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request| {
        request.extensions_mut().insert(caller);
        let (answer, last_use) = (router.call(request), last_use.clone());
        async move {
            let mut last_use = last_use.lock().await;
            let answer = answer.await;
            *last_use = Instant::now();
            answer
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(MAX_HEAD_BYTES);
    let mut connection = pin!(http.serve_connection(TokioIo::new(Box::pin(stream)), service));
    tokio::select! {
        _ = &mut connection => {}
        _ = stopping.changed() => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::sync::oneshot;

    use super::*;
    use crate::input::web;

    #[tokio::test]
    async fn a_panic_in_one_request_ends_only_its_connection() {
        let router = Router::new().route("/ok", get("ok")).route("/panic", get(fail));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (stop, stopped) = oneshot::channel::<()>();
        let server = tokio::spawn(serve(listener, router, async { drop(stopped.await) }));

        let client = web::builder().no_proxy().build().unwrap();
        assert!(client.get(format!("http://{address}/panic")).send().await.is_err());
        assert_eq!(client.get(format!("http://{address}/ok")).send().await.unwrap().status(), 200);
        drop(stop);
        server.await.unwrap();
    }

    async fn fail() {
        panic!("a test asked for this");
    }
}
