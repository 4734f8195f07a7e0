//! What both functions need of AWS: their settings, their clients, and Cloud Map as the store.

pub mod aws;
pub mod prices;
pub mod settings;
mod source;
mod store;
pub mod telemetry;

pub use settings::{SettingError, Settings, Variables};
pub use source::Source;
pub use store::error::Error;
pub use store::marker::{Coverage, Layout, Marker, PreviousLayout, ServiceWeights, SweepSummary};
pub use store::placement::Entry;
pub use store::remote::{Remote, Replies, SourceError};
pub use store::snapshot::Snapshot;
pub use store::{Store, placement};
