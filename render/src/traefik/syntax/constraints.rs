//! The `constraints` parameter: a condition on a container's labels.

use model::Labels;
use regex::{Regex, RegexBuilder};

use super::expression::{self, Call, Expression, MAX_DEPTH};

/// Each request compiles its own expressions, so both their number and their size are bounded.
const MAX_REGEXES: usize = 16;
const MAX_REGEX_BYTES: usize = 256 * 1024;

#[derive(Clone, Debug)]
pub(crate) struct Constraints {
    condition: Expression<(String, Test)>,
    /// The labels that the condition reads.
    pub keys: Vec<String>,
}

#[derive(Clone, Debug)]
enum Test {
    Equals(String),
    Matches(Regex),
}

impl Constraints {
    /// An error finishes a sentence that starts with the parameter's name.
    pub fn parse(text: &str) -> Result<Self, String> {
        let parsed = expression::parse(text).ok_or_else(|| {
            format!(
                "cannot be read: join Label(`key`, `value`) and LabelRegex(`key`, `regex`) with \
                 &&, || and !, nested at most {MAX_DEPTH} deep, and write & as %26 in the URL"
            )
        })?;
        let (mut keys, mut regexes) = (Vec::new(), 0);
        let condition = parsed.try_map(&mut |Call { name, arguments }| {
            let (key, test) = match (name.as_str(), &arguments[..]) {
                ("Label", [key, value]) => (key, Test::Equals(value.clone())),
                ("LabelRegex", [_, _]) if regexes == MAX_REGEXES => {
                    return Err(format!("has too many LabelRegex: use at most {MAX_REGEXES}"));
                }
                ("LabelRegex", [key, pattern]) => {
                    regexes += 1;
                    (key, Test::Matches(compile(pattern)?))
                }
                _ => {
                    return Err(format!(
                        "calls {name} with {} arguments: use Label(`key`, `value`) or \
                         LabelRegex(`key`, `regex`)",
                        arguments.len()
                    ));
                }
            };
            keys.push(key.clone());
            Ok((key.clone(), test))
        })?;
        Ok(Self { condition, keys })
    }

    /// A label that is absent counts as empty, as it does in Traefik.
    pub fn admit(&self, labels: &Labels) -> bool {
        self.condition.holds(&|(key, test)| {
            let value = labels.get(key).map_or("", String::as_str);
            match test {
                Test::Equals(expected) => value == expected,
                Test::Matches(regex) => regex.is_match(value),
            }
        })
    }
}

fn compile(pattern: &str) -> Result<Regex, String> {
    let built = RegexBuilder::new(&from_go(pattern)).size_limit(MAX_REGEX_BYTES).build();
    built.map_err(|error| match error {
        regex::Error::CompiledTooBig(_) => {
            format!("has the regex {pattern:?}, which compiles to over 256 KiB: simplify it")
        }
        _ => format!("has the regex {pattern:?}, which is malformed: use RE2's syntax"),
    })
}

/// Go's `\d`, `\w`, `\s` and `\b` know only ASCII, and it has `\Q...\E` for literal text.
fn from_go(mut pattern: &str) -> String {
    let mut translated = String::new();
    while let Some((before, after)) = pattern.split_once('\\') {
        translated.push_str(before);
        let (escaped, rest) = after.split_at(after.chars().next().map_or(0, char::len_utf8));
        pattern = rest;
        match escaped {
            "d" => translated.push_str("[0-9]"),
            "D" => translated.push_str("[^0-9]"),
            "w" => translated.push_str("[0-9A-Za-z_]"),
            "W" => translated.push_str("[^0-9A-Za-z_]"),
            "s" => translated.push_str(r"[\t\n\f\r ]"),
            "S" => translated.push_str(r"[^\t\n\f\r ]"),
            "b" => translated.push_str(r"(?-u:\b)"),
            "B" => translated.push_str(r"(?-u:\B)"),
            "<" | ">" => translated.push_str(escaped),
            "Q" => {
                let (literal, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
                translated.push_str(&regex::escape(literal));
                pattern = rest;
            }
            _ => translated.extend(["\\", escaped]),
        }
    }
    translated + pattern
}
