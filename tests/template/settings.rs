//! The template's parameters and variables, against the settings that the functions read.

use std::collections::BTreeSet;
use std::time::Duration;

use model::AllowList;
use shared::settings::{PlacementKind, StandaloneTasks, Variable};
use shared::{Settings, Variables};
use strum::IntoEnumIterator;

use crate::deployment::Deployment;
use crate::template::{Template, text};

const CLUSTER_ARN: &str = "arn:aws-us-gov:ecs:us-gov-west-1:123456789012:cluster/batch_2";
const SOURCE: &str = "arn:aws:servicediscovery:eu-west-1:222222222222:namespace/ns-2";

#[test]
fn the_template_sets_every_variable_but_the_fixed_token_and_no_other() {
    let template = Template::with(&[]);
    let set =
        ["Annotator", "Discovery"].into_iter().flat_map(|it| template.variables(it).into_keys());
    let known = Variable::iter().filter(|it| *it != Variable::Token).map(|it| it.to_string());
    assert_eq!(set.collect::<BTreeSet<_>>(), known.collect());
}

#[tokio::test]
async fn the_defaults_are_those_of_the_code() {
    let Deployment { template, stack, .. } = Deployment::new(&[]);
    let mut bare = Variables::default();
    bare.set(Variable::Catalog, template.reference("Namespace"));
    assert_eq!(stack.settings(), &Settings::read(&bare).unwrap());
}

#[tokio::test]
async fn every_parameter_reaches_both_functions() {
    let clusters = format!("{CLUSTER_ARN},shop");
    let parameters = [
        ("Placement", "in-place"),
        ("Namespaces", "a.local,b"),
        ("Clusters", &clusters),
        ("Shards", "16"),
        ("NamespaceQuota", "9000"),
        ("LabelPrefixes", "com.example.,team"),
        ("TagPrefixes", "aws:ecs:,cost centre"),
        ("StandaloneTasks", "90"),
        ("CacheSeconds", "0"),
    ];
    let Deployment { template, stack, .. } = Deployment::new(&parameters);
    let list = |items: [&str; 2]| items.map(String::from).to_vec();
    let expected = Settings {
        catalog: template.reference("Namespace"),
        shards: 16,
        namespace_quota: 9000,
        placement: PlacementKind::InPlace,
        namespaces: list(["a.local", "b"]),
        clusters: list([CLUSTER_ARN, "shop"]),
        allow_list: AllowList {
            label_prefixes: list(["com.example.", "team"]),
            tag_prefixes: list(["aws:ecs:", "cost centre"]),
        },
        standalone_tasks: StandaloneTasks::After(Duration::from_secs(90)),
        sources: Vec::new(),
        traefik_parameters: String::new(),
        cache: Duration::ZERO,
    };
    assert_eq!([stack.settings(), stack.annotator.store().settings()], [&expected; 2]);
    for (parameter, value) in parameters {
        assert!(template.accepts(parameter, value), "{parameter}={value}");
    }
}

/// Else the deploy succeeds, and leaves functions that cannot start.
#[tokio::test]
async fn what_the_template_accepts_the_functions_accept() {
    let values = [
        "",
        " ",
        ",",
        "0",
        "1",
        "4",
        "16",
        "999",
        "3601",
        "-1",
        "1.5",
        "1e3",
        "2,000",
        "1000001",
        "a",
        "a,b",
        "a, b",
        "a,,b",
        "a b",
        "a/b",
        "*",
        "é",
        "version=3.7&cluster=prod&supplier=prod/auth",
        "version=4",
        "cluster=*&exposedByDefault=true&ruleSyntax=v2&traffic=all&defaultRule=",
        "catalog",
        "in-place",
        "token",
        "iam",
        "none",
        "10.0.0.1",
        "10.0.0.0/8,2001:db8::/32,",
        "10.0.0.0/33",
        "10.0.0.256/32",
        "010.0.0.0/8",
        "::/129",
        CLUSTER_ARN,
        SOURCE,
        &format!("{SOURCE};optional;role=arn:aws:iam::222222222222:role/cloudmap-sd/reader,"),
        &format!("{SOURCE};role=reader"),
    ];
    let template = Template::with(&[]);
    for (parameter, rules) in template.section("Parameters") {
        assert!(template.accepts(parameter, &text(&rules["Default"])), "{parameter}'s default");
        assert!(rules["Description"].is_string(), "{parameter} has no description");
        assert!(!template.accepts(parameter, "a, b"), "{parameter} is not validated");
        for value in values.into_iter().filter(|value| template.accepts(parameter, value)) {
            // It panics at a setting that either function refuses.
            Deployment::new(&[("Namespaces", "internal"), (parameter, value)]);
        }
    }
}

#[test]
fn the_template_accepts_every_parameter_of_traefik_as_a_default() {
    let example = |name| match name {
        "version" => "3.7",
        "exposedByDefault" => "true",
        "defaultRule" => "Host(%60{{.Name}}.example.com%60)",
        "constraints" => "Label(%60team%60,%60shop%60)",
        "ruleSyntax" => "v2",
        "supplier" => "prod/auth",
        "host" => "*.shop.example.com=prod/shop-*",
        "catchAll" => "prod/errors",
        "traffic" => "test",
        _ => panic!("{name} has no example here"),
    };
    let pairs = render::traefik::Options::PARAMETERS.map(|it| format!("{it}={}", example(it)));
    let template = Template::with(&[]);
    for value in pairs.iter().chain([&pairs.join("&")]) {
        assert!(template.accepts("TraefikParameters", value), "{value}");
    }
}
