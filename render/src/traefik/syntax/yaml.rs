//! Writes JSON in a way that Traefik's YAML decoder reads correctly.

use std::io;

use serde_json::ser::Formatter;

/// YAML gives up on a key after 1,024 characters. This leaves room for an owner's suffix.
const MAX_NAME: usize = 600;

/// Whether `name` is short enough to be a key, once it is escaped.
pub(crate) fn is_short_key(name: &str) -> bool {
    let width = |c: char| if c < ' ' || c == '"' || c == '\\' || upsets_yaml(c) { 6 } else { 1 };
    name.chars().map(width).sum::<usize>() <= MAX_NAME
}

/// Shortens a normalised name to fit in a key. ECS's own limits should already keep it that short.
pub(crate) fn shorten(name: String) -> String {
    if is_short_key(&name) { name } else { name.chars().take(MAX_NAME).collect() }
}

/// Characters that JSON leaves raw, but that YAML refuses or reads as a line break or a byte order
/// mark.
fn upsets_yaml(c: char) -> bool {
    matches!(
        c,
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
    )
}

/// Compact JSON with those characters escaped. The rest stays raw: YAML has no surrogate pairs.
pub(crate) struct YamlSafe;

impl Formatter for YamlSafe {
    fn write_string_fragment<W>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()>
    where
        W: ?Sized + io::Write,
    {
        if fragment.bytes().all(|byte| byte < 0x7f) {
            return writer.write_all(fragment.as_bytes());
        }
        let mut written = 0;
        for (at, c) in fragment.char_indices().filter(|(_, c)| upsets_yaml(*c)) {
            write!(writer, "{}\\u{:04x}", &fragment[written..at], u32::from(c))?;
            written = at + c.len_utf8();
        }
        writer.write_all(&fragment.as_bytes()[written..])
    }
}
