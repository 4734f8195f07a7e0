//! The format's version.

use super::attributes::Attributes;

/// The attribute that holds the format's version. An instance without it has no record.
pub const FORMAT: &str = "CLOUDMAP_SD_FORMAT";
/// The major version that this release writes, and the highest that it reads.
pub const MAJOR_VERSION: u32 = 1;
/// Why attributes are not a record that we can read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// A later release wrote it, in a format that this one would misread.
    #[error("it has format {0}, and this release reads format {MAJOR_VERSION}")]
    NewerFormat(u32),
    /// The named attribute is missing or damaged.
    #[error("its attribute {0} is missing or damaged")]
    Corrupt(String),
}

/// Whether this release can read the format of `attributes`.
pub fn check_format(attributes: &Attributes) -> Result<(), DecodeError> {
    let major = attributes.get(FORMAT).and_then(|text| text.split('.').next()?.parse().ok());
    match major {
        Some(MAJOR_VERSION) => Ok(()),
        Some(newer) if newer > MAJOR_VERSION => Err(DecodeError::NewerFormat(newer)),
        _ => Err(DecodeError::Corrupt(FORMAT.to_owned())),
    }
}
