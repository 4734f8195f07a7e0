//! `diff`: what a consumer has now, against what we would give it.

mod consumer;
mod findings;
mod job;
mod next_steps;
mod ours;
mod prometheus;
mod source;
mod traefik;

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::json;

use self::consumer::{Access, Consumer, Reading};
use self::findings::Findings;
use self::next_steps::NextSteps;
use self::ours::Ours;
use self::source::{Source, Tasks};
use crate::input::{AccountFlags, FilterFlags, TraefikFlags};
use crate::report::{Exit, Text, terminal};

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd diff --traefik http://traefik.internal:8080 --traefik-version 3.7 --cluster prod
  cloudmap-sd diff --traefik rawdata.json --exposed-by-default --stack cloudmap-sd
  cloudmap-sd diff --prometheus https://prometheus.internal --job ecs --ca-cert ca.pem

With no stack it reads ECS, and writes nothing.

Exit status: 0 if nothing would be lost, changed or renamed, 1 if something would, 2 if it could
not compare.";

/// Compare what Traefik or Prometheus has now with what it would get from us
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("consumer").required(true).multiple(true))]
pub struct Diff {
    /// The API of a Traefik that uses the ECS provider, or its saved /api/rawdata
    #[arg(long, value_name = "URL|FILE", group = "consumer")]
    traefik: Option<String>,
    /// A Prometheus, or its saved /api/v1/targets
    #[arg(long, value_name = "URL|FILE", group = "consumer")]
    prometheus: Option<String>,
    /// Compare this job; repeat it for several [default: each job that scrapes a task]
    #[arg(long, value_name = "NAME", requires = "prometheus")]
    job: Vec<String>,
    /// Basic authentication for that API
    #[arg(
        long,
        value_name = "NAME:PASSWORD",
        env = "CLOUDMAP_SD_API_USER",
        hide_env_values = true
    )]
    user: Option<String>,
    /// A private CA's certificate for that API, in PEM
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// With no stack, the LabelPrefixes that it will have, separated by commas
    #[arg(long, value_name = "PREFIXES", conflicts_with = "stack")]
    label_prefixes: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    account: AccountFlags,
    #[command(flatten)]
    options: TraefikFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

impl Diff {
    pub async fn run(self) -> anyhow::Result<Exit> {
        ensure!(
            self.account.names_a_stack() || !self.filters.chooses_catalogs(),
            "--source-account and --source-region choose among a stack's catalogs: pass --stack."
        );
        let source = Source::open(&self.account, self.label_prefixes.as_deref()).await?;
        let parameters = self.filters.parameters(self.options.parameters());
        let asked = source.query(&parameters)?;

        let access = Access::new(self.user.as_deref(), self.ca_cert.as_deref())?;
        let (traefik, prometheus) = (
            access.read(Consumer::Traefik, self.traefik.as_deref()).await?,
            access.read(Consumer::Prometheus, self.prometheus.as_deref()).await?,
        );
        if let Some(release) = traefik.as_ref().and_then(|it| it.about["Version"].as_str()) {
            ensure!(
                !self.options.asks_for_more_than(release),
                "That Traefik is {release}, and would reject a document for a later one: pass \
                 --traefik-version {release}."
            );
        }
        let compare = |tasks: &Tasks| {
            let (ours, mut findings) =
                (Ours::new(tasks, source.settings(), &asked), Findings::default());
            traefik.iter().try_for_each(|it| traefik::compare(it, &ours, &mut findings))?;
            let targets = |it: &Reading| prometheus::compare(it, &self.job, &ours, &mut findings);
            prometheus.iter().try_for_each(targets).map(|()| findings)
        };
        let mut tasks = source.read(&asked).await?;
        let mut findings = compare(&tasks);
        // Only all of ECS's tasks can tell one that has stopped from one that we would not serve.
        if !tasks.are_all && !findings.as_ref().is_ok_and(Findings::is_about_known_tasks) {
            tasks = source.complete(tasks).await?;
            findings = compare(&tasks);
        }
        let findings = findings?;

        let urls = [
            traefik.map(|_| source.url("TraefikUrl", &parameters)),
            prometheus
                .map(|_| source.url("PrometheusUrl", &self.filters.parameters(String::new()))),
        ];
        let next_steps = NextSteps::new(urls, self.options.asks_for_traefik_2(), &tasks.snapshot);
        if self.json {
            terminal::print_json(&json!({ "comparison": findings, "next_steps": next_steps }))?;
        } else {
            let mut text = Text::default();
            findings.write(&mut text);
            next_steps.write(&mut text);
            text.print()?;
        }
        Ok(Exit::clean_if(findings.are_harmless()))
    }
}
