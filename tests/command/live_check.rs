//! `check` as the gate of a pull request: in the live fleet, and with annotations.

use cloudmap_sd_tests::{Stack, definition};
use serde_json::{Value, json};
use shared::settings::{PlacementKind, Variable};
use simulator::{Interference, ServiceSpec, Simulator, TaskSpec};

use crate::account::describe_as_deployed;
use crate::shell::Shell;

const AUTH: &str = "middlewares.auth.basicauth.users=ann:x\nrouters.auth.rule=Host(`auth`)";
const PAY: &str = "routers.pay.rule=Host(`pay`)\nrouters.pay.middlewares=auth";
const BROKEN: &str = "routers.old.rule=Host(`old`)\nrouters.old.middlewares=absent";

/// `lines` are `key=value`, without `traefik.http.`.
pub fn routed(family: &str, lines: &str) -> Value {
    let pairs = lines.lines().filter_map(|line| line.split_once('='));
    let labels = pairs.map(|(key, value)| (format!("traefik.http.{key}"), value));
    definition(family, "awsvpc", &labels.chain([("traefik.enable".to_owned(), "true")]).collect())
}

/// Starts a task of the service `name` in the cluster `prod`.
pub fn start(aws: &Simulator, name: &str, definition: Value, task: TaskSpec) {
    aws.deploy(&ServiceSpec::new("prod", name, &aws.register_definition(definition)));
    aws.start_task("prod", name, task);
}

/// The services `auth`, `old`, and `payments` of the family `pay`.
async fn fleet(parameters: &str) -> (Stack, Shell) {
    let settings = [(Variable::TraefikParameters, parameters)];
    let stack = Stack::deploy(Simulator::default(), PlacementKind::Catalog, &settings);
    for (name, family, lines) in
        [("auth", "auth", AUTH), ("payments", "pay", PAY), ("old", "old", BROKEN)]
    {
        start(&stack.aws, name, routed(family, lines), TaskSpec::default());
    }
    stack.sweep().await;
    describe_as_deployed(&stack, &[]);
    let shell = Shell::new(&stack.aws).await;
    (stack, shell)
}

/// The exit status, the services that the file is checked as, and each finding's service and reason.
async fn check(shell: &Shell, file: &Value, flags: &str) -> (i32, String, Vec<String>) {
    let arguments = format!("check --stack sd --json {flags}");
    let ran = shell.pipe(file.to_string().as_bytes(), arguments.trim_end()).await;
    let report = ran.json(ran.status);
    let list = |it: &Value| it.as_array().expect("a list").clone();
    let (own, mut findings) = (list(&report["definitions"]), Vec::new());
    for service in [own.clone(), list(&report["others"])].concat() {
        for it in [list(&service["problems"]), list(&service["warnings"])].concat() {
            findings.push(format!("{} {}", service["service"], it["reason"]).replace('"', ""));
        }
    }
    let names = Vec::from_iter(own.iter().map(|it| it["service"].as_str().expect("a name")));
    (ran.status, names.join(" "), findings)
}

#[tokio::test]
async fn it_reports_what_the_change_causes_for_any_team_and_nothing_else() {
    let (stack, shell) = fleet("version=3.7&cluster=prod&host=pay=prod/payments").await;
    let before = stack.aws.instances("cloudmap-sd");
    for (family, lines, service, findings) in [
        ("pay", PAY, "payments", &[][..]),
        ("old", BROKEN, "old", &[]),
        ("new", "routers.new.rule=Host(`new`)\nrouters.new.middlewares=auth", "new", &[]),
        ("new", "routers.new.rule=Host(`pay`) && Path(`/a`)", "new", &["new host_not_allowed"]),
        ("auth", "routers.auth.rule=Host(`auth`)", "auth", &["prod/payments missing_reference"]),
        (
            "new",
            "routers.new.rule=Host(`auth`)",
            "new",
            &["new duplicate_router", "prod/auth contested_name"],
        ),
    ] {
        let (status, name, found) = check(&shell, &routed(family, lines), "").await;
        assert_eq!(found, findings, "{lines}");
        assert_eq!((status, name.as_str()), (i32::from(!findings.is_empty()), service), "{lines}");
    }
    assert_eq!(stack.aws.instances("cloudmap-sd"), before);

    let ran = shell.pipe(routed("auth", "").to_string().as_bytes(), "check --stack sd").await;
    assert!(ran.stdout.contains("prod/payments, which this change affects\n  problem"), "{ran:?}");
}

