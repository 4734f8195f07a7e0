//! The stack with no Function URL, and under a permissions boundary.

use std::process::Command;

use cloudmap_sd_tests::{project_root, tool};
use serde_json::{Value, json};

use crate::template::{Template, strings};

#[test]
fn without_a_url_nothing_is_public() {
    for auth in ["token", "iam"] {
        let template = Template::with(&[("FunctionUrl", "disabled"), ("Auth", auth)]);
        let kinds = template.section("Resources").values().filter_map(|it| it["Type"].as_str());
        for (kind, id) in
            kinds.flat_map(|kind| template.ids(kind).into_iter().map(move |id| (kind, id)))
        {
            assert!(!["AWS::Lambda::Url", "AWS::Lambda::Permission"].contains(&kind), "{id}");
            let properties = template.properties(&id).to_string();
            assert!(
                !properties.contains(r#""Principal":"*""#) && !properties.contains("<Url"),
                "{id}"
            );
        }
    }
}

#[test]
fn a_region_without_function_urls_is_refused_one_lints_and_is_in_the_manual() {
    let template = Template::with(&[]);
    let regions = strings(
        &template.section("Rules")["UrlNeedsItsRegion"]["RuleCondition"]["Fn::Contains"][0],
    );
    let in_condition = template.section("Conditions")["RegionLacksUrls"].to_string();
    assert_eq!(in_condition.matches("AWS::Region").count(), regions.len());
    for region in &regions {
        assert!(
            in_condition.contains(region)
                && crate::read("docs/reference/limits-and-cost.md").contains(region)
        );
    }
    // It comes with the SAM CLI, whose own `validate` takes one Region at a time.
    let mut lint = Command::new(tool("sam").canonicalize().unwrap().with_file_name("cfn-lint"));
    lint.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").current_dir(project_root());
    lint.args(["template.yaml", "--parameters", "FunctionUrl=disabled", "--regions"]);
    let output = lint.args(&regions).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn every_role_gets_the_boundary() {
    let arn = "arn:aws:iam::123456789012:policy/org/boundary";
    for (parameter, expected) in [("", Value::Null), (arn, json!(arn))] {
        let template = Template::with(&[
            ("PermissionsBoundary", parameter),
            ("ReaderAccounts", "222222222222"),
        ]);
        assert!(template.accepts("PermissionsBoundary", parameter));
        for role in template.ids("AWS::IAM::Role") {
            assert_eq!(template.properties(&role)["PermissionsBoundary"], expected, "{role}");
        }
    }
    assert!(!Template::with(&[]).accepts("PermissionsBoundary", &arn.replace("policy", "role")));
}

#[test]
fn serve_may_do_what_discovery_may_and_read_its_stack() {
    for parameters in
        [&[][..], &crate::deployment::IN_PLACE, &[("Auth", "iam"), ("Sources", "any")]]
    {
        let template = Template::with(parameters);
        let policy = template.properties("ServePolicy");
        let [own, rest @ ..] = &policy["PolicyDocument"]["Statement"].as_array().unwrap()[..]
        else {
            panic!("{policy}")
        };
        assert_eq!(
            (&own["Action"], &own["Resource"]),
            (&json!(["cloudformation:DescribeStacks"]), &json!("<AWS::StackId>"))
        );
        // The function's first statement is about its log.
        assert_eq!(rest, &template.statements("Discovery")[1..]);
    }
}
