//! `serve`: the function's routes and auth on a socket.

use std::sync::Arc;
use std::time::Duration;

use cloudmap_sd_tests::{Stack, TOKEN, definition, eventually, http_get};
use futures::future::join_all;
use serde_json::json;
use shared::settings::PlacementKind;
use simulator::{Interference, TaskSpec};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Notify;

use crate::shell::{CALLER, LISTENING, Shell, start, stop};

const READ: &str = "servicediscovery:DiscoverInstances";

async fn stack() -> Stack {
    let stack = Stack::new(PlacementKind::Catalog).await;
    let labels = json!({ "prometheus.io/scrape": "true", "traefik.enable": "true" });
    stack.run(definition("api", "awsvpc", &labels), TaskSpec::default()).await;
    stack
}

async fn poll(address: &str, path: &str) -> cloudmap_sd_tests::Answer {
    let token = [("authorization", &*format!("Bearer {TOKEN}"))];
    http_get(&format!("http://{address}{path}"), &token).await.expect("an answer")
}

#[tokio::test]
async fn it_gives_the_functions_answers_and_only_the_health_route_is_open() {
    let stack = stack().await;
    let shell = Shell::of(&stack).await;
    let (_server, address) = shell.serve("--max-stale 0").await;
    for path in ["/prometheus", "/traefik?version=3.7", "/status", "/prometheus?shrad=0/2"] {
        let (served, expected) = (poll(&address, path).await, stack.get(path).await);
        assert_eq!((served.status, served.body), (expected.status, expected.body), "{path}");
    }
    assert!(poll(&address, "/").await.text().contains("shop/api"));
    assert!(poll(&address, "/?sevrice=api").await.refusal(400).contains("sevrice"));

    let anonymous = async |path| http_get(&format!("http://{address}{path}"), &[]).await.unwrap();
    for path in ["/", "/prometheus", "/traefik", "/status", "/metrics"] {
        assert_eq!(anonymous(path).await.status, 401, "{path}");
    }
    stack.aws.interfere(|_| Some(Interference::Fail("AccessDeniedException")));
    assert_eq!((poll(&address, "/").await.status, anonymous("/healthz").await.status), (503, 200));
    assert!(shell.run("serve --help").await.stdout.contains("[default: 127.0.0.1:8470]"));
}

#[tokio::test]
async fn concurrent_polls_share_a_read_even_with_no_cache() {
    let stack = stack().await;
    let shell = Shell::of(&stack).await;
    let (_server, address) = shell.serve("").await;
    let slow = Interference::Delay(Duration::from_millis(500));
    stack.aws.interfere(move |call| (call.action == READ).then_some(slow));
    let answers = join_all([(); 20].map(|()| poll(&address, "/prometheus"))).await;
    assert!(answers.iter().all(|answer| answer.targets().len() == 1));
    // Alone, they would make 80 calls. A poll that comes late may need a read of its own.
    assert!(stack.aws.calls().count(CALLER, READ) <= 20);
}

#[tokio::test]
async fn sigterm_lets_a_poll_finish() {
    let stack = stack().await;
    let shell = Shell::of(&stack).await;
    let (mut server, address) = shell.serve("").await;
    let reading = Arc::new(Notify::new());
    let notify = reading.clone();
    stack.aws.interfere(move |_| {
        notify.notify_one();
        Some(Interference::Delay(Duration::from_millis(500)))
    });
    let (answer, status) = tokio::join!(poll(&address, "/prometheus"), async {
        reading.notified().await;
        stop(&mut server, "TERM").await
    });
    assert_eq!((answer.targets().len(), status), (1, Some(0)));
}

#[tokio::test]
async fn it_does_not_start_open_by_accident() {
    let stack = stack().await;
    let mut shell = Shell::of(&stack).await;
    shell.variables.remove("CLOUDMAP_SD_TOKEN");
    let serve = "serve --listen 127.0.0.1:0";
    assert!(shell.run(serve).await.error().starts_with("CLOUDMAP_SD_TOKEN is not set"));
    shell.set("CLOUDMAP_SD_AUTH", "iam");
    assert!(shell.run(serve).await.error().contains("only a Function URL enforces"));
}

