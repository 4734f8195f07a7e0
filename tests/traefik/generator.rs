//! Seeded label sets: valid ones from the schema, and the same after a careless or hostile edit.

use fastrand::Rng;
use model::Labels;

use crate::fields::{self, Field, SETTABLE};

/// Few names, so that owners collide and references resolve.
const NAMES: [&str; 12] =
    ["web", "Web", "api", "auth", "a@file", "<<", "~", "1", "é😀", "a b: #c", "\u{85}\"\\", "null"];

const VALUES: [&str; 40] = [
    "",
    " ",
    "true",
    "FALSE",
    "yes",
    "null",
    "~",
    "0",
    "-1",
    "1e3",
    "0x10",
    "010",
    "1_000",
    "1.5",
    "9223372036854775807",
    "-9223372036854775808",
    "9223372036854775808",
    "1d",
    "1ns",
    "-5s",
    "2562047h",
    "2001-01-01",
    ",",
    "a,,b",
    "a{1,2}",
    "(",
    "[]",
    "{}",
    "*a",
    "&a",
    "!!binary x",
    "a: b",
    "- a",
    "{{ .Name }}",
    "║",
    "║24║a",
    "a║b",
    "\\/",
    "web@ecs,auth",
    "@",
];

const CHARACTERS: [char; 24] = [
    '.',
    '[',
    ']',
    '@',
    ' ',
    '\t',
    '\n',
    '\r',
    '\0',
    '\u{1b}',
    '\u{7f}',
    '\u{85}',
    '\u{90}',
    '\u{a0}',
    '\u{2028}',
    '\u{2029}',
    '\u{feff}',
    '\u{fffe}',
    '\u{ffff}',
    '\u{10ffff}',
    '😀',
    '"',
    '\\',
    'x',
];

const PLUGIN_OPTIONS: [&str; 8] =
    ["a", "a.b", "a[0]", "a[1].b", "c[0].d[0]", "a.b[0]", "a.b[0].c[0]", "<<.a"];

pub struct Generator {
    pub rng: Rng,
    all: Vec<Field>,
    /// The port of the only server that Traefik may be told to dial.
    port: u16,
}

impl Generator {
    pub fn new(seed: u64, port: u16) -> Self {
        Self { rng: Rng::with_seed(seed), all: fields::all(), port }
    }

    pub fn label_set(&mut self) -> Labels {
        let mut labels = Labels::from([("traefik.enable".to_owned(), "true".to_owned())]);
        // Half of the sets are left unharmed, or little would get past the decoder.
        let harm = if self.rng.bool() { 0.0 } else { 0.3 };
        for _ in 0..self.rng.usize(1..=3) {
            self.add_object(&mut labels, harm);
        }
        labels
    }

    /// Some fields that share a parent, and a router that makes Traefik build a middleware.
    fn add_object(&mut self, labels: &mut Labels, harm: f32) {
        let name = self.name(harm > 0.0);
        let pool = if self.rng.f32() < harm { &self.all } else { &*SETTABLE };
        // Most fields are a middleware's: give the other sections their turn.
        let section = self.rng.choice(["routers", "services", ""]).unwrap();
        let pool: Vec<_> = pool.iter().filter(|it| it.key.contains(section)).collect();
        let first = self.rng.choice(pool).unwrap().clone();
        let siblings = SETTABLE.iter().filter(|it| it.parent() == first.parent());
        let mut chosen: Vec<_> = siblings.filter(|_| self.rng.u8(..4) == 0).cloned().collect();
        if let Some((protocol, _)) = first.key.split_once(".middlewares.<name>.") {
            let router = format!("traefik.{protocol}.routers.{name}");
            labels.insert(format!("{router}.middlewares"), name.clone());
            if protocol == "tcp" {
                labels.insert(format!("{router}.rule"), "HostSNI(`*`)".to_owned());
            }
        }
        // Without its endpoints, a Redis field would make Traefik dial Redis's own port.
        if self.rng.u8(..4) > 0 || first.key.contains(".redis") {
            labels.extend(first.labels(&name, self.port));
            labels.remove(&first.label(&name));
        }
        chosen.push(first);
        for field in chosen {
            let (mut key, mut value) = (field.label(&name), field.sample(self.port));
            if field.ty == "plugins" {
                key = key.replace("option", self.rng.choice(PLUGIN_OPTIONS).unwrap());
            }
            if field.pinned(self.port).is_none() && self.rng.u8(..3) == 0 {
                value = self.odd_value(&field, value, harm > 0.0);
            }
            // An edit could move a Redis field to another middleware, away from its endpoints.
            if self.rng.f32() < harm && !field.key.contains(".redis") {
                key = self.edit(key);
            }
            labels.insert(self.recase(&key), value);
        }
    }

    fn name(&mut self, is_harmful: bool) -> String {
        match self.rng.u8(..20) {
            0..2 if is_harmful => self
                .rng
                .choice(['n', '😀', '\u{90}'])
                .unwrap()
                .to_string()
                .repeat(self.rng.usize(90..1100)),
            2..6 => self.rng.choice(NAMES).unwrap().to_owned(),
            _ => format!("n{}", self.rng.u16(..)),
        }
    }

    fn odd_value(&mut self, field: &Field, value: String, is_harmful: bool) -> String {
        match field.ty {
            "middlewares" | "service" => self.rng.choice(NAMES).unwrap().to_owned(),
            "int" if !is_harmful => {
                self.rng.choice([0, -1, 1, 70_000, i64::MAX, i64::MIN]).unwrap().to_string()
            }
            "duration" if !is_harmful => {
                self.rng.choice(["0", "-5s", "2562047h", ".5h"]).unwrap().to_owned()
            }
            "bool" if !is_harmful => self.rng.choice(["0", "t", "FALSE"]).unwrap().to_owned(),
            _ if self.rng.bool() => self.rng.choice(VALUES).unwrap().to_owned(),
            _ => self.edit(value),
        }
    }

    fn edit(&mut self, text: String) -> String {
        let mut characters: Vec<char> = text.chars().collect();
        let at = self.rng.usize(..characters.len());
        match self.rng.u8(..7) {
            0 => drop(characters.remove(at)),
            1 => characters.truncate(at),
            2 => {
                characters.extend(self.rng.choice([".x", "[0]", "[0].main", "."]).unwrap().chars())
            }
            3 => return text.rsplit_once('.').map_or("", |(parent, _)| parent).to_owned(),
            _ => characters.insert(at, self.rng.choice(CHARACTERS).unwrap()),
        }
        characters.into_iter().collect()
    }

    fn recase(&mut self, key: &str) -> String {
        match (self.rng.u8(..4), key.strip_prefix("traefik")) {
            (0, Some(rest)) => format!("traefik{}", rest.to_ascii_uppercase()),
            (1, _) => key.to_ascii_lowercase(),
            _ => key.to_owned(),
        }
    }
}
