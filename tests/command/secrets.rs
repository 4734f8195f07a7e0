//! A secret in any kind of label is in no report, message or log, and the other token cannot test it.
//! Nor does a label's text steer whoever reads a report.

use std::time::Duration;

use cloudmap_sd_tests::{Lambda, SWEEP, Stack, binary, definition, http_get};
use serde_json::{Value, json};
use shared::settings::{PlacementKind::Catalog, Variable};
use simulator::{Simulator, TaskSpec};

use crate::shell::Shell;

const SECRET: &str = "hunter2";

/// Each a container's labels, with `SECRET` for the secret. Those that start with `http` are Traefik's.
const LABELS: [&str; 24] = [
    "http.middlewares.m.basicauth.users=ann:SECRET",
    "http.middlewares.m.basicauth.users=SECRET",
    "http.middlewares.m.basicauth.usrs=ann:SECRET",
    "http.middlewares.m.basicauth.users[0]=ann:SECRET",
    "http.middlewares.m.basicauth.removeheader=SECRET",
    "http.middlewares.m.basicauth.users\\=ann:SECRET=",
    "http.middlewares.m.plugin.sso.key=SECRET",
    "http.middlewares.m.headers.customrequestheaders.Authorization=SECRET",
    "http.middlewares.m.forwardauth.address=http://ann:SECRET@127.0.0.1:1",
    "http.routers.r.rule=Host(`NAME`) && Header(`Key`, `SECRET`)",
    "http.routers.r.rule=Host(`NAME`) && !QueryRegexp(`key`, `^SECRET$`)",
    "http.routers.r.rule=Host(`NAME`) && Query(`key=SECRET`)\nhttp.routers.r.rulesyntax=v2",
    "http.routers.r.rule=Headers(`Key`, `SECRET`)",
    "http.routers.r.rule=Header(`Key`, `SECRET`",
    "http.routers.r.priority=Header(`Key`, `SECRET`)",
    "http.services.s.loadbalancer.server.url=http://ann:SECRET@127.0.0.1:1/?key=SECRET",
    "http.services.s.loadbalancer.server.port=http://ann:SECRET@127.0.0.1:1",
    "http.services.s.loadbalancer.healthcheck.headers.Key=SECRET",
    "traefik.frontend.auth.basic.users=ann:SECRET",
    "prometheus.io/path=/metrics?token=SECRET",
    "prometheus.io/path=http://ann:SECRET@127.0.0.1/metrics",
    "prometheus.io/port=8080/metrics?token=SECRET",
    "prometheus.io/scrape=true\nprometheus.io/param_token=SECRET",
    "prometheus.endpoints.http.params.token=SECRET",
];

fn definitions() -> Vec<Value> {
    let definitions = LABELS.iter().zip(0..).map(|(lines, n)| {
        let (name, mut labels) = (format!("s{n}"), json!({ "traefik.enable": "true" }));
        for line in lines.replace("SECRET", SECRET).replace("NAME", &name).lines() {
            let line = line.replace("\\=", "\0");
            let (key, value) = line.split_once('=').expect("a label");
            let root = if key.starts_with("http") { "traefik." } else { "" };
            labels[format!("{root}{}", key.replace('\0', "="))] = json!(value);
        }
        definition(&name, "awsvpc", &labels)
    });
    definitions.collect()
}

/// A stack whose tokens are `prometheus` and `traefik`.
fn deploy(defaults: &str) -> Stack {
    let aws = Simulator::started_ago(Duration::from_secs(3600));
    let [prometheus, traefik] = ["prometheus", "traefik"].map(|it| aws.put_secret(it, it));
    let settings = [
        (Variable::Token, ""),
        (Variable::PrometheusSecret, &prometheus),
        (Variable::TraefikSecret, &traefik),
        (Variable::TraefikParameters, defaults),
    ];
    Stack::deploy(aws, Catalog, &settings)
}

