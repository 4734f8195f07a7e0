//! The one way to say that something was left out, or is probably a mistake, and why.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::record::{Container, Owner, TaskId, TaskRecord};

/// Why something was left out. The codes are stable, and each has a row in
/// `docs/troubleshooting.md`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    // Labels of any kind.
    /// A label's key is not one that we or Traefik know.
    UnknownLabel,
    /// A label's value has the wrong type or form.
    InvalidLabel,
    /// A label sets something that labels may not set.
    ForbiddenLabel,
    /// Two keys give one Prometheus label name.
    LabelCollision,

    // Addresses and ports.
    /// The task has no address.
    NoAddress,
    /// No port label, and no port mapping to fall back on.
    NoPort,
    /// No port label, and several port mappings.
    AmbiguousPort,
    /// A port label names no port mapping.
    UnknownPortName,
    /// In bridge mode, nothing binds the port.
    PortNotBound,
    /// Service Connect answers on the port with TLS, and the scrape is in the clear.
    ServiceConnectTls,

    // Traefik.
    /// A label is one of Traefik 1.
    TraefikV1Label,
    /// A label sets a field that the `version` in the URL lacks.
    NeedsNewerTraefik,
    /// A router has no rule or no service, and no default gives it one.
    IncompleteRouter,
    /// A label names a middleware or service that no valid, running container supplies.
    MissingReference,
    /// An older owner has the name of a router, service, middleware or TLS store.
    NameConflict,
    /// An older owner has a router with the same name, rule and entry points.
    DuplicateRouter,
    /// In bridge mode, a health check names a container port other than the server's.
    HealthCheckPort,

    // The record.
    /// A container's labels did not fit in a Cloud Map instance.
    LabelsTooLarge,
    /// The task's tags did not fit.
    TagsTooLarge,
    /// A `cloudmap.<key>` label did not become an attribute.
    AttributeRefused,
    /// An instance holds a record that cannot be read.
    CorruptRecord,

    // The sweep.
    /// A shard or the namespace holds as many instances as it may.
    CatalogFull,
    /// With `in-place`, ECS has no instance of the task in the namespaces named.
    NotRegistered,
    /// A cluster in the settings does not exist.
    ClusterNotFound,
    /// A call to AWS about the task kept failing. It also stands for a code from a later release.
    #[serde(other)]
    RecordFailed,
}

/// Why something that is served is probably a mistake. The codes are stable, and each has a row in
/// `docs/troubleshooting.md`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum WarningReason {
    /// A label has no effect, because another takes precedence or it is Traefik 1's.
    IgnoredLabel,
    /// Another owner wants a name, or a router, that this one has.
    ContestedName,
    /// Two owners' routers have one rule and priority.
    TiedRouters,
    /// A reference is met from a cluster that the URL does not name.
    CrossClusterReference,
    /// Traefik, at the `version` in the URL, disables the router for its rule.
    RejectedRule,
    /// A value in the URL matches no task, or names two clusters.
    UnmatchedParameter,
    /// `/prometheus` is near Lambda's limit on a response, or past it.
    LargeAnswer,
}

/// Something that is served, and is probably not what its author meant.
pub type Warning = Notice<WarningReason>;

/// A [`Problem`] or a [`Warning`]. They have the same fields.
pub type Notice<R> = Problem<R>;

/// Something that was left out of an answer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem<R = Reason> {
    /// The ECS cluster's name.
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
    /// One about a label. `rest` finishes a sentence that starts with the label's key.
    pub fn about(label: &str, reason: R, rest: impl fmt::Display) -> Self {
        Self::new(reason, format!("{} {rest}.", label.escape_debug())).at_label(label)
    }

    /// One that belongs to no task.
    pub fn new(reason: R, message: impl Into<String>) -> Self {
        let message = message.into();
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
    pub fn of_owner(self, cluster: &crate::record::ClusterArn, group: &str) -> Self {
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

/// A document, and what had to be left out of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rendered<T> {
    /// What a consumer gets.
    pub document: T,
    /// What it does not get, and why.
    pub problems: Vec<Problem>,
}
