//! The flags that stand for the parameters of `/traefik`.

use discovery::{Query, QueryError, Route};
use shared::Settings;

#[derive(clap::Args)]
#[command(next_help_heading = "Traefik (as in the URL that it polls)")]
pub struct TraefikFlags {
    /// Your Traefik's release, such as 2.11 or 3.7.1 [default: 3.0]
    #[arg(long, value_name = "VERSION")]
    traefik_version: Option<String>,
    /// Route containers that have no traefik.enable label
    #[arg(long)]
    exposed_by_default: bool,
    /// The rule of a router that has none
    #[arg(long, value_name = "TEMPLATE")]
    default_rule: Option<String>,
    /// Route only containers whose labels meet this expression
    #[arg(long, value_name = "EXPRESSION")]
    constraints: Option<String>,
    /// Share only this service's middlewares and services; repeat it for several
    #[arg(long, value_name = "CLUSTER/SERVICE")]
    supplier: Vec<String>,
    /// Whose requests the routes are for: production, test or all [default: production]
    #[arg(long, value_name = "KIND")]
    traffic: Option<String>,
}

impl TraefikFlags {
    /// The part of a URL after `?`.
    pub fn parameters(&self) -> String {
        let pairs = [
            ("version", self.traefik_version.as_deref()),
            ("exposedByDefault", self.exposed_by_default.then_some("true")),
            ("defaultRule", self.default_rule.as_deref()),
            ("constraints", self.constraints.as_deref()),
            ("traffic", self.traffic.as_deref()),
        ];
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs.into_iter().filter_map(|(name, value)| Some((name, value?))))
            .extend_pairs(self.supplier.iter().map(|it| ("supplier", it)))
            .finish()
    }

    pub fn asks_for_traefik_2(&self) -> bool {
        !self.asks_for_more_than("2.999")
    }

    /// A `release` that is no number, such as a nightly build's, is taken to be the latest.
    pub fn asks_for_more_than(&self, release: &str) -> bool {
        let numbers = |text: &str| -> Vec<u32> {
            text.trim().trim_start_matches('v').split('.').map_while(|it| it.parse().ok()).collect()
        };
        let (asked, release) = (self.traefik_version.as_deref().unwrap_or("3.0"), numbers(release));
        !release.is_empty() && numbers(asked) > release
    }

    /// Read as discovery reads them, so that both refuse the same mistakes.
    pub fn query(&self, settings: &Settings) -> Result<Query, QueryError> {
        Query::parse(Route::Status, &self.parameters(), settings)
    }
}
