//! The URL parameters that choose a target's labels.

use model::{Container, TaskRecord};
use strum::IntoEnumIterator;

use super::labels::TargetLabels;

/// Which labels each target gets, besides those that its container sets.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    labels: Vec<Fact>,
    pub(super) lacks_meta: bool,
}

/// What `labels=` can name.
#[derive(Clone, Copy, Debug, strum::EnumIter, strum::EnumString, strum::IntoStaticStr)]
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

    /// Sets one parameter from its decoded value. An error is a sentence that names the fix.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match (name, value) {
            ("meta", "none" | "all") => self.lacks_meta = value == "none",
            ("meta", _) => {
                return Err(format!("The parameter meta is {value:?}: use none or all."));
            }
            _ => {
                for word in value.split(',').map(str::trim) {
                    self.labels.push(word.parse().map_err(|_| {
                        let known = Vec::from_iter(Fact::iter().map(<&str>::from)).join(", ");
                        format!("The parameter labels has {word:?}: choose from {known}.")
                    })?);
                }
            }
        }
        Ok(())
    }

    /// The labels that `labels=` names, as far as the task has them.
    pub(super) fn labels(&self, record: &TaskRecord, container: &Container) -> TargetLabels {
        let value = |fact| {
            Some(match fact {
                Fact::Account => record.cluster.account().to_owned(),
                Fact::Region => record.cluster.region().to_owned(),
                Fact::Zone => record.zone.clone()?,
                Fact::Cluster => record.cluster.name().to_owned(),
                Fact::Service => record.service()?.to_owned(),
                Fact::Container => container.name.clone(),
                Fact::Task => record.id.to_string(),
                Fact::Family => record.family.clone(),
                Fact::Revision => record.revision.to_string(),
            })
        };
        self.labels.iter().filter_map(|&it| Some((<&str>::from(it).into(), value(it)?))).collect()
    }
}
