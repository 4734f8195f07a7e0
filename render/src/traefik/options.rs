//! The URL parameters that stand in for the options of Traefik's ECS provider.

use model::{ClusterArn, Home, Owner, is_ecs_name};

use super::syntax::{Constraints, Template, Version, scalar};

/// The longest value of a parameter, in bytes.
const MAX_LENGTH: usize = 4096;

/// How `/traefik` reads labels.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) version: Version,
    pub(crate) exposed_by_default: bool,
    pub(crate) default_rule: Template,
    pub(crate) constraints: Option<Constraints>,
    pub(crate) suppliers: Vec<Supplier>,
    pub(crate) audience: Audience,
}

/// The parameter `traffic`: whose requests the routers are for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Audience {
    /// Each deployment gets the share that ECS gives it.
    #[default]
    Production,
    /// Each service's newest ready deployment gets all.
    Test,
    /// Every ready task is a server.
    All,
}

/// A service whose middlewares and services others may use.
#[derive(Clone, Debug)]
pub(crate) struct Supplier {
    /// A name or an ARN.
    pub cluster: String,
    pub service: String,
}

impl Supplier {
    fn parse(text: &str) -> Option<Self> {
        let (cluster, service) = text.rsplit_once('/')?;
        let cluster = cluster.replace(":service/", ":cluster/");
        let is_cluster = ClusterArn::is_name_or_arn(&cluster);
        (is_cluster && is_ecs_name(service)).then(|| Self { cluster, service: service.to_owned() })
    }

    /// A bare name means the stack's own account and Region.
    pub fn is(&self, owner: &Owner, home: &Home) -> bool {
        owner.service() == Some(&self.service)
            && (owner.cluster.as_str() == self.cluster
                || (home.holds(&owner.cluster) && owner.cluster.name() == self.cluster))
    }
}

/// Why a parameter was refused: one sentence that names it and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{parameter} {rest}.")]
pub struct OptionError {
    parameter: String,
    rest: String,
}

impl Options {
    /// The parameters that stand for options of the ECS provider, and `version`.
    pub const PARAMETERS: [&str; 4] = ["version", "exposedByDefault", "defaultRule", "constraints"];

    /// The parameter that may be repeated.
    pub const SUPPLIER: &str = "supplier";

    /// The names that [`set`](Self::set) takes.
    pub fn names() -> Vec<&'static str> {
        Self::PARAMETERS.into_iter().chain([Self::SUPPLIER, "traffic"]).collect()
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
            "traffic" => {
                self.audience = value
                    .parse()
                    .map_err(|_| format!("is {value:?}: use production, test or all"))?;
            }
            "defaultRule" => self.default_rule = Template::parse(value)?,
            "constraints" if value.is_empty() => self.constraints = None,
            "constraints" => self.constraints = Some(Constraints::parse(value)?),
            Self::SUPPLIER => self.suppliers.push(Supplier::parse(value).ok_or_else(|| {
                format!("is {value:?}: write CLUSTER/SERVICE or the service's ARN, once for each")
            })?),
            _ => return Err(format!("is no parameter: use {}", Self::names().join(", "))),
        }
        Ok(())
    }

    /// The label keys that `constraints` and `defaultRule` read. One that is not copied to Cloud Map
    /// would look absent on every container.
    pub fn label_keys(&self) -> Vec<&str> {
        let constrained = self.constraints.iter().flat_map(|it| &it.keys);
        let mut keys: Vec<_> =
            constrained.chain(&self.default_rule.keys).map(String::as_str).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}
