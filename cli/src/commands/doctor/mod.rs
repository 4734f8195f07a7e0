//! `doctor`: whether a deployed stack works, from its URL to ECS's events.

mod alarms;
mod deployed;
mod queues;
mod records;
mod rules;
mod traefik;
mod url;
mod verdict;

use std::time::Duration;

use anyhow::ensure;
use reqwest::Url;
use serde_json::json;

use self::deployed::Deployed;
use self::verdict::{Check, CheckStatus, Verdict};
use crate::input::{AccountFlags, FilterFlags, TraefikFlags};
use crate::report::{Exit, terminal};

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd doctor --stack cloudmap-sd
  cloudmap-sd doctor --stack cloudmap-sd --traefik-version 3.7 --cluster prod
  cloudmap-sd doctor --stack cloudmap-sd --json > report.json

Give it the parameters of Traefik's URL, unless the stack's TraefikParameters have them.
It sends one sweep to the stack's queue, and changes nothing else.

Exit status: 0 if no check failed, 1 if one did, 2 if one could not be made.";

/// Check a deployed stack end to end
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Doctor {
    /// Poll this address instead of the Function URL, such as that of a proxy in front of it
    #[arg(long, value_name = "URL")]
    url: Option<Url>,
    /// How long to wait for the sweep
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    wait: u32,
    /// Print JSON, with no token and no URL
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    account: AccountFlags,
    #[command(flatten)]
    traefik: TraefikFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

impl Doctor {
    pub async fn run(self) -> anyhow::Result<Exit> {
        ensure!(self.account.stack.is_some(), "No stack is named: pass --stack NAME.");
        let stack = Deployed::read(&self.account, self.url).await?;
        let mut checks = Vec::new();
        let mut note = |name, verdict: anyhow::Result<Verdict>| {
            let check = Check::new(name, verdict);
            // The sweep can take minutes, so each line is printed as it comes.
            let printed = if self.json { Ok(()) } else { check.print() };
            checks.push(check);
            printed
        };
        note("sweep", queues::sweep(&stack, Duration::from_secs(self.wait.into())).await)?;
        note("no token", url::refuses_anonymous(&stack).await)?;
        note("prometheus", url::answers(&stack, "Prometheus", "").await)?;
        let parameters = self.filters.parameters(self.traefik.parameters());
        note("traefik", traefik::answers(&stack, &parameters).await)?;
        note("events", rules::task_events(&stack).await)?;
        note("schedule", rules::schedule(&stack).await)?;
        note("records", records::agree_with_ecs(&stack).await)?;
        note("quota", records::quota(&stack).await)?;
        note("dead letters", queues::dead_letters(&stack).await)?;
        note("alarms", alarms::states(&stack).await)?;

        if self.json {
            let settings = stack.annotator.store().settings();
            terminal::print_json(&json!({
                "version": env!("CARGO_PKG_VERSION"),
                "region": stack.config.region().map(ToString::to_string),
                "placement": settings.placement.to_string(),
                "shards": settings.shards,
                "checks": checks,
            }))?;
        }
        let has = |outcome| checks.iter().any(|it| it.verdict.outcome == outcome);
        Ok(if has(CheckStatus::Unknown) {
            Exit::Failed
        } else {
            Exit::clean_if(!has(CheckStatus::Failed))
        })
    }
}
