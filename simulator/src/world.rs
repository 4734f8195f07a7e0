//! The account's state, its clock, and what is due to happen to it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::accounts::{Others, Place};
use crate::bucket::Buckets;
use crate::conditions::Millis;
use crate::{
    ACCOUNT, Calls, Conditions, Fault, Injected, Outage, REGION, cloud_map, cloudformation, ecs,
    monitoring, secrets, sqs,
};

type Action = Box<dyn FnOnce(&mut World) + Send>;

pub(crate) struct World {
    pub place: Place,
    pub others: Others,
    pub conditions: Conditions,
    pub rng: fastrand::Rng,
    /// Since the simulator was made.
    pub now: Duration,
    pub skipped: Duration,
    pub epoch: Timestamp,
    /// By time, and then in the order of scheduling.
    actions: BTreeMap<(Duration, u64), Action>,
    serial: u64,
    pub calls: Calls,
    /// The caller of the call that is being answered.
    pub caller: String,
    /// The callers that are taken to keep task definitions, each with the replies that it has had.
    pub kept_definitions: BTreeMap<String, BTreeMap<String, String>>,
    pub injected: Vec<Injected>,
    pub outages: Vec<Outage>,
    pub buckets: Buckets,
    pub ecs: ecs::State,
    pub cloud_map: cloud_map::State,
    pub queue: sqs::Queues,
    pub secrets: secrets::Secrets,
    pub stacks: cloudformation::Stacks,
    pub monitoring: monitoring::Monitoring,
}

impl World {
    pub fn new(conditions: Conditions, seed: u64) -> Self {
        Self {
            place: Place { account: ACCOUNT, region: REGION },
            others: Others::default(),
            conditions,
            rng: fastrand::Rng::with_seed(seed),
            now: Duration::ZERO,
            skipped: Duration::ZERO,
            epoch: Timestamp::from_second(Timestamp::now().as_second()).expect("now is a time"),
            actions: BTreeMap::new(),
            serial: 0,
            calls: Calls::default(),
            caller: String::new(),
            kept_definitions: BTreeMap::new(),
            injected: Vec::new(),
            outages: Vec::new(),
            buckets: Buckets::default(),
            ecs: ecs::State::default(),
            cloud_map: cloud_map::State::default(),
            queue: sqs::Queues::default(),
            secrets: secrets::Secrets::default(),
            stacks: cloudformation::Stacks::default(),
            monitoring: Default::default(),
        }
    }

    /// Nothing runs by itself: whoever looks at the world first brings it up to date.
    pub fn advance_to(&mut self, now: Duration) {
        while let Some(due) = self.actions.first_entry().filter(|it| it.key().0 <= now) {
            self.now = self.now.max(due.key().0);
            due.remove()(self);
        }
        self.now = self.now.max(now);
    }

    pub fn after(&mut self, delay: Duration, action: impl FnOnce(&mut Self) + Send + 'static) {
        let key = (self.now + delay, self.next_serial());
        self.actions.insert(key, Box::new(action));
    }

    pub fn next_action(&self) -> Option<Duration> {
        self.actions.keys().next().map(|(time, _)| *time)
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn timestamp(&self, time: Duration) -> Timestamp {
        self.epoch + Duration::from_millis(time.as_millis() as u64)
    }

    /// A time as AWS's JSON protocols write it.
    pub fn epoch_seconds(&self, time: Duration) -> f64 {
        self.timestamp(time).as_millisecond() as f64 / 1000.0
    }

    pub fn draw(&mut self, range: impl FnOnce(&Conditions) -> &Millis) -> Duration {
        let range = range(&self.conditions).clone();
        Duration::from_millis(self.rng.u64(range))
    }

    pub fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_millis(self.rng.u64(0..=most.as_millis() as u64))
    }

    pub fn happens(&mut self, fault: Fault) -> bool {
        let chance = self.conditions.faults.chances.get(&fault).copied().unwrap_or_default();
        let happens = chance > 0.0 && self.rng.f64() < chance;
        if happens {
            self.injected.push(Injected { at: self.now, fault, caller: self.caller.clone() });
        }
        happens
    }

    /// The moment that a read shows.
    pub fn read_time(&mut self) -> Duration {
        if !self.happens(Fault::StaleRead) {
            return self.now;
        }
        let lag = self.up_to(self.conditions.faults.staleness);
        self.now.saturating_sub(lag)
    }

    pub fn random_id(&mut self, alphabet: &[u8], length: usize) -> String {
        (0..length).map(|_| char::from(alphabet[self.rng.usize(..alphabet.len())])).collect()
    }
}
