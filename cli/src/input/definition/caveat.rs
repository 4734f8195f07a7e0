//! Caveats: warnings about the parts of a definition that cannot be checked from its file alone.

use std::sync::LazyLock;

use annotator::ecs::{ContainerDefinition, Definition};
use model::{AllowList, Warning, WarningReason};
use regex::Regex;

/// A warning about a value that is known only at deploy time, a placeholder that was not filled in,
/// or a label key that ECS may refuse.
#[derive(Clone)]
pub struct Caveat {
    pub warning: Warning,
    /// Whether the label is checked with a made-up value instead of the user's.
    pub is_stand_in: bool,
}

impl Caveat {
    /// `what` is a function, or a whole part of the definition, that cannot be read.
    pub fn unchecked(what: &str) -> Self {
        let message = format!(
            "{what} is not checked, because only a deploy knows it: check the output of `aws ecs \
             describe-task-definition` afterwards."
        );
        Self { warning: Warning::new(WarningReason::UnknownValue, message), is_stand_in: false }
    }

    /// `field` depends on `names`, and has a stand-in.
    pub fn unknown(field: &str, names: &[String]) -> Self {
        let message = format!(
            "{field} is checked with a stand-in, because only a deploy knows {}: for a parameter, \
             pass --parameter NAME=VALUE.",
            names.join(" and ")
        );
        Self { warning: Warning::new(WarningReason::UnknownValue, message), is_stand_in: true }
    }

    /// One caveat for each `${...}` in `text`, except references to a regex's groups.
    pub fn placeholders(field: &str, text: &str, container: &ContainerDefinition) -> Vec<Self> {
        static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\$\{([^{}]+)\}").expect("the pattern is compiled in and tested")
        });
        let is_group = |name: &str| {
            name.bytes().all(|it| it.is_ascii_digit())
                || container.labels.values().any(|it| it.contains(&format!("<{name}>")))
        };
        let names = PLACEHOLDER.captures_iter(text).filter(|it| !is_group(&it[1]));
        let caveats = names.map(|it| {
            let function = if field.contains(&it[0]) { "Fn::ForEach" } else { "!Sub" };
            let message = format!(
                "{field} holds {}, which ECS does not fill in: render the template first, or in \
                 CloudFormation use {function}.",
                &it[0]
            );
            Self { warning: Warning::new(WarningReason::UnknownValue, message), is_stand_in: false }
        });
        caveats.chain(Self::in_braces(field, text)).collect()
    }

    /// For the `{{ ... }}` of ecspresso, Jinja and similar tools. The message does not quote it,
    /// because it may have a secret as its default.
    fn in_braces(field: &str, text: &str) -> Option<Self> {
        text.split_once("{{").filter(|(_, rest)| rest.contains("}}"))?;
        let message = format!(
            "{field} holds a placeholder in double braces, and is checked with a stand-in: render \
             the template first, as with `ecspresso render taskdef`."
        );
        Some(Self {
            warning: Warning::new(WarningReason::UnknownValue, message),
            is_stand_in: true,
        })
    }

    /// For a label whose key has an index in brackets.
    pub fn bracket(key: &str) -> Option<Self> {
        let fix = if key.to_lowercase().contains(".plugin.") {
            "move the middleware to Traefik's file provider".to_owned()
        } else {
            format!("write {}", key.replace('[', ".").replace(']', ""))
        };
        let rest = format!("has a bracket, which ECS has refused in keys: {fix}");
        let warning = Warning::about(key, WarningReason::BracketInKey, rest);
        key.contains('[').then_some(Self { warning, is_stand_in: false })
    }

    pub fn of_container(mut self, name: &str) -> Self {
        self.warning.container = Some(name.to_owned());
        self
    }

    pub fn at_label(self, key: &str) -> Self {
        Self { warning: self.warning.at_label(key), ..self }
    }

    /// Whether it is about something that would be copied to Cloud Map.
    pub fn matters(&self, definition: &Definition, allow_list: &AllowList) -> bool {
        let Warning { container, label, .. } = &self.warning;
        let container =
            definition.containers.iter().find(|it| Some(&it.name) == container.as_ref());
        match (label, container) {
            (Some(key), _) => allow_list.allows_label(key),
            (None, Some(container)) => {
                container.labels.keys().any(|it| allow_list.allows_label(it))
            }
            (None, None) => true,
        }
    }
}
