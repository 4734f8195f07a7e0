//! `serve --stack` beside real Traefik, through outages and changes of its stack.

use std::cell::{Cell, RefCell};
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use cloudmap_sd_tests::{App, Process, Stack, TOKEN, Traefik, definition, eventually, http_get};
use serde_json::json;
use shared::settings::PlacementKind::Catalog;
use shared::settings::Variable;
use simulator::{Aim, Interference, Outage, TaskSpec};

use crate::account::describe_as_deployed;
use crate::shell::{LISTENING, Shell, stop};

const SERVE: &str = "serve --stack sd --listen 127.0.0.1:0 --stack-interval 1s";
const FAILS_AT_START: &str = "(cannot read the stack)";

fn fail(stack: &Stack, action: &'static str) {
    stack.aws.add_outage(Outage::new(
        action,
        Aim::Operation,
        Interference::Fail("InternalFailure"),
    ));
}

async fn run_app(stack: &Stack, name: &str) -> App {
    let app = App::start(name).await;
    let rule = format!("Host(`{name}`)");
    let labels =
        json!({ "traefik.enable": "true", format!("traefik.http.routers.{name}.rule"): rule });
    let host_ports = [(8080, app.port())].into();
    let task = TaskSpec { ipv4: Some(Ipv4Addr::LOCALHOST), host_ports, ..TaskSpec::default() };
    stack.run(definition(name, "bridge", &labels), task).await;
    app
}

async fn await_route(traefik: &Traefik, host: &str) {
    eventually(&format!("Traefik routes {host}"), async || {
        let status = traefik.request(host, "/").await.status;
        if status == 200 { Ok(()) } else { Err(status) }
    })
    .await;
}

async fn await_log(server: &Process, text: &str) {
    eventually(text, async || server.output().contains(text).then_some(()).ok_or(())).await;
}

/// A Traefik that polls `address`, once it has loaded its first answer.
async fn start_traefik(address: &str) -> Rc<Traefik> {
    let endpoint = format!("http://traefik:{TOKEN}@{address}/traefik");
    let traefik = Traefik::start("3.7.1", &Traefik::polling(&endpoint), &[]).await;
    await_route(&traefik, "api").await;
    Rc::new(traefik)
}

#[tokio::test]
async fn no_request_fails_through_outages_a_restart_and_changes_of_the_stack() {
    let stack = Stack::new(Catalog).await;
    let _api = run_app(&stack, "api").await;
    describe_as_deployed(&stack, &[]);
    let mut shell = Shell::new(&stack.aws).await;
    shell.set("CLOUDMAP_SD_TOKEN", TOKEN);

    println!("CloudFormation fails as the sidecar starts");
    fail(&stack, "cloudformation:DescribeStacks");
    let (server, _) = shell.start(SERVE, FAILS_AT_START).await;
    stack.aws.end_outages();
    await_log(&server, "listening").await;
    let address =
        regex::Regex::new(LISTENING).unwrap().captures(&server.output()).unwrap()[1].to_owned();
    let await_staleness = async |expected: bool| {
        eventually("the answer's age shows", async || {
            let answer =
                http_get(&format!("http://{address}/traefik"), &[("authorization", TOKEN)]).await;
            let answer = answer.unwrap();
            assert_eq!(answer.status, 200);
            (answer.headers.contains_key("age") == expected).then_some(()).ok_or(())
        })
        .await;
    };

    let listening = RefCell::new(Some(start_traefik(&address).await));
    let traefik = || listening.borrow().clone();
    let answered = Cell::new(0);
    let requests = async {
        loop {
            if let Some(traefik) = traefik() {
                assert_eq!(traefik.request("api", "/").await.status, 200);
                answered.set(answered.get() + 1);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let story = async {
        println!("Cloud Map and CloudFormation are down, and Traefik restarts");
        fail(&stack, "servicediscovery:DiscoverInstances");
        fail(&stack, "cloudformation:DescribeStacks");
        await_staleness(true).await;
        listening.take();
        let restarted = start_traefik(&address).await;
        listening.replace(Some(restarted.clone()));
        await_log(&server, r#""ServerErrors":1.0"#).await;
        stack.aws.end_outages();
        await_staleness(false).await;

        println!("the stack goes to 16 shards");
        let mut stack = Stack::deploy(stack.aws.clone(), Catalog, &[(Variable::Shards, "16")]);
        describe_as_deployed(&stack, &[]);
        await_log(&server, r#""changed":"CLOUDMAP_SD_SHARDS""#).await;
        await_staleness(true).await;
        let _web = run_app(&stack, "web").await;
        stack.sweep().await;
        await_route(&restarted, "web").await;

        println!("a change that it cannot use");
        stack.variables.set(Variable::TraefikParameters, "version=1.7");
        describe_as_deployed(&stack, &[]);
        await_log(&server, "CLOUDMAP_SD_TRAEFIK_PARAMETERS has a wrong").await;
        await_staleness(false).await;

        println!("a source is added");
        let (source, entry) = stack.add_source("222222222222", "eu-west-1");
        let _pay = run_app(&source, "pay").await;
        source.sweep().await;
        stack.variables.set(Variable::TraefikParameters, "version=3.7&cluster=*");
        stack.set_sources(&entry);
        describe_as_deployed(&stack, &[]);
        await_route(&restarted, "pay").await;
    };
    tokio::select! {
        () = story => assert!(answered.get() > 10),
        () = requests => {}
    }
}

#[tokio::test]
async fn sigterm_while_it_waits_for_its_stack_is_a_clean_exit() {
    let shell = Shell::offline().await;
    let (mut server, _) = shell.start(SERVE, FAILS_AT_START).await;
    assert_eq!(stop(&mut server, "TERM").await, Some(0));
}

#[tokio::test]
async fn a_duration_with_no_unit_is_refused_with_an_example() {
    let refused = Shell::offline().await.run("serve --max-stale 60").await;
    assert!(refused.status == 2 && refused.stderr.contains("such as 90s"), "{refused:?}");
}
