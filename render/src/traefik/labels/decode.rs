//! Decodes a container's labels into a typed configuration.
//!
//! Decoding continues after an error, and reads a misspelt field as the one that was probably
//! meant. Such an object is never served, but a router needs its rule in order to fail closed.

use std::fmt::Display;

use model::{Labels, Reason, strip_prefix};
use serde_json::{Map, Value};

use super::error::LabelError;
use super::schema::{Field, ROOT};
use super::tree::{self, Node};
use crate::secrets::mask;
use crate::traefik::syntax::{LIST_SEPARATOR, Type, Version, scalar};
use crate::typo;

/// Older releases garble a plugin option of the form `a.b[0].c[0]` in a document.
const NESTED_LISTS_SINCE: [&str; 2] = ["2.11.21", "3.3.4"];

/// A placeholder for a list of middlewares that cannot be read. No label can define this name.
const UNREADABLE_NAME: &str = "cloudmap-sd.unreadable";

/// The configuration in `labels`, in the shape of a document, and the errors found in them.
pub(crate) fn decode(labels: &Labels, version: Version) -> (Map<String, Value>, Vec<LabelError>) {
    let mut decoder = Decoder { version, errors: Vec::new() };
    let root = tree::build(labels, &mut decoder.errors);
    (decoder.object(&ROOT, &root), decoder.errors)
}

struct Decoder {
    version: Version,
    errors: Vec<LabelError>,
}

impl Decoder {
    fn refuse<T>(&mut self, node: &Node, reason: Reason, rest: impl Display) -> Option<T> {
        self.errors.push(LabelError::new(node.label, reason, rest));
        None
    }

    fn object(&mut self, schema: &Field, node: &Node) -> Map<String, Value> {
        let mut object = Map::new();
        for child in &node.children {
            let named =
                || schema.fields.iter().filter(|it| it.name.eq_ignore_ascii_case(child.name));
            if let Some(field) = named().find(|field| self.version.has(&field.since)) {
                if let Some(value) = self.value(field, child) {
                    object.insert(field.name.to_owned(), value);
                }
            } else if let Some(field) = named().next() {
                self.too_new(&field.since, child);
            } else if let Some((name, value)) = self.unknown(schema, child) {
                object.entry(name).or_insert(value);
            }
        }
        object
    }

    fn too_new(&mut self, releases: &[Version], node: &Node) {
        let asked = self.version;
        let needed = releases.iter().find(|it| **it > asked).unwrap_or(&asked);
        let rest = format!(
            "needs Traefik {needed}, and the URL asks for {asked}: if your Traefik is that new, \
             set version={needed} in its endpoint, else remove the label"
        );
        self.refuse::<()>(node, Reason::NeedsNewerTraefik, rest);
    }

    /// Reports a segment that is not a field. If it looks like a misspelt field, reads it as that.
    fn unknown(&mut self, schema: &Field, node: &Node) -> Option<(&'static str, Value)> {
        let typed = node.name.to_lowercase();
        let allowed = || schema.fields.iter().filter(|field| field.ty != Type::Forbidden);
        let near = typo::nearest(&typed, allowed(), |field| field.name);
        // A segment may have been skipped, as in `loadbalancer.port`, or cut short.
        let has_it = |field: &&Field| {
            field.ty != Type::Named
                && field.fields.iter().any(|it| it.name.eq_ignore_ascii_case(&typed))
        };
        let mut longer =
            allowed().filter(|it| typed.len() > 3 && strip_prefix(it.name, &typed).is_some());
        let meant = (near.map(|field| field.name.to_owned()))
            .or_else(|| allowed().find(has_it).map(|field| format!("{}.{typed}", field.name)))
            .or_else(|| {
                longer.next().filter(|_| longer.next().is_none()).map(|it| it.name.to_owned())
            });
        let fix = match meant {
            Some(meant) => {
                format!("the nearest is {}", node.label_with(&meant.to_lowercase()).escape_debug())
            }
            None if self.version.is_unknown() => format!(
                "we know the fields of Traefik up to {}, so if {} has this one, upgrade \
                 cloudmap-sd, and else correct or remove it",
                Version::NEWEST,
                self.version
            ),
            None => {
                format!("{} has no field {:?}, so correct or remove it", schema.name, node.name)
            }
        };
        self.refuse::<()>(node, Reason::UnknownLabel, format!("is not a Traefik label: {fix}"));

        let nearest = near.filter(|field| self.version.has(&field.since))?;
        let mut unreported = Self { version: self.version, errors: Vec::new() };
        Some((nearest.name, unreported.value(nearest, node)?))
    }

