//! The alarms, against what the built functions print.

use std::collections::BTreeSet;

use cloudmap_sd_tests::{eventually, url_event};
use serde_json::{Value, json};
use shared::prices::Proration;

use crate::deployment::Deployment;
use crate::template::{Template, text};

/// Each embedded metric in a log, as an alarm would name it.
fn metrics_in(log: &str) -> BTreeSet<String> {
    let mut metrics = BTreeSet::new();
    for line in
        log.lines().map(|line| serde_json::from_str::<Value>(line).expect("every line is JSON"))
    {
        for group in line["_aws"]["CloudWatchMetrics"].as_array().into_iter().flatten() {
            let names = group["Dimensions"][0].as_array().unwrap().iter();
            let dimensions: Value =
                names.map(|name| json!({ "Name": name, "Value": line[text(name)] })).collect();
            for metric in group["Metrics"].as_array().unwrap() {
                assert!(line[text(&metric["Name"])].is_number(), "{line}");
                metrics.insert(json!([group["Namespace"], metric["Name"], dimensions]).to_string());
            }
        }
    }
    metrics
}

#[tokio::test]
async fn the_functions_emit_what_the_alarms_watch_and_the_manual_lists() {
    let deployment = Deployment::new(&[]);
    let Deployment { template, stack, .. } = &deployment;
    let endpoint = stack.aws.listen().await.unwrap();
    let annotator = deployment.start("Annotator", &endpoint, &[]).await;
    let discovery = deployment.start("Discovery", &endpoint, &[]).await;

    stack.aws.send_message(crate::read("events/sweep.json"));
    let poll = http::Request::get("/prometheus").header("authorization", "Bearer PrometheusToken");
    let poll = url_event(&poll.body(()).unwrap());
    eventually("a poll is answered", async || {
        stack.aws.skip(stack.aws.time_to_next_change().unwrap_or_default());
        if let Some(batch) = stack.aws.try_receive() {
            stack.aws.complete(&batch, &annotator.invoke(&batch.payload).await.unwrap());
        }
        let answer = discovery.invoke(&poll).await.unwrap();
        if answer["statusCode"] == 200 && stack.aws.is_quiet() { Ok(()) } else { Err(answer) }
    })
    .await;

    let emitted = metrics_in(&(annotator.logs() + &discovery.logs()));
    for alarm in template.ids("AWS::CloudWatch::Alarm").iter().map(|id| template.properties(id)) {
        let metric = alarm.pointer("/Metrics/0/MetricStat/Metric").unwrap_or(&alarm);
        let watched =
            json!([metric["Namespace"], metric["MetricName"], metric["Dimensions"]]).to_string();
        let from_aws = text(&metric["Namespace"]).starts_with("AWS/");
        assert!(from_aws || emitted.contains(&watched), "{watched} is not among {emitted:#?}");
    }
    let manual = crate::read("docs/operate/alarms.md");
    for metric in emitted {
        let name = text(&serde_json::from_str::<Value>(&metric).unwrap()[1]);
        assert!(manual.contains(&format!("`{name}`")), "docs/operate/alarms.md lacks {name}");
    }
}

#[test]
fn a_sweep_is_overdue_after_two_intervals_and_five_minutes() {
    let template = Template::with(&[]);
    for minutes in template.section("Parameters")["SweepMinutes"]["AllowedValues"]
        .as_array()
        .unwrap()
        .iter()
        .map(text)
    {
        let alarm = Template::with(&[("SweepMinutes", &minutes)]).properties("SweepAgeAlarm");
        let [sweeps, filled] = [0, 1].map(|index| &alarm["Metrics"][index]);
        assert_eq!(filled["Expression"], format!("FILL({}, 0)", text(&sweeps["Id"])));
        assert_eq!(sweeps["MetricStat"]["Period"], (2 * minutes.parse::<u32>().unwrap() + 5) * 60);
        // So that it fires when nobody polls, and when the annotator never runs.
        assert_eq!(
            [&sweeps["MetricStat"]["Metric"]["MetricName"], &alarm["TreatMissingData"]],
            ["SweepsFinished", "breaching"]
        );
    }
}

#[test]
fn the_default_threshold_for_new_instances_is_300_dollars_without_proration() {
    let threshold = text(&Template::with(&[]).properties("NewInstancesAlarm")["Threshold"]);
    assert_eq!(Proration::None.month_of_churn(threshold.parse().unwrap()).round(), 300.0);
}

#[test]
fn the_stack_names_its_release() {
    assert_eq!(Template::with(&[]).output("Version"), model::VERSION);
}

#[test]
fn every_alarm_notifies_the_topic_if_there_is_one() {
    let topic = "arn:aws:sns:us-east-1:123456789012:on-call";
    for (parameter, expected) in [("", json!([])), (topic, json!([topic]))] {
        let template = Template::with(&[("AlarmTopic", parameter)]);
        assert!(template.accepts("AlarmTopic", parameter));
        for id in template.ids("AWS::CloudWatch::Alarm") {
            let alarm = template.properties(&id);
            assert_eq!([&alarm["AlarmActions"], &alarm["OKActions"]], [&expected; 2], "{id}");
        }
    }
}
