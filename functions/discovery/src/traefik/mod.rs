//! `traefik.*` labels as a document for Traefik's HTTP provider. No I/O happens here.
//!
//! One unknown field makes Traefik reject the whole document and serve stale routes in silence, so
//! nothing reaches the document that `schema.txt` does not list. The steps:
//!
//! 1. `revision` takes each container of each revision, and `exposure` picks those for Traefik.
//! 2. `tree` and `decode` read the labels; `definition` and `server` add Traefik's defaults.
//! 3. `claim`, `scope` and `claims` decide which revision and which owner gets each name.
//! 4. `assemble` builds the `document`, in which a router that cannot serve fails closed.
//! 5. `report` says what that cost whom, when somebody asks.

mod assemble;
mod claim;
mod claims;
mod constraints;
mod decode;
mod definition;
mod document;
mod exposure;
mod expression;
mod go_regex;
mod hold_back;
mod matchers;
mod middleware;
mod object;
mod options;
mod report;
mod revision;
mod rule;
mod scalar;
mod schema;
mod scope;
mod server;
mod template;
#[cfg(test)]
mod tests;
mod tree;
mod typo;
mod version;

use shared::record::{Container, TaskRecord};
use shared::{Contents, Rendered};

use self::claims::{Claims, Trust};
pub use self::document::{Configuration, Route};
pub use self::exposure::Exposure;
pub use self::object::Protocol;
pub use self::options::{OptionError, Options};
use self::report::Reporter;
use self::revision::{Revision, Standing};
use crate::Filter;
use crate::filter::Selection;
use crate::notices::Notices;

/// The configuration for the containers that pass `filter`, and what had to be left out of it.
pub fn render(
    records: &[&TaskRecord],
    filter: &Filter,
    options: &Options,
) -> Rendered<Configuration> {
    let mut notices = Notices::default();
    let document = build(&filter.apply(records.iter().copied()), options, None, Some(&mut notices));
    Rendered { document, problems: notices.problems.expand() }
}

/// The same for a stack's records, with the warnings.
pub fn review(contents: &Contents, filter: &Filter, options: &Options) -> (Configuration, Notices) {
    let (selection, mut notices) = (filter.apply(contents.tasks()), Notices::default());
    (build(&selection, options, contents.home.as_deref(), Some(&mut notices)), notices)
}

/// `home` is how ARNs start in the stack's own account and Region.
pub(crate) fn build(
    selection: &Selection,
    options: &Options,
    home: Option<&str>,
    mut notices: Option<&mut Notices>,
) -> Configuration {
    let revisions = revision::collect(&selection.revisions, options, notices.as_deref_mut());
    let (named_clusters, suppliers) = (&selection.named_clusters, &options.suppliers);
    let claims = Claims::settle(&revisions, Trust { named_clusters, suppliers, home });
    let assembly = assemble::assemble(&claims);
    if let Some(notices) = notices {
        Reporter { claims: &claims, notices }.report(&revisions, &assembly, options.version);
    }
    assembly.configuration
}

/// Whether one container gets traffic, as far as its own labels and state decide.
pub fn exposure(record: &TaskRecord, container: &Container, options: &Options) -> Exposure {
    let alone = TaskRecord { containers: vec![container.clone()], ..record.clone() };
    let selection = Filter::default().apply([&alone]);
    let revision = match Revision::of(&selection.revisions[0], 0, options, None) {
        Ok(revision) => revision,
        Err(refusal) => return refusal,
    };
    let objects = &revision.definition.objects;
    let mut services = revision.definition.servers.iter().map(|(at, _)| &objects[*at]);
    if revision.definition.is_held_back || services.all(|service| service.is_held_back) {
        Exposure::HeldBack
    } else if revision.standing == Standing::Ready {
        Exposure::Routed
    } else {
        Exposure::NotReady
    }
}
