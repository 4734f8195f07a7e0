//! What a month of Cloud Map comes to, at list prices.

use jiff::{SignedDuration, Timestamp};
use model::TaskRecord;
use serde::Serialize;
use shared::prices::{DISCOVERY_CALL, HOURS, INSTANCE_MONTH, LAMBDA_REQUEST, Proration};

use super::terminal::{Text, Tone, count};

/// Traefik polls every 5 s by default.
const POLLS_A_MONTH: f64 = HOURS * 3600.0 / 5.0;

/// In dollars.
#[derive(Serialize)]
pub struct Bill {
    /// A month of the instances, if no task is replaced.
    instances: f64,
    /// A month of one Traefik's requests, and of the reads that they cause.
    each_traefik: f64,
    /// How many running tasks are less than a day old. Tasks that have already stopped are not
    /// counted.
    new_tasks_a_day: usize,
    /// One for each way that Cloud Map may prorate. Empty if ECS's own instances hold the records.
    churn: Vec<Churn>,
}

#[derive(Serialize)]
struct Churn {
    prorated: String,
    /// A month of the instances, if as many tasks are new each day.
    month: f64,
    each_replaced_task: f64,
}

impl Bill {
    /// For a stack that has `instances` of its own, and makes `calls` for each poll.
    pub fn of_instances(instances: usize, calls: usize) -> Self {
        Self {
            instances: instances as f64 * INSTANCE_MONTH,
            each_traefik: POLLS_A_MONTH * (calls as f64 * DISCOVERY_CALL + LAMBDA_REQUEST),
            new_tasks_a_day: 0,
            churn: Vec::new(),
        }
    }

    /// Adds the cost of replacing tasks, for a placement in which each of `tasks` is an instance.
    pub fn with_churn<'a>(
        mut self,
        tasks: impl Iterator<Item = &'a TaskRecord>,
        now: Timestamp,
    ) -> Self {
        let day = SignedDuration::from_hours(24);
        self.new_tasks_a_day = tasks.filter(|it| now.duration_since(it.created_at) < day).count();
        for proration in Proration::ALL {
            self.churn.push(Churn {
                prorated: proration.to_string(),
                month: self.instances + proration.month_of_churn(self.new_tasks_a_day as f64),
                each_replaced_task: proration.replaced_task(),
            });
        }
        self
    }

    pub fn write(&self, text: &mut Text) {
        let row = format!(
            "${:.2} a month for the instances, and ${:.2} for each Traefik's reads",
            self.instances, self.each_traefik
        );
        text.row(Tone::Plain, "bill", &row);
        if self.churn.is_empty() {
            return;
        }
        let row = format!(
            "at least {} started in the last day. At that rate, if Cloud Map prorates instances",
            count(self.new_tasks_a_day, "task")
        );
        text.row(Tone::Plain, "churn", &row);
        for Churn { prorated, month, each_replaced_task } in &self.churn {
            let row = format!(
                "{prorated}: ${month:.2} a month, and ${each_replaced_task:.4} for each further task"
            );
            text.row(Tone::Plain, "", &row);
        }
    }
}
