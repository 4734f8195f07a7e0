//! Decides which claim holds each name. Normally that is the senior claim of the contest. If the
//! claims disagree, and a wrong choice would change a route's guard or servers, nobody holds it.

use super::claim::{Claim, Members, Name, Party};
use super::contests::Contests;
use super::exposed::Readiness;
use super::guards::{Guards, is_a_guard, names_a_guard};
use super::trust::Trust;
use crate::traefik::labels::{Kind, Object, Reference, Section};

/// Who holds a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    /// The claim at this index.
    Claim(usize),
    /// These two claims are unequal, so only their own owners may use the name.
    Contested(usize, usize),
    /// This claim's service. The router that refers to it may not use it, because its requests
    /// would bypass the guard that the service's owner put in front of it.
    Guarded(usize),
    /// No object of this name is visible.
    Nobody,
}

/// The holder of each name in each scope that has a claim to it.
pub(crate) struct Holders<'a> {
    contests: Contests<'a>,
    guards: Guards,
    /// For each contest, the claims that remain after the weaker ones have given way.
    contenders: Vec<Members>,
    by_contest: Vec<Holder>,
}

impl<'a> Holders<'a> {
    /// Gives each name to its senior contender.
    pub fn of(claims: &[Claim<'a>], trust: Trust<'a>) -> Self {
        let contests = Contests::of(claims, trust);
        let guards = Guards::of(claims, &contests);
        let contenders: Vec<_> =
            contests.members.iter().map(|rivals| contenders(claims, rivals, &guards)).collect();
        let senior = |all: &Members| all.first().map_or(Holder::Nobody, |it| Holder::Claim(*it));
        let by_contest = contenders.iter().map(senior).collect();
        Self { contests, guards, contenders, by_contest }
    }

    /// Marks the name of a guard or a service as contested if its contenders are not all equal.
    /// Returns whether any name was marked.
    pub fn mark_contested(
        &mut self,
        claims: &[Claim],
        mut are_equal: impl FnMut(usize, usize) -> bool,
    ) -> bool {
        let mut has_any = false;
        for (holder, contenders) in self.by_contest.iter_mut().zip(&self.contenders) {
            let [senior, others @ ..] = &contenders[..] else { continue };
            let matters = claims[*senior].name().0.section == Section::Services
                || contenders.iter().any(|it| self.guards.ever[*it]);
            if matters && let Some(other) = others.iter().find(|it| !are_equal(*senior, **it)) {
                *holder = Holder::Contested(*senior, *other);
                has_any = true;
            }
        }
        has_any
    }

    /// Resolves a `reference` in an `object` of `party`. An owner's own object comes first even
    /// when it is held back, because another team's middleware of that name must not replace it.
    pub fn resolve(
        &self,
        claims: &[Claim<'a>],
        party: Party<'a>,
        object: &Object,
        reference: &'a Reference,
    ) -> Holder {
        let contest = self.contests.nearest(party, (reference.kind, &reference.name));
        match contest.map_or(Holder::Nobody, |it| self.by_contest[it]) {
            Holder::Claim(target)
                if object.kind.section == Section::Routers
                    && claims[target].party.owner != party.owner
                    && self.is_a_guarded_service(&claims[target]) =>
            {
                Holder::Guarded(target)
            }
            holder => holder,
        }
    }

    /// Who holds `name` in the document, where other providers can refer to it.
    pub fn in_document(&self, name: Name<'a>) -> Holder {
        self.contests.in_document(name).map_or(Holder::Nobody, |it| self.by_contest[it])
    }

    /// Whether a `router` of `party` has a guard.
    pub fn is_guarded(&self, party: Party<'a>, router: &'a Object) -> bool {
        names_a_guard(router, party, &self.contests, &self.guards.ever)
    }

    /// Whether `name`, in a router of this `kind` and `party`, is a guard.
    pub fn is_a_guard(&self, party: Party<'a>, kind: Kind, name: &'a str) -> bool {
        is_a_guard(party, (kind, name), &self.contests, &self.guards.ever)
    }

    /// Whether `claim` is a service, and one of its owner's routers puts a guard in front of it.
    fn is_a_guarded_service(&self, claim: &Claim<'a>) -> bool {
        let (kind, name) = claim.name();
        let leads_to_it = |it: &&Object| {
            it.kind.protocol == kind.protocol
                && it.kind.section == Section::Routers
                && it.text("service") == name
        };
        let objects = claim.candidates.iter().flat_map(|it| &it.revision.definition.objects);
        kind.section == Section::Services
            && objects.filter(leads_to_it).any(|router| self.is_guarded(claim.party, router))
    }
}

/// The `rivals` that do not give way to a stronger claim.
///
/// Traefik's provider drops a container that it cannot decode, so that container's names never
/// conflict with anyone's. Its claims give way here too, and a standalone task's claims give way to
/// an ECS service's. But no claim gives way to one from another cluster, and a guard gives way only
/// to another guard.
fn contenders(claims: &[Claim], rivals: &Members, guards: &Guards) -> Members {
    if rivals.len() == 1 {
        return rivals.clone();
    }
    let strength = |index: usize| {
        let claim = &claims[index];
        let is_sound = claim.candidates.iter().any(|it| {
            it.readiness() > Readiness::Absent && !it.revision.definition.has_unreadable_label
        });
        (is_sound, is_sound && !claim.is_standalone())
    };
    let cluster = |index: usize| &claims[index].party.owner.cluster;
    // For each cluster, the strongest of its claims, and the strongest that is a guard.
    let mut strongest = foldhash::HashMap::<_, [(bool, bool); 2]>::default();
    for &index in rivals {
        let [any, guard] = strongest.entry(cluster(index)).or_default();
        *any = strength(index).max(*any);
        if guards.always[index] {
            *guard = strength(index).max(*guard);
        }
    }
    let gives_way = |index: usize| {
        let [any, guard] = strongest[cluster(index)];
        strength(index) < if guards.ever[index] { guard } else { any }
    };
    rivals.iter().copied().filter(|index| !gives_way(*index)).collect()
}
