//! `check`: what a task definition would give, with no call to AWS.

use std::io::{self, IsTerminal};
use std::net::Ipv4Addr;
use std::path::PathBuf;

use annotator::ecs::{Addresses, ContainerState, Deployment, Lifecycle, Task};
use annotator::wanted_record;
use anyhow::ensure;
use discovery::status::Report;
use jiff::Timestamp;
use model::{AllowList, ClusterArn, Health, Labels, Owner, Port, PortMapping};
use serde_json::json;
use shared::settings::Variable;
use shared::{Settings, Snapshot, Variables, placement};

use crate::input::{CLUSTER, Files, Named, STANDARD_INPUT, TraefikFlags};
use crate::report::{Exit, Text, Tone, definitions, terminal};

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd check task-definition.json
  cloudmap-sd check --traefik-version 3.7 deploy/*.json
  aws ecs describe-task-definition --task-definition api | cloudmap-sd check

Exit status: 0 if the labels are clean, 1 if they have problems (with --strict, or warnings),
2 if a file cannot be read.";

/// It stands for the address that the task will get. RFC 5737 reserves it for examples.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const FIRST_DYNAMIC_PORT: u16 = 32768;

/// Show the targets, routes and problems that task definitions would give, offline
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Check {
    /// Task definitions in JSON, checked as the services of one cluster [default: standard input]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The stack's LabelPrefixes, separated by commas
    #[arg(long, value_name = "PREFIXES", env = "CLOUDMAP_SD_LABEL_PREFIXES")]
    label_prefixes: Option<String>,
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
        let settings = Settings::read(&variables)?;
        let query = self.traefik.query(&settings)?;

        let files = Files::read(&self.files);
        let snapshot = snapshot(&files, &settings.allow_list)?;
        let fleet = Report::of(&snapshot.clone().into(), &settings, &query, None).fleet;
        let notices = &fleet.notices;
        let general: Vec<_> =
            notices.warnings.distinct().filter(|it| it.service.is_none()).collect();
        let outcomes =
            definitions::outcomes(&files, &fleet, &snapshot, &query.traefik, &settings.allow_list);

        definitions::complain(&files);
        if self.json {
            terminal::print_json(
                &json!({ "definitions": outcomes, "warnings": general, "unreadable": files.unreadable }),
            )?;
        } else if !outcomes.is_empty() {
            let mut text = Text::default();
            general.iter().for_each(|it| text.row(Tone::Doubtful, "warning", &it.message));
            definitions::write(&files, &outcomes, &mut text);
            text.print()?;
        }
        if !files.unreadable.is_empty() {
            return Ok(Exit::Failed);
        }
        let fails_on_warning = self.strict && notices.warnings.distinct().next().is_some();
        Ok(Exit::clean_if(
            !fails_on_warning && outcomes.iter().all(|it| it.service.problems.is_empty()),
        ))
    }
}

/// What discovery would read from Cloud Map, with one task of each definition running.
fn snapshot(files: &Files, allow_list: &AllowList) -> anyhow::Result<Snapshot> {
    let (mut snapshot, mut next_port) = (Snapshot::default(), FIRST_DYNAMIC_PORT);
    for (named, number) in files.definitions.iter().zip(1..) {
        let task = task(named, number, &mut next_port)?;
        let deployment = Deployment { created_at: Some(task.created_at), ..Deployment::default() };
        let (revision, host) = (named.definition.clone().into(), Some(task.addresses));
        let wanted = wanted_record(&task, &revision, Some(&deployment), host, allow_list);
        let Some(record) = wanted else { continue };
        match placement::preview(&record) {
            Ok(stored) => snapshot.records.extend(stored.map(Into::into)),
            Err(too_large) => snapshot.problems.push(too_large.problem().of_task(&record)),
        }
    }
    Ok(snapshot)
}

/// A healthy task, whose fields are as long as a real one's. An earlier file is the older owner.
fn task(named: &Named, number: i64, next_port: &mut u16) -> anyhow::Result<Task> {
    let containers = named.definition.containers.iter().map(|container| ContainerState {
        name: container.name.clone(),
        running: true,
        health: Health::Healthy,
        bindings: container.ports.iter().map(|mapping| bind(mapping, next_port)).collect(),
    });
    Ok(Task {
        id: format!("{number:032x}").parse()?,
        cluster: ClusterArn::example(CLUSTER),
        version: 1,
        lifecycle: Lifecycle::Running,
        group: Owner::group_of(&named.service),
        definition_arn: String::new(),
        started_by: Some(format!("ecs-svc/{number:019}")),
        created_at: Timestamp::from_millisecond(number)?,
        started_at: None,
        zone: Some("us-east-1a".to_owned()),
        launch_type: Some("FARGATE".to_owned()),
        container_instance_arn: None,
        addresses: Addresses { ipv4: Some(ADDRESS), ipv6: None },
        health: Health::Healthy,
        containers: containers.collect(),
        tags: Labels::new(),
    })
}

/// As Docker does in bridge mode: to the mapping's own host port, else to the next dynamic ones.
fn bind(mapping: &PortMapping, next_port: &mut u16) -> PortMapping {
    let first = mapping.container_port;
    let width = mapping.range_end.map_or(0, |last| last.get().saturating_sub(first.get())) + 1;
    let dynamic = || Port::new(std::mem::replace(next_port, next_port.checked_add(width)?));
    PortMapping { host_port: mapping.host_port.or_else(dynamic).or(Some(first)), ..mapping.clone() }
}
