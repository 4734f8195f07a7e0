//! All containers' objects as one document: which revision and which owner gets each name.

mod assemble;
mod claim;
mod contests;
mod document;
mod equality;
mod exposed;
mod groups;
mod guards;
mod holders;
mod host_warnings;
mod pairs;
mod report;
mod revision;
mod route;
mod routers;
mod safeguards;
mod shares;
mod standalone;
mod trust;
mod weighted;

use model::Home;

use self::groups::Claims;
use self::report::Reporter;
use self::trust::Trust;
use super::options::Options;
use super::service_name::ServiceName;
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
    standalone::leave_out_jobs(&mut revisions, notices.as_deref_mut());
    shares::apply(&mut revisions, selection, options.audience, home, notices.as_deref_mut());
    let (named_clusters, suppliers) = (&selection.named_clusters, &options.suppliers);
    let is_absent =
        |it: &&ServiceName| !revisions.iter().any(|revision| it.is(revision.owner, home));
    let absent_suppliers = &Vec::from_iter(suppliers.iter().filter(is_absent));
    let trust = Trust { named_clusters, suppliers, absent_suppliers, home };
    let claims = Claims::settle(&revisions, trust);
    let paired = pairs::of(&revisions, &claims);
    let paired = (!paired.is_empty()).then(|| pairs::apply(&revisions, &paired));
    let claims = paired.as_ref().map_or(claims, |revisions| Claims::settle(revisions, trust));
    let routers = routers::choose(&claims);
    let mut configuration = assemble::assemble(&claims, &routers.served, options);
    if let Some(notices) = notices {
        Reporter { claims: &claims, notices }.report(&routers);
        host_warnings::report(&claims, &routers.served, &revisions, &options.hosts, notices);
    }
    if lists_routes {
        let routes = routers.served.iter().map(|router| Route::of(&claims, router));
        configuration.routes = routes.collect();
    }
    configuration
}