#[tokio::test]
async fn a_file_runs_as_the_service_that_a_flag_or_its_template_names_or_that_runs_its_family() {
    let (stack, shell) = fleet("version=3.7&cluster=prod&host=pay=prod/payments*").await;
    let renamed = routed("renamed", PAY);
    assert_eq!(check(&shell, &renamed, "").await.2, ["renamed host_not_allowed"]);
    assert_eq!(check(&shell, &renamed, "--service payments").await, (0, "payments".into(), vec![]));
    let service = json!({ "ServiceName": "payments", "TaskDefinition": { "Ref": "Task" } });
    let template = json!({ "Resources": {
        "Task": { "Type": "AWS::ECS::TaskDefinition", "Properties": renamed },
        "Service": { "Type": "AWS::ECS::Service", "Properties": service },
    } });
    assert_eq!(check(&shell, &template, "").await, (0, "payments".into(), vec![]));

    let pooled = format!("{PAY}\nservices.pay.loadbalancer.server.port=8080");
    start(&stack.aws, "payments-spot", routed("pay", &pooled), TaskSpec::default());
    stack.sweep().await;
    let both = check(&shell, &routed("pay", &pooled.replace("`pay`", "`PAY`")), "").await;
    assert_eq!(both, (0, "payments payments-spot".into(), vec![]));

    let elsewhere = check(&shell, &routed("pay", PAY), "--cluster staging").await;
    assert_eq!(elsewhere, (1, "pay".into(), vec!["pay host_not_allowed".into()]));
}

#[tokio::test]
async fn it_never_passes_without_the_whole_fleet_or_a_cluster() {
    let file = routed("pay", PAY).to_string();
    let (_stack, shell) = fleet("version=3.7&cluster=*").await;
    assert!(shell.pipe(file.as_bytes(), "check --stack sd").await.error().contains("--cluster"));

    let (stack, shell) = fleet("version=3.7&cluster=prod").await;
    assert!(shell.pipe(file.as_bytes(), "check --stack absent").await.error().contains("absent"));
    stack.aws.interfere(|call| {
        call.action
            .ends_with("DiscoverInstances")
            .then_some(Interference::Fail("AccessDeniedException"))
    });
    let denied = shell.pipe(file.as_bytes(), "check --stack sd").await;
    assert!(denied.error().contains("DiscoverInstances"), "{denied:?}");

    let unswept = Stack::deploy(Simulator::default(), PlacementKind::Catalog, &[]);
    describe_as_deployed(&unswept, &[]);
    let shell = Shell::new(&unswept.aws).await;
    let ran = shell.pipe(file.as_bytes(), "check --stack sd --cluster prod").await;
    assert!(ran.error().contains("nothing is checked"), "{ran:?}");
}

#[tokio::test]
async fn a_sources_service_is_part_of_the_fleet_and_can_own_a_host() {
    let (mut stack, shell) = fleet("version=3.7&cluster=prod").await;
    let (source, entry) = stack.add_source("222222222222", "us-east-1");
    start(&source.aws, "far", routed("far", "routers.far.rule=Host(`far`)"), TaskSpec::default());
    source.sweep().await;
    stack.set_sources(&entry);
    describe_as_deployed(&stack, &[]);

    let taker = routed("near", "routers.near.rule=Host(`far`) || Host(`near`)");
    let arn = "arn:aws:ecs:us-east-1:222222222222";
    let taken = ["near taken_host".to_owned(), format!("{arn}:cluster/prod/far taken_host")];
    assert_eq!(check(&shell, &taker, "").await.2, taken);
    let reserved = format!("--host far={arn}:service/prod/far");
    assert_eq!(check(&shell, &taker, &reserved).await.2, ["near host_not_allowed"]);

    let routers =
        shell.run("explain http://far/ --stack sd --json").await.json(0)["routers"].take();
    assert_eq!(routers[0]["cluster"], format!("{arn}:cluster/prod"));
    assert_eq!(routers[0]["chance"], "wins");
}

