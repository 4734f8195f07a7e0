//! How a service reaches one task.

use std::net::SocketAddr;

use http::uri::Authority;
use model::{
    Container, Labels, NetworkMode, Port, PortError, PortMapping, Problem, Protocol as Transport,
    Reason, ResolvedPort, TaskRecord,
};
use serde_json::{Map, Value};

use super::error::LabelError;
use super::object::{Object, lacks_provider};
use crate::secrets::mask;
use crate::traefik::syntax::Protocol;

/// A service's `loadbalancer.server.*` labels.
#[derive(Clone, Debug)]
pub(crate) struct Server {
    port: String,
    scheme: String,
    url: String,
    /// The fields that go into the document as they are, such as `weight`.
    pub fields: Map<String, Value>,
}

impl Server {
    /// Takes the server out of `service`, which keeps what all its servers share.
    pub fn take(service: &mut Object, labels: &Labels) -> Result<Self, LabelError> {
        let balancer = service.fields.get_mut("loadBalancer").and_then(Value::as_object_mut);
        let fields = balancer.map(|balancer| match balancer.remove("server") {
            Some(Value::Object(fields)) => fields,
            _ => Map::new(),
        });
        let refuse = |field, rest: &str| {
            Err(LabelError::new(&service.label(labels, field), Reason::InvalidLabel, rest))
        };
        let Some(mut fields) = fields else {
            let rest =
                "belongs to a service with no load balancer: set its loadbalancer.server.port";
            return refuse("", rest);
        };
        let mut take = |name| match fields.remove(name) {
            Some(Value::String(text)) => text,
            _ => String::new(),
        };
        let server = Self { port: take("port"), scheme: take("scheme"), url: take("url"), fields };
        let has_parts = !server.port.is_empty() || !server.scheme.is_empty();
        if has_parts && !server.url.is_empty() {
            let rest = "cannot be used with server.port or server.scheme: set one or the other";
            refuse("loadBalancer.server.url", rest)
        } else if !server.scheme.is_empty() && !is_scheme(&server.scheme) {
            let rest = format!(
                "is {:?}, which is not a scheme: use http, https or h2c",
                mask(&server.scheme)
            );
            refuse("loadBalancer.server.scheme", &rest)
        } else if !server.url.is_empty() && !is_url(&server.url) {
            refuse("loadBalancer.server.url", "must be a URL, such as http://example.com:8080")
        } else {
            check_balancer(service, labels).map(|()| server)
        }
    }

    /// The URL of an HTTP server, or the address of another.
    pub fn address(
        &self,
        service: &Object,
        record: &TaskRecord,
        container: &Container,
    ) -> Result<String, Unreachable> {
        let Some(socket) = self.socket(service, record, container)? else {
            return Ok(self.url.clone());
        };
        Ok(match (service.kind.protocol, self.scheme.as_str()) {
            (Protocol::Http, "") => format!("http://{socket}"),
            (Protocol::Http, scheme) => format!("{scheme}://{socket}"),
            _ => socket.to_string(),
        })
    }

    /// Whether its labels give one URL for all tasks.
    pub fn has_fixed_url(&self) -> bool {
        !self.url.is_empty()
    }

    /// The address and port at which to reach the task. `None` if the server has a fixed URL.
    pub fn socket(
        &self,
        service: &Object,
        record: &TaskRecord,
        container: &Container,
    ) -> Result<Option<SocketAddr>, Unreachable> {
        if self.has_fixed_url() {
            return Ok(None);
        }
        let socket = record.socket(self.port(service, record, container)?.dial);
        socket.map(Some).ok_or(Unreachable::NoAddress(record.address_advice()))
    }

    /// Whether Traefik would speak in the clear to a port where Service Connect answers with TLS.
    pub fn misses_tls(&self, service: &Object, record: &TaskRecord, container: &Container) -> bool {
        let has_tls = |port: ResolvedPort| {
            record.publication(container, port.container_port).is_some_and(|it| it.tls)
        };
        record.registrations.iter().any(|it| it.tls)
            && service.kind.protocol == Protocol::Http
            && self.url.is_empty()
            && !self.scheme.eq_ignore_ascii_case("https")
            && self.port(service, record, container).is_ok_and(has_tls)
    }

    /// The container's port that it leads to. A server with a URL has none.
    pub fn container_port(
        &self,
        service: &Object,
        record: &TaskRecord,
        container: &Container,
    ) -> Option<Port> {
        let port = self.port(service, record, container).ok().filter(|_| self.url.is_empty());
        port.map(|it| it.container_port)
    }

