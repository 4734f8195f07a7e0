//! The figures of many runs.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::checks::Findings;
use crate::history::History;
use crate::schedule::{FaultProfile, Schedule};

#[derive(Debug, Default)]
pub struct Report(BTreeMap<(&'static str, FaultProfile, String), Row>);

#[derive(Debug, Default)]
struct Row {
    schedules: u64,
    tasks: usize,
    polls: usize,
    stale_polls: u64,
    dropouts: Vec<Duration>,
    /// From ECS's decision to stop a task until its record is gone for good.
    removals: Vec<Duration>,
}

impl Report {
    pub fn add(&mut self, schedule: &Schedule, history: &History, findings: Findings) {
        let removals = history.tasks.iter().filter_map(|task| history.time_to_removal(task));
        let row = Row {
            schedules: 1,
            tasks: history.tasks.len(),
            polls: history.polls.len(),
            stale_polls: findings.stale_polls,
            dropouts: findings.dropouts,
            removals: removals.collect(),
        };
        let kind = if schedule.troubles.is_some() { "Company" } else { "Team" };
        self.0
            .entry((kind, schedule.profile, schedule.placement.to_string()))
            .or_default()
            .absorb(row);
    }

    pub fn merge(mut self, other: Self) -> Self {
        other.0.into_iter().for_each(|(key, row)| self.0.entry(key).or_default().absorb(row));
        self
    }
}

impl Row {
    fn absorb(&mut self, other: Self) {
        self.schedules += other.schedules;
        self.tasks += other.tasks;
        self.polls += other.polls;
        self.stale_polls += other.stale_polls;
        self.dropouts.extend(other.dropouts);
        self.removals.extend(other.removals);
    }
}

/// The median, the 99th percentile and the worst.
fn spread(times: &[Duration]) -> String {
    let mut times = times.to_vec();
    times.sort();
    let at = |percent: usize| {
        times
            .get(times.len().saturating_sub(1) * percent / 100)
            .map(|it| format!("{:.1}", it.as_secs_f64()))
    };
    [50, 99, 100].map(|percent| at(percent).unwrap_or_else(|| "-".to_owned())).join(" / ")
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Times in seconds: median / 99th percentile / worst")?;
        writeln!(
            f,
            "| Schedule | Faults | Placement | Schedules | Tasks | Polls | Stop to removal | Lacked by a stale poll | Dropouts | Their length |"
        )?;
        for ((kind, profile, placement), row) in &self.0 {
            let Row { schedules, tasks, polls, stale_polls, dropouts, removals } = row;
            let (removals, count, lengths) = (spread(removals), dropouts.len(), spread(dropouts));
            writeln!(
                f,
                "| {kind} | {profile:?} | {placement} | {schedules} | {tasks} | {polls} | {removals} | {stale_polls} | {count} | {lengths} |"
            )?;
        }
        write!(f, "{} schedules passed ", self.0.values().map(|row| row.schedules).sum::<u64>())
    }
}
