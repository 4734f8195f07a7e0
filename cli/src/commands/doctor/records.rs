//! Checks Cloud Map's records against ECS, and their number against the quota.

use std::time::Duration;

use annotator::{SweepMode, SweepReport};

use super::deployed::Deployed;
use super::verdict::Verdict;
use crate::report::{count, progress};

/// How long a task's start or stop takes to get from ECS to Cloud Map.
const IN_FLIGHT: Duration = Duration::from_secs(5);
/// The threshold of CatalogUseAlarm.
const FULL_PERCENT: u32 = 70;

/// A difference counts only if a second dry run finds it too.
pub async fn agree_with_ecs(stack: &Deployed) -> anyhow::Result<Verdict> {
    let dry_run =
        async || anyhow::Ok(stack.annotator.sweep(SweepMode::DryRun, progress::bar()?).await?);
    let SweepReport { summary, mut changes, .. } = dry_run().await?;
    if !changes.is_empty() {
        tokio::time::sleep(IN_FLIGHT).await;
        let again = dry_run().await?.changes;
        changes.retain(|it| again.contains(it));
    }
    let stored = stack.annotator.store().marker().await?.and_then(|it| it.sweep);
    // Include the failures of the function's own last sweep, since its role may be denied something
    // that the caller is not.
    let mut failures = summary.failures.iter().chain(stored.iter().flat_map(|it| &it.failures));
    Ok(match (failures.next(), changes.first()) {
        (Some(problem), _) => {
            Verdict::failed(problem.to_string(), "`cloudmap-sd status` lists all that fails.")
        }
        (None, Some(change)) => Verdict::failed(
            format!(
                "Cloud Map and ECS differ in {}, such as {} of {}.",
                count(changes.len(), "task"),
                change.task,
                change.owner
            ),
            &format!("`cloudmap-sd sweep --dry-run` lists them. {}", stack.logs("annotator")),
        ),
        (None, None) => Verdict::ok(format!(
            "Cloud Map agrees with ECS: {} listed, {} recorded.",
            summary.listed, summary.recorded
        )),
    })
}

pub async fn quota(stack: &Deployed) -> anyhow::Result<Verdict> {
    let store = stack.annotator.store();
    let used = store.snapshot().await?.catalog_instances;
    let capacity = store.settings().capacity();
    let message = format!("The catalog holds {used} of {capacity} instances.");
    if used * 100 > capacity * FULL_PERCENT {
        let fix = "Have Cloud Map's quota raised, and then set NamespaceQuota and Shards.";
        return Ok(Verdict::failed(message, fix));
    }
    Ok(Verdict::ok(message))
}
