//! The format's version.

use super::attributes::Attributes;

/// The attribute that holds the format's version. An instance without it has no record.
pub const FORMAT: &str = "CLOUDMAP_SD_FORMAT";
/// The format of the marker, and of a task that needs no weight.
pub const FIRST_VERSION: u32 = 1;
/// The format of a service record, and of a task that needs a weight. It is the highest that this
/// release reads. A reader that knows only format 1 would give such a task traffic early, so the
/// higher version makes it refuse the record.
pub const MAJOR_VERSION: u32 = 2;

/// Why attributes are not a record that we can read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// A later release wrote it, in a format that this one would misread.
    #[error("it has format {0}, and this release reads formats up to {MAJOR_VERSION}")]
    NewerFormat(u32),
    /// The named attribute is missing or damaged.
    #[error("its attribute {0} is missing or damaged")]
    Corrupt(String),
}

/// The major version of `attributes`, if this release can read it.
pub fn check_format(attributes: &Attributes) -> Result<u32, DecodeError> {
    let major = attributes.get(FORMAT).and_then(|text| text.split('.').next()?.parse().ok());
    match major {
        Some(known @ FIRST_VERSION..=MAJOR_VERSION) => Ok(known),
        Some(newer) if newer > MAJOR_VERSION => Err(DecodeError::NewerFormat(newer)),
        _ => Err(DecodeError::Corrupt(FORMAT.to_owned())),
    }
}
