//! A user's JSON or YAML file, as values that know their line and column.

mod json;
mod node;
pub mod source;
mod unreadable;
mod yaml;

pub use node::{Document, Node, Object};
pub use unreadable::Unreadable;
