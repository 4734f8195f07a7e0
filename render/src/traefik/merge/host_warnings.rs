//! Warnings about hosts: a `host` or `catchAll` entry that has no effect, and a host that one owner
//! takes from another.

use std::cmp::Reverse;

use foldhash::HashMap;
use model::{Warning, WarningReason};

use super::groups::Claims;
use super::report::{describe, report_to_members};
use super::revision::RevisionContainer;
use super::routers::Router;
use crate::notices::Notices;
use crate::traefik::hosts::Hosts;

pub(crate) fn report(
    claims: &Claims,
    routers: &[Router],
    revisions: &[RevisionContainer],
    hosts: &Hosts,
    notices: &mut Notices,
) {
    for (entry, name) in hosts.entries() {
        let rest = if !hosts.reserves_any() {
            "has no effect while no host is reserved: add a host=, or remove it"
        } else if !revisions.iter().any(|it| name.is(it.owner, claims.trust.home)) {
            "matches no task that is enabled for Traefik and passes the filters: correct it, or \
             start that service"
        } else {
            continue;
        };
        let message = format!("The parameter {entry:?} {rest}.");
        notices.warnings.extend([Warning::new(WarningReason::UnmatchedParameter, message)]);
    }
    if !hosts.reserves_any() {
        report_taken_hosts(claims, routers, notices);
    }
}

/// Warns both owners if one's router matches every request for a host that the other's router
/// names, and has the higher priority.
fn report_taken_hosts(claims: &Claims, routers: &[Router], notices: &mut Notices) {
    let priority = |router: &Router| router.served.object.priority();
    let mut takers = HashMap::<_, Vec<&Router>>::default();
    for router in routers {
        let object = router.served.object;
        for host in &object.rule.whole_hosts {
            takers.entry((object.kind, object.has_tls(), host)).or_default().push(router);
        }
    }
    takers.values_mut().for_each(|all| all.sort_by_key(|it| Reverse(priority(it))));

    for router in routers {
        let object = router.served.object;
        let taken = object.rule.named_hosts.iter().find_map(|host| {
            let all = takers.get(&(object.kind, object.has_tls(), host))?;
            let mut higher = all.iter().take_while(|it| priority(it) > priority(router));
            let winner = higher.find(|it| it.shares_an_entry_point(router))?;
            (winner.claim.party.owner != router.claim.party.owner).then_some((host, *winner))
        });
        let Some((host, winner)) = taken else { continue };
        let sides = [(router, "loses", "to", winner), (winner, "takes", "from", router)];
        for (ours, verb, preposition, theirs) in sides {
            let rest = format!(
                "belongs to a router that {verb} all requests for the host {host:?} {preposition} \
                 {:?} on {}: agree whose it is, and reserve it with host= in Traefik's parameters",
                theirs.group.name,
                describe(theirs.claim)
            );
            let warnings = &mut notices.warnings;
            report_to_members(claims, ours.group, WarningReason::TakenHost, &rest, warnings);
        }
    }
}
