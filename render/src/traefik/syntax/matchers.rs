//! The arguments that each matcher accepts in each rule syntax. Traefik disables a router whose
//! rule has any others.

use super::expression::{Call, Expression};
use super::protocol::Protocol;
use super::scalar::is_range;
use super::version::Version;
use super::{go_regex, rule};

const OLD_SYNTAX: &str = "or set the router's ruleSyntax to v2 (ruleSyntax=v2 in the URL, if that \
                          is Traefik's default)";

/// Why Traefik would disable the router, as the rest of a sentence about its rule. It quotes no
/// argument: a `Header` matcher may hold a secret.
pub(crate) fn rejection(
    protocol: Protocol,
    rule: &Expression<Call>,
    is_v3: bool,
    has_tls: bool,
    version: Version,
) -> Option<String> {
    let calls: Vec<_> = (rule.calls().into_iter())
        .filter_map(|call| Some((rule::matcher(protocol, &call.name)?, &call.arguments[..])))
        .collect();
    let rest = calls.iter().find_map(|&(name, arguments)| {
        let rest = if arguments.iter().any(String::is_empty) {
            Some("with an empty argument: fill it in".to_owned())
        } else if is_v3 {
            in_v3(name, arguments)
        } else {
            in_v2(name, arguments)
        };
        let rest = rest.or_else(|| in_both(name, arguments, is_v3, version).map(str::to_owned));
        Some(format!("{name} {}", rest?))
    });
    let first_host = calls.iter().find(|(name, _)| *name == "HostSNI").map(|it| &it.1[0]);
    let rest = rest.or_else(|| {
        (!has_tls && first_host.is_some_and(|host| host != "*")).then(|| {
            "HostSNI with a name, and no TLS: set tls=true, or use HostSNI(`*`)".to_owned()
        })
    });
    Some(format!("makes Traefik {version} disable the router, as it uses {}", rest?))
}

fn in_v3(name: &str, arguments: &[String]) -> Option<String> {
    let renamed = |new| Some(format!("of the old syntax: write {new}, {OLD_SYNTAX}"));
    let (counts, pattern) = match name {
        "Headers" => return renamed("Header"),
        "HeadersRegexp" => return renamed("HeaderRegexp"),
        "HostHeader" => return renamed("Host"),
        "Header" => (2..=2, None),
        "HeaderRegexp" => (2..=2, arguments.get(1)),
        "Query" => (1..=2, None),
        "QueryRegexp" => (1..=2, arguments.get(1)),
        "HostRegexp" | "PathRegexp" | "HostSNIRegexp" => (1..=1, arguments.first()),
        _ => (1..=1, None),
    };
    if *counts.end() == 1 && arguments.len() > 1 {
        Some(format!("with several values: write {name}(`a`) || {name}(`b`), {OLD_SYNTAX}"))
    } else if !counts.contains(&arguments.len()) {
        Some("with the wrong number of arguments: give it a name and a value".to_owned())
    } else {
        pattern.filter(|it| !go_regex::compiles(it)).map(|_| {
            r"with a malformed regex: correct it, and write .+\.example\.com for *.example.com"
                .to_owned()
        })
    }
}

fn in_v2(name: &str, arguments: &[String]) -> Option<String> {
    let pieces = || arguments.iter().flat_map(|it| it.splitn(2, '='));
    let rest = match name {
        "Header" | "HeaderRegexp" | "PathRegexp" | "QueryRegexp" => {
            "of the new syntax: use Headers, HeadersRegexp, Path or Query"
        }
        "Headers" | "HeadersRegexp" if arguments.len() % 2 == 1 => {
            "with an odd number of arguments: give it names and values"
        }
        "Query" if pieces().count() % 2 == 1 => "without a value: write name=value",
        "HeadersRegexp"
            if !arguments.iter().skip(1).step_by(2).all(|it| go_regex::compiles(it)) =>
        {
            "with a malformed regex: correct it"
        }
        "HostRegexp" | "HostSNIRegexp" | "Path" | "PathPrefix" | "Query"
            if !arguments.iter().all(|it| is_template(it)) =>
        {
            "with a malformed variable: write {name} or {name:regex}"
        }
        _ => return None,
    };
    Some(rest.to_owned())
}

fn in_both(
    name: &str,
    arguments: &[String],
    is_v3: bool,
    version: Version,
) -> Option<&'static str> {
    let is_server_name = |name: &str| {
        let rest = name.strip_prefix("*.").filter(|_| is_v3 && version.is_at_least(3, 7));
        let others: &[u8] = if version.is_at_least(3, 4) { b".-:_" } else { b".-:" };
        let mut bytes = rest.unwrap_or(name).bytes();
        name == "*" || bytes.all(|byte| byte.is_ascii_alphanumeric() || others.contains(&byte))
    };
    arguments.iter().find_map(|it| match name {
        "Host" | "HostHeader" | "HostRegexp" | "HostSNIRegexp" if !it.is_ascii() => {
            Some("with a name that is not ASCII: write it in Punycode")
        }
        "Path" | "PathPrefix" if !it.starts_with('/') => Some("with no leading slash: add one"),
        "ClientIP" if !is_range(it) => {
            Some("with no address: give one, or a range like 10.0.0.0/8")
        }
        "HostSNI" if !is_server_name(it) => {
            Some("with no host name: give one, or use HostSNIRegexp")
        }
        "ALPN" if it == "acme-tls/1" => Some("with the protocol that it keeps for ACME: remove it"),
        _ => None,
    })
}

/// Text with variables in braces, which may nest.
fn is_template(text: &str) -> bool {
    let (mut depth, mut start) = (0_usize, 0);
    for (at, brace) in text.match_indices(['{', '}']) {
        match (brace, depth) {
            ("{", 0) => (depth, start) = (1, at + 1),
            ("{", _) => depth += 1,
            (_, 0) => return false,
            (_, 1) => {
                let variable = &text[start..at];
                let (name, pattern) = variable.split_once(':').unwrap_or((variable, ".+"));
                if name.is_empty() || pattern.is_empty() || !go_regex::compiles(pattern) {
                    return false;
                }
                depth = 0;
            }
            _ => depth -= 1,
        }
    }
    depth == 0
}
