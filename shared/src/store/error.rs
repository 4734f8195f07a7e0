//! How a read or write of the store fails.

use model::codec::DecodeError;

use crate::aws::AwsError;
use crate::settings::SettingError;

/// Why Cloud Map could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A call failed.
    #[error(transparent)]
    Aws(#[from] AwsError),
    /// A setting names something that does not exist.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// A later release wrote a record that this one would misread.
    #[error("the instance {instance} is from a later release ({cause}): update this function too")]
    NewerFormat {
        /// The instance's id.
        instance: String,
        /// The two versions.
        cause: DecodeError,
    },
}

impl Error {
    /// Whether AWS answered with this error code.
    pub fn is(&self, code: &str) -> bool {
        matches!(self, Self::Aws(error) if error.is(code))
    }
}
