//! Recognises files that another tool must render first, and names the command that does so.

use std::path::Path;

use documents::{Node, Unreadable};

/// Why a file with such a name cannot be checked.
pub fn by_name(path: &Path) -> Option<Unreadable> {
    let extension = path.extension()?.to_str()?.to_ascii_lowercase();
    Some(match extension.as_str() {
        "jsonnet" | "libsonnet" => {
            refuse("jsonnet", "`ecspresso render taskdef` or `jsonnet FILE`")
        }
        "tf" | "tftpl" | "tpl" => refuse("a source of Terraform's", "`terraform show -json PLAN`"),
        "j2" => refuse("a Jinja template", "`jinja2 FILE DATA`"),
        _ => return None,
    })
}

/// Why a file with this content cannot be checked.
pub fn by_content(root: Node) -> Option<Unreadable> {
    let top = root.object("").ok()?;
    let has_image = |it: &Node| {
        it.object("").is_ok_and(|fields| fields.get("image").or(fields.get("build")).is_some())
    };
    if ["name", "type", "image"].iter().all(|it| top.get(it).is_some()) {
        Some(refuse("a Copilot manifest", "`copilot svc package`"))
    } else {
        let is_compose = top.object("services").0.values().any(has_image);
        let commands = "`ecs-compose-x render` or `aws ecs describe-task-definition`";
        is_compose.then(|| refuse("a compose file", commands))
    }
}

fn refuse(form: &str, command: &str) -> Unreadable {
    Unreadable::new(format!("it is {form}, which we do not render: give the output of {command}"))
}
