//! One module for each subcommand.

pub mod check;
pub mod demo;
pub mod diff;
pub mod doctor;
pub mod explain;
pub mod ready;
pub mod serve;
pub mod status;
pub mod sweep;
