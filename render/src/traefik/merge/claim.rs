//! Each owner claims the names that its revisions declare.

use std::collections::{BTreeMap, HashMap, HashSet};

use model::{Home, Owner};

use super::revision::{Readiness, Revision};
use crate::traefik::labels::{Kind, Object};
use crate::traefik::syntax::normalize;

/// An owner. A container that contradicts another of its own task definition counts as a further one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Party<'a> {
    pub owner: &'a Owner,
    container: Option<&'a str>,
    /// The source that it is in, unless it is in the stack's own catalog.
    pub source: Option<&'a str>,
}

pub(crate) type Name<'a> = (Kind, &'a str);

/// One revision's version of an object.
pub(crate) struct Candidate<'a> {
    pub revision: &'a Revision<'a>,
    pub object: &'a Object,
    /// The object's index in the revision's definition.
    pub index: usize,
    /// For each of the object's references, the claim that it means.
    pub targets: Vec<Option<usize>>,
}

/// One party's claim to one name.
pub(crate) struct Claim<'a> {
    pub party: Party<'a>,
    /// Whether the URL names its owner with `supplier=`.
    pub is_supplier: bool,
    /// Never empty. The first is the one that is served.
    pub candidates: Vec<Candidate<'a>>,
}

impl Candidate<'_> {
    pub fn readiness(&self) -> Readiness {
        self.revision.readiness_of(self.object)
    }

    /// Whether it can be served, given which claims can.
    pub fn is_usable(&self, is_usable: impl Fn(usize) -> bool) -> bool {
        self.readiness() > Readiness::Absent
            && self.targets.iter().all(|it| it.is_some_and(&is_usable))
    }
}

impl<'a> Claim<'a> {
    pub fn best(&self) -> &Candidate<'a> {
        &self.candidates[0]
    }

    pub fn name(&self) -> Name<'a> {
        (self.best().object.kind, &self.best().object.name)
    }

    /// No label can hold a dot in a name, so this one is free. The checksum tells apart owners
    /// whose names normalise alike.
    pub fn suffixed_name(&self) -> String {
        let (owner, container) = (self.party.owner, self.party.container.unwrap_or_default());
        let readable: String =
            normalize(&format!("{owner}-{container}")).chars().take(64).collect();
        let exact = format!("{} {} {container}", owner.cluster, owner.group);
        format!("{}.{readable}-{:08x}", self.name().1, crc32fast::hash(exact.as_bytes()))
    }
}

/// The claims by name. For each name the suppliers come first, then the stack's own owners, and then
/// the oldest: a source could claim any age.
pub(crate) fn collect<'a>(
    revisions: &'a [Revision<'a>],
    home: &Home,
    is_supplier: impl Fn(&Owner) -> bool,
) -> Vec<Claim<'a>> {
    let conflicting = conflicting(revisions);
    let mut by_name = BTreeMap::<_, Vec<Candidate>>::new();
    for revision in revisions {
        let (owner, container) = (&revision.owner, revision.container.name.as_str());
        let container = conflicting.contains(&(owner, container)).then_some(container);
        let party = Party { owner, container, source: home.source_of(&owner.cluster) };
        for (index, object) in revision.definition.objects.iter().enumerate() {
            let candidate = Candidate { revision, object, index, targets: Vec::new() };
            by_name.entry((object.kind, &object.name, party)).or_default().push(candidate);
        }
    }
    let claims = by_name.into_iter().map(|((.., party), candidates)| Claim {
        party,
        is_supplier: is_supplier(party.owner),
        candidates,
    });
    let mut claims: Vec<_> = claims.collect();
    let age = |claim: &Claim| claim.candidates.iter().map(|it| it.revision.oldest).min();
    claims.sort_by_key(|claim| {
        (claim.name(), !claim.is_supplier, claim.party.source.is_some(), age(claim))
    });
    claims
}

/// The containers that give a name another meaning than an earlier one of their task definition.
fn conflicting<'a>(revisions: &'a [Revision<'a>]) -> HashSet<(&'a Owner, &'a str)> {
    let mut conflicting = HashSet::new();
    let by_definition = revisions.chunk_by(|a, b| std::ptr::eq(a.replicas, b.replicas));
    for siblings in by_definition.filter(|it| it.len() > 1) {
        let mut first = HashMap::new();
        for revision in siblings {
            let container = revision.container.name.as_str();
            for object in &revision.definition.objects {
                let (by, earlier) =
                    *first.entry((object.kind, &object.name)).or_insert((container, object));
                if by != container && earlier.without_defaults() != object.without_defaults() {
                    conflicting.insert((&revision.owner, container));
                }
            }
        }
    }
    conflicting
}

/// The smallest set that `holds` keeps true. What only a cycle supports stays out, as Traefik
/// disables a router whose chain contains itself.
pub(crate) fn least_fixed_point(count: usize, holds: impl Fn(usize, &[bool]) -> bool) -> Vec<bool> {
    let mut set = vec![false; count];
    let mut pending: Vec<_> = (0..count).collect();
    loop {
        let before = pending.len();
        pending.retain(|&index| {
            set[index] = holds(index, &set);
            !set[index]
        });
        if pending.len() == before {
            return set;
        }
    }
}
