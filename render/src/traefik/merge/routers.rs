//! Chooses the routers to serve. Routers *tie* if they have the same rule, priority and use of TLS.
//! Traefik would pick one of them at random, so we decide between them first.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashMap;

use super::claim::{Candidate, Claim};
use super::exposed::Readiness;
use super::groups::{Claims, Group};
use crate::traefik::labels::{Kind, Section};
use crate::traefik::syntax::Protocol;

pub(crate) struct Router<'a> {
    pub group: &'a Group,
    pub claim: &'a Claim<'a>,
    pub served: &'a Candidate<'a>,
    /// An empty set means Traefik's default entry points.
    entry_points: BTreeSet<&'a str>,
    /// Whether it forwards requests. If not, it answers 503.
    pub is_open: bool,
    /// How many steps to lower its priority, because it ties with better routers on some of its
    /// entry points.
    pub demotion: u8,
}

/// The routers to serve, in the order of their groups.
pub(crate) struct Routers<'a> {
    pub served: Vec<Router<'a>>,
    /// Each router that is left out because another owner has an identical one, and that winner.
    pub duplicates: Vec<(&'a Group, &'a Group)>,
}

impl<'a> Router<'a> {
    fn of(claims: &'a Claims<'a>, group: &'a Group) -> Self {
        let (claim, served) = (&claims.claims[group.served], claims.served(group));
        let is_open = group.is_usable && served.readiness() == Readiness::Ready;
        let entry_points = served.object.entry_points().collect();
        Self { group, claim, served, entry_points, is_open, demotion: 0 }
    }

    /// A key that is equal for routers that tie.
    pub fn tie_key(&self) -> (Kind, &'a str, i64, bool) {
        let object = self.served.object;
        (object.kind, &object.rule.meaning, object.priority(), object.has_tls())
    }

    pub fn shares_an_entry_point(&self, other: &Self) -> bool {
        overlap(&self.entry_points, &other.entry_points)
    }

    fn is_guarded(&self, claims: &Claims<'a>) -> bool {
        claims.holders.is_guarded(self.claim.party, self.served.object)
    }

    /// Whether the router should be served closed when it cannot be open. UDP has no rules, so no
    /// broader router could take its traffic. A closed TCP catch-all with unknown entry points
    /// would take every connection of every team.
    pub fn can_close(&self) -> bool {
        let object = self.served.object;
        match object.kind.protocol {
            Protocol::Http => true,
            Protocol::Tcp => !self.entry_points.is_empty() || !object.text("rule").contains('*'),
            Protocol::Udp | Protocol::Tls => false,
        }
    }

    /// Whether this router wins over the identical router of a more senior owner. A working router
    /// does not replace a closed one in another cluster, because production's requests must not
    /// reach staging.
    fn beats(&self, senior: &Self, claims: &Claims<'a>) -> bool {
        if self.claim.is_standalone() != senior.claim.is_standalone() {
            return senior.claim.is_standalone();
        }
        let is_guarded = self.is_guarded(claims);
        if is_guarded != senior.is_guarded(claims) {
            return is_guarded;
        }
        let is_joined = claims.trust.joins(self.claim.party.owner, senior.claim.party.owner);
        self.is_open && !senior.is_open && is_joined
    }
}

pub(crate) fn choose<'a>(claims: &'a Claims<'a>) -> Routers<'a> {
    let is_router = |it: &&Group| claims.served(it).object.kind.section == Section::Routers;
    let all = claims.groups.iter().filter(is_router).map(|group| Router::of(claims, group));
    let mut ties = HashMap::<_, smallvec::SmallVec<[Router; 1]>>::default();
    for router in all.filter(|it| it.is_open || it.can_close()) {
        ties.entry(router.tie_key()).or_default().push(router);
    }

    let mut routers = Routers { served: Vec::new(), duplicates: Vec::new() };
    for tied in ties.into_values() {
        if tied.len() == 1 {
            routers.served.extend(tied);
            continue;
        }
        let mut kept = without_identical(tied.into_vec(), claims, &mut routers.duplicates);
        demote(&mut kept, claims);
        routers.served.append(&mut kept);
    }
    routers.served.sort_by_key(|router| router.group.members[0]);
    routers
}

