//! From settled claims to the document: what is served, and what fails closed.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use foldhash::{HashMap, HashSet};
use serde_json::{Map, Value, json};

use super::claim::Candidate;
use super::document::{Configuration, Json};
use super::exposed::Readiness;
use super::groups::{Claims, Group};
use super::weighted;
use crate::traefik::labels::{Kind, Section};
use crate::traefik::syntax::Protocol;

/// The service of every router that fails closed. No label can give a name with a dot.
pub(super) const UNAVAILABLE: &str = "cloudmap-sd.unavailable";

/// The fields of a router that decide which requests it gets.
const MATCHING: [&str; 5] = ["rule", "ruleSyntax", "entryPoints", "priority", "tls"];

/// The document, and what became of the routers.
pub(crate) struct Assembly<'a> {
    claims: &'a Claims<'a>,
    pub configuration: Configuration,
    /// The routers in the document.
    pub routers: Vec<Router<'a>>,
    /// Each router that is left out for an older one of its name and rule, with that one.
    pub duplicates: Vec<(&'a Group, &'a Group)>,
}

pub(crate) fn assemble<'a>(claims: &'a Claims<'a>) -> Assembly<'a> {
    let mut assembly = Assembly {
        claims,
        configuration: Configuration::default(),
        routers: Vec::new(),
        duplicates: Vec::new(),
    };
    let (routers, others): (Vec<_>, Vec<_>) = (claims.groups.iter().enumerate())
        .partition(|(_, group)| claims.claims[group.served].name().0.section == Section::Routers);
    let usable = claims.groups.iter().filter(|group| group.is_usable);
    let references = usable.flat_map(|group| claims.references(claims.served(group)));
    let needed: HashSet<_> = references.filter_map(|(_, group)| group).collect();
    for (index, group) in others.into_iter().filter(|(_, group)| group.is_usable) {
        if needed.contains(&index) || !claims.served(group).revision.definition.is_held_back {
            assembly.add_object(group);
        }
    }
    let routers = routers.into_iter().map(|(_, group)| Router::of(claims, group)).collect();
    let routers = assembly.without_duplicates(routers);
    for router in without_shadows(&routers).filter(|it| it.is_open || can_close(it)) {
        assembly.add_router(router);
    }
    assembly
}

#[derive(Clone)]
pub(crate) struct Router<'a> {
    pub group: &'a Group,
    pub served: &'a Candidate<'a>,
    /// Routers that agree on this, and share an entry point, tie: Traefik picks one by chance.
    pub contest: (Kind, &'a str, i64, bool),
    entry_points: BTreeSet<&'a str>,
    pub is_open: bool,
}

impl<'a> Router<'a> {
    fn of(claims: &'a Claims<'a>, group: &'a Group) -> Self {
        let served = claims.served(group);
        let is_open = group.is_usable && served.readiness() == Readiness::Ready;
        let object = served.object;
        let contest = (object.kind, object.text("rule"), object.priority(), object.has_tls());
        Self { group, served, contest, entry_points: object.entry_points().collect(), is_open }
    }

    pub fn shares_an_entry_point(&self, other: &Self) -> bool {
        self.entry_points.is_empty()
            || other.entry_points.is_empty()
            || !self.entry_points.is_disjoint(&other.entry_points)
    }

    /// Whether `other`, which ties with it, should get its requests.
    fn yields_to(&self, other: &Self) -> bool {
        let (mine, theirs) = (self.served.revision, other.served.revision);
        if self.is_open {
            // A deploy that renames a router.
            self.entry_points == other.entry_points
                && self.group.members.len() == 1
                && (mine.owner, &mine.record().family) == (theirs.owner, &theirs.record().family)
                && mine.record().revision != theirs.record().revision
                && mine.precedence() < theirs.precedence()
        } else {
            self.shares_an_entry_point(other)
        }
    }
}

/// Leaves out the routers that would take requests from a better one with the same rule.
fn without_shadows<'r, 'a>(routers: &'r [Router<'a>]) -> impl Iterator<Item = &'r Router<'a>> {
    let mut open = HashMap::<_, Vec<&Router>>::default();
    for router in routers.iter().filter(|router| router.is_open) {
        open.entry(router.contest).or_default().push(router);
    }
    routers.iter().filter(move |router| {
        let mut ties = open.get(&router.contest).into_iter().flatten();
        !ties.any(|other| !std::ptr::eq(*router, *other) && router.yields_to(other))
    })
}

