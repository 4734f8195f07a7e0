//! Plays ECS's scheduler for one service. Unless all its tasks die, it keeps a ready one, as ECS
//! does at a minimum healthy percent of 100. It stops an old task as early as ECS could.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use cloudmap_sd_tests::{NAMESPACE, definition};
use fastrand::Rng;
use serde_json::json;
use simulator::{ConnectPort, Registry, ServiceSpec, Simulator, Stage, TaskSpec};

use crate::choice::pick;

#[derive(Clone, Debug)]
pub struct Service {
    pub name: String,
    pub cluster: &'static str,
    pub network_mode: &'static str,
    pub health_check: bool,
    pub connect_ports: usize,
    pub registry: bool,
    pub size: usize,
    /// Whether ECS shifts its traffic in a deploy.
    pub shifts: bool,
    pub story: Vec<Happening>,
}

#[derive(Clone, Copy, Debug)]
pub enum Happening {
    Deploy,
    /// A deploy that is replaced by the previous revision after its first task.
    Rollback,
    ScaleUp,
    ScaleDown,
    CrashLoop,
    /// A task fails its health check, and is replaced.
    Sickness,
    /// Every task dies, and is replaced only later.
    Outage,
    /// A deploy that the circuit breaker ends after its first task.
    CircuitBreaker,
}

/// The tasks that have died in a [`Happening::Outage`].
pub type Killed = RefCell<BTreeSet<String>>;

pub struct Scheduler {
    aws: Simulator,
    rng: Rng,
    service: Service,
    spec: ServiceSpec,
    tasks: Vec<String>,
}

impl Scheduler {
    /// Creates the service, and starts its first tasks.
    pub fn create(aws: &Simulator, service: &Service, rng: Rng) -> Self {
        let name = &service.name;
        let connect = ["http", "admin"]
            .map(|port| ConnectPort::new(NAMESPACE, port, &format!("{name}-{port}")));
        let spec = ServiceSpec {
            connect: connect[..service.connect_ports].to_vec(),
            registry: service.registry.then(|| Registry {
                srv: Some(("app".to_owned(), 8080)),
                ..Registry::new(NAMESPACE, name)
            }),
            ..ServiceSpec::new(service.cluster, name, "")
        };
        if service.shifts {
            aws.set_strategy(service.cluster, name, "CANARY");
        }
        let mut scheduler =
            Self { aws: aws.clone(), rng, service: service.clone(), spec, tasks: Vec::new() };
        scheduler.deploy_new_revision();
        aws.set_desired_count(service.cluster, name, service.size);
        scheduler.tasks = (0..service.size).map(|_| scheduler.start()).collect();
        scheduler
    }

    /// The story starts after `delay`.
    pub async fn tell_story(mut self, delay: Duration, killed: &Killed) {
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        for task in self.tasks.clone() {
            self.await_steady(&task).await;
        }
        for happening in self.service.story.clone() {
            self.pause(0..45_000).await;
            match happening {
                Happening::Deploy if self.service.shifts => self.shift(Stage::SUCCESSFUL).await,
                Happening::Rollback | Happening::CircuitBreaker if self.service.shifts => {
                    self.shift(Stage::ROLLED_BACK).await
                }
                Happening::Deploy => {
                    self.deploy_new_revision();
                    self.replace(self.tasks.len()).await;
                }
                Happening::Rollback => {
                    let previous = self.spec.clone();
                    self.deploy_new_revision();
                    self.replace(1).await;
                    self.spec = previous;
                    self.aws.deploy(&self.spec);
                    self.replace(self.tasks.len()).await;
                }
                Happening::CircuitBreaker => {
                    let previous = self.spec.clone();
                    self.deploy_new_revision();
                    self.replace(1).await;
                    self.spec = previous;
                    self.aws.trip_circuit_breaker(self.service.cluster, &self.service.name);
                    self.tasks.rotate_right(1);
                    self.replace(1).await;
                }
                Happening::Outage => {
                    for task in std::mem::take(&mut self.tasks) {
                        self.aws.stop_task(&task);
                        killed.borrow_mut().insert(task);
                        let longest = pick(&mut self.rng, &[1, 3000]);
                        self.pause(0..longest).await;
                    }
                    self.pause(0..60_000).await;
                    self.grow(self.service.size).await;
                }
                Happening::ScaleUp => self.grow(2).await,
                Happening::ScaleDown => {
                    self.tasks.drain(1..).for_each(|task| self.aws.stop_task(&task))
                }
                Happening::CrashLoop => self.crash_loop().await,
                Happening::Sickness => {
                    self.grow(1).await;
                    let sick = self.tasks.remove(0);
                    self.aws.set_health(&sick, false);
                    self.pause(0..20_000).await;
                    self.aws.stop_task(&sick);
                }
            }
        }
    }

