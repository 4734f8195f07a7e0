//! JSON and YAML values that remember their position in the file.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::syntax_error;
use super::outline::Outline;
use super::unreadable::Unreadable;
use super::yaml::{self, Places};

/// A file's content.
pub struct Document {
    json: String,
    /// Set if the file is YAML.
    places: Option<Places>,
    /// Where each line of a JSON file ends.
    line_ends: OnceCell<Vec<usize>>,
    /// The offset and column of the last error, to count on from. A Terraform plan is one long
    /// line, and may have thousands of errors.
    last_column: Cell<(usize, usize)>,
}

/// The most memory that [`Document::to_value`] spends on a file's structure. A fleet of 20,000
/// needs a third of it.
const MAX_TREE_BYTES: usize = 200 << 20;

/// One value of a file.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    document: &'a Document,
    /// A slice of its JSON.
    raw: &'a str,
}

/// An object's members. If a key is repeated, the last one wins, as in the AWS CLI.
#[derive(Default)]
pub struct Object<'a>(pub BTreeMap<String, Node<'a>>);

impl Document {
    /// Reads JSON or YAML.
    pub fn parse(text: String) -> Result<Self, Unreadable> {
        // No YAML starts with a slash or a backtick, and the JSON parser explains those better.
        if text.trim().is_empty() || text.trim_start().starts_with(['{', '[', '/', '`']) {
            return Self::parse_json(text);
        }
        let (json, places) = yaml::to_json(&text)?;
        Ok(Self::new(json, Some(places)))
    }

    /// Reads JSON.
    pub fn parse_json(json: String) -> Result<Self, Unreadable> {
        if json.trim().is_empty() {
            return Err(Unreadable::new("it is empty"));
        }
        serde_json::from_str::<Outline>(&json).map_err(|it| syntax_error(&json, &it))?;
        Ok(Self::new(json, None))
    }

    fn new(json: String, places: Option<Places>) -> Self {
        Self { json, places, line_ends: OnceCell::new(), last_column: Cell::new((0, 1)) }
    }

    /// All of `json` as one tree; `None` if it is not JSON. An error says that it is too large.
    pub fn to_value(json: &[u8]) -> Result<Option<serde_json::Value>, Unreadable> {
        let too_large = || Unreadable::new("it has far more values than any fleet would give");
        match serde_json::from_slice::<Outline>(json) {
            Ok(outline) if outline.tree_bytes > MAX_TREE_BYTES => Err(too_large()),
            Ok(_) => Ok(serde_json::from_slice(json).ok()),
            Err(error) if error.is_data() => Err(too_large()),
            Err(error) if error.is_eof() => Err(Unreadable::new("it is empty or cut short")),
            Err(_) => Ok(None),
        }
    }

    /// The line and the column, from 1, of an offset in a JSON file.
    fn place(&self, offset: usize) -> (usize, usize) {
        let ends = self.line_ends();
        let lines_above = ends.partition_point(|end| *end < offset);
        let line_start = lines_above.checked_sub(1).map_or(0, |above| ends[above] + 1);
        let line_end = ends.get(lines_above).copied().unwrap_or(self.json.len());
        let (mut from, mut column) = self.last_column.get();
        if !(line_start..=line_end).contains(&from) {
            (from, column) = (line_start, 1);
        }
        let between = self.json[from.min(offset)..from.max(offset)].chars().count();
        column = if from <= offset { column + between } else { column - between };
        self.last_column.set((offset, column));
        (lines_above + 1, column)
    }

    fn line_ends(&self) -> &[usize] {
        self.line_ends.get_or_init(|| self.json.match_indices('\n').map(|(at, _)| at).collect())
    }

    /// The file's top-level value.
    pub fn root(&self) -> Node<'_> {
        Node { document: self, raw: self.json.trim() }
    }
}

impl<'a> Node<'a> {
    /// An error that points at it.
    pub fn error(self, cause: impl Into<String>) -> Unreadable {
        match &self.document.places {
            Some(places) => Unreadable::new(cause).at_place(places.of(self.offset())),
            None => Unreadable::new(cause).at_place(self.document.place(self.offset())),
        }
    }

    /// The line on which it starts, from 1.
    pub fn line(self) -> usize {
        match &self.document.places {
            Some(places) => places.of(self.offset()).0,
            None => self.document.line_ends().partition_point(|end| *end < self.offset()) + 1,
        }
    }

    fn offset(self) -> usize {
        self.raw.as_ptr().addr() - self.document.json.as_ptr().addr()
    }

    /// Its size as JSON.
    pub fn bytes(self) -> usize {
        self.raw.len()
    }

    /// Whether `text` occurs anywhere in it.
    pub fn mentions(self, text: &str) -> bool {
        self.raw.contains(text)
    }

    /// Whether it is a string.
    pub fn is_text(self) -> bool {
        self.raw.starts_with('"')
    }

    /// Whether it is a list.
    pub fn is_list(self) -> bool {
        self.raw.starts_with('[')
    }

    /// Its items. Here and below, `name` is what an error calls the value.
    pub fn list(self, name: &str) -> Result<Vec<Self>, Unreadable> {
        let items: Vec<&RawValue> = self.read(name, "a list")?;
        Ok(items.into_iter().map(|item| self.child(item)).collect())
    }

    /// Its members.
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

    /// A value that [`Self::read`] has found inside it.
    pub fn child(self, value: &'a RawValue) -> Self {
        Self { raw: value.get(), ..self }
    }

    /// Reads it in one pass. `expected` says in an error what it should have been.
    pub fn read<T: Deserialize<'a>>(self, name: &str, expected: &str) -> Result<T, Unreadable> {
        serde_json::from_str(self.raw).map_err(|_| self.mismatch(name, expected))
    }

    /// An error for a value of the wrong type. It does not quote the value, which may be a secret.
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

    /// The member `name` as an object. Empty if it is missing or is not an object.
    pub fn object(&self, name: &str) -> Self {
        self.get(name).and_then(|it| it.object(name).ok()).unwrap_or_default()
    }

    /// A member's text.
    pub fn text(&self, name: &str) -> Result<Option<String>, Unreadable> {
        self.get(name).map(|value| value.text(name)).transpose()
    }
}
