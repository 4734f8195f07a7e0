//! The user's files as the services of one cluster. Services affect each other: one may supply a
//! middleware, or take a name.

use std::collections::BTreeSet;
use std::path::Path;

use annotator::ecs::Definition;
use serde::Serialize;

use super::definition::unreadable::Unreadable;
use super::definition::{self, STANDARD_INPUT};

/// The cluster that they all run in.
pub const CLUSTER: &str = "default";

#[derive(Default)]
pub struct Files {
    pub definitions: Vec<Named>,
    pub unreadable: Vec<Skipped>,
}

/// A definition, with a service name of its own.
pub struct Named {
    pub file: String,
    pub service: String,
    pub definition: Definition,
}

#[derive(Serialize)]
pub struct Skipped {
    pub file: String,
    #[serde(flatten)]
    pub cause: Unreadable,
}

impl Files {
    /// One that cannot be read does not stop the rest.
    pub fn read(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let (mut files, mut taken) = (Self::default(), BTreeSet::new());
        for path in paths {
            let path = path.as_ref();
            let file =
                if path == STANDARD_INPUT { "<stdin>".into() } else { path.display().to_string() };
            match definition::read(path) {
                Err(cause) => files.unreadable.push(Skipped { file, cause }),
                Ok(all) => files.definitions.extend(all.into_iter().map(|definition| Named {
                    file: file.clone(),
                    service: unique(&definition.family, &mut taken),
                    definition,
                })),
            }
        }
        files
    }
}

fn unique(family: &str, taken: &mut BTreeSet<String>) -> String {
    let mut names =
        std::iter::once(family.to_owned()).chain((2..).map(|n| format!("{family}-{n}")));
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}
