//! Whose object a name means. Of the claims in a scope the oldest has it, unless that would put
//! something harmless in the place of a guard.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use model::{ClusterArn, Owner};
use serde_json::Value;

use super::claim::{Candidate, Claim, Name, Party, least_fixed_point};
use super::revision::Readiness;
use crate::traefik::labels::Section;

/// The types of middleware that decide who gets in.
const GUARDS: [&str; 6] =
    ["basicAuth", "digestAuth", "forwardAuth", "ipAllowList", "ipWhiteList", "plugin"];

/// Where a reference looks for its object, nearest first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Scope<'a> {
    Party(Party<'a>),
    Owner(&'a Owner),
    Cluster(&'a ClusterArn),
    Source(&'a str),
    Everywhere,
}

/// Only a supplier's objects pass from one source to another, so that none can replace a guard.
fn scopes(party: Party<'_>, has_suppliers: bool) -> impl Iterator<Item = Scope<'_>> {
    let Party { owner, source, .. } = party;
    let everywhere = (source.is_none() || has_suppliers).then_some(Scope::Everywhere);
    let near = [Scope::Party(party), Scope::Owner(owner), Scope::Cluster(&owner.cluster)];
    near.into_iter().chain(source.map(Scope::Source)).chain(everywhere)
}

/// Something for each name in each scope that has a claim to it.
struct ByScope<'a, T> {
    indexes: HashMap<(Name<'a>, Scope<'a>), usize>,
    all: Vec<T>,
    has_suppliers: bool,
}

impl<'a, T> ByScope<'a, T> {
    fn get(&self, name: Name<'a>, scope: Scope<'a>) -> Option<&T> {
        self.indexes.get(&(name, scope)).map(|index| &self.all[*index])
    }

    fn nearest(&self, party: Party<'a>, name: Name<'a>) -> Option<&T> {
        scopes(party, self.has_suppliers).find_map(|scope| self.get(name, scope))
    }
}

/// Who has a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    /// The claim at this index.
    Claim(usize),
    /// The guard at this index has the name of an older middleware that is none, so neither has it.
    Contested(usize),
    /// Nobody shares an object of this name.
    Nobody,
}

/// The holder of each name in each scope that has a claim to it.
pub(crate) struct Holders<'a>(ByScope<'a, Holder>);

/// The claims to each name in each scope, in their order.
type Members<'a> = ByScope<'a, Vec<usize>>;

impl<'a> Holders<'a> {
    /// With suppliers, nobody else's objects reach past their owner.
    pub fn of(claims: &[Claim<'a>], has_suppliers: bool) -> Self {
        let indexes = HashMap::with_capacity_and_hasher(3 * claims.len(), Default::default());
        let mut members = Members { indexes, all: Vec::new(), has_suppliers };
        for (index, claim) in claims.iter().enumerate() {
            let reach = if has_suppliers && !claim.is_supplier { 2 } else { usize::MAX };
            // Nothing refers to a router.
            let is_router = claim.name().0.section == Section::Routers;
            let reached = scopes(claim.party, has_suppliers).take(reach);
            for scope in reached.filter(|it| !is_router || *it == Scope::Everywhere) {
                match members.indexes.entry((claim.name(), scope)) {
                    Entry::Occupied(at) => members.all[*at.get()].push(index),
                    Entry::Vacant(at) => {
                        at.insert(members.all.len());
                        members.all.push(vec![index]);
                    }
                }
            }
        }
        let guards = Guards::of(claims, &members);
        let all = members.all.iter().map(|rivals| guards.holder(claims, rivals)).collect();
        Self(ByScope { indexes: members.indexes, all, has_suppliers })
    }

    /// What `name` means to `party`. An owner's own object comes first even when it is held back:
    /// another team's middleware of that name is no stand-in.
    pub fn seen_by(&self, party: Party<'a>, name: Name<'a>) -> Holder {
        self.0.nearest(party, name).copied().unwrap_or(Holder::Nobody)
    }

    /// Who has `name` in the document, where other providers can refer to it.
    pub fn everywhere(&self, name: Name<'a>) -> Holder {
        self.0.get(name, Scope::Everywhere).copied().unwrap_or(Holder::Nobody)
    }
}

/// For each claim, whether it is a guard in all of its revisions, and in any.
struct Guards {
    always: Vec<bool>,
    ever: Vec<bool>,
}

impl Guards {
    fn of<'a>(claims: &[Claim<'a>], members: &Members<'a>) -> Self {
        let find = |in_all: bool| {
            least_fixed_point(claims.len(), |index, guards| {
                let Claim { party, candidates, .. } = &claims[index];
                // A chain's member that nobody supplies may be anything.
                let names_a_guard = |name| {
                    members.nearest(*party, name).is_none_or(|all| all.iter().any(|it| guards[*it]))
                };
                let stands = |it: &&Candidate| it.readiness() > Readiness::Absent;
                let any_stands = candidates.iter().any(|it| stands(&it));
                let counted = candidates.iter().filter(|it| stands(it) || !any_stands);
                let mut verdicts = counted.map(|it| is_guard(it, names_a_guard));
                if in_all { verdicts.all(|it| it) } else { verdicts.any(|it| it) }
            })
        };
        Self { always: find(true), ever: find(false) }
    }

    /// Traefik's provider drops a container that it cannot decode, so that its claims cost nobody
    /// anything. They give way here too, but never to another cluster, and a guard only to a guard.
    fn holder(&self, claims: &[Claim], rivals: &[usize]) -> Holder {
        if let [only] = rivals {
            return Holder::Claim(*only);
        }
        let is_sound = |index: usize| {
            claims[index].candidates.iter().any(|it| {
                it.readiness() > Readiness::Absent && !it.revision.definition.has_unreadable_label
            })
        };
        let cluster = |index: usize| &claims[index].party.owner.cluster;
        let gives_way = |index: usize| {
            let will_do = |other: usize| {
                cluster(other) == cluster(index) && (self.always[other] || !self.ever[index])
            };
            !is_sound(index) && rivals.iter().any(|other| will_do(*other) && is_sound(*other))
        };
        let mut contenders = rivals.iter().copied().filter(|index| !gives_way(*index));
        let Some(oldest) = contenders.next() else { return Holder::Nobody };
        match contenders.find(|other| !self.always[oldest] && self.ever[*other]) {
            Some(guard) => Holder::Contested(guard),
            None => Holder::Claim(oldest),
        }
    }
}

/// A middleware whose type could not be read counts as one.
fn is_guard<'a>(candidate: &Candidate<'a>, names_a_guard: impl Fn(Name<'a>) -> bool) -> bool {
    let object = candidate.object;
    let chain = object.fields.get("chain").and_then(|it| it["middlewares"].as_array());
    let mut chained = chain.into_iter().flatten().filter_map(Value::as_str);
    object.kind.section == Section::Middlewares
        && (object.fields.is_empty()
            || GUARDS.iter().any(|ty| object.fields.contains_key(*ty))
            || chained.any(|name| name.contains('@') || names_a_guard((object.kind, name))))
}
