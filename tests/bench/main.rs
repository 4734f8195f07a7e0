//! `make bench`: cloudmap-sd beside Traefik's ECS provider, on one simulated fleet. It prints the
//! tables of `docs/performance.md`, and fails if a target is missed. Linux only: it reads `/proc`.
//!
//! Name sections to run only those: `peer`, `calls`, `freshness`, `polls`, `hosts`, `sources`,
//! `labels`, `writes`, `deploys`, `limits`, `starts`, `cost`.

mod calls;
mod cost;
mod deploys;
mod fleet;
mod freshness;
mod function;
mod hosts;
mod labels;
mod limits;
mod peer;
mod polls;
mod sources;
mod starts;
mod table;
mod traefiks;
mod writes;

use std::process::ExitCode;

use table::Table;

/// A section's name, and what measures it.
type Section = (&'static str, fn(&mut Table));

const SECTIONS: [Section; 12] = [
    ("peer", peer::measure),
    ("calls", calls::measure),
    ("freshness", freshness::measure),
    ("polls", polls::measure),
    ("hosts", hosts::measure),
    ("sources", sources::measure),
    ("labels", labels::measure),
    ("writes", writes::measure),
    ("deploys", deploys::measure),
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
