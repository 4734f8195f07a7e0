//! Gives each revision its weight, and leaves out the revisions whose weight is 0.

use jiff::Timestamp;
use model::{Home, Traffic, Warning, WarningReason};

use super::exposed::Readiness;
use super::revision::RevisionContainer;
use crate::filter::Selection;
use crate::notices::Notices;
use crate::traefik::options::Audience;
use crate::weights::Weights;

/// Each owner's revisions must be next to each other in `revisions`.
pub(crate) fn apply(
    revisions: &mut Vec<RevisionContainer>,
    selection: &Selection,
    audience: Audience,
    home: &Home,
    mut notices: Option<&mut Notices>,
) {
    for of_owner in revisions.chunk_by_mut(|a, b| a.owner == b.owner) {
        let owner = of_owner[0].owner;
        let audience = match audience {
            Audience::Production if wants_all_traffic(of_owner) => Audience::All,
            audience => audience,
        };
        match (audience, selection.weights.get(owner)) {
            (Audience::Production, Some(weights)) => {
                prefer_the_restored(of_owner, weights.traffic);
                let warnings = follow_ecs(of_owner, weights)
                    .into_iter()
                    .chain(uncertainty_warning(weights.traffic));
                if let Some(notices) = &mut notices {
                    notices.warnings.extend(warnings.map(|it| Warning {
                        cluster: Some(home.name_of(&owner.cluster).to_owned()),
                        ..it.of_owner(&owner.cluster, &owner.group)
                    }));
                }
            }
            (Audience::Test, _) => give_all_to_the_newest(of_owner),
            (Audience::All, Some(weights)) => prefer_the_restored(of_owner, weights.traffic),
            (Audience::Production | Audience::All, None) => {}
        }
    }
    revisions.retain(|revision| revision.weight != Some(0));
}

/// Whether a container of the newest deployment has the label `traefik.traffic=all`.
fn wants_all_traffic(revisions: &[RevisionContainer]) -> bool {
    let newest = revisions.iter().map(|it| it.newest).max();
    revisions.iter().any(|it| Some(it.newest) == newest && it.definition.wants_all_traffic)
}

fn is_serving(revision: &RevisionContainer) -> bool {
    revision.readiness == Readiness::Ready && !revision.is_held_back()
}

/// ECS's own rollback makes an old deployment PRIMARY again, so its labels count as the newest.
fn prefer_the_restored(revisions: &mut [RevisionContainer], traffic: &Traffic) {
    let Some(restored) = traffic.restored.as_deref() else { return };
    for revision in revisions.iter_mut().filter(|it| it.replicas.deployment() == Some(restored)) {
        revision.newest = Timestamp::MAX;
    }
}

/// Applies ECS's weights. If no deployment with a weight can serve, the others take its requests.
///
/// The exception is a new deployment that ECS is known to give 0%. It must not see production's
/// requests, so the routers answer 503 instead.
fn follow_ecs(revisions: &mut [RevisionContainer], weights: &Weights) -> Option<Warning> {
    let weight = |it: &RevisionContainer| weights.traffic.weight_of(it.replicas.deployment());
    let (unweighted, weighted): (Vec<_>, Vec<_>) =
        revisions.iter().partition(|it| weight(it) == Some(0));
    let can_serve = if weighted.is_empty() {
        weights.has_ready_task
    } else {
        weighted.iter().any(|it| is_serving(it))
    };
    if !can_serve && weights.traffic.doubt.is_none() && can_stand_in(revisions, weights.traffic) {
        let has_other_routers = !weighted.is_empty();
        for revision in revisions.iter_mut() {
            revision.readiness = revision.readiness.min(Readiness::Live);
            revision.weight = weight(revision).filter(|_| has_other_routers);
        }
        let message = "No revision that ECS gives traffic has a ready task with valid labels. ECS \
                       gives the new revision none, so the routers answer 503: see the deployment \
                       in ECS.";
        return Some(Warning::new(WarningReason::NoReadyShare, message));
    }
    if !can_serve && unweighted.iter().any(|it| is_serving(it)) {
        let message = "No revision that ECS gives traffic has a ready task with valid labels, so \
                       the others get the requests: see the deployment in ECS.";
        prefer_the_waiting(revisions, weights.traffic);
        return Some(Warning::new(WarningReason::NoReadyShare, message));
    }
    // If there is nothing else to serve, keep the revisions with weight 0, so that their routers
    // fail closed.
    if can_serve || !weighted.is_empty() {
        revisions.iter_mut().for_each(|it| it.weight = weight(it));
    }
    None
}

/// Whether the deployment that was waiting for traffic has a server.
fn can_stand_in(revisions: &[RevisionContainer], traffic: &Traffic) -> bool {
    revisions.iter().any(|it| is_waiting(it, traffic) && is_serving(it))
}

fn is_waiting(revision: &RevisionContainer, traffic: &Traffic) -> bool {
    traffic.waiting.is_some() && revision.replicas.deployment() == traffic.waiting.as_deref()
}

/// If the deployment that was waiting for traffic can serve, it is the only one to stand in. An
/// earlier deployment has already been replaced, and a later one has not been given traffic yet.
fn prefer_the_waiting(revisions: &mut [RevisionContainer], traffic: &Traffic) {
    if can_stand_in(revisions, traffic) {
        for other in revisions.iter_mut().filter(|it| !is_waiting(it, traffic)) {
            other.weight = traffic.weight_of(other.replicas.deployment()).filter(|it| *it == 0);
        }
    }
}

fn uncertainty_warning(traffic: &Traffic) -> Option<Warning> {
    let message =
        format!("Its traffic weights may differ from ECS's, because {}.", traffic.doubt.as_ref()?);
    Some(Warning::new(WarningReason::UncertainShares, message))
}

fn give_all_to_the_newest(revisions: &mut [RevisionContainer]) {
    let newest = revisions.iter().filter(|it| is_serving(it)).max_by_key(|it| it.newest);
    let Some(newest) = newest.and_then(|it| it.replicas.deployment()) else { return };
    for revision in revisions {
        let is_newest = revision.replicas.deployment() == Some(newest);
        revision.weight = Some(if is_newest { Traffic::WHOLE } else { 0 });
    }
}
