//! Results, printed as they come.

use std::time::Duration;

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
