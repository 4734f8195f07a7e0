//! What a bad label costs: the one object that it can be placed in, or else its container.
//!
//! A router that is held back answers 503 under its rule. If its priority or entry points are in
//! doubt, that could take other teams' requests, so it does so only on hosts that it names exactly.

use std::collections::{HashMap, HashSet};

use model::Reason;

use super::error::LabelError;
use super::object::{Kind, Object, Section};
use crate::traefik::syntax::Protocol;

const CLOSES_THE_OTHERS: &str =
    " The container's other routers are closed, since they could lead past a guard.";
const DROPS_A_ROUTER: &str = " A router that it may belong to is left out, as its rule is unknown \
                              or names no exact host, and the container's other routers are closed.";

/// A router that may get other requests than its labels, as far as they were read, say.
pub(crate) struct Doubt {
    kind: Kind,
    router: String,
    /// Whether it still matches every request that it was meant for, once it outranks its siblings.
    /// It does not if the label at fault may have been its rule, or asks for TLS in vain.
    is_covered: bool,
    /// The index of the error that raises the doubt.
    error: usize,
}

impl Doubt {
    pub fn about(router: &Object, error: usize) -> Self {
        let is_covered = !router.text("rule").is_empty() && !router.has_default_rule;
        Self { kind: router.kind, router: router.name.clone(), is_covered, error }
    }

    fn is_about(&self, object: &Object) -> bool {
        (self.kind, &self.router) == (object.kind, &object.name)
    }
}

/// Holds back the object of each label that could not be decoded. Returns the routers in doubt, and
/// whether a label belongs to no object.
pub(crate) fn place(errors: &[LabelError], objects: &mut [Object]) -> (Vec<Doubt>, bool) {
    if errors.is_empty() {
        return (Vec::new(), false);
    }
    let has_rule =
        |it: &Object| it.kind.section == Section::Routers && it.kind.protocol != Protocol::Udp;
    let keys = objects.iter().map(|it| it.key().to_ascii_lowercase());
    let by_key: HashMap<_, _> = keys.enumerate().rev().map(|(at, key)| (key, at)).collect();
    let (mut doubts, mut unplaced, mut all_in_doubt) = (Vec::new(), HashSet::new(), false);
    for (index, error) in errors.iter().enumerate() {
        let key = error.key.to_ascii_lowercase();
        if let Some((dot, _)) = key.match_indices('.').nth(3)
            && let Some(&at) = by_key.get(&key[..dot])
        {
            let (object, field) = (&mut objects[at], &key[dot + 1..]);
            object.is_held_back = true;
            let is_matching = field.starts_with("priority") || field.starts_with("entrypoints");
            if has_rule(object) && (is_matching || error.reason == Reason::UnknownLabel) {
                doubts.push(Doubt::about(object, index));
            } else if field == "tls" && object.middlewares().next().is_some() {
                doubts.push(Doubt { is_covered: false, ..Doubt::about(object, index) });
            }
            continue;
        }
        unplaced.extend(key.split('.').map(str::to_owned));
        // It may be any router's priority.
        if error.reason != Reason::ForbiddenLabel && !std::mem::replace(&mut all_in_doubt, true) {
            let routers = objects.iter().filter(|it| has_rule(it));
            doubts.extend(routers.map(|it| Doubt { is_covered: true, ..Doubt::about(it, index) }));
        }
    }
    for object in objects {
        object.is_held_back |= unplaced.contains(&object.name.to_ascii_lowercase());
    }
    (doubts, !unplaced.is_empty())
}

/// Leaves out the routers in doubt that cannot safely fail closed, and marks their errors.
/// The container's other routers are then closed, since they could lead to the same server without
/// a guard. Returns whether that happened.
pub(crate) fn close(
    doubts: &[Doubt],
    objects: &mut Vec<Object>,
    errors: &mut [LabelError],
) -> bool {
    let mut lacks_a_router = false;
    for doubt in doubts {
        let position = objects.iter().position(|it| doubt.is_about(it));
        let exact = position.filter(|at| objects[*at].rule.hosts.is_some());
        match (exact, position) {
            (Some(at), _) => outrank_siblings(at, objects),
            // Routers come last, so the other objects keep their indexes.
            (None, Some(at)) => drop(objects.remove(at)),
            (None, None) => {}
        }
        if exact.is_none() || !doubt.is_covered {
            lacks_a_router = true;
            if let Some(error) = errors.get_mut(doubt.error) {
                let is_explained = exact.is_some() || error.reason == Reason::HostNotAllowed;
                error.consequence = if is_explained { CLOSES_THE_OTHERS } else { DROPS_A_ROUTER };
            }
        }
    }
    let routers = objects.iter_mut().filter(|it| it.kind.section == Section::Routers);
    routers.for_each(|router| router.is_held_back |= lacks_a_router);
    lacks_a_router
}

/// A router with middlewares whose priority was lost must not fall behind its container's open ones.
fn outrank_siblings(at: usize, objects: &mut [Object]) {
    let router = &objects[at];
    let open = objects.iter().filter(|it| it.kind == router.kind && !it.is_held_back);
    let highest = open.map(Object::priority).max().filter(|it| *it >= router.priority());
    if let Some(highest) = highest
        && router.fields.contains_key("middlewares")
    {
        objects[at].fields.entry("priority").or_insert((highest + 1).into());
    }
}
