//! A token in Secrets Manager. Its current and previous versions both work, so that no poll fails
//! during a rotation. If Secrets Manager is down, the versions that were last read keep working.

use std::time::Duration;

use aws_sdk_secretsmanager::Client;
use aws_types::SdkConfig;
use parking_lot::Mutex;
use shared::aws::{AwsError, Pacer, bounded, causes, optional, own_retry_budget};
use subtle::ConstantTimeEq;
use tokio::time::{Instant, timeout};

/// How long the versions are cached. A token that is no longer valid can work for this long.
const FRESH_FOR: Duration = Duration::from_secs(5 * 60);
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// Kept short, because the read delays a poll that still has to read Cloud Map.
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
    /// Held during a read. A token that is already known never waits for it.
    reading: tokio::sync::Mutex<()>,
    /// Limits the reads for unknown tokens. Anyone can send a wrong token, and each read is billed.
    extra_reads: Pacer,
}

struct Versions {
    current: Option<String>,
    previous: Option<String>,
    read_again_at: Instant,
    reads_started: u64,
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
                reads_started: 0,
            }),
            reading: tokio::sync::Mutex::default(),
            extra_reads: Pacer::new(1, 10),
        }
    }

    pub async fn keep_fresh(&self) {
        let _reading = match self.reading.try_lock() {
            Ok(guard) => guard,
            Err(_) if self.versions.lock().current.is_some() => return,
            Err(_) => self.reading.lock().await,
        };
        if Instant::now() >= self.versions.lock().read_again_at {
            self.read().await;
        }
    }

    pub async fn verdict(&self, offered: &[u8]) -> Verdict {
        self.keep_fresh().await;
        self.versions.lock().verdict(offered)
    }

    /// Reads the secret again before deciding, since an unknown token may be newer than our copy.
    /// All callers that are waiting share the next read, so that no queue builds up.
    pub async fn verdict_after_rotation(&self, offered: &[u8]) -> Verdict {
        let reads_before = self.versions.lock().reads_started;
        let _reading = self.reading.lock().await;
        let was_read = self.versions.lock().reads_started > reads_before;
        if !was_read && self.extra_reads.try_turn().await {
            self.read().await;
        }
        self.versions.lock().verdict(offered)
    }

    async fn read(&self) {
        self.versions.lock().reads_started += 1;
        let read_previous =
            async { optional(self.version("AWSPREVIOUS").await, &["ResourceNotFoundException"]) };
        let (current, previous) = futures::join!(self.version("AWSCURRENT"), read_previous);
        let mut versions = self.versions.lock();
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
        // A token that was stored from a file ends in a line break.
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

/// Compares in constant time. Only the length can leak, and that is not secret.
pub(crate) fn is_token(offered: &[u8], token: &str) -> bool {
    offered.ct_eq(token.as_bytes()).into()
}