impl<'a> Assembly<'a> {
    /// The group's fields, with its references under the names that they have in the document.
    fn fields(&self, group: &Group) -> Map<String, Value> {
        let served = self.claims.served(group);
        let targets = self.claims.references(served).filter_map(|(_, group)| group);
        served.object.fields_naming(targets.map(|it| self.claims.groups[it].name.clone()))
    }

    /// Where the group's JSON is kept from one answer to the next, if no other revision has a say in
    /// it: one candidate supplies it, and all that it names have kept their names.
    fn kept(&self, group: &Group) -> Option<&'a OnceLock<Json>> {
        let (claims, served) = (self.claims, self.claims.served(group));
        let is_alone = matches!(group.members[..], [it] if claims.claims[it].candidates.len() == 1);
        let mut references = claims.references(served);
        let has_its_names =
            references.all(|(it, group)| group.is_some_and(|at| claims.groups[at].name == it.name));
        (is_alone && has_its_names).then(|| &served.revision.kept[served.index])
    }

    /// Adds the group's object as its labels have it, with its servers if it takes any.
    fn add_object(&mut self, group: &Group) {
        let (object, kept) = (self.claims.served(group).object, self.kept(group));
        if object.kind.section == Section::Stores && group.rival.is_some() {
            return;
        }
        if let Some(json) = kept.and_then(OnceLock::get) {
            return self.configuration.insert(object.kind, &group.name, json.clone());
        }
        let objects = match object.is_load_balancer() {
            true => self.services(group, object.kind.protocol),
            false => vec![(group.name.clone(), self.fields(group).into())],
        };
        for (name, value) in objects {
            let json = Json::from(value);
            kept.inspect(|it| drop(it.set(json.clone())));
            self.configuration.insert(object.kind, &name, json);
        }
    }

    /// A load balancer is one service, unless its servers are of several deployments.
    fn services(&self, group: &Group, protocol: Protocol) -> Vec<(String, Value)> {
        let key = if protocol == Protocol::Http { "url" } else { "address" };
        let servers = self.claims.servers_of(group).into_iter();
        let listed = servers.map(|(address, (fields, candidate))| {
            let mut server = fields.clone();
            server.insert(key.to_owned(), address.into());
            (server.into(), candidate)
        });
        weighted::services(&group.name, self.fields(group), listed.collect())
    }

    /// Of routers with one name, rule and set of entry points, keeps the oldest. One that is closed
    /// gives way, but not to another cluster: production's requests must not reach staging.
    fn without_duplicates(&mut self, routers: Vec<Router<'a>>) -> Vec<Router<'a>> {
        let mut kept = Vec::<Router>::new();
        let mut places = HashMap::default();
        for router in routers {
            let claim = &self.claims.claims[router.group.served];
            if !claim.has_rivals {
                kept.push(router);
                continue;
            }
            let key =
                (claim.name(), router.served.object.text("rule"), router.entry_points.clone());
            let place = *places.entry(key).or_insert(kept.len());
            let Some(older) = kept.get_mut(place) else {
                kept.push(router);
                continue;
            };
            let owners = [&*older, &router].map(|it| it.served.revision.owner);
            if router.is_open && !older.is_open && self.claims.trust.joins(owners[0], owners[1]) {
                *older = router;
            } else {
                self.duplicates.push((router.group, older.group));
            }
        }
        kept
    }

    fn add_router(&mut self, router: &Router<'a>) {
        self.routers.push(router.clone());
        if router.is_open {
            return self.add_object(router.group);
        }
        let object = router.served.object;
        let service = Kind { section: Section::Services, ..object.kind };
        self.configuration.insert(service, UNAVAILABLE, json!({"loadBalancer": {"servers": []}}));
        let mut fields = object.fields.clone();
        fields.retain(|name, _| MATCHING.contains(&name.as_str()));
        fields.insert("service".to_owned(), UNAVAILABLE.into());
        self.configuration.insert(object.kind, &router.group.name, Value::from(fields));
    }
}

/// UDP has no rules, so no broader router. A TCP catch-all whose entry points are unknown would
/// take every connection of every team.
fn can_close(router: &Router) -> bool {
    let object = router.served.object;
    match object.kind.protocol {
        Protocol::Http => true,
        Protocol::Tcp => !router.entry_points.is_empty() || !object.text("rule").contains('*'),
        Protocol::Udp | Protocol::Tls => false,
    }
}
