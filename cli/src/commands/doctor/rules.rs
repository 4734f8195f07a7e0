//! The EventBridge rules that feed the queues.

use annotator::ecs::Task;
use anyhow::Context;
use serde_json::{Value, json};
use shared::aws::{JsonApi, optional};

use super::deployed::{Deployed, RESTORE};
use super::verdict::Verdict;

/// Asks EventBridge whether the rules match sample events. We cannot send real ones, because only
/// ECS may.
pub async fn task_events(stack: &Deployed) -> anyhow::Result<Verdict> {
    let starts = match working_rule(stack, "TaskEvents", stack.output("QueueUrl")?).await? {
        Ok(rule) => rule,
        Err(verdict) => return Ok(verdict),
    };
    // A stack of 0.1.0 has one queue, and one rule for all events.
    let queues = stack.resources("AWS::SQS::Queue");
    let stops = match queues.iter().find(|(id, _)| *id == "StopQueue") {
        Some((_, url)) => match working_rule(stack, "TaskStops", url).await? {
            Ok(rule) => rule,
            Err(verdict) => return Ok(verdict),
        },
        None => starts.clone(),
    };
    let Some(task) = any_task(stack).await? else {
        let message = "The rule is on, and there is no task to make an event from.";
        return Ok(Verdict::note(message, "Run this again when one runs."));
    };
    let launch = task.service().map(|_| ("launch", 1, "PROVISIONING", "RUNNING"));
    let version = task.version.max(2);
    let later =
        [("start", version, "RUNNING", "RUNNING"), ("stop", version + 1, "STOPPED", "STOPPED")];
    for (name, version, last, desired) in later.into_iter().chain(launch) {
        let event = event(
            &task,
            json!({ "version": version, "lastStatus": last, "desiredStatus": desired }),
        );
        let rule = if desired == "STOPPED" { &stops } else { &starts };
        let input = json!({ "EventPattern": rule["EventPattern"], "Event": event.to_string() });
        let reply =
            JsonApi::EVENT_BRIDGE.call(&stack.config, "events:TestEventPattern", input).await?;
        if reply["Result"] != true {
            let message = format!("The rule does not match the {name} of the task {}.", task.id);
            return Ok(Verdict::failed(message, &format!("Update the stack. {RESTORE}")));
        }
    }
    Ok(Verdict::ok(format!("The rule matches the start and the stop of the task {}.", task.id)))
}

pub async fn schedule(stack: &Deployed) -> anyhow::Result<Verdict> {
    let rule = working_rule(stack, "SweepSchedule", stack.output("QueueUrl")?).await?;
    match rule {
        Ok(rule) => {
            let schedule = rule["ScheduleExpression"].as_str().unwrap_or_default();
            Ok(Verdict::ok(format!("Sweeps are queued at {schedule}.")))
        }
        Err(verdict) => Ok(verdict),
    }
}

/// The rule, if it is on and sends to the queue.
async fn working_rule(
    stack: &Deployed,
    id: &str,
    queue_url: &str,
) -> anyhow::Result<Result<Value, Verdict>> {
    let rules = stack.resources("AWS::Events::Rule");
    let (_, name) = rules
        .iter()
        .find(|(it, _)| *it == id)
        .with_context(|| format!("The stack has no rule {id}: update it."))?;
    let call = |action, input| JsonApi::EVENT_BRIDGE.call(&stack.config, action, input);
    let failed = |fault: &str| Ok(Err(Verdict::failed(format!("The rule {id} {fault}."), RESTORE)));
    let rule = call("events:DescribeRule", json!({ "Name": name })).await;
    let Some(rule) = optional(rule, &["ResourceNotFoundException"])? else {
        return failed("is gone");
    };
    if rule["State"] == "DISABLED" {
        return failed("is disabled");
    }
    let queue = queue_url.rsplit('/').next();
    let targets = call("events:ListTargetsByRule", json!({ "Rule": name })).await?;
    let mut arns =
        targets["Targets"].as_array().into_iter().flatten().filter_map(|it| it["Arn"].as_str());
    if arns.any(|arn| arn.rsplit(':').next() == queue) {
        Ok(Ok(rule))
    } else {
        failed("does not send to the queue")
    }
}

async fn any_task(stack: &Deployed) -> anyhow::Result<Option<Task>> {
    let ecs = stack.annotator.ecs();
    let named = &stack.annotator.store().settings().clusters;
    for cluster in if named.is_empty() { ecs.clusters().await? } else { named.clone() } {
        let page = ecs.list_tasks(&cluster, None, None).await?.unwrap_or_default();
        let ids = Vec::from_iter(page.tasks.iter().map(|(_, id)| id));
        if !ids.is_empty() {
            let tasks = ecs.describe_tasks(&cluster, &ids).await?;
            if let Some(task) = tasks.into_iter().max_by_key(|it| it.service().is_some()) {
                return Ok(Some(task));
            }
        }
    }
    Ok(None)
}

fn event(task: &Task, mut detail: Value) -> Value {
    let arn = task.cluster.task_arn(&task.id);
    detail["taskArn"] = json!(arn);
    detail["clusterArn"] = json!(task.cluster);
    detail["group"] = json!(task.group);
    detail["createdAt"] = json!(task.created_at);
    json!({
        "version": "0",
        "id": "00000000-0000-4000-8000-000000000000",
        "source": "aws.ecs",
        "detail-type": "ECS Task State Change",
        "account": task.cluster.account(),
        "region": task.cluster.region(),
        "time": format!("{:.0}", task.created_at),
        "resources": [arn],
        "detail": detail,
    })
}
