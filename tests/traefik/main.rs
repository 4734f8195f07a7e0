//! Our documents against real Traefik, and against what its own ECS provider makes of one fleet.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod agreement;
mod canary;
mod deploy;
mod differences;
mod fields;
mod fleet;
mod generated;
mod generator;
mod hosts;
mod proxy;
mod recovery;
mod safeguards;
mod safety;
mod seeds;
mod teams;
mod verdicts;
mod yardstick;
