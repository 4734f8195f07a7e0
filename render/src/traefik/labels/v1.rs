//! Labels of Traefik 1, which later releases ignore.

use model::{Labels, Reason, Warning, WarningReason};

use super::error::LabelError;
use super::object::{Object, Section};
use super::tree::after_root;

/// `traefik.port`, `traefik.frontend.rule` and the like, also under a v1 segment's name.
pub(crate) fn is_v1(key: &str) -> bool {
    const NAMES: [&str; 5] = ["frontend", "backend", "port", "protocol", "weight"];
    let mut segments = after_root(key).unwrap_or_default().split('.').take(2);
    segments.any(|segment| NAMES.iter().any(|name| name.eq_ignore_ascii_case(segment)))
}

fn is_guard(key: &str) -> bool {
    let key = key.to_lowercase();
    key.contains(".frontend.auth.") || key.contains(".frontend.whitelist")
}

/// The error for a container that has v1 labels and no other route. `None` if it has no v1 labels.
pub(crate) fn as_only_route(labels: &Labels) -> Option<LabelError> {
    let key = labels.keys().find(|key| is_v1(key))?;
    let rest = "is a Traefik v1 label: replace the v1 labels with traefik.http.routers.* and \
                traefik.http.services.*";
    Some(LabelError::new(key, Reason::TraefikV1Label, rest))
}

/// Handles v1 labels in a container that also has a router with a rule. They are leftovers, and get
/// only warnings. But if one is a guard, every HTTP router without a guard is held back.
pub(crate) fn as_leftovers(
    labels: &Labels,
    objects: &mut [Object],
    warnings: &mut Vec<Warning>,
) -> Option<LabelError> {
    let mut error = None;
    for key in labels.keys().filter(|key| is_v1(key)) {
        if is_guard(key) && hold_back_unguarded(objects) {
            let rest = "is a guard of Traefik v1, which has no effect, so the routers without a \
                        guard answer 503: move it to a middleware and name that, or remove it";
            error.get_or_insert(LabelError::new(key, Reason::TraefikV1Label, rest));
        } else {
            let rest = "is a Traefik v1 label, which has no effect: remove it, or set its \
                        equivalent under traefik.http.*";
            warnings.push(Warning::about(key, WarningReason::IgnoredLabel, rest));
        }
    }
    error
}

/// Holds back each HTTP router that has no guard. Returns whether there was one.
fn hold_back_unguarded(objects: &mut [Object]) -> bool {
    let is_harmless = |it: &&Object| {
        it.kind.section == Section::Middlewares
            && !it.is_guard()
            && !it.fields.contains_key("chain")
    };
    let harmless: Vec<_> = objects.iter().filter(is_harmless).map(|it| it.name.clone()).collect();
    let mut has_any = false;
    for router in objects.iter_mut().filter(|it| it.is_http_router()) {
        if router.middlewares().all(|name| harmless.iter().any(|it| it == name)) {
            router.is_held_back = true;
            has_any = true;
        }
    }
    has_any
}
