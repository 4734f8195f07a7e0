//! The built annotator's line for each change to a service, and the saved queries that read it.

use std::collections::BTreeSet;

use cloudmap_sd_tests::{Lambda, Stack, binary, eventually, project_root};
use regex::Regex;
use serde_json::{Value, json};
use shared::settings::PlacementKind::Catalog;
use simulator::{Stage, TaskSpec};

use crate::{SECOND, web};

const MESSAGE: &str = "a service changed";

#[tokio::test]
async fn a_deploy_can_be_read_from_the_log_and_no_labels_value_can() {
    let stack = Stack::new(Catalog).await;
    let (aws, endpoint) = (&stack.aws, stack.aws.listen().await.unwrap());
    let variables = stack.environment(&endpoint, "annotator");
    let annotator = Lambda::start(&binary("annotator"), &variables).await;
    let line_with = async |field: &str, part: &str| {
        eventually(&format!("a line has {part} in {field}"), async || {
            while let Some(batch) = aws.try_receive() {
                aws.complete(&batch, &annotator.invoke(&batch.payload).await.unwrap());
            }
            aws.skip(SECOND);
            let logs = annotator.logs();
            let mut lines = logs.lines().map(|line| line.parse::<Value>().unwrap());
            let has_it = |line: &Value| line[field].as_str().is_some_and(|it| it.contains(part));
            lines.find(|line| line["message"] == MESSAGE && has_it(line)).ok_or(logs.clone())
        })
        .await
    };
    let start = |users: &str| {
        let mut definition = web("api");
        let labels = &mut definition["containerDefinitions"][0]["dockerLabels"];
        labels["traefik.http.middlewares.auth.basicauth.users"] = json!(users);
        labels[format!("traefik.pasted={users}")] = json!("");
        stack.deploy_service(definition);
        aws.start_task("shop", "api", TaskSpec::default())
    };

    aws.set_strategy("shop", "api", "CANARY");
    let blue = start("ann:hunter2");
    let first = line_with("added", &blue).await;
    assert_eq!(first["added"], format!("{blue}@{}", aws.task(&blue).address.unwrap()));
    let named = ["cluster", "service", "definition", "version"].map(|field| &first[field]);
    assert_eq!(named, ["shop", "api", "api:1", model::VERSION]);
    assert!(first["deployment"].is_string() && first["changed_labels"].is_null());

    let green = start("ann:hunter3");
    assert_eq!(
        line_with("added", &green).await["changed_labels"],
        "traefik.http.middlewares.auth.basicauth.users,traefik.pasted"
    );
    aws.advance("shop", "api", Stage::shift(10.0));
    assert_eq!(line_with("weights", "=10%").await["weights"], "api:1=90%,api:2=10%");
    aws.stop_task(&blue);
    assert_eq!(line_with("removed", &blue).await["definition"], "api:1");
    assert!(!annotator.logs().contains("hunter"));
}

#[test]
fn the_saved_queries_name_the_lines_message_and_only_its_fields() {
    let read = |path| std::fs::read_to_string(project_root().join(path)).unwrap();
    let template = read("template.yaml");
    let source = read("functions/annotator/src/reconcile/history.rs");
    let logged = Regex::new(r"(?m)^ {8}(\w+) = .*,$").unwrap();
    let logged: BTreeSet<_> = logged.captures_iter(&source).map(|it| it[1].to_owned()).collect();
    let query = Regex::new(r#"filter message = "(.+?)".*\n *\| fields @timestamp, (.*)"#).unwrap();
    let queries = Vec::from_iter(query.captures_iter(&template));
    assert_eq!(queries.len(), template.matches("AWS::Logs::QueryDefinition").count());
    for query in queries {
        assert_eq!(&query[1], MESSAGE);
        assert!(query[2].split(", ").all(|field| logged.contains(field)), "{logged:?}");
    }
}
