//! The functions that a `defaultRule` may call: Traefik's `normalize`, and those of Go and Sprig
//! that work on names.

use std::fmt;

/// The longest text that a template may make, in bytes. Nested `replace`s grow exponentially.
pub(super) const MAX_OUTPUT: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "camelCase")]
pub(super) enum Function {
    Normalize,
    Lower,
    Upper,
    Trim,
    TrimPrefix,
    TrimSuffix,
    TrimAll,
    Replace,
    Default,
    Printf,
    SplitList,
    First,
    Last,
    Join,
    Contains,
    HasPrefix,
    HasSuffix,
    Eq,
    Ne,
    Not,
    And,
    Or,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Text,
    Bool,
    List,
    /// What `and` and `or` make of unlike arguments: it can only be tested or printed.
    Mixed,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    Text(String),
    Bool(bool),
    List(Vec<String>),
}

/// Joins the runs of letters and digits with dashes, as Traefik does to make a name.
pub fn normalize(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-")
}

impl Function {
    /// What the function returns; `None` if it does not take such arguments.
    pub fn result(self, arguments: &[Type]) -> Option<Type> {
        use Type::{Bool, List, Mixed, Text};
        let all = |ty: Type| arguments.iter().all(|it| *it == ty);
        match (self, arguments) {
            (Self::Normalize | Self::Lower | Self::Upper | Self::Trim, [Text])
            | (Self::TrimPrefix | Self::TrimSuffix | Self::TrimAll | Self::Default, [Text, Text])
            | (Self::Replace, [Text, Text, Text])
            | (Self::First | Self::Last, [List])
            | (Self::Join, [Text, List]) => Some(Text),
            (Self::Printf, [_, ..]) if all(Text) => Some(Text),
            (Self::SplitList, [Text, Text]) => Some(List),
            (Self::Contains | Self::HasPrefix | Self::HasSuffix | Self::Ne, [Text, Text])
            | (Self::Not, [_]) => Some(Bool),
            (Self::Eq, [_, _, ..]) if all(Text) => Some(Bool),
            (Self::And | Self::Or, [first, ..]) => Some(if all(*first) { *first } else { Mixed }),
            _ => None,
        }
    }

    /// `None` if the result is too long.
    pub fn apply(self, mut arguments: Vec<Value>) -> Option<Value> {
        use Value::{Bool, List, Text};
        let text = match (self, &arguments[..]) {
            (Self::Normalize, [Text(text)]) => normalize(text),
            (Self::Lower, [Text(text)]) => text.to_lowercase(),
            (Self::Upper, [Text(text)]) => text.to_uppercase(),
            (Self::Trim, [Text(text)]) => text.trim().to_owned(),
            (Self::TrimPrefix, [Text(cut), Text(it)]) => it.strip_prefix(cut).unwrap_or(it).into(),
            (Self::TrimSuffix, [Text(cut), Text(it)]) => it.strip_suffix(cut).unwrap_or(it).into(),
            (Self::TrimAll, [Text(cut), Text(it)]) => it.trim_matches(|c| cut.contains(c)).into(),
            (Self::Replace, [Text(old), Text(new), Text(text)]) => {
                within_limit(text.matches(old).count() * new.len())?;
                text.replace(old, new)
            }
            (Self::Default, [Text(fallback), Text(text)]) => {
                if text.is_empty() { fallback } else { text }.clone()
            }
            (Self::Printf, [Text(format), values @ ..]) => {
                let values = values.iter().map(Value::to_string).chain([String::new()]);
                let format = format.replace("%v", "%s");
                format
                    .split("%s")
                    .zip(values)
                    .map(|(text, value)| format!("{text}{value}"))
                    .collect()
            }
            (Self::First, [List(items)]) => items.first().cloned().unwrap_or_default(),
            (Self::Last, [List(items)]) => items.last().cloned().unwrap_or_default(),
            (Self::Join, [Text(glue), List(items)]) => {
                within_limit(items.len() * glue.len())?;
                items.join(glue)
            }
            (Self::SplitList, [Text(at), Text(text)]) => {
                // Go splits at "" into characters, with no empty ends.
                let items = text.split(at).filter(|item| !at.is_empty() || !item.is_empty());
                return Some(List(items.map(str::to_owned).collect()));
            }
            (Self::Contains, [Text(part), Text(text)]) => return Some(Bool(text.contains(part))),
            (Self::HasPrefix, [Text(part), Text(it)]) => return Some(Bool(it.starts_with(part))),
            (Self::HasSuffix, [Text(part), Text(it)]) => return Some(Bool(it.ends_with(part))),
            (Self::Eq | Self::Ne, [Text(text), others @ ..]) => {
                let is_equal = others.iter().any(|it| matches!(it, Text(other) if other == text));
                return Some(Bool(is_equal == (self == Self::Eq)));
            }
            (Self::Not, [value]) => return Some(Bool(!value.is_true())),
            (Self::And | Self::Or, _) => {
                let deciding = arguments.iter().find(|it| it.is_true() == (self == Self::Or));
                return deciding.cloned().or_else(|| arguments.pop());
            }
            _ => return None,
        };
        within_limit(text.len()).map(|()| Text(text))
    }
}

fn within_limit(bytes: usize) -> Option<()> {
    (bytes <= MAX_OUTPUT).then_some(())
}

impl Value {
    pub fn is_true(&self) -> bool {
        match self {
            Self::Text(text) => !text.is_empty(),
            Self::Bool(value) => *value,
            Self::List(items) => !items.is_empty(),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Bool(value) => value.fmt(f),
            Self::List(items) => write!(f, "[{}]", items.join(" ")),
        }
    }
}
