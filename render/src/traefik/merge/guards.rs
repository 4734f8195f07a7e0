//! Finds the guards: middlewares that control access, directly or through a chain.

use super::claim::{Candidate, Claim, Name, Party, least_fixed_point};
use super::contests::Contests;
use super::exposed::Readiness;
use crate::traefik::labels::{Kind, Object, Section};

/// Both lists have one entry for each claim, followed by one for each contest. A contest counts as
/// a guard if any of its claims does.
pub(crate) struct Guards {
    /// Whether it is a guard in all of its revisions.
    pub always: Vec<bool>,
    /// Whether it is a guard in at least one of its revisions.
    pub ever: Vec<bool>,
}

impl Guards {
    pub fn of<'a>(claims: &[Claim<'a>], contests: &Contests<'a>) -> Self {
        let find = |in_all: bool| {
            least_fixed_point(claims.len() + contests.members.len(), |index, guards| {
                let Some(claim @ Claim { party, candidates, .. }) = claims.get(index) else {
                    return contests.members[index - claims.len()].iter().any(|it| guards[*it]);
                };
                if claim.name().0.section != Section::Middlewares {
                    return false;
                }
                let is_present = |it: &&Candidate| it.readiness() > Readiness::Absent;
                let has_present = candidates.iter().any(|it| is_present(&it));
                let counted = candidates.iter().filter(|it| is_present(it) || !has_present);
                let mut verdicts = counted.map(|it| {
                    it.object.is_guard() || names_a_guard(it.object, *party, contests, guards)
                });
                if in_all { verdicts.all(|it| it) } else { verdicts.any(|it| it) }
            })
        };
        Self { always: find(true), ever: find(false) }
    }
}

/// Whether a router or a chain of `party` names one of `guards`.
pub(crate) fn names_a_guard<'a>(
    object: &'a Object,
    party: Party<'a>,
    contests: &Contests<'a>,
    guards: &[bool],
) -> bool {
    object.middlewares().any(|name| is_a_guard(party, (object.kind, name), contests, guards))
}

/// Whether the middleware `name`, as used by an object of this `kind`, is one of `guards`. A
/// middleware that belongs to another provider, or that nobody defines, could be anything. It
/// counts as a guard.
pub(crate) fn is_a_guard<'a>(
    party: Party<'a>,
    (kind, name): Name<'a>,
    contests: &Contests<'a>,
    guards: &[bool],
) -> bool {
    let kind = Kind { section: Section::Middlewares, ..kind };
    let contest = contests.nearest(party, (kind, name)).filter(|_| !name.contains('@'));
    let of_contests = &guards[guards.len() - contests.members.len()..];
    contest.is_none_or(|index| of_contests[index])
}
