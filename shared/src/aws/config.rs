//! The SDK's configuration: one connection pool, time-outs, retries and the clock.

use std::time::Duration;

use aws_config::BehaviorVersion;
use aws_sdk_servicediscovery::config::retry::RetryPartition;
use aws_smithy_async::time::SharedTimeSource;
use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_runtime_api::client::http::SharedHttpClient;
use aws_smithy_types::retry::RetryConfig;
use aws_smithy_types::timeout::TimeoutConfig;
use aws_types::SdkConfig;
use jiff::Timestamp;

/// Long enough for a full `DiscoverInstances` page, and short enough to retry a hung connection
/// inside a poll.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(8);

/// The SDK's usual search for credentials and a region, with one connection pool for all clients.
pub fn loader() -> aws_config::ConfigLoader {
    aws_config::defaults(BehaviorVersion::latest()).http_client(http_client())
}

pub(super) fn http_client() -> SharedHttpClient {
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
