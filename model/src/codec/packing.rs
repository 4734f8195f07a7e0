//! JSON in attribute values, which hold 1,024 ASCII characters each.

use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Write};
use std::num::NonZeroUsize;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD as BASE64;
use flate2::Compression;
use lru::LruCache;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attributes::{Attributes, MAX_VALUE, is_valid_value};
use super::format::DecodeError;
use crate::container::Labels;

/// The prefix of a compressed value. No JSON text starts with it.
const PACKED: &str = "z:";
/// A task definition is 64 KiB at most, and JSON escapes can grow it sixfold.
const MAX_UNPACKED: u64 = 512 * 1024;

/// At 64 KiB a task definition this is 16 MiB at worst, and far less as a rule.
const PACKED_LABELS_KEPT: NonZeroUsize = NonZeroUsize::new(256).expect("not zero");

/// Packs a container's labels, and keeps the result: every task of a revision has the same ones.
pub(super) struct LabelPacker {
    /// Random, so that nobody can craft a collision.
    key: RandomState,
    packed: Mutex<LruCache<u64, Arc<str>>>,
}

impl Default for LabelPacker {
    fn default() -> Self {
        Self { key: RandomState::new(), packed: Mutex::new(LruCache::new(PACKED_LABELS_KEPT)) }
    }
}

impl LabelPacker {
    pub fn pack(&self, labels: &Labels) -> Arc<str> {
        let mut packed = self.packed.lock();
        packed.get_or_insert(self.key.hash_one(labels), || pack(&json(labels)).into()).clone()
    }

    #[cfg(test)]
    pub fn compressions(&self) -> usize {
        self.packed.lock().len()
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our types have string keys and no failing field")
}

/// Stores `value` as JSON: readable if Cloud Map takes it as one value, else packed.
pub fn put_json(attributes: &mut Attributes, key: &str, value: &impl Serialize) {
    let text = json(value);
    put_split(attributes, key, &if is_valid_value(&text) { text } else { pack(&text) });
}

/// Reads what [`put_json`] stored.
pub fn get_json<T: DeserializeOwned>(attributes: &Attributes, key: &str) -> Result<T, DecodeError> {
    let read = || {
        let first = attributes.get(key)?;
        let Some(start) = first.strip_prefix(PACKED) else {
            return serde_json::from_str(first).ok();
        };
        let rest = (1..).map_while(|part| attributes.get(&format!("{key}.{part}")));
        let packed: String = std::iter::once(start).chain(rest.map(String::as_str)).collect();
        serde_json::from_slice(&unpack(&packed)?).ok()
    };
    read().ok_or_else(|| DecodeError::Corrupt(key.to_owned()))
}

/// Splits ASCII `text` across `key`, `key.1`, `key.2`, ...
pub(super) fn put_split(attributes: &mut Attributes, key: &str, text: &str) {
    for (part, chunk) in text.as_bytes().chunks(MAX_VALUE).enumerate() {
        let key = if part == 0 { key.to_owned() } else { format!("{key}.{part}") };
        attributes.insert(key, String::from_utf8_lossy(chunk).into_owned());
    }
}

fn pack(text: &str) -> String {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), Compression::best());
    let bytes = encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish());
    format!("{PACKED}{}", BASE64.encode(bytes.expect("writing to a Vec cannot fail")))
}

fn unpack(text: &str) -> Option<Vec<u8>> {
    let bytes = BASE64.decode(text).ok()?;
    let mut unpacked = Vec::new();
    let decoder = flate2::read::ZlibDecoder::new(bytes.as_slice());
    decoder.take(MAX_UNPACKED).read_to_end(&mut unpacked).ok()?;
    Some(unpacked)
}
