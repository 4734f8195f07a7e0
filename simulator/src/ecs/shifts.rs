//! Blue/green, linear and canary deploys: service deployments, with their stages and weights.

use std::time::Duration;

use serde_json::{Value, json};

use crate::Simulator;
use crate::accounts::Place;
use crate::history::History;
use crate::protocol::{Reply, last_segment, reply};
use crate::world::World;

/// Where a service deployment stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stage {
    /// Its `status`.
    pub status: &'static str,
    /// Its `lifecycleStage`.
    pub stage: &'static str,
    /// The new revision's percentage of the production traffic.
    pub percent: f64,
}

impl Stage {
    /// The new revision's tasks are starting.
    pub const SCALE_UP: Self = Self::in_progress("SCALE_UP", 0.0);
    /// The new revision has all, and the old one stands by.
    pub const BAKE: Self = Self::in_progress("BAKE_TIME", 100.0);
    /// The traffic is back with the old revision. The stage stays as it was.
    pub const ROLLING_BACK: Self =
        Self { status: "ROLLBACK_IN_PROGRESS", stage: "BAKE_TIME", percent: 0.0 };
    /// The end of a deploy.
    pub const SUCCESSFUL: Self = Self { status: "SUCCESSFUL", stage: "CLEAN_UP", percent: 100.0 };
    /// The end of a rollback.
    pub const ROLLED_BACK: Self = Self { status: "ROLLBACK_SUCCESSFUL", ..Self::ROLLING_BACK };

    /// One step of the shift.
    pub const fn shift(percent: f64) -> Self {
        Self::in_progress("PRODUCTION_TRAFFIC_SHIFT", percent)
    }

    /// Any stage of a deployment that is under way.
    pub const fn in_progress(stage: &'static str, percent: f64) -> Self {
        Self { status: "IN_PROGRESS", stage, percent }
    }
}

/// The readings of what AWS leaves open about service deployments. The default is the likeliest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quirks {
    /// A service does not name its `currentServiceDeployment`.
    pub no_current_deployment: bool,
    /// Revisions have no weights, as they may without a load balancer.
    pub no_weights: bool,
    /// How far the weights are behind the stage.
    pub weights_lag: Duration,
    /// A revision's number is not that of its deployment.
    pub other_numbers: bool,
    /// An earlier revision that has no task is a source too, with the weight 100.
    pub idle_source: bool,
}

/// A service deployment, between two of the service's deployments.
pub(super) struct Shift {
    place: Place,
    service: (String, String),
    created_at: Duration,
    /// The service's strategy when the deploy began.
    strategy: &'static str,
    blue: String,
    green: String,
    stages: History<(Stage, Duration)>,
}

impl Shift {
    fn arn(&self) -> String {
        self.place.ecs_arn(&format!(
            "service-deployment/{}/{}/{}",
            self.service.0,
            self.service.1,
            last_segment(&self.green)
        ))
    }
}

impl Simulator {
    /// Sets a service's strategy, such as `CANARY`. Each later deploy then starts at `SCALE_UP`.
    /// One that is under way keeps its own.
    pub fn set_strategy(&self, cluster: &str, service: &str, strategy: &'static str) {
        self.world().ecs.strategies.insert((cluster.to_owned(), service.to_owned()), strategy);
    }

    /// Moves the service's latest deployment on. ECS sends no event for it.
    pub fn advance(&self, cluster: &str, service: &str, stage: Stage) {
        self.change(|world| {
            let mut shifts = world.ecs.shifts.iter_mut().rev();
            let shift = shifts.find(|it| it.service.0 == cluster && it.service.1 == service);
            shift
                .expect("the service has been deployed twice")
                .stages
                .push(world.now, (stage, world.now));
        });
    }

    /// Makes a task set the PRIMARY one from now on, or none. Until then the newest is.
    pub fn set_primary_task_set(&self, cluster: &str, service: &str, id: Option<&str>) {
        let key = (cluster.to_owned(), service.to_owned());
        self.world().ecs.primary_sets.insert(key, id.map(str::to_owned));
    }

    /// Changes how service deployments are described.
    pub fn set_quirks(&self, quirks: Quirks) {
        self.world().ecs.quirks = quirks;
    }
}

