//! Looks at an open deployment every 5 s, since no event marks a shift of its traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use model::{ClusterArn, Owner, Traffic};
use shared::Store;
use shared::aws::{AwsError, Clock, causes};

use super::reload::{LIFE, reload};
use super::update::{carriers, settle};
use crate::cache::Cache;
use crate::ecs::{Ecs, Reading};
use crate::queue::Queue;
use crate::reconcile::index::Index;
use crate::reconcile::request::{Origin, Request, Watch};

const INTERVAL: Duration = Duration::from_secs(5);
/// Before the last look. It outlasts a stale read, and any worker's reading of the open deployment.
const LAST_WAIT: Duration = Duration::from_secs(40);
/// Ten minutes of failing calls, or of rewriting records. Then the sweep takes over.
const MAX_SPENT: u8 = 120;
/// A look that comes this soon after another for its service is of a second chain, and ends it. Two
/// chains are at most half an interval apart, so they become one as soon as they meet in a worker.
const SAME_CHAIN: SignedDuration = SignedDuration::from_secs(4);
/// How long Cloud Map is trusted to keep showing an unchanged reading. Each check is billed.
const RECHECK: SignedDuration = SignedDuration::from_secs(30);
/// Two seconds at the pace of writes, so that other messages get their worker between looks.
const REWRITES_PER_LOOK: usize = 24;

/// The look that this worker last queued for each open deployment: when, and until when it watches.
#[derive(Default)]
pub(crate) struct Watches(Cache<Owner, (Timestamp, Timestamp)>);

pub(crate) struct Watcher<'a> {
    pub ecs: &'a Ecs,
    pub store: &'a Store,
    pub queue: &'a Queue,
    pub clock: &'a Clock,
    pub watches: &'a Watches,
}

/// The next look of a chain.
struct Next {
    request: Request,
    delay: Duration,
    /// Set while the deployment is open.
    watch_until: Option<Timestamp>,
}