/// What each report says about `definitions`, by its name, and the logs.
async fn reports(definitions: &[Value]) -> (Stack, Vec<(String, String)>) {
    let stack = deploy("version=3.7&cluster=shop");
    let mut shell = Shell::of(&stack).await;
    shell.set("RUST_LOG", "trace");
    for (definition, last) in definitions.iter().zip(1..) {
        let service = stack.deploy_service(definition.clone());
        let spec = TaskSpec { ipv4: Some([127, 0, 0, last].into()), ..TaskSpec::default() };
        stack.aws.start_task("shop", &service.name, spec);
        shell.write(&format!("{}.json", service.name), definition.to_string());
    }
    let annotator =
        Lambda::start(&binary("annotator"), &Vec::from_iter(shell.variables.clone())).await;
    stack.aws.send_message(SWEEP);
    while let Some(batch) = stack.aws.try_receive() {
        stack.aws.complete(&batch, &annotator.invoke(&batch.payload).await.expect("an answer"));
    }
    stack.sweep().await;

    // Traefik and Prometheus have other values than we would give them, and some that we lack.
    let old = |url: &str| json!({ "loadBalancer": { "servers": [{ "url": url }] } });
    let rule = format!("Header(`Old`, `{SECRET}`)");
    let rawdata = json!({
        "routers": {
            "r@ecs": { "rule": rule, "service": "service-s9-app", "status": "enabled" },
            "service-s15-app@ecs": { "rule": rule, "service": "s", "status": "enabled" },
        },
        "services": {
            "service-s9-app@ecs": old("http://127.0.0.10:8080"),
            "s@ecs": old(&format!("http://bob:{SECRET}@127.0.0.16:8080")),
        },
    });
    let url = format!("http://127.0.0.20:8080/old%3Ftoken={SECRET}?key={SECRET}");
    let target =
        json!({ "scrapePool": "ecs", "scrapeUrl": url, "labels": {}, "discoveredLabels": {} });
    shell.write("rawdata", rawdata.to_string());
    shell.write("targets", json!({ "data": { "activeTargets": [target] } }).to_string());

    let mut commands = vec!["check .".to_owned(), "status".to_owned()];
    commands.extend((0..definitions.len()).map(|n| format!("explain shop/s{n}")));
    commands.extend(
        (definitions.len() > 20).then(|| "diff --traefik rawdata --prometheus targets".into()),
    );
    let mut reports = Vec::new();
    for command in commands.iter().flat_map(|it| [it.clone(), format!("{it} --json")]) {
        let ran = shell.run(&command).await;
        assert!(ran.status < 2 && !ran.stdout.is_empty(), "{command}: {ran:?}");
        reports.push((command, ran.stdout + &ran.stderr));
    }
    let (server, address) = shell.serve("").await;
    for token in ["prometheus", "traefik"] {
        let get = async |path: &str| {
            http_get(&format!("http://{address}{path}"), &[("authorization", token)])
                .await
                .expect("an answer")
        };
        for path in ["/", "/status", "/metrics"] {
            let answer = get(path).await;
            assert_eq!(answer.status, 200, "{path}");
            reports.push((path.to_owned(), answer.text()));
        }
        assert_eq!(get(&format!("/{token}")).await.status, 200);
        assert_eq!(get(&format!("/{token}?label={SECRET}")).await.status, 400);
    }
    reports.push(("the logs".to_owned(), server.output() + &annotator.logs()));
    (stack, reports)
}

#[tokio::test]
async fn no_report_message_or_log_has_a_secret() {
    let (stack, reports) = reports(&definitions()).await;
    for (name, text) in &reports {
        let leaks = Vec::from_iter(text.split(['\n', '<']).filter(|line| line.contains(SECRET)));
        assert_eq!(leaks, [""; 0], "{name}");
    }
    for name in ["/", "check .", "explain shop/s9", "diff --traefik rawdata --prometheus targets"] {
        assert!(reports.iter().any(|it| it.0 == name && it.1.contains("***")), "{name}");
    }
    // Each consumer gets its own secrets, and none of the other's.
    let answer =
        async |token| stack.get_with(&format!("/{token}"), &[("authorization", token)]).await;
    let (prometheus, traefik) = (answer("prometheus").await.text(), answer("traefik").await.text());
    assert!(prometheus.contains(&format!("\"__param_token\":\"{SECRET}\"")));
    assert!(traefik.contains(&format!("ann:{SECRET}")));
    assert!(!prometheus.contains("traefik") && !traefik.contains("token"));
}

