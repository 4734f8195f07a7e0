//! The built `cloudmap-sd` command, as its users run it.

mod account;
mod check;
mod dashboard;
mod demo;
mod deploys;
mod diff;
mod doctor;
mod explain;
mod file_forms;
mod guides;
mod large_files;
mod live_check;
mod outages;
mod page;
mod reasons;
mod secrets;
mod serve;
mod shell;
mod sidecar;
mod sources;
mod status;
mod sweep;
mod templates;
mod terraform;
mod unrendered;
mod warnings;
