//! Small HTTP servers on loopback, and a client for them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::serve::ListenerExt;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

/// An HTTP response.
#[derive(Clone, Debug)]
pub struct Answer {
    /// Its status.
    pub status: u16,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: Bytes,
}

impl From<Response<Bytes>> for Answer {
    fn from(response: Response<Bytes>) -> Self {
        let (head, body) = response.into_parts();
        Self { status: head.status.as_u16(), headers: head.headers, body }
    }
}

impl Answer {
    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body of a 200, as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_slice(&self.body).expect("the body is JSON")
    }

    /// The sentence in a refusal with this status.
    #[track_caller]
    pub fn refusal(&self, status: u16) -> String {
        assert_eq!(self.status, status, "{}", self.text());
        let body: Value = serde_json::from_slice(&self.body).expect("the body is JSON");
        body["error"].as_str().expect("an error").to_owned()
    }

    /// The addresses in an http_sd document.
    #[track_caller]
    pub fn targets(&self) -> BTreeSet<String> {
        let groups = self.json();
        let targets = groups
            .as_array()
            .expect("a list")
            .iter()
            .filter_map(|group| group["targets"][0].as_str());
        targets.map(str::to_owned).collect()
    }

    /// The addresses of the HTTP servers in a Traefik document.
    #[track_caller]
    pub fn servers(&self) -> BTreeSet<String> {
        self.shares().into_keys().collect()
    }

    /// Each of [`Self::servers`], with the percentage of a service's requests that its load
    /// balancer gets.
    #[track_caller]
    pub fn shares(&self) -> BTreeMap<String, u16> {
        let document = self.json();
        let services = || document["http"]["services"].as_object().into_iter().flatten();
        let mut percents = BTreeMap::new();
        for parts in services().filter_map(|(_, it)| it["weighted"]["services"].as_array()) {
            let weight = |part: &Value| part["weight"].as_f64().expect("a weight");
            let total: f64 = parts.iter().map(weight).sum();
            let percent = |part| (100.0 * weight(part) / total).round() as u16;
            percents.extend(parts.iter().map(|part| (part["name"].as_str(), percent(part))));
        }
        let servers = services().flat_map(|(name, service)| {
            let percent = percents.get(&Some(name.as_str())).copied().unwrap_or(100);
            let servers = service["loadBalancer"]["servers"].as_array().into_iter().flatten();
            servers.filter_map(move |it| {
                Some((it["url"].as_str()?.split_once("://")?.1.into(), percent))
            })
        });
        servers.collect()
    }
}

/// One GET on a connection of its own, following no redirect. An error is the transport's.
pub async fn http_get(url: &str, headers: &[(&str, &str)]) -> Result<Answer, reqwest::Error> {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        // The command's features give this client TLS too.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let builder = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
        builder
            .redirect(reqwest::redirect::Policy::none())
            .timeout(Duration::from_secs(30))
            .build()
            .expect("a client")
    });
    let response = headers
        .iter()
        .fold(CLIENT.get(url), |it, (name, value)| it.header(*name, *value))
        .send()
        .await?;
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Ok(Answer { status, headers, body: response.bytes().await? })
}

/// Tries `attempt` until it is `Ok`, for a minute and a half of real time at most.
pub async fn eventually<T, E: Debug>(
    what: &str,
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let started = std::time::Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(last) => assert!(
                started.elapsed() < Duration::from_secs(90),
                "never saw that {what}; last: {last:?}"
            ),
        }
        // Short at first, since the benchmarks time a program's start by it.
        tokio::time::sleep((started.elapsed() / 30).min(Duration::from_millis(50))).await;
    }
}

/// A loopback port for a program that cannot choose its own. It is under the ephemeral range, so
/// that no connection takes it first, and is never handed out twice by one process.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..20_000)));
    let candidates =
        std::iter::repeat_with(|| (10_000 + NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16);
    let mut free = candidates
        .take(20_000)
        .filter(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok());
    free.next().expect("a free port")
}

/// An HTTP server on a free loopback port, until this is dropped.
#[derive(Debug)]
pub struct Server {
    /// Where it listens.
    pub address: SocketAddr,
    task: JoinHandle<()>,
}

impl Server {
    /// Gives every request to `handle`.
    pub async fn start<Handled: Future<Output = Response<Bytes>> + Send>(
        handle: impl Fn(Request<Bytes>) -> Handled + Clone + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("its address");
        let router = axum::Router::new().fallback(move |request: Request<Body>| async move {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
            handle(Request::from_parts(head, body)).await.map(Body::from)
        });
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        Self {
            address,
            task: tokio::spawn(async move { drop(axum::serve(listener, router).await) }),
        }
    }

    /// The URL of `path` on it.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A task's app. It answers every path with one metric that has its name.
#[derive(Debug)]
pub struct App {
    /// Its server.
    pub server: Server,
    requests: Arc<Mutex<BTreeSet<String>>>,
}

impl App {
    /// Starts it on 127.0.0.1.
    pub async fn start(name: &str) -> Self {
        let requests = Arc::new(Mutex::new(BTreeSet::new()));
        let (seen, body) =
            (requests.clone(), Bytes::from(format!("app_info{{name=\"{name}\"}} 1\n")));
        let server = Server::start(move |request| {
            seen.lock().expect("no panic").insert(request.uri().to_string());
            let response = Response::builder().header("content-type", "text/plain; version=0.0.4");
            std::future::ready(response.body(body.clone()).expect("a valid response"))
        });
        Self { server: server.await, requests }
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.server.address.port()
    }

    /// The paths, with their queries, that it was asked for.
    pub fn requests(&self) -> BTreeSet<String> {
        self.requests.lock().expect("no panic").clone()
    }
}
