//! What to do about a task, given what ECS and Cloud Map say now. It reads, and changes nothing.

use std::collections::BTreeSet;

use futures::StreamExt;
use jiff::Timestamp;
use shared::placement::{Goal, Site, Standing, Step};
use shared::{Entry, Store};

use super::compose::{deployment_from_siblings, supersede};
use super::full_sites::FullSites;
use super::index::{CONCURRENT_CALLS, Index};
use super::observe::{Observation, Observed, Running};
use super::request::{Followed, Origin, Request};
use super::traffic::Update;
use crate::failure::{Failure, Kind, Source};

/// A chain that has changed its task this often is failing. The sweep takes over, and reports it.
const MAX_CHANGES: u8 = 10;

/// A request, with what its look found and what follows from that.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub request: Request,
    pub observation: Observation,
    pub sites: Vec<SitePlan>,
    /// The writes that the request follows, and that do not show yet.
    pub unseen: Vec<Followed>,
    /// Whether the task may have records that the look did not search for.
    pub unlocated: bool,
    /// The site that has just refused a new record, and is not asked again yet.
    pub full_site: Option<Site>,
    pub traffic: Update,
    /// Whether the stored record has a reading of an open deployment, which may be the latest.
    pub has_open_reading: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct SitePlan {
    pub site: Site,
    pub exists: bool,
    pub step: Step,
}

impl Plan {
    pub fn changes(&self) -> impl Iterator<Item = &SitePlan> {
        self.sites.iter().filter(|it| it.step.is_change())
    }

    pub fn has_changes(&self) -> bool {
        self.changes().next().is_some()
    }

    pub fn has_step(&self, step: &Step) -> bool {
        self.sites.iter().any(|it| it.step == *step)
    }

    pub fn running(&self) -> Option<&Running> {
        if let Observation::Running(running) = &self.observation { Some(running) } else { None }
    }

    /// Whether ECS's reply is older than the request, or than the stored record.
    pub fn is_stale(&self) -> bool {
        self.observation == Observation::Stale
            || (!self.has_changes()
                && self.sites.iter().any(|it| it.exists && it.step == Step::Wait))
    }

    /// The step for `site`, given what it holds.
    pub fn step(&self, store: &Store, site: &Site, entry: Option<&Entry>, now: Timestamp) -> Step {
        let follows_write = self.request.follows.iter().any(|followed| followed.site == *site);
        let traffic = self.traffic.apply(entry.and_then(Entry::traffic));
        let standing = Standing::new(site, entry, follows_write);
        let plan = |goal: Goal| store.plan(goal, traffic.as_ref(), standing);
        match &self.observation {
            Observation::Running(running) => {
                let stored = entry.and_then(|entry| entry.record()?.ok());
                supersede(&running.record, stored.as_ref(), now).map_or(Step::Wait, |record| {
                    plan(Goal::Record { record: &record, in_service: running.in_service })
                })
            }
            Observation::NothingToCopy => plan(Goal::NoRecord),
            Observation::Stopping => plan(Goal::Stopping),
            Observation::Ended => plan(Goal::Ended),
            Observation::Starting | Observation::Stale => Step::Keep,
        }
    }
}

pub(super) type Planned = Result<Plan, (Request, Failure)>;

pub(super) struct Planner<'a> {
    pub store: &'a Store,
    pub index: &'a Index,
    pub full_sites: &'a FullSites,
    pub now: Timestamp,
}

