//! Builds the document from the settled claims and the chosen routers.

use foldhash::HashSet;
use serde_json::{Map, Value, json};

use super::document::Configuration;
use super::groups::{Claims, Group};
use super::routers::Router;
use super::safeguards::{self, Safeguards};
use super::weighted;
use crate::traefik::labels::{Kind, Section};
use crate::traefik::options::Options;
use crate::traefik::syntax::Protocol;

/// The service of every closed router. It has no servers, so Traefik answers 503. The name cannot
/// clash, because a name from a label never has a dot.
pub(super) const UNAVAILABLE: &str = "cloudmap-sd.unavailable";

/// The fields of a router that decide which requests it gets.
const MATCHING: [&str; 5] = ["rule", "ruleSyntax", "entryPoints", "priority", "tls"];

/// The header with which a default router marks its requests.
const LOOP_HEADER: &str = "X-Cloudmap-Sd-Router";

struct Assembly<'a> {
    claims: &'a Claims<'a>,
    options: &'a Options,
    configuration: Configuration,
}

pub(crate) fn assemble<'a>(
    claims: &'a Claims<'a>,
    routers: &[Router<'a>],
    options: &'a Options,
) -> Configuration {
    let mut assembly = Assembly { claims, options, configuration: Configuration::default() };
    let usable = || claims.groups.iter().enumerate().filter(|(_, group)| group.is_usable);
    let references = usable().flat_map(|(_, group)| claims.references(claims.served(group)));
    let needed: HashSet<_> = references.filter_map(|(_, group)| group).collect();
    for (index, group) in usable() {
        let served = claims.served(group);
        let is_withheld = served.revision.definition.is_held_back || served.revision.is_cut;
        let is_wanted = needed.contains(&index) || !is_withheld;
        if is_wanted && served.object.kind.section != Section::Routers {
            assembly.add_object(group);
        }
    }
    let safeguards = if options.omits_safeguards {
        vec![Safeguards::default(); routers.len()]
    } else {
        safeguards::plan(routers, claims)
    };
    for (router, safeguards) in routers.iter().zip(safeguards) {
        assembly.add_router(router, safeguards);
    }
    assembly.configuration
}

impl<'a> Assembly<'a> {
    /// The group's fields, with its references under the names that they have in the document.
    fn fields(&self, group: &Group) -> Map<String, Value> {
        let served = self.claims.served(group);
        let targets = self.claims.references(served).filter_map(|(_, group)| group);
        served.object.fields_naming(targets.map(|it| self.claims.groups[it].name.clone()))
    }

    /// Adds the group's object as its labels have it, with its servers if it takes any.
    fn add_object(&mut self, group: &Group) {
        let object = self.claims.served(group).object;
        if object.is_load_balancer() {
            self.add_load_balancer(group, object.kind);
        } else if object.kind.section != Section::Stores || group.rival.is_none() {
            self.configuration.insert(object.kind, &group.name, &self.fields(group).into());
        }
    }

    /// Adds one service, or a weighted service if the servers belong to several deployments.
    fn add_load_balancer(&mut self, group: &Group, kind: Kind) {
        let key = if kind.protocol == Protocol::Http { "url" } else { "address" };
        let servers = self.claims.servers_of(group).into_iter();
        let listed = servers.map(|(address, (fields, candidate))| {
            let mut server = fields.clone();
            server.insert(key.to_owned(), address.into());
            (server.into(), candidate)
        });
        for service in weighted::services(&group.name, self.fields(group), listed.collect()) {
            self.configuration.insert(kind, &service.name, &service.fields);
            for deployment in service.deployments {
                self.configuration.add_balancer(deployment, &service.name);
            }
        }
    }

    fn add_router(&mut self, router: &Router<'a>, safeguards: Safeguards) {
        let (name, object) = (&router.group.name, router.served.object);
        if router.is_open && safeguards == Safeguards::default() {
            return self.add_object(router.group);
        }
        let mut fields =
            if router.is_open { self.fields(router.group) } else { object.fields.clone() };
        if let Some(priority) = safeguards.priority {
            fields.insert("priority".to_owned(), priority.into());
        }
        if !router.is_open {
            return self.add_closed(object.kind, name, fields);
        }

        let priority = safeguards.priority.unwrap_or_else(|| object.priority());
        if safeguards.has_fallback {
            let mut fallback = fields.clone();
            fallback.insert("priority".to_owned(), safeguards::below(priority).into());
            self.add_closed(object.kind, &format!("{name}.cloudmap-sd.fallback"), fallback);
        }
        if safeguards.stops_loops {
            self.stop_loops(router, priority, &mut fields);
        }
        self.configuration.insert(object.kind, name, &fields.into());
    }

    /// Makes the router with these `fields` mark its requests with a header, and adds a router
    /// above it that refuses marked requests. The router's own rule does not exclude marked
    /// requests, because a client could then send the header to bypass the router's guard.
    fn stop_loops(&mut self, router: &Router, priority: i64, fields: &mut Map<String, Value>) {
        let object = router.served.object;
        let name = format!("{}.cloudmap-sd.loop", router.group.name);
        let mark = format!("{:08x}", crc32fast::hash(name.as_bytes()));
        let is_v3 = self.options.uses_v3_syntax(object.text("ruleSyntax"));
        let matcher = if is_v3 { "Header" } else { "Headers" };
        let rule = format!("{matcher}(`{LOOP_HEADER}`, `{mark}`) && ({})", object.text("rule"));

        let mut refusing = fields.clone();
        refusing.insert("rule".to_owned(), rule.into());
        refusing.insert("priority".to_owned(), safeguards::above(priority).into());
        self.add_closed(object.kind, &name, refusing);

        let middleware = json!({ "headers": { "customRequestHeaders": { LOOP_HEADER: mark } } });
        let kind = Kind { section: Section::Middlewares, ..object.kind };
        self.configuration.insert(kind, &name, &middleware);
        if let Value::Array(names) = fields.entry("middlewares").or_insert_with(|| json!([])) {
            names.push(name.into());
        }
    }

    /// Adds a router that matches what `fields` match, and answers 503.
    fn add_closed(&mut self, kind: Kind, name: &str, mut fields: Map<String, Value>) {
        let service = Kind { section: Section::Services, ..kind };
        self.configuration.insert(service, UNAVAILABLE, &json!({"loadBalancer": {"servers": []}}));
        fields.retain(|name, _| MATCHING.contains(&name.as_str()));
        fields.insert("service".to_owned(), UNAVAILABLE.into());
        self.configuration.insert(kind, name, &fields.into());
    }
}
