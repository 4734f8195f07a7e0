//! `check` on CloudFormation and SAM templates, the CDK's output, and unrendered templates.

use serde_json::{Value, json};

use crate::shell::Shell;

const TEMPLATE: &str = r#"AWSTemplateFormatVersion: 2010-09-09
Parameters:
  Domain: { Type: String, Default: example.com }
  Port: { Type: Number, Default: 8080 }
  EntryPoints: { Type: CommaDelimitedList, Default: "web, websecure" }
Resources:
  Role:
    Type: AWS::IAM::Role
    Properties: { RoleName: !GetAtt [Other, Name] }
  Api:
    Type: AWS::ECS::TaskDefinition
    Properties:
      Family: !Sub ${AWS::StackName}-api
      NetworkMode: awsvpc
      ContainerDefinitions:
        - Name: app # Café
          Image: !ImportValue image
          PortMappings:
            - ContainerPort: !Ref Port
          DockerLabels:
            traefik.enable: true
            traefik.http.routers.api.rule: !Sub Host(`api.${Domain}`)
            traefik.http.routers.api.entrypoints: !Join [",", !Ref EntryPoints]
            prometheus.io/port: !Ref Port
            prometheus.io/path: !Ref AWS::NoValue
            team.stack: !Ref AWS::StackName
"#;

const RULE: &str = "!Sub Host(`api.${Domain}`)";

async fn check(template: &str, flags: &str, status: i32) -> Value {
    let arguments = format!("check --json {flags}");
    let ran = Shell::offline().await.pipe(template.as_bytes(), arguments.trim_end()).await;
    ran.json(status)["definitions"][0].take()
}

fn warned_labels(outcome: &Value) -> Vec<&str> {
    let warnings = outcome["warnings"].as_array().into_iter().flatten();
    warnings.map(|it| it["label"].as_str().unwrap_or("none")).collect()
}

