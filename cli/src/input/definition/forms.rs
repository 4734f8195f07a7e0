//! Where the task definitions are in each form of file.

use std::collections::BTreeMap;

use documents::{Node, Object, Template, Unreadable};
use model::{NetworkMode, is_ecs_name};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::found::Found;
use super::reader::Reader;

const IN_CLOUDFORMATION: &str = "AWS::ECS::TaskDefinition";
const LOOP: &str = "Fn::ForEach";
const IN_TERRAFORM: &str = "aws_ecs_task_definition";
const IN_PULUMI: &str = "aws:ecs/taskDefinition:TaskDefinition";

const UNKNOWN_IN_PLAN: &str = "cannot be checked, because a part of its container_definitions is \
                               known only after apply: apply what it refers to first, with \
                               -target, and plan again";

/// The values that the user gives for what the files do not say.
#[derive(Default)]
pub struct Assumptions {
    pub network_mode: Option<NetworkMode>,
    pub parameters: Vec<(String, String)>,
}

/// What a file holds.
pub struct Content {
    pub definitions: Vec<Found>,
    /// Why some of its definitions cannot be checked.
    pub hidden: Vec<Unreadable>,
    /// The names of a template's parameters.
    pub parameters: Vec<String>,
}

/// A definition that names no family takes `name`.
pub fn read(root: Node, name: &str, assumptions: &Assumptions) -> Result<Content, Unreadable> {
    let top = if root.is_list() {
        Object::default()
    } else {
        root.object("the file's content").map_err(Unreadable::about_something_else)?
    };
    let template = Template::new(&top, &assumptions.parameters);
    let reader = || Reader::new(&template, assumptions.network_mode);
    let parameters = top.object("Parameters").0.into_keys().collect();
    let mut definitions = Vec::new();
    let mut hidden = Vec::new();

    if root.is_list() {
        definitions.push(reader().of_containers(root, name)?);
    } else if top.get("terraformVersion").or(top.get("formatVersion")).is_some() {
        for (name, values) in in_terraform(root, &top)? {
            // A plan leaves out each attribute that has an unknown part.
            match values.object("values")?.get("containerDefinitions") {
                Some(_) => definitions.push(reader().of_definition(values, &name)?),
                None => {
                    hidden.push(values.error(format!("{IN_TERRAFORM}.{name} {UNKNOWN_IN_PLAN}")))
                }
            }
        }
    } else if let Some(resources) = top.object("deployment").get("resources") {
        for inputs in in_pulumi(resources)? {
            definitions.push(reader().of_definition(inputs, name)?);
        }
    } else if let Some(resources) = top.get("Resources") {
        let resources = in_cloudformation(resources, &template)?;
        for (id, properties) in resources.definitions {
            let found = if id.starts_with(LOOP) {
                reader().unchecked(&id)
            } else {
                reader().of_definition(properties, &id)?
            };
            definitions.push(Found { service: resources.services.get(&id).cloned(), ..found });
        }
    } else {
        let inner = top.get("taskDefinition").or(top.get("Properties"));
        let is_one = inner.or(top.get("containerDefinitions")).is_some();
        let found = reader().of_definition(inner.unwrap_or(root), name);
        definitions.push(found.map_err(|it| if is_one { it } else { it.about_something_else() })?);
    }
    // If the template passed the size limit, some conditions or names only seemed unknown. Report
    // the real cause.
    template.check_total(root)?;
    Ok(Content { definitions, hidden, parameters })
}

/// The resources of a template that its conditions do not rule out.
#[derive(Default)]
struct Resources<'a> {
    /// Each with its logical id.
    definitions: Vec<(String, Node<'a>)>,
    /// The names of the ECS services, by the logical id of their definition.
    services: BTreeMap<String, String>,
}

