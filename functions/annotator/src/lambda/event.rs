//! Parses the body of an SQS message, or the payload of a direct invocation.

use jiff::Timestamp;
use model::{ClusterArn, TaskId};
use serde_json::Value;
use shared::Store;
use shared::settings::StandaloneTasks;

use crate::error::MessageError;
use crate::reconcile::{Hint, Key, Request, Requeued};
use crate::sweep::Sweep;
use crate::timing::{CONSISTENCY_WINDOW, RECHECK_AFTER, after, is_within};

/// The fields of an ECS Task State Change event that say what to reconcile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskEvent {
    /// The task.
    pub task: TaskId,
    /// Its cluster.
    pub cluster: ClusterArn,
    /// The task's version, or 0 if the event has none.
    pub version: u64,
    /// `service:<name>`, or another group.
    pub group: Option<String>,
    /// When ECS created the task.
    pub created_at: Option<Timestamp>,
    /// Whether `desiredStatus` is STOPPED, which is final.
    pub stopped: bool,
    /// Whether `lastStatus` is one that comes before RUNNING.
    pub starting: bool,
}

impl TaskEvent {
    /// The reconcile that this event calls for, if any.
    pub(super) fn request(&self, store: &Store, now: Timestamp) -> Option<Request> {
        let key = Key::new(&self.cluster, self.group.as_deref().unwrap_or_default(), &self.task);
        if self.starting && !self.stopped {
            // Ignore events before RUNNING, except the first, which may announce the replacement of
            // a task that has lost its health.
            let is_launch = self.version == 1 && key.service().is_some();
            return is_launch.then(|| Request::for_all(key, now));
        }
        let is_standalone = self.group.is_some() && key.service().is_none();
        let records_none = store.settings().standalone_tasks == StandaloneTasks::None;
        if is_standalone && records_none && !self.stopped {
            return None;
        }
        // With a creation time in the future, a MISSING task would count as new for too long.
        let created_at = self.created_at.map_or(now, |time| time.min(now));
        let needs_recheck = if self.stopped {
            // A write of this new task's record may still be in progress, and land after the
            // removal. With the `catalog` placement, only we would remove it.
            store.finds_by_id() && is_within(CONSISTENCY_WINDOW, created_at, now)
        } else {
            // ECS may show a new task's tags only later.
            store.settings().allow_list.copies_tags()
        };
        let hint = Hint {
            stopped: self.stopped,
            recheck_at: needs_recheck.then(|| after(now, RECHECK_AFTER)),
            ..Hint::new(self.version, created_at)
        };
        Some(Request::for_task(key, self.task.clone(), hint, now))
    }
}

/// One piece of work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// From EventBridge.
    Event(TaskEvent),
    /// `{"sweep": {}}` starts one. A continuation has its state inside.
    Sweep(Box<Sweep>),
    /// Requeues from an earlier invocation, as `{"looks": [...]}`.
    Requeues(Vec<Requeued>),
}

impl Message {
    /// Reads the body of an SQS message.
    pub fn from_body(body: &str) -> Result<Self, MessageError> {
        let value = serde_json::from_str(body)
            .map_err(|error| MessageError::new(format!("the body is not JSON: {error}")))?;
        Self::from_value(value)
    }

    /// Reads a payload.
    pub fn from_value(mut value: Value) -> Result<Self, MessageError> {
        let id = text(&value, "id").map(str::to_owned);
        let message = match text(&value, "detail-type") {
            Some("Scheduled Event") => Ok(Self::Sweep(Box::default())),
            Some("ECS Task State Change") => task_event(&value["detail"]).map(Self::Event),
            Some(other) => Err(format!("the event's detail-type is {other:?}")),
            None if value.get("sweep").is_some() => serde_json::from_value(value["sweep"].take())
                .map(Self::Sweep)
                .map_err(|_| "the sweep is malformed".to_owned()),
            None if value.get("looks").is_some() => serde_json::from_value(value["looks"].take())
                .map(Self::Requeues)
                .map_err(|_| "the requeue is malformed".to_owned()),
            None => Err("the input has no detail-type".to_owned()),
        };
        message.map_err(|cause| MessageError::new(cause).of_event(id))
    }
}

/// The rule's input transformer writes an absent field as `null` or `""`.
fn text<'a>(object: &'a Value, field: &str) -> Option<&'a str> {
    object.get(field)?.as_str().filter(|text| !text.is_empty())
}

fn task_event(detail: &Value) -> Result<TaskEvent, String> {
    let required = |field| text(detail, field).ok_or_else(|| format!("detail.{field} is missing"));
    let version = detail["version"].as_u64().or_else(|| text(detail, "version")?.parse().ok());
    Ok(TaskEvent {
        task: TaskId::from_arn(required("taskArn")?)
            .map_err(|it| format!("detail.taskArn: {it}"))?,
        cluster: required("clusterArn")?
            .parse()
            .map_err(|it| format!("detail.clusterArn: {it}"))?,
        version: version.unwrap_or_default(),
        group: text(detail, "group").map(str::to_owned),
        created_at: text(detail, "createdAt").and_then(|time| time.parse().ok()),
        stopped: text(detail, "desiredStatus") == Some("STOPPED"),
        starting: text(detail, "lastStatus").is_some_and(crate::ecs::is_before_running),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn event(detail: &Value) -> Result<Message, MessageError> {
        Message::from_value(
            json!({"id": "e-1", "detail-type": "ECS Task State Change", "detail": detail}),
        )
    }

    #[test]
    fn unknown_fields_attachment_types_and_odd_values_are_accepted() {
        let cluster = ClusterArn::example("shop");
        let message = event(&json!({
            "taskArn": "arn:aws:ecs:us-east-1:123456789012:task/shop/abc", "clusterArn": cluster,
            "version": "7", "group": "", "createdAt": null, "desiredStatus": "STOPPED",
            "attachments": [{"type": "something-new"}], "containers": [{"cpu": "null"}], "new": [1],
        }));
        let task = "abc".parse().unwrap();
        let expected = TaskEvent {
            task,
            cluster,
            version: 7,
            group: None,
            created_at: None,
            stopped: true,
            starting: false,
        };
        assert_eq!(message, Ok(Message::Event(expected)));
    }

    #[test]
    fn a_malformed_event_is_named_by_its_id_and_not_quoted() {
        for detail in [json!(null), json!("hunter2"), json!({"overrides": "hunter2"})] {
            let error = event(&detail).unwrap_err().to_string();
            assert!(error.starts_with(r#"detail.taskArn is missing (event "e-1")"#), "{error}");
            assert!(!error.contains("hunter2"));
        }
    }
}
