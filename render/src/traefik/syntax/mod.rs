//! The small languages inside labels and parameters, read as Traefik reads them.

pub mod constraints;
pub mod expression;
pub mod go_regex;
pub mod matchers;
pub mod protocol;
pub mod rule;
pub mod scalar;
pub mod template;
pub mod typo;
pub mod version;
pub mod yaml;
