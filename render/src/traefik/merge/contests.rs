//! Finds the claims that a name may refer to.
//!
//! A *scope* is an area in which names are looked up: the party, its owner, its cluster, and so on
//! out to the whole document. A *contest* is the list of claims to one name that are visible in one
//! scope. A reference tries its scopes from the nearest outwards, and uses the first contest.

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
    /// The whole document, where Traefik's other providers look names up.
    Document,
}

/// How many of a reference's scopes are within its cluster.
const NEAR_SCOPES: usize = 3;

/// The scopes in which `party` looks names up, nearest first. A reference stays in its cluster,
/// unless the URL names both clusters or a supplier has the object.
fn scopes<'a>(party: Party<'a>, trust: Trust) -> impl Iterator<Item = Scope<'a>> + use<'a> {
    let Party { owner, source, .. } = party;
    let near: [_; NEAR_SCOPES] =
        [Scope::Party(party), Scope::Owner(owner), Scope::Cluster(&owner.cluster)];
    let far = [
        trust.names_cluster(&owner.cluster).then_some(Scope::NamedClusters(source)),
        source.filter(|_| trust.has_suppliers()).map(Scope::Source),
        trust.has_suppliers().then_some(Scope::Document),
    ];
    near.into_iter().chain(far.into_iter().flatten())
}

/// What decides the scopes in which a claim's object is visible.
#[derive(Clone, Copy)]
struct Visibility<'a> {
    party: Party<'a>,
    is_supplier: bool,
}

impl<'a> Visibility<'a> {
    /// If the URL names suppliers, other owners' objects are visible only to their own owner. If it
    /// names none, objects in the stack's own catalog are visible to other providers too.
    fn scopes(self, trust: Trust) -> impl Iterator<Item = Scope<'a>> + use<'a> {
        let count = if trust.has_suppliers() && !self.is_supplier { 2 } else { usize::MAX };
        let is_public = !trust.has_suppliers() && self.party.source.is_none();
        scopes(self.party, trust).take(count).chain(is_public.then_some(Scope::Document))
    }
}

/// For each name and scope, the claims that are visible there.
pub(crate) struct Contests<'a> {
    /// The names with only one claim, which is most of them. All scopes of such a name share one
    /// contest, so it needs no entries in `by_scope`.
    lone: HashMap<Name<'a>, (Visibility<'a>, usize)>,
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
            let visibility = Visibility { party: claim.party, is_supplier: claim.is_supplier };
            if !claim.has_rivals {
                lone.insert(claim.name(), (visibility, members.len()));
                members.push(smallvec![index]);
                continue;
            }
            for scope in visibility.scopes(trust) {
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
        // Another cluster's supplier must not replace this cluster's. That could happen while this
        // cluster's supplier is down, or if its copy of the same service lacks the object.
        let far = self.first(name, scopes().skip(NEAR_SCOPES))?;
        let is_a_copy = |claim: &usize| self.trust.has_own_copy_of(cluster, self.owners[*claim]);
        let stands_in = self.trust.has_suppliers()
            && (self.trust.lacks_a_supplier(cluster) || self.members[far].iter().any(is_a_copy));
        (!stands_in).then_some(far)
    }

    /// The contest for `name` in the document, where other providers can refer to it.
    pub fn in_document(&self, name: Name<'a>) -> Option<usize> {
        self.first(name, [Scope::Document].into_iter())
    }

    /// The contest for `name` in the first of `scopes` that has one.
    fn first(&self, name: Name<'a>, mut scopes: impl Iterator<Item = Scope<'a>>) -> Option<usize> {
        match self.lone.get(&name) {
            Some(&(visibility, contest)) => scopes
                .any(|scope| visibility.scopes(self.trust).any(|it| it == scope))
                .then_some(contest),
            None => scopes.find_map(|scope| self.by_scope.get(&(name, scope)).copied()),
        }
    }
}
