//! The annotator's ECS calls in an ordinary hour, and what they are for.

use shared::settings::PlacementKind::Catalog;

use crate::fleet::Workers::{Cold, Warm};
use crate::table::Table;
use crate::traefiks::TASKS;
use crate::writes::an_hour;

/// Hours differ, by which worker gets which message.
const RUNS: usize = 5;

pub fn measure(table: &mut Table) {
    for (measure, workers, health_check, most) in [
        ("Our ECS calls an hour, 10% of tasks replaced", Warm, false, Some(1000)),
        ("The same, if each new task waits 15 s for its health check", Warm, true, Some(2000)),
        ("The same, with no health checks, if every invocation is cold", Cold, false, None),
    ] {
        let mut hours = [(); RUNS].map(|()| an_hour(TASKS, Catalog, workers, health_check).0);
        hours.sort_by_key(|it| it.count("", "ecs:"));
        let [least, most_seen] = [0, RUNS - 1].map(|index| hours[index].count("", "ecs:"));
        let calls = &hours[RUNS / 2];
        let by_action = calls
            .counts
            .iter()
            .filter_map(|((_, action), n)| Some(format!("{n} {}", action.strip_prefix("ecs:")?)));
        let all = calls.count("", "ecs:");
        let result =
            format!("{all} ({least} to {most_seen}): {}", Vec::from_iter(by_action).join(", "));
        match most {
            Some(most) => table.target(measure, &result, &format!("at most {most}"), all <= most),
            None => table.note(measure, &result),
        }
    }
}
