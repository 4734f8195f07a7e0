//! Timeouts, the retry backoff, and polling until a Cloud Map write is visible.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{sleep, timeout};

/// ECS's reads are eventually consistent: it may report a task or service younger than this as
/// MISSING, although it exists.
pub(crate) const CONSISTENCY_WINDOW: Duration = Duration::from_secs(5 * 60);
/// How long a chain of requeues waits for a health check, for ECS's own instance, or for room.
pub(crate) const READY_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// How long after a write the task or service is checked again. It is longer than a read can be
/// stale plus the time that a write takes, so the recheck sees whatever the first reconcile missed.
pub(crate) const RECHECK_AFTER: Duration = Duration::from_secs(40);
/// How long to wait for a write that Cloud Map has accepted to become visible.
pub(crate) const OPERATION_TIMEOUT: Duration = Duration::from_secs(4);

const FIRST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_millis(400);

/// 1 s, 2 s, 4 s, ... up to about four minutes.
pub(crate) fn backoff(attempts: u8) -> Duration {
    Duration::from_secs(1 << attempts.min(8))
}

/// Polls `condition` until it is true. Returns false if `limit` passes first.
pub(crate) async fn poll_until<F: Future<Output = bool>>(
    limit: Duration,
    condition: impl Fn() -> F,
) -> bool {
    let poll = async {
        let mut pause = FIRST_POLL;
        loop {
            sleep(pause).await;
            if condition().await {
                return;
            }
            pause = LONGEST_POLL.min(pause * 2);
        }
    };
    timeout(limit, poll).await.is_ok()
}

/// `time` plus `span`, saturating. The time may come from a message, so it can be any value.
pub(crate) fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// Whether less than `span` has passed since `time`.
pub(crate) fn is_within(span: Duration, time: Timestamp, now: Timestamp) -> bool {
    now < after(time, span)
}
