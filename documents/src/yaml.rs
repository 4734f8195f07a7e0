//! Converts YAML to JSON, so that one reader handles both. CloudFormation's short tags, such as
//! `!Ref`, become their long forms.
//!
//! It works from the parser's events, because `saphyr`'s own tree expands aliases without a limit.

use std::collections::HashMap;
use std::ops::Range;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, Tag};
use serde_json::Value;

use super::json::PLACEHOLDER;
use super::unreadable::Unreadable;

/// CloudFormation accepts only 1 MB. This limit also bounds what nested aliases expand to.
const MAX_BYTES: usize = 8 << 20;
const TOO_LARGE: &str = "it has over 8 MiB of YAML, and a template has 1 MB at most";
const MAX_DEPTH: usize = 64;

/// Where each value starts in the JSON, and where it stood in the YAML.
#[derive(Default)]
pub struct Places(Vec<(usize, Marker)>);

impl Places {
    pub fn of(&self, offset: usize) -> (usize, usize) {
        let last = self.0[..self.0.partition_point(|(start, _)| *start <= offset)].last();
        last.map_or((1, 1), |(_, marker)| place(marker))
    }
}

fn place(marker: &Marker) -> (usize, usize) {
    (marker.line(), marker.col() + 1)
}

pub fn to_json(text: &str) -> Result<(String, Places), Unreadable> {
    if text.len() > MAX_BYTES {
        return Err(Unreadable::new(TOO_LARGE));
    }
    let mut writer = Writer::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let line = text.lines().nth(error.marker().line().saturating_sub(1));
            let cause = match line.unwrap_or_default() {
                line if line.contains('\u{a0}') => NO_BREAK_SPACE.to_owned(),
                line if line.contains("{{") || line.contains("{%") => PLACEHOLDER.to_owned(),
                _ => format!("this is neither JSON nor YAML: {}", error.info()),
            };
            Unreadable::new(cause).at_place(place(error.marker()))
        })?;
        let written = writer.write(event, span.start);
        written.map_err(|cause| Unreadable::new(cause).at_place(place(&span.start)))?;
    }
    if writer.json.is_empty() {
        return Err(Unreadable::new("it is empty"));
    }
    Ok((writer.json, writer.places))
}

const NO_BREAK_SPACE: &str = "this line has a no-break space (U+00A0): make it a plain space";

#[derive(Default)]
struct Writer {
    json: String,
    places: Places,
    open: Vec<Collection>,
    /// Each anchor's JSON, and how deep that is.
    anchors: HashMap<usize, (Range<usize>, usize)>,
}

struct Collection {
    is_mapping: bool,
    /// Keys count too.
    items: usize,
    depth: usize,
    start: Start,
}

/// What the end of a value needs to know of its start.
struct Start {
    offset: usize,
    anchor: usize,
    is_function: bool,
}

impl Writer {
    fn write(&mut self, event: Event, at: Marker) -> Result<(), &'static str> {
        let is_key = self.open.last().is_some_and(|it| it.is_mapping && it.items % 2 == 0);
        match event {
            Event::Scalar(text, ScalarStyle::Plain, ..) if is_misindented(&text) => {
                return Err(NO_BREAK_SPACE);
            }
            // A document with nothing in it, as after a last `---`.
            Event::Scalar(text, ..) if self.open.is_empty() && ["", "~"].contains(&&*text) => {}
            Event::Scalar(_, _, _, Some(tag)) if is_key && !tag.is_yaml_core_schema() => {
                return Err("a key takes no function: write it out, or use Fn::ForEach");
            }
            Event::Scalar(text, style, anchor, tag) => {
                let start = self.start(at, anchor, tag.as_deref())?;
                let is_typed = style == ScalarStyle::Plain && tag.is_none() && !is_key;
                let value = if is_typed { typed(&text) } else { text.into() };
                self.json += &value.to_string();
                self.end(start, 0);
            }
            Event::MappingStart(..) | Event::SequenceStart(..) | Event::Alias(_) if is_key => {
                return Err(PLACEHOLDER);
            }
            Event::MappingStart(anchor, tag) => self.open(true, at, anchor, tag.as_deref())?,
            Event::SequenceStart(anchor, tag) => self.open(false, at, anchor, tag.as_deref())?,
            Event::MappingEnd | Event::SequenceEnd => {
                let Some(collection) = self.open.pop() else { return Ok(()) };
                self.json.push(if collection.is_mapping { '}' } else { ']' });
                self.end(collection.start, collection.depth + 1);
            }
            Event::Alias(anchor) => {
                let known = self.anchors.get(&anchor).cloned();
                let (range, depth) = known.ok_or("this alias is inside its own anchor")?;
                let start = self.start(at, 0, None)?;
                self.json.extend_from_within(range);
                self.end(start, depth);
            }
            _ => {}
        }
        let depth = self.open.len() + self.open.last().map_or(0, |it| it.depth);
        if self.json.len() > MAX_BYTES {
            Err(TOO_LARGE)
        } else if depth > MAX_DEPTH {
            Err("this is nested over 64 deep")
        } else {
            Ok(())
        }
    }

    fn open(
        &mut self,
        is_mapping: bool,
        at: Marker,
        anchor: usize,
        tag: Option<&Tag>,
    ) -> Result<(), &'static str> {
        let start = self.start(at, anchor, tag)?;
        self.json.push(if is_mapping { '{' } else { '[' });
        self.open.push(Collection { is_mapping, items: 0, depth: 0, start });
        Ok(())
    }

    fn start(
        &mut self,
        at: Marker,
        anchor: usize,
        tag: Option<&Tag>,
    ) -> Result<Start, &'static str> {
        match self.open.last() {
            None if !self.json.is_empty() => {
                return Err("a second document starts here: give each a file of its own");
            }
            Some(it) if it.is_mapping && it.items % 2 == 1 => self.json.push(':'),
            Some(it) if it.items > 0 => self.json.push(','),
            _ => {}
        }
        let offset = self.json.len();
        self.places.0.push((offset, at));
        let function = tag.filter(|it| !it.is_yaml_core_schema()).map(|it| match &*it.suffix {
            "Ref" => "Ref".to_owned(),
            name => format!("Fn::{name}"),
        });
        if let Some(name) = &function {
            self.json += &format!("{{{}:", Value::from(name.as_str()));
        }
        Ok(Start { offset, anchor, is_function: function.is_some() })
    }

    fn end(&mut self, start: Start, depth: usize) {
        if start.is_function {
            self.json.push('}');
        }
        if start.anchor != 0 {
            self.anchors.insert(start.anchor, (start.offset..self.json.len(), depth));
        }
        if let Some(parent) = self.open.last_mut() {
            parent.items += 1;
            parent.depth = parent.depth.max(depth);
        }
    }
}

/// YAML treats a no-break space as a letter, so the line would silently mean something else.
fn is_misindented(text: &str) -> bool {
    text.starts_with('\u{a0}') || text.contains(":\u{a0}") || text.starts_with("-\u{a0}")
}

/// The value of an unquoted scalar, by the rules of YAML 1.1, which CloudFormation follows.
fn typed(text: &str) -> Value {
    match text.to_ascii_lowercase().as_str() {
        "" | "~" | "null" => Value::Null,
        "true" | "yes" | "on" => true.into(),
        "false" | "no" | "off" => false.into(),
        _ => text.into(),
    }
}
