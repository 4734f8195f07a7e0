//! What we know about a task, and how that is stored. It has no SDK and does no I/O.

mod allow_list;
pub mod codec;
mod container;
mod home;
mod ids;
mod owner;
mod ports;
mod problem;
mod reason;
mod record;
mod records;
mod service;
pub mod text;
mod traffic;

pub use allow_list::{AllowList, misspells_traefik, strip_prefix};
pub use container::{Container, Health, Labels};
pub use home::Home;
pub use ids::{ClusterArn, InvalidId, ServiceArn, TaskId, is_ecs_name};
pub use owner::Owner;
pub use ports::{NetworkMode, Port, PortError, PortMapping, Protocol, ResolvedPort};
pub use problem::{Notice, Problem, Warning};
pub use reason::{Reason, WarningReason};
pub use record::{LeftOut, Registration, TaskRecord};
pub use records::{Presence, Records};
pub use service::{GUARD_TYPES, LastTask, ServiceRecord};
pub use traffic::Traffic;

/// This release.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
