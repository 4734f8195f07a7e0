//! How a whole message or invocation fails.

use shared::aws::AwsError;

use crate::failure::Failure;

/// Why an invocation failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The input is none of those that the annotator accepts.
    #[error(transparent)]
    Malformed(#[from] MessageError),
    /// Cloud Map, ECS or SQS failed, or a setting names something that does not exist.
    #[error(transparent)]
    Store(#[from] shared::Error),
    /// The work could not be finished, and may succeed when it is tried again.
    #[error("{0}")]
    Unfinished(String),
}

impl From<AwsError> for Error {
    fn from(error: AwsError) -> Self {
        Self::Store(error.into())
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Unfinished(failure.message)
    }
}

impl Error {
    /// A stable name for Lambda's `errorType`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Malformed(_) => "MalformedEvent",
            Self::Store(shared::Error::Setting(_)) => "Setting",
            Self::Store(_) | Self::Unfinished(_) => "Unfinished",
        }
    }
}

/// Input that is not a valid message. The error quotes only ids, because events carry environment
/// overrides, which may be secrets.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{cause}{}; send an ECS Task State Change event or {{\"sweep\": {{}}}}",
    .id.as_ref().map(|id| format!(" (event {id:?})")).unwrap_or_default()
)]
pub struct MessageError {
    id: Option<String>,
    cause: String,
}

impl MessageError {
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self { id: None, cause: cause.into() }
    }

    pub(crate) fn of_event(self, id: Option<String>) -> Self {
        Self { id, ..self }
    }
}
