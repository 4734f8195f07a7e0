//! The page at `/`, as headless Chromium sees it.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use cloudmap_sd_tests::{Process, Stack, TOKEN, definition, eventually, http_get, tool};
use model::{Container, TaskRecord, codec};
use serde_json::json;
use shared::settings::PlacementKind;
use simulator::TaskSpec;

use crate::shell::Shell;

/// The document that Chromium built from `url`, after any script in it has run.
pub async fn load(url: &str) -> String {
    let folder = tempfile::tempdir().expect("a folder");
    let mut chromium = Command::new(tool("chromium"));
    chromium.env("PATH", std::env::var_os("PATH").unwrap_or_default());
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--user-data-dir=profile",
        "--dump-dom",
    ]);
    if folder.path().metadata().expect("its owner").uid() == 0 {
        // Chromium's sandbox does not start as root.
        chromium.arg("--no-sandbox");
    }
    let mut process = Process::start(chromium.arg(url), folder);
    let status = eventually("Chromium ends", async || process.exit_status().ok_or(())).await;
    let output = process.output();
    assert!(status.success(), "Chromium failed");
    output[output.find("<html").expect("a document")..output.rfind("</html>").expect("its end")]
        .into()
}

#[tokio::test]
async fn markup_in_a_label_or_name_shows_as_text() {
    const MARKUP: &str = "\"><img src=x onerror=alert(1)><script>alert(2)</script>";
    let stack = Stack::new(PlacementKind::Catalog).await;
    let labels = json!({
        "prometheus.io/path": format!("/{MARKUP}?key=hunter2"),
        "prometheus.labels.team": MARKUP,
        format!("prometheus.{MARKUP}"): "1",
        "traefik.enable": "true",
        "traefik.http.routers.<b>.rule": format!("Path(`/{MARKUP}`)"),
        "traefik.http.middlewares.auth.basicauth.users": "user:hunter2",
    });
    let mut api = definition("<i>api", "awsvpc", &labels);
    api["containerDefinitions"][0]["name"] = json!("<u>app");
    stack.run(api, TaskSpec::default()).await;
    let shell = Shell::of(&stack).await;
    let (_server, address) = shell.serve("").await;

    let document = load(&format!("http://me:{TOKEN}@{address}/")).await;
    // Chromium writes the angle brackets of text as entities, and those of elements as they are.
    let tags = regex::Regex::new(r#""[^"<>]*"|<([a-z0-9]+)"#).unwrap();
    let ours = "html head meta link title style body h1 h2 p table tbody tr th td a code details summary span";
    for tag in tags.captures_iter(&document).filter_map(|it| it.get(1)) {
        assert!(ours.split(' ').any(|it| it == tag.as_str()), "{tag:?} in {document}");
    }
    let text = MARKUP.replace('<', "&lt;").replace('>', "&gt;");
    let labels = [
        format!(":8080/{text}"),
        format!("prometheus.{text}"),
        format!("Path(`/{text}`)"),
        format!("team=\"\\{text}"),
    ];
    let names = ["shop/&lt;i&gt;api", "&lt;u&gt;app", "&lt;b&gt;"].map(str::to_owned);
    for shown in labels.iter().chain(&names) {
        assert!(document.contains(shown), "{shown} in {document}");
    }
    assert!(!document.contains("hunter2"), "{document}");
}

#[tokio::test]
async fn three_hundred_services_are_one_line_each_with_the_problems_first() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    for number in 0..300 {
        let (id, port) = (format!("{number:032x}"), if number == 250 { "admn" } else { "80" });
        let mut record = TaskRecord::example(&format!("service-{number:03}"), id.parse().unwrap());
        let labels =
            model::Labels::from([("prometheus.io/port".to_owned(), port.to_owned())]).into();
        record.containers.push(Container {
            name: "app".into(),
            running: true,
            labels,
            ..Container::default()
        });
        let attributes = codec::encode(&record, &[].into(), &[].into()).unwrap();
        stack.aws.put_instance("cloudmap-sd", "tasks-1", &id, Some(attributes));
    }
    let mut shell = Shell::of(&stack).await;
    shell.set("CLOUDMAP_SD_AUTH", "none");
    let (_server, address) = shell.serve("").await;
    let get = async |path| http_get(&format!("http://{address}{path}"), &[]).await.unwrap();

    let answer = get("/").await;
    assert!(
        answer.headers["content-security-policy"].as_bytes().starts_with(b"default-src 'none'")
    );
    let page = answer.text();
    let (top, services) = page.split_once("<h2>Services</h2>").expect("a list of services");
    assert!(top.contains("unknown_port_name") && top.contains("300 services"), "{top}");
    assert_eq!(services.matches("<details>").count(), 300);
    assert!(services.find("service-250") < services.find("service-000"));
    assert_eq!(get("/?service=service-007").await.text().matches("<details open>").count(), 1);
}
