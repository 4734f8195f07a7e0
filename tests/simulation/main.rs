//! Deterministic simulation: the real annotator and discovery code, through the real SDK, on a
//! virtual clock, under seeded faults. `docs/dev/simulation.md` has what it proves.
//!
//! `SEEDS=1000..2000` chooses the schedules, and `SEEDS=1234` replays one and prints its history.
//! `SIMULATION_SECONDS` ends the run early. With `KEEP_GOING=1` it reports every seed that fails.

mod checks;
mod choice;
mod company;
mod company_checks;
mod functions;
mod history;
mod poller;
mod report;
mod router_checks;
mod run;
mod schedule;
mod scheduler;
mod share_checks;
mod troubles;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use report::Report;
use schedule::{FaultProfile, Schedule};

const CI_SEEDS: Range<u64> = 0..60;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return CI_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is a seed, or FIRST..END");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

#[test]
fn every_schedule_keeps_the_guarantees() {
    let (seeds, started) = (seeds(), Instant::now());
    let limit =
        std::env::var("SIMULATION_SECONDS").map_or(u64::MAX, |it| it.parse().expect("seconds"));
    let next = AtomicU64::new(seeds.start);
    let failed = AtomicU64::new(0);
    let work = || {
        let mut report = Report::default();
        while started.elapsed() < Duration::from_secs(limit) {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= seeds.end {
                break;
            }
            let schedule = Schedule::from_seed(seed);
            let (history, verdict) = run::run(&schedule);
            if seeds.end - seeds.start == 1 {
                println!("{schedule:#?}\n{history}");
            }
            match verdict {
                Ok(findings) => report.add(&schedule, &history, findings),
                Err(violation) if std::env::var_os("KEEP_GOING").is_some() => {
                    eprintln!("seed {seed}: {violation}");
                    failed.fetch_add(1, Ordering::Relaxed);
                }
                Err(violation) => {
                    next.store(seeds.end, Ordering::Relaxed);
                    panic!("seed {seed}: {violation}\nreplay it with `make simulate SEEDS={seed}`");
                }
            }
        }
        report
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let report = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a schedule failed"))
            .fold(Report::default(), Report::merge)
    });
    println!("{report}in {} s on {cores} cores", started.elapsed().as_secs());
    assert_eq!(failed.into_inner(), 0, "so many schedules failed");
}

#[test]
fn a_seed_replays_exactly() {
    let hostile = (0..).map(Schedule::from_seed).filter(|it| it.profile == FaultProfile::Hostile);
    for schedule in hostile.take(3).chain([Schedule::from_seed(3)]) {
        let history = || run::run(&schedule).0.to_string();
        assert_eq!(history(), history(), "seed {}", schedule.seed);
    }
}
