//! Decides what a bad label holds back: the object that it belongs to, or the whole container if it
//! belongs to none.
//!
//! A router that is held back keeps its rule and answers 503. A router is *uncertain* if the bad
//! label may have been its rule, priority, entry points or TLS. Closing it could then take other
//! teams' requests, so it answers 503 only if its rule names exact hosts. Otherwise it is left out.

use std::collections::{HashMap, HashSet};

use model::Reason;

use super::error::LabelError;
use super::object::{Kind, Object, Section};
use super::router::MAX_PRIORITY;
use crate::traefik::syntax::Protocol;

const CLOSES_THE_OTHERS: &str =
    " The container's other routers are closed, since they could lead past a guard.";
const DROPS_A_ROUTER: &str = " The label may belong to a router whose rule is unknown or names no \
                              exact host. That router is left out, and the container's other \
                              routers are closed.";

/// A router whose readable labels may match different requests from those its author intended.
pub(crate) struct UncertainRouter {
    kind: Kind,
    router: String,
    /// Whether it still matches every request that it was meant for, once it outranks the
    /// container's other routers. This is false if the bad label may have been its rule, or failed
    /// to turn on TLS.
    matches_all_its_requests: bool,
    /// The index of the error that makes the router uncertain.
    error: usize,
}

impl UncertainRouter {
    pub fn about(router: &Object, error: usize) -> Self {
        let matches_all_its_requests = !router.text("rule").is_empty() && !router.has_default_rule;
        Self { kind: router.kind, router: router.name.clone(), matches_all_its_requests, error }
    }

    fn is_about(&self, object: &Object) -> bool {
        (self.kind, &self.router) == (object.kind, &object.name)
    }
}

/// Holds back the object of each label that could not be decoded. Returns the uncertain routers,
/// and whether any such label belongs to no object.
pub(crate) fn apply_errors(
    errors: &[LabelError],
    objects: &mut [Object],
) -> (Vec<UncertainRouter>, bool) {
    if errors.is_empty() {
        return (Vec::new(), false);
    }
    let has_rule =
        |it: &Object| it.kind.section == Section::Routers && it.kind.protocol != Protocol::Udp;
    let keys = objects.iter().map(|it| it.key().to_ascii_lowercase());
    let by_key: HashMap<_, _> = keys.enumerate().rev().map(|(at, key)| (key, at)).collect();
    let mut uncertain = Vec::new();
    let mut unplaced = HashSet::new();
    let mut are_all_uncertain = false;
    for (index, error) in errors.iter().enumerate() {
        let key = error.key.to_ascii_lowercase();
        if let Some((dot, _)) = key.match_indices('.').nth(3)
            && let Some(&at) = by_key.get(&key[..dot])
        {
            let object = &mut objects[at];
            let field = &key[dot + 1..];
            object.is_held_back = true;
            let is_matching = field.starts_with("priority") || field.starts_with("entrypoints");
            if has_rule(object) && (is_matching || error.reason == Reason::UnknownLabel) {
                uncertain.push(UncertainRouter::about(object, index));
            } else if field == "tls" && object.middlewares().next().is_some() {
                uncertain.push(UncertainRouter {
                    matches_all_its_requests: false,
                    ..UncertainRouter::about(object, index)
                });
            }
            continue;
        }
        unplaced.extend(key.split('.').map(str::to_owned));
        // A label that belongs to no object may have been meant as any router's priority.
        if error.reason != Reason::ForbiddenLabel && !are_all_uncertain {
            are_all_uncertain = true;
            let routers = objects.iter().filter(|it| has_rule(it));
            uncertain.extend(routers.map(|it| UncertainRouter {
                matches_all_its_requests: true,
                ..UncertainRouter::about(it, index)
            }));
        }
    }
    for object in objects {
        object.is_held_back |= unplaced.contains(&object.name.to_ascii_lowercase());
    }
    (uncertain, !unplaced.is_empty())
}

/// Leaves out the uncertain routers that cannot safely fail closed, and says so in their errors.
///
/// If a router is left out or may miss some of its requests, the container's other routers are
/// closed, because they could lead to the same server without a guard. Returns whether they were.
pub(crate) fn close_uncertain(
    uncertain: &[UncertainRouter],
    objects: &mut Vec<Object>,
    errors: &mut [LabelError],
) -> bool {
    let mut lacks_a_router = false;
    for router in uncertain {
        let position = objects.iter().position(|it| router.is_about(it));
        let exact = position.filter(|at| objects[*at].rule.hosts.is_some());
        let is_on_top = exact.is_some_and(|at| outrank_siblings(at, objects));
        if let (None, Some(at)) = (exact, position) {
            // Routers come last, so the other objects keep their indexes.
            objects.remove(at);
        }
        if !is_on_top || !router.matches_all_its_requests {
            lacks_a_router = true;
            if let Some(error) = errors.get_mut(router.error) {
                let is_explained = exact.is_some() || error.reason == Reason::HostNotAllowed;
                error.consequence = if is_explained { CLOSES_THE_OTHERS } else { DROPS_A_ROUTER };
            }
        }
    }
    let routers = objects.iter_mut().filter(|it| it.kind.section == Section::Routers);
    routers.for_each(|router| router.is_held_back |= lacks_a_router);
    lacks_a_router
}

/// Raises the priority of a router with middlewares above those of its container's open routers.
/// Its own priority may have been lost, and they must not get its requests. Returns false if one of
/// them has the highest priority that Traefik allows.
fn outrank_siblings(at: usize, objects: &mut [Object]) -> bool {
    let router = &objects[at];
    let open = objects.iter().filter(|it| it.kind == router.kind && !it.is_held_back);
    let highest = open.map(Object::priority).max().filter(|it| *it >= router.priority());
    match highest.filter(|_| router.fields.contains_key("middlewares")) {
        Some(MAX_PRIORITY..) => return false,
        Some(highest) => _ = objects[at].fields.entry("priority").or_insert((highest + 1).into()),
        None => {}
    }
    true
}
