//! A task's way from PROVISIONING to STOPPED, and the events on it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{
    Binding, Deployment, Launch, Status, Task, TaskFacts, TaskSpec, containers, network_mode,
};
use crate::history::History;
use crate::protocol::{items, text};
use crate::world::World;
use crate::{Fault, Queue, Simulator};

const FIRST_EPHEMERAL_PORT: u16 = 32768;

impl Simulator {
    /// Starts a task of the service's primary deployment, and returns its id.
    pub fn start_task(&self, cluster: &str, service: &str, spec: TaskSpec) -> String {
        self.change(|world| {
            let deployments = &world.ecs.services[&(cluster.to_owned(), service.to_owned())];
            let deployment = deployments
                .iter()
                .rfind(|it| !world.is_rolled_back(&it.id, world.now))
                .expect("a service has a deployment")
                .clone();
            let definition = deployment.spec.definition.clone();
            world.create_task(
                cluster,
                world.ecs.definitions[&definition].clone(),
                Some(deployment),
                spec,
            )
        })
    }

    /// Starts a task that has no service, and returns its id.
    pub fn run_task(&self, cluster: &str, definition: &str, spec: TaskSpec) -> String {
        self.change(|world| {
            world.create_task(cluster, world.ecs.definitions[definition].clone(), None, spec)
        })
    }

    /// Starts the task of a Managed Daemon, whose definition `DescribeTaskDefinition` refuses.
    pub fn run_daemon(&self, cluster: &str, name: &str) -> String {
        let definition = json!({
            "family": name, "networkMode": "host", "containerDefinitions": [{ "name": "agent" }],
            "taskDefinitionArn": self.world().place.ecs_arn(&format!("daemon-task-definition/{name}:1")),
        });
        let spec = TaskSpec { launch: Launch::Managed, ..TaskSpec::default() };
        self.change(|world| world.create_task(cluster, definition.into(), None, spec))
    }

    /// Decides to stop a task.
    pub fn stop_task(&self, id: &str) {
        self.change(|world| world.stop(id.to_owned()));
    }

    /// Sets the result of a task's health checks. ECS sends no event for it.
    pub fn set_health(&self, id: &str, healthy: bool) {
        self.change(|world| world.set_health(id, healthy));
    }

    /// Sets a tag. ECS sends no event for it.
    pub fn tag_task(&self, id: &str, key: &str, value: &str) {
        self.change(|world| {
            world.update(id, |status| drop(status.tags.insert(key.to_owned(), value.to_owned())))
        });
    }

    /// Ends one container that is not essential, which makes an event.
    pub fn exit_container(&self, id: &str, container: &str) {
        self.change(|world| {
            world.transition(id, |status| status.exited.extend([container.to_owned()]))
        });
    }
}

impl World {
    fn create_task(
        &mut self,
        cluster: &str,
        definition: Arc<Value>,
        deployment: Option<Arc<Deployment>>,
        spec: TaskSpec,
    ) -> String {
        let is_daemon = text(&definition, "taskDefinitionArn").contains(":daemon-");
        let id = self.random_id(b"0123456789abcdef", 32);
        let own_interface = network_mode(&definition) == "awsvpc";
        let on_host = !own_interface || spec.launch != Launch::ByNetworkMode;
        let host = on_host
            .then(|| self.host_for(cluster, spec.ipv4.filter(|_| !own_interface), spec.launch));
        if let Some(host) = host.filter(|_| !own_interface && spec.ipv6.is_some()) {
            self.ecs.hosts[host].only_ipv6 = spec.ipv6;
        }
        let next_address = Ipv4Addr::from_bits(0x7f01_0001 + self.ecs.tasks.len() as u32);
        let late_tags = self.happens(Fault::LateTags);
        let status = Status {
            version: 1,
            last: "PROVISIONING",
            desired: "RUNNING",
            health: "UNKNOWN",
            started_at: None,
            ready_at: None,
            stopping_at: None,
            tags: if late_tags { BTreeMap::new() } else { spec.tags.clone() },
            exited: BTreeSet::new(),
        };
        let task = Task {
            place: self.place,
            id: id.clone(),
            cluster: cluster.to_owned(),
            group: match &deployment {
                Some(deployment) => format!("service:{}", deployment.spec.name),
                None if is_daemon => format!("daemon:{}", text(&definition, "family")),
                None => format!("family:{}", text(&definition, "family")),
            },
            deployment,
            created_at: self.now,
            host,
            ipv4: spec
                .ipv4
                .or(spec.ipv6.is_none().then_some(next_address))
                .filter(|_| own_interface),
            ipv6: spec.ipv6.filter(|_| own_interface),
            bindings: self.bind(&definition, &spec),
            definition,
            instances: BTreeMap::new(),
            status: History::new(self.now, status),
            events: Vec::new(),
            announced_at: Vec::new(),
        };
        self.ecs.clusters.insert(cluster.to_owned());
        self.ecs.tasks.insert(id.clone(), task);
        self.emit(&id);

        let (start_up, task) = (self.draw(|conditions| &conditions.start_up), id.clone());
        self.after(start_up, move |world| world.run(task, spec, late_tags));
        id
    }

