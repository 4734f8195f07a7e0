//! Which files of a folder are about task definitions. It holds many others, which are passed over.

use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::document::Node;
use super::unrendered;

/// Folders of copies, by the start of their names. The CDK copies whole source trees into `asset.*`.
const COPIES: [&str; 8] =
    ["asset.", "node_modules", ".aws-sam", ".cache", ".git", ".serverless", ".terra", ".venv"];
const EXTENSIONS: [&str; 4] = ["json", "yaml", "yml", "template"];

/// The files in or below `folder` whose names say that they may have a task definition.
pub fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !COPIES.iter().any(|it| name.starts_with(it))
    });
    let mut paths = entries.map(|it| Ok(it?.into_path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        path.is_file() && (is_a_document(path) || unrendered::by_name(path).is_some())
    });
    Ok(paths)
}

pub fn is_a_document(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    EXTENSIONS.iter().any(|it| extension == *it)
}

/// For a file that is not UTF-8.
pub fn is_other_text(path: &Path) -> bool {
    std::fs::read(path).is_ok_and(|it| !mentions_containers(&String::from_utf8_lossy(&it)))
}

/// Such as a template's parameters, or a playbook.
pub fn is_other_list(root: Node) -> bool {
    let is_container = |it: &Node| it.object("").is_ok_and(|it| it.get("dockerLabels").is_some());
    root.list("").is_ok_and(|items| !items.iter().any(is_container))
}

pub fn mentions_containers(text: &str) -> bool {
    let text = text.to_ascii_lowercase().replace('_', "");
    ["containerdefinitions", "dockerlabels"].iter().any(|it| text.contains(it))
}

/// Whether the text has a label that we would read.
pub fn mentions_labels(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let keys =
        ["traefik.enable", "traefik.http.", "traefik.tcp.", "traefik.udp.", "prometheus.io/"];
    keys.iter()
        .chain(&["prometheus.endpoints.", "prometheus_exporter_"])
        .any(|it| text.contains(it))
}