#[tokio::test]
async fn parameters_come_from_their_defaults_or_the_flag() {
    let outcome = check(TEMPLATE, "--strict", 0).await;
    assert_eq!(outcome["service"], "Api");
    assert_eq!(outcome["routes"][0]["rule"], "Host(`api.example.com`)");
    assert_eq!(outcome["routes"][0]["entry_points"], json!(["web", "websecure"]));
    assert_eq!(outcome["targets"][0]["url"], "http://192.0.2.1:8080/metrics");

    let flags = "--parameter Domain=a.test --parameter Port=81 --parameter AWS::StackName=prod";
    let outcome = check(TEMPLATE, flags, 0).await;
    assert_eq!(outcome["service"], "prod-api");
    assert_eq!(outcome["routes"][0]["rule"], "Host(`api.a.test`)");
    assert_eq!(outcome["routes"][0]["servers"], json!(["http://192.0.2.1:81"]));

    let misspelt =
        Shell::offline().await.pipe(TEMPLATE.as_bytes(), "check --parameter Domian=a").await;
    assert!(misspelt.error().contains(r#""Domian": use one of ["Domain", "#), "{misspelt:?}");
}

#[tokio::test]
async fn yaml_as_people_save_and_write_it_gives_the_clean_result() {
    let with = |old, new: &str| TEMPLATE.replace(old, new).into_bytes();
    let next_line = "\n              ";
    let anchored = TEMPLATE.replace("traefik.enable: true", "<<: *on");
    let variants: [(&str, Vec<u8>); _] = [
        ("a byte order mark", format!("\u{feff}{TEMPLATE}").into()),
        ("CRLF", with("\n", "\r\n")),
        (
            "UTF-16",
            format!("\u{feff}{TEMPLATE}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ),
        ("markers and a comment", format!("# The API\n---\n{TEMPLATE}---\n").into()),
        ("trailing spaces", with("\n", "  \n")),
        ("no last line end", TEMPLATE.trim_end().into()),
        ("True", with("enable: true", "enable: True")),
        ("yes", with("enable: true", "enable: yes")),
        ("a core tag", with("enable: true", "enable: !!str true")),
        ("a merge key", format!("Metadata: &on {{ traefik.enable: true }}\n{anchored}").into()),
        ("quotes", with(RULE, "!Sub 'Host(`api.${Domain}`)'")),
        ("a folded text", with(RULE, &format!("!Sub >-{next_line}Host(`api.${{Domain}}`)"))),
        ("the long form", with(RULE, &format!("{next_line}Fn::Sub: Host(`api.${{Domain}}`)"))),
        ("variables", with(RULE, "!Sub ['Host(`${H}`)', { H: !Join [., [api, !Ref Domain]] }]")),
        ("a join", with(RULE, "!Join ['', ['Host(`api.', { Ref: Domain }, '`)']]")),
        ("SAM", format!("Transform: AWS::Serverless-2016-10-31\n{TEMPLATE}").into()),
    ];
    let (shell, clean) = (Shell::offline().await, check(TEMPLATE, "", 0).await);
    for (variant, bytes) in variants {
        let ran = shell.pipe(&bytes, "check --json").await;
        assert_eq!(ran.status, 0, "{variant}: {ran:?}");
        assert_eq!(ran.json(0)["definitions"][0], clean, "{variant}");
    }
}

#[tokio::test]
async fn an_unknown_value_is_a_warning_if_it_is_copied_and_never_a_problem() {
    let middleware = "traefik.http.middlewares.m";
    for key in [
        "traefik.enable",
        "traefik.http.routers.api.rule",
        "traefik.http.routers.api.priority",
        "traefik.http.routers.api.middlewares",
        "traefik.http.services.api.loadbalancer.server.port",
        "traefik.http.services.api.loadbalancer.healthcheck.interval",
        "traefik.tcp.routers.db.rule",
        &format!("{middleware}.basicauth.users"),
        &format!("{middleware}.digestauth.users"),
        &format!("{middleware}.ipallowlist.sourcerange"),
        "prometheus.io/port",
        "prometheus.io/scheme",
        "prometheus.io/path",
    ] {
        for value in [
            json!({ "Fn::GetAtt": ["A", "B"] }),
            json!({ "Ref": "FromSsm" }),
            json!("{{resolve:ssm:a}}"),
        ] {
            let mut labels = json!({ "traefik.enable": "true", "team": value });
            labels["traefik.http.routers.api.rule"] = json!("Host(`a`)");
            if key.starts_with(middleware) {
                labels["traefik.http.routers.api.middlewares"] = json!("m");
            }
            labels[key] = value;
            let properties = cloudmap_sd_tests::definition("api", "bridge", &labels);
            let template = json!({
                "Parameters": { "FromSsm": { "Type": "AWS::SSM::Parameter::Value<String>", "Default": "/a" } },
                "Resources": { "A": { "Type": "AWS::ECS::TaskDefinition", "Properties": properties } },
            });
            let outcome = check(&template.to_string(), "--strict", 1).await;
            assert_eq!((&outcome["problems"], warned_labels(&outcome)), (&json!([]), vec![key]));
        }
    }
    // Several at once, where one decides whether another is read.
    let mut several =
        TEMPLATE.replace("!Ref Port", "!ImportValue port").replace("awsvpc", "bridge");
    several = several.replace("enable: true", "enable: !ImportValue on");
    several += "            traefik.http.services.api.loadbalancer.server.port: !ImportValue port
            prometheus.endpoints.admin.port: 9090
        - { Name: !ImportValue a }
        - { Name: !ImportValue b }";
    assert_eq!(check(&several, "", 0).await["routes"][0]["fails_closed"], false);
    // What is known of a value is still checked.
    let misspelt = TEMPLATE.replace(RULE, "!Sub Hots(`api.${AWS::Region}`)");
    assert!(check(&misspelt, "", 1).await["problems"].to_string().contains("the nearest is Host"));
    // A misspelt key is wrong whatever its value.
    let outcome =
        check(&TEMPLATE.replace("team.stack", "traefik.http.routers.api.prioriy"), "", 1).await;
    assert_eq!(outcome["problems"][0]["reason"], "unknown_label");
}

#[tokio::test]
async fn a_function_in_place_of_containers_or_labels_is_a_warning() {
    let labels = &TEMPLATE[TEMPLATE.find("DockerLabels:").unwrap()..];
    for (old, new) in [
        (labels, "DockerLabels: !If [Prod, {}, {}]"),
        (
            "        - Name: app",
            "        - !If [Prod, { Name: a }, !Ref AWS::NoValue]\n        - Name: app",
        ),
        (
            "  Role:",
            "  Fn::ForEach::A: [N, [a], { A: { Type: AWS::ECS::TaskDefinition } }]\n  Role:",
        ),
        ("NetworkMode: awsvpc", "NetworkMode: !FindInMap [A, B, C]"),
        ("ContainerPort: !Ref Port", "ContainerPort: !ImportValue port"),
    ] {
        let ran = Shell::offline().await.pipe(TEMPLATE.replace(old, new).as_bytes(), "check").await;
        assert!(ran.status == 0 && ran.stdout.contains("[unknown_value]"), "{new}: {ran:?}");
    }
}

#[tokio::test]
async fn each_placeholder_is_a_warning_but_a_regexs_group_is_none() {
    let redirect = "traefik.http.middlewares.r.redirectregex";
    let labels = json!({
        "traefik.enable": "true",
        "traefik.http.routers.${name}.rule": "Host(`${host}`)",
        format!("{redirect}.regex"): "^http://(?P<site>[a-z]+)/(.*)",
        format!("{redirect}.replacement"): "https://${site}/${2}",
        "not.copied": "${secret}",
    });
    let containers = json!([{ "name": "${name}", "portMappings": [{ "containerPort": 80 }], "dockerLabels": labels }]);
    let outcome = check(&containers.to_string(), "", 0).await;
    let rule = "traefik.http.routers.${name}.rule";
    assert_eq!(warned_labels(&outcome), ["none", rule, rule]);
    assert!(outcome["warnings"][2]["message"].as_str().unwrap().contains("holds ${host}"));
}

#[tokio::test]
async fn a_folder_gives_its_templates_and_passes_over_the_rest() {
    let shell = Shell::offline().await;
    for folder in ["cdk.out/assembly-Prod", "cdk.out/asset.0a1b", "empty"] {
        std::fs::create_dir_all(shell.folder().join(folder)).unwrap();
    }
    shell.write("cdk.out/assembly-Prod/Api.template.yaml", TEMPLATE);
    shell.write("cdk.out/asset.0a1b/copy.yaml", TEMPLATE);
    shell.write(
        "cdk.out/Network.template.json",
        r#"{"Resources": {"Vpc": {"Type": "AWS::EC2::VPC"}}}"#,
    );
    shell.write("cdk.out/tree.json", r#"{"tree": {"containerDefinitions": []}}"#);
    shell.write("cdk.out/latin-1.yml", b"a: caf\xe9");
    shell.write("cdk.out/parameters.json", r#"[{"ParameterKey": "DockerLabels"}]"#);
    shell.write(
        "cdk.out/serverless.yml",
        format!("resources:\n  {}", TEMPLATE.replace('\n', "\n  ").replace("api", "web")),
    );
    shell.write("cdk.out/tsconfig.json", "{ // not JSON");
    let report = shell.run("check cdk.out --json").await.json(0);
    let files =
        Vec::from_iter(report["definitions"].as_array().unwrap().iter().map(|it| &it["file"]));
    assert_eq!(files, ["cdk.out/assembly-Prod/Api.template.yaml", "cdk.out/serverless.yml"]);

    shell.write("cdk.out/Broken.yml", TEMPLATE.replace("  Api:", " Api:"));
    assert_eq!(
        shell.run("check cdk.out --json").await.json(2)["unreadable"][0]["file"],
        "cdk.out/Broken.yml"
    );
    assert!(shell.run("check empty").await.error().contains("no JSON or YAML file in this folder"));
}

const CHOICES: &str = r#"Parameters:
  Stage: { Type: String, Default: test }
  Metrics: { Type: String, Default: "on" }
Mappings:
  Stages:
    test: { Host: test.example, Port: 80 }
    live: { Host: live.example, Port: 81 }
Conditions:
  IsLive: !Equals [!Ref Stage, live]
  IsScraped: !And [!Not [!Equals [!Ref Metrics, "off"]], !Or [!Condition IsLive, { Condition: IsLive }]]
  IsUnknown: !Or [!Condition IsLive, !Equals [!Ref AWS::Region, a], !Condition IsUnknown]
Resources:
  Spare:
    Type: AWS::ECS::TaskDefinition
    Condition: IsScraped
    Properties: { ContainerDefinitions: [{ Name: spare }] }
  Web:
    Type: AWS::ECS::TaskDefinition
    Properties:
      ContainerDefinitions:
        - Name: app
          PortMappings: [{ ContainerPort: 80 }]
          DockerLabels:
            traefik.enable: true
            traefik.http.routers.web.rule: !Sub ['Host(`${H}`)', { H: !FindInMap [Stages, !Ref Stage, Host] }]
            traefik.http.routers.web.tls: !If [IsUnknown, true, !Ref AWS::NoValue]
            traefik.http.services.web.loadbalancer.server.port: !FindInMap [Stages, !Ref Stage, Port]
        - !If
          - IsScraped
          - { Name: exporter, DockerLabels: { prometheus.io/port: absent } }
          - !Ref AWS::NoValue
"#;

#[tokio::test]
async fn conditions_and_mappings_that_the_file_decides_are_worked_out() {
    let shell = Shell::offline().await;
    let run = async |flags: &str, status| {
        let arguments = format!("check --json {flags}");
        let report = shell.pipe(CHOICES.as_bytes(), arguments.trim_end()).await.json(status);
        let all = report["definitions"].as_array().unwrap();
        let web = all[all.len() - 1].clone();
        let problems = web["problems"].as_array().unwrap().iter().map(|it| it["reason"].clone());
        (all.len(), Value::from_iter(problems), web)
    };
    let (count, problems, web) = run("", 0).await;
    assert_eq!((count, problems), (1, json!([])));
    assert_eq!(web["routes"][0]["rule"], "Host(`test.example`)");
    assert_eq!(warned_labels(&web), ["traefik.http.routers.web.tls"]);

    let (count, problems, web) = run("--parameter Stage=live", 1).await;
    assert_eq!((count, problems), (2, json!(["port_not_bound", "unknown_port_name"])));
    assert_eq!(web["warnings"], json!([]));
    let (count, problems, _) = run("--parameter Stage=live --parameter Metrics=off", 1).await;
    assert_eq!((count, problems), (1, json!(["port_not_bound"])));
}

#[tokio::test]
async fn a_loop_among_labels_is_a_warning_and_a_function_in_a_key_an_error() {
    let each = "Fn::ForEach::Names: [N, [a], { 'traefik.http.routers.${N}.rule': 'Host(`a`)' }]";
    let outcome = check(&TEMPLATE.replace("team.stack: !Ref AWS::StackName", each), "", 0).await;
    assert_eq!(outcome["warnings"][0]["reason"], "unknown_value");
    assert_eq!(outcome["routes"][0]["rule"], "Host(`api.example.com`)");

    let in_key = TEMPLATE.replace("team.stack:", "!Sub 'traefik.http.routers.${Domain}.rule':");
    let ran = Shell::offline().await.pipe(in_key.as_bytes(), "check").await;
    let place = format!("<stdin>:{}:", TEMPLATE.lines().count());
    assert!(ran.error().starts_with(&place), "{ran:?}");
    assert!(ran.error().contains("a key takes no function"), "{ran:?}");
}

#[tokio::test]
async fn a_placeholder_in_double_braces_is_a_warning_and_never_a_problem() {
    for (key, value) in [
        ("traefik.http.routers.a.rule", "Host(`{{ must_env `HOST` }}`)"),
        ("traefik.http.routers.a.rule", "Host(`{{ .params.host }}`)"),
        ("traefik.http.routers.a.rule", "{{ rule }}"),
        ("prometheus.io/port", "{{ env `PORT` `hunter2` }}"),
        ("prometheus.io/path", "{{.params.path}}"),
    ] {
        let labels =
            json!({ "traefik.enable": "true", "prometheus.io/scrape": "true", key: value });
        let file = cloudmap_sd_tests::definition("api", "awsvpc", &labels).to_string();
        let outcome = check(&file, "--strict", 1).await;
        assert_eq!((&outcome["problems"], warned_labels(&outcome)), (&json!([]), vec![key]));
        assert!(!outcome.to_string().contains("hunter2"));
    }
}

#[tokio::test]
async fn a_bracket_in_a_key_is_a_warning_whose_advice_works() {
    let key = "traefik.http.routers.api.tls.domains";
    let with = |index: &str| {
        TEMPLATE.replace("team.stack: !Ref AWS::StackName", &format!("{key}{index}.main: a"))
    };
    let warning = check(&with("[0]"), "--strict", 1).await["warnings"][0].take();
    assert_eq!(warning["reason"], "bracket_in_key");
    assert!(warning["message"].as_str().unwrap().ends_with(&format!("write {key}.0.main.")));
    check(&with(".0"), "--strict", 0).await;
}

#[tokio::test]
async fn functions_that_multiply_their_text_are_refused() {
    let commas = ",".repeat(30);
    let nested = (0..9)
        .fold("!Ref EntryPoints".to_owned(), |inner, _| format!("!Join ['{commas}', {inner}]"));
    let ran =
        Shell::offline().await.pipe(TEMPLATE.replace(RULE, &nested).as_bytes(), "check").await;
    assert!(ran.error().contains("over 64 KiB"), "{ran:?}");
}
