//! Where each router of the document leads, for `/status`, the page and the command.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;

use super::assemble::UNAVAILABLE;
use super::document::{Configuration, Route};
use super::exposed::Readiness;
use super::groups::Claims;
use super::routers::Router;
use crate::secrets::mask;
use crate::traefik::labels::Section;

/// One route for each of the `routers` in `document`.
pub(super) fn list(claims: &Claims, routers: &[Router], document: &Configuration) -> Vec<Route> {
    // By the service's group. Any number of routers may lead to one.
    let mut all_servers = HashMap::<usize, Arc<[String]>>::default();
    let mut servers_of = |service: usize| {
        let list =
            || claims.servers_of(&claims.groups[service]).keys().map(|it| mask(it)).collect();
        all_servers.entry(service).or_insert_with(list).clone()
    };

    let mut routes = Vec::new();
    for router in routers {
        let Router { group, served, is_open, .. } = *router;
        let (object, revision) = (served.object, served.revision);
        let ours = claims.references(served).find(|(it, _)| it.kind.section == Section::Services);
        let ours = ours.and_then(|(_, service)| service).filter(|_| is_open);
        let service = match ours {
            Some(service) => &claims.groups[service].name,
            None if is_open => object.text("service"),
            None => UNAVAILABLE,
        };
        let is_balancer = |it: &usize| claims.served(&claims.groups[*it]).object.is_load_balancer();
        let servers = ours.filter(is_balancer).map(&mut servers_of);
        routes.push(Route {
            protocol: object.kind.protocol,
            router: group.name.clone(),
            rule: mask(object.text("rule")),
            entry_points: object.entry_points().map(str::to_owned).collect(),
            service: service.to_owned(),
            fails_closed: !is_open || servers.as_ref().is_some_and(|it| it.is_empty()),
            servers: servers.unwrap_or_default(),
            lacks_ready_task: revision.readiness < Readiness::Ready && !revision.is_cut,
            has_tls: object.has_tls(),
            hosts: object.rule.named_hosts.clone(),
            checksum: document.checksum(object.kind, &group.name).unwrap_or_default(),
            rank: (object.priority(), Reverse(router.demotion)),
            cluster: claims.trust.home.name_of(&revision.owner.cluster).to_owned(),
            group: revision.owner.group.clone(),
        });
    }
    routes
}
