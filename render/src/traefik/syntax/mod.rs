//! The small languages inside labels and parameters, read as Traefik reads them.

mod constraints;
pub mod expression;
pub mod go_regex;
pub mod matchers;
mod protocol;
pub mod rule;
pub mod scalar;
mod template;
mod version;
pub mod yaml;

pub(crate) use constraints::Constraints;
pub use protocol::Protocol;
pub(crate) use scalar::{LIST_SEPARATOR, Type, is_range};
pub(crate) use template::Template;
pub use template::normalize;
pub use version::Version;
pub(crate) use yaml::YamlSafe;
