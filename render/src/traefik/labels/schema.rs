//! `schema.txt` as a tree, and the walks over a decoded value that need it.

use std::iter::Peekable;
use std::sync::LazyLock;

use serde_json::{Map, Value};

use crate::traefik::syntax::{Type, Version, scalar};

/// One line of the schema, with those indented under it.
#[derive(Debug)]
pub(crate) struct Field {
    pub name: &'static str,
    pub ty: Type,
    pub since: Vec<Version>,
    pub fields: Vec<Field>,
    /// The value that means the same as leaving the field out.
    default: Option<Value>,
}

/// The fields under `traefik.`.
pub(crate) static ROOT: LazyLock<Field> = LazyLock::new(|| {
    let lines = include_str!("schema.txt").lines();
    let mut lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
    let fields = read_fields(&mut lines, 0).expect("schema.txt is compiled in and tested");
    Field { name: "traefik", ty: Type::Object, since: Vec::new(), fields, default: None }
});

fn read_fields(
    lines: &mut Peekable<impl Iterator<Item = &'static str>>,
    indent: usize,
) -> Result<Vec<Field>, &'static str> {
    let mut fields = Vec::new();
    while let Some(line) = lines.next_if(|line| line.len() - line.trim_start().len() >= indent) {
        let field = read_line(&line[indent..]).ok_or(line)?;
        fields.push(Field { fields: read_fields(lines, indent + 2)?, ..field });
    }
    Ok(fields)
}

fn read_line(line: &'static str) -> Option<Field> {
    let (line, since) = line.split_once(" since ").unwrap_or((line, ""));
    let (line, default) = line.split_once(" =").unwrap_or((line, ""));
    let (name, ty) = line.split_once(' ')?;
    let ty = ty.parse().ok()?;
    let default = match (ty, default) {
        (_, "?") => None,
        (Type::Bool | Type::Int | Type::Duration | Type::Switch, "") => scalar::read(ty, "0").ok(),
        (_, "") => scalar::read(ty, "").ok(),
        _ => Some(scalar::read(ty, default).ok()?),
    };
    let since = since.split_whitespace().map(Version::parse).collect::<Option<_>>()?;
    Some(Field { name, ty, since, fields: Vec::new(), default })
}

impl Field {
    /// The field that a decoded object holds under `name`.
    pub fn get(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// `object` without what only repeats a default, so that two spellings of it are equal.
    pub fn without_defaults(&self, object: &Map<String, Value>) -> Map<String, Value> {
        let kept = object.iter().filter_map(|(name, value)| match (self.get(name), value) {
            (Some(field), _) if field.default.as_ref() == Some(value) => None,
            (Some(field), Value::Object(inner)) => {
                Some((name.clone(), field.without_defaults(inner).into()))
            }
            _ => Some((name.clone(), value.clone())),
        });
        kept.collect()
    }

    /// Calls `visit` with each name of another object in `object`, and the path to its field.
    pub fn visit_references(
        &self,
        object: &mut Map<String, Value>,
        path: &mut Vec<&'static str>,
        visit: &mut impl FnMut(Type, &[&'static str], &mut String),
    ) {
        for (name, value) in object {
            let Some(field) = self.get(name) else { continue };
            path.push(field.name);
            match (field.ty, value) {
                (Type::Object, Value::Object(inner)) => field.visit_references(inner, path, visit),
                (Type::Service, Value::String(name)) if !name.is_empty() => {
                    visit(field.ty, path, name);
                }
                (Type::Middlewares, Value::Array(names)) => {
                    for name in names {
                        if let Value::String(name) = name {
                            visit(field.ty, path, name);
                        }
                    }
                }
                _ => {}
            }
            path.pop();
        }
    }
}
