//! What the user gives us: files, flags and an AWS account.

pub mod account;
pub mod definition;
pub mod files;
pub mod traefik_flags;
