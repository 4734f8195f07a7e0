//! Values that remember where they stand in their file.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::syntax_error;
use super::unreadable::Unreadable;
use super::yaml::{self, Places};

/// A file's content.
pub struct Document {
    json: String,
    /// Set if the file is YAML.
    places: Option<Places>,
    /// Where each line of a JSON file ends.
    line_ends: OnceCell<Vec<usize>>,
}

/// One value of a file.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    document: &'a Document,
    /// A slice of its JSON.
    raw: &'a str,
}

/// An object's members. Of two with one key the last counts, as in the AWS CLI.
#[derive(Default)]
pub struct Object<'a>(pub BTreeMap<String, Node<'a>>);

impl Document {
    pub fn parse(text: String) -> Result<Self, Unreadable> {
        // No YAML starts with the last two, and JSON's message for them is the better one.
        if text.trim().is_empty() || text.trim_start().starts_with(['{', '[', '/', '`']) {
            return Self::parse_json(text);
        }
        let (json, places) = yaml::to_json(&text)?;
        Ok(Self { json, places: Some(places), line_ends: OnceCell::new() })
    }

    pub fn parse_json(json: String) -> Result<Self, Unreadable> {
        if json.trim().is_empty() {
            return Err(Unreadable::new("it is empty"));
        }
        // This checks what `RawValue` skips: escapes, and the depth of nesting.
        serde_json::from_str::<serde_json::Value>(&json).map_err(|it| syntax_error(&json, &it))?;
        Ok(Self { json, places: None, line_ends: OnceCell::new() })
    }

    pub fn root(&self) -> Node<'_> {
        Node { document: self, raw: self.json.trim() }
    }
}

impl<'a> Node<'a> {
    pub fn error(self, cause: impl Into<String>) -> Unreadable {
        match &self.document.places {
            Some(places) => Unreadable::new(cause).at_place(places.of(self.offset())),
            None => Unreadable::new(cause).at(&self.document.json, self.offset()),
        }
    }

    /// The line on which it starts, from 1.
    pub fn line(self) -> usize {
        let Document { json, places, line_ends } = self.document;
        if let Some(places) = places {
            return places.of(self.offset()).0;
        }
        let ends = line_ends.get_or_init(|| json.match_indices('\n').map(|(at, _)| at).collect());
        ends.partition_point(|end| *end < self.offset()) + 1
    }

    fn offset(self) -> usize {
        self.raw.as_ptr().addr() - self.document.json.as_ptr().addr()
    }

    /// Its size as JSON.
    pub fn bytes(self) -> usize {
        self.raw.len()
    }

    pub fn mentions(self, text: &str) -> bool {
        self.raw.contains(text)
    }

    pub fn is_text(self) -> bool {
        self.raw.starts_with('"')
    }

    pub fn is_list(self) -> bool {
        self.raw.starts_with('[')
    }

    pub fn list(self, name: &str) -> Result<Vec<Self>, Unreadable> {
        let items: Vec<&RawValue> = self.read(name, "a list")?;
        Ok(items.into_iter().map(|item| self.child(item)).collect())
    }

    pub fn object(self, name: &str) -> Result<Object<'a>, Unreadable> {
        let members: BTreeMap<String, &RawValue> = self.read(name, "an object")?;
        let mut members: BTreeMap<_, _> =
            members.into_iter().map(|(key, value)| (key, self.child(value))).collect();
        // YAML's merge key, which the SAM CLI expands.
        if let Some(merged) = self.document.places.as_ref().and_then(|_| members.remove("<<")) {
            for other in if merged.is_list() { merged.list("<<")? } else { vec![merged] } {
                for (key, value) in other.object("<<")?.0 {
                    members.entry(key).or_insert(value);
                }
            }
        }
        Ok(Object(members))
    }

    /// The name and the argument of a CloudFormation function, if it is one.
    pub fn function(self) -> Option<(String, Self)> {
        let first_key = self.raw.strip_prefix('{')?.trim_start();
        let is_function = first_key.starts_with("\"Ref\"") || first_key.starts_with("\"Fn::");
        is_function.then(|| self.object("").ok()?.0.pop_first()).flatten()
    }

    /// A string. CloudFormation also takes a whole number or a boolean, and sends it as text.
    pub fn text(self, name: &str) -> Result<String, Unreadable> {
        if self.raw.parse::<i64>().is_ok() || self.raw.parse::<bool>().is_ok() {
            return Ok(self.raw.to_owned());
        }
        self.read(name, "text in double quotes")
    }

    fn child(self, value: &'a RawValue) -> Self {
        Self { raw: value.get(), ..self }
    }

    fn read<T: Deserialize<'a>>(self, name: &str, expected: &str) -> Result<T, Unreadable> {
        serde_json::from_str(self.raw).map_err(|_| self.mismatch(name, expected))
    }

    /// It names the kind of value and not the value, which may be a secret.
    pub fn mismatch(self, name: &str, expected: &str) -> Unreadable {
        let found = match self.raw.chars().next() {
            Some('{') => "an object",
            Some('[') => "a list",
            Some('"') => "text",
            Some('t' | 'f') => "a boolean",
            Some('n') => "null",
            _ => "a number",
        };
        self.error(format!("{name} is {found}, but must be {expected}"))
    }
}

impl<'a> Object<'a> {
    /// A member that is not null, however its key is cased: `dockerLabels` is `DockerLabels` to
    /// CloudFormation and `docker_labels` to some SDKs, and Terraform takes any letter case.
    pub fn get(&self, name: &str) -> Option<Node<'a>> {
        let is_named = |key: &str| key.replace(['_', '-', ' '], "").eq_ignore_ascii_case(name);
        self.0.iter().find(|(key, value)| is_named(key) && value.raw != "null").map(|it| *it.1)
    }

    /// A member that is an object; else an empty one.
    pub fn object(&self, name: &str) -> Self {
        self.get(name).and_then(|it| it.object(name).ok()).unwrap_or_default()
    }

    pub fn text(&self, name: &str) -> Result<Option<String>, Unreadable> {
        self.get(name).map(|value| value.text(name)).transpose()
    }
}
