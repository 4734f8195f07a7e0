//! The URL parameters that choose a target's labels.

use std::borrow::Cow;
use std::collections::BTreeMap;

use model::{Container, TaskRecord};
use strum::IntoEnumIterator;

use super::labels::sanitise;

/// A tag with one of these names would rename or merge series.
const RESERVED: [&str; 3] = ["job", "instance", "endpoint"];

/// Which labels each target gets, besides those that its container sets.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// Where each label gets its value, by the label's name.
    labels: BTreeMap<String, Origin>,
    pub(super) meta: Meta,
}

/// Which meta labels a target has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Meta {
    #[default]
    All,
    WithoutContainerLabels,
    None,
}

impl Meta {
    pub fn without_container_labels(self) -> Self {
        if self == Self::All { Self::WithoutContainerLabels } else { self }
    }
}

/// One entry of `labels=`.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Origin {
    Fact(Fact),
    /// The tag with this key.
    Tag(String),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
enum Fact {
    Account,
    Region,
    Zone,
    Cluster,
    Service,
    Container,
    Task,
    Family,
    Revision,
}

impl Shape {
    /// The names that [`set`](Self::set) takes.
    pub const PARAMETERS: [&str; 2] = ["labels", "meta"];

    /// The entries of `labels=` that name no tag.
    pub fn facts() -> impl Iterator<Item = &'static str> {
        Fact::iter().map(<&str>::from)
    }

    /// Sets one parameter from its decoded value. An error is a sentence that names the fix.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match (name, value) {
            ("meta", "none") => self.meta = Meta::None,
            ("meta", "all") => self.meta = Meta::All,
            ("meta", _) => {
                return Err(format!("The parameter meta is {value:?}: use none or all."));
            }
            _ => value.split(',').try_for_each(|entry| self.add_label(entry.trim()))?,
        }
        Ok(())
    }

    fn add_label(&mut self, entry: &str) -> Result<(), String> {
        let refuse = |rest: String| format!("The parameter labels has {entry:?}{rest}.");
        let (name, origin) = match entry.strip_prefix("tag.").filter(|key| !key.is_empty()) {
            Some(key) => (sanitise("", key), Origin::Tag(key.to_owned())),
            None => {
                let fact = entry.parse().map_err(|_| {
                    let facts = Vec::from_iter(Self::facts()).join(", ");
                    refuse(format!(": choose from {facts}, or write tag.KEY"))
                })?;
                (entry.to_owned(), Origin::Fact(fact))
            }
        };
        if name.starts_with("__") || RESERVED.contains(&name.as_str()) {
            return Err(refuse(format!(
                ", which gives the reserved label {name}: use another tag"
            )));
        }
        if *self.labels.entry(name.clone()).or_insert_with(|| origin.clone()) != origin {
            return Err(refuse(format!(", which gives the label {name} a second time: keep one")));
        }
        Ok(())
    }

    /// The name of each label that `labels=` adds, with its tag's key if it is from a tag.
    pub fn names(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.labels.iter().map(|(name, origin)| match origin {
            Origin::Tag(key) => (name.as_str(), Some(key.as_str())),
            Origin::Fact(_) => (name.as_str(), None),
        })
    }

    /// The labels that `labels=` names, as far as the task has them.
    pub(super) fn labels<'a>(
        &'a self,
        record: &'a TaskRecord,
        container: &'a Container,
    ) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> {
        self.labels.iter().filter_map(|(name, origin)| {
            let value = match origin {
                Origin::Tag(key) => record.tag(key)?.into(),
                Origin::Fact(Fact::Account) => record.cluster.account().into(),
                Origin::Fact(Fact::Region) => record.cluster.region().into(),
                Origin::Fact(Fact::Zone) => record.zone.as_deref()?.into(),
                Origin::Fact(Fact::Cluster) => record.cluster.name().into(),
                Origin::Fact(Fact::Service) => record.service()?.into(),
                Origin::Fact(Fact::Container) => container.name.as_str().into(),
                Origin::Fact(Fact::Task) => record.id.as_str().into(),
                Origin::Fact(Fact::Family) => record.family.as_str().into(),
                Origin::Fact(Fact::Revision) => record.revision.to_string().into(),
            };
            Some((name.as_str(), value))
        })
    }
}
