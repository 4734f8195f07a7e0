//! Which labels may hold secrets, and how reports show text that may have one.
//!
//! No report shows a middleware's values at all. Every other value passes through [`mask`].

use crate::traefik::expression::{self, Call};
use crate::{prometheus, traefik};

const MASK: &str = "***";

/// A consumer whose answer may contain secret label values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Consumer {
    /// Its labels hold scrape parameters.
    Prometheus,
    /// Its labels hold passwords and API keys.
    Traefik,
}

/// The only consumer that may read the label `key`; `None` if it holds no secret.
pub fn reader_of(key: &str) -> Option<Consumer> {
    if traefik::may_hold_a_secret(key) {
        Some(Consumer::Traefik)
    } else {
        prometheus::may_hold_a_secret(key).then_some(Consumer::Prometheus)
    }
}

/// A rule without its header and query values, or a URL or path without its user, password and
/// parameter values. Other text stays as it is.
pub fn mask(text: &str) -> String {
    let Some(rule) = expression::parse(text) else {
        // A rule that cannot be read may have its secret anywhere.
        let may_be_a_rule = text.contains(['`', '"']) && !is_url_or_path(text);
        return if may_be_a_rule { MASK.to_owned() } else { mask_url(text) };
    };
    if rule.calls().into_iter().any(tests_values) {
        rule.to_text(&mask_call, |_| {})
    } else {
        text.to_owned()
    }
}

fn is_url_or_path(text: &str) -> bool {
    let rest = text.trim_start_matches(|it: char| it.is_ascii_alphanumeric());
    text.starts_with('/') || rest.starts_with("://")
}

fn tests_values(call: &Call) -> bool {
    let name = call.name.to_lowercase();
    name.starts_with("header") || name.starts_with("query")
}

/// Masks the values in a call. Arguments alternate between names and values, except that the old
/// syntax of `Query` has `name=value` in one argument.
fn mask_call(call: &Call) -> String {
    let arguments = call.arguments.iter().enumerate().map(|(index, argument)| {
        if !tests_values(call) {
            format!("`{argument}`")
        } else if index % 2 == 1 {
            format!("`{MASK}`")
        } else {
            format!("`{}`", mask_pair(argument).as_ref().unwrap_or(argument))
        }
    });
    format!("{}({})", call.name, Vec::from_iter(arguments).join(", "))
}

fn mask_url(text: &str) -> String {
    // Prometheus escapes a question mark that a discovery left in a path.
    let text = text.replacen("%3F", "?", 1);
    let mut masked = text.clone();
    if let Some((start, query)) = text.split_once('?') {
        if query.contains('@') && !text.starts_with('/') {
            // The question mark may be part of a password, so no part is safe to show.
            let scheme = start.split_once("://").map(|(scheme, _)| format!("{scheme}://"));
            return scheme.unwrap_or_default() + MASK;
        }
        let pairs = query.split('&').map(|it| mask_pair(it).unwrap_or_else(|| MASK.to_owned()));
        masked = format!("{start}?{}", Vec::from_iter(pairs).join("&"));
    }
    // A password may contain any character, so mask everything up to the last `@`.
    let Some((credentials, place)) = masked.rsplit_once('@') else { return masked };
    match credentials.split_once("://") {
        Some((scheme, _)) => format!("{scheme}://{MASK}@{place}"),
        None => format!("{MASK}@{place}"),
    }
}

fn mask_pair(pair: &str) -> Option<String> {
    pair.split_once('=').map(|(name, _)| format!("{name}={MASK}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_go_and_names_stay() {
        for (text, masked) in [
            ("Host(`a`)&&Path(`/b?c`)", "Host(`a`)&&Path(`/b?c`)"),
            ("Host(`a`) && !header(\"K\", \"s)`\")", "Host(`a`) && !header(`K`, `***`)"),
            (
                "Headers(`a`,`s`,`b`,`s`) || Query(`k=s`)",
                "Headers(`a`, `***`, `b`, `***`) || Query(`k=***`)",
            ),
            (
                "(Host(`a`) || Host(`b`)) && QueryRegexp(`k`, `s`)",
                "(Host(`a`) || Host(`b`)) && QueryRegexp(`k`, `***`)",
            ),
            ("Header(`k`, `s`", "***"),
            ("http://127.0.0.1:80/metrics", "http://127.0.0.1:80/metrics"),
            ("https://ann:s/@@127.0.0.1/a?k=s&s", "https://***@127.0.0.1/a?k=***&***"),
            ("http://127.0.0.1/\"a\"?k=s", "http://127.0.0.1/\"a\"?k=***"),
            ("/metrics%3Ftoken=s", "/metrics?token=***"),
            ("/metrics?user=a@b", "/metrics?user=***"),
        ] {
            assert_eq!(mask(text), masked);
        }
    }

    #[test]
    fn no_character_in_a_password_lets_any_of_it_show() {
        let characters = (' '..='~').flat_map(|it| [it.to_string(), format!("%{:02X}", it as u8)]);
        for character in characters {
            for (scheme, rest) in [("http://", ""), ("", ""), ("http://", "/a?key=secret")] {
                let masked = mask(&format!("{scheme}ann:one{character}two=three@127.0.0.9{rest}"));
                for part in ["ann", "one", "two", "three", "secret"] {
                    assert!(!masked.contains(part), "{character}: {masked}");
                }
            }
        }
    }
}
