//! One container's labels as routers, services and middlewares, whatever other containers say.

mod decode;
mod definition;
mod error;
pub mod exposure;
mod hold_back;
mod incomplete;
mod middleware;
mod object;
mod permission;
mod router;
mod schema;
mod server;
mod tree;
mod v1;

pub(crate) use definition::Definition;
pub use exposure::Exposure;
pub(crate) use object::{Kind, Object, Reference, Section};
pub(crate) use router::MAX_PRIORITY;
pub(crate) use server::{Server, Unreachable};

/// Whether the label configures Traefik, or was meant to. Switches and tags do not.
pub(crate) fn may_hold_a_secret(key: &str) -> bool {
    tree::after_root(key).is_some_and(tree::is_configuration) || v1::is_v1(key)
}
