//! `check`: what a task definition would give, with no call to AWS.

mod preview;
mod stand_ins;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::ensure;
use model::NetworkMode;
use render::Filter;
use serde_json::json;
use shared::settings::Variable;
use shared::{Settings, Variables};

use crate::input::{Assumptions, Files, STANDARD_INPUT, TraefikFlags};
use crate::report::{Exit, Text, Tone, definitions, terminal};

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd check task-definition.json
  cloudmap-sd check --traefik-version 3.7 deploy/*.json
  cloudmap-sd check template.yaml --parameter Domain=example.com
  cloudmap-sd check cdk.out
  terraform show -json plan.out | cloudmap-sd check --strict
  aws ecs describe-task-definition --task-definition api | cloudmap-sd check

Exit status: 0 if the labels are clean, 1 if they have problems (with --strict, or warnings),
2 if a file cannot be read.";

/// Show the targets, routes and problems that task definitions would give, offline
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
    /// The network mode of a definition that names none: awsvpc, bridge, host or none [default: bridge]
    #[arg(long, value_name = "MODE", value_parser = network_mode)]
    network_mode: Option<NetworkMode>,
    /// The stack's LabelPrefixes, separated by commas
    #[arg(long, value_name = "PREFIXES", env = "CLOUDMAP_SD_LABEL_PREFIXES")]
    label_prefixes: Option<String>,
    /// The stack's TraefikParameters. Those that choose clusters and services do not apply to files
    #[arg(long, value_name = "QUERY", env = "CLOUDMAP_SD_TRAEFIK_PARAMETERS")]
    traefik_parameters: Option<String>,
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    traefik: TraefikFlags,
}

impl Check {
    pub fn run(mut self) -> anyhow::Result<Exit> {
        if self.files.is_empty() {
            ensure!(!io::stdin().is_terminal(), "Name a task definition's file, or pipe one in.");
            self.files.push(STANDARD_INPUT.into());
        }
        let mut variables = Variables::default();
        variables.set(Variable::Catalog, "ns-unused");
        variables.set(Variable::LabelPrefixes, self.label_prefixes.unwrap_or_default());
        variables.set(Variable::TraefikParameters, self.traefik_parameters.unwrap_or_default());
        let settings = Settings::read(&variables)?;
        let mut query = self.traefik.query(&settings)?;
        let labels = std::mem::take(&mut query.traefik_filter.labels);
        query.traefik_filter = Filter { labels, ..Filter::default() };

        let given = Assumptions { network_mode: self.network_mode, parameters: self.parameters };
        let mut files = Files::read(&self.files, &given);
        for (name, _) in given.parameters.iter().filter(|_| files.unreadable.is_empty()) {
            ensure!(
                files.parameters.contains(name) || name.starts_with("AWS::"),
                "No template has the parameter {name:?}: use one of {:?}.",
                Vec::from_iter(&files.parameters)
            );
        }
        let render = |files: &Files| {
            let snapshot = preview::snapshot(files, &settings.allow_list)?;
            let fleet = query.fleet(&snapshot, None);
            anyhow::Ok((snapshot, fleet))
        };
        stand_ins::choose(&mut files, |files| Ok(render(files)?.1))?;
        let (snapshot, fleet) = render(&files)?;
        let notices = &fleet.notices;
        // The files are one cluster, so only the version is open.
        let mut assumed = query.assumed();
        assumed.retain(|it| it.starts_with("version="));
        let general: Vec<_> =
            notices.warnings.distinct().filter(|it| it.service.is_none()).collect();
        let outcomes =
            definitions::outcomes(&files, &fleet, &snapshot, &query.traefik, &settings.allow_list);

        definitions::complain(&files);
        if self.json {
            terminal::print_json(&json!({
                "definitions": outcomes,
                "warnings": general,
                "unreadable": files.unreadable,
                "assumed": assumed,
            }))?;
        } else if !outcomes.is_empty() {
            let mut text = Text::default();
            general.iter().for_each(|it| text.row(Tone::Doubtful, "warning", &it.message));
            if !assumed.is_empty() && fleet.configuration.router_count() > 0 {
                text.line(&format!(
                    "The routes assume Traefik {}: for another, pass --traefik-version.",
                    query.traefik.version
                ));
            }
            definitions::write(&files, &outcomes, &mut text);
            text.print()?;
        }
        if !files.unreadable.is_empty() {
            return Ok(Exit::Failed);
        }
        let has_warning = outcomes.iter().any(|it| !it.service.warnings.is_empty());
        let fails_on_warning = self.strict && (has_warning || !general.is_empty());
        Ok(Exit::clean_if(
            !fails_on_warning && outcomes.iter().all(|it| it.service.problems.is_empty()),
        ))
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
