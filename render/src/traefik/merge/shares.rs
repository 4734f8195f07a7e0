//! Gives each revision its share of its service's traffic, and leaves out those that have none.

use jiff::Timestamp;
use model::{Home, Traffic, Warning, WarningReason};

use super::exposed::Readiness;
use super::revision::Revision;
use crate::filter::Selection;
use crate::notices::Notices;
use crate::shares::Shares;
use crate::traefik::options::Audience;

/// `revisions` has those of one owner side by side.
pub(crate) fn apply(
    revisions: &mut Vec<Revision>,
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
        match (audience, selection.shares.get(owner)) {
            (Audience::Production, Some(shares)) => {
                prefer_the_restored(of_owner, shares.traffic);
                let warnings =
                    follow_ecs(of_owner, shares).into_iter().chain(doubt(shares.traffic));
                if let Some(notices) = &mut notices {
                    notices.warnings.extend(warnings.map(|it| Warning {
                        cluster: Some(home.name_of(&owner.cluster).to_owned()),
                        ..it.of_owner(&owner.cluster, &owner.group)
                    }));
                }
            }
            (Audience::Test, _) => give_all_to_the_newest(of_owner),
            (Audience::All, Some(shares)) => prefer_the_restored(of_owner, shares.traffic),
            (Audience::Production | Audience::All, None) => {}
        }
    }
    revisions.retain(|revision| revision.share != Some(0));
}

/// Whether a container of the newest deployment has the label `traefik.traffic=all`.
fn wants_all_traffic(revisions: &[Revision]) -> bool {
    let newest = revisions.iter().map(|it| it.newest).max();
    revisions.iter().any(|it| Some(it.newest) == newest && it.definition.wants_all_traffic)
}

fn is_serving(revision: &Revision) -> bool {
    revision.readiness == Readiness::Ready && !revision.is_held_back()
}

/// ECS's own rollback makes an old deployment PRIMARY again, so its labels count as the newest.
fn prefer_the_restored(revisions: &mut [Revision], traffic: &Traffic) {
    let Some(restored) = traffic.restored.as_deref() else { return };
    for revision in revisions.iter_mut().filter(|it| it.replicas.deployment() == Some(restored)) {
        revision.newest = Timestamp::MAX;
    }
}

/// If no deployment with a share can serve, the others stand in. But a new one to which ECS gives
/// nothing, with no doubt, is not meant to see production's requests: the routers then answer 503.
fn follow_ecs(revisions: &mut [Revision], shares: &Shares) -> Option<Warning> {
    let share = |it: &Revision| shares.traffic.share_of(it.replicas.deployment());
    let (without, with): (Vec<_>, Vec<_>) = revisions.iter().partition(|it| share(it) == Some(0));
    let can_serve =
        if with.is_empty() { shares.has_ready_task } else { with.iter().any(|it| is_serving(it)) };
    if !can_serve && shares.traffic.doubt.is_none() && can_stand_in(revisions, shares.traffic) {
        let has_other_routers = !with.is_empty();
        for revision in revisions.iter_mut() {
            revision.readiness = revision.readiness.min(Readiness::Live);
            revision.share = share(revision).filter(|_| has_other_routers);
        }
        let message = "No revision with a share of its traffic has a ready task with valid labels, and \
                       ECS gives the new one none, so its routers answer 503: see the deployment in ECS.";
        return Some(Warning::new(WarningReason::NoReadyShare, message));
    }
    if !can_serve && without.iter().any(|it| is_serving(it)) {
        let message = "No revision with a share of its traffic has a ready task with valid labels, so \
                       the others get the requests: see the deployment in ECS.";
        prefer_the_waiting(revisions, shares.traffic);
        return Some(Warning::new(WarningReason::NoReadyShare, message));
    }
    // With nothing else to serve, routers without a share must stay, to fail closed.
    if can_serve || !with.is_empty() {
        revisions.iter_mut().for_each(|it| it.share = share(it));
    }
    None
}

/// Whether the deployment that was waiting for its share has a server.
fn can_stand_in(revisions: &[Revision], traffic: &Traffic) -> bool {
    revisions.iter().any(|it| is_waiting(it, traffic) && is_serving(it))
}

fn is_waiting(revision: &Revision, traffic: &Traffic) -> bool {
    traffic.waiting.is_some() && revision.replicas.deployment() == traffic.waiting.as_deref()
}

/// If the deployment that was waiting for its share can stand in, it does so alone: an earlier one
/// has lost, and a later one has yet to be given any.
fn prefer_the_waiting(revisions: &mut [Revision], traffic: &Traffic) {
    if can_stand_in(revisions, traffic) {
        for other in revisions.iter_mut().filter(|it| !is_waiting(it, traffic)) {
            other.share = traffic.share_of(other.replicas.deployment()).filter(|it| *it == 0);
        }
    }
}

fn doubt(traffic: &Traffic) -> Option<Warning> {
    let message =
        format!("The shares of its traffic may not be ECS's, because {}.", traffic.doubt.as_ref()?);
    Some(Warning::new(WarningReason::UncertainShares, message))
}

fn give_all_to_the_newest(revisions: &mut [Revision]) {
    let newest = revisions.iter().filter(|it| is_serving(it)).max_by_key(|it| it.newest);
    let Some(newest) = newest.and_then(|it| it.replicas.deployment()) else { return };
    for revision in revisions {
        let is_newest = revision.replicas.deployment() == Some(newest);
        revision.share = Some(if is_newest { Traffic::WHOLE } else { 0 });
    }
}
