//! `traefik.*` labels as a document for Traefik's HTTP provider. No I/O happens here.
//!
//! One unknown field makes Traefik reject the whole document and serve stale routes in silence, so
//! nothing reaches the document that `schema.txt` does not list. The steps:
//!
//! 1. `labels` reads each container of each revision, with the grammars in `syntax`, and adds
//!    Traefik's defaults.
//! 2. `merge` decides who gets each name, and builds the document, in which a router that cannot
//!    serve fails closed. When somebody asks, it says what that cost whom.

mod hosts;
mod labels;
mod merge;
mod options;
mod renderer;
mod request;
mod service_name;
mod syntax;
#[cfg(test)]
mod tests;

use model::{Container, Home, Records, TaskRecord};

use self::merge::{Detail, Exposed, Readiness, Revision, merge};
use crate::filter::{Filter, Selection};
use crate::notices::Notices;

pub use self::labels::Exposure;
pub(crate) use self::labels::may_hold_a_secret;
pub use self::merge::{Configuration, Route};
pub use self::options::{OptionError, Options};
pub use self::renderer::Renderer;
pub use self::request::{Chance, Request};
pub(crate) use self::syntax::expression;
pub use self::syntax::{Protocol, Version, normalize};

/// The configuration for `selection`.
pub fn build(
    selection: &Selection,
    options: &Options,
    home: &Home,
    mut notices: Option<&mut Notices>,
) -> Configuration {
    let expose = |replicas| Exposed::all(replicas, options, home, notices.as_deref_mut());
    let exposed = Vec::from_iter(selection.revisions.iter().map(expose));
    merge(selection, exposed.iter().map(Vec::as_slice), options, home, Detail::Routes(notices))
}

/// Whether one container gets traffic, as far as its own labels and state decide.
pub fn exposure(record: &TaskRecord, container: &Container, options: &Options) -> Exposure {
    let alone = TaskRecord { containers: vec![container.clone()], ..record.clone() };
    let records = Records::from_iter([alone]);
    let selection = Filter::default().apply(&records);
    let home = Home::new(record.cluster.arn_prefix());
    let exposed = match Exposed::of(&selection.revisions[0], 0, options, &home, None) {
        Ok(exposed) => exposed,
        Err(refusal) => return refusal,
    };
    let revision = Revision::new(&selection.revisions[0], &exposed);
    if revision.is_held_back() {
        Exposure::HeldBack
    } else if revision.readiness == Readiness::Ready {
        Exposure::Routed
    } else {
        Exposure::NotReady
    }
}
