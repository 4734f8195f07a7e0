//! What breaks a real deploy, update or delete, and shows in no emulator.

use std::collections::BTreeSet;

use serde_json::json;

use crate::template::{Template, strings, text};

/// Replacing one of these changes the URL or the tokens, or loses records or messages.
#[test]
fn logical_ids_stay() {
    let template = Template::with(&[]);
    for (kind, ids) in [
        ("AWS::Serverless::Function", &["Annotator", "Discovery"][..]),
        ("AWS::Lambda::Url", &["Url"]),
        ("AWS::SecretsManager::Secret", &["PrometheusToken", "TraefikToken"]),
        ("AWS::ServiceDiscovery::HttpNamespace", &["Namespace"]),
        ("AWS::ServiceDiscovery::Service", &["Shard0", "Shard1", "Shard2", "Shard3"]),
        ("AWS::SQS::Queue", &["DeadLetterQueue", "Queue", "StopQueue"]),
        ("Custom::CleanUp", &["CleanUp"]),
    ] {
        assert_eq!(template.ids(kind), ids);
    }
}

#[test]
fn every_shard_is_emptied_after_the_writers_are_gone() {
    for count in [4, 16] {
        let template = Template::with(&[("Shards", &count.to_string())]);
        let shards = template.ids("AWS::ServiceDiscovery::Service");
        let names: BTreeSet<_> =
            shards.iter().map(|id| text(&template.properties(id)["Name"])).collect();
        assert_eq!(names, (0..count).map(|n| format!("tasks-{n}")).collect());

        let condition = |id: &str| &template.section("Resources")[id]["Condition"];
        for shard in &shards {
            let empties = |id: &String| {
                strings(&template.properties(id)["Services"]).contains(&format!("<{shard}>"))
            };
            let clean_ups: Vec<_> =
                template.ids("Custom::CleanUp").into_iter().filter(empties).collect();
            let [clean_up] = &clean_ups[..] else { panic!("{shard} is emptied by {clean_ups:?}") };
            assert_eq!(condition(clean_up), condition(shard));
            for writer in ["QueueToAnnotator", "StopQueueToAnnotator", "SweepSchedule"] {
                assert!(
                    template.outlives(writer).contains(clean_up),
                    "{writer} outlives {clean_up}"
                );
            }
        }
    }
}

/// CloudFormation updates what stays before it deletes what goes.
#[test]
fn going_back_to_four_shards_keeps_the_right_to_empty_the_others() {
    let (four, sixteen) = (Template::with(&[]), Template::with(&[("Shards", "16")]));
    assert_eq!(four.properties("AnnotatorRole"), sixteen.properties("AnnotatorRole"));
    assert!(sixteen.outlives("ExtraShardsCleanUp").contains("ExtraShardsPolicy"));
}

#[test]
fn a_change_of_what_is_recorded_starts_a_sweep() {
    let before = Template::with(&[]).properties("CleanUp");
    assert_eq!(before["QueueUrl"], "<Queue>");
    for parameter in
        ["Placement", "Namespaces", "Clusters", "Shards", "LabelPrefixes", "TagPrefixes"]
    {
        assert_ne!(
            Template::with(&[(parameter, "other")]).properties("CleanUp"),
            before,
            "{parameter}"
        );
    }
}

#[test]
fn the_url_is_open_with_tokens_and_closed_with_iam() {
    let tokens = Template::with(&[]);
    assert_eq!(tokens.properties("Url")["AuthType"], "NONE");
    let permissions =
        tokens.ids("AWS::Lambda::Permission").into_iter().map(|id| tokens.properties(&id));
    assert_eq!(
        json!(permissions.collect::<Vec<_>>()),
        json!([
            { "FunctionName": "<Discovery>", "Principal": "*", "Action": "lambda:InvokeFunction", "InvokedViaFunctionUrl": true },
            { "FunctionName": "<Discovery>", "Principal": "*", "Action": "lambda:InvokeFunctionUrl", "FunctionUrlAuthType": "NONE" },
        ])
    );

    let iam = Template::with(&[("Auth", "iam")]);
    assert_eq!(iam.properties("Url")["AuthType"], "AWS_IAM");
    assert!(
        iam.ids("AWS::Lambda::Permission").is_empty()
            && iam.ids("AWS::SecretsManager::Secret").is_empty()
    );
}

/// ministack ignores `ExcludePunctuation`, without which a token cannot stand in Traefik 2's URL.
/// Any change here also replaces the tokens of every deployed stack.
#[test]
fn tokens_are_letters_and_digits() {
    for secret in ["PrometheusToken", "TraefikToken"] {
        let recipe = &Template::with(&[]).properties(secret)["GenerateSecretString"];
        assert_eq!(recipe, &json!({ "PasswordLength": 48, "ExcludePunctuation": true }));
    }
}

#[test]
fn the_queue_of_stops_is_set_as_the_other_is_and_works_before_that_gives_them_up() {
    let template = Template::with(&[]);
    assert_eq!(template.properties("StopQueue"), template.properties("Queue"));
    let mut mapping = template.properties("QueueToAnnotator");
    mapping["EventSourceArn"] = json!("<StopQueue.Arn>");
    assert_eq!(template.properties("StopQueueToAnnotator"), mapping);
    let statement = &template.properties("StopQueuePolicy")["PolicyDocument"]["Statement"][0];
    assert_eq!(statement["Condition"]["ArnEquals"]["aws:SourceArn"], json!(["<TaskStops.Arn>"]));
    assert!(template.outlives("TaskEvents").contains("StopQueueToAnnotator"));
}

#[test]
fn the_queue_and_the_functions_are_set_as_the_code_assumes() {
    let template = Template::with(&[]);
    for (resource, pointer, expected) in [
        ("Annotator", "/RecursiveLoop", Some(json!("Allow"))),
        ("Annotator", "/Timeout", Some(json!(60))),
        ("Annotator", "/ReservedConcurrentExecutions", None),
        ("Discovery", "/ReservedConcurrentExecutions", None),
        ("Queue", "/SqsManagedSseEnabled", Some(json!(true))),
        ("Queue", "/VisibilityTimeout", Some(json!(360))),
        ("Queue", "/RedrivePolicy/maxReceiveCount", Some(json!(10))),
        ("QueueToAnnotator", "/BatchSize", Some(json!(10))),
        ("QueueToAnnotator", "/MaximumBatchingWindowInSeconds", None),
        ("QueueToAnnotator", "/ScalingConfig/MaximumConcurrency", Some(json!(2))),
        ("QueueToAnnotator", "/FunctionResponseTypes", Some(json!(["ReportBatchItemFailures"]))),
        (
            "QueuePolicy",
            "/PolicyDocument/Statement/0/Condition/ArnEquals/aws:SourceArn",
            Some(json!(["<TaskEvents.Arn>", "<SweepSchedule.Arn>"])),
        ),
    ] {
        assert_eq!(
            template.properties(resource).pointer(pointer),
            expected.as_ref(),
            "{resource}{pointer}"
        );
    }
}
