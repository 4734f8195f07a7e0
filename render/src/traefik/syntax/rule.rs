//! Whether Traefik can read a router's rule. It disables a router whose rule it cannot read, so
//! such a rule must not replace the working one of an older revision.

use super::expression;
use super::protocol::Protocol;
use crate::typo;

/// The matchers of both rule syntaxes: Traefik's static configuration chooses, and we cannot see it.
const HTTP: [&str; 14] = [
    "Host",
    "HostRegexp",
    "HostHeader",
    "Path",
    "PathPrefix",
    "PathRegexp",
    "Header",
    "HeaderRegexp",
    "Headers",
    "HeadersRegexp",
    "Query",
    "QueryRegexp",
    "Method",
    "ClientIP",
];
const TCP: [&str; 4] = ["HostSNI", "HostSNIRegexp", "ClientIP", "ALPN"];

/// Checks the grammar and the matchers' names. An error finishes a sentence about the rule, and
/// quotes no argument: a `Header` matcher may hold a secret.
pub(crate) fn check(protocol: Protocol, rule: &str) -> Result<(), String> {
    let matchers = matchers(protocol);
    let parsed = expression::parse(rule).ok_or_else(|| {
        format!(
            "is not a rule: write matchers such as {}(`example.com`), with backticks, and join \
             them with && or ||",
            matchers[0]
        )
    })?;
    let calls = parsed.calls();
    let Some(call) = calls.iter().find(|it| matcher(protocol, &it.name).is_none()) else {
        return Ok(());
    };
    let fix = match typo::nearest(&call.name, matchers.iter().copied(), |name| name) {
        Some(nearest) => format!("the nearest is {nearest}"),
        None => format!("use one of {}", matchers.join(", ")),
    };
    Err(format!("uses the matcher {}, which Traefik lacks: {fix}", call.name))
}

/// The matcher that `typed` is a spelling of.
pub(crate) fn matcher(protocol: Protocol, typed: &str) -> Option<&'static str> {
    matchers(protocol).iter().copied().find(|matcher| is_spelling(typed, matcher))
}

fn matchers(protocol: Protocol) -> &'static [&'static str] {
    if protocol == Protocol::Tcp { &TCP } else { &HTTP }
}

/// Whether every alternative of the rule names a host, with no wildcard.
pub(crate) fn names_exact_hosts(protocol: Protocol, rule: &str) -> bool {
    expression::parse(rule).is_some_and(|rule| {
        rule.requires(&|call| {
            matches!(matcher(protocol, &call.name), Some("Host" | "HostHeader" | "HostSNI"))
                && !call.arguments.iter().any(|host| host.contains('*'))
        })
    })
}

/// Traefik takes `PathPrefix`, `pathprefix`, `PATHPREFIX` and `Pathprefix`.
fn is_spelling(typed: &str, matcher: &str) -> bool {
    typed.eq_ignore_ascii_case(matcher)
        && (typed == matcher
            || !typed.contains(char::is_lowercase)
            || !typed[1..].contains(char::is_uppercase))
}
