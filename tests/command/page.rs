//! The page at `/`, as headless Chromium sees it.

use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Duration;

use cloudmap_sd_tests::{
    Process, Stack, TOKEN, definition, eventually, http_get, project_root, tool,
};
use model::{Container, TaskRecord, codec};
use serde_json::json;
use shared::settings::PlacementKind;
use simulator::{Stage, TaskSpec};

use crate::shell::Shell;

/// The document that Chromium built from `url`, after any script in it has run.
pub async fn load(url: &str) -> String {
    let output = run_chromium(url, &["--dump-dom"]).await;
    output[output.find("<html").expect("a document")..output.rfind("</html>").expect("its end")]
        .into()
}

/// Returns all that it printed.
async fn run_chromium(url: &str, flags: &[&str]) -> String {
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
    ]);
    chromium.args(flags);
    if folder.path().metadata().expect("its owner").uid() == 0 {
        // Chromium's sandbox does not start as root.
        chromium.arg("--no-sandbox");
    }
    let mut process = Process::start(chromium.arg(url), folder);
    let status = eventually("Chromium ends", async || process.exit_status().ok_or(())).await;
    assert!(status.success(), "Chromium failed");
    process.output()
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

    let searched = String::from_iter(form_urlencoded::byte_serialize(MARKUP.as_bytes()));
    let url = format!("http://{address}/?search={searched}&label=traefik.enable={searched}");
    let form = http_get(&url, &[("authorization", TOKEN)]).await.unwrap().text();
    assert!(form.contains("finds no service") && !form.contains("<script"), "{form}");

    let document = load(&format!("http://me:{TOKEN}@{address}/")).await;
    // Chromium writes the angle brackets of text as entities, and those of elements as they are.
    let tags = regex::Regex::new(r#""[^"<>]*"|<([a-z0-9]+)"#).unwrap();
    let ours = "html head meta link title style body h1 h2 p table tbody tr th td a code details summary span \
                form input button";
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

/// With `PAGE_PICTURE=docs/images/page.png` it also takes the README's picture.
#[tokio::test]
async fn services_that_are_down_or_in_a_deploy_come_first_and_a_search_finds_any() {
    let stack = Stack::new(PlacementKind::Catalog).await;
    let labels = |name: &str| {
        json!({
            "prometheus.io/port": if name == "billing" { "admn" } else { "8080" },
            "traefik.enable": "true",
            format!("traefik.http.routers.{name}.rule"): format!("Host(`{name}.example.com`)"),
        })
    };
    let run = async |name| {
        stack.run(definition(name, "awsvpc", &labels(name)), TaskSpec::default()).await
    };
    run("billing").await;
    stack.aws.set_strategy("shop", "storefront", "CANARY");
    run("storefront").await;
    run("storefront").await;
    stack.aws.advance("shop", "storefront", Stage::shift(10.0));
    let crashed = run("checkout").await;
    stack.aws.set_desired_count("shop", "checkout", 1);
    stack.aws.stop_task(&crashed);
    stack.run_for(Duration::from_secs(10)).await;
    let snapshot = stack.annotator.store().snapshot().await.unwrap();
    let mut record = snapshot.records.iter().find(|it| it.family == "billing").unwrap().clone();
    for number in 0..197 {
        let (name, id) = (format!("api-{number:03}"), format!("{number:032x}"));
        record.group = model::Owner::group_of(&name);
        record.ipv4 = Some([127, 9, 0, number].into());
        record.containers[0].labels = serde_json::from_value(labels(&name)).unwrap();
        let attributes = codec::encode(&record, &[].into(), &[].into()).unwrap();
        stack.aws.put_instance("cloudmap-sd", "tasks-1", &id, Some(attributes));
    }
    let mut shell = Shell::of(&stack).await;
    shell.set("CLOUDMAP_SD_AUTH", "none");
    let (_server, address) = shell.serve("").await;

    let names = regex::Regex::new(r#"<span class="name">shop/(.*?)</span>"#).unwrap();
    let shown = |page: &str| Vec::from_iter(names.captures_iter(page).map(|it| it[1].to_owned()));
    let page = load(&format!("http://{address}/")).await;
    assert_eq!(shown(&page).len(), 200);
    assert_eq!(shown(&page)[..4], ["checkout", "storefront", "billing", "api-000"]);
    assert!(
        page.contains(r#"<span class="hosts">api-007.example.com<"#)
            && page.contains(model::VERSION)
    );
    for (search, found) in
        [("+API-007.Example+", "api-007"), ("127.9.0.196", "api-196"), ("checko", "checkout")]
    {
        let url = format!("http://{address}/?cluster=shop&search={search}");
        let page = http_get(&url, &[]).await.unwrap().text();
        assert_eq!(shown(&page), [found]);
        assert!(page.contains(r#"type="hidden" name="cluster" value="shop""#));
    }
    if let Ok(path) = std::env::var("PAGE_PICTURE") {
        let screenshot = format!("--screenshot={}", project_root().join(path).display());
        let flags = [&screenshot, "--window-size=1200,860", "--hide-scrollbars"];
        run_chromium(&format!("http://{address}/"), &flags).await;
    }
}
