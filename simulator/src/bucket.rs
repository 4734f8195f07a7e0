//! AWS's rate limits, which are token buckets for the whole account.

use std::collections::BTreeMap;
use std::time::Duration;

/// One limit.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub name: &'static str,
    pub burst: f64,
    pub per_second: f64,
}

/// The tokens of each limit, and when they were counted.
#[derive(Default)]
pub(crate) struct Buckets(BTreeMap<&'static str, (f64, Duration)>);

impl Buckets {
    /// Whether there was a token to take.
    pub fn take(&mut self, limit: Limit, now: Duration) -> bool {
        let (tokens, at) = self.0.entry(limit.name).or_insert((limit.burst, now));
        *tokens = (*tokens + (now - *at).as_secs_f64() * limit.per_second).min(limit.burst);
        *at = now;
        let has_token = *tokens >= 1.0;
        *tokens -= f64::from(u8::from(has_token));
        has_token
    }
}
