//! Turns `traefik.*` labels into a document for Traefik's HTTP provider. No I/O happens here.
//!
//! One unknown field makes Traefik reject the whole document and silently keep its old routes, so
//! the document has only fields that `schema.txt` lists. There are two steps:
//!
//! 1. `labels` reads each container of each revision, with the grammars in `syntax`, and adds
//!    Traefik's defaults.
//! 2. `merge` decides who gets each name, and builds the document. A router that cannot work
//!    answers 503. On request, `merge` also reports the problems and warnings of each owner.

mod hosts;
mod label_cache;
mod labels;
mod merge;
mod options;
mod request;
mod service_name;
mod syntax;
#[cfg(test)]
mod tests;

use model::{Container, Home, Records, TaskRecord};

use self::merge::{Exposed, Readiness, RevisionContainer};
use crate::filter::{Filter, Selection};
use crate::notices::Notices;

pub use self::label_cache::LabelCache;
pub use self::labels::Exposure;
pub(crate) use self::labels::may_hold_a_secret;
pub use self::merge::{Configuration, Detail, Route};
pub use self::options::{OptionError, Options};
pub use self::request::{Chance, Request};
pub(crate) use self::syntax::expression;
pub use self::syntax::{Protocol, Version, normalize};

/// The configuration for `selection`, with its routes, and with no cache.
pub fn build(
    selection: &Selection,
    options: &Options,
    home: &Home,
    notices: Option<&mut Notices>,
) -> Configuration {
    LabelCache::default().build(selection, options, home, Detail::Routes(notices))
}

/// Whether one container gets traffic, as far as its own labels and state decide.
pub fn exposure(record: &TaskRecord, container: &Container, options: &Options) -> Exposure {
    let alone = TaskRecord { containers: vec![container.clone()], ..record.clone() };
    let records = Records::from_iter([alone]);
    let selection = Filter::default().apply(&records);
    let home = Home::new(record.cluster.arn_prefix());
    let exposed = match Exposed::of(&selection.revisions[0], 0, options, &home, None) {
        Ok(exposed) => exposed,
        Err(exposure) => return exposure,
    };
    let revision = RevisionContainer::new(&selection.revisions[0], &exposed);
    if revision.is_held_back() {
        Exposure::HeldBack
    } else if revision.readiness == Readiness::Ready {
        Exposure::Routed
    } else {
        Exposure::NotReady
    }
}
