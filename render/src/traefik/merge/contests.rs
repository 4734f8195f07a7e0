//! Which claims a name can mean. A reference looks in scopes, nearest first, and the claims that
//! reach the first scope with any make up its *contest*.

use foldhash::HashMap;
use model::{ClusterArn, Owner};
use smallvec::smallvec;

use super::claim::{Claim, Members, Name, Party};
use super::trust::Trust;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Scope<'a> {
    Party(Party<'a>),
    Owner(&'a Owner),
    Cluster(&'a ClusterArn),
    /// The clusters that the URL names, within the stack's own catalog or one source.
    NamedClusters(Option<&'a str>),
    Source(&'a str),
    /// Where Traefik's other providers look.
    Document,
}

/// How many of a reference's scopes are within its cluster.
const NEAR_SCOPES: usize = 3;

/// Where a reference of `party` looks. It stays in its cluster, unless the URL names both clusters
/// or a supplier has the object.
fn scopes<'a>(party: Party<'a>, trust: Trust) -> impl Iterator<Item = Scope<'a>> + use<'a> {
    let Party { owner, source, .. } = party;
    let near: [_; NEAR_SCOPES] =
        [Scope::Party(party), Scope::Owner(owner), Scope::Cluster(&owner.cluster)];
    let far = [
        trust.names(&owner.cluster).then_some(Scope::NamedClusters(source)),
        source.filter(|_| trust.has_suppliers()).map(Scope::Source),
        trust.has_suppliers().then_some(Scope::Document),
    ];
    near.into_iter().chain(far.into_iter().flatten())
}

/// How far a claim's object can be seen.
#[derive(Clone, Copy)]
struct Reach<'a> {
    party: Party<'a>,
    is_supplier: bool,
}

impl<'a> Reach<'a> {
    /// With suppliers, nobody else's objects reach past their owner. Without, those of the stack's
    /// own catalog also reach other providers.
    fn scopes(self, trust: Trust) -> impl Iterator<Item = Scope<'a>> + use<'a> {
        let count = if trust.has_suppliers() && !self.is_supplier { 2 } else { usize::MAX };
        let is_public = !trust.has_suppliers() && self.party.source.is_none();
        scopes(self.party, trust).take(count).chain(is_public.then_some(Scope::Document))
    }
}

/// For each name in each scope, the claims that reach it.
pub(crate) struct Contests<'a> {
    /// Most names have one claim. Its scopes share one contest, and need no entry each.
    lone: HashMap<Name<'a>, (Reach<'a>, usize)>,
    by_scope: HashMap<(Name<'a>, Scope<'a>), usize>,
    /// The claims of each contest, by seniority.
    pub members: Vec<Members>,
    /// The owner of each claim.
    owners: Vec<&'a Owner>,
    trust: Trust<'a>,
}

impl<'a> Contests<'a> {
    pub fn of(claims: &[Claim<'a>], trust: Trust<'a>) -> Self {
        let mut lone = HashMap::with_capacity_and_hasher(claims.len(), Default::default());
        let mut by_scope = HashMap::default();
        let mut members = Vec::<Members>::new();
        for (index, claim) in claims.iter().enumerate() {
            let reach = Reach { party: claim.party, is_supplier: claim.is_supplier };
            if !claim.has_rivals {
                lone.insert(claim.name(), (reach, members.len()));
                members.push(smallvec![index]);
                continue;
            }
            for scope in reach.scopes(trust) {
                let contest = *by_scope.entry((claim.name(), scope)).or_insert(members.len());
                match members.get_mut(contest) {
                    Some(rivals) => rivals.push(index),
                    None => members.push(smallvec![index]),
                }
            }
        }
        let owners = claims.iter().map(|claim| claim.party.owner).collect();
        Self { lone, by_scope, members, owners, trust }
    }

    /// The contest that decides what `name` means to `party`.
    pub fn nearest(&self, party: Party<'a>, name: Name<'a>) -> Option<usize> {
        let (cluster, scopes) = (&party.owner.cluster, || scopes(party, self.trust));
        if let Some(near) = self.first(name, scopes().take(NEAR_SCOPES)) {
            return Some(near);
        }
        // Another cluster's supplier must not stand in for this one's: not while that is down, and
        // not for what a copy of the same service lacks.
        let far = self.first(name, scopes().skip(NEAR_SCOPES))?;
        let is_a_copy = |claim: &usize| self.trust.has_its_own(cluster, self.owners[*claim]);
        let stands_in =
            self.trust.lacks_a_supplier(cluster) || self.members[far].iter().any(is_a_copy);
        (!stands_in).then_some(far)
    }

    /// The contest for `name` in the document, where other providers can refer to it.
    pub fn in_document(&self, name: Name<'a>) -> Option<usize> {
        self.first(name, [Scope::Document].into_iter())
    }

    /// The contest for `name` in the first of `scopes` that has one.
    fn first(&self, name: Name<'a>, mut scopes: impl Iterator<Item = Scope<'a>>) -> Option<usize> {
        match self.lone.get(&name) {
            Some(&(reach, contest)) => scopes
                .any(|scope| reach.scopes(self.trust).any(|it| it == scope))
                .then_some(contest),
            None => scopes.find_map(|scope| self.by_scope.get(&(name, scope)).copied()),
        }
    }
}
