//! The built `cloudmap-sd` command, as its users run it.

mod account;
mod check;
mod demo;
mod deploys;
mod diff;
mod doctor;
mod explain;
mod file_forms;
mod live_check;
mod page;
mod reasons;
mod secrets;
mod serve;
mod shell;
mod sidecar;
mod sources;
mod status;
mod sweep;
mod teams_guide;
mod templates;
mod terraform;
mod unrendered;
mod warnings;
