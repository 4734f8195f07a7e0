//! The user's files as the services of one cluster. Services affect each other: one may supply a
//! middleware, or take a name.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::Path;

use annotator::ecs::Definition;
use documents::{Document, Unreadable, source};
use serde::Serialize;

use super::definition::{self, Assumptions, Caveat, Found, Lines};
use super::{folder, unrendered};

/// The path that stands for standard input.
pub const STANDARD_INPUT: &str = "-";
/// The cluster that they run in, if nothing names one.
pub const CLUSTER: &str = "default";

#[derive(Default)]
pub struct Files {
    pub definitions: Vec<Named>,
    pub unreadable: Vec<Skipped>,
    /// The plans and templates that are valid, but deploy no task definition.
    pub empty: Vec<String>,
    /// The parameters that the templates declare.
    pub parameters: BTreeSet<String>,
    /// The names that are taken, each with the last number that was tried after it.
    services: BTreeMap<String, usize>,
}

/// A definition, with a service name of its own.
#[derive(Clone)]
pub struct Named {
    pub file: String,
    pub service: String,
    /// Whether that name is the file's choice. If not, it is made from the family.
    pub is_service_named: bool,
    pub definition: Definition,
    pub is_mode_assumed: bool,
    pub caveats: Vec<Caveat>,
    pub lines: Lines,
}

#[derive(Serialize)]
pub struct Skipped {
    pub file: String,
    #[serde(flatten)]
    pub cause: Unreadable,
}

impl Files {
    /// Reads all `paths`. A file that cannot be read does not stop the rest.
    pub fn read(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        assumptions: &Assumptions,
    ) -> Self {
        let mut files = Self::default();
        for path in paths {
            let path = path.as_ref();
            let read = if path.is_dir() {
                files.add_folder(path, assumptions)
            } else {
                files.add_file(path, assumptions)
            };
            if let Err(cause) = read {
                files.unreadable.push(Skipped { file: name_of(path), cause });
            }
        }
        files
    }

    fn add_file(&mut self, path: &Path, assumptions: &Assumptions) -> Result<(), Unreadable> {
        let document = text_of(path).and_then(Document::parse);
        // Go by the file's name only if parsing fails, since a rendered template may keep its name.
        self.add(
            path,
            &document.map_err(|it| unrendered::by_name(path).unwrap_or(it))?,
            assumptions,
        )
    }

    fn add(
        &mut self,
        path: &Path,
        document: &Document,
        given: &Assumptions,
    ) -> Result<(), Unreadable> {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let stem = if path == STANDARD_INPUT { "stdin" } else { &stem };
        let content = definition::read(document.root(), stem, given).map_err(|cause| {
            unrendered::by_name(path)
                .or_else(|| unrendered::by_content(document.root()))
                .unwrap_or(cause)
        })?;
        let file = name_of(path);
        if content.definitions.is_empty() && content.hidden.is_empty() {
            self.empty.push(file.clone());
        }
        self.parameters.extend(content.parameters);
        let hidden = content.hidden.into_iter();
        self.unreadable.extend(hidden.map(|cause| Skipped { file: file.clone(), cause }));
        for Found { definition, is_mode_assumed, caveats, lines, service } in content.definitions {
            let is_service_named = service.is_some();
            let service =
                unique(service.as_ref().unwrap_or(&definition.family), &mut self.services);
            let file = file.clone();
            self.definitions.push(Named {
                file,
                service,
                is_service_named,
                definition,
                is_mode_assumed,
                caveats,
                lines,
            });
        }
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path, assumptions: &Assumptions) -> Result<(), Unreadable> {
        let count = |it: &Self| it.definitions.len() + it.unreadable.len() + it.empty.len();
        let before = count(self);
        for path in folder::files_in(folder)? {
            if let Err(cause) = self.add_from_folder(&path, assumptions)
                && !cause.is_other
            {
                self.unreadable.push(Skipped { file: name_of(&path), cause });
            }
        }
        if count(self) == before {
            return Err(Unreadable::new(
                "no JSON or YAML file in this folder has a task definition",
            ));
        }
        Ok(())
    }

    fn add_from_folder(
        &mut self,
        path: &Path,
        assumptions: &Assumptions,
    ) -> Result<(), Unreadable> {
        let text = match text_of(path) {
            Err(_) if folder::is_other_text(path) => return Ok(()),
            text => text?,
        };
        if folder::is_a_document(path) && folder::mentions_containers(&text) {
            let document = Document::parse(text)?;
            if folder::is_other_list(document.root()) {
                return Ok(());
            }
            return self.add(path, &document, assumptions);
        }
        if !folder::mentions_labels(&text) {
            return Ok(());
        }
        let by_content = || unrendered::by_content(Document::parse(text).ok()?.root());
        unrendered::by_name(path).or_else(by_content).map_or(Ok(()), Err)
    }
}

fn name_of(path: &Path) -> String {
    if path == STANDARD_INPUT { "<stdin>".into() } else { path.display().to_string() }
}

fn text_of(path: &Path) -> Result<String, Unreadable> {
    if path == STANDARD_INPUT {
        source::read(io::stdin().lock())
    } else {
        source::read_file(File::open(path)?)
    }
}

/// `family`, or else the first of `family-2`, `family-3`, ... that is not `taken`.
fn unique(family: &str, taken: &mut BTreeMap<String, usize>) -> String {
    let mut name = family.to_owned();
    while taken.contains_key(&name) {
        let number = taken.entry(family.to_owned()).or_default();
        *number += 1;
        name = format!("{family}-{number}");
    }
    taken.insert(name.clone(), 1);
    name
}
