//! Results, printed as they come.

use std::time::Duration;

/// What one job took of the machine.
#[derive(Clone, Copy)]
pub struct Usage {
    pub cpu: Duration,
    pub peak_mib: f64,
}

pub struct Table {
    missed: usize,
}

impl Table {
    pub fn new() -> Self {
        println!("| Measure | Result | Target | Holds |\n|---|---|---|---|");
        Self { missed: 0 }
    }

    pub fn target(&mut self, measure: &str, result: &str, target: &str, holds: bool) {
        self.missed += usize::from(!holds);
        println!("| {measure} | {result} | {target} | {} |", if holds { "yes" } else { "**no**" });
    }

    /// Holds a job with ten times the `things` against the small one.
    pub fn tenfold(&mut self, things: &str, small: Usage, large: Usage) {
        let cpu = large.cpu.div_duration_f64(small.cpu);
        let memory = large.peak_mib / small.peak_mib;
        self.target(
            &format!("Ten times the {things}"),
            &format!(
                "{cpu:.1} times the CPU, {}; {memory:.1} times the memory, {:.0} MiB",
                ms(large.cpu),
                large.peak_mib
            ),
            "at most 12 times",
            cpu <= 12.0 && memory <= 12.0,
        );
    }

    /// A figure that has no target.
    pub fn note(&self, measure: &str, result: &str) {
        println!("| {measure} | {result} | | |");
    }

    pub fn all_hold(&self) -> bool {
        self.missed == 0
    }
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

pub fn ms(time: Duration) -> String {
    format!("{:.0} ms", time.as_secs_f64() * 1000.0)
}
