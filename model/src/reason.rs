//! The codes of problems and warnings. They are stable, and each has a row in
//! `docs/reference/reason-codes.md`.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

/// Why something was left out.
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
    Display,
    EnumIter,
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
    /// The task has no address, or its host's `cloudmap-sd.address` is not an IP address.
    NoAddress,
    /// No port label, and no port mapping to fall back on.
    NoPort,
    /// No port label, and several port mappings.
    AmbiguousPort,
    /// A port label names no port mapping.
    UnknownPortName,
    /// In bridge mode, nothing binds the port.
    PortNotBound,
    /// Service Connect answers on the port with TLS, and the consumer does not use it.
    ServiceConnectTls,

    // The size of an answer.
    /// A container declares more endpoints than we serve for one.
    TooManyEndpoints,
    /// A service is cut, because the answer would be too large with it.
    ResponseTooLarge,

    // Health.
    /// None of a service's tasks is ready.
    NoReadyTask,

    // Traefik.
    /// A label is one of Traefik 1.
    TraefikV1Label,
    /// A label sets a field that the `version` in the URL lacks.
    NeedsNewerTraefik,
    /// Traefik, at the `version` in the URL, would disable the router for its rule.
    RejectedRule,
    /// A router has no rule or no service, and no default gives it one.
    IncompleteRouter,
    /// A label names a middleware or service that no valid, running container supplies.
    MissingReference,
    /// A label names a guard, and several owners have unequal middlewares of that name.
    ContestedGuard,
    /// A router names another owner's service, and would bypass that owner's guard.
    GuardedService,
    /// A router names a host that is reserved for others, could match one, or leads to Traefik
    /// itself.
    HostNotAllowed,
    /// An older owner has the name of a router, service, middleware or TLS store.
    NameConflict,
    /// Another owner has a router with the same rule, priority and entry points.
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
    /// A catalog holds a record of another account or Region.
    ForeignRecord,
    /// Another stack's catalog cannot be read.
    SourceUnavailable,
    /// `serve` cannot read a catalog now, and answers from its last complete read.
    StaleRead,

    // The sweep.
    /// A shard or the namespace holds as many instances as it may.
    CatalogFull,
    /// With `in-place`, ECS has no instance of the task in the namespaces named.
    NotRegistered,
    /// ECS says that the task runs, and EC2 that its host is stopped.
    HostStopped,
    /// A cluster in the settings does not exist.
    ClusterNotFound,
    /// A call to AWS about a whole cluster kept failing.
    ClusterNotSwept,
    /// The sweep did not finish.
    SweepFailed,
    /// A call to AWS about the task kept failing. It also stands for a code from a later release.
    #[serde(other)]
    RecordFailed,
}

/// Why something that is served is probably a mistake.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WarningReason {
    /// A label has no effect, for example because another takes precedence.
    IgnoredLabel,
    /// Another owner wants a name, or a router, that this one has.
    ContestedName,
    /// Two owners' routers have one rule and priority.
    TiedRouters,
    /// One owner's router gets all requests for a host that another owner's names.
    TakenHost,
    /// A label's key has a character that ECS may refuse.
    BracketInKey,
    /// A standalone task runs an ECS service's task definition, so it gets no requests.
    StandaloneTask,
    /// An endpoint has a long timeout and no interval, so it gets one that is long enough.
    ImpliedInterval,
    /// A value in the URL matches no task, or names two clusters.
    UnmatchedParameter,
    /// `/prometheus` is near Lambda's limit on a response, or past it.
    LargeAnswer,
    /// A deployment's weights may differ from ECS's.
    UncertainShares,
    /// No revision with a weight has a ready task, so those without a weight get the traffic.
    NoReadyShare,
    /// A file that `check` reads leaves a value to the deploy, or holds a placeholder.
    UnknownValue,
    /// Tasks of two sources have one address, so their networks may overlap.
    SharedAddress,
}
