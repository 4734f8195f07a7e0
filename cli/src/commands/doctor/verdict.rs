//! How one check ended.

use std::io;

use serde::Serialize;

use crate::input::account;
use crate::report::{Text, Tone};

#[derive(Clone, Copy, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    Ok,
    /// It works, or there is nothing to try it on, and the user should know more.
    Note,
    Failed,
    /// The check could not be made.
    Unknown,
}

#[derive(Serialize)]
pub struct Verdict {
    pub outcome: Outcome,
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
        Self { outcome: Outcome::Ok, message: message.into(), fix: None }
    }

    pub fn note(message: impl Into<String>, fix: &str) -> Self {
        Self { outcome: Outcome::Note, ..Self::failed(message, fix) }
    }

    pub fn failed(message: impl Into<String>, fix: &str) -> Self {
        Self { outcome: Outcome::Failed, message: message.into(), fix: Some(fix.to_owned()) }
    }
}

impl Check {
    pub fn new(check: &'static str, verdict: anyhow::Result<Verdict>) -> Self {
        let unknown =
            |error| Verdict { outcome: Outcome::Unknown, ..Verdict::ok(account::describe(&error)) };
        Self { check, verdict: verdict.unwrap_or_else(unknown) }
    }

    pub fn print(&self) -> io::Result<()> {
        let Verdict { outcome, message, fix } = &self.verdict;
        let tone = match outcome {
            Outcome::Ok => Tone::Good,
            Outcome::Note => Tone::Doubtful,
            Outcome::Failed | Outcome::Unknown => Tone::Bad,
        };
        let (mut text, fix) = (Text::default(), fix.as_deref().unwrap_or_default());
        text.row(tone, outcome.into(), format!("{:13} {message} {fix}", self.check).trim_end());
        text.print()
    }
}
