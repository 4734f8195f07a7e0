//! Flat label keys as a tree, by the rules of Traefik's label parser.

use model::{Labels, Reason, strip_prefix};

use super::error::LabelError;
use crate::traefik::syntax::yaml;

/// Bounds the recursion over a plugin's free-form options. No field of the schema is half as deep.
const MAX_DEPTH: usize = 32;

/// The prefixes that Traefik decodes. It ignores the other `traefik.*` labels.
const DECODED: [&str; 5] = ["http", "tcp", "udp", "tls", "ecs."];
const SECTIONS: [&str; 3] = ["routers", "services", "middlewares"];

/// One segment of a key, and all that the labels say under it.
#[derive(Debug, Default)]
pub(crate) struct Node<'a> {
    /// The segment as it was first spelt. An index keeps its brackets.
    pub name: &'a str,
    /// The label that set the value, else the first one that passes through here.
    pub label: &'a str,
    /// Where the segment starts in `label`.
    pub offset: usize,
    pub value: &'a str,
    pub children: Vec<Node<'a>>,
}

/// What follows `traefik.` in a key, whatever its letter case.
pub(crate) fn after_root(key: &str) -> Option<&str> {
    strip_prefix(key, "traefik.")
}

/// The tree under `traefik`. Keys come in byte order, as Traefik takes them: the first spelling of
/// a name stays, the last value wins, and `[10]` comes before `[2]`.
pub(crate) fn build<'a>(labels: &'a Labels, errors: &mut Vec<LabelError>) -> Node<'a> {
    let mut root = Node::default();
    for (key, value) in labels {
        if !after_root(key).is_some_and(is_configuration) || is_ignored(key) {
            continue;
        }
        if let Some((start, _)) = key.split_once('=') {
            // What follows is the value, and may be a secret.
            let rest = "has its value in its key: in dockerLabels, write \"key\": \"value\"";
            errors.push(LabelError::new(start, Reason::UnknownLabel, rest));
            continue;
        }
        if !key.starts_with("traefik.") {
            errors.push(LabelError::new(
                key,
                Reason::UnknownLabel,
                "must start with lower-case traefik",
            ));
        }
        match segments(key) {
            Ok(path) => root.insert(&path[1..], key, value),
            Err(rest) => errors.push(LabelError::new(key, Reason::UnknownLabel, rest)),
        }
    }
    root
}

/// Whether `key`, without `traefik.`, is meant as configuration. This includes misspellings such as
/// `htp.routers.a.middlewares`. Traefik would ignore that label, and serve the router without its
/// authentication.
pub(crate) fn is_configuration(key: &str) -> bool {
    let is_section = |segment: &str| SECTIONS.iter().any(|it| it.eq_ignore_ascii_case(segment));
    DECODED.iter().any(|prefix| strip_prefix(key, prefix).is_some())
        || (key.split('.').count() > 2 && key.split('.').take(2).any(is_section))
}

/// Whether the label is about something that only Traefik's file provider can define. The ECS
/// provider ignores it, and no router depends on it without naming it.
pub(crate) fn is_ignored(key: &str) -> bool {
    let key = after_root(key).unwrap_or_default().to_lowercase();
    match Vec::from_iter(key.split('.'))[..] {
        ["http" | "tcp", "serverstransports" | "models", ..] => true,
        ["tls", "stores", "default", ..] => false,
        ["tls", section, ..] => !SECTIONS.contains(&section),
        ["tls"] => true,
        _ => false,
    }
}

fn segments(key: &str) -> Result<Vec<(usize, &str)>, &'static str> {
    let mut path = Vec::new();
    let mut offset = 0;
    for segment in key.split('.') {
        if segment.is_empty() {
            return Err("has an empty segment: remove the stray dot");
        } else if !yaml::is_short_key(segment) {
            return Err("has a name that is too long for Traefik's decoder: use 600 characters");
        }
        match (segment.find('['), segment.ends_with(']')) {
            (Some(0), _) | (None, true) => {
                return Err("has a misplaced bracket: write an index as in domains.0.main");
            }
            (Some(at), true) => {
                path.extend([(offset, &segment[..at]), (offset + at, &segment[at..])]);
            }
            (_, false) => path.push((offset, segment)),
        }
        offset += segment.len() + 1;
    }
    if path.len() > MAX_DEPTH {
        Err("is nested too deeply: use 32 segments at most")
    } else {
        Ok(path)
    }
}

impl<'a> Node<'a> {
    fn insert(&mut self, path: &[(usize, &'a str)], label: &'a str, value: &'a str) {
        let Some((&(offset, name), rest)) = path.split_first() else { return };
        // Search from the end: the keys are sorted, so the last child is the likeliest match.
        let known = self.children.iter().rposition(|child| same_name(child.name, name));
        let index = known.unwrap_or_else(|| {
            self.children.push(Node { name, label, offset, ..Node::default() });
            self.children.len() - 1
        });
        let child = &mut self.children[index];
        if rest.is_empty() {
            (child.label, child.offset, child.value) = (label, offset, value);
        }
        child.insert(rest, label, value);
    }

    pub fn is_index(&self) -> bool {
        self.name.starts_with('[')
    }

    /// The label with this segment replaced.
    pub fn label_with(&self, segment: &str) -> String {
        let (before, rest) = self.label.split_at(self.offset);
        let dot = if self.is_index() { "." } else { "" };
        let after = rest.find('.').map_or("", |end| &rest[end..]);
        format!("{before}{dot}{segment}{after}")
    }
}

fn same_name(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || (!a.is_ascii() && a.to_lowercase() == b.to_lowercase())
}
