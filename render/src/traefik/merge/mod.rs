//! Merges the objects of all containers into one document, and decides which revision and which
//! owner gets each name.
//!
//! Terms used in this module and its children:
//!
//! - An *owner* is an ECS service, or a task group of standalone tasks, in one cluster.
//! - An *object* is a Traefik router, service, middleware or TLS store.
//! - A *party* is an owner. If two of an owner's containers disagree, each is a party.
//! - A *claim* is one party's use of one name. It has a *candidate* for each revision that defines
//!   the object. Claims of different parties to one name are *rivals*, and the *senior* one has the
//!   best right to it.
//! - A *group* is a set of equal claims, which become one object in the document.
//! - A *contest* is the list of rivals that a reference can see. Its *holder* is the claim that
//!   gets the name. A name is *contested* if the rivals differ and none can safely be chosen.
//! - A *guard* is a middleware that controls access, such as `basicAuth` or `ipAllowList`.
//! - A *supplier* is an ECS service that the URL names with `supplier=`. Other owners may use its
//!   middlewares and services.
//! - An object is *held back* if a problem with its labels keeps it from being served.
//! - A router is *open* if it forwards requests. It is *closed*, or *fails closed*, if it keeps its
//!   rule but answers 503, so that a broader router does not get its requests.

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
mod oversized;
mod pairs;
mod report;
mod revision;
mod route;
mod routers;
mod safeguards;
mod standalone;
mod trust;
mod weighted;
mod weights;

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
pub(crate) use revision::RevisionContainer;

/// What a caller needs besides the document.
pub enum Detail<'a> {
    /// Nothing.
    None,
    /// The routes, and also the problems and warnings if `Notices` are given.
    Routes(Option<&'a mut Notices>),
}

impl Detail<'_> {
    pub(crate) fn notices(&mut self) -> Option<&mut Notices> {
        match self {
            Self::None => None,
            Self::Routes(notices) => notices.as_deref_mut(),
        }
    }
}

/// Builds the document. `exposed` has one slice of containers for each revision in `selection`.
pub(crate) fn merge<'a>(
    selection: &'a Selection,
    exposed: impl Iterator<Item = &'a [Exposed]>,
    options: &Options,
    home: &Home,
    mut detail: Detail,
) -> Configuration {
    let mut revisions = Vec::new();
    for (replicas, containers) in selection.revisions.iter().zip(exposed) {
        revisions.extend(containers.iter().map(|it| RevisionContainer::new(replicas, it)));
    }
    standalone::leave_out_jobs(&mut revisions, detail.notices());
    weights::apply(&mut revisions, selection, options.audience, home, detail.notices());
    oversized::cut(&mut revisions, options.limit, detail.notices());
    let named_clusters = &selection.named_clusters;
    let suppliers = &options.suppliers;
    let is_absent =
        |it: &&ServiceName| !revisions.iter().any(|revision| it.is(revision.owner, home));
    let absent_suppliers = &Vec::from_iter(suppliers.iter().filter(is_absent));
    let trust = Trust { named_clusters, suppliers, absent_suppliers, home };
    let claims = Claims::settle(&revisions, trust);
    // During a traffic shift, revisions borrow from each other, so the claims are settled again.
    let paired = pairs::of(&revisions, &claims);
    let paired = (!paired.is_empty()).then(|| pairs::apply(&revisions, &paired));
    let claims = paired.as_ref().map_or(claims, |revisions| Claims::settle(revisions, trust));
    let routers = routers::choose(&claims);
    let mut configuration = assemble::assemble(&claims, &routers.served, options);
    if let Some(notices) = detail.notices() {
        Reporter::new(&claims, notices).report(&routers);
        host_warnings::report(&claims, &routers.served, &revisions, &options.hosts, notices);
    }
    if let Detail::Routes(_) = detail {
        configuration.routes = route::list(&claims, &routers.served, &configuration);
    }
    configuration
}
