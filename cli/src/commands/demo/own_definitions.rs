//! `--task-definitions`: one service with one task for each of the user's definitions, all in one
//! cluster. No app runs behind them.

use std::collections::BTreeSet;
use std::path::Path;

use annotator::ecs::{ContainerDefinition, Definition};
use anyhow::{Context, ensure};
use model::NetworkMode;
use serde_json::{Value, json};
use simulator::{Registry, ServiceSpec, Simulator, TaskSpec};

use super::stack::NAMESPACE;
use crate::input::{Assumptions, CLUSTER, Files, Named};

pub fn start(aws: &Simulator, folder: &Path) -> anyhow::Result<Files> {
    let listing = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let listing = listing.with_context(|| format!("cannot list {}", folder.display()))?;
    let is_json = |path: &Path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
    let paths: BTreeSet<_> = listing.iter().map(|it| it.path()).filter(|it| is_json(it)).collect();
    ensure!(!paths.is_empty(), "{} has no *.json file", folder.display());

    let mut files = Files::read(paths, &Assumptions::default());
    files.definitions.retain(|it| !it.definition.containers.is_empty());
    for Named { service, definition, .. } in &files.definitions {
        let arn = aws.register_definition(registration(definition));
        let registry = registry(service, definition);
        aws.deploy(&ServiceSpec { registry, ..ServiceSpec::new(CLUSTER, service, &arn) });
        aws.start_task(CLUSTER, service, TaskSpec::default());
    }
    Ok(files)
}

/// Service discovery as ECS allows it: an A record in `awsvpc` mode, else an SRV record for a port.
fn registry(service: &str, definition: &Definition) -> Option<Registry> {
    let first_port =
        |it: &ContainerDefinition| Some((it.name.clone(), it.ports.first()?.container_port.get()));
    let srv = match definition.network_mode {
        NetworkMode::Awsvpc => None,
        NetworkMode::None => return None,
        _ => Some(definition.containers.iter().find_map(first_port)?),
    };
    Some(Registry { srv, ..Registry::new(NAMESPACE, service) })
}

/// The input of `RegisterTaskDefinition`.
fn registration(definition: &Definition) -> Value {
    let containers = definition.containers.iter().map(|container| {
        let mappings = container.ports.iter().map(|it| {
            let mut mapping =
                json!({ "name": it.name, "protocol": it.protocol, "hostPort": it.host_port });
            match it.range_end {
                Some(end) => {
                    mapping["containerPortRange"] = json!(format!("{}-{end}", it.container_port));
                }
                None => mapping["containerPort"] = json!(it.container_port),
            }
            mapping
        });
        let mut fields = json!({
            "name": container.name,
            "essential": container.is_essential,
            "portMappings": Vec::from_iter(mappings),
            "dockerLabels": container.labels,
        });
        if container.has_health_check {
            fields["healthCheck"] = json!({ "command": ["CMD", "true"] });
        }
        fields
    });
    json!({
        "family": definition.family,
        "networkMode": definition.network_mode,
        "containerDefinitions": Vec::from_iter(containers),
    })
}
