//! The dynamic configuration.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use serde_json::ser::Serializer;
use serde_json::value::RawValue;

use crate::traefik::labels::Kind;
use crate::traefik::syntax::{Protocol, YamlSafe};

/// What Traefik's HTTP provider gets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Configuration {
    /// By protocol, section and name. A map is made for its first entry: Traefik rejects an empty one.
    objects: BTreeMap<&'static str, BTreeMap<&'static str, BTreeMap<String, Json>>>,
    pub(crate) routes: Vec<Route>,
}

/// An object as the document has it.
#[derive(Clone, Debug)]
pub(crate) struct Json(Arc<RawValue>);

impl From<Value> for Json {
    fn from(object: Value) -> Self {
        let raw: Box<RawValue> = serde_json::from_slice(&to_bytes(&object)).expect("it is JSON");
        Self(raw.into())
    }
}

impl Serialize for Json {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl Eq for Json {}

/// One router from labels, and where it leads. It is for reports, so its secrets are masked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Route {
    /// HTTP, TCP or UDP.
    pub protocol: Protocol,
    /// The router's name in the document.
    pub router: String,
    /// Its rule. A UDP router has none.
    pub rule: String,
    /// Its entry points. None stands for Traefik's default ones.
    pub entry_points: Vec<String>,
    /// Its service's name in the document, or that of another provider's service.
    pub service: String,
    /// The URLs or addresses of the service's servers, if the service is ours.
    pub servers: Vec<String>,
    /// The name of its owner's cluster, or its ARN if it is a source's.
    pub cluster: String,
    /// Its owner's task group, such as `service:api`.
    pub group: String,
    /// Whether it answers 503, or for TCP closes the connection.
    pub fails_closed: bool,
    /// Whether that is because its container is ready in no task.
    #[serde(skip)]
    pub lacks_ready_task: bool,
    /// Whether it is for requests over TLS.
    #[serde(skip)]
    pub has_tls: bool,
    /// Of the routers that match a request, the one with the highest gets it.
    #[serde(skip)]
    pub(crate) rank: (i64, Reverse<u8>),
}

impl Configuration {
    pub(crate) fn insert(&mut self, kind: Kind, name: &str, object: impl Into<Json>) {
        let sections = self.objects.entry(kind.protocol.into()).or_default();
        sections.entry(kind.section.into()).or_default().insert(name.to_owned(), object.into());
    }

    /// The document. Equal records give equal bytes, which is how Traefik sees that nothing changed.
    pub fn to_bytes(&self) -> Vec<u8> {
        to_bytes(&self.objects)
    }

    /// The routers, by protocol and name.
    pub fn routes(&self) -> Vec<Route> {
        self.routes.clone()
    }

    /// How many routes there are, with those that fail closed.
    pub fn router_count(&self) -> usize {
        self.routes.len()
    }
}

fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    value
        .serialize(&mut Serializer::with_formatter(&mut bytes, YamlSafe))
        .expect("maps with string keys serialise into memory");
    bytes
}
