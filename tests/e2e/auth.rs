//! Tokens: which one opens what, through rotations and outages.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cloudmap_sd_tests::{Stack, TOKEN};
use shared::settings::{PlacementKind::Catalog, Variable};
use simulator::{Interference, Simulator};

async fn with_secrets() -> Stack {
    let aws = Simulator::default();
    let (prometheus, traefik) =
        (aws.put_secret("prometheus", "p1"), aws.put_secret("traefik", "t1\n"));
    let settings = [
        (Variable::Token, ""),
        (Variable::PrometheusSecret, &prometheus),
        (Variable::TraefikSecret, &traefik),
    ];
    let stack = Stack::deploy(aws, Catalog, &settings);
    stack.sweep().await;
    stack
}

async fn status(stack: &Stack, route: &str, token: &str) -> u16 {
    stack.get_with(route, &[("authorization", &format!("Bearer {token}"))]).await.status
}

fn secrets_manager_does(stack: &Stack, trouble: Interference) {
    stack.aws.interfere(move |call| call.action.starts_with("secretsmanager:").then_some(trouble));
}

#[tokio::test(start_paused = true)]
async fn a_token_is_taken_bare_as_bearer_or_as_the_basic_password_before_any_read() {
    let stack = Stack::new(Catalog).await;
    let basic = |pair: &str| format!("Basic {}", BASE64_STANDARD.encode(pair));
    assert!(stack.get_with("/status", &[]).await.refusal(401).starts_with("No token"));
    for wrong in [
        "",
        "Bearer",
        "Bearer test-toke",
        "Bearer test-tokens",
        "Basic !",
        "test-tokens",
        &format!("Token {TOKEN}"),
        &basic(TOKEN),
        &basic(&format!("{TOKEN}:")),
    ] {
        stack.get_with("/prometheus?bad", &[("authorization", wrong)]).await.refusal(401);
    }
    assert_eq!(stack.aws.calls().count("discovery", ""), 0);
    for right in [
        TOKEN.to_owned(),
        format!("bearer  {TOKEN}"),
        basic(&format!("anyone:{TOKEN}")),
        basic(&format!(":{TOKEN}")),
    ] {
        assert_eq!(stack.get_with("/prometheus", &[("authorization", &right)]).await.status, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn each_token_opens_its_own_route_and_the_status() {
    let stack = with_secrets().await;
    for (route, expected) in [
        ("/prometheus", [200, 401]),
        ("/traefik", [401, 200]),
        ("/status", [200; 2]),
        ("/metrics", [200; 2]),
    ] {
        assert_eq!(
            [status(&stack, route, "p1").await, status(&stack, route, "t1").await],
            expected,
            "{route}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_rotation_drops_no_poll_and_two_revoke_a_token() {
    let stack = with_secrets().await;
    assert_eq!(status(&stack, "/traefik", "t1").await, 200);
    stack.aws.put_secret("traefik", "t2");
    assert_eq!(
        [status(&stack, "/traefik", "t2").await, status(&stack, "/traefik", "t1").await],
        [200, 200]
    );
    stack.aws.put_secret("traefik", "t3");
    tokio::time::sleep(Duration::from_secs(300)).await;
    assert_eq!(
        [status(&stack, "/traefik", "t1").await, status(&stack, "/traefik", "t2").await],
        [401, 200]
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_locks_out_no_warm_function_and_opens_no_cold_one() {
    for trouble in [Interference::Fail("InternalFailure"), Interference::Hang] {
        let (warm, cold) = (with_secrets().await, with_secrets().await);
        warm.aws.put_secret("traefik", "t2");
        warm.discovery.start().await.expect("valid settings");
        secrets_manager_does(&warm, trouble);
        secrets_manager_does(&cold, trouble);
        tokio::time::sleep(Duration::from_secs(3600)).await;
        for (token, expected) in [("t1", 200), ("t2", 200), ("wrong", 401)] {
            assert_eq!(
                [status(&warm, "/traefik", token).await, status(&cold, "/traefik", token).await],
                [expected, 503]
            );
        }
        cold.aws.stop_interfering();
        assert_eq!(status(&cold, "/traefik", "t1").await, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn wrong_tokens_delay_no_poll_while_secrets_manager_hangs() {
    let stack = with_secrets().await;
    stack.discovery.start().await.expect("valid settings");
    secrets_manager_does(&stack, Interference::Hang);
    let answer = async |token, after_ms| {
        tokio::time::sleep(Duration::from_millis(after_ms)).await;
        let started = tokio::time::Instant::now();
        (status(&stack, "/traefik", token).await, started.elapsed().as_secs())
    };
    let wrong = futures::future::join_all((0..50).map(|index| answer("wrong", index * 10)));
    let (wrong, right) = futures::join!(wrong, answer("t1", 1800));
    assert_eq!(right, (200, 0));
    assert!(wrong.iter().all(|(status, seconds)| *status == 401 && *seconds <= 6), "{wrong:?}");
}

#[tokio::test(start_paused = true)]
async fn wrong_tokens_cannot_run_up_the_bill() {
    let stack = with_secrets().await;
    for _ in 0..100 {
        assert_eq!(status(&stack, "/traefik", "wrong").await, 401);
    }
    assert_eq!(stack.aws.calls().count("", "secretsmanager:"), 2 * 11);
}

#[tokio::test(start_paused = true)]
async fn iam_and_none_need_no_token() {
    for mode in ["iam", "none"] {
        let stack = Stack::deploy(
            Simulator::default(),
            Catalog,
            &[(Variable::Token, ""), (Variable::Auth, mode)],
        );
        assert_eq!(stack.get_with("/status", &[]).await.status, 200);
    }
}
