//! A token in Secrets Manager. Its current and previous versions both work, so that a rotation
//! drops no poll, and the last ones read go on working through an outage.

use std::time::Duration;

use aws_sdk_secretsmanager::Client;
use aws_types::SdkConfig;
use shared::aws::{AwsError, Pacer, bounded, causes, optional, own_retry_budget};
use subtle::ConstantTimeEq;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

/// How long a version that was rotated out twice can go on working.
const FRESH_FOR: Duration = Duration::from_secs(5 * 60);
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// The read holds up a poll, which has Cloud Map still to ask.
const DEADLINE: Duration = Duration::from_millis(1500);

/// Whether an offered token is one of a secret's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Right,
    /// The secret has never been read.
    Unknown,
    Wrong,
}

pub(crate) struct Secret {
    client: Client,
    arn: String,
    versions: Mutex<Versions>,
    /// Anyone can send a wrong token, and each read of a secret is billed.
    extra_reads: Pacer,
}

struct Versions {
    current: Option<String>,
    previous: Option<String>,
    read_again_at: Instant,
}

impl Secret {
    pub fn new(config: &SdkConfig, arn: &str) -> Self {
        let builder = aws_sdk_secretsmanager::config::Builder::from(&bounded(config));
        Self {
            client: Client::from_conf(builder.retry_partition(own_retry_budget()).build()),
            arn: arn.to_owned(),
            versions: Mutex::new(Versions {
                current: None,
                previous: None,
                read_again_at: Instant::now(),
            }),
            extra_reads: Pacer::new(1, 10),
        }
    }

    pub async fn keep_fresh(&self) {
        let mut versions = self.versions.lock().await;
        if Instant::now() >= versions.read_again_at {
            self.read(&mut versions).await;
        }
    }

    pub async fn verdict(&self, offered: &[u8]) -> Verdict {
        self.keep_fresh().await;
        self.versions.lock().await.verdict(offered)
    }

    /// For a token that we do not know: it may be newer than our copy.
    pub async fn verdict_after_rotation(&self, offered: &[u8]) -> Verdict {
        let mut versions = self.versions.lock().await;
        if self.extra_reads.try_turn().await {
            self.read(&mut versions).await;
        }
        versions.verdict(offered)
    }

    async fn read(&self, versions: &mut Versions) {
        let read_previous =
            async { optional(self.version("AWSPREVIOUS").await, &["ResourceNotFoundException"]) };
        let (current, previous) = futures::join!(self.version("AWSCURRENT"), read_previous);
        let current = current.map(|token| {
            let replaced = versions.current.replace(token);
            if replaced != versions.current {
                versions.previous = replaced;
            }
        });
        let failure = current.and(previous.map(|token| versions.previous = token)).err();
        versions.read_again_at =
            Instant::now() + if failure.is_some() { RETRY_AFTER } else { FRESH_FOR };
        if let Some(error) = failure {
            tracing::error!(secret = self.arn, error = causes(&error), "could not read a token");
        }
    }

    async fn version(&self, stage: &str) -> Result<String, AwsError> {
        const ACTION: &str = "secretsmanager:GetSecretValue";
        let request = self.client.get_secret_value().secret_id(&self.arn).version_stage(stage);
        let sent = timeout(DEADLINE, request.send())
            .await
            .map_err(|error| AwsError::other(ACTION, error))?;
        let token = sent.map_err(AwsError::from_sdk(ACTION))?.secret_string;
        // A token that was put from a file has the file's last line break.
        token
            .map(|token| token.trim().to_owned())
            .ok_or_else(|| AwsError::other(ACTION, "the secret is not text"))
    }
}

impl Versions {
    fn verdict(&self, offered: &[u8]) -> Verdict {
        if self.current.iter().chain(&self.previous).any(|token| is_token(offered, token)) {
            Verdict::Right
        } else if self.current.is_none() {
            Verdict::Unknown
        } else {
            Verdict::Wrong
        }
    }
}

/// Compares in constant time, but for the length, which is no secret.
pub(crate) fn is_token(offered: &[u8], token: &str) -> bool {
    offered.ct_eq(token.as_bytes()).into()
}
