//! One sentence for an error, which says what is missing when AWS refused the caller.

use discovery::{ReadError, ViewError};
use shared::aws::{AwsError, causes};

const UNKNOWN_CALLER: [&str; 3] =
    ["UnrecognizedClientException", "InvalidClientTokenId", "AuthFailure"];

pub fn describe(error: &anyhow::Error) -> String {
    let with_code = aws_error(error).and_then(|error| Some((error, error.code.as_deref()?)));
    match with_code {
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

/// Finds the `AwsError` inside `error`. The libraries' errors are transparent, so it does not
/// appear in the chain of sources.
fn aws_error(error: &anyhow::Error) -> Option<&AwsError> {
    match (error.downcast_ref(), error.downcast_ref(), error.downcast_ref()) {
        (Some(shared::Error::Aws(error)), ..)
        | (_, Some(annotator::Error::Store(shared::Error::Aws(error))), _)
        | (.., Some(ViewError::Read(ReadError::Failed(shared::Error::Aws(error))))) => Some(error),
        _ => error.downcast_ref(),
    }
}
