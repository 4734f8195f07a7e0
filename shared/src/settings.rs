//! The variables that the functions and the command read.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use model::{AllowList, ClusterArn};

use crate::aws::cloud_map::MAX_INSTANCES_PER_SERVICE;
use crate::source::Source;

/// Every variable. `docs/reference/parameters.md` says what each one means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumIter)]
#[strum(prefix = "CLOUDMAP_SD_", serialize_all = "SCREAMING_SNAKE_CASE")]
#[expect(missing_docs, reason = "the manual has the table")]
pub enum Variable {
    Catalog,
    Shards,
    NamespaceQuota,
    Placement,
    Namespaces,
    Clusters,
    LabelPrefixes,
    TagPrefixes,
    StandaloneTasks,
    Sources,
    TraefikParameters,
    QueueUrl,
    PrometheusSecret,
    TraefikSecret,
    Token,
    Auth,
    AllowedCidrs,
    CacheSeconds,
}

impl Variable {
    /// An error about this variable. `rest` continues a sentence that starts with its name.
    pub fn error(self, rest: impl Into<String>) -> SettingError {
        SettingError { variable: self, rest: rest.into() }
    }
}

/// The most shards that a catalog may have.
pub(crate) const MAX_SHARDS: u16 = 64;

/// A variable that is missing or wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{variable} {rest}")]
pub struct SettingError {
    variable: Variable,
    rest: String,
}

/// Variables by name, from the environment or from a deployed stack.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Variables(BTreeMap<String, String>);

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Variables {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl Variables {
    /// This process's environment.
    pub fn from_env() -> Self {
        let text = |it: std::ffi::OsString| it.to_string_lossy().into_owned();
        std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
    }

    /// Sets one variable.
    pub fn set(&mut self, variable: Variable, value: impl Into<String>) {
        self.0.insert(variable.to_string(), value.into());
    }

    /// Every name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// A variable's value. CloudFormation cannot unset one, so an empty value counts as unset.
    pub fn get(&self, variable: Variable) -> Option<&str> {
        self.0.get(&variable.to_string()).map(|value| value.trim()).filter(|it| !it.is_empty())
    }

    /// A variable that must be set to `meaning`.
    pub fn require(&self, variable: Variable, meaning: &str) -> Result<&str, SettingError> {
        self.get(variable).ok_or_else(|| variable.error(format!("is not set: set it to {meaning}")))
    }

    /// The label and tag prefixes that the variables add.
    pub fn allow_list(&self) -> AllowList {
        AllowList {
            label_prefixes: self.list(Variable::LabelPrefixes),
            tag_prefixes: self.list(Variable::TagPrefixes),
        }
    }

    /// The items of a list, sorted and each once.
    pub fn list(&self, variable: Variable) -> Vec<String> {
        let items = self.get(variable).unwrap_or_default().split(',').map(str::trim);
        let mut list: Vec<_> = items.filter(|item| !item.is_empty()).map(str::to_owned).collect();
        list.sort();
        list.dedup();
        list
    }

    fn number<T: FromStr + PartialOrd + Display>(
        &self,
        variable: Variable,
        range: RangeInclusive<T>,
        default: T,
    ) -> Result<T, SettingError> {
        let Some(text) = self.get(variable) else { return Ok(default) };
        text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            let (least, most) = (range.start(), range.end());
            variable.error(format!("is {text:?}: use a whole number from {least} to {most}"))
        })
    }
}

/// Where records are kept.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString, strum::EnumIter,
)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum PlacementKind {
    /// On instances of our own, in the stack's namespace.
    #[default]
    Catalog,
    /// On the instances that ECS registers.
    InPlace,
}

/// Which tasks without an ECS service get a record. Each is a billed instance, however short its
/// life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandaloneTasks {
    /// Every one.
    All,
    /// Not one.
    None,
    /// Those that have run for this long.
    After(Duration),
}

impl StandaloneTasks {
    fn read(variables: &Variables) -> Result<Self, SettingError> {
        let text = variables.get(Variable::StandaloneTasks).unwrap_or("all");
        match (text.to_ascii_lowercase().as_str(), text.parse()) {
            ("all", _) => Ok(Self::All),
            ("none", _) => Ok(Self::None),
            (_, Ok(seconds @ 0..=999_999)) => Ok(Self::After(Duration::from_secs(seconds))),
            _ => Err(Variable::StandaloneTasks
                .error(format!("is {text:?}: use all, none, or whole seconds up to 999999"))),
        }
    }

    /// The time from which a standalone task that started at `started_at` has a record, or `None`
    /// if it never has one.
    pub fn recorded_from(self, started_at: Timestamp) -> Option<Timestamp> {
        match self {
            Self::All => Some(Timestamp::MIN),
            Self::None => None,
            Self::After(age) => started_at.checked_add(age).ok(),
        }
    }
}

