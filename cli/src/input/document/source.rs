//! From a file's bytes to its text, whichever editor or shell saved it.

use std::io::Read;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use super::unreadable::Unreadable;

/// A plan of Terraform's can have tens of MB.
pub const MAX_BYTES: u64 = 128 << 20;

/// The text, with `\n` for every line end. It stops reading once the input is too large.
pub fn read(input: impl Read) -> Result<String, Unreadable> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Unreadable::new("it is larger than 128 MiB: give a part of it"));
    }
    if bytes.starts_with(b"PK\x03\x04") {
        let cause = "it is a zip file: for a plan, give the output of `terraform show -json PLAN`";
        return Err(Unreadable::new(cause));
    }
    if let [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] | [_, 0, 0, 0, ..] = bytes[..] {
        return Err(Unreadable::new("it is UTF-32, or not text: save it as UTF-8"));
    }
    // These files start with an ASCII character, which gives away UTF-16 that has no byte order mark.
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