impl Watcher<'_> {
    /// Starts a chain for each open deployment that this worker does not know to have one. If that
    /// fails, a later look or the next sweep does it.
    pub async fn start(&self, seen: Vec<(&Request, &Reading)>) {
        let (now, mut first) = (self.clock.now(), BTreeMap::new());
        for (request, reading) in seen.into_iter().filter(|(_, it)| it.is_watched(now)) {
            let has_chain = self.watches.0.get(&request.owner()).is_some_and(|(at, until)| {
                until == reading.watch_until && now.duration_since(at) < LIFE
            });
            if !has_chain {
                let (cluster, task) = (request.cluster.clone(), request.task.clone());
                let plain = Request::new(cluster, task, request.created_at, Origin::Queue);
                let watch = Some(Watch { queued_at: now, ..Watch::default() });
                let request = Request { group: request.group.clone(), watch, ..plain };
                first.insert(
                    request.owner(),
                    Next { request, delay: INTERVAL, watch_until: Some(reading.watch_until) },
                );
            }
        }
        if let Err(error) = self.send(first.into_values().collect(), now).await {
            tracing::warn!(error = causes(&error), "could not start to watch a deployment");
        }
    }

    /// Takes one look for each of `requests`, and queues the next. Returns requests for the records
    /// that must be written.
    pub async fn look(
        &self,
        cluster: &ClusterArn,
        requests: &[Request],
        index: &Index,
    ) -> Result<Vec<Request>, AwsError> {
        let now = self.clock.now();
        let chains: BTreeMap<_, _> = (requests.iter().filter(|it| !self.is_second_chain(it, now)))
            .filter_map(|request| Some((request.service()?, (request, request.watch.clone()?))))
            .collect();
        let services: BTreeSet<_> = chains.keys().cloned().collect();
        let errors = reload(self.ecs, cluster, &services, now).await;
        for (service, (_, watch)) in &chains {
            self.ecs.remind(service, watch.last_known.clone());
        }
        let reading =
            |service: &Owner| self.ecs.traffic(service).filter(|it| it.traffic.read_at >= now);
        let unsure = chains.iter().filter(|(service, (_, watch))| {
            reading(service).is_some_and(|it| !is_shown(&it.traffic, watch))
        });
        let unsure = unsure.map(|(service, _)| service.clone()).collect();
        index.read(self.store, unsure).await;

        let (mut next, mut writes) = (Vec::new(), Vec::new());
        for (service, (request, before)) in chains {
            let known = reading(&service).filter(|it| !it.is_guess).map(|it| it.traffic);
            let (last_known, spent) = (known.or(before.last_known.clone()), before.spent + 1);
            let mut watch = Watch { queued_at: now, last_known, spent, ..Watch::default() };
            let (mut delay, mut watch_until) = (INTERVAL, None);
            match reading(&service) {
                Some(reading) if reading.is_watched(now) => {
                    (watch.spent, watch_until) = (0, Some(reading.watch_until));
                    if is_shown(&reading.traffic, &before) {
                        watch.shown = before.shown;
                    } else if agrees(&reading, &service, index) {
                        watch.shown = Some(reading.traffic);
                    } else {
                        writes.extend(carriers(&service, &BTreeSet::new(), index));
                    }
                }
                Some(reading) if reading.traffic.is_open => continue,
                Some(reading) => match outdated(&reading, &service, index) {
                    Some(records) if records.is_empty() && before.is_last => continue,
                    Some(records) if records.is_empty() => {
                        (watch.is_last, delay) = (true, LAST_WAIT)
                    }
                    records => writes.extend(records.into_iter().flatten()),
                },
                None if errors.contains_key(service.name()) => {}
                // ECS no longer has the service, or a stale reply does not have it yet.
                None if before.is_last => continue,
                None => (watch.is_last, delay) = (true, LAST_WAIT),
            }
            if watch.spent < MAX_SPENT {
                next.push(Next {
                    request: Request { watch: Some(watch), ..request.clone() },
                    delay,
                    watch_until,
                });
            }
        }
        self.send(next, now).await.map(|()| writes)
    }

    fn is_second_chain(&self, request: &Request, now: Timestamp) -> bool {
        let queued_at = request.watch.as_ref().map(|watch| watch.queued_at);
        let last = self.watches.0.get(&request.owner());
        last.is_some_and(|(at, _)| Some(at) != queued_at && now.duration_since(at) < SAME_CHAIN)
    }

    async fn send(&self, looks: Vec<Next>, now: Timestamp) -> Result<(), AwsError> {
        for delay in [INTERVAL, LAST_WAIT] {
            let due: Vec<_> =
                looks.iter().filter(|it| it.delay == delay).map(|it| &it.request).collect();
            self.queue.send_looks(&due, delay + jitter(now)).await?;
        }
        for Next { request, watch_until, .. } in looks {
            watch_until
                .into_iter()
                .for_each(|until| self.watches.0.put(request.owner(), (now, until)));
        }
        Ok(())
    }
}

/// A second more for one look in thirteen. Two chains that are in step keep both workers busy at
/// once, and would never meet in one.
fn jitter(now: Timestamp) -> Duration {
    Duration::from_secs((now.subsec_millisecond() % 13 == 12).into())
}

/// Whether Cloud Map was seen to agree with an open deployment's `traffic` not long ago.
fn is_shown(traffic: &Traffic, watch: &Watch) -> bool {
    let shown = watch.shown.as_ref().filter(|shown| shown.agrees_with(traffic));
    shown.is_some_and(|shown| traffic.read_at.duration_since(shown.read_at) < RECHECK)
}

fn agrees(reading: &Reading, service: &Owner, index: &Index) -> bool {
    let stored = index.traffic_of(service).zip(settle(reading, service, index));
    stored.is_some_and(|(stored, read)| stored.agrees_with(&read))
}

/// Requests for some of the records whose reading is not the closed one. `None` if they are unread.
fn outdated(reading: &Reading, service: &Owner, index: &Index) -> Option<Vec<Request>> {
    let closed = settle(reading, service, index).filter(|_| index.has_read(service))?;
    let mut records = index.records_of(service);
    records.retain(|it| index.traffic_beside(&it.id).is_some_and(|it| !it.agrees_with(&closed)));
    let requests = records.iter().map(|record| Request::for_record(record, Origin::Sibling));
    Some(requests.take(REWRITES_PER_LOOK).collect())
}
