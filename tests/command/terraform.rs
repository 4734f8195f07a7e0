//! `check` on plans and states, and on a bare list of containers.

use cloudmap_sd_tests::tool;
use serde_json::{Value, json};

use crate::shell::Shell;

const ROOT: &str = r#"
terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}
provider "aws" {
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
}
module "team" {
  source = "./team"
}
resource "aws_cloudwatch_log_group" "logs" {}
resource "aws_ecs_task_definition" "later" {
  family                = "later"
  container_definitions = jsonencode([{ name = "app", image = aws_cloudwatch_log_group.logs.arn }])
}
"#;

const TEAM: &str = r#"
module "service" {
  source   = "../service"
  for_each = { api = "awsvpc", web = "bridge" }
  name     = each.key
  mode     = each.value
}
"#;

const SERVICE: &str = r#"
terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}
variable "name" {}
variable "mode" {}
resource "aws_ecs_task_definition" "this" {
  family       = var.name
  network_mode = var.mode
  container_definitions = jsonencode([{
    name         = "app"
    image        = "app"
    portMappings = [{ containerPort = 8080 }]
    dockerLabels = {
      "traefik.enable"                        = "true"
      "traefik.http.routers.${var.name}.rule" = "Host(`${var.name}.test`) && Path(`/`)"
    }
  }])
}
"#;

fn containers() -> Value {
    json!([{ "name": "app", "dockerLabels": { "prometheus.io/port": "9090" } }])
}

#[tokio::test]
async fn a_real_plan_gives_each_definition_under_its_own_network_mode() {
    let shell = Shell::offline().await;
    for (folder, text) in [(".", ROOT), ("team", TEAM), ("service", SERVICE)] {
        std::fs::create_dir_all(shell.folder().join(folder)).unwrap();
        shell.write(&format!("{folder}/main.tf"), text);
    }
    let tofu = async |arguments: &[&str]| {
        let mut command = tokio::process::Command::new(tool("tofu"));
        command.args(arguments).current_dir(shell.folder()).env_clear().envs(&shell.variables);
        command.env("HOME", shell.folder()).env("CHECKPOINT_DISABLE", "1");
        let output = command.output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    };
    tofu(&["init", &format!("-plugin-dir={}", tool("terraform-provider-aws").display())]).await;
    tofu(&["plan", "-out=plan"]).await;
    let plan = tofu(&["show", "-json", "plan"]).await;
    insta::assert_snapshot!("plan", shell.pipe(&plan, "check").await.transcript());
    assert!(shell.run("check plan").await.error().contains("show -json"));
}

#[tokio::test]
async fn a_state_is_read_as_shown_and_as_stored_whatever_its_size() {
    let values = json!({
        "family": "api",
        "network_mode": "awsvpc",
        "container_definitions": containers().to_string(),
    });
    let resource = |mode, field: &str, value: &Value| json!({ "type": "aws_ecs_task_definition", "mode": mode, "name": "this", field: value });
    let filler = json!({ "type": "aws_iam_policy", "values": { "policy": "a".repeat(30 << 20) } });
    let module = json!({ "resources": [resource("managed", "values", &values), resource("data", "values", &values), filler] });
    let shown = json!({ "format_version": "1.0", "values": { "root_module": { "child_modules": [module] } } });
    let stored = resource("managed", "instances", &json!([{ "attributes": values }]));
    let stored = json!({ "version": 4, "terraform_version": "1.11.5", "resources": [stored] });
    for state in [shown, stored] {
        let report =
            Shell::offline().await.pipe(state.to_string().as_bytes(), "check --json").await.json(0);
        assert_eq!(report["definitions"][0]["targets"][0]["url"], "http://192.0.2.1:9090/metrics");
        assert_eq!(report["definitions"][1], Value::Null);
    }
}

#[tokio::test]
async fn a_list_for_fargate_is_clean_with_the_flag_that_the_problem_suggests() {
    let shell = Shell::offline().await;
    shell.write("list", containers().to_string());
    let ran = shell.run("check list").await;
    assert!(ran.status == 1 && ran.stdout.contains("--network-mode awsvpc"), "{ran:?}");
    assert_eq!(shell.run("check list --network-mode awsvpc").await.status, 0);
    assert!(shell.run("check list --network-mode fargate").await.stderr.contains("use awsvpc"));

    // The file's own mode counts.
    shell.write(
        "own",
        json!({ "networkMode": "bridge", "containerDefinitions": containers() }).to_string(),
    );
    let ran = shell.run("check own --network-mode awsvpc").await;
    assert!(ran.status == 1 && !ran.stdout.contains("--network-mode"), "{ran:?}");
}

#[tokio::test]
async fn a_plan_with_no_task_definition_passes_and_says_so() {
    let resources = json!([{ "type": "aws_s3_bucket", "values": {} }]);
    for planned in [json!({ "root_module": { "resources": resources } }), json!({})] {
        let plan = json!({ "format_version": "1.2", "planned_values": planned });
        let ran = Shell::offline().await.pipe(plan.to_string().as_bytes(), "check --strict").await;
        assert!(ran.status == 0 && ran.stdout.contains("deploys no task definition"), "{ran:?}");
    }
}