#[tokio::test]
async fn offline_the_files_run_in_the_cluster_that_the_parameters_name() {
    let shell = Shell::offline().await;
    shell.write("auth", routed("auth", AUTH).to_string());
    shell.write("pay", routed("pay", PAY).to_string());
    for flags in [
        "--supplier prod/auth",
        "--supplier prod/auth --host pay=prod/pay",
        "--traefik-parameters cluster=prod&supplier=prod/auth",
    ] {
        let ran = shell.run(&format!("check --strict auth pay {flags}")).await;
        assert_eq!(ran.status, 0, "{flags}: {ran:?}");
    }
    assert_eq!(shell.run("check auth pay --supplier prod/auth --cluster lab").await.status, 1);
    assert!(shell.run("check auth pay --service a").await.error().contains("the files have 2"));
    assert!(shell.run("check pay --host pay").await.error().contains("host is \"pay\""));
}

#[tokio::test]
async fn a_name_that_traefik_is_said_to_lack_is_a_problem() {
    let lines =
        "routers.a.entryPoints=web, websecur\nrouters.a.middlewares=sso@file,limit@file,x@redis";
    let shell = Shell::offline().await;
    shell.write("a", routed("a", lines).to_string());
    assert_eq!(shell.run("check a").await.status, 0);
    let all = "--entry-point web,websecur --file-object sso --file-object limit@file";
    assert_eq!(shell.run(&format!("check a {all}")).await.status, 0);
    let ran = shell.run("check a --entry-point web,websecure --file-object sso").await;
    assert!(ran.status == 1 && ran.stdout.contains("2 problems"), "{ran:?}");
    assert!(
        ran.stdout.contains("entry point \"websecur\"") && ran.stdout.contains("object \"limit\"")
    );
}

#[tokio::test]
async fn annotations_have_the_file_and_line_and_users_text_is_never_a_command() {
    let shell = Shell::offline().await;
    let hostile = "\n::stop-commands::x\r##[error]%0A";
    let mut file = routed("a", "routers.a.prority=1");
    file["containerDefinitions"][0]["name"] = hostile.into();
    let text = serde_json::to_string_pretty(&file).unwrap();
    shell.write("a,line=1::b.json", &text);
    shell.write(
        "c.yaml",
        serde_norway::to_string(&routed("c", "routers.c.rule=Hots(`c`)")).unwrap(),
    );
    shell.write("::d.json", "\n{, containerDefinitions}");

    let ran = shell.run("check . --format github").await;
    assert_eq!((ran.status, ran.stderr.as_str()), (2, ""));
    let line_of = |text: &str, key| text.lines().position(|it| it.contains(key)).unwrap() + 1;
    let yaml = std::fs::read_to_string(shell.folder().join("c.yaml")).unwrap();
    let heads = ran.stdout.lines().map(|it| it.split("::").nth(1).unwrap_or(it));
    assert_eq!(
        Vec::from_iter(heads),
        [
            "error title=unreadable,file=%3A%3Ad.json,line=2",
            &format!(
                "error title=unknown_label,file=a%2Cline=1%3A%3Ab.json,line={}",
                line_of(&text, "prority")
            ),
            &format!("error title=invalid_label,file=c.yaml,line={}", line_of(&yaml, "Hots")),
            "0 targets, 1 route, 2 problems, 1 unreadable file",
        ]
    );
    assert!(ran.stdout.contains("%250A") && !ran.stdout.contains('\r'), "{ran:?}");
}
