//! Reports problems and warnings that involve several objects or owners. A conflict is reported to
//! both sides: the loser gets a problem, and the winner gets a warning.

use std::collections::HashMap;

use model::{Notice, Reason, Warning, WarningReason};

use super::claim::{Candidate, Claim};
use super::exposed::Readiness;
use super::groups::{Claims, Group};
use super::holders::Holder;
use super::revision::RevisionContainer;
use super::routers::{Router, Routers};
use crate::notices::{Grouped, Notices};
use crate::traefik::labels::{Object, Reference, Section};

const NOT_SUPPLIED: &str = "no running container with valid labels supplies: correct the name, or \
                            add its provider, as in @file";

/// Every member of a winning group is warned about each rival. There may be thousands of both, so
/// the number of warnings needs a limit.
const MAX_RIVALS_NAMED: usize = 10;

pub(crate) struct Reporter<'a> {
    claims: &'a Claims<'a>,
    notices: &'a mut Notices,
    /// How many rivals each winning group has been warned about, by the group's first claim.
    rivals_named: HashMap<usize, usize>,
}

impl<'a> Reporter<'a> {
    pub fn new(claims: &'a Claims<'a>, notices: &'a mut Notices) -> Self {
        Self { claims, notices, rivals_named: HashMap::new() }
    }

    pub fn report(&mut self, routers: &Routers<'a>) {
        let claims = self.claims;
        for claim in &claims.claims {
            claim.candidates.iter().for_each(|candidate| self.references(claim, candidate));
        }
        let others = claims.groups.iter().filter(|group| {
            group.is_usable && claims.served(group).object.kind.section != Section::Routers
        });
        for group in others.chain(routers.served.iter().map(|router| router.group)) {
            self.lost_name(group);
        }
        for (loser, winner) in &routers.duplicates {
            self.duplicate(loser, winner);
        }
        self.ties(&routers.served);
        self.absent_suppliers();
    }

    fn references(&mut self, claim: &Claim<'a>, candidate: &Candidate<'a>) {
        let claims = self.claims;
        if candidate.readiness() == Readiness::Absent {
            return;
        }
        for (reference, _) in claims.references(candidate).filter(|(_, group)| group.is_none()) {
            let Reference { kind, name, field } = reference;
            let holder =
                claims.holders.resolve(&claims.claims, claim.party, candidate.object, reference);
            let (reason, cause) = match holder {
                // The container already reports a problem for the object that it refers to.
                Holder::Claim(target) if holds_back(candidate.revision, &claims.claims[target]) => {
                    continue;
                }
                Holder::Contested(one, other) => {
                    let is_service = kind.section == Section::Services;
                    let cause = format!(
                        "{}, so only they may use that name: name the right one with supplier= in \
                         the URL, or rename the other",
                        self.disagreement(one, other)
                    );
                    (if is_service { Reason::NameConflict } else { Reason::ContestedGuard }, cause)
                }
                Holder::Guarded(service) => {
                    let cause = format!(
                        "belongs to {}, and would be reached without its guard: correct the name, \
                         or if that is meant, have its owner define a second service for you",
                        describe(&claims.claims[service])
                    );
                    (Reason::GuardedService, cause)
                }
                Holder::Nobody => (Reason::MissingReference, self.why_unseen(reference)),
                Holder::Claim(_) => (Reason::MissingReference, NOT_SUPPLIED.to_owned()),
            };
            let rest = format!("names the {kind} {name:?}, which {cause}");
            report_at(candidate, field, reason, &rest, &mut self.notices.problems);
        }
    }

    /// Explains why a reference can see no claim to its name.
    fn why_unseen(&self, reference: &'a Reference) -> String {
        let Claims { claims, holders, trust, .. } = self.claims;
        match holders.in_document((reference.kind, &reference.name)) {
            _ if trust.has_suppliers() => "neither its own service nor a running supplier in the \
                 URL defines: correct the name, or add its provider, as in @file"
                .to_owned(),
            Holder::Claim(other) | Holder::Contested(other, _) => format!(
                "only another cluster has, in {}: define it in this one, or name its owner with \
                 supplier= in the URL",
                describe(&claims[other])
            ),
            _ if trust.home.has_sources() => "no running container with valid labels supplies in \
                 its account and Region: correct the name, or name its supplier with supplier= in \
                 the URL"
                .to_owned(),
            _ => NOT_SUPPLIED.to_owned(),
        }
    }

    fn disagreement(&self, one: usize, other: usize) -> String {
        let [one, other] = [one, other].map(|it| describe(&self.claims.claims[it]));
        format!("is not the same on {one} and on {other}")
    }

