//! Where each router of the document leads, for `/status`, the page and the command.

use serde::Serialize;

use super::assemble::{Router, UNAVAILABLE};
use super::groups::Claims;
use crate::traefik::labels::Section;
use crate::traefik::syntax::Protocol;

/// One router of the document, and where it leads.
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
}

impl Route {
    pub(super) fn of(claims: &Claims, router: &Router) -> Self {
        let Router { group, served, is_open, .. } = *router;
        let (object, record) = (served.object, served.revision.record());
        let ours = claims.references(served).find(|(it, _)| it.kind.section == Section::Services);
        let ours = ours.and_then(|(_, group)| Some(&claims.groups[group?])).filter(|_| is_open);
        let service = match ours {
            Some(service) => &service.name,
            None if is_open => object.text("service"),
            None => UNAVAILABLE,
        };
        let balancer = ours.filter(|it| claims.served(it).object.is_load_balancer());
        let servers = balancer.map(|it| claims.servers_of(it));
        Self {
            protocol: object.kind.protocol,
            router: group.name.clone(),
            rule: object.text("rule").to_owned(),
            entry_points: object.entry_points().map(str::to_owned).collect(),
            service: service.to_owned(),
            fails_closed: !is_open || servers.as_ref().is_some_and(|it| it.is_empty()),
            servers: servers.into_iter().flatten().map(|(it, _)| it.to_owned()).collect(),
            cluster: claims.trust.home.name_of(&record.cluster).to_owned(),
            group: record.group.clone(),
        }
    }
}