    fn deploy_new_revision(&mut self) {
        let name = &self.service.name;
        let labels = json!({
            "prometheus.io/port": "admin",
            "team": "shop",
            "traefik.enable": "true",
            format!("traefik.http.routers.{name}.rule"): format!("Host(`{name}-{}.example`)", self.rng.u8(..)),
            format!("traefik.http.services.{name}.loadbalancer.server.port"): "8080",
        });
        let mut revision = definition(name, self.service.network_mode, &labels);
        let container = &mut revision["containerDefinitions"][0];
        container["portMappings"] = json!([{ "name": "http", "containerPort": 8080 }, { "name": "admin", "containerPort": 9106 }]);
        if self.service.health_check {
            container["healthCheck"] = json!({ "command": ["CMD", "check"] });
        }
        self.spec.definition = self.aws.register_definition(revision);
        self.aws.deploy(&self.spec);
    }

    fn start(&mut self) -> String {
        // A health check's shortest interval is 5 s.
        let healthy_after = Some(Duration::from_millis(self.rng.u64(5000..20_000)));
        let tags = [("team".to_owned(), "shop".to_owned())].into();
        self.aws.start_task(
            self.service.cluster,
            &self.service.name,
            TaskSpec { healthy_after, tags, ..TaskSpec::default() },
        )
    }

    async fn await_steady(&mut self, task: &str) {
        self.aws.task_is(task, |it| it.ready).await;
        // ECS documents a wait of 40 s for a task without a check.
        self.pause(if self.service.health_check { 0..2000 } else { 5000..10_000 }).await;
    }

    async fn grow(&mut self, by: usize) {
        let started: Vec<_> = (0..by).map(|_| self.start()).collect();
        for task in &started {
            self.await_steady(task).await;
        }
        self.tasks.extend(started);
    }

    async fn replace(&mut self, count: usize) {
        self.grow(count).await;
        self.tasks.drain(..count).for_each(|task| self.aws.stop_task(&task));
    }

    /// A deploy in steps, during which a task of either side may be replaced.
    async fn shift(&mut self, end: Stage) {
        let (previous, blue) = (self.spec.clone(), self.tasks.len());
        self.deploy_new_revision();
        let green = self.rng.usize(1..=2);
        self.grow(green).await;
        let mut stages = vec![Stage::shift(10.0), Stage::shift(60.0), Stage::BAKE];
        stages.drain(..self.rng.usize(..3));
        if end == Stage::ROLLED_BACK {
            stages.truncate(self.rng.usize(..=3));
            stages.push(Stage::ROLLING_BACK);
        }
        for stage in stages.into_iter().chain([end]) {
            let longest = pick(&mut self.rng, &[3000, 30_000, 30_000]);
            self.pause(0..longest).await;
            if stage != end && self.rng.u8(..5) == 0 {
                self.grow(1).await;
                self.aws.stop_task(&self.tasks.remove(blue));
            }
            self.aws.advance(self.service.cluster, &self.service.name, stage);
        }
        let mut losers = self.tasks.split_off(blue);
        if end == Stage::SUCCESSFUL {
            std::mem::swap(&mut losers, &mut self.tasks);
        } else {
            self.spec = previous;
        }
        losers.iter().for_each(|task| self.aws.stop_task(task));
    }

    /// Tasks that die as they start, so that stops race the first writes.
    async fn crash_loop(&mut self) {
        for _ in 0..self.rng.usize(2..=3) {
            let task = self.start();
            if self.rng.u8(..10) > 0 {
                self.aws.task_is(&task, |it| it.live).await;
            }
            let longest = [300, 2000, 10_000][self.rng.usize(..3)];
            self.pause(0..longest).await;
            self.aws.stop_task(&task);
        }
    }

    async fn pause(&mut self, milliseconds: Range<u64>) {
        tokio::time::sleep(Duration::from_millis(self.rng.u64(milliseconds))).await;
    }
}
