//! The EventBridge rules and the sample events, against the annotator's parser.

use std::time::Duration;

use annotator::Message;
use cloudmap_sd_tests::{definition, project_root};
use serde_json::{Value, json};
use simulator::{TaskSpec, matches_pattern};

use crate::deployment::Deployment;
use crate::event;
use crate::template::{Template, text};

/// The queues that `event` is sent to.
fn queues_for(event: &Value) -> Vec<String> {
    let rules = ["TaskEvents", "TaskStops"].map(|id| Template::with(&[]).properties(id));
    let matching = rules.iter().filter(|rule| matches_pattern(&rule["EventPattern"], event));
    matching.map(|rule| text(&rule["Targets"][0]["Arn"])).collect()
}

fn is_forwarded(event: &Value) -> bool {
    !queues_for(event).is_empty()
}

/// The message that the rule sends. EventBridge pastes values in as they are, and nothing for a
/// path that is absent.
fn trimmed(event: &Value) -> String {
    let transformer =
        &Template::with(&[]).properties("TaskEvents")["Targets"][0]["InputTransformer"];
    let paths = transformer["InputPathsMap"].as_object().unwrap();
    paths.iter().fold(text(&transformer["InputTemplate"]), |body, (name, path)| {
        let value = event.pointer(&text(path).replace('$', "").replace('.', "/"));
        body.replace(&format!("<{name}>"), &value.map(text).unwrap_or_default())
    })
}

/// The samples, and all that the simulator's ECS says in a task's life in each network mode.
async fn task_events() -> Vec<Value> {
    let stack = Deployment::new(&[]).stack;
    let mut events = ["task-launched", "task-running", "task-stopping"].map(event).to_vec();
    for mode in ["awsvpc", "bridge", "host"] {
        let task = stack.run(definition(mode, mode, &json!({})), TaskSpec::default()).await;
        stack.aws.stop_task(&task);
        stack.run_for(Duration::from_secs(60)).await;
        events.extend(stack.aws.events(&task));
    }
    events
}

#[test]
fn the_rule_takes_tasks_that_run_or_are_told_to_stop() {
    for (last, desired, expected) in [
        ("PROVISIONING", "RUNNING", false),
        ("PENDING", "RUNNING", false),
        ("ACTIVATING", "RUNNING", false),
        ("RUNNING", "RUNNING", true),
        ("PENDING", "STOPPED", true),
        ("RUNNING", "STOPPED", true),
        ("DEACTIVATING", "STOPPED", true),
        ("STOPPED", "STOPPED", true),
    ] {
        let mut event = event("task-running");
        event["detail"]["lastStatus"] = json!(last);
        event["detail"]["desiredStatus"] = json!(desired);
        assert_eq!(is_forwarded(&event), expected, "{last}, desired {desired}");
    }
    for (field, other) in
        [("source", "my.app"), ("detail-type", "ECS Container Instance State Change")]
    {
        let mut event = event("task-running");
        event[field] = json!(other);
        assert!(!is_forwarded(&event), "{other}");
    }
}

#[tokio::test(start_paused = true)]
async fn stops_go_to_their_own_queue_alone_and_in_the_same_form() {
    for event in task_events().await.iter().filter(|it| is_forwarded(it)) {
        let is_stop = event["detail"]["desiredStatus"] == "STOPPED";
        assert_eq!(queues_for(event), [if is_stop { "<StopQueue.Arn>" } else { "<Queue.Arn>" }]);
    }
    let [starts, stops] = ["TaskEvents", "TaskStops"].map(|id| Template::with(&[]).properties(id));
    assert_eq!(starts["Targets"][0]["InputTransformer"], stops["Targets"][0]["InputTransformer"]);
}

#[test]
fn the_rule_takes_the_first_event_of_a_services_task() {
    for (version, group, expected) in
        [(1, "service:api", true), (2, "service:api", false), (1, "family:job", false)]
    {
        let mut event = event("task-launched");
        (event["detail"]["version"], event["detail"]["group"]) = (json!(version), json!(group));
        assert_eq!(is_forwarded(&event), expected, "version {version} in {group}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_trimmed_event_means_what_the_whole_one_does() {
    for event in task_events().await {
        let Ok(Message::Event(whole)) = Message::from_value(event.clone()) else {
            panic!("{event}")
        };
        assert!(
            whole.version > 0 && whole.group.is_some() && whole.created_at.is_some(),
            "{event}"
        );
        assert_eq!(
            is_forwarded(&event),
            whole.stopped || !whole.starting || whole.version == 1,
            "{event}"
        );
        assert_eq!(Message::from_body(&trimmed(&event)), Ok(Message::Event(whole)));
    }
}

#[test]
fn an_event_that_lacks_a_field_is_still_understood() {
    for field in ["version", "lastStatus", "desiredStatus", "group", "createdAt"] {
        let mut event = event("task-stopping");
        event["detail"].as_object_mut().unwrap().remove(field);
        assert_eq!(
            Message::from_body(&trimmed(&event)).unwrap(),
            Message::from_value(event).unwrap()
        );
    }
}

#[test]
fn the_queue_gets_no_environment_and_no_field_that_is_not_read() {
    let (whole, body) = (event("task-running"), trimmed(&event("task-running")));
    assert!(whole.to_string().contains("never-forwarded") && !body.contains("never-forwarded"));

    let body: Value = serde_json::from_str(&body).unwrap();
    for field in body["detail"].as_object().unwrap().keys() {
        // Each value is one whose absence changes the meaning.
        let mut with = body.clone();
        with["detail"]["lastStatus"] = json!("PENDING");
        with["detail"]["desiredStatus"] = json!("STOPPED");
        let mut without = with.clone();
        without["detail"][field] = Value::Null;
        assert_ne!(Message::from_value(with), Message::from_value(without), "{field} is not read");
    }
    let sample = text(&event("sqs-batch")["Records"][0]["body"]);
    assert_eq!(serde_json::from_str::<Value>(&sample).unwrap(), body);
}

#[test]
fn the_schedule_queues_a_sweep() {
    let schedule = Template::with(&[]).properties("SweepSchedule");
    assert_eq!(schedule["ScheduleExpression"], "rate(5 minutes)");
    assert_eq!(schedule["Targets"][0]["Arn"], "<Queue.Arn>");
    let sweep = Ok(Message::Sweep(Box::default()));
    assert_eq!(Message::from_body(&text(&schedule["Targets"][0]["Input"])), sweep);
    assert_eq!(Message::from_value(event("sweep")), sweep);
}

#[tokio::test(start_paused = true)]
async fn the_annotator_accepts_every_sample() {
    let mut names = Vec::new();
    for file in std::fs::read_dir(project_root().join("events")).unwrap() {
        let name = file.unwrap().path().file_stem().unwrap().to_string_lossy().into_owned();
        if !annotator::custom_resource::is_request(&event(&name)) {
            let stack = Deployment::new(&[]).stack;
            stack.aws.create_cluster("shop");
            let response = stack.invoke(event(&name)).await.unwrap();
            assert_eq!(response["batchItemFailures"].get(0), None, "{name}");
            names.push(name);
        }
    }
    names.sort();
    assert_eq!(names, ["sqs-batch", "sweep", "task-launched", "task-running", "task-stopping"]);
}
