//! `serve` beside Traefik, as `deploy/sidecar/task-definition.json` has them.

use std::net::Ipv4Addr;
use std::process::Command;

use cloudmap_sd_tests::{
    App, Process, Stack, TOKEN, definition, eventually, free_port, http_get, project_root, tool,
};
use serde_json::{Value, json};
use shared::settings::{PlacementKind::Catalog, Variable};
use simulator::{Aim, Interference, Outage, Simulator, TaskSpec};

use crate::account::describe_as_deployed;
use crate::shell::{LISTENING, Shell};

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

/// Plays ECS: it starts the containers as processes, with free ports in place of the fixed ones.
#[tokio::test]
async fn traefik_starts_once_the_sidecar_is_ready_and_outlives_it() {
    let text = std::fs::read_to_string(project_root().join("deploy/sidecar/task-definition.json"));
    let task: Value = text.unwrap().parse().unwrap();
    let [sidecar, traefik] = [0, 1].map(|it| &task["containerDefinitions"][it]);
    assert_eq!(
        traefik["dependsOn"],
        json!([{ "containerName": sidecar["name"], "condition": "HEALTHY" }])
    );
    assert_eq!(sidecar["essential"], false);

    let stack = Stack::deploy(Simulator::default(), Catalog, &[(Variable::TraefikParameters, "")]);
    let app = App::start("api").await;
    let labels =
        json!({ "traefik.enable": "true", "traefik.http.routers.api.rule": "Host(`api`)" });
    let host_ports = [(8080, app.port())].into();
    let spec = TaskSpec { ipv4: Some(Ipv4Addr::LOCALHOST), host_ports, ..TaskSpec::default() };
    stack.run(definition("api", "bridge", &labels), spec).await;
    describe_as_deployed(
        &stack,
        &[("TraefikSecret", &stack.aws.put_secret("traefik", "injected"))],
    );

    let shell = Shell::new(&stack.aws).await;
    let serve = texts(&sidecar["command"]).join(" ").replace("cloudmap-sd", "sd");
    let (server, address) = shell.start(&format!("{serve} --listen 127.0.0.1:0"), LISTENING).await;
    let fill_in =
        |text: &str| text.replace("127.0.0.1:8470", &address).replace("YOUR-CLUSTER", "shop");
    let ["CMD", "/cloudmap-sd", probe @ ..] = &texts(&sidecar["healthCheck"]["command"])[..] else {
        panic!("{sidecar}")
    };
    assert!(shell.run("ready --help").await.stdout.contains("http://127.0.0.1:8470/readyz"));
    let probe = async || shell.run(&fill_in(&probe.join(" "))).await.status;
    assert_eq!(probe().await, 1);
    assert!(server.output().contains("No sweep has finished"));
    stack.sweep().await;
    assert_eq!(probe().await, 0);

    let web = format!("127.0.0.1:{}", free_port());
    let mut command = Command::new(tool("traefik-3.7.1"));
    for variable in traefik["environment"].as_array().unwrap() {
        let value = variable["value"].as_str().unwrap();
        let value = if value == ":80" { web.clone() } else { fill_in(value) };
        command.env(variable["name"].as_str().unwrap(), value);
    }
    command.env(traefik["secrets"][0]["name"].as_str().unwrap(), "injected");
    command.envs(
        ["CHECKNEWVERSION", "SENDANONYMOUSUSAGE"]
            .map(|it| (format!("TRAEFIK_GLOBAL_{it}"), "false")),
    );
    let _traefik = Process::start(&mut command, tempfile::tempdir().unwrap());
    let request =
        async || http_get(&format!("http://{web}/"), &[("host", "api")]).await.map(|it| it.status);
    eventually("Traefik routes", async || request().await.ok().filter(|it| *it == 200).ok_or(()))
        .await;

    drop(server);
    assert_eq!((probe().await, request().await.unwrap()), (1, 200));
}

#[tokio::test]
async fn it_is_ready_only_if_a_poll_would_be_answered_and_only_failed_polls_are_counted() {
    let stack = Stack::new(Catalog).await;
    let mut shell = Shell::of(&stack).await;
    shell.set("CLOUDMAP_SD_TRAEFIK_SECRET", &stack.aws.put_secret("traefik", "t"));
    for action in ["secretsmanager:GetSecretValue", "servicediscovery:DiscoverInstances"] {
        stack.aws.add_outage(Outage::new(
            action,
            Aim::Operation,
            Interference::Fail("AccessDenied"),
        ));
        let (server, address) = shell.serve("").await;
        let get = async |path| {
            http_get(&format!("http://{address}{path}"), &[("authorization", "t")]).await.unwrap()
        };
        let probe = get("/readyz").await;
        assert!(probe.status == 503 && !probe.text().contains(action), "{probe:?}");
        assert!(!server.output().contains("ServerErrors"));
        assert_eq!(get("/traefik").await.status, 503);
        assert!(server.output().contains(r#""ServerErrors":1.0"#));

        stack.aws.end_outages();
        assert_eq!([get("/traefik").await.status, get("/readyz").await.status], [200; 2]);
        assert_eq!(get("/readyz?version=x").await.status, 503);
    }
}

#[tokio::test]
async fn it_takes_ranges_from_its_own_environment_and_its_probes_need_none() {
    let stack = Stack::new(Catalog).await;
    let mut shell = Shell::of(&stack).await;
    for (ranges, status) in [("127.0.0.0/8", 200), ("10.0.0.0/8, ::1", 403)] {
        shell.set("CLOUDMAP_SD_ALLOWED_CIDRS", ranges);
        let (_server, address) = shell.serve("").await;
        let headers = [("authorization", TOKEN), ("x-forwarded-for", "10.0.0.1")];
        for (path, status) in
            [("/traefik", status), ("/", status), ("/healthz", 200), ("/readyz", 200)]
        {
            let answer = http_get(&format!("http://{address}{path}"), &headers).await.unwrap();
            assert_eq!(answer.status, status, "{path} with {ranges}");
        }
    }
    shell.set("CLOUDMAP_SD_ALLOWED_CIDRS", "10/8");
    let refused = shell.run("serve --listen 127.0.0.1:0").await;
    assert!(refused.error().starts_with(r#"CLOUDMAP_SD_ALLOWED_CIDRS has "10/8""#), "{refused:?}");
}
