//! The URL parameters that stand in for the options of Traefik's ECS provider.

use std::collections::BTreeSet;

use model::{Home, Owner};

use super::hosts::{Hosts, Permit};
use super::service_name::ServiceName;
use super::syntax::{Constraints, Template, Version, scalar};
use crate::size::Limit;

/// The longest value of a parameter, in bytes.
const MAX_LENGTH: usize = 4096;

/// How `/traefik` reads labels.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The release that will read the document.
    pub version: Version,
    /// Whether Traefik's `core.defaultRuleSyntax` is v2.
    has_v2_default: bool,
    pub(crate) exposed_by_default: bool,
    pub(crate) default_rule: Template,
    pub(crate) constraints: Option<Constraints>,
    /// The services whose middlewares and services others may use.
    pub(crate) suppliers: Vec<ServiceName>,
    pub(crate) hosts: Hosts,
    pub(crate) audience: Audience,
    pub(crate) omits_safeguards: bool,
    pub(crate) limit: Limit,
}

/// The parameter `traffic`: whose requests the routers are for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Audience {
    /// Each deployment gets the weight that ECS gives it.
    #[default]
    Production,
    /// Each service's newest ready deployment gets all the traffic.
    Test,
    /// Every ready task is a server.
    All,
}

/// Why a parameter was refused: one sentence that names it and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{parameter} {rest}.")]
pub struct OptionError {
    parameter: String,
    rest: String,
}

impl Options {
    /// The names that [`set`](Self::set) takes.
    pub const PARAMETERS: [&str; 9] = [
        "version",
        "exposedByDefault",
        "defaultRule",
        "constraints",
        "ruleSyntax",
        "supplier",
        "host",
        "catchAll",
        "traffic",
    ];

    /// Whether a URL may have the parameter several times.
    pub fn is_repeatable(name: &str) -> bool {
        ["supplier", "host", "catchAll"].contains(&name)
    }

    /// Sets one parameter from its decoded value.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), OptionError> {
        self.read(name, value)
            .map_err(|rest| OptionError { parameter: name.escape_debug().to_string(), rest })
    }

    fn read(&mut self, name: &str, value: &str) -> Result<(), String> {
        if value.len() > MAX_LENGTH {
            return Err(format!("has {} bytes: use at most {MAX_LENGTH}", value.len()));
        }
        let wrong = |fix| format!("is {value:?}: {fix}");
        match name {
            "version" => {
                self.version = Version::parse(value).ok_or_else(|| {
                    format!("is {value:?}: name your Traefik's release, 2.11 or 3.x, as in 3.7.1")
                })?;
            }
            "exposedByDefault" => {
                self.exposed_by_default = scalar::boolean(value)
                    .ok_or_else(|| format!("is {value:?}: use true or false"))?;
            }
            "ruleSyntax" if ["v2", "v3"].contains(&value) => self.has_v2_default = value == "v2",
            "ruleSyntax" => return Err(format!("is {value:?}: use v2 or v3")),
            "traffic" => {
                self.audience = value
                    .parse()
                    .map_err(|_| format!("is {value:?}: use production, test or all"))?;
            }
            "defaultRule" => self.default_rule = Template::parse(value)?,
            "constraints" if value.is_empty() => self.constraints = None,
            "constraints" => self.constraints = Some(Constraints::parse(value)?),
            "supplier" => self.suppliers.push(ServiceName::exact(value).map_err(wrong)?),
            "host" => self.hosts.reserve(value).map_err(wrong)?,
            "catchAll" => self.hosts.allow_catch_all(value).map_err(wrong)?,
            _ => return Err(format!("is not a parameter: use {}", Self::PARAMETERS.join(", "))),
        }
        Ok(())
    }

    /// The same, without the routers and middlewares that we add only for safety. The document is
    /// then for comparing with what the labels say, and not for serving.
    #[must_use]
    pub fn without_safeguards(self) -> Self {
        Self { omits_safeguards: true, ..self }
    }

    /// The same, for a document that has to stay within `limit`.
    #[must_use]
    pub fn within(self, limit: Limit) -> Self {
        Self { limit, ..self }
    }

    /// The clusters of the services that `supplier`, `host` and `catchAll` name.
    pub fn clusters(&self) -> BTreeSet<&str> {
        let names = self.suppliers.iter().chain(self.hosts.entries().map(|(_, name)| name));
        names.map(ServiceName::cluster).collect()
    }

    /// The limits on the routers of `owner`. `None` if there are no limits.
    pub(crate) fn permit<'a>(&'a self, owner: &'a Owner, home: &'a Home) -> Option<Permit<'a>> {
        self.hosts
            .permit(owner, home)
            .filter(|_| !self.suppliers.iter().any(|it| it.is(owner, home)))
    }

    /// Whether Traefik reads a rule in its new syntax, given the router's own `ruleSyntax`.
    pub(crate) fn uses_v3_syntax(&self, of_router: &str) -> bool {
        let is_v2 = if of_router.is_empty() { self.has_v2_default } else { of_router == "v2" };
        self.version.is_at_least(3, 0) && !is_v2
    }

    /// The label keys that `constraints` and `defaultRule` read. One that is not copied to Cloud
    /// Map would look absent on every container.
    pub fn label_keys(&self) -> Vec<&str> {
        let constrained = self.constraints.iter().flat_map(|it| &it.keys);
        let mut keys: Vec<_> =
            constrained.chain(&self.default_rule.keys).map(String::as_str).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}