    fn lost_name(&mut self, group: &Group) {
        let claims = self.claims;
        let Object { kind, name, .. } = claims.served(group).object;
        let rest = match group.rival {
            None | Some(Holder::Nobody | Holder::Guarded(_)) => return,
            Some(Holder::Contested(one, other)) => format!(
                "defines the {kind} {name:?}, which is a guard and {}, so nobody has that name and \
                 other owners' routers fail closed on it: rename one, or name the right owner with \
                 supplier= in the URL",
                self.disagreement(one, other)
            ),
            Some(Holder::Claim(keeper)) => {
                let keepers = &claims.groups[claims.group_of[keeper]];
                self.warn_winner(keepers, group, &format!("keeps the {kind} {name:?}"));
                let outcome = match kind.section {
                    Section::Stores => "left out: set it in one place".to_owned(),
                    _ => format!(
                        "served as {:?}: rename it, or to merge them make them and their routers \
                         equal and, across clusters, name both clusters in the URL",
                        group.name
                    ),
                };
                let keeper = describe(&claims.claims[keepers.served]);
                format!("defines the {kind} {name:?}, which {keeper} has, so it is {outcome}")
            }
        };
        report_to_members(claims, group, Reason::NameConflict, &rest, &mut self.notices.problems);
    }

    fn duplicate(&mut self, loser: &Group, winner: &Group) {
        let claims = self.claims;
        let Object { kind, name, .. } = claims.served(loser).object;
        let rest = format!(
            "defines the {kind} {name:?} with the rule, priority and entry points of {:?} on {}, so \
             it is left out: change the rule, or to share the traffic make both routers and services \
             equal and, across clusters, name both clusters in the URL",
            winner.name,
            describe(&claims.claims[winner.served])
        );
        report_to_members(
            claims,
            loser,
            Reason::DuplicateRouter,
            &rest,
            &mut self.notices.problems,
        );
        self.warn_winner(winner, loser, &format!("takes all the traffic of the {kind} {name:?}"));
    }

    fn warn_winner(&mut self, winner: &Group, loser: &Group, outcome: &str) {
        let (claims, loser) = (self.claims, &self.claims.claims[loser.served]);
        let named = self.rivals_named.entry(winner.members[0]).or_default();
        if loser.best().readiness() > Readiness::Absent && *named < MAX_RIVALS_NAMED {
            *named += 1;
            let rest =
                format!("{outcome}, which {} defines too: agree whose it is", describe(loser));
            let warnings = &mut self.notices.warnings;
            report_to_members(claims, winner, WarningReason::ContestedName, &rest, warnings);
        }
    }

    /// Warns each open router about one router of another owner that it ties with.
    fn ties(&mut self, routers: &[Router]) {
        let mut contests = HashMap::<_, Vec<&Router>>::new();
        for router in routers.iter().filter(|it| it.is_open) {
            contests.entry(router.tie_key()).or_default().push(router);
        }
        for (router, rivals) in
            contests.values().flat_map(|all| all.iter().map(move |it| (it, all)))
        {
            let is_rival = |other: &&&Router| {
                other.served.revision.owner != router.served.revision.owner
                    && router.shares_an_entry_point(other)
            };
            let Some(rival) = rivals.iter().find(is_rival) else { continue };
            let rest = format!(
                "belongs to a router that ties with {:?} on {}, so one of them gets all the \
                 requests: change its rule, priority or entry points",
                rival.group.name,
                describe(&self.claims.claims[rival.group.served])
            );
            let warnings = &mut self.notices.warnings;
            report_to_members(
                self.claims,
                router.group,
                WarningReason::TiedRouters,
                &rest,
                warnings,
            );
        }
    }

    fn absent_suppliers(&mut self) {
        let absent = self.claims.trust.absent_suppliers.iter();
        self.notices.warnings.extend(absent.map(|supplier| {
            let message = format!(
                "The parameter \"supplier={supplier}\" matches no task that is enabled for Traefik \
                 and passes the filters: correct it, or start that service."
            );
            Warning::new(WarningReason::UnmatchedParameter, message)
        }));
    }
}

fn holds_back(revision: &RevisionContainer, claim: &Claim) -> bool {
    claim
        .candidates
        .iter()
        .any(|it| std::ptr::addr_eq(it.revision, revision) && it.object.is_held_back)
}

pub(super) fn describe(claim: &Claim) -> String {
    let (owner, container) = (claim.party.owner, &claim.best().revision.container.name);
    match claim.party.source {
        Some(_) => format!("container {container:?} of {}/{}", owner.cluster, owner.name()),
        None => format!("container {container:?} of {owner}"),
    }
}

/// Reports a notice about the label that sets `field`. The message is the label's key followed by
/// `rest`.
fn report_at<R: Copy + Ord>(
    candidate: &Candidate,
    field: &str,
    reason: R,
    rest: &str,
    to: &mut Grouped<R>,
) {
    let label = candidate.object.label(&candidate.revision.container.labels, field);
    candidate.revision.report(Notice::about(&label, reason, rest), to);
}

/// Reports to each member of `group`, except those that are held back or not running.
pub(super) fn report_to_members<R: Copy + Ord>(
    claims: &Claims,
    group: &Group,
    reason: R,
    rest: &str,
    to: &mut Grouped<R>,
) {
    let members = group.members.iter().map(|member| claims.claims[*member].best());
    members
        .filter(|it| it.readiness() > Readiness::Absent)
        .for_each(|it| report_at(it, "", reason, rest, to));
}
