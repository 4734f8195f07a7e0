//! What one invocation did, for CloudWatch.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// Every invocation reports these, even when they are zero.
const COUNTERS: [&str; 4] = ["Writes", "NewInstances", "Removals", "FailedLooks"];

#[derive(Debug, Default)]
pub(crate) struct Metrics(Mutex<BTreeMap<&'static str, f64>>);

impl Metrics {
    pub fn count(&self, name: &'static str) {
        *self.0.lock().entry(name).or_default() += 1.0;
    }

    pub fn set(&self, name: &'static str, value: f64) {
        self.0.lock().insert(name, value);
    }

    pub fn take(&self) -> Vec<(&'static str, f64)> {
        let mut values = std::mem::take(&mut *self.0.lock());
        let counters = COUNTERS.map(|name| (name, values.remove(name).unwrap_or_default()));
        counters.into_iter().chain(values).collect()
    }
}
