//! `serve`: the function's routes and auth on a socket.

use std::sync::Arc;
use std::time::Duration;

use cloudmap_sd_tests::{Stack, TOKEN, definition, http_get};
use futures::future::join_all;
use serde_json::json;
use shared::settings::PlacementKind;
use simulator::{Interference, TaskSpec};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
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
    let (_server, address) = shell.serve("").await;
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
