//! `check`: its verdicts and its output.

use cloudmap_sd_tests::definition;
use serde_json::{Value, json};
use simulator::Simulator;

use crate::shell::{Ran, Shell};

pub async fn check(definition: &Value, arguments: &str) -> Ran {
    let arguments = format!("check {arguments}");
    Shell::offline().await.pipe(definition.to_string().as_bytes(), arguments.trim_end()).await
}

/// Text that does not compress.
pub fn noise(length: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(length as u64);
    std::iter::repeat_with(|| rng.alphanumeric()).take(length).collect()
}

fn api() -> Value {
    let mut api = definition(
        "api",
        "bridge",
        &json!({
            "prometheus.endpoints.http.job": "api",
            "prometheus.endpoints.admin.path": "/stats?format=prometheus",
            "prometheus.endpoints.admin.interval": "1m",
            "traefik.enable": "true",
            "traefik.http.routers.api.rule": "Host(`api.example`)",
            "traefik.http.routers.api.entrypoints": "websecure",
        }),
    );
    api["containerDefinitions"][0]["portMappings"] = json!([
        { "name": "http", "containerPort": 8080 },
        { "name": "admin", "containerPort": 9090, "hostPort": 19090 },
    ]);
    api
}

#[tokio::test]
async fn a_clean_definition_shows_its_targets_and_routes_and_calls_nothing() {
    let aws = Simulator::default();
    let shell = Shell::new(&aws).await;
    shell.write("api.json", api().to_string());
    insta::assert_snapshot!("clean", shell.run("check api.json").await.transcript());
    insta::assert_snapshot!("clean_json", shell.run("check api.json --json").await.transcript());
    assert_eq!(aws.calls().count("", ""), 0);
}

#[tokio::test]
async fn each_file_gets_a_result_or_a_reason() {
    let shell = Shell::offline().await;
    let files = [
        ("port", json!({ "prometheus.io/port": "admn" })),
        (
            "field",
            json!({ "traefik.enable": "true", "traefik.http.services.a.loadbalancer.sever.port": "80" }),
        ),
        ("prefix", json!({ "treafik.enable": "true" })),
        ("opt-out", json!({ "traefik.enable": "false", "prometheus.io/scrape": "false" })),
        ("not-enabled", json!({ "traefik.http.routers.a.rule": "Host(`a`)" })),
        ("unlabelled", json!({ "com.example.team": "shop" })),
        (
            "large",
            json!({ "traefik.enable": "true", "traefik.http.middlewares.a.basicauth.users": noise(6000) }),
        ),
    ];
    for (name, labels) in &files {
        shell.write(name, definition(name, "awsvpc", labels).to_string());
    }
    let names = files.map(|(name, _)| name).join(" ");
    insta::assert_snapshot!("problems", shell.run(&format!("check {names}")).await.transcript());
    assert_eq!(shell.run("check opt-out not-enabled unlabelled").await.status, 0);
}

#[tokio::test]
async fn an_unreadable_file_fails_the_run_and_does_not_stop_the_rest() {
    let shell = Shell::offline().await;
    shell.write("api.json", api().to_string());
    shell.write("cut.json", "{\n  \"family\": ");
    let report = shell.run("check cut.json absent.json api.json --json").await.json(2);
    assert_eq!(report["definitions"][0]["targets"].as_array().unwrap().len(), 2);
    assert_eq!(report["unreadable"][0]["line"], 2);
    assert_eq!(report["unreadable"][1]["file"], "absent.json");
}

#[tokio::test]
async fn files_are_checked_as_the_services_of_one_cluster() {
    let shell = Shell::offline().await;
    let user = json!({ "traefik.enable": "true", "traefik.http.routers.a.middlewares": "retry" });
    let supplier =
        json!({ "traefik.enable": "true", "traefik.http.middlewares.retry.retry.attempts": "2" });
    shell.write("user", definition("user", "awsvpc", &user).to_string());
    shell.write("supplier", definition("supplier", "awsvpc", &supplier).to_string());
    assert!(shell.run("check user").await.stdout.contains("[missing_reference]"));
    assert_eq!(shell.run("check user supplier").await.status, 0);
}

