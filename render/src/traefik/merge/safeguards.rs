//! Routers that we add only for safety, and the priorities that make room for them.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::claim::least_fixed_point;
use super::groups::Claims;
use super::routers::Router;
use crate::traefik::labels::{MAX_PRIORITY, Object};

/// What one router gets besides its labels.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Safeguards {
    /// A priority that replaces its own.
    pub priority: Option<i64>,
    /// Whether to add a closed router with the same rule just below it. Traefik drops a router that
    /// names a missing plugin, file or object, and we cannot see when that happens.
    pub has_fallback: bool,
    /// Whether it marks its requests, and refuses those that come back. Traefik's own container may
    /// get a default router, which would forward requests to Traefik in a loop.
    pub stops_loops: bool,
}

/// The safeguards of each of `routers`.
pub(crate) fn plan(routers: &[Router], claims: &Claims) -> Vec<Safeguards> {
    let has_external_dependency =
        least_fixed_point(claims.groups.len(), |group, has_external_dependency| {
            let served = claims.served(&claims.groups[group]);
            let mut targets = served.targets.iter().flatten();
            served.object.has_external_dependency
                || targets.any(|it| has_external_dependency[claims.group_of[*it]])
        });
    let may_be_dropped =
        |it: &Router| it.is_open && has_external_dependency[claims.group_of[it.group.served]];
    let mut by_owner = HashMap::<_, Vec<&Router>>::default();
    if routers.iter().any(may_be_dropped) {
        for router in routers.iter().filter(|it| it.is_open) {
            by_owner.entry(router.claim.party.owner).or_default().push(router);
        }
    }

    let safeguards = routers.iter().map(|router| {
        let object = router.served.object;
        let mut siblings = by_owner.get(router.claim.party.owner).into_iter().flatten();
        // Only for exact hosts: a fallback with a broader rule would take other teams' requests.
        let has_fallback = may_be_dropped(router)
            && object.rule.hosts.is_some()
            && siblings.any(|sibling| could_take_over(sibling, router));
        let stops_loops = router.is_open && object.has_default_rule;
        Safeguards { priority: None, has_fallback, stops_loops }
    });
    let mut safeguards: Vec<_> = safeguards.collect();
    if safeguards.iter().any(|it| it.has_fallback) || routers.iter().any(|it| it.demotion > 0) {
        make_room(routers, &mut safeguards);
    }
    safeguards
}

/// Whether `sibling` could get the requests of `router` if Traefik dropped `router`.
fn could_take_over(sibling: &Router, router: &Router) -> bool {
    let (theirs, ours) = (sibling.served.object, router.served.object);
    !std::ptr::eq(sibling, router)
        && theirs.kind == ours.kind
        && theirs.priority() <= ours.priority()
        && theirs.rule.may_overlap(&ours.rule)
        && sibling.shares_an_entry_point(router)
}

/// Lowers as few priorities as it takes to give each fallback and each demoted router a priority of
/// its own. Routers that may match one host keep their order.
fn make_room(routers: &[Router], safeguards: &mut [Safeguards]) {
    let level = |index: &usize| {
        let Router { served, demotion, .. } = &routers[*index];
        (served.object.kind, Reverse(served.object.priority()), *demotion)
    };
    let mut order = Vec::from_iter(0..routers.len());
    order.sort_by_cached_key(level);
    for of_kind in order.chunk_by(|a, b| level(a).0 == level(b).0) {
        let mut floors = Floors::default();
        for equals in of_kind.chunk_by(|a, b| level(a) == level(b)) {
            for &index in equals {
                let object = routers[index].served.object;
                let highest = floors.of(object).map(below);
                safeguards[index].priority = highest.filter(|it| *it < object.priority());
            }
            for &index in equals {
                let (object, own) = (routers[index].served.object, safeguards[index]);
                let priority = own.priority.unwrap_or_else(|| object.priority());
                floors.lower(object, if own.has_fallback { below(priority) } else { priority });
            }
        }
    }
}

/// The lowest priorities that have been given out.
#[derive(Default)]
struct Floors<'a> {
    /// The key `None` is for rules that can match any host.
    by_host: HashMap<Option<&'a str>, i64>,
    of_all: Option<i64>,
}

impl<'a> Floors<'a> {
    /// The lowest priority among the routers that may match one of the hosts of `router`.
    fn of(&self, router: &'a Object) -> Option<i64> {
        let Some(hosts) = &router.rule.hosts else { return self.of_all };
        let keys = hosts.iter().map(|host| Some(host.as_str())).chain([None]);
        keys.filter_map(|key| self.by_host.get(&key).copied()).min()
    }

    fn lower(&mut self, router: &'a Object, priority: i64) {
        let keys = match &router.rule.hosts {
            Some(hosts) => hosts.iter().map(|host| Some(host.as_str())).collect(),
            None => vec![None],
        };
        for key in keys {
            let floor = self.by_host.entry(key).or_insert(priority);
            *floor = priority.min(*floor);
        }
        self.of_all = Some(self.of_all.map_or(priority, |floor| priority.min(floor)));
    }
}

/// The next lower priority. Traefik reads 0 as the length of the rule.
pub(crate) fn below(priority: i64) -> i64 {
    if priority == 1 { -1 } else { priority.saturating_sub(1) }
}

/// The next higher priority that Traefik allows.
pub(crate) fn above(priority: i64) -> i64 {
    if priority == -1 { 1 } else { (priority + 1).min(MAX_PRIORITY) }
}
