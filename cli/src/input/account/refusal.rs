//! One sentence for an error, which says what is missing when AWS refused the caller.

use discovery::{ReadError, ReadingError};
use shared::aws::{AwsError, causes};

const UNKNOWN_CALLER: [&str; 3] =
    ["UnrecognizedClientException", "InvalidClientTokenId", "AuthFailure"];

pub fn describe(error: &anyhow::Error) -> String {
    let refusal = aws_error(error).and_then(|error| Some((error, error.code.as_deref()?)));
    match refusal {
        Some((error, _)) if error.is_denied() => format!(
            "Your AWS credentials lack the permission {}: add it, or use another --profile.",
            error.action
        ),
        Some((_, "ExpiredToken" | "ExpiredTokenException" | "RequestExpired")) => {
            "Your AWS credentials have expired: renew them, as with `aws sso login`.".to_owned()
        }
        Some((_, code)) if UNKNOWN_CALLER.contains(&code) => format!(
            "AWS does not know your credentials ({code}): check the profile and the region."
        ),
        _ => causes(error.as_ref()),
    }
}

/// The libraries' errors are transparent, so the `AwsError` is no link of their chain.
fn aws_error(error: &anyhow::Error) -> Option<&AwsError> {
    match (error.downcast_ref(), error.downcast_ref(), error.downcast_ref()) {
        (Some(shared::Error::Aws(error)), ..)
        | (_, Some(annotator::Error::Store(shared::Error::Aws(error))), _)
        | (.., Some(ReadingError::Read(ReadError::Failed(shared::Error::Aws(error))))) => {
            Some(error)
        }
        _ => error.downcast_ref(),
    }
}
