//! While two deployments of a service both have a share, a request may meet the router of one and a
//! server of the other. So each revision borrows the other's names for its services, and its guards.

use std::sync::OnceLock;

use foldhash::{HashMap, HashSet};
use model::Owner;

use super::claim::{Candidate, Name, Party};
use super::document::Json;
use super::groups::Claims;
use super::revision::Revision;
use crate::traefik::labels::{Definition, Object, Section};

/// A revision's labels, with what it borrows.
pub(crate) struct Paired {
    /// The revision's index.
    at: usize,
    definition: Definition,
    addresses: Vec<Vec<String>>,
    kept: Vec<OnceLock<Json>>,
}

/// A service's objects during a shift, as seen from one of its revisions.
struct Sides<'a> {
    /// Those of the other deployments.
    theirs: Vec<Declared<'a>>,
    /// Those of them whose names this deployment does not have.
    only_theirs: Vec<Declared<'a>>,
}

#[derive(Clone, Copy)]
struct Declared<'a> {
    party: Party<'a>,
    candidate: &'a Candidate<'a>,
}

/// The `revisions` that have something to borrow. `claims` are theirs.
pub(crate) fn of<'a>(revisions: &[Revision], claims: &'a Claims<'a>) -> Vec<Paired> {
    let mut by_owner = HashMap::<&Owner, Vec<Declared>>::default();
    for claim in &claims.claims {
        for candidate in claim.candidates.iter().filter(|it| it.revision.share.is_some()) {
            let declared = Declared { party: claim.party, candidate };
            by_owner.entry(claim.party.owner).or_default().push(declared);
        }
    }
    let paired = revisions.iter().enumerate().filter_map(|(at, revision)| {
        let deployment = revision.replicas.deployment();
        let is_ours = |it: &Declared| it.candidate.revision.replicas.deployment() == deployment;
        let all = by_owner.get(revision.owner).filter(|_| revision.share.is_some())?;
        let (ours, theirs): (Vec<_>, Vec<_>) = all.iter().copied().partition(is_ours);
        let ours = HashSet::from_iter(ours.iter().map(Declared::name));
        let only_theirs = theirs.iter().copied().filter(|it| !ours.contains(&it.name())).collect();
        Sides { theirs, only_theirs }.pair(at, revision, claims)
    });
    paired.collect()
}

/// Gives each of the `paired` revisions what it borrows.
pub(crate) fn apply<'a>(revisions: &[Revision<'a>], paired: &'a [Paired]) -> Vec<Revision<'a>> {
    let mut revisions = revisions.to_vec();
    for Paired { at, definition, addresses, kept } in paired {
        revisions[*at] = Revision { definition, addresses, kept, ..revisions[*at] };
    }
    revisions
}

impl<'a> Sides<'a> {
    fn pair(&self, at: usize, revision: &Revision, claims: &Claims<'a>) -> Option<Paired> {
        let names = self.service_names(revision);
        let objects = revision.definition.objects.iter().enumerate();
        let routers = objects.filter(|(_, it)| it.kind.section == Section::Routers).filter_map(
            |(index, router)| Some((index, self.with_their_guards(router, revision, claims)?)),
        );
        let routers = Vec::from_iter(routers);
        if names.is_empty() && routers.is_empty() {
            return None;
        }

        let mut definition = revision.definition.clone();
        let mut addresses = revision.addresses.to_vec();
        for (index, middlewares) in routers {
            let router = &mut definition.objects[index];
            router.fields.insert("middlewares".to_owned(), middlewares.into());
            router.find_references();
        }
        for (index, name) in names {
            let (service, server) = definition.servers[index].clone();
            let service = Object { name: name.to_owned(), ..definition.objects[service].clone() };
            definition.servers.push((definition.objects.len(), server));
            definition.objects.push(service);
            addresses.push(addresses[index].clone());
        }
        let kept = vec![OnceLock::new(); definition.objects.len()];
        Some(Paired { at, definition, addresses, kept })
    }

    /// Each name that only they have for a port of this container, with the index of our server there.
    fn service_names(&self, revision: &Revision) -> Vec<(usize, &'a str)> {
        let ports = Vec::from_iter(revision.ports());
        let mut names = HashMap::default();
        for declared in &self.only_theirs {
            let Candidate { revision: other, object, index, .. } = declared.candidate;
            let Some((_, Some(port))) = other.ports().find(|(at, _)| at == index) else { continue };
            let is_its_pair = |(at, ours): &(usize, _)| {
                *ours == Some(port) && revision.definition.objects[*at].kind == object.kind
            };
            if other.container.name == revision.container.name {
                let server = ports.iter().position(is_its_pair);
                names.extend(server.map(|it| (declared.name(), it)));
            }
        }
        names.into_iter().map(|((_, name), server)| (server, name)).collect()
    }

    /// The middlewares of `router`, if its pair names a guard that it lacks. Each such guard follows
    /// the middlewares that come before it there.
    fn with_their_guards(
        &self,
        router: &Object,
        revision: &Revision,
        claims: &Claims<'a>,
    ) -> Option<Vec<String>> {
        let mut names = Vec::from_iter(router.middlewares().map(str::to_owned));
        let count = names.len();
        // A new revision whose guard cannot work gets no request, and must not close the old one.
        let counts = |it: &Declared<'a>| {
            it.candidate.revision.newest < revision.newest || claims.is_usable(it.candidate)
        };
        for Declared { party, candidate } in self.pairs_of(router).into_iter().filter(counts) {
            let mut next = 0;
            for name in candidate.object.middlewares() {
                if let Some(at) = names.iter().position(|it| it == name) {
                    next = next.max(at + 1);
                } else if claims.holders.is_a_guard(party, router.kind, name) {
                    names.insert(next, name.to_owned());
                    next += 1;
                }
            }
        }
        (names.len() > count).then_some(names)
    }

    /// Their routers of its name, or else those of its rule: on its entry points, if there are any.
    fn pairs_of(&self, router: &Object) -> Vec<Declared<'a>> {
        let has_its_name = |it: &&Declared| it.name() == (router.kind, router.name.as_str());
        let mut pairs = Vec::from_iter(self.theirs.iter().filter(has_its_name).copied());
        if pairs.is_empty() {
            pairs.extend(self.only_theirs.iter().filter(|it| {
                let theirs = it.candidate.object;
                theirs.kind == router.kind && theirs.rule.meaning == router.rule.meaning
            }));
        }
        let listens_alike = |it: &Declared| {
            let theirs = it.candidate.object;
            theirs.has_tls() == router.has_tls() && theirs.entry_points().eq(router.entry_points())
        };
        if pairs.iter().any(listens_alike) {
            pairs.retain(listens_alike);
        }
        pairs
    }
}

impl<'a> Declared<'a> {
    fn name(&self) -> Name<'a> {
        (self.candidate.object.kind, &self.candidate.object.name)
    }
}
