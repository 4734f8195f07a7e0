//! Writes a service whose deployments have different weights as a Traefik weighted service, over
//! one load balancer for each deployment. Weights on servers would be simpler, but Traefik 2, TCP
//! and UDP do not support them.

use std::collections::{BTreeMap, BTreeSet};

use model::{Owner, Traffic};
use serde_json::{Map, Value, json};
use sha1::{Digest, Sha1};

use super::claim::Candidate;
use crate::traefik::syntax::normalize;

/// A server as the document has it, and its revision's version of the service.
pub(super) type Server<'a> = (Value, &'a Candidate<'a>);

/// One service of the document.
pub(super) struct Service<'a> {
    pub name: String,
    pub fields: Value,
    /// The deployments with a weight whose tasks are its servers, each by its owner and id.
    pub deployments: BTreeSet<(&'a Owner, &'a str)>,
}

/// One deployment's load balancer.
struct Part<'a> {
    deployments: BTreeSet<(&'a Owner, &'a str)>,
    weight: usize,
    servers: Vec<Value>,
    /// The deployment's own check. Another revision's path or port would mark its servers down.
    health_check: Option<&'a Value>,
}

/// The services to write for the service `name`: either one load balancer, or a weighted service
/// and its load balancers.
pub(super) fn services<'a>(
    name: &str,
    mut fields: Map<String, Value>,
    servers: Vec<Server<'a>>,
) -> Vec<Service<'a>> {
    let parts = parts(name, &servers);
    let mut balancer = fields.remove("loadBalancer").unwrap_or_default();
    if parts.is_empty() {
        let deployments = deployments_of(&servers);
        balancer["servers"] = servers.into_iter().map(|(server, _)| server).collect();
        fields.insert("loadBalancer".to_owned(), balancer);
        return vec![Service { name: name.to_owned(), fields: fields.into(), deployments }];
    }

    let divisor = parts.values().fold(0, |divisor, it| gcd(divisor, it.weight));
    let weights =
        parts.iter().map(|(name, it)| json!({ "name": name, "weight": it.weight / divisor }));
    let mut weighted = json!({ "services": Value::from_iter(weights) });
    if let Some(Value::Object(cookie)) = balancer.pointer_mut("/sticky/cookie") {
        weighted["sticky"] = json!({ "cookie": cookie_for_the_deployment(name, cookie) });
    }
    if parts.values().all(|it| it.health_check.is_some()) {
        // With this, a deployment whose servers are all down passes its traffic to the others.
        weighted["healthCheck"] = json!({});
    }
    fields.insert("weighted".to_owned(), weighted);
    let balancers = parts.into_iter().map(|(name, part)| {
        let mut own = balancer.as_object().cloned().unwrap_or_default();
        own.remove("healthCheck");
        if let Some(health_check) = part.health_check {
            own.insert("healthCheck".to_owned(), health_check.clone());
        }
        own.insert("servers".to_owned(), part.servers.into());
        Service { name, fields: json!({ "loadBalancer": own }), deployments: part.deployments }
    });
    let whole = Service { name: name.to_owned(), fields: fields.into(), deployments: [].into() };
    balancers.chain([whole]).collect()
}

fn deployments_of<'s, 'a: 's>(
    servers: impl IntoIterator<Item = &'s Server<'a>>,
) -> BTreeSet<(&'a Owner, &'a str)> {
    let revisions = servers.into_iter().map(|(_, candidate)| candidate.revision);
    let weighted = revisions.filter(|revision| revision.weight.is_some());
    weighted.filter_map(|it| Some((it.owner, it.replicas.deployment()?))).collect()
}

/// One part for each deployment, by the name of its load balancer. Empty if no weights are needed.
/// When several owners merge, they split the traffic by their numbers of servers.
fn parts<'a>(name: &str, servers: &[Server<'a>]) -> BTreeMap<String, Part<'a>> {
    if servers.iter().all(|(_, it)| it.revision.weight.is_none()) {
        return BTreeMap::new();
    }
    let mut owners = BTreeMap::<&Owner, BTreeMap<_, Vec<_>>>::new();
    for server in servers {
        let revision = server.1.revision;
        let deployment = revision.weight.zip(revision.replicas.deployment());
        owners.entry(revision.owner).or_default().entry(deployment).or_default().push(server);
    }
    if owners.values().all(|deployments| deployments.len() == 1) {
        return BTreeMap::new();
    }
    let mut parts = BTreeMap::new();
    let whole = usize::from(Traffic::WHOLE);
    for (owner, deployments) in &owners {
        let weight_of = |it: &Option<(u16, _)>| it.map_or(whole, |(weight, _)| weight.into());
        let count = deployments.values().flatten().count();
        let total: usize = deployments.keys().map(weight_of).sum();
        for (deployment, servers) in deployments {
            // The dot keeps the name apart from all names in labels. The name must also be stable,
            // because sticky cookies store it.
            let id = deployment.map_or("all", |(_, id)| id);
            let readable: String = normalize(id).chars().take(64).collect();
            let checksum =
                crc32fast::hash(format!("{} {} {id}", owner.cluster, owner.group).as_bytes());
            let weight = (count * whole * weight_of(deployment) / total).max(1);
            let balancer = servers[0].1.object.fields.get("loadBalancer");
            let health_check = balancer.map(|it| &it["healthCheck"]).filter(|it| it.is_object());
            let deployments = deployments_of(servers.iter().copied());
            let servers = servers.iter().map(|(server, _)| server.clone()).collect();
            let part = Part { deployments, weight, servers, health_check };
            parts.insert(format!("{name}.{readable}-{checksum:08x}"), part);
        }
    }
    parts
}

/// Returns the sticky cookie for the weighted service, since Traefik needs one cookie for each
/// level. The load balancers' `cookie` gets the name that it has outside a deployment, so that a
/// client keeps its server before, during and after one.
fn cookie_for_the_deployment(service: &str, cookie: &mut Map<String, Value>) -> Value {
    let name = cookie.get("name").and_then(Value::as_str).filter(|it| !it.is_empty());
    let name = name.map_or_else(|| default_cookie_name(service), str::to_owned);
    let mut outer = cookie.clone();
    outer.insert("name".to_owned(), format!("{name}_deployment").into());
    cookie.insert("name".to_owned(), name.into());
    outer.into()
}

/// The name that Traefik gives a service's cookie.
fn default_cookie_name(service: &str) -> String {
    let digest = Sha1::digest(format!("_TRAEFIK_BACKEND_{service}@http"));
    format!("_{digest:x}")[..6].to_owned()
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
