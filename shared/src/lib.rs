//! What both functions need of AWS: their settings, their clients, and Cloud Map as the store.

pub mod aws;
pub mod settings;
mod source;
mod store;
pub mod telemetry;

pub use settings::{SettingError, Settings, Variables};
pub use source::Source;
pub use store::error::Error;
pub use store::marker::{Coverage, Layout, Marker, PreviousLayout, ServiceShares, SweepSummary};
pub use store::placement::Entry;
pub use store::remote::{Remote, SourceError};
pub use store::snapshot::{Contents, Snapshot};
pub use store::{Store, placement};

// The paths that the first release had, for what is now in `model`.
pub use model::{AllowList, Problem, Reason, Rendered, Warning, WarningReason};

/// What we know about one task.
pub mod record {
    pub use model::codec::{self, Attributes, label_attributes};
    pub use model::{
        ClusterArn, Container, Health, InvalidId, Labels, LeftOut, NetworkMode, Owner, Port,
        PortError, PortMapping, Protocol, Registration, ResolvedPort, ServiceArn, TaskId,
        TaskRecord,
    };
}
