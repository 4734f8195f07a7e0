//! JSON values that remember where they stand in their file.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::unreadable::Unreadable;

/// One value of a file.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    file: &'a str,
    /// A slice of `file`.
    raw: &'a str,
}

/// An object's members. Of two with one key the last counts, as in the AWS CLI.
pub struct Object<'a>(pub BTreeMap<String, Node<'a>>);

impl<'a> Node<'a> {
    pub fn parse(file: &'a str) -> Result<Self, Unreadable> {
        if file.trim().is_empty() {
            return Err(Unreadable::new("it is empty"));
        }
        // The first pass checks what `RawValue` skips: escapes, and the depth of nesting.
        serde_json::from_str::<serde_json::Value>(file)
            .and_then(|_| serde_json::from_str::<&RawValue>(file))
            .map(|root| Self { file, raw: root.get() })
            .map_err(|error| syntax_error(file, &error))
    }

    pub fn error(self, cause: impl Into<String>) -> Unreadable {
        Unreadable::new(cause).at(self.file, self.raw.as_ptr().addr() - self.file.as_ptr().addr())
    }

    pub fn is_list(self) -> bool {
        self.raw.starts_with('[')
    }

    pub fn list(self, name: &str) -> Result<Vec<Self>, Unreadable> {
        let items: Vec<&RawValue> = self.read(name, "a list")?;
        Ok(items.into_iter().map(|item| self.child(item)).collect())
    }

    pub fn object(self, name: &str) -> Result<Object<'a>, Unreadable> {
        if self.is_function() {
            return Err(self.mismatch(name, "an object"));
        }
        let members: BTreeMap<String, &RawValue> = self.read(name, "an object")?;
        Ok(Object(members.into_iter().map(|(key, value)| (key, self.child(value))).collect()))
    }

    /// A string. CloudFormation also takes a whole number or a boolean, and sends it as text.
    pub fn text(self, name: &str) -> Result<String, Unreadable> {
        if self.raw.parse::<i64>().is_ok() || self.raw.parse::<bool>().is_ok() {
            return Ok(self.raw.to_owned());
        }
        self.read(name, "text in double quotes")
    }

    /// A whole number, which CloudFormation also takes in quotes.
    pub fn number(self, name: &str) -> Result<i32, Unreadable> {
        let number = self.raw.trim_matches(['"', ' ']).parse();
        number.map_err(|_| self.mismatch(name, "a whole number in plain digits"))
    }

    fn child(self, value: &'a RawValue) -> Self {
        Self { raw: value.get(), ..self }
    }

    fn read<T: Deserialize<'a>>(self, name: &str, expected: &str) -> Result<T, Unreadable> {
        serde_json::from_str(self.raw).map_err(|_| self.mismatch(name, expected))
    }

    fn is_function(self) -> bool {
        let first_key = self.raw.strip_prefix('{').unwrap_or_default().trim_start();
        first_key.starts_with("\"Ref\"") || first_key.starts_with("\"Fn::")
    }

    /// It names the kind of value and not the value, which may be a secret.
    fn mismatch(self, name: &str, expected: &str) -> Unreadable {
        if self.is_function() {
            return self.error(format!(
                "{name} is a CloudFormation function, which only a deploy resolves: put its value \
                 there, or use the output of `aws ecs describe-task-definition`"
            ));
        }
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

    pub fn text(&self, name: &str) -> Result<Option<String>, Unreadable> {
        self.get(name).map(|value| value.text(name)).transpose()
    }
}

fn syntax_error(file: &str, error: &serde_json::Error) -> Unreadable {
    // serde_json counts columns in bytes, from 1.
    let above: usize =
        file.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let offset = file.floor_char_boundary((above + error.column()).saturating_sub(1));
    let (rest, message) = (&file[offset..], error.to_string());
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| rest.starts_with(prefix));
    let has_preamble = !file.trim_start().starts_with(['{', '[']);
    let is_yaml = file.lines().any(|line| line.trim_start().starts_with("- "));
    let cause = if error.is_eof() {
        "the file ends before its JSON does"
    } else if starts(&["${", "{{", "{%", "%{", "<"])
        || file[..offset].ends_with('{') && starts(&["{"])
    {
        "this looks like a template's placeholder: render the template first"
    } else if has_preamble && is_yaml {
        "this looks like YAML: convert it to JSON"
    } else if starts(&["//", "/*", "#"]) {
        "JSON has no comments: remove this one"
    } else if has_preamble {
        "the file must start with { or [: remove what surrounds the JSON"
    } else if starts(&["'", "\u{2018}", "\u{2019}", "\u{201c}", "\u{201d}"]) {
        "JSON needs straight double quotes here"
    } else if rest.starts_with(|c: char| !c.is_ascii() && !c.is_alphanumeric()) {
        &format!(
            "JSON allows no U+{:04X} here: remove it",
            rest.chars().next().map_or(0, u32::from)
        )
    } else {
        &format!("this is not JSON: {}", message.split(" at line ").next().unwrap_or_default())
    };
    Unreadable::new(cause).at(file, offset)
}
