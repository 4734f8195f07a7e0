//! The owner of a task: its ECS service, or else its family or group.

use std::fmt;

use crate::ids::ClusterArn;

/// An ECS service, or the tasks of one family or group that have none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    /// Its cluster.
    pub cluster: ClusterArn,
    /// ECS's task group: `service:<name>`, `family:<name>`, or what `RunTask` was given.
    pub group: String,
}

impl Owner {
    /// The owner of the tasks of `group`.
    pub fn new(cluster: &ClusterArn, group: &str) -> Self {
        Self { cluster: cluster.clone(), group: group.to_owned() }
    }

    /// An ECS service.
    pub fn of_service(cluster: &ClusterArn, name: &str) -> Self {
        Self { cluster: cluster.clone(), group: Self::group_of(name) }
    }

    /// The task group of an ECS service.
    pub fn group_of(service: &str) -> String {
        format!("service:{service}")
    }

    /// The ECS service that a task group names.
    pub fn service_in(group: &str) -> Option<&str> {
        group.strip_prefix("service:")
    }

    /// A task group without its `service:` or `family:`.
    pub fn name_in(group: &str) -> &str {
        Self::service_in(group).or_else(|| group.strip_prefix("family:")).unwrap_or(group)
    }

    /// Its name, if it is a service.
    pub fn service(&self) -> Option<&str> {
        Self::service_in(&self.group)
    }

    /// The name of its service, family or group.
    pub fn name(&self) -> &str {
        Self::name_in(&self.group)
    }
}

/// `<cluster>/<name>`.
impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.cluster.name(), self.name())
    }
}
