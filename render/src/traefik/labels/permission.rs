//! Refuses the routers and middlewares that an owner may not have when the URL reserves hosts.

use model::{Labels, Reason};
use serde_json::Value;

use super::error::LabelError;
use super::object::{Object, Section};
use crate::traefik::hosts::Permit;
use crate::traefik::syntax::Protocol;

/// Checks a middleware, or a router whose rule has been parsed.
pub(crate) fn check(
    object: &Object,
    permit: Option<Permit>,
    labels: &Labels,
) -> Result<(), LabelError> {
    let Some(permit) = permit else { return Ok(()) };
    let refuse = |field, rest: &str| {
        Err(LabelError::new(&object.label(labels, field), Reason::HostNotAllowed, rest))
    };
    let (field, service) = match object.kind.section {
        Section::Routers => ("service", object.fields.get("service")),
        _ => ("errors.service", object.fields.get("errors").and_then(|it| it.get("service"))),
    };
    // Traefik's API shows every team's middlewares, and with them their passwords.
    if service.and_then(Value::as_str).is_some_and(is_traefiks_own) {
        let rest = "names one of Traefik's own services, which only a supplier may: remove it, or \
                    have this service added to supplier= in Traefik's parameters";
        return refuse(field, rest);
    }
    let has_rule = object.kind.section == Section::Routers && object.kind.protocol != Protocol::Udp;
    if has_rule && let Some(rest) = permit.refuses(&object.rule) {
        return refuse("rule", &rest);
    }
    Ok(())
}

/// Traefik treats every name that ends in `@internal` as one of its own services.
fn is_traefiks_own(service: &str) -> bool {
    service.ends_with("@internal") && service != "noop@internal"
}
