//! Turns claims into the objects of the document. Each claim takes its object from the newest ready
//! revision, equal claims merge into a group, and one group keeps the plain name.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use serde_json::{Map, Value};
use smallvec::{SmallVec, smallvec};

use super::claim::{self, Candidate, Claim, Members, least_fixed_point};
use super::equality;
use super::exposed::Readiness;
use super::holders::{Holder, Holders};
use super::revision::RevisionContainer;
use super::trust::Trust;
use crate::traefik::labels::{Reference, Section};

/// Claims that merge into one object of the document.
pub(crate) struct Group {
    /// Its name in the document.
    pub name: String,
    /// By seniority.
    pub members: Members,
    /// The member whose object is served.
    pub served: usize,
    /// Who holds the name that its labels ask for. `None` if this group holds it.
    pub rival: Option<Holder>,
    /// Whether its object is valid, and so is every object that it refers to.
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
    /// The revisions with a router that has middlewares and cannot be served.
    with_broken_guard: HashSet<*const RevisionContainer<'a>>,
}

impl<'a> Claims<'a> {
    pub fn settle(revisions: &'a [RevisionContainer<'a>], trust: Trust<'a>) -> Self {
        let mut claims = claim::collect(revisions, trust);
        let mut holders = Holders::of(&claims, trust);
        let mut group_of = merge(&mut claims, &holders, trust);
        if mark_contested(&claims, &group_of, &mut holders) {
            group_of = merge(&mut claims, &holders, trust);
        }
        let groups = groups(&claims, &group_of, &holders);
        let with_broken_guard = HashSet::default();
        let mut settled = Self { groups, claims, group_of, holders, trust, with_broken_guard };
        let usable = least_fixed_point(settled.groups.len(), |group, usable| {
            let served = settled.served(&settled.groups[group]);
            served.is_usable(|claim| usable[settled.group_of[claim]])
        });
        for (group, is_usable) in settled.groups.iter_mut().zip(usable) {
            group.is_usable = is_usable;
        }
        let routers = settled.claims.iter().filter(|it| it.name().0.section == Section::Routers);
        let broken = routers.flat_map(|claim| &claim.candidates).filter(|router| {
            router.object.middlewares().next().is_some() && !settled.is_usable(router)
        });
        settled.with_broken_guard = broken.map(|it| std::ptr::from_ref(it.revision)).collect();
        settled
    }

    /// Whether the candidate is valid, and so is every object that it refers to.
    pub fn is_usable(&self, candidate: &Candidate) -> bool {
        candidate.is_usable(|claim| self.groups[self.group_of[claim]].is_usable)
    }

    pub fn served(&self, group: &Group) -> &Candidate<'a> {
        self.claims[group.served].best()
    }

    /// The ready servers of every revision of every member, each address once.
    ///
    /// Requests reach all of these servers through one revision's routers, which may lack a guard
    /// that another revision asks for. So a revision is used only as a last resort if it lost a
    /// router, is held back, or has a broken guard where an older revision's works.
    pub fn servers_of(
        &self,
        group: &Group,
    ) -> BTreeMap<String, (&'a Map<String, Value>, &Candidate<'a>)> {
        let mut servers = BTreeMap::new();
        let all = || group.members.iter().flat_map(|it| &self.claims[*it].candidates);
        let is_broken = |it: &Candidate<'a>| self.with_broken_guard.contains(&(it.revision as _));
        let sound = all().filter(|it| !is_broken(it) && it.readiness() == Readiness::Ready);
        let first_sound = sound.map(|it| it.revision.newest).min();
        let is_intact = |it: &Candidate<'a>| {
            let RevisionContainer { definition, newest, .. } = it.revision;
            let broke_a_guard = is_broken(it) && first_sound.is_some_and(|at| at < *newest);
            !definition.lacks_a_router && !definition.is_held_back && !broke_a_guard
        };
        let has_intact = all().any(|it| is_intact(it) && it.readiness() == Readiness::Ready);
        for candidate in all().filter(|it| is_intact(it) || !has_intact) {
            let revision = candidate.revision;
            let declared = &revision.definition.servers;
            let Ok(index) = declared.binary_search_by_key(&candidate.index, |(at, _)| *at) else {
                continue;
            };
            let (_, server) = &declared[index];
            for address in revision.addresses(index) {
                servers.entry(address).or_insert((&server.fields, candidate));
            }
        }
        servers
    }

    /// The candidate's references, each with the group that it resolves to if that is usable.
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

/// Resolves references, ranks candidates, and returns the group number of each claim.
fn merge<'a>(claims: &mut [Claim<'a>], holders: &Holders<'a>, trust: Trust) -> Vec<usize> {
    link(claims, holders);
    rank(claims);
    equality::classes(claims, |cluster| trust.names_cluster(cluster))
}

/// Marks the contested names, and returns whether there are any. Equal guards in two clusters do
/// not merge, but their name is not contested, because either one protects a route equally well.
fn mark_contested(claims: &[Claim], group_of: &[usize], holders: &mut Holders) -> bool {
    let mut in_any_cluster = None;
    holders.mark_contested(claims, |a, b| {
        if group_of[a] == group_of[b] || claims[a].name().0.section == Section::Services {
            return group_of[a] == group_of[b];
        }
        let classes = in_any_cluster.get_or_insert_with(|| equality::classes(claims, |_| true));
        classes[a] == classes[b]
    })
}

/// Points each reference at a claim.
fn link<'a>(claims: &mut [Claim<'a>], holders: &Holders<'a>) {
    for index in 0..claims.len() {
        for at in 0..claims[index].candidates.len() {
            let (party, object) = (claims[index].party, claims[index].candidates[at].object);
            let target = |reference| match holders.resolve(claims, party, object, reference) {
                Holder::Claim(claim) => Some(claim),
                Holder::Contested(..) | Holder::Guarded(_) | Holder::Nobody => None,
            };
            let targets: SmallVec<_> = object.references.iter().map(target).collect();
            claims[index].candidates[at].targets = targets;
        }
    }
}

/// Sorts each claim's candidates, best first: usable, then ready, then highest in precedence.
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
        // If nobody holds the name in the document, a middleware still gets a suffixed name, so
        // that another provider cannot refer to it. Other objects go to the senior claim.
        let holder = match holders.in_document(claim.name()) {
            Holder::Contested(senior, _) if claim.name().0.section == Section::Services => {
                Holder::Claim(senior)
            }
            Holder::Nobody if claim.name().0.section != Section::Middlewares => {
                Holder::Claim(*oldest.entry(claim.name()).or_insert(index))
            }
            holder => holder,
        };
        let has_name = matches!(holder, Holder::Claim(it) if group_of[it] == number);
        let name = if has_name { claim.name().1 } else { &claim.suffixed_name() };
        groups.push(Group {
            // With an `@` in the name, Traefik would look up the object's references in the
            // provider that follows the `@`.
            name: name.replace('@', "."),
            members: smallvec![index],
            served: index,
            rival: (!has_name).then_some(holder),
            is_usable: false,
        });
    }
    groups
}
