//! Traefik loads the same configuration from its own ECS provider as from us.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use cloudmap_sd_tests::{App, definition};
use model::Labels;
use serde_json::{Value, json};
use simulator::TaskSpec;

use crate::fields::{Field, SETTABLE};
use crate::fleet::{Fleet, labels};

const MODES: [&str; 3] = ["awsvpc", "bridge", "host"];

/// A definition whose container maps `ports`, as ECS returns it: outside bridge mode it fills in
/// `hostPort`. In host mode the simulator reports no bindings, so the ECS provider needs port labels.
fn mapped(service: &str, mode: &str, mut labels: Value, ports: &[(u16, &str)]) -> Value {
    let keys = labels.as_object().unwrap().keys().map(|key| key.to_lowercase()).collect::<Vec<_>>();
    let has = |part: &str| keys.iter().any(|key| key.contains(part));
    if mode == "host" && !has(".server.port") && !has(".server.url") {
        let protocol = ["tcp", "udp"].into_iter().find(|it| has(&format!(".{it}.routers.")));
        let services = format!("traefik.{}.services.", protocol.unwrap_or("http"));
        let named = keys.iter().find_map(|key| key.strip_prefix(&services)?.split('.').next());
        let key = format!("{services}{}.loadbalancer.server.port", named.unwrap_or(service));
        labels[key] = ports[0].0.to_string().into();
    }
    let mappings = ports.iter().map(|&(port, protocol)| {
        let host_port = if mode == "bridge" { 0 } else { port };
        json!({ "containerPort": port, "hostPort": host_port, "protocol": protocol })
    });
    let mut definition = definition(service, mode, &labels);
    definition["containerDefinitions"][0]["portMappings"] = mappings.collect();
    definition
}

/// Each of these excludes a sibling, as a URL does a port.
const EXCLUSIVE: [&str; 4] = ["url", "includedContentTypes", "requestHeaderName", "requestHost"];

/// The fields that can stand in one object. A middleware has one type.
fn objects() -> Vec<Vec<&'static Field>> {
    let mut objects = BTreeMap::<_, Vec<_>>::new();
    // We have no Traefik that new to run.
    for field in SETTABLE.iter().filter(|it| !it.key.contains(".respondingTimeouts.")) {
        let depth = if field.key.contains(".middlewares.<name>.") { 4 } else { 3 };
        let object: Vec<_> = field.key.split('.').take(depth).collect();
        objects
            .entry((object, EXCLUSIVE.iter().position(|it| *it == field.name)))
            .or_default()
            .push(field);
    }
    objects.into_values().collect()
}

/// Where `/api/rawdata` shows a field of the object `name`.
fn pointer(field: &Field, name: &str) -> String {
    let key = field.key.replacen("http.", "", 1);
    let key = key.replace("cp.r", "cpR").replace("dp.r", "dpR").replace("cp.m", "cpM");
    let key = key.replace("cp.s", "cpS").replace("dp.s", "dpS").replace("[n]", ".0");
    let key = match key.split_once(".server.") {
        Some((balancer, "port" | "scheme")) => format!("{balancer}.servers.0"),
        Some((balancer, rest)) => format!("{balancer}.servers.0.{rest}"),
        None => key,
    };
    format!("/{}", key.replace('.', "/").replace("<name>", name))
}

#[tokio::test]
async fn every_field_loads_alike_in_every_network_mode() {
    let (fleet, app, host) =
        (Fleet::new().await, App::start("app").await, App::start("host").await);
    let mut expected = Vec::new();
    for (number, (mode, fields)) in
        MODES.iter().flat_map(|mode| objects().into_iter().map(move |it| (mode, it))).enumerate()
    {
        let name = format!("{mode}{number}");
        let mut labels = Labels::from([("traefik.enable".to_owned(), "true".to_owned())]);
        for field in &fields {
            // A check on the server's own container port is a deliberate difference.
            let port = if field.key.contains(".healthCheck") { host.port() } else { app.port() };
            labels.insert(field.label(&name), field.sample_for(&name, port));
            expected.extend((!field.key.starts_with("tls.")).then(|| pointer(field, &name)));
        }
        if fields[0].key.starts_with("http.middlewares") {
            labels.insert(format!("traefik.http.routers.{name}.middlewares"), name.clone());
        }
        let protocol = if fields[0].key.starts_with("udp.") { "udp" } else { "tcp" };
        let definition = mapped(&name, mode, json!(labels), &[(app.port(), protocol)]);
        let mut task = TaskSpec::default();
        if fields.iter().any(|field| field.key.contains(".healthCheck")) {
            task.ipv4 = Some(Ipv4Addr::LOCALHOST);
            task.host_ports.insert(app.port(), host.port());
        }
        fleet.run(definition, task);
    }

    let pair = fleet.compare(&[]).await;
    assert_eq!(fleet.stack.get("/status?version=3.7.1").await.json()["problems"], json!([]));
    let loaded = pair.assert_agreement().await;
    expected.retain(|pointer| loaded.pointer(pointer).is_none());
    assert_eq!(expected, [""; 0], "these fields were not compared");
    let [theirs, ours] = pair.tls_stores();
    assert_eq!(theirs, ours);
    assert_eq!(ours["default"]["defaultGeneratedCert"]["domain"]["sans"], json!(["one", "two/2"]));
}

