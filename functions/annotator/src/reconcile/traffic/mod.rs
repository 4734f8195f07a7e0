//! The *follow the shares* rule: ECS's shares of a service's traffic reach its records.

mod reload;
mod update;
mod watch;

pub(super) use reload::{is_due, reload};
pub(crate) use update::Update;
pub(super) use update::{add_carriers, successors};
pub(super) use watch::{Watcher, Watches};
