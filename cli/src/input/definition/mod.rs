//! Task definitions from users' files: the input of `RegisterTaskDefinition`, the output of
//! `DescribeTaskDefinition`, a bare list of containers, or CloudFormation's JSON.

mod json;
mod source;
pub mod unreadable;

use std::fs::File;
use std::io;
use std::path::Path;

use annotator::ecs::{ContainerDefinition, Definition, port_mapping};
use model::{Labels, NetworkMode, Port, PortMapping, Protocol};

use self::json::{Node, Object};
use self::unreadable::Unreadable;

/// The path that stands for standard input.
pub const STANDARD_INPUT: &str = "-";

/// The definitions in a file. One that names no family takes the file's name.
pub fn read(path: &Path) -> Result<Vec<Definition>, Unreadable> {
    let (text, name) = if path == STANDARD_INPUT {
        (source::read(io::stdin().lock())?, "stdin".into())
    } else {
        (source::read(File::open(path)?)?, path.file_stem().unwrap_or_default().to_string_lossy())
    };
    let root = Node::parse(&text)?;
    if root.is_list() {
        return Ok(vec![of_containers(root, &name)?]);
    }
    let top = root.object("the file's content")?;
    let Some(resources) = top.get("Resources") else {
        let inner = top.get("taskDefinition").or(top.get("Properties"));
        return Ok(vec![definition(inner.unwrap_or(root), &name)?]);
    };
    let mut definitions = Vec::new();
    for (id, resource) in resources.object("Resources")?.0 {
        let Ok(fields) = resource.object(&id) else { continue };
        if fields.text("Type")?.as_deref() == Some("AWS::ECS::TaskDefinition") {
            definitions.push(definition(fields.get("Properties").unwrap_or(resource), &id)?);
        }
    }
    if definitions.is_empty() {
        return Err(resources.error("Resources has no AWS::ECS::TaskDefinition"));
    }
    Ok(definitions)
}

fn definition(node: Node, default_family: &str) -> Result<Definition, Unreadable> {
    let fields = node.object("the task definition")?;
    let containers = fields.get("containerDefinitions").ok_or_else(|| {
        node.error(
            "this object has no containerDefinitions: give a task definition, the output of \
             `aws ecs describe-task-definition`, or a list of containers in [ ]",
        )
    })?;
    // Templates often compute the family, and it only names things.
    let family = fields.text("family").ok().flatten().filter(|family| !family.is_empty());
    let revision = fields.text("revision").ok().flatten().and_then(|text| text.parse().ok());
    Ok(Definition {
        revision: revision.unwrap_or(1),
        network_mode: network_mode(&fields)?,
        ..of_containers(containers, family.as_deref().unwrap_or(default_family))?
    })
}

fn of_containers(list: Node, family: &str) -> Result<Definition, Unreadable> {
    let mut containers = Vec::<ContainerDefinition>::new();
    for node in list.list("containerDefinitions")? {
        let container = container(node)?;
        if containers.iter().any(|other| other.name == container.name) {
            let cause = format!("a second container is named {:?}: rename one", container.name);
            return Err(node.error(cause));
        }
        containers.push(container);
    }
    if containers.is_empty() {
        return Err(list.error("the list of containers is empty"));
    }
    // The characters that ECS allows in a family and in a service's name.
    let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
    let family = family.chars().map(allowed).take(255).collect();
    Ok(Definition { family, revision: 1, network_mode: NetworkMode::default(), containers })
}

fn network_mode(fields: &Object) -> Result<NetworkMode, Unreadable> {
    let Some(node) = fields.get("networkMode") else { return Ok(NetworkMode::default()) };
    match node.text("networkMode")?.trim().to_ascii_lowercase().as_str() {
        "awsvpc" => Ok(NetworkMode::Awsvpc),
        // Windows calls its NAT mode `default`.
        "bridge" | "default" | "<default>" => Ok(NetworkMode::Bridge),
        "host" => Ok(NetworkMode::Host),
        "none" => Ok(NetworkMode::None),
        other => {
            Err(node.error(format!("networkMode is {other:?}: use awsvpc, bridge, host or none")))
        }
    }
}

fn container(node: Node) -> Result<ContainerDefinition, Unreadable> {
    let fields = node.object("a container")?;
    let name = fields.text("name")?.filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| node.error("this container has no name"))?;

    let mut labels = Labels::new();
    if let Some(all) = fields.get("dockerLabels") {
        for (key, value) in all.object("dockerLabels")?.0 {
            let value = value.text(&format!("the value of the label {key}"))?;
            labels.insert(key, value);
        }
    }
    let mappings = fields.get("portMappings").map(|it| it.list("portMappings")).transpose()?;
    let ports = mappings.into_iter().flatten().map(mapping).collect::<Result<_, _>>()?;
    let has_health_check = fields.get("healthCheck").is_some_and(|check| !is_disabled(check));
    Ok(ContainerDefinition { name, has_health_check, ports, labels })
}

fn is_disabled(health_check: Node) -> bool {
    let kind = || {
        let command = health_check.object("healthCheck").ok()?.get("command")?;
        command.list("command").ok()?.first()?.text("command").ok()
    };
    kind().as_deref() == Some("NONE")
}

/// Unlike the annotator's, it keeps a fixed host port: no running task will tell it.
fn mapping(node: Node) -> Result<PortMapping, Unreadable> {
    let fields = node.object("a port mapping")?;
    let protocol = match fields.text("protocol")?.map(|it| it.trim().to_lowercase()).as_deref() {
        None | Some("tcp") => Protocol::Tcp,
        Some("udp") => Protocol::Udp,
        Some(other) => {
            let at = fields.get("protocol").unwrap_or(node);
            return Err(at.error(format!("protocol is {other:?}: use tcp or udp")));
        }
    };
    let number = |name| fields.get(name).map(|it| it.number(name)).transpose();
    let host_port = number("hostPort")?.and_then(|port| Port::new(port.try_into().ok()?));
    let (name, range) = (fields.text("name")?, fields.text("containerPortRange")?);
    let mapping =
        port_mapping(name.as_deref(), number("containerPort")?, range.as_deref(), protocol)
            .map(|mapping| PortMapping { host_port, ..mapping });
    mapping.filter(|it| it.range_end.is_none_or(|end| end >= it.container_port)).ok_or_else(|| {
        fields.get("containerPort").or(fields.get("containerPortRange")).unwrap_or(node).error(
            "a port mapping needs a containerPort from 1 to 65535, or a containerPortRange such \
             as \"8000-8010\"",
        )
    })
}
