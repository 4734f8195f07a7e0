//! Collects the claims: which parties declare an object under each name.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use model::Owner;
use smallvec::SmallVec;

use super::exposed::Readiness;
use super::revision::RevisionContainer;
use super::trust::Trust;
use crate::traefik::labels::{Kind, Object};
use crate::traefik::syntax::normalize;

/// Who makes a claim. This is normally an owner. A container that defines a name differently from
/// another container of its task definition is a party of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Party<'a> {
    pub owner: &'a Owner,
    container: Option<&'a str>,
    /// The other stack that the owner was read from. `None` for this stack's own catalog.
    pub source: Option<&'a str>,
}

pub(crate) type Name<'a> = (Kind, &'a str);
/// Indexes into the list of claims. There is nearly always just one.
pub(crate) type Members = SmallVec<[usize; 2]>;

/// One revision's version of an object.
pub(crate) struct Candidate<'a> {
    pub revision: &'a RevisionContainer<'a>,
    pub object: &'a Object,
    /// The object's index in the revision's definition.
    pub index: usize,
    /// For each of the object's references, the index of the claim that it resolves to.
    pub targets: SmallVec<[Option<usize>; 2]>,
}

/// One party's claim to one name.
pub(crate) struct Claim<'a> {
    name: Name<'a>,
    pub party: Party<'a>,
    /// Whether the URL names its owner with `supplier=`.
    pub is_supplier: bool,
    /// Whether another party claims the name too.
    pub has_rivals: bool,
    /// Never empty. The first is the one that is served.
    pub candidates: Vec<Candidate<'a>>,
}

impl Candidate<'_> {
    pub fn readiness(&self) -> Readiness {
        self.revision.readiness_of(self.object)
    }

    /// Whether the object can be served. `is_usable` says so for each claim that it refers to.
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
        self.name
    }

    pub fn is_standalone(&self) -> bool {
        self.party.owner.service().is_none()
    }

    /// A sort key: the claim with the lowest has the best right to a name or a rule. Suppliers come
    /// first, then ECS services, then owners in the stack's own catalog, and then the oldest. Age
    /// comes last because a source could report any age.
    pub fn seniority(&self) -> (bool, bool, bool, Option<Timestamp>) {
        let age = self.candidates.iter().map(|it| it.revision.oldest).min();
        (!self.is_supplier, self.is_standalone(), self.party.source.is_some(), age)
    }

    /// The name to serve the object under when another claim holds the plain name. It cannot clash,
    /// because a name from a label never has a dot. The checksum tells apart owners whose names are
    /// equal once normalised.
    pub fn suffixed_name(&self) -> String {
        let (owner, container) = (self.party.owner, self.party.container.unwrap_or_default());
        let readable: String =
            normalize(&format!("{owner}-{container}")).chars().take(64).collect();
        let exact = format!("{} {} {container}", owner.cluster, owner.group);
        format!("{}.{readable}-{:08x}", self.name().1, crc32fast::hash(exact.as_bytes()))
    }
}

/// All claims, sorted by name and then by seniority.
pub(crate) fn collect<'a>(revisions: &'a [RevisionContainer<'a>], trust: Trust) -> Vec<Claim<'a>> {
    let conflicting = conflicting(revisions);
    let mut claims = Vec::new();
    for revision in revisions {
        let (owner, container) = (revision.owner, revision.container.name.as_str());
        let container = conflicting.contains(&(owner, container)).then_some(container);
        let party = Party { owner, container, source: trust.home.source_of(&owner.cluster) };
        let is_supplier = trust.is_supplier(owner);
        for (index, object) in revision.definition.objects.iter().enumerate() {
            let candidates = vec![Candidate { revision, object, index, targets: SmallVec::new() }];
            let name = (object.kind, object.name.as_str());
            claims.push(Claim { name, party, is_supplier, has_rivals: false, candidates });
        }
    }
    claims.sort_by_key(|claim| (claim.name, claim.party));
    claims.dedup_by(|later, first| {
        let is_same = (later.name, later.party) == (first.name, first.party);
        if is_same {
            first.candidates.append(&mut later.candidates);
        }
        is_same
    });
    for rivals in claims.chunk_by_mut(|a, b| a.name == b.name).filter(|it| it.len() > 1) {
        rivals.iter_mut().for_each(|claim| claim.has_rivals = true);
        rivals.sort_by_cached_key(Claim::seniority);
    }
    claims
}

/// The containers that define a name differently from an earlier container of their task
/// definition.
fn conflicting<'a>(revisions: &'a [RevisionContainer<'a>]) -> HashSet<(&'a Owner, &'a str)> {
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
                    conflicting.insert((revision.owner, container));
                }
            }
        }
    }
    conflicting
}

/// Starts with an empty set of indexes, and adds each index for which `holds` is true until nothing
/// changes. An index that depends only on a cycle is never added. This matches Traefik, which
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
