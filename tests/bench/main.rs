//! `make bench`: cloudmap-sd beside Traefik's ECS provider, on one simulated fleet. It prints the
//! tables of `docs/dev/benchmarks.md`, and fails if a target is missed. Linux only: it reads `/proc`.
//!
//! Name sections to run only those: `peer`, `calls`, `freshness`, `polls`, `hosts`, `sources`,
//! `labels`, `scale`, `memory`, `writes`, `deploys`, `instances`, `limits`, `starts`, `cost`.

mod calls;
mod cost;
mod deploys;
mod fleet;
mod freshness;
mod function;
mod hosts;
mod instances;
mod labels;
mod limits;
mod memory;
mod peer;
mod polls;
mod records;
mod scale;
mod sources;
mod starts;
mod table;
mod traefiks;
mod writes;

use std::process::ExitCode;

use table::Table;

/// A section's name, and what measures it.
type Section = (&'static str, fn(&mut Table));

const SECTIONS: [Section; 15] = [
    ("peer", peer::measure),
    ("calls", calls::measure),
    ("freshness", freshness::measure),
    ("polls", polls::measure),
    ("hosts", hosts::measure),
    ("sources", sources::measure),
    ("labels", labels::measure),
    ("scale", scale::measure),
    ("memory", memory::measure),
    ("writes", writes::measure),
    ("deploys", deploys::measure),
    ("instances", instances::measure),
    ("limits", limits::measure),
    ("starts", starts::measure),
    ("cost", cost::measure),
];

fn main() -> ExitCode {
    let chosen: Vec<_> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    let mut table = Table::new();
    for (name, measure) in SECTIONS {
        if chosen.is_empty() || chosen.iter().any(|it| it == name) {
            measure(&mut table);
        }
    }
    if table.all_hold() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
