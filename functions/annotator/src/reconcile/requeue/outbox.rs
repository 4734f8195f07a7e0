//! The *travel together* rule: looks that are nearly due together share a message, and so an ECS call.
//!
//! A queued message cannot be added to. So a new one repeats the looks of the last, and the worker
//! passes over the earlier copies. Another worker takes them as it would any repeated message.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use model::{ClusterArn, TaskId};
use shared::aws::AwsError;

use super::rules::Requeue;
use crate::cache::Cache;
use crate::queue::Queue;
use crate::reconcile::request::{Origin, Request};

/// It bounds what the other worker repeats. In a burst, the queue's batches do the sharing.
const MAX_TOGETHER: usize = 10;

/// What one worker has queued lately.
#[derive(Default)]
pub(crate) struct Outbox {
    last: Cache<(ClusterArn, Timing), Sent>,
    /// The messages that a later one repeats, by when they are due.
    repeated: Cache<(ClusterArn, Option<Timestamp>), Vec<Request>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Timing {
    delay: Duration,
    slack: Duration,
}

#[derive(Clone)]
struct Sent {
    looks: Vec<Request>,
    /// When the oldest of them was first queued.
    since: Timestamp,
}

impl Outbox {
    /// Returns the tasks whose looks could not be queued.
    pub async fn send(
        &self,
        queue: &Queue,
        requeues: Vec<Requeue>,
        now: Timestamp,
    ) -> Vec<(TaskId, AwsError)> {
        let mut messages = BTreeMap::<_, Vec<_>>::new();
        for Requeue { delay, slack, request } in requeues {
            let key = (request.cluster.clone(), Timing { delay, slack });
            messages.entry(key).or_default().push(request);
        }
        let sends = messages.into_iter().map(async |(key, looks)| {
            let error = self.send_one(queue, key, &looks, now).await.err();
            looks.into_iter().filter_map(move |it| Some((it.task, error.clone()?)))
        });
        join_all(sends).await.into_iter().flatten().collect()
    }

    /// Whether a message that is due later has this look too.
    pub fn has_repeated(&self, look: &Request) -> bool {
        self.repeated.get(&(look.cluster.clone(), look.due_at)).is_some_and(|it| it.contains(look))
    }

    async fn send_one(
        &self,
        queue: &Queue,
        key: (ClusterArn, Timing),
        new: &[Request],
        now: Timestamp,
    ) -> Result<(), AwsError> {
        let Timing { delay, slack } = key.1;
        let can_wait = |last: &Sent| {
            Duration::try_from(now.duration_since(last.since)).is_ok_and(|it| it < slack)
                && last.looks.len() + new.len() <= MAX_TOGETHER
        };
        let Sent { looks: earlier, since } =
            self.last.get(&key).filter(can_wait).unwrap_or(Sent { looks: Vec::new(), since: now });
        let due_at = now.checked_add(delay).ok().filter(|_| !slack.is_zero());
        let as_received = |it: &Request| Request {
            due_at,
            origin: Origin::Queue,
            carries_traffic: false,
            ..it.clone()
        };
        let looks: Vec<_> = earlier.iter().chain(new).map(as_received).collect();
        queue.send_looks(&looks, delay).await?;
        // Copies that are due at the same moment cannot be told apart.
        if let Some(was_due) = earlier.first().map(|it| it.due_at).filter(|it| *it < due_at) {
            self.repeated.put((key.0.clone(), was_due), earlier);
        }
        if !slack.is_zero() {
            self.last.put(key, Sent { looks, since });
        }
        Ok(())
    }
}
