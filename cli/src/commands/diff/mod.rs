//! `diff`: compares what a consumer has now with what cloudmap-sd would give it. Here *ours* is
//! cloudmap-sd's side, and *theirs* is what Traefik or Prometheus has now.

mod consumer;
mod findings;
mod job;
mod next_steps;
mod our_side;
mod ours;
mod prometheus;
mod traefik;
mod url_labels;

use std::path::PathBuf;

use anyhow::ensure;
use render::Limit;
use render::fleet::Fleet;
use render::traefik::Version;
use serde_json::json;

use self::consumer::{Access, Consumer};
use self::findings::Findings;
use self::next_steps::NextSteps;
use self::our_side::{OurSide, Tasks};
use self::ours::Ours;
use crate::input::{AccountFlags, FilterFlags, TraefikFlags};
use crate::report::{Exit, Text, assumptions, terminal};

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd diff --traefik http://traefik.internal:8080 --cluster prod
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
    pub async fn run(mut self) -> anyhow::Result<Exit> {
        ensure!(
            self.account.names_a_stack() || !self.filters.chooses_catalogs(),
            "--source-account and --source-region choose among a stack's catalogs: pass --stack."
        );
        let our_side = OurSide::open(&self.account, self.label_prefixes.as_deref()).await?;
        let mut asked = our_side.query(&self.filters.parameters(self.options.parameters()))?;

        let access = Access::new(self.user.as_deref(), self.ca_cert.as_deref())?;
        let traefik = access.read(Consumer::Traefik, self.traefik.as_deref()).await?;
        let prometheus = access.read(Consumer::Prometheus, self.prometheus.as_deref()).await?;
        if let Some(release) = traefik.as_ref().and_then(|it| it.about["Version"].as_str()) {
            if asked.missing().contains(&"version") && Version::parse(release).is_some() {
                self.options.traefik_version = Some(release.to_owned());
                asked = our_side.query(&self.filters.parameters(self.options.parameters()))?;
            }
            ensure!(
                !is_later(asked.traefik.version, release),
                "That Traefik is {release}, and would reject a document for a later one: pass \
                 --traefik-version {release}."
            );
        }
        asked.traefik = asked.traefik.without_safeguards();
        let compare = |tasks: &Tasks| {
            let ours = Ours::new(tasks, our_side.settings(), &asked);
            let mut findings = Findings::default();
            if let Some(answer) = &traefik {
                traefik::compare(answer, &ours, &mut findings)?;
            }
            if let Some(answer) = &prometheus {
                prometheus::compare(answer, &self.job, &ours, &mut findings)?;
            }
            anyhow::Ok(findings)
        };
        let mut tasks = our_side.read(&asked).await?;
        let mut findings = compare(&tasks);
        // To tell a task that has stopped from one that we would not serve, we need all of ECS's
        // tasks.
        if !tasks.are_all && !findings.as_ref().is_ok_and(Findings::is_about_known_tasks) {
            tasks = our_side.complete(tasks).await?;
            findings = compare(&tasks);
        }
        let findings = findings?;

        let for_traefik = asked.traefik_parameters(|name| match name {
            "cluster" => only_routed_cluster(&asked.fleet(&tasks.snapshot, Limit::Uncompressed)),
            _ => None,
        });
        let for_prometheus = self.filters.parameters(findings.url_labels.parameters());
        let urls = [
            traefik.is_some().then(|| our_side.url("TraefikUrl", &for_traefik)),
            prometheus.is_some().then(|| our_side.url("PrometheusUrl", &for_prometheus)),
        ];
        let is_traefik_2 = !asked.traefik.version.is_at_least(3, 0);
        let next_steps = NextSteps::new(urls, is_traefik_2, &tasks.snapshot);
        let assumed = if traefik.is_some() { asked.assumed() } else { Vec::new() };
        if self.json {
            terminal::print_json(
                &json!({ "comparison": findings, "next_steps": next_steps, "assumed": assumed }),
            )?;
        } else {
            let mut text = Text::default();
            findings.write(&mut text);
            assumptions(&assumed).iter().for_each(|it| text.line(it));
            next_steps.write(&mut text);
            text.print()?;
        }
        Ok(Exit::clean_if(findings.are_harmless()))
    }
}

/// Whether `asked` is later than `release`. A release that is not a number, such as a nightly
/// build's, counts as the latest.
fn is_later(asked: Version, release: &str) -> bool {
    let numbers = |text: &str| -> Vec<u32> {
        text.trim().trim_start_matches('v').split('.').map_while(|it| it.parse().ok()).collect()
    };
    let release = numbers(release);
    !release.is_empty() && numbers(&asked.to_string()) > release
}

/// If only one cluster has routes, naming it changes nothing.
fn only_routed_cluster(fleet: &Fleet) -> Option<String> {
    let mut clusters = fleet.configuration.routes().into_iter().map(|route| route.cluster);
    let first = clusters.next()?;
    clusters.all(|it| it == first).then_some(first)
}
