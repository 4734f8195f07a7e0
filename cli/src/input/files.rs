//! The user's files as the services of one cluster. Services affect each other: one may supply a
//! middleware, or take a name.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use annotator::ecs::Definition;
use serde::Serialize;
use walkdir::WalkDir;

use super::definition::{self, Assumptions, Doubt, Found};
use super::document::{Document, Node, Unreadable, source};

/// The path that stands for standard input.
pub const STANDARD_INPUT: &str = "-";
/// The cluster that they all run in.
pub const CLUSTER: &str = "default";

#[derive(Default)]
pub struct Files {
    pub definitions: Vec<Named>,
    pub unreadable: Vec<Skipped>,
    /// The parameters that the templates declare.
    pub parameters: BTreeSet<String>,
    services: BTreeSet<String>,
}

/// A definition, with a service name of its own.
pub struct Named {
    pub file: String,
    pub service: String,
    pub definition: Definition,
    pub is_mode_assumed: bool,
    pub doubts: Vec<Doubt>,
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
                false => text_of(path)
                    .and_then(Document::parse)
                    .and_then(|it| files.add(path, &it, assumptions)),
            };
            files.unreadable.extend(read.err().map(|cause| Skipped { file: name_of(path), cause }));
        }
        files
    }

    fn add(
        &mut self,
        path: &Path,
        document: &Document,
        given: &Assumptions,
    ) -> Result<(), Unreadable> {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let stem = if path == STANDARD_INPUT { "stdin" } else { &stem };
        let all = definition::read(document.root(), stem, given, &mut self.parameters)?;
        for Found { definition, is_mode_assumed, doubts } in all {
            let (file, service) = (name_of(path), unique(&definition.family, &mut self.services));
            self.definitions.push(Named { file, service, definition, is_mode_assumed, doubts });
        }
        Ok(())
    }

    /// A folder holds many other files, which are passed over.
    fn add_folder(&mut self, folder: &Path, assumptions: &Assumptions) -> Result<(), Unreadable> {
        let before = self.definitions.len() + self.unreadable.len();
        for path in documents_in(folder)? {
            let read = match text_of(&path) {
                Ok(text) if !mentions_containers(&text) => Ok(()),
                Err(_) if is_other_text(&path) => Ok(()),
                text => text.and_then(Document::parse).and_then(|document| {
                    match is_other_list(document.root()) {
                        true => Ok(()),
                        false => self.add(&path, &document, assumptions),
                    }
                }),
            };
            let cause = read.err().filter(|it| !it.is_other);
            self.unreadable.extend(cause.map(|cause| Skipped { file: name_of(&path), cause }));
        }
        match self.definitions.len() + self.unreadable.len() == before {
            true => {
                Err(Unreadable::new("no JSON or YAML file in this folder has a task definition"))
            }
            false => Ok(()),
        }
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

/// The CDK copies whole source trees into its `asset.*` folders.
fn documents_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || ![".", "asset.", "node_modules"].iter().any(|it| name.starts_with(it))
    });
    let mut paths = entries.map(|it| Ok(it?.into_path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        path.is_file() && ["json", "yaml", "yml", "template"].iter().any(|it| extension == *it)
    });
    Ok(paths)
}

/// For a file that is not UTF-8.
fn is_other_text(path: &Path) -> bool {
    std::fs::read(path).is_ok_and(|it| !mentions_containers(&String::from_utf8_lossy(&it)))
}

/// Such as a template's parameters, or a playbook.
fn is_other_list(root: Node) -> bool {
    let is_container = |it: &Node| it.object("").is_ok_and(|it| it.get("dockerLabels").is_some());
    root.list("").is_ok_and(|items| !items.iter().any(is_container))
}

fn mentions_containers(text: &str) -> bool {
    let text = text.to_ascii_lowercase().replace('_', "");
    ["containerdefinitions", "dockerlabels"].iter().any(|it| text.contains(it))
}

fn unique(family: &str, taken: &mut BTreeSet<String>) -> String {
    let mut names =
        std::iter::once(family.to_owned()).chain((2..).map(|n| format!("{family}-{n}")));
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}
