//! What the user gives us: files, flags, URLs and an AWS account.

pub mod account;
mod definition;
mod files;
mod filter_flags;
mod folder;
pub mod running;
mod traefik_flags;
mod unrendered;
pub mod web;

pub use account::AccountFlags;
pub use definition::Assumptions;
pub use files::{CLUSTER, Files, Named, STANDARD_INPUT, Skipped};
pub use filter_flags::FilterFlags;
pub use traefik_flags::{TraefikFlags, query};
