//! `check`: what a task definition would give, alone or in the live fleet.

mod annotations;
mod destination;
mod inventory;
mod preview;
mod report;
mod stand_ins;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::ensure;
use aws_types::SdkConfig;
use discovery::Route;
use model::NetworkMode;
use render::{Filter, Limit};
use shared::settings::Variable;
use shared::{Settings, Variables};

use self::destination::DestinationFlags;
use self::inventory::Inventory;
use self::report::{Format, Report};
use crate::input::{self, AccountFlags, Assumptions, Files, STANDARD_INPUT, TraefikFlags};
use crate::report::{Exit, definitions};

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd check task-definition.json
  cloudmap-sd check --traefik-version 3.7 deploy/*.json
  cloudmap-sd check template.yaml --parameter Domain=example.com
  cloudmap-sd check cdk.out
  cloudmap-sd check --stack cloudmap-sd --format github task-definition.json
  terraform show -json plan.out | cloudmap-sd check --strict
  aws ecs describe-task-definition --task-definition api | cloudmap-sd check

Exit status: 0 if the labels are clean, 1 if they have problems (with --strict, or warnings),
2 if a file, or with --stack the live fleet, cannot be read.";

/// Show the targets, routes and problems that task definitions would give, offline or in a stack
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Check {
    /// Task definitions, CloudFormation templates, Terraform plans, or folders of them, checked as
    /// the services of one cluster [default: standard input]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The value of a template's parameter; repeat it for several
    #[arg(long = "parameter", value_name = "NAME=VALUE", value_parser = parameter)]
    parameters: Vec<(String, String)>,
    /// The network mode of a definition that names none: awsvpc, bridge, host or none [default:
    /// bridge]
    #[arg(long, value_name = "MODE", value_parser = network_mode)]
    network_mode: Option<NetworkMode>,
    /// The stack's LabelPrefixes, separated by commas [env: CLOUDMAP_SD_LABEL_PREFIXES]
    #[arg(long, value_name = "PREFIXES")]
    label_prefixes: Option<String>,
    /// The stack's TraefikParameters [env: CLOUDMAP_SD_TRAEFIK_PARAMETERS]
    #[arg(long, value_name = "QUERY")]
    traefik_parameters: Option<String>,
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    account: AccountFlags,
    #[command(flatten)]
    destination: DestinationFlags,
    #[command(flatten)]
    inventory: Inventory,
    #[command(flatten)]
    traefik: TraefikFlags,
}

impl Check {
    pub async fn run(mut self) -> anyhow::Result<Exit> {
        let mut files = self.read_files()?;
        let (config, variables) = self.variables().await?;
        let settings = Settings::read(&variables)?;
        let mut query = self.traefik.query(&settings)?;
        let destination = match &config {
            Some(config) => self.destination.live(&query, config, &variables).await?,
            None => self.destination.offline(&query),
        };
        self.destination.name_services(&mut files, &destination)?;
        let filter = &mut query.traefik_filter;
        if config.is_none() {
            *filter = Filter { labels: std::mem::take(&mut filter.labels), ..Filter::default() };
        } else if !filter.keeps_any_cluster
            && !filter.clusters.iter().any(|it| destination.cluster.is(it))
        {
            // The files' cluster is not in the filter. Assume that it has its own Traefik, whose
            // URL names it.
            filter.clusters = vec![destination.cluster.to_string()];
        }

        let render = |files: &Files| {
            let snapshot = preview::snapshot(files, &destination, &settings.allow_list)?;
            let fleet = query.fleet(&snapshot, Limit::Uncompressed);
            anyhow::Ok((snapshot, fleet))
        };
        stand_ins::choose(&mut files, |files| Ok(render(files)?.1))?;
        let (snapshot, fleet) = render(&files)?;
        let mut outcomes = definitions::outcomes(
            &files,
            &destination.cluster,
            &fleet,
            &snapshot,
            &query.traefik,
            &settings.allow_list,
        );
        for outcome in &mut outcomes {
            outcome.service.problems.extend(self.inventory.problems(&outcome.named.definition));
        }
        // Offline, the stack's parameters name services that are not among the files. Only a flag
        // that matches nothing is then the user's mistake.
        let before = match config {
            Some(_) => query.clone(),
            None => input::query(Route::Status, "", &settings)?,
        };
        let live = before.fleet(&destination.live, Limit::Uncompressed).notices;
        let mut report = Report::of_change(&files, outcomes, &fleet, &live);
        // The files are all in one cluster, so only the assumed version is worth reporting.
        report.assumed = query.assumed();
        report.assumed.retain(|it| it.starts_with("version="));
        report.print(if self.json { Format::Json } else { self.format })?;
        Ok(report.exit(self.strict))
    }

    fn read_files(&mut self) -> anyhow::Result<Files> {
        if self.files.is_empty() {
            ensure!(!io::stdin().is_terminal(), "Name a task definition's file, or pipe one in.");
            self.files.push(STANDARD_INPUT.into());
        }
        let parameters = self.parameters.clone();
        let files =
            Files::read(&self.files, &Assumptions { network_mode: self.network_mode, parameters });
        for (name, _) in self.parameters.iter().filter(|_| files.unreadable.is_empty()) {
            ensure!(
                files.parameters.contains(name) || name.starts_with("AWS::"),
                "No template has the parameter {name:?}: use one of {:?}.",
                Vec::from_iter(&files.parameters)
            );
        }
        Ok(files)
    }

    /// With `--stack`, the SDK's configuration and the stack's variables. Otherwise only the two
    /// variables that matter offline. Flags override both.
    async fn variables(&self) -> anyhow::Result<(Option<SdkConfig>, Variables)> {
        let flags = [
            (Variable::LabelPrefixes, &self.label_prefixes),
            (Variable::TraefikParameters, &self.traefik_parameters),
        ];
        let (config, mut variables) = if self.account.stack.is_some() {
            self.account.load().await.map(|(config, variables)| (Some(config), variables))?
        } else {
            let shell = Variables::from_env();
            let mut variables = Variables::default();
            variables.set(Variable::Catalog, "ns-unused");
            for (variable, _) in flags {
                variables.set(variable, shell.get(variable).unwrap_or_default());
            }
            (None, variables)
        };
        for (variable, value) in flags {
            if let Some(value) = value {
                variables.set(variable, value);
            }
        }
        Ok((config, variables))
    }
}

fn network_mode(text: &str) -> Result<NetworkMode, &'static str> {
    serde_json::from_value(text.to_lowercase().into())
        .map_err(|_| "use awsvpc, bridge, host or none")
}

fn parameter(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}