    fn port<'a>(
        &self,
        service: &Object,
        record: &TaskRecord,
        container: &'a Container,
    ) -> Result<ResolvedPort<'a>, Unreachable> {
        let transport = transport(service);
        if !self.port.is_empty() {
            let resolved = container.resolve_port(record.network_mode, &self.port, transport);
            return resolved.map_err(|error| Unreachable::Port(error.quoting(mask)));
        }
        // Traefik takes the lowest host port. Outside bridge mode that works for either protocol.
        let is_usable = |it: &&PortMapping| {
            it.protocol == transport || record.network_mode != NetworkMode::Bridge
        };
        let bound = container.ports.iter().filter(is_usable).filter_map(|mapping| {
            mapping.resolved().map(|port| (mapping.protocol != transport, port))
        });
        let lowest = bound.min_by_key(|(is_other, port)| (*is_other, port.dial));
        lowest.map(|(_, port)| port).ok_or(Unreachable::NoPort)
    }

    /// Adapts the health check to bridge mode. A service has one health check port for all its
    /// servers, but each task has its own host ports. So a check on the server's own port loses its
    /// port, which makes Traefik check each server where it listens.
    pub fn adapt_health_check(
        &self,
        service: &mut Object,
        record: &TaskRecord,
        container: &Container,
    ) -> Result<(), Unreachable> {
        if record.network_mode != NetworkMode::Bridge || !self.url.is_empty() {
            return Ok(());
        }
        let served = self.port(service, record, container)?.container_port;
        let check = service.fields.get_mut("loadBalancer").and_then(|it| it.get_mut("healthCheck"));
        let Some(Value::Object(check)) = check else { return Ok(()) };
        let Some(port) = check.get("port").and_then(Value::as_i64) else { return Ok(()) };
        if port == i64::from(served.get()) {
            check.remove("port");
            if check.is_empty() {
                // Traefik rejects an empty check, and reads port 0 as none.
                check.insert("port".to_owned(), 0.into());
            }
            return Ok(());
        }
        match container.resolve_port(NetworkMode::Bridge, &port.to_string(), Transport::Tcp) {
            Ok(resolved) if i64::from(resolved.dial.get()) != port => {
                Err(Unreachable::HealthCheckPort(port))
            }
            _ => Ok(()),
        }
    }
}

/// Why Traefik cannot reach a task.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unreachable {
    /// Holds the advice on how to fix it.
    NoAddress(&'static str),
    NoPort,
    Port(PortError),
    HealthCheckPort(i64),
    ServiceConnectTls,
}

impl Unreachable {
    pub fn problem(&self, service: &Object, labels: &Labels) -> Problem {
        let (field, reason, rest) = match self {
            Self::NoAddress(fix) => {
                return Problem::new(Reason::NoAddress, format!("The task has no address: {fix}."));
            }
            Self::NoPort => {
                let rest = format!(
                    "is missing, and the container maps no {} port: add a port mapping, or \
                     outside bridge mode set the label",
                    transport(service)
                );
                ("server.port", Reason::NoPort, rest)
            }
            Self::Port(error) => ("server.port", error.reason(), error.to_string()),
            Self::ServiceConnectTls => {
                let rest = "leads to a port where Service Connect answers with TLS, so requests in \
                            the clear get 502: use a port that it does not publish, or set its \
                            ingressPortOverride";
                ("server.port", Reason::ServiceConnectTls, rest.to_owned())
            }
            Self::HealthCheckPort(port) => {
                let rest = format!(
                    "is {port}, a container port that has another number on the host: check the \
                     server's own port, or name a fixed host port"
                );
                ("healthCheck.port", Reason::HealthCheckPort, rest)
            }
        };
        Problem::about(&service.label(labels, &format!("loadBalancer.{field}")), reason, rest)
    }
}

/// Refuses the load balancer options that would make Traefik disable the service's routers.
fn check_balancer(service: &Object, labels: &Labels) -> Result<(), LabelError> {
    const STRATEGIES: [&str; 5] = ["", "wrr", "p2c", "hrw", "leasttime"];
    let balancer = &service.fields["loadBalancer"];
    let text = |field: &str| balancer[field].as_str().unwrap_or_default();
    let (field, reason, rest) = if let Some(rest) = lacks_provider(text("serversTransport")) {
        ("serversTransport", Reason::MissingReference, rest)
    } else if !STRATEGIES.contains(&text("strategy")) {
        let rest = format!("is {:?}: use wrr, p2c, hrw or leasttime", text("strategy"));
        ("strategy", Reason::InvalidLabel, rest)
    } else if balancer["proxyProtocol"]["version"].as_i64().is_some_and(|it| it != 1 && it != 2) {
        ("proxyProtocol.version", Reason::InvalidLabel, "must be 1 or 2".to_owned())
    } else {
        return Ok(());
    };
    Err(LabelError::new(&service.label(labels, &format!("loadBalancer.{field}")), reason, rest))
}

fn is_url(text: &str) -> bool {
    let Some((scheme, rest)) = text.split_once("://") else { return false };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let has_port = |it: &Authority| {
        it.port().is_some() || it.as_str().trim_end_matches(':').ends_with(it.host())
    };
    is_scheme(scheme) && authority.parse().is_ok_and(|it| has_port(&it))
}

fn transport(service: &Object) -> Transport {
    if service.kind.protocol == Protocol::Udp { Transport::Udp } else { Transport::Tcp }
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}
