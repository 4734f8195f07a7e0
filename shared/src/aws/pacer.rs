//! A rate limiter for our calls. AWS's limits are per account, and ECS's deployments use them too.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

/// A token bucket on tokio's clock, which a simulation can pause; `governor` has its own clock.
#[derive(Debug)]
pub struct Pacer {
    interval: Duration,
    burst: Duration,
    /// When the bucket is full again.
    full_at: Mutex<Instant>,
}

impl Pacer {
    /// Allows `burst` calls at once, and then `per_second`.
    pub fn new(per_second: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1) / per_second;
        Self { interval, burst: interval * (burst - 1), full_at: Mutex::new(Instant::now()) }
    }

    /// Waits for a turn. A caller that gives up takes no token.
    pub async fn turn(&self) {
        let mut full_at = self.full_at.lock().await;
        if let Some(due) = full_at.checked_sub(self.burst).filter(|due| *due > Instant::now()) {
            sleep_until(due).await;
        }
        *full_at = (*full_at).max(Instant::now()) + self.interval;
    }

    /// Takes a turn if one is free now.
    pub async fn try_turn(&self) -> bool {
        futures::poll!(std::pin::pin!(tokio::task::coop::unconstrained(self.turn()))).is_ready()
    }
}
