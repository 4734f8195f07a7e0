//! Pairs the revisions of a service during a traffic shift.
//!
//! While two deployments both have a weight, a request may match the router of one and reach a
//! server of the other. So each revision borrows two things from the other: the names of its
//! Traefik services, and the guards on its routers.

use foldhash::{HashMap, HashSet};
use model::Owner;

use super::claim::{Candidate, Name, Party};
use super::groups::Claims;
use super::revision::RevisionContainer;
use crate::traefik::labels::{Definition, Object, Section};

/// A revision's labels, with what it borrows.
pub(crate) struct Paired {
    /// The revision's index.
    at: usize,
    definition: Definition,
    first_reached: Vec<Option<usize>>,
}

/// A service's objects during a shift, as seen from one of its revisions.
struct Sides<'a> {
    /// The objects of the other deployments.
    theirs: Vec<Declared<'a>>,
    /// The objects in `theirs` whose names this deployment does not have.
    only_theirs: Vec<Declared<'a>>,
}

#[derive(Clone, Copy)]
struct Declared<'a> {
    party: Party<'a>,
    candidate: &'a Candidate<'a>,
}

/// The revisions that have something to borrow. `claims` must be settled from `revisions`.
pub(crate) fn of<'a>(revisions: &[RevisionContainer], claims: &'a Claims<'a>) -> Vec<Paired> {
    let mut by_owner = HashMap::<&Owner, Vec<Declared>>::default();
    for claim in &claims.claims {
        for candidate in claim.candidates.iter().filter(|it| it.revision.weight.is_some()) {
            let declared = Declared { party: claim.party, candidate };
            by_owner.entry(claim.party.owner).or_default().push(declared);
        }
    }
    let paired = revisions.iter().enumerate().filter_map(|(at, revision)| {
        let deployment = revision.replicas.deployment();
        let is_ours = |it: &Declared| it.candidate.revision.replicas.deployment() == deployment;
        let all = by_owner.get(revision.owner).filter(|_| revision.weight.is_some())?;
        let (ours, theirs): (Vec<_>, Vec<_>) = all.iter().copied().partition(is_ours);
        let ours = HashSet::from_iter(ours.iter().map(Declared::name));
        let only_theirs = theirs.iter().copied().filter(|it| !ours.contains(&it.name())).collect();
        Sides { theirs, only_theirs }.pair(at, revision, claims)
    });
    paired.collect()
}

/// Gives each of the `paired` revisions what it borrows.
pub(crate) fn apply<'a>(
    revisions: &[RevisionContainer<'a>],
    paired: &'a [Paired],
) -> Vec<RevisionContainer<'a>> {
    let mut revisions = revisions.to_vec();
    for Paired { at, definition, first_reached } in paired {
        revisions[*at] = RevisionContainer { definition, first_reached, ..revisions[*at] };
    }
    revisions
}

impl<'a> Sides<'a> {
    fn pair(&self, at: usize, revision: &RevisionContainer, claims: &Claims<'a>) -> Option<Paired> {
        let names = self.service_names(revision);
        let mut routers = Vec::new();
        for (index, router) in revision.definition.objects.iter().enumerate() {
            if router.kind.section == Section::Routers
                && let Some(middlewares) = self.with_their_guards(router, revision, claims)
            {
                routers.push((index, middlewares));
            }
        }
        if names.is_empty() && routers.is_empty() {
            return None;
        }

        let mut definition = revision.definition.clone();
        let mut first_reached = revision.first_reached.to_vec();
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
            first_reached.push(first_reached[index]);
        }
        Some(Paired { at, definition, first_reached })
    }

    /// The service names that only the other deployments use for a port of this container. Each
    /// comes with the index of this revision's server on that port.
    fn service_names(&self, revision: &RevisionContainer) -> Vec<(usize, &'a str)> {
        let ports = Vec::from_iter(revision.ports());
        let mut names = HashMap::default();
        for declared in &self.only_theirs {
            let Candidate { revision: other, object, index, .. } = declared.candidate;
            let Some((_, Some(port))) = other.ports().find(|(at, _)| at == index) else { continue };
            let is_its_pair = |(at, ours): &(usize, _)| {
                *ours == Some(port) && revision.definition.objects[*at].kind == object.kind
            };
            if other.container.name == revision.container.name
                && let Some(server) = ports.iter().position(is_its_pair)
            {
                names.insert(declared.name(), server);
            }
        }
        names.into_iter().map(|((_, name), server)| (server, name)).collect()
    }

    /// The middlewares of `router`, plus the guards that only its pair names. `None` if there are
    /// no such guards. Each is inserted after the middlewares that precede it in the pair.
    fn with_their_guards(
        &self,
        router: &Object,
        revision: &RevisionContainer,
        claims: &Claims<'a>,
    ) -> Option<Vec<String>> {
        let mut names = Vec::from_iter(router.middlewares().map(str::to_owned));
        let count = names.len();
        // Skip a newer revision whose guard is broken. It gets no requests, and borrowing its guard
        // would close the old revision's router.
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

    /// The other deployments' routers with the same name as `router`, or else with the same rule.
    /// If some of them also have the same entry points and use of TLS, only those are returned.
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
