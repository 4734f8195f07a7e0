//! The entry points and file objects that the user says Traefik has. We cannot see them ourselves,
//! and Traefik drops a router that names one that it lacks.

use annotator::ecs::Definition;
use model::{Problem, Reason};

/// The last segments of the keys whose values name another provider's objects.
const NAMING: [&str; 4] = ["middlewares", "service", "serverstransport", "options"];

#[derive(clap::Args)]
#[command(next_help_heading = "What Traefik has (repeat a flag, or use commas, for several)")]
pub struct Inventory {
    /// An entry point that Traefik has. If any are given, a router that names another is a problem
    #[arg(long = "entry-point", value_name = "NAME", value_delimiter = ',')]
    entry_points: Vec<String>,
    /// An object in Traefik's file provider. If any are given, a label that names another @file
    /// object is a problem
    #[arg(long = "file-object", value_name = "NAME", value_delimiter = ',')]
    file_objects: Vec<String>,
}

impl Inventory {
    /// One problem for each name in the definition's labels that Traefik lacks.
    pub fn problems(&self, definition: &Definition) -> Vec<Problem> {
        let mut problems = Vec::new();
        for container in &definition.containers {
            for (key, value) in &container.labels {
                let lacking = value.split(',').filter_map(|name| self.lacks(key, name.trim()));
                problems.extend(lacking.map(|rest| Problem {
                    container: Some(container.name.clone()),
                    ..Problem::about(key, Reason::MissingReference, rest)
                }));
            }
        }
        problems
    }

    /// The rest of a sentence about the label `key`, if that names something that Traefik lacks.
    fn lacks(&self, key: &str, name: &str) -> Option<String> {
        let key = key.to_ascii_lowercase();
        let field = key.strip_prefix("traefik.")?.rsplit('.').next()?;
        let (noun, name, flag, listed) = match field {
            "entrypoints" => ("entry point", name, "--entry-point", &self.entry_points),
            _ if NAMING.contains(&field) => {
                ("file object", name.strip_suffix("@file")?, "--file-object", &self.file_objects)
            }
            _ => return None,
        };
        // A stand-in for an unknown value has its own warning.
        let is_known = !name.is_empty() && name != "unknown" && !name.contains('{');
        let has_it = listed.iter().any(|it| it.trim().trim_end_matches("@file") == name);
        (is_known && !listed.is_empty() && !has_it).then(|| {
            format!("names the {noun} {name:?}, which {flag} does not list: use one of {listed:?}")
        })
    }
}