fn in_cloudformation<'a>(
    node: Node<'a>,
    template: &Template<'a>,
) -> Result<Resources<'a>, Unreadable> {
    let resources = node.object("Resources")?;
    let mut found = Resources::default();
    // The Serverless Framework has a template under its own `resources`.
    if let Some(inner) =
        resources.get("Resources").filter(|_| resources.object("Resources").get("Type").is_none())
    {
        return in_cloudformation(inner, template);
    }
    let mut has_any = false;
    for (id, resource) in resources.0 {
        let fields = resource.object(&id).unwrap_or_default();
        let [kind, condition] = ["Type", "Condition"].map(|it| fields.text(it).ok().flatten());
        let is_loop = id.starts_with(LOOP) && resource.mentions(IN_CLOUDFORMATION);
        let is_definition = is_loop || kind.as_deref() == Some(IN_CLOUDFORMATION);
        has_any |= is_definition;
        if condition.is_some_and(|it| template.holds(&it) == Some(false)) {
            continue;
        } else if is_definition {
            found.definitions.push((id, fields.get("Properties").unwrap_or(resource)));
        } else if kind.as_deref() == Some("AWS::ECS::Service") {
            found.services.extend(service_in(&fields.object("Properties"), template));
        }
    }
    let none =
        || node.error(format!("Resources has no {IN_CLOUDFORMATION}")).about_something_else();
    has_any.then_some(found).ok_or_else(none)
}

/// The logical id of a service's definition, and the service's name.
fn service_in<'a>(properties: &Object<'a>, template: &Template<'a>) -> Option<(String, String)> {
    let definition = properties.object("TaskDefinition").text("Ref").ok()??;
    let name = template.known(properties.get("ServiceName")?)?;
    is_ecs_name(&name).then_some((definition, name))
}

/// In the output of `pulumi stack export`.
fn in_pulumi(resources: Node) -> Result<Vec<Node>, Unreadable> {
    let mut found = Vec::new();
    for resource in resources.list("resources")? {
        let fields = resource.object("a resource")?;
        if fields.text("type")?.as_deref() == Some(IN_PULUMI) {
            found.extend(fields.get("inputs"));
        }
    }
    Ok(found)
}

/// In a plan or a state as `show -json` prints it, or in a state as it is stored.
fn in_terraform<'a>(
    file: Node<'a>,
    top: &Object<'a>,
) -> Result<Vec<(String, Node<'a>)>, Unreadable> {
    let mut found = Vec::new();
    let values = top.get("plannedValues").or(top.get("values"));
    let root =
        values.map(|it| it.object("values")).transpose()?.and_then(|it| it.get("rootModule"));
    let root = root.unwrap_or(file);
    in_module(root, root.read("the root module", "a module of Terraform's")?, &mut found)?;
    Ok(found)
}

/// A module with all below it. It is read in one pass, however deep it is.
#[derive(Deserialize)]
struct Module<'a> {
    address: Option<String>,
    #[serde(borrow)]
    resources: Option<Vec<&'a RawValue>>,
    child_modules: Option<Vec<Self>>,
}

/// `root` is a node that holds `module`.
fn in_module<'a>(
    root: Node<'a>,
    module: Module<'a>,
    found: &mut Vec<(String, Node<'a>)>,
) -> Result<(), Unreadable> {
    for resource in module.resources.into_iter().flatten() {
        let resource = root.child(resource).object("resources")?;
        let [kind, mode, name] = ["type", "mode", "name"].map(|it| resource.text(it));
        if kind?.as_deref() != Some(IN_TERRAFORM) || mode?.as_deref() == Some("data") {
            continue;
        }
        let name = name?.unwrap_or_default();
        let instances = resource.get("instances").map(|it| it.list("instances")).transpose()?;
        for instance in instances.into_iter().flatten() {
            let attributes = instance.object("instances")?.get("attributes");
            found.extend(attributes.map(|it| (name.clone(), it)));
        }
        found.extend(resource.get("values").map(|it| (name, it)));
    }
    // OpenTofu prints them in no fixed order.
    let mut children = module.child_modules.unwrap_or_default();
    children.sort_by(|a, b| a.address.cmp(&b.address));
    children.into_iter().try_for_each(|child| in_module(root, child, found))
}
