//! How one check ended.

use std::io;

use serde::Serialize;

use crate::input::account;
use crate::report::{Text, Tone};

#[derive(Clone, Copy, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CheckStatus {
    Ok,
    /// Nothing failed, but the user should know something, such as that there was nothing to test.
    Note,
    Failed,
    /// The check could not be made.
    Unknown,
}

#[derive(Serialize)]
pub struct Verdict {
    pub outcome: CheckStatus,
    message: String,
    fix: Option<String>,
}

#[derive(Serialize)]
pub struct Check {
    check: &'static str,
    #[serde(flatten)]
    pub verdict: Verdict,
}

impl Verdict {
    pub fn ok(message: impl Into<String>) -> Self {
        Self { outcome: CheckStatus::Ok, message: message.into(), fix: None }
    }

    pub fn note(message: impl Into<String>, fix: &str) -> Self {
        Self { outcome: CheckStatus::Note, ..Self::failed(message, fix) }
    }

    pub fn failed(message: impl Into<String>, fix: &str) -> Self {
        Self { outcome: CheckStatus::Failed, message: message.into(), fix: Some(fix.to_owned()) }
    }
}

impl Check {
    pub fn new(check: &'static str, verdict: anyhow::Result<Verdict>) -> Self {
        let unknown = |error| Verdict {
            outcome: CheckStatus::Unknown,
            ..Verdict::ok(account::describe(&error))
        };
        Self { check, verdict: verdict.unwrap_or_else(unknown) }
    }

    pub fn print(&self) -> io::Result<()> {
        let Verdict { outcome, message, fix } = &self.verdict;
        let tone = match outcome {
            CheckStatus::Ok => Tone::Good,
            CheckStatus::Note => Tone::Doubtful,
            CheckStatus::Failed | CheckStatus::Unknown => Tone::Bad,
        };
        let mut text = Text::default();
        let fix = fix.as_deref().unwrap_or_default();
        text.row(tone, outcome.into(), format!("{:13} {message} {fix}", self.check).trim_end());
        text.print()
    }
}
