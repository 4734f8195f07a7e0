//! The shape of the product's source, as `docs/architecture.md` gives it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cloudmap_sd_tests::project_root;
use regex::Regex;

const CRATES: [&str; 6] =
    ["model", "render", "shared", "functions/annotator", "functions/discovery", "cli"];
const MAX_FILES: usize = 12;

type Module = Vec<String>;

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().expect("a folder").map(|it| it.expect("an entry").path());
    let paths = paths.filter(|path| !path.ends_with("tests"));
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// A crate's modules, each with its code before its unit tests.
fn modules(name: &str) -> BTreeMap<Module, String> {
    let root = project_root().join(name).join("src");
    let sources =
        files_in(&root).into_iter().filter(|it| it.extension().is_some_and(|it| it == "rs"));
    let modules = sources.map(|path| {
        let inner = path.strip_prefix(&root).expect("a path in the crate").with_extension("");
        let mut module: Module = inner.iter().map(|it| it.to_string_lossy().into()).collect();
        module.pop_if(|last| ["mod", "lib", "main"].contains(&last.as_str()));
        let text = std::fs::read_to_string(path).expect("text");
        (module, text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default().to_owned())
    });
    modules.collect()
}

/// The modules of its own crate that `module` names in a path.
fn imports(module: &Module, text: &str, all: &BTreeMap<Module, String>) -> BTreeSet<Module> {
    let path = Regex::new(r"\b(crate|super|self)((?:::\w+)*)(?:::\{([^}]*)\})?").expect("a regex");
    let mut found = BTreeSet::new();
    for groups in path.captures_iter(text).filter(|it| it[0].contains("::")) {
        let mut base = if &groups[1] == "crate" { Vec::new() } else { module.clone() };
        base.pop_if(|_| &groups[1] == "super");
        for last in groups.get(3).map_or("", |it| it.as_str()).split(',') {
            let mut target = base.clone();
            target.extend(groups[2].split("::").skip(1).chain([last.trim()]).map(str::to_owned));
            while !all.contains_key(&target) && target.pop().is_some() {}
            found.insert(target);
        }
    }
    found
}

#[test]
fn no_modules_import_each_other() {
    for name in CRATES {
        let (all, mut edges) = (modules(name), BTreeSet::new());
        for (from, text) in &all {
            // A file of declarations and re-exports has no code that could depend on another.
            let has_code = |it: &Module| all[it].contains("fn ");
            for to in imports(from, text, &all).into_iter().filter(|to| to != from) {
                let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                let top = |it: &Module| it[..it.len().min(shared + 1)].join("::");
                if shared < to.len() || has_code(&to) {
                    edges.insert((top(from), top(&to)));
                }
                if shared == to.len() && has_code(&to) {
                    // A parent uses the modules that it declares.
                    edges.insert((top(&to), top(from)));
                }
            }
        }
        // What is left after every module without imports is taken away lies on a cycle.
        while let Some(leaf) =
            edges.iter().find(|(_, to)| edges.iter().all(|it| it.0 != *to)).cloned()
        {
            edges.remove(&leaf);
        }
        assert!(edges.is_empty(), "{name}: {edges:?}");
    }
}

#[test]
fn a_folder_has_a_dozen_files_at_most() {
    let mut counts = BTreeMap::<_, usize>::new();
    for file in CRATES.iter().flat_map(|name| files_in(&project_root().join(name).join("src"))) {
        *counts.entry(file.with_file_name("")).or_default() += 1;
    }
    counts.retain(|_, count| *count > MAX_FILES);
    assert_eq!(counts, BTreeMap::new());
}

#[test]
fn the_architecture_page_names_every_module() {
    let page =
        std::fs::read_to_string(project_root().join("docs/architecture.md")).expect("the page");
    let mut unnamed: Vec<_> = CRATES.iter().flat_map(|name| modules(name).into_keys()).collect();
    unnamed.retain(|module| {
        module.last().is_some_and(|it| {
            !page.contains(&format!("`{it}`")) && !page.contains(&format!("{it}/`"))
        })
    });
    assert_eq!(unnamed, [[""; 0]; 0]);
}

#[test]
fn the_model_and_the_rendering_link_no_sdk_and_no_runtime() {
    for name in ["model", "render"] {
        let manifest = std::fs::read_to_string(project_root().join(name).join("Cargo.toml"))
            .expect("a manifest");
        let forbidden = ["aws", "tokio", "lambda", "shared"];
        assert!(
            !manifest.lines().any(|line| forbidden.iter().any(|it| line.starts_with(it))),
            "{name}"
        );
    }
}
