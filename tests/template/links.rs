//! Every relative link in the manual, and every page that another file names, exists.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cloudmap_sd_tests::project_root;
use regex::Regex;

/// Folders that hold what builds and tools have made.
const GENERATED: [&str; 4] = ["target", "dist", "corpus", "artifacts"];

/// Each file of the project below `folder` that is text, with that text.
fn text_files(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut files = Vec::new();
    for entry in folder.read_dir().unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') || GENERATED.contains(&name.as_str()) {
            continue;
        }
        if entry.file_type().unwrap().is_dir() {
            files.extend(text_files(&entry.path()));
        } else if let Ok(text) = std::fs::read_to_string(entry.path()) {
            files.push((entry.path(), text));
        }
    }
    files
}

/// A page without its code blocks.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &str) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    for line in prose(page).lines().filter(|line| line.starts_with('#')) {
        let mut anchor = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        anchor.retain(|letter| letter.is_alphanumeric() || matches!(letter, '-' | '_'));
        anchors.insert(anchor);
    }
    anchors
}

/// Whether the file exists, and has the anchor unless that is empty.
fn exists(file: &Path, anchor: &str) -> bool {
    if anchor.is_empty() {
        return file.exists();
    }
    std::fs::read_to_string(file).is_ok_and(|page| anchors(&page).contains(anchor))
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^)#\s]*)#?([^)\s]*)\)").unwrap();
    let mut pages = text_files(&project_root().join("docs"));
    for name in ["README.md", "CHANGELOG.md"] {
        pages.push((project_root().join(name), crate::read(name)));
    }
    let mut broken = Vec::new();
    for (page, text) in &pages {
        let text = prose(text);
        for found in link.captures_iter(&text) {
            let (whole, [path, anchor]) = found.extract();
            let file = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            if !path.contains("://") && !exists(&file, anchor) {
                broken.push(format!("{}: {whole}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_page_that_a_message_or_a_comment_names_exists() {
    let root = project_root();
    let mention = Regex::new(r"\b(docs/[\w/-]+\.md)#?([\w-]*)").unwrap();
    let mut broken = Vec::new();
    for (file, text) in &text_files(root) {
        for found in mention.captures_iter(text) {
            let (whole, [path, anchor]) = found.extract();
            if !exists(&root.join(path), anchor) {
                broken.push(format!("{}: {whole}", file.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