#[tokio::test]
async fn the_traefik_flags_are_the_parameters_of_the_url() {
    let labels = json!({ "traefik.enable": "true", "traefik.http.routers.a.observability.metrics": "false" });
    let new = definition("api", "awsvpc", &labels);
    assert_eq!(check(&new, "").await.status, 0);
    assert_eq!(check(&new, "--traefik-version 3.0").await.status, 1);
    assert_eq!(check(&new, "--traefik-version 3.7").await.status, 0);
    assert!(check(&new, "--traefik-version 1.7").await.error().contains("\"1.7\""));

    let plain = definition("api", "awsvpc", &json!({ "team": "shop" }));
    let flags = "--exposed-by-default --default-rule Path(`/a`) --constraints Label(`team`,`shop`)";
    assert!(check(&plain, flags).await.error().contains("CLOUDMAP_SD_LABEL_PREFIXES"));
    let report = check(&plain, &format!("{flags} --label-prefixes team --json")).await.json(0);
    assert_eq!(report["definitions"][0]["routes"][0]["rule"], "Path(`/a`)");
}

#[tokio::test]
async fn a_misspelt_prefix_is_a_problem_and_another_tools_label_is_not() {
    let slips = [
        ("treafik.enable", "traefik.enable"),
        ("traefic.tcp.routers.a.rule", "traefik.tcp.routers.a.rule"),
        ("traffic.http.routers.a.rule", "traefik.http.routers.a.rule"),
        ("traefik_enable", "traefik.enable"),
        (" traefik.enable", "traefik.enable"),
        ("promethus.io/port", "prometheus.io/port"),
        ("prometeus.endpoints.http.port", "prometheus.endpoints.http.port"),
        ("PROMETHEUS_EXPORT_PORT", "PROMETHEUS_EXPORTER_PORT"),
        ("ECS_PROMETHUS_EXPORTER_PORT", "ECS_PROMETHEUS_EXPORTER_PORT"),
        ("CloudMap.team", "cloudmap.team"),
        ("cloud-map.team", "cloudmap.team"),
    ];
    let others = ["traffic.sidecar.istio.io/port", "cloudmapper.id", "prometheus_port", "é", ""];
    let keys = slips.iter().map(|(key, _)| *key).chain(others);
    let labels: Value = keys.map(|key| (key, "1")).collect();
    let report = check(&definition("api", "awsvpc", &labels), "--json").await.json(1);
    let problems = report["definitions"][0]["problems"].as_array().unwrap();
    for (key, meant) in slips {
        let problem = problems.iter().find(|it| it["label"] == key).expect(key);
        assert!(
            problem["message"].as_str().unwrap().ends_with(&format!("{meant:?}?")),
            "{problem}"
        );
    }
    assert_eq!(problems.len(), slips.len(), "{problems:?}");
}

#[tokio::test]
async fn users_text_cannot_steer_the_terminal() {
    const HOSTILE: &str = "a\u{1b}[2J\u{9b}\r\n\u{7}\u{202e}é";
    let labels = json!({ format!("prometheus.{HOSTILE}"): "1", "prometheus.io/path": HOSTILE });
    let mut api = definition("api", "awsvpc", &labels);
    api["containerDefinitions"][0]["name"] = json!(HOSTILE);
    let mut shell = Shell::offline().await;
    shell.write(HOSTILE, api.to_string());
    assert!(!shell.run(&format!("check {HOSTILE}")).await.stdout.contains('\u{1b}'));

    // As on a terminal, where nothing strips escapes on their way out.
    shell.set("CLICOLOR_FORCE", "1");
    let colour = regex::Regex::new("\u{1b}\\[[0-9;]*m").unwrap();
    let steers = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
    let ran = shell.run(&format!("check {HOSTILE} absent{HOSTILE}")).await;
    for output in [&ran.stdout, &ran.stderr] {
        assert!(colour.is_match(output) && !colour.replace_all(output, "").contains(steers));
        assert!(output.contains(r"a\u{1b}[2J\u{9b}\r\n\u{7}\u{202e}é"), "{output}");
    }
    let ran = shell.run(&format!("check {HOSTILE} --json")).await;
    assert!(!ran.stdout.contains(steers));
    assert_eq!(ran.json(1)["definitions"][0]["targets"][0]["container"], HOSTILE);
}

#[tokio::test]
async fn every_command_has_examples_and_completions() {
    let shell = Shell::offline().await;
    let completions = shell.run("completions bash").await.stdout;
    for command in ["demo", "check", "explain", "status", "sweep", "serve", "completions"] {
        let help = shell.run(&format!("{command} --help")).await.stdout;
        let examples = help.split_once("Examples:").expect(command).1;
        assert!(examples.contains(&format!("cloudmap-sd {command}")), "{help}");
        assert!(completions.contains(command));
    }
}