#[tokio::test]
async fn defaults_spellings_and_merges_load_alike_in_every_network_mode() {
    let cases = [
        "",
        "docker.network=ignored\nhttp.routers.NAME=",
        "http.services.NAME.loadbalancer.server.port=9090",
        "http.services.NAME1.loadbalancer.server.port=8080
         http.services.NAME2.loadbalancer.server.port=9090",
        "HTTP.Routers.NAMEx.Rule=Host(`NAME`)\nhttp.routers.NAMEX.PRIORITY=+007",
        "http.routers.NAME.tls.domains[2].main=two\nhttp.routers.NAME.tls.domains[10].main=ten",
        "http.routers.NAME.tls.domains.0.main=zero\nhttp.routers.NAME.tls.domains.1.main=one",
        "http.routers.NAME.tls=false\nhttp.routers.NAME.tls.certresolver=off",
        "http.routers.NAME.tls=\nhttp.routers.NAME.entrypoints=\nhttp.routers.NAME.rule=",
        "http.services.NAME.loadbalancer.sticky.cookie=no",
        "http.middlewares.NAME.ipallowlist.ipstrategy=true
         http.middlewares.NAME.ipallowlist.sourcerange=::1/128",
        "http.middlewares.NAME.stripprefixregex.regex= a{1,2} ,, b",
        "http.middlewares.NAME.headers.customresponseheaders.Server=
         http.middlewares.NAME.headers.customrequestheaders.<<=\u{7f}\u{85}\t\u{2028}\u{feff}😀║\\/\"",
        "http.middlewares.NAME.plugin.demo.list[0]=a,b
         http.middlewares.NAME.plugin.demo.rules[0].to[0]=1
         http.middlewares.NAME.plugin.demo.Deep.er[0].still[0]=true
         http.middlewares.NAME.plugin.demo.same.same=flattened
         http.middlewares.NAMEb.plugin.bare=true",
        "tcp.routers.NAME.rule=HostSNI(`NAME`)\ntcp.routers.NAME.tls=true",
        "tcp.middlewares.NAME.inflightconn.amount=1",
        "udp.routers.NAME.service=NAME
         udp.routers.NAME.entrypoints=other,NAME
         udp.services.NAME.loadbalancer.server.port=5353",
        "enable=false\nhttp.routers.NAME.rule=Host(`NAME`)",
    ];
    let fleet = Fleet::new().await;
    for mode in MODES {
        let run = |service: &str, lines: &str| {
            let ports = [(9090, "tcp"), (8080, "tcp"), (5353, "udp")];
            let ports = if lines.contains("udp.") { &ports[..] } else { &ports[..2] };
            fleet.run(mapped(service, mode, labels(lines), ports), TaskSpec::default());
            fleet.stack.aws.start_task("shop", service, TaskSpec::default());
        };
        for (number, lines) in cases.iter().enumerate() {
            let name = format!("{mode}_{number}");
            run(&name, &lines.replace("NAME", &name));
        }
        let shared = "http.routers.all.rule=Host(`all`)\nhttp.services.all.loadbalancer";
        run(&format!("{mode}-blue"), &format!("{shared}.server.port=8080"));
        run(&format!("{mode}-green"), &format!("{shared}.passhostheader=true"));
    }
    let standalone =
        fleet.stack.aws.register_definition(mapped("job", "awsvpc", labels(""), &[(80, "tcp")]));
    fleet.stack.aws.run_task("shop", &standalone, TaskSpec::default());
    let only_ipv6 = TaskSpec { ipv6: "::ffff:127.0.0.9".parse().ok(), ..TaskSpec::default() };
    fleet.run(mapped("six", "awsvpc", labels(""), &[(80, "tcp")]), only_ipv6);

    let loaded = fleet.compare(&[]).await.assert_agreement().await;
    assert_eq!(loaded["routers"]["family-job-app"]["rule"], "Host(`family-job-app`)");
    assert!(loaded["services"]["all"]["loadBalancer"]["servers"].as_array().unwrap().len() > 6);
}

#[tokio::test]
async fn the_parameters_mean_what_the_providers_options_mean() {
    let fleet = Fleet::new().await;
    for (service, tags) in [("a_b", "Public"), ("c", "edge-12"), ("d", "edge-x"), ("e", "")] {
        let labels = json!({ "traefik.tags": tags, "traefik.zone": format!(" {service} Zone ") });
        fleet.run(mapped(service, "awsvpc", labels, &[(80, "tcp")]), TaskSpec::default());
    }
    let constraints = r#"Label(`traefik.tags`, "marker") || !(Label(`traefik.absent`, `x`) || Label(`traefik.tags`, ``)) && LabelRegex(`traefik.tags`, `(?i)^(public|\w+-\d+)$`)"#;
    let template = [
        r#"{{ .Name | trimPrefix "service-" | trimSuffix "-app" | upper }}"#,
        r#"{{ index .Labels "traefik.zone" | trim | replace " " "_" | lower }}"#,
        r#"{{ normalize (index .Labels "traefik.absent" | default "no/zone") }}"#,
        r#"{{ printf "%s.%v" (splitList "-" .Name | first) (last (splitList "" .Name)) }}"#,
        r#"{{ splitList "-" .Name | join "" | trimAll "spe" }} {{- or (index .Labels "traefik.absent") "or" -}} "#,
        r#"{{ if and (hasPrefix "service-a" .Name) (not (contains "z" .Name)) }}1{{ else if eq .Name "x" "service-c-app" }}2{{ else }}3{{ end }}"#,
        r#"{{ hasSuffix "p" .Name }}{{ ne .Name "x" }}"#,
    ];
    let rule = format!("Host(`{}`)", template.join("."));
    let options =
        [("exposedByDefault", "true"), ("constraints", constraints), ("defaultRule", &rule)];

    let loaded = fleet.compare(&options).await.assert_agreement().await;
    let routed =
        loaded["routers"].as_object().unwrap().keys().filter(|it| it.starts_with("service-"));
    assert_eq!(Vec::from_iter(routed), ["service-a-b-app", "service-c-app"]);
}
