//! From claims to the objects of the document: the newest ready revision supplies each claim, equal
//! claims merge into a group, and one group keeps the name.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use foldhash::HashMap;
use model::{ClusterArn, Home, Owner};
use serde_json::{Map, Value};
use smallvec::smallvec;

use super::claim::{self, Candidate, Claim, Members, least_fixed_point};
use super::exposed::Readiness;
use super::revision::Revision;
use super::scope::{Holder, Holders};
use crate::traefik::labels::{Reference, Section};
use crate::traefik::options::Supplier;

/// What the URL says about who may share with whom.
#[derive(Clone, Copy)]
pub(crate) struct Trust<'a> {
    /// The clusters whose equal objects merge.
    pub named_clusters: &'a BTreeSet<&'a ClusterArn>,
    pub suppliers: &'a [Supplier],
    pub home: &'a Home,
}

impl Trust<'_> {
    /// Whether the owners' clusters count as one.
    pub fn joins(&self, a: &Owner, b: &Owner) -> bool {
        a.cluster == b.cluster || [a, b].iter().all(|it| self.named_clusters.contains(&it.cluster))
    }
}

/// Claims that merge into one object of the document.
pub(crate) struct Group {
    /// Its name in the document.
    pub name: String,
    /// The oldest claim first.
    pub members: Members,
    /// The member whose object is served.
    pub served: usize,
    /// Who has the name that its labels give it, unless it has that itself.
    pub rival: Option<Holder>,
    /// Whether it is valid, and so is all that it names.
    pub is_usable: bool,
}

pub(crate) struct Claims<'a> {
    pub claims: Vec<Claim<'a>>,
    /// In the order of their first claims.
    pub groups: Vec<Group>,
    /// The group of each claim.
    pub group_of: Vec<usize>,
    pub holders: Holders<'a>,
    pub trust: Trust<'a>,
}

impl<'a> Claims<'a> {
    pub fn settle(revisions: &'a [Revision<'a>], trust: Trust<'a>) -> Self {
        let is_supplier = |owner: &Owner| trust.suppliers.iter().any(|it| it.is(owner, trust.home));
        let mut claims = claim::collect(revisions, trust.home, is_supplier);
        let holders = Holders::of(&claims, !trust.suppliers.is_empty());
        link(&mut claims, &holders);
        rank(&mut claims);
        let group_of = partition(&claims, trust);
        let groups = groups(&claims, &group_of, &holders);
        let mut settled = Self { groups, claims, group_of, holders, trust };
        let usable = least_fixed_point(settled.groups.len(), |group, usable| {
            let served = settled.served(&settled.groups[group]);
            served.is_usable(|claim| usable[settled.group_of[claim]])
        });
        for (group, is_usable) in settled.groups.iter_mut().zip(usable) {
            group.is_usable = is_usable;
        }
        settled
    }

    pub fn served(&self, group: &Group) -> &Candidate<'a> {
        self.claims[group.served].best()
    }

    /// The ready servers of every revision of every member, each address once. Those that lack a
    /// router or are held back are the last resort: another revision's router could lead past its guard.
    pub fn servers_of(
        &self,
        group: &Group,
    ) -> BTreeMap<&'a str, (&'a Map<String, Value>, &Candidate<'a>)> {
        let mut servers = BTreeMap::new();
        let all = || group.members.iter().flat_map(|it| &self.claims[*it].candidates);
        let is_whole = |it: &Candidate| {
            let definition = &it.revision.definition;
            !definition.lacks_a_router && !definition.is_held_back
        };
        let has_whole = all().any(|it| is_whole(it) && it.readiness() == Readiness::Ready);
        for candidate in all().filter(|it| is_whole(it) || !has_whole) {
            let revision = candidate.revision;
            let declared = revision.definition.servers.iter().zip(revision.addresses);
            for ((_, server), addresses) in declared.filter(|((at, _), _)| *at == candidate.index) {
                for address in addresses {
                    servers.entry(address.as_str()).or_insert((&server.fields, candidate));
                }
            }
        }
        servers
    }

    /// The candidate's references, each with the group that it means, if that can be served.
    pub fn references(
        &self,
        candidate: &Candidate<'a>,
    ) -> impl Iterator<Item = (&'a Reference, Option<usize>)> {
        let groups = candidate.targets.iter().map(|claim| {
            claim.map(|it| self.group_of[it]).filter(|group| self.groups[*group].is_usable)
        });
        candidate.object.references.iter().zip(groups)
    }
}

