//! What every AWS client of ours has in common: configuration, errors, pacing and the clock.

pub mod cloud_map;
mod pacer;
mod plain_http;

use std::error::Error as StdError;
use std::time::Duration;

use aws_config::BehaviorVersion;
use aws_sdk_servicediscovery::config::retry::RetryPartition;
use aws_smithy_async::time::SharedTimeSource;
use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_smithy_runtime_api::client::http::SharedHttpClient;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use aws_smithy_types::retry::RetryConfig;
use aws_smithy_types::timeout::TimeoutConfig;
use aws_types::SdkConfig;
use jiff::Timestamp;

pub use pacer::Pacer;
pub use plain_http::{QueryApi, put};

/// Long enough for a full `DiscoverInstances` page, and short enough to retry a hung connection
/// inside a poll.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(8);

/// The SDK's usual search for credentials and a region, with one connection pool for all clients.
pub fn loader() -> aws_config::ConfigLoader {
    aws_config::defaults(BehaviorVersion::latest()).http_client(http_client())
}

fn http_client() -> SharedHttpClient {
    // As the SDK's default client does, which it builds anew for each service.
    aws_smithy_http_client::Builder::new().build_with_connector_fn(|settings, components| {
        let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|it| it.sleep_impl()));
        connector.tls_provider(Provider::Rustls(CryptoMode::AwsLc)).build()
    })
}

/// `config` with a time-out on every call, which the SDK does not set by itself.
pub fn bounded(config: &SdkConfig) -> SdkConfig {
    let timeouts = TimeoutConfig::builder()
        .operation_attempt_timeout(ATTEMPT_TIMEOUT)
        .operation_timeout(OPERATION_TIMEOUT);
    let retries = RetryConfig::standard().with_initial_backoff(Duration::from_millis(200));
    let mut builder = config.to_builder().timeout_config(timeouts.build()).retry_config(retries);
    if config.behavior_version().is_none() {
        builder.set_behavior_version(Some(BehaviorVersion::latest()));
    }
    builder.build()
}

/// A retry budget for one client. The SDK's default one is shared by the whole process, which
/// would tie simulated workers to each other.
pub fn own_retry_budget() -> RetryPartition {
    RetryPartition::custom("cloudmap-sd").build()
}

/// The SDK's time source, so that a simulation has one clock to replace.
#[derive(Clone, Debug)]
pub struct Clock(SharedTimeSource);

impl Clock {
    /// The clock that `config`'s clients sign with.
    pub fn of(config: &SdkConfig) -> Self {
        Self(config.time_source().unwrap_or_default())
    }

    /// The time now.
    pub fn now(&self) -> Timestamp {
        Timestamp::try_from(self.0.now()).unwrap_or_default()
    }
}

type Cause = Box<dyn StdError + Send + Sync>;

/// A call to AWS that failed, after the SDK's retries.
#[derive(Debug, thiserror::Error)]
#[error("{action} failed")]
pub struct AwsError {
    /// The call, as IAM names it: `ecs:DescribeTasks`.
    pub action: &'static str,
    /// AWS's error code, if it answered.
    pub code: Option<String>,
    source: Cause,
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
            Self { action, code, source: answer.map_or_else(|| error.into(), Cause::from) }
        }
    }

    /// A failure that has no AWS error code.
    pub fn other(action: &'static str, cause: impl Into<Cause>) -> Self {
        Self { action, code: None, source: cause.into() }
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
