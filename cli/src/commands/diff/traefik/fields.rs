//! The fields in which one object of Traefik's differs from ours.
//!
//! Traefik fills in defaults, which vary with its release and its static configuration. Both sides
//! come from the same labels, so a field that only Traefik has is a default unless a label sets it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use model::Container;
use serde_json::Value;

use super::table::Name;

/// For each object, the fields that each container's labels set, all in lower case.
pub struct Labelled(BTreeMap<[String; 3], BTreeSet<Vec<String>>>);

impl Labelled {
    pub fn of<'a>(containers: impl Iterator<Item = &'a Container>) -> Self {
        let mut all = BTreeMap::<_, BTreeSet<_>>::new();
        for container in containers {
            let mut own = BTreeMap::<_, Vec<_>>::new();
            for (key, _) in container.labels.iter().filter(|(_, value)| !value.is_empty()) {
                let key = key.to_lowercase();
                if let ["traefik", protocol, section, name, field] =
                    Vec::from_iter(key.splitn(5, '.'))[..]
                {
                    own.entry([protocol, section, name].map(str::to_owned))
                        .or_default()
                        .push(field.to_owned());
                }
            }
            for (object, fields) in own {
                all.entry(object).or_default().insert(fields);
            }
        }
        Self(all)
    }

    /// Whether every container that defines `object` sets `path`. If one leaves it out, the others
    /// only repeat the default, or Traefik would not have merged them.
    pub fn sets(&self, object: &Name, path: &str) -> bool {
        let path = path.to_lowercase();
        let is_under = |field: &String| {
            field
                .strip_prefix(&path)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let containers =
            self.0.get(&[object.protocol, object.section, &object.name].map(str::to_lowercase));
        containers.is_some_and(|all| all.iter().all(|fields| fields.iter().any(is_under)))
    }
}

/// The paths of the fields that differ. `is_labelled` says whether a label sets a path.
pub fn differing(theirs: &Value, ours: &Value, is_labelled: &dyn Fn(&str) -> bool) -> Vec<String> {
    let mut found = Vec::new();
    compare(theirs, ours, "", is_labelled, &mut found);
    found
}

fn compare(
    theirs: &Value,
    ours: &Value,
    path: &str,
    is_labelled: &dyn Fn(&str) -> bool,
    found: &mut Vec<String>,
) {
    let is_same = match (theirs, ours) {
        (Value::Object(a), Value::Object(b)) => {
            for key in BTreeSet::from_iter(a.keys().chain(b.keys())) {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                compare(&theirs[key], &ours[key], &path, is_labelled, found);
            }
            return;
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            let mut inner = Vec::new();
            a.iter().zip(b).for_each(|(a, b)| compare(a, b, path, &|_| false, &mut inner));
            inner.is_empty()
        }
        (_, Value::Null) => is_zero(theirs) || !is_labelled(path),
        // Traefik leaves out what is zero, or replaces it with a default.
        (Value::Bool(a), Value::Bool(b)) => a == b,
        (_, ours) if is_zero(ours) => true,
        (Value::Null, _) => false,
        _ if path.ends_with("cookie.name") => text(theirs) == cookie_name(&text(ours)),
        _ => {
            text(theirs) == text(ours)
                || duration(theirs).is_some_and(|it| Some(it) == duration(ours))
        }
    };
    if !is_same {
        found.push(path.to_owned());
    }
}

fn is_zero(value: &Value) -> bool {
    let is_empty = value.as_array().is_some_and(Vec::is_empty) || *value == "";
    is_empty || value.is_null() || *value == false || duration(value).is_some_and(|it| it.is_zero())
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The cookie's name after Traefik has replaced its invalid characters.
fn cookie_name(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric() && !"!#$%&'*+-.^_`|~".contains(c), "_")
}

/// A bare number is seconds.
fn duration(value: &Value) -> Option<SignedDuration> {
    let text = text(value);
    text.parse().map(SignedDuration::from_secs).ok().or_else(|| text.parse().ok())
}
