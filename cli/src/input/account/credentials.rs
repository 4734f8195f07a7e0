//! Loads credentials before the first call. Single sign-on or a `credential_process` can take
//! longer than a call's time-out, and a failure to load them needs its own message.

use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use aws_types::SdkConfig;
use shared::aws::causes;

const RENEW_BEFORE: Duration = Duration::from_secs(60);

/// `config` with the credentials of one profile. The SDK's own chain would prefer those in the
/// environment, where the AWS CLI's `--profile` does not.
pub fn of_profile(config: SdkConfig, name: &str) -> SdkConfig {
    let mut settings = ProviderConfig::without_region()
        .with_behavior_version(config.behavior_version())
        .with_region(config.region().cloned())
        .with_use_fips(config.use_fips())
        .with_use_dual_stack(config.use_dual_stack());
    if let Some(client) = config.http_client() {
        settings = settings.with_http_client(client);
    }
    let provider =
        ProfileFileCredentialsProvider::builder().configure(&settings).profile_name(name);
    let provider = SharedCredentialsProvider::new(provider.build());
    config.into_builder().credentials_provider(provider).build()
}

pub async fn resolve(config: SdkConfig, of_profile: &str) -> anyhow::Result<SdkConfig> {
    let missing = format!(
        "No AWS credentials were found{of_profile}: pass a --profile that has them, run `aws sso \
         login`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
    );
    let chain = config.credentials_provider().context(missing.clone())?;
    let first = match chain.provide_credentials().await {
        Ok(credentials) => credentials,
        Err(CredentialsError::CredentialsNotLoaded(_)) => bail!(missing),
        Err(error) => bail!("The AWS credentials{of_profile} cannot be loaded: {}", causes(&error)),
    };
    let provider = SharedCredentialsProvider::new(Resolved { first, chain });
    Ok(config.into_builder().credentials_provider(provider).build())
}

#[derive(Debug)]
struct Resolved {
    first: Credentials,
    chain: SharedCredentialsProvider,
}

impl ProvideCredentials for Resolved {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        if self.first.expiry().is_none_or(|expiry| SystemTime::now() + RENEW_BEFORE < expiry) {
            future::ProvideCredentials::ready(Ok(self.first.clone()))
        } else {
            self.chain.provide_credentials()
        }
    }
}