#[tokio::test]
async fn a_token_cannot_test_the_others_labels_through_any_parameter() {
    let stack = deploy("version=3.7&cluster=shop");
    stack.sweep().await;
    let keys = definitions().into_iter().flat_map(|it| {
        let labels = it["containerDefinitions"][0]["dockerLabels"].as_object().unwrap().clone();
        labels.into_iter().filter(|(_, it)| it.as_str().unwrap().contains(SECRET)).map(|it| it.0)
    });
    let more = ["TRAEFIK.HTTP.middlewares.m.basicauth.users", "traefik.htp.middlewares.m.a"];
    // A port is no secret, whatever was pasted there.
    for key in keys.chain(more.map(String::from)).filter(|it| it != "prometheus.io/port") {
        let [own, other] = match key.starts_with("prometheus") {
            true => ["prometheus", "traefik"],
            false => ["traefik", "prometheus"],
        };
        for (name, value) in [
            ("label", format!("{key}=a")),
            ("constraints", format!("!LabelRegex(`{key}`, `^a`)")),
            ("defaultRule", format!("Host(`{{{{ index .Labels \"{key}\" }}}}`)")),
        ] {
            let query =
                form_urlencoded::Serializer::new(String::new()).append_pair(name, &value).finish();
            let routes = ["status", "metrics", other].into_iter();
            for route in routes.filter(|it| *it != "prometheus" || name == "label") {
                let path = format!("/{route}?{query}");
                let error = stack.get_with(&path, &[("authorization", other)]).await.refusal(403);
                assert!(error.contains(&key), "{error}");
            }
            let as_owner =
                stack.get_with(&format!("/status?{query}"), &[("authorization", own)]).await;
            assert_eq!(as_owner.status, 200, "{}", as_owner.text());

            let page = http::Request::get(format!("/?{query}")).header("authorization", other);
            assert!(stack.discovery.status(&page.body(()).unwrap()).await.is_err());
            let probe = http::Request::get(format!("/readyz?{query}")).body(()).unwrap();
            assert!(!stack.discovery.is_ready(&probe).await);
        }
    }
}

#[tokio::test]
async fn switches_tags_and_the_stacks_own_parameters_are_open_to_both() {
    let stack = deploy(&format!("label=traefik.http.routers.r.rule={SECRET}"));
    stack.sweep().await;
    for path in
        ["/status", "/prometheus?label=traefik.enable=true", "/metrics?label=traefik.tags=a"]
    {
        let answer = stack.get_with(path, &[("authorization", "prometheus")]).await;
        assert!(answer.status == 200 && !answer.text().contains(SECRET), "{}", answer.text());
    }
}

#[tokio::test]
async fn no_report_has_a_character_that_steers_its_reader() {
    const STEERING: &str = "\u{1b}\0\r\u{202e}\u{85}";
    let labels = json!({
        "traefik.enable": "true",
        format!("traefik.http.routers.a{STEERING}.rule"): "Path(`/\u{1b}\r\u{202e}`)",
        format!("traefik.http.routers.b.{STEERING}"): "1",
        "prometheus.io/path": format!("/a{STEERING}"),
        format!("prometheus.io/{STEERING}"): "1",
        format!("cloudmap.{STEERING}"): "1",
    });
    let (stack, mut reports) = reports(&[definition("s0", "awsvpc", &labels)]).await;
    let arn = stack.aws.register_definition(definition("job\u{202e}", "awsvpc", &labels));
    stack.aws.run_task("shop", &arn, TaskSpec::default());
    stack.settle().await;
    for path in ["/status", "/metrics"] {
        let text = stack.get_with(path, &[("authorization", "traefik")]).await.text();
        assert!(text.contains("job\\"), "{text}");
        reports.push((path.to_owned(), text));
    }
    for (name, text) in reports {
        assert!(!text.contains(|c| STEERING.contains(c)), "{name}: {text:?}");
    }
}
