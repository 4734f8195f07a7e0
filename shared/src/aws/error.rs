//! How a call fails.

use std::error::Error as StdError;
use std::sync::Arc;

use aws_smithy_types::error::metadata::ProvideErrorMetadata;

pub(super) type Cause = Box<dyn StdError + Send + Sync>;

/// A call to AWS that failed, after the SDK's retries.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{action} failed")]
pub struct AwsError {
    /// The call, as IAM names it: `ecs:DescribeTasks`.
    pub action: &'static str,
    /// AWS's error code, if it answered.
    pub code: Option<String>,
    source: Arc<dyn StdError + Send + Sync>,
}

impl AwsError {
    /// For `map_err` on an SDK call.
    pub fn from_sdk<E>(action: &'static str) -> impl Fn(E) -> Self
    where
        E: ProvideErrorMetadata + StdError + Send + Sync + 'static,
    {
        move |error| {
            let code = error.code().map(str::to_owned);
            // The SDK's own text for a code that it does not model is a debug print.
            let answer = code
                .as_ref()
                .map(|it| format!("{it}: {}", error.message().unwrap_or("no message")));
            Self { action, code, source: answer.map_or_else(|| error.into(), Cause::from).into() }
        }
    }

    /// A failure that has no AWS error code.
    pub fn other(action: &'static str, cause: impl Into<Cause>) -> Self {
        Self { action, code: None, source: cause.into().into() }
    }

    /// Whether AWS answered with this error code.
    pub fn is(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }

    /// Whether the account's rate limit refused the call.
    pub fn is_throttled(&self) -> bool {
        let codes =
            ["ThrottlingException", "Throttling", "RequestLimitExceeded", "RequestThrottled"];
        codes.iter().any(|code| self.is(code))
    }

    /// Whether IAM refused the call.
    pub fn is_denied(&self) -> bool {
        ["AccessDenied", "AccessDeniedException", "UnauthorizedOperation"]
            .iter()
            .any(|it| self.is(it))
    }
}

/// Turns the errors that mean "there is no such thing" into `None`.
pub fn optional<T>(result: Result<T, AwsError>, codes: &[&str]) -> Result<Option<T>, AwsError> {
    match result {
        Err(error) if codes.iter().any(|code| error.is(code)) => Ok(None),
        other => other.map(Some),
    }
}

/// An error with all its causes, on one line. The SDK's own `DisplayErrorContext` also prints
/// the response's body, which may hold labels or a secret.
pub fn causes(error: &dyn StdError) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let mut parts: Vec<_> = chain.map(ToString::to_string).collect();
    parts.retain(|part| part != "service error");
    parts.dedup();
    parts.join(": ")
}
