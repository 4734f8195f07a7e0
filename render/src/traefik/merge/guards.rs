//! Which middlewares decide who gets in, themselves or through a chain.

use super::claim::{Candidate, Claim, Name, Party, least_fixed_point};
use super::contests::Contests;
use super::exposed::Readiness;
use crate::traefik::labels::{Kind, Object, Section};

/// For each claim, whether it is a guard in all of its revisions, and in any.
pub(crate) struct Guards {
    pub always: Vec<bool>,
    pub ever: Vec<bool>,
}

impl Guards {
    pub fn of<'a>(claims: &[Claim<'a>], contests: &Contests<'a>) -> Self {
        let find = |in_all: bool| {
            least_fixed_point(claims.len(), |index, guards| {
                let claim @ Claim { party, candidates, .. } = &claims[index];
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

/// Whether the middleware that an object of this kind names is one of `guards`. One that another
/// provider has, or that nobody supplies, may be anything, and counts as one.
pub(crate) fn is_a_guard<'a>(
    party: Party<'a>,
    (kind, name): Name<'a>,
    contests: &Contests<'a>,
    guards: &[bool],
) -> bool {
    let kind = Kind { section: Section::Middlewares, ..kind };
    let contest = contests.nearest(party, (kind, name)).filter(|_| !name.contains('@'));
    contest.is_none_or(|at| contests.members[at].iter().any(|it| guards[*it]))
}
