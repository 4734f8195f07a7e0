//! What a bad label costs: the one object that it can be placed in, or else its container.
//!
//! A router that is held back answers 503 under its rule. If its priority or entry points are in
//! doubt, that could take other teams' requests, so it does so only on hosts that it names exactly.

use model::{Problem, Reason, strip_prefix};

use super::object::{Kind, Object, Section};
use crate::traefik::syntax::{Protocol, rule};

/// A router that may get other requests than its labels, as far as they were read, say.
pub(crate) struct Doubt {
    kind: Kind,
    router: String,
    /// Whether the rule is the router's own. If not, the label at fault may have been its rule.
    has_rule: bool,
    /// The index of the problem that raises the doubt.
    problem: usize,
}

impl Doubt {
    pub fn about(router: &Object, problem: usize) -> Self {
        let has_rule = !router.text("rule").is_empty();
        Self { kind: router.kind, router: router.name.clone(), has_rule, problem }
    }

    fn is_about(&self, object: &Object) -> bool {
        (self.kind, &self.router) == (object.kind, &object.name)
    }
}

/// Holds back the object of each label that could not be decoded. Returns the routers in doubt, and
/// whether a label belongs to no object.
pub(crate) fn place(problems: &[Problem], objects: &mut [Object]) -> (Vec<Doubt>, bool) {
    let has_rule =
        |it: &Object| it.kind.section == Section::Routers && it.kind.protocol != Protocol::Udp;
    let (mut doubts, mut is_unplaced, mut all_in_doubt) = (Vec::new(), false, false);
    for (index, problem) in problems.iter().enumerate() {
        let key = problem.label.as_deref().unwrap_or_default();
        if let Some((field, object)) =
            objects.iter_mut().find_map(|it| Some((it.field_in(key)?, it)))
        {
            object.is_held_back = true;
            let is_matching =
                ["priority", "entrypoints"].iter().any(|it| strip_prefix(field, it).is_some());
            if has_rule(object) && (is_matching || problem.reason == Reason::UnknownLabel) {
                doubts.push(Doubt::about(object, index));
            }
            continue;
        }
        is_unplaced = true;
        for object in objects.iter_mut() {
            object.is_held_back |= key.split('.').any(|it| it.eq_ignore_ascii_case(&object.name));
        }
        // It may be any router's priority.
        if problem.reason != Reason::ForbiddenLabel && !std::mem::replace(&mut all_in_doubt, true) {
            let routers = objects.iter().filter(|it| has_rule(it));
            doubts.extend(routers.map(|it| Doubt { has_rule: true, ..Doubt::about(it, index) }));
        }
    }
    (doubts, is_unplaced)
}

/// Leaves out the routers in doubt that cannot safely fail closed, and says so in their problems.
/// The container's other routers are then closed, since they could lead to the same server without
/// a guard. Returns whether that happened.
pub(crate) fn close(doubts: &[Doubt], objects: &mut Vec<Object>, problems: &mut [Problem]) -> bool {
    const OUTCOME: &str = " A router that it may belong to is left out, as its rule is unknown or \
                           names no exact host, and the container's other routers are closed.";
    let mut lacks_a_router = false;
    for doubt in doubts {
        let position = objects.iter().position(|it| doubt.is_about(it));
        let is_exact =
            |at: &usize| rule::names_exact_hosts(doubt.kind.protocol, objects[*at].text("rule"));
        let exact = position.filter(is_exact);
        match (exact, position) {
            (Some(at), _) => outrank_siblings(at, objects),
            // Routers come last, so the other objects keep their indexes.
            (None, Some(at)) => drop(objects.remove(at)),
            (None, None) => {}
        }
        if exact.is_none() || !doubt.has_rule {
            lacks_a_router = true;
            let problem =
                problems.get_mut(doubt.problem).filter(|it| !it.message.ends_with(OUTCOME));
            problem.into_iter().for_each(|problem| problem.message.push_str(OUTCOME));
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