/// The settings that both functions read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The id of the stack's namespace.
    pub catalog: String,
    /// How many services `tasks-<n>` the namespace has.
    pub shards: u16,
    /// The account's quota of instances per namespace.
    pub namespace_quota: u32,
    /// Where records are kept.
    pub placement: PlacementKind,
    /// The names of the namespaces whose instances `in-place` annotates.
    pub namespaces: Vec<String>,
    /// Cluster names or ARNs; none means all.
    pub clusters: Vec<String>,
    /// What is copied.
    pub allow_list: AllowList,
    /// Which tasks without a service are recorded.
    pub standalone_tasks: StandaloneTasks,
    /// The other stacks' catalogs that are served too.
    pub sources: Vec<Source>,
    /// The defaults of `/traefik`, as the part of a URL after `?`.
    pub traefik_parameters: String,
    /// How long a read of Cloud Map is reused.
    pub cache: Duration,
}

impl Settings {
    /// Reads and checks the settings.
    pub fn read(variables: &Variables) -> Result<Self, SettingError> {
        let meaning = "the id of the stack's Cloud Map namespace, such as ns-abcdef0123456789";
        let catalog = variables.require(Variable::Catalog, meaning)?.to_owned();
        if !catalog.starts_with("ns-") {
            return Err(Variable::Catalog.error(format!("is {catalog:?}: set it to {meaning}")));
        }
        let placement =
            variables.get(Variable::Placement).map_or(Ok(PlacementKind::default()), |it| {
                it.parse().map_err(|_| {
                    Variable::Placement.error(format!("is {it:?}: use catalog or in-place"))
                })
            })?;
        let namespaces = variables.list(Variable::Namespaces);
        let default_cache = match placement {
            PlacementKind::Catalog => 1,
            PlacementKind::InPlace if namespaces.is_empty() => {
                return Err(Variable::Namespaces.error(
                    "is not set, and in-place needs it: set it to the names of the Cloud Map \
                     namespaces in which ECS registers your tasks",
                ));
            }
            PlacementKind::InPlace => 5,
        };
        let cache_seconds = variables.number(Variable::CacheSeconds, 0..=3600, default_cache)?;
        let traefik_parameters = variables.get(Variable::TraefikParameters).unwrap_or_default();
        Ok(Self {
            catalog,
            shards: variables.number(Variable::Shards, 1..=MAX_SHARDS, 4)?,
            namespace_quota: variables.number(Variable::NamespaceQuota, 1..=1_000_000, 2000)?,
            placement,
            namespaces,
            clusters: clusters(variables)?,
            allow_list: variables.allow_list(),
            standalone_tasks: StandaloneTasks::read(variables)?,
            sources: Source::list(variables)?,
            traefik_parameters: traefik_parameters.trim_start_matches('?').to_owned(),
            cache: Duration::from_secs(cache_seconds),
        })
    }

    /// Whether tasks of `cluster` are recorded and served.
    pub fn watches(&self, cluster: &ClusterArn) -> bool {
        self.clusters.is_empty() || self.clusters.iter().any(|name| cluster.is(name))
    }

    /// How many instances the stack's namespace can hold.
    pub fn capacity(&self) -> u32 {
        self.namespace_quota.min(u32::from(self.shards) * MAX_INSTANCES_PER_SERVICE)
    }
}

fn clusters(variables: &Variables) -> Result<Vec<String>, SettingError> {
    let clusters = variables.list(Variable::Clusters);
    match clusters.iter().find(|it| !ClusterArn::is_name_or_arn(it)) {
        Some(wrong) => Err(Variable::Clusters
            .error(format!("holds {wrong:?}: use cluster names or ARNs, separated by commas"))),
        None => Ok(clusters),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(Variable, &str)]) -> Result<Settings, SettingError> {
        let mut variables = Variables::default();
        variables.set(Variable::Catalog, "ns-1");
        pairs.iter().for_each(|(variable, value)| variables.set(*variable, *value));
        Settings::read(&variables)
    }

    #[test]
    fn empty_values_mean_the_defaults() {
        let settings = read(&[(Variable::Shards, ""), (Variable::Clusters, " , ")]).unwrap();
        assert_eq!((settings.shards, settings.capacity()), (4, 2000));
        assert_eq!((settings.placement, settings.cache.as_secs()), (PlacementKind::Catalog, 1));
        assert!(settings.watches(&ClusterArn::example("any")));
    }

    #[test]
    fn a_wrong_setting_is_named_with_its_value() {
        for (variable, value) in [
            (Variable::Catalog, "my-namespace"),
            (Variable::Shards, "0"),
            (Variable::Shards, "four"),
            (Variable::NamespaceQuota, "2,000"),
            (Variable::Placement, "inplace"),
            (Variable::Clusters, "a b"),
            (Variable::CacheSeconds, "-1"),
            (Variable::StandaloneTasks, "10m"),
        ] {
            let error = read(&[(variable, value)]).unwrap_err().to_string();
            assert!(error.starts_with(&variable.to_string()), "{error}");
            assert!(error.contains(&format!("{value:?}")), "{error}");
        }
    }

    #[test]
    fn in_place_needs_namespaces() {
        let error = read(&[(Variable::Placement, "in-place")]).unwrap_err().to_string();
        assert!(error.starts_with("CLOUDMAP_SD_NAMESPACES is not set"), "{error}");
    }
}
