//! `diff --traefik`.

use cloudmap_sd_tests::{Stack, TOKEN, Traefik, eventually, free_port};
use serde_json::{Value, json};
use shared::settings::Variable;
use simulator::{Conditions, Endpoint, TaskSpec};

use super::{HOUR, at, rawdata, routed, settled};
use crate::account::describe_as_deployed;
use crate::shell::{CALLER, Shell};

/// `ann:secret`.
const USER: &str = "ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=";

/// Traefik with its ECS provider, once that has `router`.
async fn with_provider(stack: &Stack, more: &[String], router: &str) -> (Traefik, Endpoint) {
    let aws = stack.aws.listen().await.expect("a port");
    let options = ["autoDiscoverClusters=true", "refreshSeconds=1"];
    let arguments = [&options.map(|it| format!("--providers.ecs.{it}")), more].concat();
    let traefik = Traefik::start("3.7.1", &arguments, &aws.environment("traefik")).await;
    await_router(&traefik, router).await;
    (traefik, aws)
}

async fn await_router(traefik: &Traefik, router: &str) {
    let has_it = async || traefik.rawdata().await["routers"].get(router).map(drop).ok_or(());
    eventually("Traefik has the router", has_it).await;
}

#[tokio::test]
async fn an_awkward_fleet_gets_each_cause_and_fix_and_no_secret() {
    let mut stack = settled().await;
    let auth = format!("http.middlewares.auth.basicauth.users={USER}");
    let mut unlabelled = routed("plain", "");
    unlabelled["containerDefinitions"][0]["dockerLabels"] = json!({});
    let mut unenabled = routed("quiet", "");
    unenabled["containerDefinitions"][0]["dockerLabels"] =
        json!({ "traefik.http.routers.quiet.rule": "Host(`quiet`)" });
    let fleet = [
        routed("api", &format!("{auth}\nhttp.routers.api.middlewares=auth")),
        routed("indexed", "http.routers.indexed.middlewares[0]=auth"),
        routed("named", "http.services.named.loadbalancer.server.port=http"),
        routed("typo", "http.routers.typo.priorty=5"),
        unlabelled,
        unenabled,
    ];
    for (definition, last) in fleet.into_iter().zip(2..) {
        stack.run(definition, at(last)).await;
    }
    let shell = Shell::new(&stack.aws).await;
    let admin = json!({ "rule": "Host(`admin`)", "middlewares": ["auth@ecs"], "service": "both" });
    let both = json!({ "weighted": { "services": [{ "name": "service-plain-app@ecs" }] } });
    shell.write(
        "file.yml",
        json!({ "http": { "routers": { "admin": admin }, "services": { "both": both } } })
            .to_string(),
    );
    let file = format!("--providers.file.filename={}/file.yml", shell.folder().display());
    let (traefik, _aws) = with_provider(&stack, &[file], "api@ecs").await;
    await_router(&traefik, "admin@file").await;

    let arguments =
        format!("diff --traefik {}/dashboard/#/ --traefik-version 3.7", traefik.api_url());
    let transcript = shell.run(&arguments).await.transcript();
    assert!(!transcript.contains("SHA"), "{transcript}");
    insta::assert_snapshot!("awkward", transcript);

    // The saved answer, as PowerShell writes it, and with a stack.
    let saved = format!("\u{feff}{:#}", traefik.rawdata().await);
    shell.write("saved", Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes)));
    stack.variables.set(Variable::TraefikParameters, "");
    describe_as_deployed(&stack, &[("TraefikUrl", "https://127.0.0.1/traefik")]);
    let with_stack = shell.run("diff --traefik saved --traefik-version 3.7 --stack sd").await;
    assert_eq!(with_stack.transcript(), transcript.replace("URL-OF-THE-STACK", "127.0.0.1"));
}

