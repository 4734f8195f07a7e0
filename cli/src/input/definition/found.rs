//! A task definition, with what its file says about it.

use std::collections::BTreeMap;

use annotator::ecs::Definition;

use super::caveat::Caveat;

/// A definition, as far as its file tells.
#[derive(Clone)]
pub struct Found {
    pub definition: Definition,
    /// Whether nothing says which network mode it has.
    pub is_mode_assumed: bool,
    pub caveats: Vec<Caveat>,
    pub lines: Lines,
    /// The ECS service that runs it, if the file says so.
    pub service: Option<String>,
}

/// The line numbers of a definition's parts in its file.
#[derive(Clone, Default)]
pub struct Lines {
    pub(super) containers: Option<usize>,
    /// By the container's name and the key.
    pub(super) labels: BTreeMap<(String, String), usize>,
}

impl Lines {
    /// The line of a container's label, or else of the containers.
    pub fn of(&self, container: Option<&String>, key: Option<&String>) -> Option<usize> {
        let label = container.cloned().zip(key.cloned());
        label.and_then(|it| self.labels.get(&it).copied()).or(self.containers)
    }
}