/// Of tied routers with the same entry points, keeps those of one owner and one deployment.
fn without_identical<'a>(
    mut tied: Vec<Router<'a>>,
    claims: &Claims<'a>,
    duplicates: &mut Vec<(&'a Group, &'a Group)>,
) -> Vec<Router<'a>> {
    // Within an owner, a deploy that renames a router replaces it once the new one works.
    let best_first = |it: &Router| Reverse((it.is_open, it.served.revision.precedence()));
    tied.sort_by_cached_key(|it| (it.entry_points.clone(), it.claim.party.owner, best_first(it)));

    let mut is_kept = Vec::new();
    for identical in tied.chunk_by(|a, b| a.entry_points == b.entry_points) {
        let by_owner = identical.chunk_by(|a, b| a.claim.party.owner == b.claim.party.owner);
        let mut rivals: Vec<_> = by_owner.map(|of_owner| &of_owner[0]).collect();
        rivals.sort_by_cached_key(|it| claims.claims[it.group.members[0]].seniority());
        let mut winner = rivals[0];
        for rival in &rivals[1..] {
            if rival.beats(winner, claims) {
                winner = rival;
            }
        }
        let losers = rivals.iter().filter(|it| !std::ptr::eq(**it, winner));
        duplicates.extend(losers.map(|loser| (loser.group, winner.group)));
        let replicas = winner.served.revision.replicas;
        is_kept
            .extend(identical.iter().map(|it| std::ptr::eq(it.served.revision.replicas, replicas)));
    }
    let mut kept = Vec::new();
    for (router, is_kept) in tied.into_iter().zip(is_kept) {
        if is_kept {
            kept.push(router);
        }
    }
    kept
}

/// Ranks tied routers that share only some entry points. All of them are served. On the shared
/// entry points, an ECS service comes before a standalone task, a guarded router before an
/// unguarded one, and an open router before a closed one.
fn demote<'a>(tied: &mut [Router<'a>], claims: &Claims<'a>) {
    let working = tied.iter().filter(|it| it.is_open).map(|it| it.served.revision);
    let working: HashMap<_, _> = working.map(|it| (it.owner, it.replicas)).collect();
    let rank = |it: &Router<'a>| {
        // A revision that is starting or broken does not close the one that works.
        let revision = it.served.revision;
        let is_replaced = !it.is_open
            && working.get(revision.owner).is_some_and(|it| !std::ptr::eq(*it, revision.replicas));
        Reverse((!it.claim.is_standalone(), it.is_guarded(claims) && !is_replaced, it.is_open))
    };
    tied.sort_by_cached_key(rank);

    // The entry points of all better routers. As in a router, an empty set means the default ones.
    let mut taken: Option<BTreeSet<&str>> = None;
    for (equals, steps) in tied.chunk_by_mut(|a, b| rank(a) == rank(b)).zip(0..) {
        for router in equals.iter_mut() {
            if taken.as_ref().is_some_and(|taken| overlap(taken, &router.entry_points)) {
                router.demotion = steps;
            }
        }
        for Router { entry_points, .. } in equals {
            match &mut taken {
                Some(taken) if taken.is_empty() || entry_points.is_empty() => taken.clear(),
                Some(taken) => taken.extend(entry_points.iter()),
                None => taken = Some(entry_points.clone()),
            }
        }
    }
}

/// We cannot see which entry points are Traefik's defaults, so they may be any.
fn overlap(a: &BTreeSet<&str>, b: &BTreeSet<&str>) -> bool {
    a.is_empty() || b.is_empty() || !a.is_disjoint(b)
}
