//! A role's credentials, renewed ahead of time. The SDK's own cache drops valid credentials when a
//! renewal fails, so even a short outage of STS would fail our polls.

use std::sync::Arc;
use std::time::Duration;

use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use aws_sdk_sts::config::Builder;
use aws_smithy_runtime::client::identity::IdentityCache;
use aws_types::SdkConfig;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use super::config::{Clock, bounded, own_retry_budget};
use super::error::{AwsError, causes};

pub(crate) const ASSUME_ROLE: &str = "sts:AssumeRole";

/// How long before it expires a session is renewed. A session lasts an hour.
const RENEW_AHEAD: SignedDuration = SignedDuration::from_mins(20);
/// The time between attempts to renew. A session with less than this left counts as expired.
const PAUSE: SignedDuration = SignedDuration::from_mins(1);
/// How much of a poll's time a renewal may take while the old session still works.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(crate) struct Role {
    arn: String,
    sts: aws_sdk_sts::Client,
    clock: Clock,
    session: Arc<Mutex<Session>>,
}

#[derive(Debug, Default)]
struct Session {
    credentials: Option<Credentials>,
    expires_at: Timestamp,
    renew_at: Timestamp,
}

impl Role {
    /// Makes no call.
    pub fn new(config: &SdkConfig, arn: &str) -> Self {
        let sts = Builder::from(&bounded(config)).retry_partition(own_retry_budget()).build();
        Self {
            arn: arn.to_owned(),
            sts: aws_sdk_sts::Client::from_conf(sts),
            clock: Clock::of(config),
            session: Arc::default(),
        }
    }

    /// `config` with the role's credentials. Call [`Self::refresh`] before its clients are used.
    pub fn apply(&self, config: &SdkConfig) -> SdkConfig {
        let builder = config.to_builder().identity_cache(IdentityCache::no_cache());
        builder.credentials_provider(SharedCredentialsProvider::new(self.clone())).build()
    }

    /// Assumes the role if that is due. It fails only if no session is left.
    pub async fn refresh(&self) -> Result<(), AwsError> {
        let now = self.clock.now();
        let (expires_at, renew_at) = {
            let session = self.session.lock();
            (session.expires_at, session.renew_at)
        };
        if now + PAUSE >= expires_at {
            return self.assume().await;
        }
        if now >= renew_at {
            self.session.lock().renew_at = now + PAUSE;
            let renewed = tokio::time::timeout(RENEWAL_TIMEOUT, self.assume()).await;
            if let Err(error) = renewed.unwrap_or_else(|it| Err(AwsError::other(ASSUME_ROLE, it))) {
                tracing::warn!(
                    role = self.arn,
                    error = causes(&error),
                    "a session was not renewed"
                );
            }
        }
        Ok(())
    }

    async fn assume(&self) -> Result<(), AwsError> {
        let request = self.sts.assume_role().role_arn(&self.arn).role_session_name("cloudmap-sd");
        let reply = request.send().await.map_err(AwsError::from_sdk(ASSUME_ROLE))?;
        let lacking = || AwsError::other(ASSUME_ROLE, "the reply has no credentials");
        let given = reply.credentials.ok_or_else(lacking)?;
        let expires_at = Timestamp::from_second(given.expiration.secs()).map_err(|_| lacking())?;
        let key = given.access_key_id;
        let secret = given.secret_access_key;
        let token = given.session_token;
        *self.session.lock() = Session {
            credentials: Some(Credentials::new(key, secret, Some(token), None, "source")),
            expires_at,
            renew_at: expires_at - RENEW_AHEAD,
        };
        Ok(())
    }
}

impl ProvideCredentials for Role {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        let credentials = self.session.lock().credentials.clone();
        future::ProvideCredentials::ready(
            credentials.ok_or_else(CredentialsError::not_loaded_no_source),
        )
    }
}
