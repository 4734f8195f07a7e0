//! The release's module, with OpenTofu.

use serde_json::Value;

use crate::deployed::Deployed;
use crate::ministack::{run, unpack};

const ROOT: &str = r#"
terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}
provider "aws" {
  skip_metadata_api_check = true
  s3_use_path_style       = true
  # With an account id, the provider puts it in front of the endpoint's host to read a bucket's tags.
  skip_credentials_validation = true
  skip_requesting_account_id  = true
}
variable "shards" { default = null }
variable "architecture" { default = null }
variable "function_url" { default = null }
module "sd" {
  source       = "./terraform"
  release      = "."
  clusters     = ["shop", "other"]
  shards       = var.shards
  architecture = var.architecture
  function_url = var.function_url
}
output "all" { value = module.sd }
# Stands for Traefik's task definition, which is replaced whenever an input is unknown.
resource "terraform_data" "consumer" {
  triggers_replace = [module.sd.traefik_url, module.sd.traefik_secret, module.sd.serve_policy_arn]
}
"#;

async fn tofu(stack: &Deployed, arguments: &str) -> Result<String, String> {
    let mut command = stack.account.command("tofu");
    command.args(arguments.split(' ')).arg("-no-color");
    run(command).await
}

async fn apply(stack: &mut Deployed, arguments: &str) {
    tofu(stack, arguments).await.unwrap_or_else(|printed| panic!("{printed}"));
    let outputs: Value = tofu(stack, "output -json").await.unwrap().parse().unwrap();
    for name in ["Prometheus", "Traefik"].iter().flat_map(|it| [[*it, "Url"], [*it, "Secret"]]) {
        let value = outputs["all"]["value"][name.join("_").to_lowercase()].as_str().unwrap();
        let before = stack.outputs.insert(name.concat(), value.to_owned());
        assert!(before.is_none_or(|it| it == value), "{name:?} has changed");
    }
    stack.await_tasks(&stack.tasks).await;
}

#[tokio::test]
async fn the_module_applies_has_no_drift_updates_and_is_destroyed() {
    let mut stack = Deployed::prepare().await;
    stack.ecs.create_cluster("other");
    let folder = stack.account.folder();
    unpack("stack-x86_64", &folder).await;
    std::fs::write(folder.join("main.tf"), ROOT).unwrap();
    let plugins = cloudmap_sd_tests::tool("terraform-provider-aws");
    tofu(&stack, &format!("init -plugin-dir={}", plugins.display())).await.unwrap();

    println!("a missing or mismatched zip stops the plan");
    let refused = tofu(&stack, "plan -var architecture=arm64").await.unwrap_err();
    assert!(refused.contains("is x86_64"), "{refused}");
    std::fs::rename(folder.join("annotator.zip"), folder.join("discovery.zip")).unwrap();
    let refused = tofu(&stack, "plan").await.unwrap_err();
    assert!(
        ["annotator", "discovery"]
            .iter()
            .all(|it| refused.contains(&format!("{it}.zip is missing"))),
        "{refused}"
    );
    unpack("stack-x86_64", &folder).await;

    println!("the module applies, and then has nothing to change");
    apply(&mut stack, "apply -auto-approve").await;
    tofu(&stack, "plan -detailed-exitcode").await.unwrap_or_else(|printed| panic!("{printed}"));

    println!("an upgrade changes the stack, and nothing that uses its outputs");
    let template = std::fs::read_to_string(folder.join("template.yaml")).unwrap();
    let upgraded = template.replace(&format!("Value: {}", model::VERSION), "Value: 99.0.0");
    std::fs::write(folder.join("template.yaml"), upgraded).unwrap();
    let plan = tofu(&stack, "plan -var shards=16").await.unwrap();
    assert!(plan.contains("aws_cloudformation_stack.this will be updated"), "{plan}");
    assert!(!plan.contains("# terraform_data.consumer"), "{plan}");
    let plan = tofu(&stack, "plan -var function_url=disabled").await.unwrap();
    assert!(plan.contains("# terraform_data.consumer must be replaced"), "{plan}");

    println!("the module updates, and destroys");
    apply(&mut stack, "apply -auto-approve -var shards=16").await;
    assert_eq!(stack.shards().await, 16);
    let outputs: Value = tofu(&stack, "output -json").await.unwrap().parse().unwrap();
    assert_eq!(outputs["all"]["value"]["version"], "99.0.0");
    tofu(&stack, "destroy -auto-approve").await.unwrap_or_else(|printed| panic!("{printed}"));
    assert_eq!((stack.shards().await, stack.status_of("TraefikUrl", "").await), (0, 404));
}
