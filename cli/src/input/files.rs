//! The user's files as the services of one cluster. Services affect each other: one may supply a
//! middleware, or take a name.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::Path;

use annotator::ecs::Definition;
use serde::Serialize;

use super::definition::{self, Assumptions, Doubt, Found, Lines};
use super::document::{Document, Unreadable, source};
use super::{folder, unrendered};

/// The path that stands for standard input.
pub const STANDARD_INPUT: &str = "-";
/// The cluster that they run in, if nothing names one.
pub const CLUSTER: &str = "default";

#[derive(Default)]
pub struct Files {
    pub definitions: Vec<Named>,
    pub unreadable: Vec<Skipped>,
    /// The plans and templates that are sound, and deploy no task definition.
    pub empty: Vec<String>,
    /// The parameters that the templates declare.
    pub parameters: BTreeSet<String>,
    services: BTreeSet<String>,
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
    pub doubts: Vec<Doubt>,
    pub lines: Lines,
}

#[derive(Serialize)]
pub struct Skipped {
    pub file: String,
    #[serde(flatten)]
    pub cause: Unreadable,
}

impl Files {
    /// One that cannot be read does not stop the rest.
    pub fn read(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        assumptions: &Assumptions,
    ) -> Self {
        let mut files = Self::default();
        for path in paths {
            let path = path.as_ref();
            let read = match path.is_dir() {
                true => files.add_folder(path, assumptions),
                false => files.add_file(path, assumptions),
            };
            files.unreadable.extend(read.err().map(|cause| Skipped { file: name_of(path), cause }));
        }
        files
    }

    fn add_file(&mut self, path: &Path, assumptions: &Assumptions) -> Result<(), Unreadable> {
        let document = text_of(path).and_then(Document::parse);
        // A rendered template may have kept its name.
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
        for Found { definition, is_mode_assumed, doubts, lines, service } in content.definitions {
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
                doubts,
                lines,
            });
        }
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path, assumptions: &Assumptions) -> Result<(), Unreadable> {
        let count = |it: &Self| it.definitions.len() + it.unreadable.len() + it.empty.len();
        let before = count(self);
        for path in folder::files_in(folder)? {
            let cause = self.add_from_folder(&path, assumptions).err().filter(|it| !it.is_other);
            self.unreadable.extend(cause.map(|cause| Skipped { file: name_of(&path), cause }));
        }
        match count(self) == before {
            true => {
                Err(Unreadable::new("no JSON or YAML file in this folder has a task definition"))
            }
            false => Ok(()),
        }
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
            return match folder::is_other_list(document.root()) {
                true => Ok(()),
                false => self.add(path, &document, assumptions),
            };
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
    match path == STANDARD_INPUT {
        true => source::read(io::stdin().lock()),
        false => source::read(File::open(path)?),
    }
}

fn unique(family: &str, taken: &mut BTreeSet<String>) -> String {
    let mut names =
        std::iter::once(family.to_owned()).chain((2..).map(|n| format!("{family}-{n}")));
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}
