//! Validates a JSON text without keeping any of it. `RawValue` would not check escapes or depth.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// Reading a list or an object takes memory for each item. A plan with this many resources would
/// take Terraform hours.
const MAX_ITEMS: usize = 100_000;
const TOO_MANY: &str = "a list or an object has over 100,000 items: give a part of the file";

/// The memory that `serde_json::Value` takes for any value, and the extra that an object takes.
const VALUE_BYTES: usize = 64;
const OBJECT_BYTES: usize = 640;

/// All that is known of a value once it has been checked.
pub(crate) struct Outline {
    /// An estimate of the memory that its structure would take as a `serde_json::Value`.
    pub tree_bytes: usize,
}

const SCALAR: Outline = Outline { tree_bytes: VALUE_BYTES };

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SCALAR)
    }
}

impl Outline {
    /// Adds each item that `next` gives.
    fn with_items<E: Error>(
        mut self,
        mut next: impl FnMut() -> Result<Option<Self>, E>,
    ) -> Result<Self, E> {
        for _ in 0..=MAX_ITEMS {
            let Some(item) = next()? else { return Ok(self) };
            self.tree_bytes += item.tree_bytes;
        }
        Err(E::custom(TOO_MANY))
    }
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        self.with_items(|| items.next_element())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        self.tree_bytes += OBJECT_BYTES;
        self.with_items(|| Ok(members.next_entry::<Self, Self>()?.map(|(_, value)| value)))
    }
}
