//! A router's rule: whether Traefik can read it, and which requests it is about.

use super::expression::{self, Call, Expression};
use super::protocol::Protocol;
use crate::typo;

/// The matchers of both rule syntaxes. `matchers` says which syntax takes which.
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

/// What a rule matches.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rule {
    /// A canonical form. It is equal for rules that differ only in spacing, quotes, letter case or
    /// the order of operands.
    pub meaning: String,
    /// The only hosts that it matches, in lower case. `None` if it can match any other.
    pub hosts: Option<Vec<String>>,
    /// The exact hosts that it names, except under a `!`.
    pub named_hosts: Vec<String>,
    /// The named hosts for which it matches every request.
    pub whole_hosts: Vec<String>,
}

impl Rule {
    pub fn of(protocol: Protocol, parsed: &Expression<Call>) -> Self {
        let write = |call: &Call| {
            let arguments = exact_hosts(protocol, call).unwrap_or_else(|| call.arguments.clone());
            format!("{}{arguments:?}", call.name.to_lowercase())
        };
        let hosts_in = |calls: Vec<&Call>| {
            let of_hosts = calls.into_iter().filter(|call| is_about_hosts(protocol, call));
            let names = of_hosts.flat_map(|call| &call.arguments).filter(|it| !it.contains('*'));
            names.map(|host| canonical_host(host)).collect()
        };
        Self {
            named_hosts: hosts_in(parsed.affirmed(true)),
            whole_hosts: hosts_in(parsed.sufficient()),
            meaning: parsed.to_text(&write, <[String]>::sort),
            hosts: parsed.required(&|call| exact_hosts(protocol, call)),
        }
    }

    /// Whether some host may be matched by both.
    pub fn may_overlap(&self, other: &Self) -> bool {
        match (&self.hosts, &other.hosts) {
            (Some(ours), Some(theirs)) => ours.iter().any(|host| theirs.contains(host)),
            _ => true,
        }
    }
}

/// The hosts that `call` names, if it is a matcher of hosts and has no wildcard.
fn exact_hosts(protocol: Protocol, call: &Call) -> Option<Vec<String>> {
    let is_exact =
        is_about_hosts(protocol, call) && !call.arguments.iter().any(|it| it.contains('*'));
    is_exact.then(|| call.arguments.iter().map(|host| canonical_host(host)).collect())
}

fn is_about_hosts(protocol: Protocol, call: &Call) -> bool {
    matches!(matcher(protocol, &call.name), Some("Host" | "HostHeader" | "HostSNI"))
}

/// A form that is equal for all spellings that Traefik treats as one host.
pub(crate) fn canonical_host(host: &str) -> String {
    host.trim_end_matches('.').to_lowercase()
}

/// Checks the grammar and the matchers' names. An error finishes a sentence about the rule, and
/// quotes no argument: a `Header` matcher may hold a secret.
pub(crate) fn parse(protocol: Protocol, rule: &str) -> Result<Expression<Call>, String> {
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
        return Ok(parsed);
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

/// Traefik takes `PathPrefix`, `pathprefix`, `PATHPREFIX` and `Pathprefix`.
fn is_spelling(typed: &str, matcher: &str) -> bool {
    typed.eq_ignore_ascii_case(matcher)
        && (typed == matcher
            || !typed.contains(char::is_lowercase)
            || !typed[1..].contains(char::is_uppercase))
}