impl World {
    /// Starts a service deployment for the service's newest deployment, unless the service rolls.
    pub(super) fn start_shift(&mut self, service: &(String, String)) {
        let mut older = self.ecs.services[service].iter().rev();
        let (green, blue) = (older.next(), older.find(|it| !self.is_rolled_back(&it.id, self.now)));
        if let Some((green, blue)) = green.zip(blue).filter(|_| self.strategy(service) != "ROLLING")
        {
            let (service, created_at, stages) = (
                service.clone(),
                green.created_at,
                History::new(self.now, (Stage::SCALE_UP, self.now)),
            );
            self.ecs.shifts.push(Shift {
                place: self.place,
                strategy: self.strategy(&service),
                service,
                created_at,
                blue: blue.id.clone(),
                green: green.id.clone(),
                stages,
            });
        }
    }

    pub(super) fn strategy(&self, service: &(String, String)) -> &'static str {
        self.ecs.strategies.get(service).copied().unwrap_or("ROLLING")
    }

    pub(super) fn is_rolled_back(&self, deployment: &str, time: Duration) -> bool {
        if self.ecs.failed_at.get(deployment).is_some_and(|at| *at <= time) {
            return true;
        }
        let shift = self.ecs.shifts.iter().find(|shift| shift.green == deployment);
        shift
            .and_then(|it| it.stages.at(time))
            .is_some_and(|(it, _)| it.status == Stage::ROLLED_BACK.status)
    }

    pub(super) fn shares_of(&self, deployment: &str) -> Vec<(Duration, u16)> {
        let shifts =
            self.ecs.shifts.iter().filter(|it| it.blue == deployment || it.green == deployment);
        let shares = shifts.flat_map(|shift| {
            shift.stages.values().map(|(Stage { percent, .. }, since)| {
                (*since, if shift.green == deployment { *percent } else { 100.0 - percent } as u16)
            })
        });
        shares.collect()
    }

    fn shifts_of<'a>(
        &'a self,
        service: &'a (String, String),
        time: Duration,
    ) -> impl Iterator<Item = &'a Shift> {
        self.ecs
            .shifts
            .iter()
            .filter(move |it| it.service == *service && it.stages.at(time).is_some())
    }

    pub(super) fn current_shift(
        &self,
        service: &(String, String),
        time: Duration,
    ) -> Option<String> {
        let current = self.shifts_of(service, time).last().map(Shift::arn);
        current.filter(|_| !self.ecs.quirks.no_current_deployment)
    }

    pub(super) fn list_shifts(&self, service: &(String, String), time: Duration) -> Reply {
        let brief = |it: &Shift| json!({ "serviceDeploymentArn": it.arn(), "createdAt": self.epoch_seconds(it.created_at) });
        reply(
            json!({ "serviceDeployments": Value::from_iter(self.shifts_of(service, time).map(brief)) }),
        )
    }

    pub(super) fn describe_shifts(&self, arns: &[&str], time: Duration) -> Reply {
        let asked = self.ecs.shifts.iter().filter(|shift| arns.contains(&shift.arn().as_str()));
        let described = asked.filter_map(|shift| self.shift_json(shift, time));
        reply(json!({ "serviceDeployments": Value::from_iter(described), "failures": [] }))
    }

    fn shift_json(&self, shift: &Shift, time: Duration) -> Option<Value> {
        let (quirks, (stage, since)) = (self.ecs.quirks, shift.stages.at(time)?);
        let lagging = shift.stages.at(time.saturating_sub(quirks.weights_lag));
        let percent = lagging.map_or(0.0, |(stage, _)| stage.percent);
        let revision_arn = |id: &str| {
            let (cluster, service) = &shift.service;
            let other = if quirks.other_numbers { "7" } else { "" };
            self.place.ecs_arn(&format!(
                "service-revision/{cluster}/{service}/{other}{}",
                last_segment(id)
            ))
        };
        let revision = |id, percent: f64| {
            json!({
                "arn": revision_arn(id),
                "requestedProductionTrafficWeight": (!quirks.no_weights).then_some(percent),
                "runningTaskCount": self.task_count(id, time),
            })
        };
        let mut sources = vec![revision(&shift.blue, 100.0 - percent)];
        if quirks.idle_source {
            sources.insert(0, revision("ecs-svc/1", 100.0));
        }
        Some(json!({
            "serviceDeploymentArn": shift.arn(),
            "createdAt": self.epoch_seconds(shift.created_at),
            "finishedAt": stage.status.ends_with("SUCCESSFUL").then(|| self.epoch_seconds(*since)),
            "status": stage.status,
            "lifecycleStage": stage.stage,
            "targetServiceRevision": revision(&shift.green, percent),
            "sourceServiceRevisions": sources,
            "deploymentConfiguration": { "strategy": shift.strategy },
            "rollback": stage.status.starts_with("ROLLBACK").then(|| json!({ "serviceRevisionArn": revision_arn(&shift.blue) })),
        }))
    }
}
