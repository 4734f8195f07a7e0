//! All that happened in one run.

use std::fmt;
use std::time::Duration;

use simulator::{Injected, InstanceChange, TaskFacts};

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
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |ids: &std::collections::BTreeSet<String>| {
            Vec::from_iter(ids.iter().map(|id| &id[..6])).join(" ")
        };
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
                let record = record.map(|it| (it.version, it.health, it.tags.len()));
                let [health, traffic] =
                    ["AWS_INIT_HEALTH_STATUS", "CLOUDMAP_SD_TRAFFIC"].map(|it| attributes.get(it));
                format!("registers {record:?} {health:?} {traffic:?}")
            });
            (
                change.accepted_at,
                format!("{caller} {what} {instance:.6} in {service}, effective {effective_at:?}"),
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
                format!("{:?} has [{}], due [{}]", it.route, short(&it.served), short(&it.due)),
            )
        }));
        lines.sort_by_key(|(at, _)| *at);
        lines.iter().try_for_each(|(at, line)| writeln!(f, "{:9.3} {line}", at.as_secs_f64()))
    }
}
