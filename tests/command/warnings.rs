//! A warning shows wherever a problem does, and fails only `check --strict`.

use cloudmap_sd_tests::{Stack, TOKEN, definition};
use serde_json::{Value, json};
use shared::settings::PlacementKind;
use simulator::TaskSpec;

use crate::check::check;
use crate::shell::Shell;

const WARNING: &str = "traefik.port is a Traefik v1 label, which has no effect";

fn with_a_leftover() -> Value {
    let labels = json!({
        "traefik.enable": "true", "traefik.http.routers.api.rule": "Host(`a`)", "traefik.port": "80",
    });
    definition("api", "awsvpc", &labels)
}

#[tokio::test]
async fn check_shows_it_and_fails_on_it_only_when_strict() {
    insta::assert_snapshot!("check", check(&with_a_leftover(), "").await.transcript());
    for (arguments, status) in [("--json", 0), ("--json --strict", 1)] {
        let document = check(&with_a_leftover(), arguments).await.json(status);
        assert_eq!(document["definitions"][0]["warnings"][0]["reason"], "ignored_label");
    }
}

#[tokio::test]
async fn check_takes_suppliers() {
    let shell = Shell::offline().await;
    for (name, key, value) in [
        ("lab", "traefik.http.middlewares.secure.compress", "true"),
        ("shop", "traefik.http.routers.shop.middlewares", "secure"),
    ] {
        let labels = json!({ "traefik.enable": "true", key: value });
        shell.write(name, definition(name, "awsvpc", &labels).to_string());
    }
    shell.run("check lab shop --json --supplier default/lab").await.json(0);
    let refused = shell.run("check lab shop --json --supplier default/platform").await.json(1);
    assert_eq!(refused["definitions"][1]["problems"][0]["reason"], "missing_reference");
    assert_eq!(refused["warnings"][0]["reason"], "unmatched_parameter");
}

#[tokio::test]
async fn a_strict_check_of_one_team_does_not_miss_the_services_of_the_others() {
    let shell = Shell::offline().await;
    let parameters = "version=3.7&cluster=prod&supplier=prod/auth&catchAll=prod/errors\
                      &host=pay.example.com=prod/payments";
    for (host, status) in [("shop", 0), ("pay", 1)] {
        let rule = format!("Host(`{host}.example.com`)");
        let labels = json!({ "traefik.enable": "true", "traefik.http.routers.shop.rule": rule });
        shell.write("shop", definition("shop", "awsvpc", &labels).to_string());
        let check = format!("check shop --strict --json --traefik-parameters {parameters}");
        assert_eq!(shell.run(&check).await.json(status)["warnings"], json!([]));
    }
}

#[tokio::test]
async fn status_explain_and_the_page_show_it() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    stack.run(with_a_leftover(), TaskSpec::default()).await;
    let shell = Shell::of(&stack).await;
    for command in ["status", "explain api"] {
        assert!(shell.run(command).await.transcript().contains(WARNING), "{command}");
        let document = shell.run(&format!("{command} --json")).await.json(0);
        assert!(document.to_string().contains(WARNING), "{command}");
    }
    let (_server, address) = shell.serve("").await;
    let page = crate::page::load(&format!("http://user:{TOKEN}@{address}/")).await;
    assert!(page.contains("id=\"warnings\"") && page.contains(WARNING), "{page}");
}
