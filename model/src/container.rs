//! One container of a task, and the one resolver of its port labels.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::allow_list::strip_prefix;
use crate::ports::{NetworkMode, Port, PortError, PortMapping, Protocol, ResolvedPort};

/// Docker labels or task tags, exactly as written.
pub type Labels = BTreeMap<String, String>;

/// Whether `traefik.enable` is one of the values that Go reads as false.
pub(crate) fn opts_out_of_traefik(labels: &Labels) -> bool {
    let enable = labels.get("traefik.enable").map_or("", String::as_str);
    ["0", "f", "F", "false", "False", "FALSE"].contains(&enable)
}

/// One labelled container of a task.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Container {
    /// Its name in the task definition.
    pub name: String,
    /// Whether ECS reports it as RUNNING.
    pub running: bool,
    /// Whether it, or another container of its task that is essential, has a health check.
    pub has_health_check: bool,
    /// The worst result of those checks.
    pub health: Health,
    /// Its port mappings, in the order of their definition.
    pub ports: Vec<PortMapping>,
    /// Its allow-listed labels. A reader keeps one copy for all the tasks of a revision.
    pub labels: Arc<Labels>,
}

/// ECS's `healthStatus`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Health {
    /// There is no check, or it has not reported yet.
    #[default]
    Unknown,
    /// The check passes.
    Healthy,
    /// The check fails.
    Unhealthy,
}

impl Health {
    /// From the name that ECS or Cloud Map gives it.
    pub fn named(status: Option<&str>) -> Self {
        match status {
            Some("HEALTHY") => Self::Healthy,
            Some("UNHEALTHY") => Self::Unhealthy,
            _ => Self::Unknown,
        }
    }
}

impl Container {
    /// Whether it has a label of Traefik's, and does not opt out.
    pub fn is_for_traefik(&self) -> bool {
        let has_label = self.labels.keys().any(|key| strip_prefix(key, "traefik.").is_some());
        has_label && !opts_out_of_traefik(&self.labels)
    }

    /// The container's mappings of one protocol.
    pub fn mappings(&self, protocol: Protocol) -> impl Iterator<Item = &PortMapping> {
        self.ports.iter().filter(move |mapping| mapping.protocol == protocol)
    }

    /// Resolves a port label: a number, or the name of one of this container's mappings.
    pub fn resolve_port(
        &self,
        mode: NetworkMode,
        label: &str,
        protocol: Protocol,
    ) -> Result<ResolvedPort<'_>, PortError> {
        let text = label.trim();
        if let Ok(port) = text.parse::<Port>() {
            return self.resolve_number(mode, port, protocol);
        }
        let named = self.mappings(protocol).find(|it| it.name.as_deref() == Some(text));
        match named {
            Some(mapping) => mapping
                .resolved()
                .ok_or(PortError::Unbound { port: mapping.container_port, protocol }),
            None if !text.contains(char::is_alphabetic) => {
                Err(PortError::Invalid(label.to_owned()))
            }
            None => Err(PortError::UnknownName {
                name: text.to_owned(),
                known: self.mappings(protocol).filter_map(|it| it.name.clone()).collect(),
            }),
        }
    }

    fn resolve_number(
        &self,
        mode: NetworkMode,
        port: Port,
        protocol: Protocol,
    ) -> Result<ResolvedPort<'_>, PortError> {
        let find = |first: fn(&PortMapping) -> Option<Port>| {
            self.mappings(protocol)
                .find_map(|it| it.at(port.get().checked_sub(first(it)?.get())?))
        };
        let mapped = find(|mapping| Some(mapping.container_port));
        if mode != NetworkMode::Bridge {
            // Outside bridge mode a container is reachable on any port, mapped or not.
            return Ok(mapped.unwrap_or(ResolvedPort {
                dial: port,
                container_port: port,
                name: None,
            }));
        }
        // A container port that is declared but unbound must not fall through to another
        // mapping that happens to have it as its host port.
        let declared = self.mappings(protocol).any(|it| it.container_port == port);
        mapped
            .or_else(|| if declared { None } else { find(|mapping| mapping.host_port) })
            .ok_or(PortError::Unbound { port, protocol })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapping(name: Option<&str>, container: u16, host: u16, protocol: Protocol) -> PortMapping {
        PortMapping {
            name: name.map(str::to_owned),
            container_port: Port::new(container).unwrap(),
            range_end: None,
            host_port: Port::new(host),
            protocol,
        }
    }

    fn dial(label: &str, protocol: Protocol) -> Result<u16, String> {
        let ports = vec![
            mapping(Some("http"), 80, 32134, Protocol::Tcp),
            mapping(Some("admin"), 81, 80, Protocol::Tcp),
            mapping(None, 53, 32001, Protocol::Tcp),
            mapping(None, 53, 32002, Protocol::Udp),
            mapping(None, 32001, 0, Protocol::Tcp),
            PortMapping { range_end: Port::new(7009), ..mapping(None, 7000, 40000, Protocol::Tcp) },
        ];
        Container { ports, ..Container::default() }
            .resolve_port(NetworkMode::Bridge, label, protocol)
            .map(|port| port.dial.get())
            .map_err(|error| error.to_string())
    }

    #[test]
    fn a_number_is_a_container_port_before_it_is_a_host_port() {
        assert_eq!(dial("80", Protocol::Tcp), Ok(32134));
        assert_eq!(dial("32134", Protocol::Tcp), Ok(32134));
    }

    #[test]
    fn each_protocol_has_its_own_binding() {
        assert_eq!(dial("53", Protocol::Tcp), Ok(32001));
        assert_eq!(dial("53", Protocol::Udp), Ok(32002));
    }

    #[test]
    fn a_range_maps_by_offset() {
        assert_eq!(dial("7009", Protocol::Tcp), Ok(40009));
        assert!(dial("7010", Protocol::Tcp).is_err());
    }

    #[test]
    fn an_unbound_port_never_reaches_another_mapping() {
        assert!(dial("32001", Protocol::Tcp).unwrap_err().contains("no TCP mapping"));
    }

    #[test]
    fn an_unknown_name_lists_the_names_that_exist() {
        assert_eq!(
            dial("admn", Protocol::Tcp).unwrap_err(),
            r#"names the port "admn", but its ports are "http" and "admin""#
        );
    }

    #[test]
    fn numbers_that_are_no_port_are_refused() {
        for label in ["0", "65536", "-1", "", "80.5", "80,81"] {
            assert!(dial(label, Protocol::Tcp).unwrap_err().contains("not a port"), "{label}");
        }
    }
}
