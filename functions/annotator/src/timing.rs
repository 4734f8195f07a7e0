//! How long things may take, the one backoff, and the one way to wait for Cloud Map.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{sleep, timeout};

/// ECS's reads are eventually consistent: what is younger than this may be MISSING and yet exist.
pub(crate) const CONSISTENCY_WINDOW: Duration = Duration::from_secs(5 * 60);
/// How long a chain of requeues waits for a health check, for ECS's own instance, or for room.
pub(crate) const READY_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// Longer than a stale read and a write's operation together. So a read this long after a change
/// knows more than the reconcile that made it.
pub(crate) const RECHECK_AFTER: Duration = Duration::from_secs(40);
/// How long to wait for a change that Cloud Map has accepted to show.
pub(crate) const OPERATION_TIMEOUT: Duration = Duration::from_secs(4);

const FIRST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_millis(400);

/// 1 s, 2 s, 4 s, ... up to about four minutes.
pub(crate) fn backoff(attempts: u8) -> Duration {
    Duration::from_secs(1 << attempts.min(8))
}

/// Whether `holds` comes true within `limit`.
pub(crate) async fn poll_until<F: Future<Output = bool>>(
    limit: Duration,
    holds: impl Fn() -> F,
) -> bool {
    let poll = async {
        let mut pause = FIRST_POLL;
        loop {
            sleep(pause).await;
            if holds().await {
                return;
            }
            pause = LONGEST_POLL.min(pause * 2);
        }
    };
    timeout(limit, poll).await.is_ok()
}

/// `time` plus `span`. The time may be from a message, and so near the end of all time.
pub(crate) fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// Whether less than `span` has passed since `time`.
pub(crate) fn is_within(span: Duration, time: Timestamp, now: Timestamp) -> bool {
    now < after(time, span)
}
