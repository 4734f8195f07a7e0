//! What happens to a service as a whole: scaling, deletion, and the circuit breaker.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use crate::Simulator;
use crate::history::History;
use crate::protocol::{items, text};
use crate::world::World;

/// What ECS wants of a service.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Desire {
    Tasks(usize),
    Deleted,
}

impl Simulator {
    /// Sets a service's `desiredCount`, so that a task that stops has crashed. Until then the count
    /// follows the tasks, so that each stop scales the service in.
    pub fn set_desired_count(&self, cluster: &str, service: &str, count: usize) {
        self.world().set_desire(cluster, service, Desire::Tasks(count));
    }

    /// Sets one tag of a service. It sends no event.
    pub fn tag_service(&self, cluster: &str, service: &str, key: &str, value: &str) {
        let mut world = self.world();
        let tags = world.ecs.service_tags.entry((cluster.to_owned(), service.to_owned()));
        tags.or_default().insert(key.to_owned(), value.to_owned());
    }

    /// Makes a service INACTIVE. It stops no task: the caller plays the scheduler.
    pub fn delete_service(&self, cluster: &str, service: &str) {
        self.world().set_desire(cluster, service, Desire::Deleted);
    }

    /// Fails the newest deployment of a service that rolls. The one before it is PRIMARY again, with
    /// its old id and creation time.
    pub fn trip_circuit_breaker(&self, cluster: &str, service: &str) {
        let mut world = self.world();
        let deployments = &world.ecs.services[&(cluster.to_owned(), service.to_owned())];
        let [.., _, newest] = &deployments[..] else { panic!("there is nothing to go back to") };
        let id = newest.id.clone();
        let now = world.now;
        world.ecs.failed_at.insert(id, now);
    }

    /// When a reply of `DescribeServices` with each service first reached a caller, by name.
    pub fn first_described_at(&self) -> BTreeMap<String, Duration> {
        self.world().ecs.first_described_at.clone()
    }
}

impl World {
    fn set_desire(&mut self, cluster: &str, service: &str, desire: Desire) {
        let now = self.now;
        let key = (cluster.to_owned(), service.to_owned());
        self.ecs.desires.entry(key).or_insert_with(|| History::new(now, desire)).push(now, desire);
    }

    pub(super) fn desire(&self, service: &(String, String), time: Duration) -> Desire {
        if let Some(desire) = self.ecs.desires.get(service).and_then(|it| it.at(time)) {
            return *desire;
        }
        let tasks = self.ecs.tasks.values().filter(|task| {
            task.cluster == service.0
                && task.group.strip_prefix("service:") == Some(&service.1)
                && task.status.at(time).is_some_and(|status| status.desired == "RUNNING")
        });
        Desire::Tasks(tasks.count())
    }

    /// Notes that a caller has received this reply of `DescribeServices`.
    pub fn note_described(&mut self, reply: &str) {
        let reply: Value = reply.parse().expect("we wrote it");
        for service in items(&reply, "services") {
            let name = text(service, "serviceName").to_owned();
            self.ecs.first_described_at.entry(name).or_insert(self.now);
        }
    }
}