/// Points each reference at a claim.
fn link<'a>(claims: &mut [Claim<'a>], holders: &Holders<'a>) {
    for Claim { party, candidates, .. } in claims {
        for candidate in candidates {
            let targets = candidate.object.references.iter().map(|it| {
                match holders.seen_by(*party, (it.kind, &it.name)) {
                    Holder::Claim(claim) => Some(claim),
                    Holder::Contested(_) | Holder::Nobody => None,
                }
            });
            candidate.targets = targets.collect();
        }
    }
}

/// Puts first the ready revision of the highest precedence whose object can be served.
fn rank(claims: &mut [Claim]) {
    let usable = least_fixed_point(claims.len(), |claim, usable| {
        claims[claim].candidates.iter().any(|it| it.is_usable(|target| usable[target]))
    });
    for claim in claims {
        claim.candidates.sort_by_key(|it| {
            let age = (it.revision.precedence(), it.revision.record().revision);
            std::cmp::Reverse((it.is_usable(|target| usable[target]), it.readiness(), age))
        });
    }
}

/// Numbers the claims so that equal ones share a number. Two chains that read the same are still
/// unequal if their members are, so the classes are split until their references agree.
fn partition(claims: &[Claim], trust: Trust) -> Vec<usize> {
    let mut classes = number(claims, |_, claim| {
        let (section, cluster, best) =
            (claim.name().0.section, &claim.party.owner.cluster, claim.best());
        // There is only one default store, whatever the cluster.
        let is_global = section == Section::Stores || trust.named_clusters.contains(cluster);
        // What is held back only seems equal. Nobody stands in for a supplier, or adds servers.
        let apart = match section {
            Section::Middlewares | Section::Stores => {
                (best.readiness() == Readiness::Absent, false)
            }
            Section::Routers | Section::Services => (best.object.is_held_back, claim.is_supplier),
        };
        (claim.name(), (!is_global).then_some(cluster), apart, best.object.without_defaults())
    });
    loop {
        let split = number(claims, |index, claim| {
            let targets = claim.best().targets.iter().map(|it| it.map(|target| classes[target]));
            (classes[index], targets.collect::<Vec<_>>())
        });
        if split == classes {
            return classes;
        }
        classes = split;
    }
}

/// Numbers the claims from 0, in their order. Rivals with one `key` share a number.
fn number<'c, 'a, K: Eq + Hash>(
    claims: &'c [Claim<'a>],
    key: impl Fn(usize, &'c Claim<'a>) -> K,
) -> Vec<usize> {
    let (mut numbers, mut next) = (HashMap::default(), 0);
    let number = |(index, claim): (usize, &'c Claim<'a>)| {
        let number =
            if claim.has_rivals { *numbers.entry(key(index, claim)).or_insert(next) } else { next };
        next = next.max(number + 1);
        number
    };
    claims.iter().enumerate().map(number).collect()
}

fn groups<'a>(claims: &[Claim<'a>], group_of: &[usize], holders: &Holders<'a>) -> Vec<Group> {
    let mut groups = Vec::<Group>::new();
    let mut oldest = HashMap::default();
    for (index, (claim, &number)) in claims.iter().zip(group_of).enumerate() {
        if let Some(group) = groups.get_mut(number) {
            group.members.push(index);
            if claim.best().readiness() > claims[group.served].best().readiness() {
                group.served = index;
            }
            continue;
        }
        // A middleware that no supplier has keeps no name that another provider could mean.
        let holder = match holders.everywhere(claim.name()) {
            Holder::Nobody if claim.name().0.section != Section::Middlewares => {
                Holder::Claim(*oldest.entry(claim.name()).or_insert(index))
            }
            holder => holder,
        };
        let has_name = matches!(holder, Holder::Claim(it) if group_of[it] == number);
        let name = if has_name { claim.name().1 } else { &claim.suffixed_name() };
        groups.push(Group {
            // Traefik would look for the object's references in the provider after the `@`.
            name: name.replace('@', "."),
            members: smallvec![index],
            served: index,
            rival: (!has_name).then_some(holder),
            is_usable: false,
        });
    }
    groups
}