    fn value(&mut self, field: &Field, node: &Node) -> Option<Value> {
        match field.ty {
            Type::Forbidden => self.refuse(
                node,
                Reason::ForbiddenLabel,
                format!(
                    "sets {}, which Traefik does not take from labels: remove it, or move it to \
                     Traefik's file provider",
                    field.name
                ),
            ),
            Type::Switch => Some(self.switch(field, node)),
            Type::Object | Type::Server => {
                self.with_fields(field, node).map(|node| self.object(field, node).into())
            }
            Type::Named => self.map(field, node, |it, child| it.named(field, child)),
            Type::TextMap | Type::IntMap => {
                self.map(field, node, |it, child| it.leaf(field, child))
            }
            Type::Plugins => self.map(field, node, Self::plugin),
            Type::Indexed => {
                let items = self.with_fields(field, node)?.children.iter().filter_map(|item| {
                    let item = self.with_fields(field, item)?;
                    Some(Value::from(self.object(field, item)))
                });
                Some(items.collect())
            }
            // A list that cannot be read still shows that a middleware was meant.
            Type::Middlewares => {
                self.leaf(field, node).or_else(|| Some(vec![UNREADABLE_NAME].into()))
            }
            _ => self.leaf(field, node),
        }
    }

    /// Reads a named object. Traefik drops a value that is set directly on a name, but we report
    /// it. Usually the author forgot the name, and the value is a router's rule or middlewares. The
    /// router would then be served without them.
    fn named(&mut self, section: &Field, node: &Node) -> Option<Value> {
        if node.value.is_empty() {
            return Some(self.object(section, node).into());
        }
        let is_field = section.fields.iter().any(|it| it.name.eq_ignore_ascii_case(node.name));
        let example = if is_field {
            node.label_with(&format!("<name>.{}", node.name))
        } else {
            format!("{}.<field>", node.label)
        };
        let rest = format!("lacks a name or a field: write {}", example.escape_debug());
        self.refuse::<()>(node, Reason::InvalidLabel, rest);
        (!node.children.is_empty()).then(|| self.object(section, node).into())
    }

    /// Reads a switch: a label such as `tls` that takes `true` and may also have fields. Any value
    /// other than `true` or an empty one turns it off, whatever its fields say. For `tls` that
    /// would serve the route unencrypted, so there the value must clearly mean off.
    fn switch(&mut self, field: &Field, node: &Node) -> Value {
        let mut inner = Self { version: self.version, errors: Vec::new() };
        let object = inner.object(field, node);
        let is_on = scalar::read(Type::Switch, node.value) == Ok(true.into());
        if field.name == "tls" && !is_on && !scalar::means_off(node.value) {
            let rest = format!("is {:?}, which Traefik takes for false: write true", node.value);
            self.refuse::<()>(node, Reason::InvalidLabel, rest);
        }
        let counts = |error: &LabelError| is_on || error.reason != Reason::InvalidLabel;
        self.errors.extend(inner.errors.into_iter().filter(counts));
        // `false` stays in the document: Traefik rejects a parent that is left empty.
        if is_on { object.into() } else { false.into() }
    }

    fn map(
        &mut self,
        field: &Field,
        node: &Node,
        mut read: impl FnMut(&mut Self, &Node) -> Option<Value>,
    ) -> Option<Value> {
        let entries = self.with_fields(field, node)?.children.iter();
        Some(entries.filter_map(|it| Some((it.name.to_owned(), read(self, it)?))).collect())
    }

