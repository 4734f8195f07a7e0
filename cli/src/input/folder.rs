//! Finds the files in a folder that are about task definitions, and skips the many others.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use documents::Node;
use walkdir::WalkDir;

use super::unrendered;

/// Name prefixes of folders that hold copies, and are skipped. The CDK copies whole source trees
/// into `asset.*`.
const COPIES: [&str; 8] =
    ["asset.", "node_modules", ".aws-sam", ".cache", ".git", ".serverless", ".terra", ".venv"];
const EXTENSIONS: [&str; 4] = ["json", "yaml", "yml", "template"];
const SAMPLE_BYTES: u64 = 8 << 20;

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

/// Whether a file that is too large, or is not UTF-8, is unrelated to task definitions. Only its
/// start is read.
pub fn is_other_text(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(SAMPLE_BYTES).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    read.is_ok() && !mentions_containers(&start) && !start.contains("\"terraform_version\"")
}

/// Whether `root` is a list of something other than containers, such as a template's parameters or
/// a playbook.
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
