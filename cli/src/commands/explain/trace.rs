//! The result of each stage for one task.

use model::{Notice, Owner, Problem, TaskId};
use render::Notices;
use serde::Serialize;

use crate::report::within_service;

#[derive(Serialize)]
pub struct Trace {
    pub cluster: String,
    pub service: String,
    pub task: TaskId,
    /// `family:revision`.
    pub definition: String,
    /// The last step shows how far the task gets.
    pub steps: Vec<StageResult>,
}

#[derive(PartialEq, Serialize)]
pub struct StageResult {
    pub stage: Stage,
    pub outcome: StageStatus,
    pub reason: Option<String>,
    pub message: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    Ecs,
    Labels,
    Ports,
    Record,
    Prometheus,
    Traefik,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StageStatus {
    Ok,
    /// Something is left out, possibly on purpose.
    Note,
    Warning,
    Problem,
}

impl Trace {
    pub fn new(owner: &Owner, task: &TaskId, definition_arn: &str) -> Self {
        Self {
            cluster: owner.cluster.name().to_owned(),
            service: owner.name().to_owned(),
            task: task.clone(),
            definition: definition_arn.rsplit('/').next().unwrap_or_default().to_owned(),
            steps: Vec::new(),
        }
    }

    /// Whether both traces are the same, apart from details such as addresses.
    pub fn is_like(&self, other: &Self) -> bool {
        let alike = |(a, b): (&StageResult, &StageResult)| {
            a == b || (a.stage == b.stage && [a.outcome, b.outcome] == [StageStatus::Ok; 2])
        };
        (&self.cluster, &self.definition) == (&other.cluster, &other.definition)
            && self.steps.len() == other.steps.len()
            && self.steps.iter().zip(&other.steps).all(alike)
    }

    pub fn add(&mut self, stage: Stage, outcome: StageStatus, message: impl Into<String>) {
        self.steps.push(StageResult { stage, outcome, reason: None, message: message.into() });
    }

    pub fn report(&mut self, stage: Stage, problem: &Problem) {
        self.add_notice(stage, StageStatus::Problem, problem);
    }

    /// The task's own problems and warnings.
    pub fn report_own(&mut self, stage: Stage, notices: &Notices) {
        let task = self.task.clone();
        notices.problems.of_task(&task).for_each(|it| self.report(stage, it));
        notices
            .warnings
            .of_task(&task)
            .for_each(|it| self.add_notice(stage, StageStatus::Warning, it));
    }

    fn add_notice(
        &mut self,
        stage: Stage,
        outcome: StageStatus,
        it: &Notice<impl Clone + ToString>,
    ) {
        let (reason, message) = (Some(it.reason.to_string()), within_service(it));
        self.steps.push(StageResult { stage, outcome, reason, message });
    }
}
