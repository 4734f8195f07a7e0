//! What both functions need: the task record, its Cloud Map encoding and the placements.

mod allow_list;
pub mod aws;
mod decoded;
mod marker;
pub mod placement;
mod problem;
pub mod record;
pub mod settings;
mod snapshot;
mod store;
pub mod telemetry;

pub use allow_list::AllowList;
pub use marker::{Coverage, Layout, Marker, PreviousLayout, SweepSummary};
pub use problem::{Notice, Problem, Reason, Rendered, Warning, WarningReason};
pub use settings::{SettingError, Settings, Variables};
pub use snapshot::{Contents, Snapshot};
pub use store::{Entry, Error, Store};
