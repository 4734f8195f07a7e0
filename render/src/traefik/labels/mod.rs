//! Turns one container's labels into routers, services and middlewares, without regard to other
//! containers.
//!
//! A *guard* is a middleware that controls access. An object is *held back* if a problem with its
//! labels keeps it from being served. A held-back router *fails closed*: it keeps its rule and
//! answers 503, so that a broader router does not get its requests.
//!
//! A variable called `rest` holds the rest of a message that starts with a label's key.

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

/// Whether the label configures a Traefik object, or was meant to. Labels such as `traefik.enable`
/// and `traefik.tags` do not.
pub(crate) fn may_hold_a_secret(key: &str) -> bool {
    tree::after_root(key).is_some_and(tree::is_configuration) || v1::is_v1(key)
}
