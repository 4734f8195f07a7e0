//! Which reading of its service's shares goes beside a record. No I/O.
//!
//! A poll goes by the latest reading among a service's records. So while a deployment is open, a
//! shift is written only to its *carriers*, one record of each deployment. Once it has closed, every
//! record gets the outcome.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use model::{Owner, TaskId, Traffic};

use crate::ecs::Reading;
use crate::reconcile::index::Index;
use crate::reconcile::request::{Origin, Request};

/// What one look knows of its service's shares.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Update {
    latest: Option<Traffic>,
    /// Whether the service's records say something else.
    is_news: bool,
    /// Whether this record must hold it.
    is_carrier: bool,
}

impl Update {
    pub fn new(
        request: &Request,
        reading: Option<&Reading>,
        index: &Index,
        now: Timestamp,
    ) -> Self {
        let (owner, is_watched) = (request.owner(), reading.is_some_and(|it| it.is_watched(now)));
        let (stored, read) =
            (index.traffic_of(&owner), reading.and_then(|it| settle(it, &owner, index)));
        let latest = Traffic::latest(stored.iter().chain(&read)).cloned();
        let is_news = latest.as_ref().zip(stored).is_some_and(|(new, old)| !new.agrees_with(&old));
        let is_unwatched_news = is_news && request.origin == Origin::Sweep && !is_watched;
        Self { latest, is_news, is_carrier: request.carries_traffic || is_unwatched_news }
    }

    /// The reading to store, given the one that is stored.
    pub fn apply(&self, stored: Option<Traffic>) -> Option<Traffic> {
        let Some(latest) = &self.latest else { return stored };
        let is_wanted = match &stored {
            None => !latest.is_rolling() || self.is_news || self.is_carrier,
            Some(stored) if stored.read_at >= latest.read_at => false,
            Some(stored) => self.is_carrier || (!latest.is_open && !latest.agrees_with(stored)),
        };
        if is_wanted { Some(latest.clone()) } else { stored }
    }
}

/// `reading`, with the shares that were last known if its own are a guess. `None` if those are unread.
pub(super) fn settle(reading: &Reading, service: &Owner, index: &Index) -> Option<Traffic> {
    let mut traffic = reading.traffic.clone();
    let stored = index.traffic_of(service);
    let known = Traffic::latest(stored.iter().chain(&reading.last_known));
    if let Some(known) = known.filter(|it| reading.is_guess && !it.shares.is_empty()) {
        traffic.shares.clone_from(&known.shares);
    }
    // A guess or a stale reply does not know who waits. Until the shares move, that has not changed.
    if let Some(known) = known.filter(|it| traffic.waiting.is_none() && it.shares == traffic.shares)
    {
        traffic.waiting.clone_from(&known.waiting);
    }
    (!reading.is_guess || index.has_read(service)).then_some(traffic)
}

/// One record of each deployment, so that the reading outlasts the stop of either.
pub(super) fn carriers(
    service: &Owner,
    leaving: &BTreeSet<&TaskId>,
    index: &Index,
) -> Vec<Request> {
    let mut records = index.records_of(service);
    records.retain(|record| !leaving.contains(&record.id));
    // The last of each is kept: one that has had room for a reading, and then the oldest.
    records.sort_by_cached_key(|it| {
        (index.traffic_beside(&it.id).is_some(), std::cmp::Reverse(it.created_at))
    });
    let by_deployment: BTreeMap<_, _> = records.iter().map(|it| (it.deployment_id(), it)).collect();
    let request =
        |record| Request { carries_traffic: true, ..Request::for_record(record, Origin::Sibling) };
    by_deployment.into_values().map(|record| request(record)).collect()
}

/// New carriers for each service whose latest reading would go with the records of `stops`.
pub(crate) fn successors(stops: &[&Request], index: &Index) -> Vec<Request> {
    let leaving: BTreeSet<_> = stops.iter().map(|stop| &stop.task).collect();
    let services: BTreeSet<_> = stops.iter().filter_map(|stop| stop.service()).collect();
    let would_lose_it = |service: &&Owner| {
        index.traffic_of(service).is_some_and(|latest| {
            let staying =
                index.records_of(service).into_iter().filter(|it| !leaving.contains(&it.id));
            let readings: Vec<_> = staying.filter_map(|it| index.traffic_beside(&it.id)).collect();
            !latest.agrees_with(Traffic::latest(&readings).unwrap_or(&Traffic::default()))
        })
    };
    services.iter().filter(would_lose_it).flat_map(|it| carriers(it, &leaving, index)).collect()
}

/// Adds `carriers` to `requests`, with one request for each task.
pub(crate) fn add_carriers(requests: &mut Vec<Request>, carriers: Vec<Request>) {
    for carrier in carriers {
        match requests.iter_mut().find(|request| request.task == carrier.task) {
            Some(request) => request.carries_traffic = true,
            None => requests.push(carrier),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(second: i64, share: u16, is_open: bool) -> Option<Traffic> {
        let read_at = Timestamp::from_second(second).unwrap();
        let shares = [("green".to_owned(), share)].into();
        Some(Traffic { read_at, shares, is_open, ..Traffic::default() })
    }

    #[test]
    fn an_open_deployment_rewrites_only_its_carriers_and_never_goes_back() {
        let update =
            |is_carrier| Update { latest: reading(5, 500, true), is_news: true, is_carrier };
        assert_eq!(update(false).apply(reading(1, 100, true)), reading(1, 100, true));
        assert_eq!(update(true).apply(reading(1, 500, true)), reading(5, 500, true));
        assert_eq!(update(true).apply(reading(9, 100, true)), reading(9, 100, true));
        assert_eq!(update(false).apply(None), reading(5, 500, true));
    }

    #[test]
    fn a_closed_deployment_rewrites_the_records_that_say_otherwise() {
        let update = Update { latest: reading(5, 1000, false), ..Update::default() };
        assert_eq!(update.apply(reading(1, 1000, true)), reading(5, 1000, false));
        assert_eq!(update.apply(reading(1, 1000, false)), reading(1, 1000, false));
    }

    #[test]
    fn a_rolling_service_stores_a_reading_only_to_overrule_another() {
        let update =
            |is_news| Update { latest: Some(Traffic::default()), is_news, is_carrier: false };
        assert_eq!([false, true].map(|it| update(it).apply(None).is_some()), [false, true]);
    }
}