#[tokio::test]
async fn what_entry_points_add_is_no_difference_behind_a_password_and_a_private_ca() {
    let stack = settled().await;
    let compress = "http.middlewares.zip.compress=true\nhttp.routers.api.middlewares=zip";
    stack.run(routed("api", compress), at(2)).await;
    stack.run(routed("web", "http.routers.web.entrypoints=secure"), at(3)).await;

    let (mut shell, port) = (Shell::new(&stack.aws).await, free_port());
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    shell.write("ca.pem", pair.cert.pem());
    let certificate =
        json!({ "certFile": pair.cert.pem(), "keyFile": pair.signing_key.serialize_pem() });
    let file = json!({
        "tls": { "stores": { "default": { "defaultCertificate": certificate } } },
        "http": {
            "routers": { "api": { "rule": "PathPrefix(`/api`)", "service": "api@internal", "entryPoints": ["secure"] } },
            "middlewares": { "auth": { "basicAuth": { "users": [USER] } } },
        },
    });
    shell.write("file.yml", file.to_string());
    let mut arguments = vec![
        format!("--providers.file.filename={}/file.yml", shell.folder().display()),
        format!("--entrypoints.secure.address=127.0.0.1:{port}"),
        "--entrypoints.secure.http.tls=true".to_owned(),
        "--entrypoints.secure.http.middlewares=auth@file".to_owned(),
    ];
    let (traefik, _aws) = with_provider(&stack, &arguments, "secure-api@ecs").await;
    await_router(&traefik, "api@file").await;

    let diff = format!("diff --traefik https://127.0.0.1:{port} --json");
    let trusting = format!("{diff} --ca-cert ca.pem");
    let is_up =
        async || Some(shell.run(&trusting).await).filter(|it| it.stderr.contains("401")).ok_or(());
    assert!(eventually("the API is served", is_up).await.error().contains("--user"));
    assert!(shell.run(&diff).await.error().contains("--ca-cert"));
    let in_url = trusting.replace("://", "://ann:secret@");
    let clean = json!({ "compared": 2, "differences": [], "left_aside": [], "ignored_jobs": [] });
    assert_eq!(shell.run(&in_url).await.json(0)["comparison"], clean);
    assert!(!shell.run(&in_url.replace("secret", "hunter2")).await.error().contains("hunter2"));
    shell.set("CLOUDMAP_SD_API_USER", "ann:secret");
    assert_eq!(shell.run(&trusting).await.json(0)["comparison"], clean);

    // An entry point that names a middleware from labels would lose all its routers.
    drop(traefik);
    arguments.push("--entrypoints.web.http.middlewares=zip@ecs".to_owned());
    let (traefik, _aws) = with_provider(&stack, &arguments, "web-api@ecs").await;
    let report = shell.run(&format!("diff --traefik {} --json", traefik.api_url())).await.json(1);
    let [difference] = &report["comparison"]["differences"].as_array().unwrap()[..] else {
        panic!("{report:#}")
    };
    assert_eq!(
        (&difference["kind"], &difference["object"]),
        (&json!("rename"), &json!("entry point web"))
    );
}

