//! A service whose servers have different shares, as a weighted service over one load balancer for
//! each deployment. Weights on servers would be simpler, but Traefik 2, TCP and UDP have none.

use std::collections::BTreeMap;

use model::{Owner, Traffic};
use serde_json::{Map, Value, json};
use sha1::{Digest, Sha1};

use super::claim::Candidate;
use crate::traefik::syntax::normalize;

/// A server as the document has it, and its revision's version of the service.
pub(super) type Server<'a> = (Value, &'a Candidate<'a>);

/// One deployment's load balancer.
struct Part<'a> {
    weight: usize,
    servers: Vec<Value>,
    /// Its own: another revision's path or port would find its servers down.
    health_check: Option<&'a Value>,
}

/// The services, by name, that stand for the service `name` with these `fields` and `servers`.
pub(super) fn services(
    name: &str,
    mut fields: Map<String, Value>,
    servers: Vec<Server>,
) -> Vec<(String, Value)> {
    let parts = parts(name, &servers);
    let mut balancer = fields.remove("loadBalancer").unwrap_or_default();
    if parts.is_empty() {
        balancer["servers"] = servers.into_iter().map(|(server, _)| server).collect();
        fields.insert("loadBalancer".to_owned(), balancer);
        return vec![(name.to_owned(), fields.into())];
    }

    let divisor = parts.values().fold(0, |divisor, it| gcd(divisor, it.weight));
    let weights =
        parts.iter().map(|(name, it)| json!({ "name": name, "weight": it.weight / divisor }));
    let mut weighted = json!({ "services": Value::from_iter(weights) });
    if let Some(Value::Object(cookie)) = balancer.pointer_mut("/sticky/cookie") {
        weighted["sticky"] = json!({ "cookie": cookie_for_the_deployment(name, cookie) });
    }
    if parts.values().all(|it| it.health_check.is_some()) {
        // A deployment whose servers are all down then passes its share on.
        weighted["healthCheck"] = json!({});
    }
    fields.insert("weighted".to_owned(), weighted);
    let balancers = parts.into_iter().map(|(name, part)| {
        let mut own = balancer.as_object().cloned().unwrap_or_default();
        own.remove("healthCheck");
        own.extend(part.health_check.map(|it| ("healthCheck".to_owned(), it.clone())));
        own.insert("servers".to_owned(), part.servers.into());
        (name, json!({ "loadBalancer": own }))
    });
    balancers.chain([(name.to_owned(), fields.into())]).collect()
}

/// The part of each deployment, by its service's name; none if equal servers will do.
/// Owners that merge keep the parts that their numbers of servers give them.
fn parts<'a>(name: &str, servers: &[Server<'a>]) -> BTreeMap<String, Part<'a>> {
    if servers.iter().all(|(_, it)| it.revision.share.is_none()) {
        return BTreeMap::new();
    }
    let mut owners = BTreeMap::<&Owner, BTreeMap<_, Vec<_>>>::new();
    for server in servers {
        let revision = server.1.revision;
        let deployment = revision.share.zip(revision.replicas.deployment());
        owners.entry(revision.owner).or_default().entry(deployment).or_default().push(server);
    }
    if owners.values().all(|deployments| deployments.len() == 1) {
        return BTreeMap::new();
    }
    let (mut parts, whole) = (BTreeMap::new(), usize::from(Traffic::WHOLE));
    for (owner, deployments) in &owners {
        let share = |it: &Option<(u16, _)>| it.map_or(whole, |(share, _)| share.into());
        let (count, total) =
            (deployments.values().flatten().count(), deployments.keys().map(share).sum::<usize>());
        for (deployment, servers) in deployments {
            // No label can hold a dot in a name. A sticky cookie holds this one, so it must last.
            let id = deployment.map_or("all", |(_, id)| id);
            let readable: String = normalize(id).chars().take(64).collect();
            let checksum =
                crc32fast::hash(format!("{} {} {id}", owner.cluster, owner.group).as_bytes());
            let weight = (count * whole * share(deployment) / total).max(1);
            let balancer = servers[0].1.object.fields.get("loadBalancer");
            let health_check = balancer.map(|it| &it["healthCheck"]).filter(|it| it.is_object());
            let servers = servers.iter().map(|(server, _)| server.clone()).collect();
            let part = Part { weight, servers, health_check };
            parts.insert(format!("{name}.{readable}-{checksum:08x}"), part);
        }
    }
    parts
}

/// Traefik needs a cookie for each level. That of the load balancers keeps the name that it has
/// without a deployment, so that a client keeps its server before, during and after one.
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
