//! One sentence for an error, which says what is missing when AWS refused the caller.

use shared::aws::{AwsError, causes};

pub fn describe(error: &anyhow::Error) -> String {
    let refusal = aws_error(error).and_then(|error| Some((error.action, error.code.as_deref()?)));
    match refusal {
        Some((action, "AccessDenied" | "AccessDeniedException" | "UnauthorizedOperation")) => {
            format!(
                "Your AWS credentials lack the permission {action}: add it, or use another --profile."
            )
        }
        Some((_, "ExpiredToken" | "ExpiredTokenException" | "RequestExpired")) => {
            "Your AWS credentials have expired: renew them, as with `aws sso login`.".to_owned()
        }
        Some((
            _,
            code @ ("UnrecognizedClientException" | "InvalidClientTokenId" | "AuthFailure"),
        )) => {
            format!(
                "AWS does not know your credentials ({code}): check the profile and the region."
            )
        }
        _ => causes(error.as_ref()),
    }
}

/// The libraries' errors are transparent, so the `AwsError` is no link of their chain.
fn aws_error(error: &anyhow::Error) -> Option<&AwsError> {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(shared::Error::Aws(error)), _)
        | (_, Some(annotator::Error::Store(shared::Error::Aws(error)))) => Some(error),
        _ => error.downcast_ref(),
    }
}
