//! The Terraform module against the template. `make test-deploy` applies it.

use std::collections::BTreeSet;
use std::process::Command;

use cloudmap_sd_tests::{project_root, tool};
use regex::Regex;

use crate::template::{Template, text};

fn snake_case(name: &str) -> String {
    Regex::new(r"\B([A-Z])").unwrap().replace_all(name, "_$1").to_lowercase()
}

fn found(file: &str, pattern: &str) -> BTreeSet<[String; 2]> {
    let (text, pattern) = (crate::read(&format!("deploy/terraform/{file}")), Regex::new(pattern));
    pattern.unwrap().captures_iter(&text).map(|it| [1, 2].map(|n| it[n].to_owned())).collect()
}

#[test]
fn the_variables_and_outputs_are_the_templates() {
    let template = Template::with(&[]);
    let parameters = template.section("Parameters");
    let typed = parameters.iter().map(|(name, rules)| {
        let is_number = ["7", "16", "30"].iter().any(|it| template.accepts(name, it))
            && !["a", "all"].iter().any(|it| template.accepts(name, it));
        let is_list = text(&rules["Description"]).contains("separated by commas");
        let kind = if is_list {
            "list(string)"
        } else if is_number {
            "number"
        } else {
            "string"
        };
        [snake_case(name), kind.to_owned()]
    });
    let variables =
        found("variables.tf", r#"variable "(\w+)" \{\n.*\n  type += (.+)\n  default += null"#);
    assert_eq!(variables, typed.collect());

    let pairs = |section| template.section(section).keys().map(|it| [it.clone(), snake_case(it)]);
    assert_eq!(
        found("main.tf", r"(?m)^    ([A-Z]\w+) += .*var\.(\w+)"),
        pairs("Parameters").collect()
    );
    let outputs = found("outputs.tf", r#"output "(\w+)" \{\n.*\n.*outputs, "(\w+)""#);
    assert_eq!(outputs, pairs("Outputs").map(|[name, own]| [own, name]).collect());
}

#[test]
fn the_examples_and_their_module_are_valid() {
    let work = tempfile::tempdir().unwrap();
    let copy = Command::new("cp")
        .arg("-r")
        .arg(project_root().join("deploy/terraform"))
        .arg(work.path())
        .status();
    assert!(copy.unwrap().success());
    let plugins = format!("-plugin-dir={}", tool("terraform-provider-aws").display());
    let steps = [&["init", &plugins][..], &["validate"]];
    let runs =
        ["example", "private-example"].into_iter().flat_map(|it| steps.map(|step| (it, step)));
    for (example, arguments) in runs {
        let mut tofu = Command::new(tool("tofu"));
        tofu.args(arguments).current_dir(work.path().join("terraform").join(example)).env_clear();
        let output = tofu.env("HOME", work.path()).env("CHECKPOINT_DISABLE", "1").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
