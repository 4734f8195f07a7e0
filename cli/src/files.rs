//! The user's files as the services of one cluster, and what becomes of each. Services affect each
//! other: one may supply a middleware, or take a name.

use std::collections::BTreeSet;
use std::path::Path;

use annotator::ecs::Definition;
use discovery::Query;
use discovery::notices::Notices;
use serde::Serialize;
use shared::record::NetworkMode;
use shared::{AllowList, Contents};

use crate::definition::{self, STANDARD_INPUT, Unreadable};
use crate::findings::{self, Service};
use crate::notes;
use crate::terminal::{self, Text, count};

/// The cluster that they all run in.
pub const CLUSTER: &str = "default";

#[derive(Default)]
pub struct Files {
    pub definitions: Vec<Named>,
    pub unreadable: Vec<Skipped>,
}

/// A definition, with a service name of its own.
pub struct Named {
    file: String,
    pub service: String,
    pub definition: Definition,
}

#[derive(Serialize)]
pub struct Skipped {
    file: String,
    #[serde(flatten)]
    cause: Unreadable,
}

/// What one definition gives.
#[derive(Serialize)]
pub struct Outcome {
    file: String,
    network_mode: NetworkMode,
    #[serde(flatten)]
    pub service: Service,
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

    /// Names each unreadable file on standard error.
    pub fn complain(&self) {
        self.unreadable.iter().for_each(|it| terminal::error(&it.cause.in_file(&it.file)));
    }

    /// Each definition's part of `contents` and `notices`, with what only the definition shows.
    pub fn outcomes(
        &self,
        contents: &Contents,
        notices: &Notices,
        query: &Query,
        allow_list: &AllowList,
    ) -> Vec<Outcome> {
        let mut services = findings::by_service(contents, query, notices);
        let records = contents.snapshot().records;
        let outcomes = self.definitions.iter().map(|Named { file, service: name, definition }| {
            let mut service = match services.iter().position(|it| it.name == *name) {
                Some(index) => services.swap_remove(index),
                None => Service::new(CLUSTER, name),
            };
            service.problems.extend(notes::misspelt_prefixes(definition, allow_list));
            service.notes = match records.iter().find(|it| it.service() == Some(name)) {
                Some(record) => notes::of(record, query, &service.problems),
                None if service.problems.is_empty() => {
                    vec![format!("{} {}", notes::NO_LABELS, notes::IMAGE_LABELS)]
                }
                None => Vec::new(),
            };
            Outcome { file: file.clone(), network_mode: definition.network_mode, service }
        });
        outcomes.collect()
    }

    /// The outcomes, and their totals.
    pub fn write(&self, outcomes: &[Outcome], text: &mut Text) {
        for Outcome { file, network_mode, service } in outcomes {
            text.heading(&format!("{file}: {} ({network_mode})", service.name));
            service.write(text);
        }
        let mut totals = findings::totals(outcomes.iter().map(|it| &it.service));
        if !self.unreadable.is_empty() {
            totals = format!("{totals}, {}", count(self.unreadable.len(), "unreadable file"));
        }
        text.gap();
        text.line(&totals);
    }
}

fn unique(family: &str, taken: &mut BTreeSet<String>) -> String {
    let mut names =
        std::iter::once(family.to_owned()).chain((2..).map(|n| format!("{family}-{n}")));
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}
