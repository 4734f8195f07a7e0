//! `status`: the document at `/status`, read with the caller's own credentials.

use std::fmt::Display;

use discovery::function_url::MAX_BODY;
use discovery::status::{self, LastSweep, Report};
use shared::aws::Clock;
use shared::{Notice, Problem, Settings, Store};

use crate::account::AccountFlags;
use crate::terminal::{self, Text, Tone, count};
use crate::traefik_flags::TraefikFlags;
use crate::{Exit, findings};

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd status --stack cloudmap-sd
  cloudmap-sd status --stack cloudmap-sd --traefik-version 3.7 --json | jq .problems";

/// Show the last sweep, the counts, the use of capacity, the problems and the warnings
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Status {
    /// Print JSON, as /status does
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    account: AccountFlags,
    #[command(flatten)]
    traefik: TraefikFlags,
}

impl Status {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let (config, variables) = self.account.load().await?;
        let store = Store::new(&config, Settings::read(&variables)?);
        let query = self.traefik.query(store.settings())?;
        let report = Report::of(&store.contents().await?, store.settings(), &query, Some(MAX_BODY));
        if self.json {
            terminal::print_json(&report)?;
        } else {
            write(&report, Clock::of(&config).now()).print()?;
        }
        Ok(Exit::clean_if(report.status.ready && report.status.counts.problems == 0))
    }
}

/// Why both consumers get a 503.
pub fn no_sweep(placement: &str, shards: u16) -> String {
    format!(
        "No sweep has finished for the placement {placement} with {shards} shards, so /prometheus \
         and /traefik answer 503. Wait for one, or run `cloudmap-sd sweep`."
    )
}

fn write(Report { status, notices, .. }: &Report, now: jiff::Timestamp) -> Text {
    let status::Status { counts, catalog, placement, shards, .. } = status;
    let mut text = Text::default();
    text.heading(&format!("Placement {placement}, {}", count(usize::from(*shards), "shard")));
    match status.last_sweep {
        None => text.row(Tone::Bad, "sweep", &no_sweep(placement, *shards)),
        Some(LastSweep { finished_at, listed, recorded, failed, .. }) => {
            let age =
                jiff::SignedDuration::from_secs(now.duration_since(finished_at).as_secs().max(0));
            let row = format!("{age:#} ago: {listed} listed, {recorded} recorded, {failed} failed");
            text.row(if failed == 0 { Tone::Good } else { Tone::Bad }, "sweep", &row);
        }
    }
    let served = [
        count(counts.services, "service"),
        count(counts.tasks, "task"),
        count(counts.targets, "target"),
        count(counts.routers, "route"),
    ];
    text.row(Tone::Plain, "records", &served.join(", "));
    let used =
        format!("{} of {} instances ({}%)", catalog.instances, catalog.capacity, catalog.percent);
    text.row(Tone::Plain, "capacity", &used);
    write_notices("problem", notices.problems.distinct().cloned().collect(), &mut text);
    let warnings: Vec<_> = notices.warnings.distinct().cloned().collect();
    if !warnings.is_empty() {
        write_notices("warning", warnings, &mut text);
    }
    text
}

/// A table with each problem once, however many tasks have it.
pub fn write_problems(problems: &[Problem], text: &mut Text) {
    write_notices("problem", findings::distinct(problems).into_iter().collect(), text);
}

fn write_notices<R: Display>(noun: &str, notices: Vec<Notice<R>>, text: &mut Text) {
    text.heading(&count(notices.len(), noun));
    let rows = notices.into_iter().map(|problem| {
        let owner: Vec<_> = problem.cluster.into_iter().chain(problem.service).collect();
        let container = problem.container.unwrap_or_default();
        [owner.join("/"), container, problem.reason.to_string(), problem.message]
    });
    text.table(["SERVICE", "CONTAINER", "REASON", "WHAT TO CHANGE"], rows);
}
