//! Where each router of the document leads, for `/status`, the page and the command.

use std::cmp::Reverse;

use super::assemble::UNAVAILABLE;
use super::document::Route;
use super::exposed::Readiness;
use super::groups::Claims;
use super::routers::Router;
use crate::secrets::mask;
use crate::traefik::labels::Section;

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
            rule: mask(object.text("rule")),
            entry_points: object.entry_points().map(str::to_owned).collect(),
            service: service.to_owned(),
            fails_closed: !is_open || servers.as_ref().is_some_and(|it| it.is_empty()),
            servers: servers.into_iter().flatten().map(|(it, _)| mask(it)).collect(),
            lacks_ready_task: served.revision.readiness < Readiness::Ready,
            has_tls: object.has_tls(),
            rank: (object.priority(), Reverse(router.demotion)),
            cluster: claims.trust.home.name_of(&record.cluster).to_owned(),
            group: record.group.clone(),
        }
    }
}
