//! The annotator's ECS calls in an ordinary hour, and what they are for.

use shared::settings::PlacementKind::Catalog;

use crate::fleet::Workers::{Cold, Warm};
use crate::table::Table;
use crate::traefiks::TASKS;
use crate::writes::an_hour;

pub fn measure(table: &mut Table) {
    for (measure, workers, health_check, most) in [
        ("Our ECS calls an hour, 10% of tasks replaced", Warm, false, Some(500)),
        ("The same, if each new task waits 15 s for its health check", Warm, true, Some(1200)),
        ("The same, with no health checks, if every invocation is cold", Cold, false, None),
    ] {
        let (calls, _) = an_hour(TASKS, Catalog, workers, health_check);
        let by_action = calls
            .counts
            .iter()
            .filter_map(|((_, action), n)| Some(format!("{n} {}", action.strip_prefix("ecs:")?)));
        let all = calls.count("", "ecs:");
        let result = format!("{all}: {}", Vec::from_iter(by_action).join(", "));
        match most {
            Some(most) => table.target(measure, &result, &format!("at most {most}"), all <= most),
            None => table.note(measure, &result),
        }
    }
}
