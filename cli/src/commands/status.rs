//! `status`: the document at `/status`, read with the caller's own credentials.

use std::collections::BTreeSet;

use discovery::status::{self, LastSweep};
use discovery::{Catalogs, Route, View};
use jiff::Timestamp;
use render::Limit;
use shared::aws::Clock;
use shared::settings::PlacementKind;
use shared::{Settings, Snapshot};

use crate::input::{self, AccountFlags, FilterFlags, TraefikFlags};
use crate::report::{
    Bill, Exit, Text, Tone, assumptions, count, describe_deployment, describe_source, distinct,
    no_sweep, terminal, write_table,
};

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd status --stack cloudmap-sd
  cloudmap-sd status --stack cloudmap-sd --cluster prod --service api
  cloudmap-sd status --stack cloudmap-sd --traefik-version 3.7 --json | jq .problems";

/// Show the last sweep, the counts, the use of capacity, the bill, the problems and the warnings
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Status {
    /// Print JSON, as /status does
    #[arg(long)]
    json: bool,
    /// The parameter meta of Prometheus's URL, on which the size of its answer depends
    #[arg(long, value_parser = ["all", "none"], default_value = "all")]
    meta: String,
    #[command(flatten)]
    account: AccountFlags,
    #[command(flatten)]
    traefik: TraefikFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

impl Status {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let (config, variables) = self.account.load().await?;
        let catalogs = Catalogs::new(&config, &variables)?.without_deadline();
        let parameters = self.filters.parameters(self.traefik.parameters());
        let parameters = format!("{parameters}&meta={}", self.meta);
        let query = input::query(Route::Status, &parameters, catalogs.store().settings())?;
        let view = View::of(&catalogs, query).await?;
        let status = view.status(Limit::Lambda);
        if self.json {
            terminal::print_json(&status)?;
        } else {
            let now = Clock::of(&config).now();
            let bill = view.own().map(|own| bill(own, catalogs.store().settings(), now));
            write(&status, bill, now).print()?;
        }
        Ok(Exit::clean_if(status.ready && status.counts.problems == 0))
    }
}

fn bill(snapshot: &Snapshot, settings: &Settings, now: Timestamp) -> Bill {
    let instances = snapshot.catalog_instances as usize;
    match settings.placement {
        PlacementKind::Catalog => Bill::of_instances(instances, settings.shards.into())
            .with_churn(snapshot.records.iter(), now),
        PlacementKind::InPlace => {
            let registrations = snapshot.records.iter().flat_map(|task| &task.registrations);
            let services: BTreeSet<_> = registrations.map(|it| &it.arn).collect();
            Bill::of_instances(instances, services.len() + 1)
        }
    }
}

/// `bill` is `None` if the filters leave the stack's own catalog out.
fn write(status: &status::Status, bill: Option<Bill>, now: Timestamp) -> Text {
    let status::Status { counts, catalog, placement, shards, sources, fleet, .. } = status;
    let mut text = Text::default();
    text.heading(&format!("Placement {placement}, {}", count(usize::from(*shards), "shard")));
    match status.last_sweep {
        None if bill.is_none() => {}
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
    if let Some(sentence) = assumptions(&status.assumed).filter(|_| counts.routers > 0) {
        text.row(Tone::Plain, "note", &sentence);
    }
    let used =
        format!("{} of {} instances ({}%)", catalog.instances, catalog.capacity, catalog.percent);
    if let Some(bill) = bill {
        text.row(Tone::Plain, "capacity", &used);
        bill.write(&mut text);
    }
    for it in sources {
        text.row(
            if it.error.is_none() { Tone::Good } else { Tone::Bad },
            "source",
            &describe_source(it),
        );
    }
    for it in &fleet.deployments {
        text.row(
            Tone::Plain,
            "deploy",
            &format!("{}/{} {}", it.cluster, it.service, describe_deployment(it)),
        );
    }
    write_table("problem", distinct(fleet.notices.problems.distinct()), &mut text);
    let warnings = distinct(fleet.notices.warnings.distinct());
    if !warnings.is_empty() {
        write_table("warning", warnings, &mut text);
    }
    text
}
