//! Port mappings, and the result of resolving a port label.

use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};

use crate::reason::Reason;

/// A port that can be dialled: never 0.
pub type Port = NonZeroU16;

/// A task definition's `networkMode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum NetworkMode {
    /// The task has its own interface.
    Awsvpc,
    /// Docker binds container ports to host ports. Also when the definition names no mode.
    #[default]
    Bridge,
    /// Containers listen on the host's interface.
    Host,
    /// Nothing can reach the task.
    None,
}

/// A port mapping's protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Protocol {
    /// Also when the mapping names none.
    #[default]
    Tcp,
    /// UDP.
    Udp,
}

/// One of a container's `portMappings`, with the host port that it got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortMapping {
    /// The mapping's name, which Service Connect calls `portName`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The port inside the container; the first of a range.
    #[serde(rename = "container")]
    pub container_port: Port,
    /// The last port of a `containerPortRange`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range_end: Option<Port>,
    /// The port on the task's address that reaches `container_port`; none while nothing binds it.
    #[serde(default, rename = "host", skip_serializing_if = "Option::is_none")]
    pub host_port: Option<Port>,
    /// TCP or UDP.
    pub protocol: Protocol,
}

/// The port that a port label resolves to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResolvedPort<'a> {
    /// The port to dial on the task's address.
    pub dial: Port,
    /// The port inside the container.
    pub container_port: Port,
    /// The name of its mapping.
    pub name: Option<&'a str>,
}

/// Why a port label cannot be resolved. It prints as the rest of a sentence that starts with the
/// label.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum PortError {
    #[error("is {0:?}, which is not a port: use 1 to 65535, or the name of a port mapping")]
    Invalid(String),
    #[error("names the port {name:?}, but {}", known_names(.known))]
    UnknownName { name: String, known: Vec<String> },
    #[error(
        "names the port {port}, which no {protocol} mapping of the container binds: in bridge \
         mode, add it to portMappings"
    )]
    Unbound { port: Port, protocol: Protocol },
}

impl PortError {
    /// The same error, with the label's value as `quote` gives it.
    #[must_use]
    pub fn quoting(self, quote: impl Fn(&str) -> String) -> Self {
        match self {
            Self::Invalid(value) => Self::Invalid(quote(&value)),
            Self::UnknownName { name, known } => Self::UnknownName { name: quote(&name), known },
            Self::Unbound { .. } => self,
        }
    }

    /// The reason code to report.
    pub fn reason(&self) -> Reason {
        match self {
            Self::Invalid(_) => Reason::InvalidLabel,
            Self::UnknownName { .. } => Reason::UnknownPortName,
            Self::Unbound { .. } => Reason::PortNotBound,
        }
    }
}

fn known_names(names: &[String]) -> String {
    match names {
        [] => "none of its port mappings has a name: name one, or use a number".to_owned(),
        [only] => format!("its only named port is {only:?}"),
        [rest @ .., last] => {
            let rest: Vec<_> = rest.iter().map(|name| format!("{name:?}")).collect();
            format!("its ports are {} and {last:?}", rest.join(", "))
        }
    }
}

impl PortMapping {
    /// The port `offset` places into this mapping, if it is bound and reaches that far.
    pub(crate) fn at(&self, offset: u16) -> Option<ResolvedPort<'_>> {
        let container_port = self.container_port.checked_add(offset)?;
        let dial = self.host_port?.checked_add(offset)?;
        (container_port <= self.range_end.unwrap_or(self.container_port)).then_some(ResolvedPort {
            dial,
            container_port,
            name: self.name.as_deref(),
        })
    }

    /// The mapping's first port, if it is bound.
    pub fn resolved(&self) -> Option<ResolvedPort<'_>> {
        self.at(0)
    }
}