    fn bind(&mut self, definition: &Value, spec: &TaskSpec) -> Vec<Binding> {
        let mut bindings = Vec::new();
        for container in
            containers(definition).iter().filter(|_| network_mode(definition) == "bridge")
        {
            for mapping in items(container, "portMappings") {
                let number = |field| {
                    mapping[field]
                        .as_u64()
                        .and_then(|it| u16::try_from(it).ok())
                        .filter(|it| *it > 0)
                };
                let range = text(mapping, "containerPortRange").split_once('-');
                let range =
                    range.and_then(|(first, last)| first.parse().ok().zip(last.parse().ok()));
                let Some(ports) = number("containerPort").map(|port| (port, port)).or(range) else {
                    continue;
                };
                let chosen = spec.host_ports.get(&ports.0).copied().or(number("hostPort"));
                bindings.push(Binding {
                    container: text(container, "name").to_owned(),
                    protocol: mapping["protocol"].as_str().unwrap_or("tcp").to_owned(),
                    ports,
                    ipv6_host_port: spec.ipv6_host_ports.get(&ports.0).copied(),
                    host_port: chosen
                        .unwrap_or_else(|| self.ephemeral_ports(ports.1.saturating_sub(ports.0))),
                });
            }
        }
        bindings
    }

    /// The first of `1 + more` free host ports.
    pub(super) fn ephemeral_ports(&mut self, more: u16) -> u16 {
        let next =
            self.ecs.last_host_port.checked_add(1).filter(|it| it.checked_add(more).is_some());
        let first = next.unwrap_or_default().max(FIRST_EPHEMERAL_PORT);
        self.ecs.last_host_port = first.saturating_add(more);
        first
    }

    fn run(&mut self, id: String, spec: TaskSpec, late_tags: bool) {
        if self.ecs.tasks[&id].status.latest().desired == "STOPPED" {
            return;
        }
        let (now, checked) = (self.now, self.ecs.tasks[&id].has_health_check());
        self.transition(&id, |status| status.last = "PENDING");
        self.register_classic(&id);
        self.transition(&id, |status| {
            (status.last, status.started_at, status.ready_at) =
                ("RUNNING", Some(now), (!checked).then_some(now));
        });

        let (delay, task) = (self.draw(|conditions| &conditions.registration), id.clone());
        self.after(delay, move |world| world.register_service_connect(&task));
        if late_tags {
            let (delay, task) = (self.up_to(Duration::from_secs(30)), id.clone());
            self.after(delay, move |world| {
                world.update(&task, |status| status.tags.extend(spec.tags))
            });
        }
        if !checked {
            self.publish_health(&id);
        } else if let Some(delay) = spec.healthy_after {
            self.after(delay, move |world| world.set_health(&id, true));
        }
    }

