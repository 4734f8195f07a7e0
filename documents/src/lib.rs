//! A user's JSON or YAML file, as values that know their line and column, and the CloudFormation
//! functions in it. It knows nothing of ECS.

mod json;
mod node;
mod outline;
pub mod source;
mod template;
mod unreadable;
mod yaml;

pub use node::{Document, Node, Object};
pub use template::{Resolved, Template, is_no_value};
pub use unreadable::Unreadable;