#[tokio::test]
async fn idle_connections_cannot_use_up_its_descriptors() {
    let stack = stack().await;
    let shell = Shell::of(&stack).await;
    // Fewer descriptors than it would keep connections, and then more.
    for descriptors in [128, 1024] {
        let serve = shell.command("serve --listen 127.0.0.1:0");
        let mut limited = std::process::Command::new("/bin/sh");
        limited.args(["-c", &format!(r#"ulimit -n {descriptors} && exec "$0" "$@""#)]);
        limited.arg(serve.get_program()).args(serve.get_args()).envs(&shell.variables);
        let (_server, address) = start(limited, LISTENING).await;

        // Each is dropped once the server has closed it, so this test needs no more than it does.
        let mut idle = tokio::task::JoinSet::new();
        for _ in 0..descriptors + 6 {
            let mut stream = TcpStream::connect(&address).await.expect("a connection");
            idle.spawn(async move { stream.read(&mut [0]).await });
        }
        assert_eq!(poll(&address, "/healthz").await.status, 200);
        assert!(idle.try_join_next().is_some(), "none was closed to make room");
        if descriptors == 1024 {
            assert_eq!(poll(&address, "/prometheus").await.targets().len(), 1);
            let closed = tokio::time::timeout(Duration::from_secs(90), idle.join_all()).await;
            assert!(closed.is_ok(), "the idle connections stay open");
        }
    }
}

fn sockets_of(server: &cloudmap_sd_tests::Process) -> usize {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", server.id())).expect("Linux");
    let targets = descriptors.filter_map(|it| std::fs::read_link(it.ok()?.path()).ok());
    targets.filter(|it| it.to_string_lossy().starts_with("socket:")).count()
}

#[tokio::test]
async fn half_sent_requests_do_not_pass_the_limit_on_connections() {
    let stack = stack().await;
    let shell = Shell::of(&stack).await;
    let (server, address) = shell.serve("").await;
    let own = sockets_of(&server);
    let mut streams = Vec::new();
    for _ in 0..600 {
        let mut stream = TcpStream::connect(&address).await.unwrap();
        stream.write_all(b"GET /healthz HTTP/1.1\r\nhost").await.unwrap();
        streams.push(stream);
    }
    assert_eq!(poll(&address, "/healthz").await.status, 200);
    assert!(sockets_of(&server) <= own + 512, "{}", sockets_of(&server));
}

/// Sends a request with one more header, and returns the first line of the answer.
async fn status_line(stream: &mut TcpStream, header: &str) -> String {
    let request = format!("HEAD /healthz HTTP/1.1\r\nhost: a\r\nmore: {header}\r\n\r\n");
    // The server may answer, and close, before it has read everything.
    let _ = stream.write_all(request.as_bytes()).await;
    let mut answer = [0; 1024];
    let length = stream.read(&mut answer).await.expect("an answer");
    String::from_utf8_lossy(&answer[..length]).lines().next().unwrap_or_default().to_owned()
}

#[tokio::test]
async fn a_connection_in_use_outlasts_newer_idle_ones_and_its_headers_are_limited() {
    let stack = stack().await;
    let shell = Shell::of(&stack).await;
    let (_server, address) = shell.serve("").await;
    let mut in_use = TcpStream::connect(&address).await.unwrap();
    let mut idle = Vec::new();
    for count in 0..700 {
        idle.push(TcpStream::connect(&address).await.unwrap());
        if count % 50 == 0 {
            assert_eq!(status_line(&mut in_use, "a").await, "HTTP/1.1 200 OK", "after {count}");
        }
    }
    let refusal = status_line(&mut in_use, &"a".repeat(300_000)).await;
    assert!(refusal.starts_with("HTTP/1.1 431"), "{refusal}");
}

#[tokio::test]
async fn a_client_that_never_reads_loses_its_connection() {
    let stack = stack().await;
    let shell = Shell::of(&stack).await;
    let (_server, address) = shell.serve("").await;
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut stream = socket.connect(address.parse().unwrap()).await.unwrap();
    // Each answer quotes the long name, so the buffers soon fill, and then this write waits too.
    let name = "a".repeat(8000);
    let request =
        format!("GET /status?{name} HTTP/1.1\r\nhost: a\r\nauthorization: {TOKEN}\r\n\r\n");
    let flood = async { while stream.write_all(request.as_bytes()).await.is_ok() {} };
    assert!(tokio::time::timeout(Duration::from_secs(90), flood).await.is_ok());
}

#[tokio::test]
async fn a_probe_compiles_nothing_without_a_token() {
    let stack = stack().await;
    let shell = Shell::of(&stack).await;
    let (server, address) = shell.serve("").await;
    for parameter in ["constraints=LabelRegex(%60traefik.enable%60,%60t%60)", "d%65faultRule=a"] {
        let path = format!("/readyz?for=traefik&cluster=shop&{parameter}");
        assert_eq!(http_get(&format!("http://{address}{path}"), &[]).await.unwrap().status, 503);
        assert_eq!(poll(&address, &path).await.status, 200);
    }
    assert!(server.output().contains("A probe with constraints needs a token"));
}

#[tokio::test]
async fn it_logs_each_router_that_appears_changes_closes_or_goes() {
    let stack = stack().await;
    let shell = Shell::of(&stack).await;
    let (server, address) = shell.serve("").await;
    let expect = async |change: &str| {
        let line =
            format!(r#""service":"web","protocol":"http","router":"web","change":"{change}""#);
        eventually(change, async || {
            poll(&address, "/traefik").await;
            server.output().contains(&line).then_some(()).ok_or_else(|| server.output())
        })
        .await;
    };
    let start = async |path: &str| {
        let rule = format!("Path(`/{path}`)");
        let labels = json!({ "traefik.enable": "true", "traefik.http.routers.web.rule": rule });
        stack.run(definition("web", "awsvpc", &labels), TaskSpec::default()).await
    };
    poll(&address, "/traefik").await;
    let old = start("hunter2").await;
    expect("appeared").await;
    let new = start("hunter3").await;
    expect("changed").await;
    stack.aws.set_desired_count("shop", "web", 1);
    [old, new].iter().for_each(|task| stack.aws.stop_task(task));
    stack.settle().await;
    expect("closed").await;
    stack.aws.delete_service("shop", "web");
    stack.run_for(Duration::from_secs(60)).await;
    expect("went").await;
    assert_eq!(server.output().matches("a router changed").count(), 4);
    assert!(!server.output().contains("hunter"));
}