    fn leaf(&mut self, field: &Field, node: &Node) -> Option<Value> {
        if let Some(child) = node.children.first() {
            let key = child.label[..child.offset].trim_end_matches('.').escape_debug();
            let hint = match field.ty {
                Type::List | Type::Middlewares => ", with commas between its items",
                Type::TextMap | Type::IntMap => ", as a name cannot hold a dot",
                _ => "",
            };
            let rest = format!("adds to a field that takes only a value: set {key}{hint}");
            return self.refuse(child, Reason::UnknownLabel, rest);
        }
        match scalar::read(field.ty, node.value) {
            Ok(value) => Some(value),
            Err(expected) => {
                // Do not quote lists or a middleware's values, which may hold secrets.
                let is_secret = matches!(field.ty, Type::List | Type::Middlewares)
                    || !node.label.split('.').nth(2).is_some_and(is_public_section);
                let rest = if is_secret {
                    format!("must be {expected}")
                } else {
                    format!("is {:?}, but must be {expected}", mask(node.value))
                };
                self.refuse(node, Reason::InvalidLabel, rest)
            }
        }
    }

    fn plugin(&mut self, node: &Node) -> Option<Value> {
        if let Some(index) = node.children.iter().find(|child| child.is_index()) {
            return self.refuse(index, Reason::UnknownLabel, "indexes a plugin: name an option");
        }
        let mut nested =
            node.children.iter().flat_map(|it| &it.children).filter(|it| !it.is_index());
        let releases: Vec<_> = NESTED_LISTS_SINCE.into_iter().filter_map(Version::parse).collect();
        if let Some(item) =
            nested.find_map(|it| nested_item(it, false)).filter(|_| !self.version.has(&releases))
        {
            self.too_new(&releases, item);
        }
        Some(self.options(node))
    }

    fn options(&mut self, node: &Node) -> Value {
        let options = node.children.iter();
        options.filter_map(|it| Some((it.name.to_owned(), self.option(it)?))).collect()
    }

    /// A plugin's option has no schema: it is text, a list or more options.
    fn option(&mut self, node: &Node) -> Option<Value> {
        let Some(first) = node.children.first() else {
            if node.value.contains(LIST_SEPARATOR) {
                let rest = "holds U+2551, which Traefik's decoder reserves: remove that character";
                return self.refuse(node, Reason::InvalidLabel, rest);
            }
            return Some(node.value.into());
        };
        // All children must have the same form, or Traefik's decoder would lose some of them.
        let form = |it: &Node| it.is_index().then_some(it.children.is_empty());
        if let Some(odd) = node.children.iter().find(|child| form(child) != form(first)) {
            let rest = "mixes a plugin's list with other options: give all its items one form";
            return self.refuse(odd, Reason::InvalidLabel, rest);
        }
        if first.is_index() {
            Some(node.children.iter().filter_map(|item| self.option(item)).collect())
        } else {
            Some(self.options(node))
        }
    }

    /// Returns `node` if it has children. Otherwise reports that a label sets a value on it.
    fn with_fields<'n, 'a>(&mut self, field: &Field, node: &'n Node<'a>) -> Option<&'n Node<'a>> {
        if !node.children.is_empty() {
            return Some(node);
        }
        let first = field.fields.iter().find(|it| it.ty != Type::Forbidden);
        let first = first.map_or("", |it| it.name).to_lowercase();
        let example = match field.ty {
            Type::Object | Type::Server => format!("{}.{first}", node.label),
            Type::Indexed if node.name.eq_ignore_ascii_case(field.name) => {
                format!("{}.0.{first}", field.name)
            }
            Type::Indexed => format!("{}.{first}", node.label),
            _ => format!("{}.<name>", node.label),
        };
        let rest = format!("takes no value: set a field, such as {}", example.escape_debug());
        self.refuse(node, Reason::InvalidLabel, rest)
    }
}

/// The first text item of a list that is inside another list.
fn nested_item<'n, 'a>(node: &'n Node<'a>, is_in_list: bool) -> Option<&'n Node<'a>> {
    if is_in_list && node.is_index() && node.children.is_empty() {
        return Some(node);
    }
    node.children.iter().find_map(|child| nested_item(child, is_in_list || node.is_index()))
}

fn is_public_section(segment: &str) -> bool {
    segment.eq_ignore_ascii_case("routers") || segment.eq_ignore_ascii_case("services")
}
