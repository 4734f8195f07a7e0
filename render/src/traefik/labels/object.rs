//! A named router, service, middleware or TLS store, as one container declares it.

use std::fmt;

use model::{Labels, strip_prefix};
use serde_json::{Map, Value};

use super::schema::{Field, ROOT};
use crate::traefik::syntax::rule::Rule;
use crate::traefik::syntax::{Protocol, Type};

/// The fields that name a plugin or may name a file.
const ON_TRAEFIKS_HOST: [&str; 5] = ["plugin", "usersFile", "ca", "cert", "key"];
/// The fields that can name another provider's object.
const NAMING: [&str; 4] = ["middlewares", "service", "serversTransport", "options"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "camelCase")]
pub(crate) enum Section {
    Routers,
    Services,
    Middlewares,
    Stores,
}

/// A protocol and a section. Each kind has its own namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Kind {
    pub protocol: Protocol,
    pub section: Section,
}

#[derive(Clone, Debug)]
pub(crate) struct Object {
    pub kind: Kind,
    pub name: String,
    /// Its fields as a document holds them. A service has no servers yet.
    pub fields: Map<String, Value>,
    /// Its references to other objects from labels. References to other providers are not listed.
    pub references: Vec<Reference>,
    /// Whether a problem keeps it from being served.
    pub is_held_back: bool,
    /// What a router matches.
    pub rule: Rule,
    /// Whether a router's rule comes from `defaultRule`.
    pub has_default_rule: bool,
    /// Whether it names a plugin, a file or another provider's object, which Traefik may lack.
    pub has_external_dependency: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Reference {
    pub kind: Kind,
    pub name: String,
    /// The path to the field that holds it.
    pub field: String,
}

impl Kind {
    pub fn schema(self) -> &'static Field {
        let section = ROOT.get(self.protocol.into()).and_then(|it| it.get(self.section.into()));
        section.unwrap_or(&ROOT)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = <&str>::from(self.section).trim_end_matches('s');
        write!(f, "{} {noun}", self.protocol.to_string().to_uppercase())
    }
}

impl Object {
    pub fn new(kind: Kind, name: String, fields: Map<String, Value>) -> Self {
        Self {
            kind,
            name,
            fields,
            references: Vec::new(),
            is_held_back: false,
            rule: Rule::default(),
            has_default_rule: false,
            has_external_dependency: false,
        }
    }

    /// Fills in `references`. It also strips `@ecs` and `@http` from names: both mean an object
    /// from labels, which was `@ecs` under Traefik's ECS provider and is `@http` here.
    pub fn find_references(&mut self) {
        let (kind, references) = (self.kind, &mut self.references);
        references.clear();
        kind.schema().visit_references(&mut self.fields, &mut Vec::new(), &mut |ty, path, name| {
            if let Some((bare, "ecs" | "http")) = name.split_once('@').filter(|it| !it.0.is_empty())
            {
                *name = bare.to_owned();
            }
            let section =
                if ty == Type::Service { Section::Services } else { Section::Middlewares };
            if !name.contains('@') {
                let (kind, field) = (Kind { section, ..kind }, path.join("."));
                references.push(Reference { kind, name: name.clone(), field });
            }
        });
        self.has_external_dependency = has_external_dependency(&self.fields);
    }

    /// Its fields, with `names` in the place of its references.
    pub fn fields_naming(&self, mut names: impl Iterator<Item = String>) -> Map<String, Value> {
        let mut fields = self.fields.clone();
        self.kind.schema().visit_references(&mut fields, &mut Vec::new(), &mut |_, _, name| {
            if !name.contains('@') {
                *name = names.next().unwrap_or_default();
            }
        });
        fields
    }

    /// Its fields, without those that only repeat a default.
    pub fn without_defaults(&self) -> Value {
        self.kind.schema().without_defaults(&self.fields).into()
    }

    /// A text field; empty if it is not set, as in Traefik.
    pub fn text(&self, field: &str) -> &str {
        self.fields.get(field).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn is_http_router(&self) -> bool {
        self.kind == Kind { protocol: Protocol::Http, section: Section::Routers }
    }

    /// Whether a middleware controls access by itself, not counting chains. One whose type could
    /// not be read counts as a guard.
    pub fn is_guard(&self) -> bool {
        self.fields.is_empty() || model::GUARD_TYPES.iter().any(|ty| self.fields.contains_key(*ty))
    }

    /// The middlewares that a router or a chain names.
    pub fn middlewares(&self) -> impl Iterator<Item = &str> {
        let of_chain = || self.fields.get("chain")?.get("middlewares");
        let list = self.fields.get("middlewares").or_else(of_chain).and_then(Value::as_array);
        list.into_iter().flatten().filter_map(Value::as_str)
    }

    /// Whether a router terminates TLS or passes it through.
    pub fn has_tls(&self) -> bool {
        self.fields.get("tls").is_some_and(Value::is_object)
    }

    /// Whether a service has servers of its own.
    pub fn is_load_balancer(&self) -> bool {
        self.fields.get("loadBalancer").is_some_and(Value::is_object)
    }

    /// A router's priority. Traefik's default is the length of the rule.
    pub fn priority(&self) -> i64 {
        let set = self.fields.get("priority").and_then(Value::as_i64).filter(|it| *it != 0);
        set.unwrap_or_else(|| self.text("rule").len().try_into().unwrap_or(i64::MAX))
    }

    /// The four segments that its labels' keys start with.
    pub fn key(&self) -> String {
        let section: &str = self.kind.section.into();
        format!("traefik.{}.{section}.{}", self.kind.protocol, self.name)
    }

    /// A router's entry points. An empty list means Traefik's default ones.
    pub fn entry_points(&self) -> impl Iterator<Item = &str> {
        let list = self.fields.get("entryPoints").and_then(Value::as_array);
        list.into_iter().flatten().filter_map(Value::as_str)
    }

    /// The key of the label that sets `field`, as its author spelt it. If there is no such label,
    /// the key that it would have. An empty `field` gives the object's first label.
    pub fn label(&self, labels: &Labels, field: &str) -> String {
        let object = self.key();
        let wanted =
            if field.is_empty() { object } else { format!("{object}.{}", field.to_lowercase()) };
        let is_under = |rest: &str| rest.is_empty() || rest.starts_with('.');
        let written = labels.keys().find(|key| strip_prefix(key, &wanted).is_some_and(is_under));
        written.cloned().unwrap_or(wanted)
    }
}

fn has_external_dependency(fields: &Map<String, Value>) -> bool {
    let is_another_providers =
        |it: &Value| it.as_str().is_some_and(|it| it.contains('@') && !it.ends_with("@internal"));
    fields.iter().any(|(field, value)| match value {
        _ if ON_TRAEFIKS_HOST.contains(&field.as_str()) => true,
        Value::Object(inner) => has_external_dependency(inner),
        _ if !NAMING.contains(&field.as_str()) => false,
        Value::Array(names) => names.iter().any(is_another_providers),
        name => is_another_providers(name),
    })
}

/// Checks a reference to something that labels cannot define, such as a servers transport. Returns
/// the rest of an error message, unless `name` is empty or belongs to another provider.
pub(crate) fn lacks_provider(name: &str) -> Option<String> {
    let (bare, provider) = name.split_once('@').unwrap_or((name, "ecs"));
    (!name.is_empty() && ["ecs", "http"].contains(&provider)).then(|| {
        format!(
            "is {name:?}, which no label can define: define it in Traefik's file provider, and \
             write {}@file",
            bare.escape_debug()
        )
    })
}