    fn set_health(&mut self, id: &str, healthy: bool) {
        let now = self.now;
        self.update(id, |status| {
            status.health = if healthy { "HEALTHY" } else { "UNHEALTHY" };
            status.ready_at =
                status.ready_at.or((healthy && status.desired == "RUNNING").then_some(now));
        });
        self.publish_health(id);
    }

    fn stop(&mut self, id: String) {
        let now = self.now;
        if self.ecs.tasks[&id].status.latest().desired == "STOPPED" {
            return;
        }
        self.transition(&id, |status| {
            (status.desired, status.stopping_at) = ("STOPPED", Some(now))
        });
        let deactivation = self.draw(|conditions| &conditions.deactivation);
        self.after(deactivation, move |world| {
            world.transition(&id, |status| status.last = "DEACTIVATING");
            world.deregister(&id);
            let shutdown = world.draw(|conditions| &conditions.shutdown);
            world.after(shutdown, move |world| {
                world.transition(&id, |status| status.last = "STOPPED")
            });
        });
    }

    fn update(&mut self, id: &str, change: impl FnOnce(&mut Status)) {
        let history = &mut self.ecs.tasks.get_mut(id).expect("the task exists").status;
        let mut status = history.latest().clone();
        change(&mut status);
        history.push(self.now, status);
    }

    /// Only a change that makes an event moves the version.
    fn transition(&mut self, id: &str, change: impl FnOnce(&mut Status)) {
        self.update(id, |status| {
            change(status);
            status.version += 1;
        });
        self.emit(id);
    }

    /// Sends the task's state through the stack's rules to their queues.
    fn emit(&mut self, id: &str) {
        let serial = self.next_serial();
        let task = &self.ecs.tasks[id];
        let (event, status) = (self.event(task, serial).to_string(), task.status.latest());
        let is_launch = status.version == 1 && task.deployment.is_some();
        let matches_rule = status.last == "RUNNING" || status.desired == "STOPPED" || is_launch;
        let queue = if status.desired == "STOPPED" { Queue::Stops } else { Queue::Main };
        self.ecs.tasks.get_mut(id).expect("the task exists").events.push(event.clone());
        if !matches_rule || self.happens(Fault::LostEvent) {
            return;
        }
        self.ecs.tasks.get_mut(id).expect("the task exists").announced_at.push(self.now);
        if self.happens(Fault::RedrivenEvent) {
            let delay = self.up_to(Duration::from_secs(3600));
            self.enqueue(queue, event.clone(), delay);
        }
        let mut delay = self.draw(|conditions| &conditions.event_delay);
        if self.happens(Fault::LateEvent) {
            delay += self.up_to(Duration::from_secs(60));
        }
        self.enqueue(queue, event, delay);
    }

    pub(super) fn address(&self, task: &Task) -> Option<IpAddr> {
        match network_mode(&task.definition) {
            "awsvpc" => task.ipv4.map(IpAddr::V4).or(task.ipv6.map(IpAddr::V6)),
            "none" => None,
            _ => task.host.map(|host| self.ecs.hosts[host].reached_at()),
        }
    }

    pub(super) fn facts(&self, task: &Task) -> TaskFacts {
        let status = task.status.latest();
        let live = status.last == "RUNNING" && status.desired == "RUNNING";
        let host_ports = task
            .bindings
            .iter()
            .map(|it| ((it.container.clone(), it.ports.0, it.protocol.clone()), it.host_port));
        TaskFacts {
            id: task.id.clone(),
            arn: task.arn(),
            group: task.group.clone(),
            last_status: status.last,
            live,
            ready: live && (!task.has_health_check() || status.health == "HEALTHY"),
            unhealthy: status.health == "UNHEALTHY",
            ready_at: status.ready_at,
            stopping_at: status.stopping_at,
            announced_at: task.announced_at.clone(),
            address: self.address(task),
            host_ports: host_ports.collect(),
            shares: task.deployment.as_ref().map(|it| self.shares_of(&it.id)).unwrap_or_default(),
            tags: status.tags.clone(),
        }
    }
}
