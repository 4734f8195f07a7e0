//! From a file's bytes to its text, whichever editor or shell saved it.

use std::fs::File;
use std::io::Read;

use encoding_rs::UTF_8;

use super::unreadable::Unreadable;

/// A Terraform plan can have tens of MB.
pub const MAX_BYTES: u64 = 128 << 20;

const TOO_LARGE: &str = "it is larger than 128 MiB: give a part of it";

/// Like [`read`], but it refuses a file that is too large before reading any of it.
pub fn read_file(file: File) -> Result<String, Unreadable> {
    if file.metadata()?.len() > MAX_BYTES {
        return Err(Unreadable::new(TOO_LARGE));
    }
    read(file)
}

/// The text, with `\n` for every line end. It stops reading once the input is too large.
pub fn read(input: impl Read) -> Result<String, Unreadable> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Unreadable::new(TOO_LARGE));
    }
    if bytes.starts_with(b"PK\x03\x04") {
        let cause = "it is a zip file: for a plan, give the output of `terraform show -json PLAN`";
        return Err(Unreadable::new(cause));
    }
    // A byte order mark overrides UTF-8.
    let (text, _, is_malformed) = UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n");
    drop(bytes);
    let text = text.replace('\r', "\n");
    // Neither JSON nor YAML allows NUL, which is what other wide encodings decode to.
    let is_not_text = |c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER);
    match text.find(is_not_text) {
        Some(offset) => {
            Err(Unreadable::new("this is not valid UTF-8: save the file as UTF-8")
                .at(&text, offset))
        }
        None => Ok(text),
    }
}
