//! Reports services that have tasks, but none that works.

use std::collections::HashMap;

use model::{Health, Home, Problem, Reason};

use crate::filter::Selection;
use crate::notices::Notices;
use crate::traefik::Route;

/// Reports each owner whose tasks are all unhealthy, or whose `routes` all lack a ready task.
pub(crate) fn report(selection: &Selection, routes: &[Route], home: &Home, notices: &mut Notices) {
    let mut is_down = HashMap::new();
    for route in routes {
        let owner = (route.cluster.as_str(), route.group.as_str());
        *is_down.entry(owner).or_insert(true) &= route.lacks_ready_task;
    }
    for revisions in selection.by_owner() {
        let first = revisions[0].first();
        let mut tasks = revisions.iter().flat_map(|it| &it.tasks);
        let message = if is_down.get(&(home.name_of(&first.cluster), &first.group)) == Some(&true) {
            "None of its tasks is ready, so its routers answer 503: see its containers' state and \
             health checks in ECS, unless it is only starting."
        } else if tasks.all(|task| task.health == Health::Unhealthy) {
            "All of its tasks are unhealthy: see their health checks in ECS."
        } else {
            continue;
        };
        let problem = Problem::new(Reason::NoReadyTask, message).of_task(first);
        revisions.iter().for_each(|it| notices.problems.add(problem.clone(), it.ids()));
    }
}
