//! `demo`: what it prints works as printed, with real Prometheus and Traefik.

use std::collections::BTreeSet;
use std::process::Command;

use cloudmap_sd_tests::{Process, Prometheus, definition, eventually, free_port, http_get, tool};
use regex::Regex;
use serde_json::json;

use crate::shell::{Shell, stop};

/// The lines under the heading that starts with `heading`, as they would be copied.
fn block(output: &str, heading: &str) -> String {
    let lines = output.lines().skip_while(|line| !line.starts_with(heading)).skip(1);
    lines.take_while(|line| !line.is_empty()).map(|line| format!("{line}\n")).collect()
}

fn matches(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).expect("a pattern").captures_iter(text).map(|it| it[1].to_owned()).collect()
}

async fn the_printed_settings_work(placement: &str) {
    let shell = Shell::offline().await;
    // The demo suggests the port after its own for Traefik, so that one is reserved too.
    let ports = std::iter::repeat_with(|| (free_port(), free_port()));
    let (port, _) = ports.into_iter().find(|(one, next)| one + 1 == *next).expect("two ports");
    let arguments = format!("demo --placement {placement} --port {port}");
    let (mut demo, page) = shell.start(&arguments, r"Open (\S+) to").await;
    let output = demo.output();
    assert!(output.contains("9 targets, 2 routes, 1 problem"), "{output}");
    assert!(http_get(&page, &[]).await.expect("the page").text().contains("unknown_port_name"));

    let prometheus = Prometheus::start(&block(&output, "Prometheus:")).await;
    let commands = block(&output, "Traefik:");
    let (flags, curl) = commands.split_once("curl").expect("two commands");
    let mut traefik = Command::new(tool("traefik-3.7.1"));
    traefik.args(["--global.checknewversion=false", "--global.sendanonymoususage=false"]);
    traefik.args(matches(r"(--\S+)", &flags.replace('\'', "")));
    let _traefik = Process::start(&mut traefik, tempfile::tempdir().expect("a folder"));

    let curl = Regex::new(r"-H 'Host: (\S+)' (\S+)").expect("a pattern").captures(curl);
    let (_, [host, url]) = curl.expect("a request").extract();
    let mut answers = BTreeSet::new();
    eventually("Traefik reaches both tasks of api", async || {
        let answer = http_get(url, &[("host", host)]).await.map_err(|error| error.to_string())?;
        answers.extend(matches(r"^api on port (\d+)", &answer.text()));
        if answers.len() == 2 { Ok(()) } else { Err(answer.text()) }
    })
    .await;

    let printed = matches(r"target +app: (\S+)", &output);
    eventually("Prometheus scrapes the printed targets", async || {
        let targets = prometheus.targets().await.into_iter().filter(|it| it["health"] == "up");
        let up: BTreeSet<_> =
            targets.filter_map(|it| Some(it["scrapeUrl"].as_str()?.to_owned())).collect();
        if up == printed { Ok(()) } else { Err(up) }
    })
    .await;
    assert!(
        output.contains("SCALE_UP: storefront:1 has 100% (2 tasks), storefront:2 has 0%"),
        "{output}"
    );
    eventually("the canary gets a share on the page", async || {
        let page = http_get(&page, &[]).await.expect("the page").text();
        (!matches(r"storefront:2 has ([1-9]\d*)%", &page).is_empty()).then_some(()).ok_or(page)
    })
    .await;
    // macOS can bind no other loopback address.
    assert_eq!(matches(r"(127[.\d]+):", &output), ["127.0.0.1".to_owned()].into());
    assert_eq!(stop(&mut demo, "INT").await, Some(0));
}

#[tokio::test]
async fn the_printed_settings_work_with_the_catalog() {
    the_printed_settings_work("catalog").await;
}

#[tokio::test]
async fn the_printed_settings_work_in_place() {
    the_printed_settings_work("in-place").await;
}

#[tokio::test]
async fn each_of_the_users_definitions_gets_a_result_or_a_reason() {
    let mut shell = Shell::offline().await;
    shell.variables.retain(|name, _| name.contains("ENDPOINT") || name.contains("METADATA"));
    let run = async |more| shell.run(&format!("demo --once --task-definitions .{more}")).await;
    assert!(run("").await.error().contains("has no *.json file"));

    let labels = json!({ "prometheus.io/port": "8080", "traefik.enable": "true" });
    let mut fixed_port = definition("api", "bridge", &labels);
    fixed_port["containerDefinitions"][0]["portMappings"][0]["hostPort"] = json!(80);
    shell.write("a.json", definition("api", "awsvpc", &labels).to_string());
    shell.write("b.json", "{ \"family\": }");
    shell.write("c.JSON", fixed_port.to_string());
    shell.write("d.json", definition("plain", "host", &json!({})).to_string());
    shell.write(
        "e.json",
        definition("cut-off", "none", &json!({ "prometheus.io/port": "80" })).to_string(),
    );
    shell.write("README.md", "not a definition");
    insta::assert_snapshot!("own_definitions", run("").await.transcript());
    insta::assert_snapshot!(
        "own_definitions_in_place",
        run(" --placement in-place").await.transcript()
    );
}
