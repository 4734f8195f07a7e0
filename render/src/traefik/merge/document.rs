//! The dynamic configuration.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use model::{Home, Owner};
use serde::Serialize;
use serde_json::Value;
use serde_json::ser::Serializer;
use serde_json::value::RawValue;

use crate::traefik::labels::Kind;
use crate::traefik::syntax::{Protocol, YamlSafe};

/// What Traefik's HTTP provider gets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Configuration {
    /// By protocol, section and name. Inner maps are created on demand, because Traefik rejects
    /// empty ones.
    objects: BTreeMap<&'static str, BTreeMap<&'static str, BTreeMap<String, Json>>>,
    pub(crate) routes: Vec<Route>,
    /// The load balancers' names for each deployment that has a weight, by owner and deployment id.
    balancers: BTreeMap<(Owner, String), Vec<String>>,
}

/// An object as the document has it.
#[derive(Clone, Debug, Serialize)]
struct Json(Box<RawValue>);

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
    /// Its entry points. An empty list means Traefik's default ones.
    pub entry_points: Vec<String>,
    /// Its service's name in the document, or that of another provider's service.
    pub service: String,
    /// The URLs or addresses of the service's servers, if the service is ours.
    pub servers: Arc<[String]>,
    /// The name of its owner's cluster, or its ARN if it is a source's.
    pub cluster: String,
    /// Its owner's task group, such as `service:api`.
    pub group: String,
    /// Whether it answers 503, or for TCP closes the connection.
    pub fails_closed: bool,
    /// Whether no task has its container ready, which is one reason to fail closed.
    #[serde(skip)]
    pub lacks_ready_task: bool,
    /// Whether it is for requests over TLS.
    #[serde(skip)]
    pub has_tls: bool,
    /// The hosts that its rule names exactly.
    #[serde(skip)]
    pub hosts: Vec<String>,
    /// Changes when the router does. Its servers are no part of it.
    #[serde(skip)]
    pub checksum: u32,
    /// Of the routers that match a request, the one with the highest rank gets it.
    #[serde(skip)]
    pub(crate) rank: (i64, Reverse<u8>),
}

impl Route {
    /// Whether it comes from the labels of `owner`.
    pub fn belongs_to(&self, owner: &Owner, home: &Home) -> bool {
        self.cluster == home.name_of(&owner.cluster) && self.group == owner.group
    }
}

impl Configuration {
    pub(crate) fn insert(&mut self, kind: Kind, name: &str, object: &Value) {
        let mut bytes = Vec::with_capacity(256);
        write(&mut bytes, object).expect(IN_MEMORY);
        let json = Json(serde_json::from_slice(&bytes).expect("it was just written as JSON"));
        let sections = self.objects.entry(kind.protocol.into()).or_default();
        sections.entry(kind.section.into()).or_default().insert(name.to_owned(), json);
    }

    pub(crate) fn checksum(&self, kind: Kind, name: &str) -> Option<u32> {
        let sections = self.objects.get::<str>(kind.protocol.into())?;
        let json = sections.get::<str>(kind.section.into())?.get(name)?;
        Some(crc32fast::hash(json.0.get().as_bytes()))
    }

    pub(crate) fn add_balancer(&mut self, (owner, deployment): (&Owner, &str), name: &str) {
        let key = (owner.clone(), deployment.to_owned());
        self.balancers.entry(key).or_default().push(name.to_owned());
    }

    pub(crate) fn balancers_of(&self, owner: &Owner, deployment: Option<&str>) -> Vec<String> {
        let key = (owner.clone(), deployment.unwrap_or_default().to_owned());
        self.balancers.get(&key).cloned().unwrap_or_default()
    }

    /// Writes the document. Equal records give equal bytes, which is how Traefik sees that nothing
    /// has changed.
    pub fn write(&self, to: impl io::Write) -> io::Result<()> {
        write(to, &self.objects)
    }

    /// The document.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes).expect(IN_MEMORY);
        bytes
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

const IN_MEMORY: &str = "maps with string keys serialise into memory";

fn write(to: impl io::Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut Serializer::with_formatter(to, YamlSafe))?)
}
