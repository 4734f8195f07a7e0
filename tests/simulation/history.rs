//! All that happened in one run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use simulator::{Fault, Injected, InstanceChange, TaskFacts};

use crate::poller::Poll;

pub type Verdict = Result<(), String>;

pub fn ensure(holds: bool, violation: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(violation()) }
}

#[derive(Debug, Default)]
pub struct History {
    pub tasks: Vec<TaskFacts>,
    pub changes: Vec<InstanceChange>,
    pub injected: Vec<Injected>,
    pub crashes: Vec<Duration>,
    pub polls: Vec<Poll>,
    /// When a company's polls got 503.
    pub refusals: Vec<Duration>,
    pub throttled_calls_of_ecs: u64,
    /// The tasks that died together with all others of their service.
    pub killed: BTreeSet<String>,
    /// When ECS first described each service to a caller, by its name.
    pub first_described_at: BTreeMap<String, Duration>,
}

impl History {
    /// Whether one of the poll's own reads was stale.
    pub fn was_stale(&self, poll: &Poll) -> bool {
        // A company's discovery function keeps a read for a second.
        let window = poll.started.saturating_sub(poll.cache)..=poll.finished;
        self.injected.iter().any(|it| {
            it.fault == Fault::StaleRead && it.caller == "discovery" && window.contains(&it.at)
        })
    }

    /// From ECS's decision to stop `task` until its record is gone for good, if it had one.
    pub fn time_to_removal(&self, task: &TaskFacts) -> Option<Duration> {
        let changes =
            || self.changes.iter().filter(|it| it.instance == task.id && it.effective_at.is_some());
        let written = changes().rfind(|it| it.caller != "ecs" && it.attributes.is_some())?;
        let ours = changes().filter(|it| it.namespace == written.namespace);
        ours.filter_map(|it| it.effective_at).max()?.checked_sub(task.stopping_at?)
    }
}

/// Whether the instance holds a service's own record.
pub fn is_service_record(instance: &str) -> bool {
    instance.starts_with("service.")
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short =
            |ids: &BTreeSet<String>| Vec::from_iter(ids.iter().map(|id| &id[..6])).join(" ");
        let mut lines = Vec::new();
        for task in &self.tasks {
            lines.extend(
                task.shares
                    .iter()
                    .map(|(at, share)| (*at, format!("{:.6} is given {share}%", task.id))),
            );
            lines.extend(
                task.ready_at.map(|at| (at, format!("{:.6} of {} is ready", task.id, task.group))),
            );
            lines.extend(
                task.stopping_at.map(|at| (at, format!("{:.6} of {} stops", task.id, task.group))),
            );
        }
        lines.extend(self.changes.iter().map(|change| {
            let InstanceChange { caller, service, instance, effective_at, .. } = change;
            let what = change.attributes.as_ref().map_or("deregisters".to_owned(), |attributes| {
                let record = model::codec::decode(instance, attributes).and_then(Result::ok);
                let record =
                    record.map(|it| (it.version, it.health, it.tags.len(), it.needs_weight));
                let health = attributes.get("AWS_INIT_HEALTH_STATUS");
                let service = attributes.get("CLOUDMAP_SD_SERVICE");
                format!("registers {record:?} {health:?} {service:?}")
            });
            (
                change.accepted_at,
                format!("{caller} {what} {instance:.10} in {service}, effective {effective_at:?}"),
            )
        }));
        lines.extend(
            self.injected.iter().map(|it| (it.at, format!("{:?} {}", it.fault, it.caller))),
        );
        lines.extend(self.refusals.iter().map(|at| (*at, "a poll gets 503".to_owned())));
        lines.extend(self.crashes.iter().map(|at| (*at, "an invocation dies".to_owned())));
        lines.extend(self.polls.iter().map(|it| {
            (
                it.finished,
                format!(
                    "{:?} has [{}], due [{}], routers {:?}",
                    it.route,
                    short(&it.served),
                    short(&it.due),
                    it.routers
                ),
            )
        }));
        lines.sort_by_key(|(at, _)| *at);
        lines.iter().try_for_each(|(at, line)| writeln!(f, "{:9.3} {line}", at.as_secs_f64()))
    }
}
