//! Which router gets a request, as far as its host and path decide.

use std::cmp::Reverse;

use regex::Regex;
use serde::Serialize;

use super::merge::{Configuration, Route};
use super::syntax::Protocol;
use super::syntax::expression::{Call, Expression};
use super::syntax::rule::{self, canonical_host};

/// What we know of a request.
pub struct Request<'a> {
    /// Its host, without a port.
    pub host: &'a str,
    /// Its path; `None` for any.
    pub path: Option<&'a str>,
}

/// What becomes of a router whose rule can match a [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum Chance {
    /// It gets the request on its entry points, unless an earlier router does.
    Wins,
    /// It may get the request, depending on something that we do not know, such as a header.
    #[strum(to_string = "may win")]
    MayWin,
    /// An earlier router gets the request on every entry point where this one could.
    Loses,
}

impl Request<'_> {
    /// The routers that can match it, in the order in which Traefik tries them.
    pub fn routers<'c>(&self, configuration: &'c Configuration) -> Vec<(&'c Route, Chance)> {
        let mut routes = Vec::from_iter(&configuration.routes);
        routes.sort_by_key(|it| Reverse((it.protocol == Protocol::Tcp, it.rank)));
        let mut found = Vec::<(&Route, Chance)>::new();
        for route in routes {
            // A UDP router has no rule.
            let Ok(rule) = rule::parse(route.protocol, &route.rule) else { continue };
            let is_hidden =
                || found.iter().any(|(it, chance)| *chance == Chance::Wins && hides(it, route));
            let chance = match rule.may_hold(&|call| self.meets(route.protocol, call)) {
                Some(false) => continue,
                _ if is_hidden() => Chance::Loses,
                Some(true) => Chance::Wins,
                None => Chance::MayWin,
            };
            found.push((route, chance));
        }
        found
    }

    /// Whether the request meets one matcher. `None` if we cannot tell, as with the `{variables}`
    /// of Traefik's old syntax.
    fn meets(&self, protocol: Protocol, call: &Call) -> Option<bool> {
        let (matcher, host) = (rule::matcher(protocol, &call.name)?, canonical_host(self.host));
        let verdicts = call.arguments.iter().map(|argument| match matcher {
            // A TCP catch-all most likely has its own port, which the request may not be for.
            "HostSNI" if argument == "*" => None,
            "Host" | "HostHeader" | "HostSNI" => {
                let wildcard = host.split_once('.').map(|(_, rest)| format!("*.{rest}"));
                let argument = canonical_host(argument);
                Some(argument == host || Some(argument) == wildcard)
            }
            "HostRegexp" | "HostSNIRegexp" => Some(Regex::new(argument).ok()?.is_match(&host)),
            "PathRegexp" => Some(Regex::new(argument).ok()?.is_match(self.path?)),
            "Path" | "PathPrefix" if argument.contains('{') => None,
            "PathPrefix" if argument == "/" => Some(true),
            "PathPrefix" => Some(self.path?.starts_with(argument)),
            "Path" => Some(self.path? == argument),
            _ => None,
        });
        Expression::Any(verdicts.map(Expression::Call).collect()).may_hold(&|verdict| *verdict)
    }
}

/// Whether `first` listens wherever `later` does.
fn hides(first: &Route, later: &Route) -> bool {
    let has_them = later.entry_points.iter().all(|it| first.entry_points.contains(it));
    first.has_tls == later.has_tls
        && has_them
        && first.entry_points.is_empty() == later.entry_points.is_empty()
}