/// Traefik 2's ECS provider cannot be kept on loopback, so its HTTP provider stands in for it.
#[tokio::test]
async fn traefik_2_11_is_read_too() {
    let stack = settled().await;
    let labels = "http.middlewares.slow.ratelimit.average=5
                  http.routers.api.middlewares=slow
                  http.services.api.loadbalancer.responseforwarding.flushinterval=90
                  http.services.api.loadbalancer.sticky.cookie=true";
    stack.run(routed("api", labels), at(2)).await;
    let server = stack.serve().await;
    let endpoint = format!("http://traefik:{TOKEN}@{}/traefik?version=2.11.2", server.address);
    let traefik = Traefik::start("2.11.2", &Traefik::polling(&endpoint), &[]).await;
    await_router(&traefik, "api@http").await;

    let shell = Shell::of(&stack).await;
    let live = format!("diff --traefik {}", traefik.api_url());
    assert!(shell.run(&live).await.error().ends_with("pass --traefik-version 2.11.2."));
    let ran = shell.run(&format!("{live} --traefik-version 2.11")).await;
    assert!(ran.error().contains("has no router of the ECS provider"), "{ran:?}");
    let saved = traefik.rawdata().await.to_string().replace("@http", "@ecs");
    let diff = async |text: &str, status| {
        shell.write("saved", text);
        shell.run("diff --traefik saved --traefik-version 2.11.2 --json").await.json(status)
    };
    let report = diff(&saved, 0).await;
    assert_eq!(report["comparison"]["differences"], json!([]));
    assert!(
        report["next_steps"]["traefik"]["settings"].as_str().unwrap().contains("//traefik:TOKEN@")
    );
    assert_eq!(
        stack.aws.calls().count(CALLER, "ecs:ListTasks"),
        1,
        "only the empty table asks ECS"
    );

    let report = diff(&saved.replace(r#""average":5"#, r#""average":7654321"#), 1).await;
    assert_eq!(
        report["comparison"]["differences"][0]["difference"],
        "its rateLimit.average would differ"
    );
    assert!(!report.to_string().contains("7654321"));
}

#[tokio::test]
async fn tasks_that_start_or_stop_meanwhile_are_no_difference() {
    let stack = settled().await;
    stack.run(routed("api", ""), at(2)).await;
    let stopped =
        [stack.aws.start_task("shop", "api", at(3)), stack.run(routed("old", ""), at(4)).await];
    let (traefik, _aws) = with_provider(&stack, &[], "old@ecs").await;
    let shells = [Shell::new(&stack.aws).await, Shell::of(&stack).await];
    let saved = traefik.rawdata().await.to_string();

    stack.aws.skip(HOUR);
    stopped.iter().for_each(|it| stack.aws.stop_task(it));
    stack.aws.start_task("shop", "api", at(5));
    stack.run(routed("new", ""), at(6)).await;
    for shell in shells {
        shell.write("saved", &saved);
        let comparison =
            shell.run("diff --traefik saved --json").await.json(0)["comparison"].take();
        let servers = [3, 5].map(|it| format!("server http://127.0.0.{it}:8080"));
        let aside = json!(["http router new", "http router old", servers[0], servers[1]]);
        assert_eq!((&comparison["differences"], &comparison["left_aside"]), (&json!([]), &aside));
    }
}

#[tokio::test]
async fn a_running_task_that_we_would_not_serve_is_never_taken_for_a_stopped_one() {
    let stack = settled().await;
    stack.run(routed("api", ""), at(2)).await;
    // Its event is lost, so Cloud Map lacks it.
    stack.aws.start_task("shop", "api", at(3));
    stack.aws.create_cluster("other");
    let cause = async |shell: Shell, flags: &str| -> Value {
        shell.write("saved", rawdata(&[2, 3]));
        let report = shell.run(&format!("diff --traefik saved {flags}")).await.json(1);
        report["comparison"]["differences"][0]["cause"].clone()
    };
    assert!(cause(Shell::of(&stack).await, "--json").await.to_string().contains("no record"));
    let filtered = cause(Shell::new(&stack.aws).await, "--json --cluster other").await;
    assert!(filtered.to_string().contains("--cluster"), "{filtered}");
}

#[tokio::test]
async fn a_stale_record_and_a_taken_http_provider_fail_the_comparison() {
    let stack = settled().await;
    stack.run(routed("api", ""), at(2)).await;
    let stopped = stack.aws.start_task("shop", "api", at(3));
    stack.settle().await;
    // Its event is lost.
    stack.aws.stop_task(&stopped);
    let shell = Shell::of(&stack).await;
    shell.write(
        "saved",
        rawdata(&[2]).replace(r#""routers":{"#, r#""routers":{"old@http":{},"api@http":{},"#),
    );
    let report = shell.run("diff --traefik saved --json").await.json(1);
    let differences = report["comparison"]["differences"].as_array().unwrap();
    let objects = Vec::from_iter(differences.iter().map(|it| &it["object"]));
    assert_eq!(objects, ["http router old@http", "http service service-api-app"]);
    assert!(differences[1]["cause"].as_str().unwrap().contains("stale"), "{report:#}");
}

#[tokio::test]
async fn with_no_stack_a_thousand_tasks_take_only_reads_and_none_is_throttled() {
    let stack = settled().await;
    stack.deploy_service(routed("api", ""));
    stack.aws.start_task("shop", "api", at(2));
    for number in 0..111 {
        let mut definition = routed(&format!("s{number}"), "");
        definition["networkMode"] = json!(if number % 2 == 0 { "awsvpc" } else { "host" });
        let service = stack.deploy_service(definition);
        (0..9).for_each(|_| drop(stack.aws.start_task("shop", &service.name, TaskSpec::default())));
    }
    stack.aws.set_conditions(|it: &mut Conditions| it.ecs_buckets = true);
    let shell = Shell::new(&stack.aws).await;
    shell.write("saved", rawdata(&[2]));
    stack.aws.take_calls();
    let report = shell.run("diff --traefik saved --json").await.json(0);
    let catalog = &report["next_steps"]["catalog"];
    assert_eq!([&catalog["instances"], &catalog["shards"]], [1001, 4]);
    // All 1,000 tasks are new today.
    let months =
        [0, 1, 2].map(|it| catalog["bill"]["churn"][it]["month"].as_f64().unwrap().round());
    assert_eq!(months, [104.0, 200.0, 3100.0]);
    assert_eq!(report["next_steps"]["in_place"]["cloud_map_services"], 112);

    let calls = stack.aws.calls();
    let reads = ["ecs:List", "ecs:Describe", "ec2:Describe", "servicediscovery:Get"];
    assert_eq!(
        reads.map(|it| calls.count(CALLER, it)).iter().sum::<u64>(),
        calls.count(CALLER, "")
    );
    assert_eq!((calls.throttled, calls.count(CALLER, "ecs:DescribeTaskDefinition")), (0, 112));
}
