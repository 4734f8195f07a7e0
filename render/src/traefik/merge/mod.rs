//! All containers' objects as one document: which revision and which owner gets each name.

mod assemble;
mod claim;
mod document;
mod exposed;
mod groups;
mod report;
mod revision;
mod route;
mod scope;
mod shares;
mod weighted;

use model::Home;

use self::groups::{Claims, Trust};
use self::report::Reporter;
use super::options::Options;
use crate::filter::Selection;
use crate::notices::Notices;

pub use document::{Configuration, Route};
pub(crate) use exposed::{Exposed, Readiness};
pub(crate) use revision::Revision;

/// What a caller needs besides the document.
pub(crate) enum Detail<'a> {
    None,
    /// Its routes, and if asked what they cost whom.
    Routes(Option<&'a mut Notices>),
}

/// `exposed` has the containers of each of the selection's revisions.
pub(crate) fn merge<'a>(
    selection: &'a Selection,
    exposed: impl Iterator<Item = &'a [Exposed]>,
    options: &Options,
    home: &Home,
    detail: Detail,
) -> Configuration {
    let (lists_routes, mut notices) = match detail {
        Detail::None => (false, None),
        Detail::Routes(notices) => (true, notices),
    };
    let mut revisions = Vec::new();
    for (replicas, containers) in selection.revisions.iter().zip(exposed) {
        revisions.extend(containers.iter().map(|it| Revision::new(replicas, it)));
    }
    shares::apply(&mut revisions, selection, options.audience, home, notices.as_deref_mut());
    let (named_clusters, suppliers) = (&selection.named_clusters, &options.suppliers);
    let claims = Claims::settle(&revisions, Trust { named_clusters, suppliers, home });
    let mut assembly = assemble::assemble(&claims);
    if let Some(notices) = notices {
        Reporter { claims: &claims, notices }.report(&revisions, &assembly, options.version);
    }
    if lists_routes {
        let routes = assembly.routers.iter().map(|router| Route::of(&claims, router));
        assembly.configuration.routes = routes.collect();
    }
    assembly.configuration
}
