//! Traefik's objects by name, from `/api/rawdata` or from our document.

use std::collections::BTreeMap;
use std::fmt;

use reqwest::Url;
use serde_json::Value;

const PROTOCOLS: [&str; 3] = ["http", "tcp", "udp"];
const SECTIONS: [&str; 3] = ["routers", "services", "middlewares"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub protocol: &'static str,
    pub section: &'static str,
    /// It ends in `@provider` only if the object is not from labels.
    pub name: String,
}

pub struct Table(pub BTreeMap<Name, Value>);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.protocol, self.section.trim_end_matches('s'), self.name)
    }
}

impl Name {
    /// The object in `section` that this object refers to as `name`.
    pub fn reference(&self, section: &'static str, name: &str) -> Self {
        let name = name.strip_suffix("@ecs").unwrap_or(name).to_owned();
        Self { protocol: self.protocol, section, name }
    }

    pub fn service_of(&self, router: &Value) -> Self {
        self.reference("services", router["service"].as_str().unwrap_or_default())
    }

    pub fn is_from_labels(&self) -> bool {
        !self.name.contains('@')
    }

    /// The name as the labels have it, without the suffix that we add after a name conflict.
    pub fn as_labelled(&self) -> &str {
        self.name.split('.').next().filter(|_| self.is_from_labels()).unwrap_or(&self.name)
    }
}

impl Table {
    pub fn of_rawdata(rawdata: &Value) -> Self {
        Self::of(|protocol, section| match protocol {
            "http" => &rawdata[section],
            _ => &rawdata[format!("{protocol}{}{}", section[..1].to_uppercase(), &section[1..])],
        })
    }

    pub fn of_document(document: &Value) -> Self {
        Self::of(|protocol, section| &document[protocol][section])
    }

    fn of<'a>(objects: impl Fn(&str, &str) -> &'a Value) -> Self {
        let mut table = BTreeMap::new();
        for (protocol, section) in
            PROTOCOLS.into_iter().flat_map(|it| SECTIONS.map(|section| (it, section)))
        {
            let kind = Name { protocol, section, name: String::new() };
            let all = objects(protocol, section).as_object().into_iter().flatten();
            let all = all.filter(|(_, object)| object.is_object());
            table.extend(all.map(|(name, object)| (kind.reference(section, name), object.clone())));
        }
        Self(table)
    }

    /// The routers from labels.
    pub fn routers(&self) -> impl Iterator<Item = (&Name, &Value)> {
        self.0.iter().filter(|(name, _)| name.section == "routers" && name.is_from_labels())
    }

    /// The load balancers of a service: its own, or those that it is weighted over.
    pub fn balancers(&self, service: &Name) -> Vec<&Value> {
        let Some(object) = self.0.get(service) else { return Vec::new() };
        let parts = items(&object["weighted"]["services"]).filter_map(|it| it["name"].as_str());
        let parts = parts.filter_map(|it| self.0.get(&service.reference("services", it)));
        parts.chain([object]).filter_map(|it| it.get("loadBalancer")).collect()
    }

    pub fn servers(&self, service: &Name) -> Vec<&str> {
        let servers = self.balancers(service).into_iter().flat_map(|it| items(&it["servers"]));
        let servers = servers.filter_map(|it| it["url"].as_str().or(it["address"].as_str()));
        // Skip invalid URLs. The ECS provider puts a port's name in the place of its number, and
        // such a server never works.
        servers.filter(|it| !it.contains("://") || Url::parse(it).is_ok()).collect()
    }

    /// Each `@ecs` in an object of another provider: the object, and what it names.
    pub fn foreign_references(&self) -> Vec<(&Name, Name)> {
        const PLACES: [(&str, &str); 10] = [
            ("/middlewares", "middlewares"),
            ("/chain/middlewares", "middlewares"),
            ("/parentRefs", "routers"),
            ("/service", "services"),
            ("/errors/service", "services"),
            ("/weighted/services", "services"),
            ("/highestRandomWeight/services", "services"),
            ("/mirroring/service", "services"),
            ("/mirroring/mirrors", "services"),
            ("/failover", "services"),
        ];
        let mut found = Vec::new();
        for (name, object) in self.0.iter().filter(|(name, _)| !name.is_from_labels()) {
            for (pointer, section) in PLACES {
                let targets = object.pointer(pointer).into_iter().flat_map(texts);
                let targets = targets.filter(|it| it.ends_with("@ecs"));
                found.extend(targets.map(|it| (name, name.reference(section, it))));
            }
        }
        found
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// All the text in `value`, in order.
pub fn texts(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
        _ => value.as_str().into_iter().collect(),
    }
}
