//! The checks of one router's own fields.

use model::{Labels, Reason};
use serde_json::Value;

use super::error::LabelError;
use super::object::{Object, lacks_provider};
use crate::traefik::options::Options;
use crate::traefik::syntax::rule::{self, Rule};
use crate::traefik::syntax::{Protocol, matchers};

/// Traefik reserves the thousand highest priorities for its own routers.
pub(crate) const MAX_PRIORITY: i64 = i64::MAX - 1000;

/// Gives the router the default rule if it has none, and checks that Traefik takes its rule. `name`
/// is the container's default name.
pub(crate) fn settle_rule(
    router: &mut Object,
    name: &str,
    labels: &Labels,
    options: &Options,
) -> Result<(), LabelError> {
    let protocol = router.kind.protocol;
    if protocol == Protocol::Udp {
        return Ok(());
    }
    let is_missing = router.text("rule").is_empty();
    if is_missing && protocol == Protocol::Tcp {
        let rest = "is missing: a TCP router needs a rule";
        return Err(at_rule(router, labels, Reason::IncompleteRouter, rest));
    }
    if is_missing && router.fields.contains_key("rule") && router.middlewares().next().is_some() {
        // Most likely a variable that was not set. The guard would end up on another host.
        let rest = "is empty: set it, or remove it to get the default rule";
        return Err(at_rule(router, labels, Reason::InvalidLabel, rest));
    }
    if is_missing {
        let rule = options.default_rule.evaluate(name, labels).unwrap_or_default();
        router.fields.insert("rule".to_owned(), rule.into());
        router.has_default_rule = true;
    }

    let parsed = match rule::parse(protocol, router.text("rule")) {
        Ok(parsed) => parsed,
        Err(_) if is_missing => {
            let rest = "is missing, and defaultRule gives no rule that Traefik can read: set the \
                        label, or correct defaultRule";
            return Err(at_rule(router, labels, Reason::IncompleteRouter, rest));
        }
        Err(rest) => return Err(at_rule(router, labels, Reason::InvalidLabel, &rest)),
    };
    let is_v3 = options.uses_v3_syntax(router.text("ruleSyntax"));
    if let Some(rest) =
        matchers::rejection(protocol, &parsed, is_v3, router.has_tls(), options.version)
    {
        return Err(at_rule(router, labels, Reason::RejectedRule, &rest));
    }
    router.rule = Rule::of(protocol, &parsed);
    Ok(())
}

fn at_rule(router: &Object, labels: &Labels, reason: Reason, rest: &str) -> LabelError {
    LabelError::new(&router.label(labels, "rule"), reason, rest)
}

/// Also removes a priority that is too high, or Traefik would disable the closed router too.
pub(crate) fn check_priority(router: &mut Object, labels: &Labels) -> Result<(), LabelError> {
    if router.priority() <= MAX_PRIORITY {
        return Ok(());
    }
    router.fields.remove("priority");
    let rest = format!("must be at most {MAX_PRIORITY}");
    Err(LabelError::new(&router.label(labels, "priority"), Reason::InvalidLabel, rest))
}

pub(crate) fn check_tls_options(router: &mut Object, labels: &Labels) -> Result<(), LabelError> {
    let Some(Value::Object(tls)) = router.fields.get_mut("tls") else { return Ok(()) };
    let is_unused = tls.get("passthrough").is_some_and(|it| *it == true);
    let name =
        tls.get("options").and_then(Value::as_str).filter(|it| *it != "default" && !is_unused);
    let Some(rest) = name.and_then(lacks_provider) else { return Ok(()) };
    // Reset the options, or Traefik would disable the closed router too.
    tls.insert("options".to_owned(), "default".into());
    Err(LabelError::new(&router.label(labels, "tls.options"), Reason::MissingReference, rest))
}
