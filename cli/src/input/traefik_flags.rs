//! The flags that stand for the parameters of `/traefik`.

use discovery::{Query, Route};
use shared::Settings;

#[derive(clap::Args)]
#[command(
    next_help_heading = "Traefik (as in its URL; each replaces the stack's TraefikParameters)"
)]
pub struct TraefikFlags {
    /// Your Traefik's release, such as 2.11 or 3.7.1 [default: the newest that we know]
    #[arg(long, value_name = "VERSION")]
    pub traefik_version: Option<String>,
    /// Route containers that have no traefik.enable label
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    exposed_by_default: Option<String>,
    /// The rule of a router that has none
    #[arg(long, value_name = "TEMPLATE")]
    default_rule: Option<String>,
    /// Route only containers whose labels meet this expression
    #[arg(long, value_name = "EXPRESSION")]
    constraints: Option<String>,
    /// Traefik's core.defaultRuleSyntax: v2 or v3 [default: v3]
    #[arg(long, value_name = "SYNTAX")]
    rule_syntax: Option<String>,
    /// Let other services use the middlewares and services of this one only; repeat it for several
    #[arg(long, value_name = "CLUSTER/SERVICE")]
    supplier: Vec<String>,
    /// Reserve a host, or *.SUFFIX, for a service, whose name may end in *; repeat it for several
    #[arg(long, value_name = "HOST=CLUSTER/SERVICE")]
    host: Vec<String>,
    /// Let this service have routers that are not confined to exact hosts; repeat it for several
    #[arg(long, value_name = "CLUSTER/SERVICE")]
    catch_all: Vec<String>,
    /// Which tasks get requests: production follows ECS's weights, test uses the newest ready
    /// deployment, and all uses every ready task [default: production]
    #[arg(long, value_name = "KIND")]
    traffic: Option<String>,
}

impl TraefikFlags {
    /// The part of a URL after `?`.
    pub fn parameters(&self) -> String {
        let pairs = [
            ("version", &self.traefik_version),
            ("exposedByDefault", &self.exposed_by_default),
            ("defaultRule", &self.default_rule),
            ("constraints", &self.constraints),
            ("ruleSyntax", &self.rule_syntax),
            ("traffic", &self.traffic),
        ];
        let given = pairs.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given)
            .extend_pairs(self.supplier.iter().map(|it| ("supplier", it)))
            .extend_pairs(self.host.iter().map(|it| ("host", it)))
            .extend_pairs(self.catch_all.iter().map(|it| ("catchAll", it)))
            .finish()
    }

    pub fn query(&self, settings: &Settings) -> anyhow::Result<Query> {
        query(Route::Status, &self.parameters(), settings)
    }
}

/// Reads parameters as discovery does, so that both refuse the same mistakes.
pub fn query(route: Route, parameters: &str, settings: &Settings) -> anyhow::Result<Query> {
    Query::check_defaults(settings)?;
    Ok(Query::parse(route, parameters, settings)?)
}
