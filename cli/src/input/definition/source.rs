//! From a file's bytes to its text, whichever editor or shell saved it.

use std::io::Read;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use super::unreadable::Unreadable;

/// ECS itself takes 64 KiB, and CloudFormation 1 MB.
const MAX_BYTES: u64 = 1 << 20;

/// The text, with `\n` for every line end. It stops reading once the input is too large.
pub fn read(input: impl Read) -> Result<String, Unreadable> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Unreadable::new(
            "it is larger than 1 MiB, and a task definition has 64 KiB at most",
        ));
    }
    if let [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] | [_, 0, 0, 0, ..] = bytes[..] {
        return Err(Unreadable::new("it is UTF-32, or not text: save it as UTF-8"));
    }
    // JSON starts with an ASCII character, which gives away UTF-16 that has no byte order mark.
    let unmarked = match bytes[..] {
        [0, _, ..] => UTF_16BE,
        [_, 0, ..] => UTF_16LE,
        _ => UTF_8,
    };
    let (text, encoding, malformed) = unmarked.decode(&bytes);
    // A tool that adds a mark does not always look for one.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    match text.find(char::REPLACEMENT_CHARACTER).filter(|_| malformed) {
        Some(offset) => {
            let cause = format!("this is not valid {}: save the file as UTF-8", encoding.name());
            Err(Unreadable::new(cause).at(&text, offset))
        }
        None => Ok(text),
    }
}
