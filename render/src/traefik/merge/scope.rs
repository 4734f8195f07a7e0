//! Whose object a name means. Of the claims in a scope the oldest has it, unless that would put
//! something harmless in the place of a guard.

use foldhash::HashMap;
use model::{ClusterArn, Owner};
use serde_json::Value;
use smallvec::smallvec;

use super::claim::{Candidate, Claim, Members, Name, Party, least_fixed_point};
use super::exposed::Readiness;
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

/// How far a claim's object can be seen.
#[derive(Clone, Copy)]
struct Reach<'a> {
    party: Party<'a>,
    is_supplier: bool,
}

impl<'a> Reach<'a> {
    /// With suppliers, nobody else's objects reach past their owner.
    fn scopes(self, has_suppliers: bool) -> impl Iterator<Item = Scope<'a>> {
        let count = if has_suppliers && !self.is_supplier { 2 } else { usize::MAX };
        scopes(self.party, has_suppliers).take(count)
    }
}

/// The *contests*: for each name in each scope, the claims that reach it.
struct Contests<'a> {
    /// Most names have one claim. Its scopes share one contest, and need no entry each.
    lone: HashMap<Name<'a>, (Reach<'a>, usize)>,
    by_scope: HashMap<(Name<'a>, Scope<'a>), usize>,
    /// The claims of each contest, in their order.
    members: Vec<Members>,
    has_suppliers: bool,
}

impl<'a> Contests<'a> {
    fn of(claims: &[Claim<'a>], has_suppliers: bool) -> Self {
        let mut lone = HashMap::with_capacity_and_hasher(claims.len(), Default::default());
        let (mut by_scope, mut members) = (HashMap::default(), Vec::<Members>::new());
        for (index, claim) in claims.iter().enumerate() {
            let reach = Reach { party: claim.party, is_supplier: claim.is_supplier };
            if !claim.has_rivals {
                lone.insert(claim.name(), (reach, members.len()));
                members.push(smallvec![index]);
                continue;
            }
            for scope in reach.scopes(has_suppliers) {
                let contest = *by_scope.entry((claim.name(), scope)).or_insert(members.len());
                match members.get_mut(contest) {
                    Some(rivals) => rivals.push(index),
                    None => members.push(smallvec![index]),
                }
            }
        }
        Self { lone, by_scope, members, has_suppliers }
    }

    /// The contest for `name` in the first of `scopes` that has one.
    fn first(&self, name: Name<'a>, mut scopes: impl Iterator<Item = Scope<'a>>) -> Option<usize> {
        match self.lone.get(&name) {
            Some(&(reach, contest)) => scopes
                .any(|scope| reach.scopes(self.has_suppliers).any(|it| it == scope))
                .then_some(contest),
            None => scopes.find_map(|scope| self.by_scope.get(&(name, scope)).copied()),
        }
    }

    fn nearest(&self, party: Party<'a>, name: Name<'a>) -> Option<usize> {
        self.first(name, scopes(party, self.has_suppliers))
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
pub(crate) struct Holders<'a> {
    contests: Contests<'a>,
    by_contest: Vec<Holder>,
}

impl<'a> Holders<'a> {
    pub fn of(claims: &[Claim<'a>], has_suppliers: bool) -> Self {
        let contests = Contests::of(claims, has_suppliers);
        let guards = Guards::of(claims, &contests);
        let by_contest = contests.members.iter().map(|it| guards.holder(claims, it)).collect();
        Self { contests, by_contest }
    }

    /// What `name` means to `party`. An owner's own object comes first even when it is held back:
    /// another team's middleware of that name is no stand-in.
    pub fn seen_by(&self, party: Party<'a>, name: Name<'a>) -> Holder {
        self.contests.nearest(party, name).map_or(Holder::Nobody, |it| self.by_contest[it])
    }

    /// Who has `name` in the document, where other providers can refer to it.
    pub fn everywhere(&self, name: Name<'a>) -> Holder {
        let contest = self.contests.first(name, [Scope::Everywhere].into_iter());
        contest.map_or(Holder::Nobody, |it| self.by_contest[it])
    }
}

/// For each claim, whether it is a guard in all of its revisions, and in any.
struct Guards {
    always: Vec<bool>,
    ever: Vec<bool>,
}

impl Guards {
    fn of<'a>(claims: &[Claim<'a>], contests: &Contests<'a>) -> Self {
        let find = |in_all: bool| {
            least_fixed_point(claims.len(), |index, guards| {
                let claim @ Claim { party, candidates, .. } = &claims[index];
                if claim.name().0.section != Section::Middlewares {
                    return false;
                }
                // A chain's member that nobody supplies may be anything.
                let names_a_guard = |name| {
                    let contest = contests.nearest(*party, name);
                    contest.is_none_or(|at| contests.members[at].iter().any(|it| guards[*it]))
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
    object.fields.is_empty()
        || GUARDS.iter().any(|ty| object.fields.contains_key(*ty))
        || chained.any(|name| name.contains('@') || names_a_guard((object.kind, name)))
}
