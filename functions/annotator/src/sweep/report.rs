//! What a sweep tells its caller.

use model::TaskId;
use shared::SweepSummary;
use shared::placement::CloudMapService;

/// Whether a sweep changes anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SweepMode {
    /// It repairs, and writes the marker.
    Repair,
    /// It only reports what it would change.
    DryRun,
}

/// One difference between ECS and Cloud Map.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Change {
    /// `add`, `update` or `remove`.
    pub action: &'static str,
    /// `<cluster>/<service>`.
    pub owner: String,
    /// The task.
    pub task: TaskId,
    /// The Cloud Map service.
    #[serde(rename = "site")]
    pub cloud_map_service: CloudMapService,
}

/// How far a sweep is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SweepProgress {
    /// The tasks reconciled so far.
    pub done: u32,
    /// The tasks known so far. It grows while ECS's listing is read.
    pub total: u32,
}

/// What a finished sweep found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SweepReport {
    /// What the marker says.
    pub summary: SweepSummary,
    /// The changes made, or in a dry run those needed.
    pub changes: Vec<Change>,
    /// How many instances the stack's namespace holds.
    pub catalog_instances: u32,
}
