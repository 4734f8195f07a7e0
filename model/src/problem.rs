//! Problems and warnings: something was left out of an answer, or is probably a mistake.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::container::Container;
use crate::ids::{ClusterArn, TaskId};
use crate::owner::Owner;
use crate::reason::{Reason, WarningReason};
use crate::record::TaskRecord;
use crate::text;

/// Something that was left out of an answer.
pub type Problem = Notice<Reason>;

/// Something that is served, and is probably not what its author meant.
pub type Warning = Notice<WarningReason>;

/// A [`Problem`] or a [`Warning`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Notice<R> {
    /// The ECS cluster's name, or its ARN if it is a source's.
    pub cluster: Option<String>,
    /// The ECS service, or the family or group of a task that has none.
    pub service: Option<String>,
    /// The task.
    pub task: Option<TaskId>,
    /// The container.
    pub container: Option<String>,
    /// The key of the label at fault.
    pub label: Option<String>,
    /// The stable code.
    pub reason: R,
    /// One sentence that names the fix. It never quotes a value that may be a secret.
    pub message: String,
}

impl<R> Notice<R> {
    /// A notice about a label. `rest` finishes a sentence that starts with the label's key.
    pub fn about(label: &str, reason: R, rest: impl fmt::Display) -> Self {
        Self::new(reason, format!("{} {rest}.", label.escape_debug())).at_label(label)
    }

    /// A notice that belongs to no task.
    pub fn new(reason: R, message: impl Into<String>) -> Self {
        let message = text::escape(&message.into());
        Self {
            cluster: None,
            service: None,
            task: None,
            container: None,
            label: None,
            reason,
            message,
        }
    }

    /// Names the task's cluster and its service, family or group.
    #[must_use]
    pub fn of_owner(self, cluster: &ClusterArn, group: &str) -> Self {
        let service = Some(Owner::name_in(group).to_owned()).filter(|name| !name.is_empty());
        Self { cluster: Some(cluster.name().to_owned()), service, ..self }
    }

    /// Names the task and its owner.
    #[must_use]
    pub fn of_task(self, record: &TaskRecord) -> Self {
        Self { task: Some(record.id.clone()), ..self.of_owner(&record.cluster, &record.group) }
    }

    /// Names the container, its task and their owner.
    #[must_use]
    pub fn of_container(self, record: &TaskRecord, container: &Container) -> Self {
        Self { container: Some(container.name.clone()), ..self.of_task(record) }
    }

    /// Names the label at fault.
    #[must_use]
    pub fn at_label(self, key: impl Into<String>) -> Self {
        Self { label: Some(key.into()), ..self }
    }
}

impl<R> fmt::Display for Notice<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (Some(cluster), Some(service)) = (&self.cluster, &self.service) {
            write!(f, "{cluster}/{service}: ")?;
        }
        if let Some(container) = &self.container {
            write!(f, "container {container:?}: ")?;
        }
        f.write_str(&self.message)
    }
}
