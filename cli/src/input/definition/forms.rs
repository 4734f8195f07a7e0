//! Where the task definitions are in each form of file.

use std::collections::{BTreeMap, BTreeSet};

use model::NetworkMode;

use super::functions::Parameters;
use super::reader::{Found, Reader};
use crate::input::document::{Node, Object, Unreadable};

const IN_CLOUDFORMATION: &str = "AWS::ECS::TaskDefinition";
const LOOP: &str = "Fn::ForEach";
const IN_TERRAFORM: &str = "aws_ecs_task_definition";

/// What the user says where the files are silent.
#[derive(Default)]
pub struct Assumptions {
    pub network_mode: Option<NetworkMode>,
    pub parameters: Vec<(String, String)>,
}

/// The definitions in a file. One that names no family takes `name`. A template adds the names of
/// its parameters to `declared`.
pub fn read(
    root: Node,
    name: &str,
    assumptions: &Assumptions,
    declared: &mut BTreeSet<String>,
) -> Result<Vec<Found>, Unreadable> {
    let nothing = || Object(BTreeMap::new());
    let top = match root.is_list() {
        true => nothing(),
        false => root.object("the file's content").map_err(Unreadable::about_something_else)?,
    };
    let own = top.get("Parameters").and_then(|it| it.object("").ok()).unwrap_or_else(nothing);
    declared.extend(own.0.keys().cloned());
    let parameters = Parameters::new(&own, &assumptions.parameters);
    let reader = || Reader::new(&parameters, assumptions.network_mode);

    let none = |node: Node, cause: String| Err(node.error(cause).about_something_else());
    if root.is_list() {
        Ok(vec![reader().of_containers(root, name)?])
    } else if top.get("terraformVersion").or(top.get("formatVersion")).is_some() {
        let found = in_terraform(&top)?;
        if found.is_empty() {
            return none(root, format!("this plan or state has no {IN_TERRAFORM}"));
        }
        found.into_iter().map(|(name, values)| reader().of_planned(values, &name)).collect()
    } else if let Some(resources) = top.get("Resources") {
        let found = in_cloudformation(resources)?;
        if found.is_empty() {
            return none(resources, format!("Resources has no {IN_CLOUDFORMATION}"));
        }
        let read = |(id, properties): (String, _)| match id.starts_with(LOOP) {
            true => Ok(reader().unchecked(&id)),
            false => reader().of_definition(properties, &id),
        };
        found.into_iter().map(read).collect()
    } else {
        let inner = top.get("taskDefinition").or(top.get("Properties"));
        let is_one = inner.or(top.get("containerDefinitions")).is_some();
        let found = reader().of_definition(inner.unwrap_or(root), name);
        Ok(vec![found.map_err(|it| if is_one { it } else { it.about_something_else() })?])
    }
}

fn in_cloudformation(resources: Node) -> Result<Vec<(String, Node)>, Unreadable> {
    let mut found = Vec::new();
    for (id, resource) in resources.object("Resources")?.0 {
        if id.starts_with(LOOP) && resource.mentions(IN_CLOUDFORMATION) {
            found.push((id.clone(), resource));
        }
        let Ok(fields) = resource.object(&id) else { continue };
        // The Serverless Framework has a template under its own `resources`.
        if id == "Resources" && fields.get("Type").is_none() {
            found.extend(in_cloudformation(resource)?);
        } else if fields.text("Type").ok().flatten().as_deref() == Some(IN_CLOUDFORMATION) {
            found.push((id, fields.get("Properties").unwrap_or(resource)));
        }
    }
    Ok(found)
}

/// In a plan or a state as `show -json` prints it, or in a state as it is stored.
fn in_terraform<'a>(top: &Object<'a>) -> Result<Vec<(String, Node<'a>)>, Unreadable> {
    let mut found = Vec::new();
    let values = top.get("plannedValues").or(top.get("values"));
    let root =
        values.map(|it| it.object("values")).transpose()?.and_then(|it| it.get("rootModule"));
    match root {
        Some(root) => in_module(&root.object("root_module")?, &mut found)?,
        None => in_module(top, &mut found)?,
    }
    Ok(found)
}

fn in_module<'a>(
    module: &Object<'a>,
    found: &mut Vec<(String, Node<'a>)>,
) -> Result<(), Unreadable> {
    let objects = |parent: &Object<'a>, name| -> Result<Vec<_>, Unreadable> {
        let items = parent.get(name).map(|it| it.list(name)).transpose()?;
        items.into_iter().flatten().map(|it| it.object(name)).collect()
    };
    for resource in objects(module, "resources")? {
        let [kind, mode, name] = ["type", "mode", "name"].map(|it| resource.text(it));
        if kind?.as_deref() == Some(IN_TERRAFORM) && mode?.as_deref() != Some("data") {
            let (name, instances) = (name?.unwrap_or_default(), objects(&resource, "instances")?);
            let stored = instances.iter().filter_map(|it| it.get("attributes"));
            found.extend(stored.chain(resource.get("values")).map(|it| (name.clone(), it)));
        }
    }
    // OpenTofu prints them in no fixed order.
    let mut children = objects(module, "childModules")?;
    children.sort_by_cached_key(|child| child.text("address").ok().flatten());
    children.iter().try_for_each(|child| in_module(child, found))
}
