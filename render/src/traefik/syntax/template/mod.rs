//! The `defaultRule` parameter: the part of Go's templates that rules are written in.
//!
//! Functions and types are checked when the template is read, so that one which we cannot evaluate
//! is refused at once and not container by container.

mod functions;
mod parse;

use model::Labels;

use self::functions::{Function, MAX_OUTPUT, Value};
use self::parse::{Part, Term};

pub use self::functions::normalize;

#[derive(Clone, Debug)]
pub(crate) struct Template {
    parts: Vec<Part>,
    /// The labels that the template reads.
    pub keys: Vec<String>,
}

/// What a template sees of a container.
struct Model<'a> {
    name: &'a str,
    labels: &'a Labels,
}

impl Default for Template {
    /// Traefik's own: ``Host(`{{ normalize .Name }}`)``.
    fn default() -> Self {
        let name = Term::Call(Function::Normalize, vec![Term::Name]);
        let terms = [Term::Text("Host(`".to_owned()), name, Term::Text("`)".to_owned())];
        Self { parts: terms.map(Part::Print).into(), keys: Vec::new() }
    }
}

impl Template {
    /// An error finishes a sentence that starts with the parameter's name.
    pub fn parse(text: &str) -> Result<Self, String> {
        parse::parse(text).map(|(parts, keys)| Self { parts, keys })
    }

    /// An empty template is Traefik's way to ask for no default routers.
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// The rule for a container. `None` if it grows too long.
    pub fn evaluate(&self, name: &str, labels: &Labels) -> Option<String> {
        let mut rule = String::new();
        Model { name, labels }.print(&self.parts, &mut rule)?;
        Some(rule)
    }
}

impl Model<'_> {
    fn print(&self, parts: &[Part], rule: &mut String) -> Option<()> {
        parts.iter().try_for_each(|part| match part {
            Part::Print(term) => {
                rule.push_str(&self.value(term)?.to_string());
                (rule.len() <= MAX_OUTPUT).then_some(())
            }
            Part::If(condition, then, otherwise) => {
                self.print(if self.value(condition)?.is_true() { then } else { otherwise }, rule)
            }
        })
    }

    fn value(&self, term: &Term) -> Option<Value> {
        Some(match term {
            Term::Text(text) => Value::Text(text.clone()),
            Term::Name => Value::Text(self.name.to_owned()),
            Term::Label(key) => Value::Text(self.labels.get(key).cloned().unwrap_or_default()),
            Term::Call(function, arguments) => {
                let arguments = arguments.iter().map(|it| self.value(it));
                function.apply(arguments.collect::<Option<_>>()?)?
            }
        })
    }
}