impl Planner<'_> {
    pub async fn plan_all(&self, observed: Vec<(Request, Observed)>) -> Vec<Planned> {
        // The shares that were last known are among the service's records.
        let has_guess = |it: &Observed| matches!(it, Ok(Observation::Running(it)) if it.reading.as_ref().is_some_and(|it| it.is_guess));
        let searches = observed
            .iter()
            .filter(|(request, it)| self.needs_its_service(request, it) || has_guess(it));
        let services = searches.filter_map(|(request, _)| request.service()).collect();
        let failed_reads = &self.index.read(self.store, services).await;

        let plan = |(request, observed): (Request, Observed)| async move {
            // With `catalog` the service's records only add to what is known.
            let is_needed =
                !self.store.finds_by_id() && self.needs_its_service(&request, &observed);
            let planned = match (observed, failed_reads.get(&request.owner()).filter(|_| is_needed))
            {
                (Err(failure), _) => Err(failure),
                (_, Some(failure)) => Err(failure.clone()),
                (Ok(observation), None) => self.plan(request.clone(), observation).await,
            };
            planned.map_err(|failure| (request, failure))
        };
        let plans: Vec<_> = observed.into_iter().map(plan).collect();
        futures::stream::iter(plans).buffered(CONCURRENT_CALLS).collect().await
    }

    fn needs_its_service(&self, request: &Request, observed: &Observed) -> bool {
        match observed {
            Ok(Observation::Running(running)) => running.record.awaits_deployment(),
            Ok(Observation::Ended) => !self.store.finds_by_id() && request.follows.is_empty(),
            _ => false,
        }
    }

    async fn plan(&self, request: Request, mut observation: Observation) -> Result<Plan, Failure> {
        if let Observation::Running(running) = &mut observation
            && running.record.awaits_deployment()
        {
            deployment_from_siblings(&mut running.record, &self.index.records_of(&request.owner()));
            running.deployment_failure.take_if(|_| !running.record.awaits_deployment());
        }
        let reading =
            if let Observation::Running(it) = &observation { it.reading.as_ref() } else { None };
        let traffic = Update::new(&request, reading, self.index, self.now);
        let mut plan = Plan {
            unseen: request.follows.iter().filter(|it| it.digest.is_some()).cloned().collect(),
            unlocated: observation == Observation::Stopping
                && !self.store.finds_by_id()
                && request.follows.is_empty()
                && request.service().is_some_and(|service| !self.index.has_read(&service)),
            traffic,
            has_open_reading: false,
            request,
            observation,
            sites: Vec::new(),
            full_site: None,
        };
        let indexed = self.index.entries(&plan.request.task);
        let is_new = self.is_new(&plan);
        for site in self.sites(&plan) {
            let entry = match indexed.iter().find(|it| it.is_ours && it.entry.site == site) {
                Some(indexed) => Some(indexed.entry.clone()),
                None if is_new => None,
                None => self.store.entry(&site, plan.request.task.as_str()).await?,
            };
            let seen = entry.as_ref().map(Entry::digest);
            plan.has_open_reading |=
                entry.as_ref().and_then(Entry::traffic).is_some_and(|it| it.is_open);
            plan.unseen.retain(|it| it.site != site || it.digest != seen);
            let step = plan.step(self.store, &site, entry.as_ref(), self.now);
            check(&plan.request, &site, &step)?;
            plan.sites.push(SitePlan { site, exists: entry.is_some(), step });
        }
        self.order_moves(&mut plan);
        Ok(plan)
    }

    /// Whether the task has just started, and its service's records in the catalog lack it. If that
    /// read was stale, the writer's own read finds out.
    fn is_new(&self, plan @ Plan { request, .. }: &Plan) -> bool {
        self.store.finds_by_id() && plan.running().is_some() && self.index.lacks_started(request)
    }

    /// Where the task's record belongs, was written, or was found.
    fn sites(&self, Plan { request, observation, .. }: &Plan) -> BTreeSet<Site> {
        let (homes, is_searching) = match observation {
            Observation::Starting | Observation::Stale => return BTreeSet::new(),
            Observation::NothingToCopy => (Vec::new(), false),
            Observation::Stopping | Observation::Ended => {
                (self.store.homes(&request.task, &[]), false)
            }
            Observation::Running(running) => (
                self.store.homes(&request.task, &running.record.registrations),
                running.record.awaits_deployment(),
            ),
        };
        let indexed = self.index.entries(&request.task);
        let found = indexed.iter().filter(|it| it.is_ours || is_searching).map(|it| &it.entry.site);
        found.chain(request.follows.iter().map(|it| &it.site)).cloned().chain(homes).collect()
    }

    /// A record that moves is served where it is until it shows at its new site, unless that site
    /// needs its place. A new record waits while its site is full.
    fn order_moves(&self, plan: &mut Plan) {
        let is_new = |it: &SitePlan| !it.exists && it.step.digest().is_some();
        let Some(home) = plan.sites.iter().find(|it| is_new(it)).map(|it| it.site.clone()) else {
            return;
        };
        if !self.full_sites.contains(&home) {
            let left = plan.sites.iter_mut().filter(|it| it.step == Step::Deregister);
            left.for_each(|it| it.step = Step::Defer);
        } else if !plan.has_step(&Step::Deregister) && plan.request.origin != Origin::Event {
            plan.sites.retain(|it| !is_new(it));
            plan.full_site = Some(home);
        }
    }
}

fn check(request: &Request, site: &Site, step: &Step) -> Result<(), Failure> {
    let changes = request.spent.changes;
    match step {
        Step::Refuse(too_large) => Err(too_large.problem().into()),
        Step::Register(_) if changes >= MAX_CHANGES => {
            Err(never_took_effect(site, Kind::Permanent))
        }
        // Removals have an allowance of their own: the last write may have outlived its task.
        Step::Deregister if changes >= 2 * MAX_CHANGES => {
            Err(never_took_effect(site, Kind::Permanent))
        }
        _ => Ok(()),
    }
}

pub(crate) fn never_took_effect(site: &Site, kind: Kind) -> Failure {
    let message = format!(
        "Cloud Map accepts changes to the task's instance in {site}, and they do not take effect: \
         see `aws servicediscovery list-operations` for the cause."
    );
    Failure { kind, source: Source::Store, ..Failure::transient(message) }
}
