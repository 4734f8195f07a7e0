//! Accepts HTTP connections, and closes idle ones, so that they cannot use up the descriptors.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use discovery::Caller;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// How long a connection may wait for its next request. Traefik polls every 5 s.
const IDLE: Duration = Duration::from_secs(10);
/// Past this many, the oldest is closed. Most systems allow a process 1,024 descriptors, and the
/// calls to Cloud Map need some.
const MAX_CONNECTIONS: usize = 512;
/// A poll takes 3 s at most, and ECS kills a container 30 s after it asks it to stop.
const DRAIN: Duration = Duration::from_secs(5);

/// Serves until `stop`, and then lets the requests under way finish.
pub async fn serve(listener: TcpListener, router: Router, stop: impl Future<Output = ()>) {
    // Dropping a connection's sender closes it.
    let mut open = VecDeque::<oneshot::Sender<()>>::new();
    let (mut connections, mut stop) = (JoinSet::new(), pin!(stop));
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
            () = &mut stop => break,
        };
        open.retain(|connection| !connection.is_closed());
        if accepted.is_err() || open.len() >= MAX_CONNECTIONS {
            open.pop_front();
        }
        match accepted {
            Ok((stream, peer)) => {
                let (keep_open, close) = oneshot::channel();
                open.push_back(keep_open);
                connections.spawn(connection(stream, Caller(peer.ip()), router.clone(), close));
            }
            // Out of descriptors, as a rule. The connection that was just closed frees one.
            Err(_) => sleep(Duration::from_millis(5)).await,
        }
    }
    drop((listener, open));
    connections.join_all().await;
}

async fn connection(
    stream: TcpStream,
    caller: Caller,
    router: Router,
    close: oneshot::Receiver<()>,
) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE);
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request| {
        request.extensions_mut().insert(caller);
        router.call(request)
    });
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => {}
        _ = close => {
            connection.as_mut().graceful_shutdown();
            let _ = timeout(DRAIN, connection).await;
        }
    }
}
