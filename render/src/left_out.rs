//! Problems for the data that did not fit in a record's Cloud Map instance.

use model::codec::label_attributes;
use model::{Problem, Reason, TaskRecord};

/// What the record itself had to leave out.
pub fn record_problems(record: &TaskRecord) -> Vec<Problem> {
    label_problems(record).into_iter().chain(task_problems(record)).collect()
}

const LIMITS: &str = "a Cloud Map instance (30 attributes, 5,000 characters)";

/// The problems that are the same for all tasks of a revision.
pub(crate) fn label_problems(record: &TaskRecord) -> Vec<Problem> {
    let (_, mut problems) = label_attributes(record);
    for container in record.containers.iter().filter(|it| record.has_lost_all_labels(it)) {
        let message = format!(
            "Its labels do not fit in {LIMITS}, even compressed, so it has no target or route: \
             shorten them, or move large middlewares to Traefik's file provider."
        );
        problems
            .push(Problem::new(Reason::LabelsTooLarge, message).of_container(record, container));
    }
    problems
}

/// The problems that depend on the task.
pub(crate) fn task_problems(record: &TaskRecord) -> Vec<Problem> {
    let mut problems = Vec::new();
    if record.left_out.tags {
        let message =
            format!("The task's tags do not fit in {LIMITS}: narrow CLOUDMAP_SD_TAG_PREFIXES.");
        problems.push(Problem::new(Reason::TagsTooLarge, message).of_task(record));
    }
    if record.left_out.attributes {
        let message = format!(
            "Some cloudmap.* labels are not attributes, because ECS uses their keys or they do not \
             fit in {LIMITS}: use fewer, or other keys."
        );
        problems.push(Problem::new(Reason::AttributeRefused, message).of_task(record));
    }
    problems
}
