//! A value with its past, for stale reads.

use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct History<T>(Vec<(Duration, T)>);

impl<T> History<T> {
    pub fn new(now: Duration, value: T) -> Self {
        Self(vec![(now, value)])
    }

    pub fn push(&mut self, now: Duration, value: T) {
        self.0.push((now, value));
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, value)| value)
    }

    pub fn latest(&self) -> &T {
        &self.0.last().expect("a history starts with a value").1
    }

    /// `None` before the first value.
    pub fn at(&self, time: Duration) -> Option<&T> {
        self.0.iter().rev().find(|(since, _)| *since <= time).map(|(_, value)| value)
    }
}
