//! One container's labels as routers, services and middlewares, whatever other containers say.

mod decode;
mod definition;
mod error;
pub mod exposure;
mod hold_back;
mod middleware;
mod object;
mod schema;
mod server;
mod tree;

pub(crate) use definition::Definition;
pub use exposure::Exposure;
pub(crate) use object::{Kind, Object, Reference, Section};
pub(crate) use server::{Server, Unreachable};
