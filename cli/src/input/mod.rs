//! What the user gives us: files, flags and an AWS account.

pub mod account;
mod definition;
mod files;
mod traefik_flags;

pub use account::AccountFlags;
pub use definition::STANDARD_INPUT;
pub use files::{CLUSTER, Files, Named};
pub use traefik_flags::TraefikFlags;
