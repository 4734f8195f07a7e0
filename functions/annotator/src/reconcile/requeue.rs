//! Requeues: a key is reconciled again by sending a delayed message to the queue.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use model::{ClusterArn, TaskId};
use serde::{Deserialize, Serialize};
use serde_json::json;
use shared::placement::CloudMapService;

use super::request::{Hint, Key, Request, Write};
use crate::cache::Cache;
use crate::failure::Failure;
use crate::queue::Queue;
use crate::timing::{RECHECK_AFTER, after};

/// As many as one `DescribeTasks` call takes, and far under SQS's size limit.
const HINTS_PER_MESSAGE: usize = 100;
/// The most hints for which `join_chains` copies hints between two chains. Both chains read those
/// tasks until one is dropped, which would cost too much for more.
const MAX_JOINED_HINTS: usize = 20;

/// A request, and how long to wait before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Requeue {
    pub delay: Duration,
    pub request: Request,
}

/// A request in its queue format. The fields other than `request` are an earlier release's format,
/// which named one task. We read them as one hint, and write the required ones so that a downgrade
/// can read our messages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requeued {
    #[serde(default)]
    request: Option<Request>,
    cluster: ClusterArn,
    /// The first hinted task, or a placeholder if the request has no hint.
    #[serde(default)]
    task: String,
    created_at: Timestamp,
    #[serde(default, skip_serializing)]
    group: Option<String>,
    #[serde(default, skip_serializing)]
    version: u64,
    #[serde(default, skip_serializing)]
    stopped: bool,
    #[serde(default, skip_serializing)]
    follows: Vec<Followed>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct Followed {
    #[serde(rename = "site")]
    cloud_map_service: CloudMapService,
}

impl Requeued {
    fn new(request: Request) -> Self {
        let first = request.hints.first_key_value();
        Self {
            cluster: request.key.cluster.clone(),
            task: first.map_or("none", |(task, _)| task.as_str()).to_owned(),
            created_at: first.map(|(_, hint)| hint.created_at).unwrap_or_default(),
            request: Some(request),
            group: None,
            version: 0,
            stopped: false,
            follows: Vec::new(),
        }
    }

    /// The request. `None` for an earlier release's message that has no valid task id.
    pub(crate) fn request(&self, now: Timestamp) -> Option<Request> {
        if self.request.is_some() {
            return self.request.clone();
        }
        let task: TaskId = self.task.parse().ok()?;
        let mut hint = Hint {
            stopped: self.stopped,
            recheck_at: Some(after(now, RECHECK_AFTER)),
            ..Hint::new(self.version, self.created_at)
        };
        for Followed { cloud_map_service } in &self.follows {
            hint.add_write(Write {
                cloud_map_service: cloud_map_service.clone(),
                digest: None,
                at: now,
                is_seen: true,
            });
        }
        let key = Key::new(&self.cluster, self.group.as_deref().unwrap_or_default(), &task);
        Some(Request { compares_all: true, ..Request::for_task(key, task, hint, now) })
    }
}

/// For each key, the last request that this worker queued. It is used to drop duplicate chains.
#[derive(Default)]
pub(super) struct Requeues(Cache<Key, Request>);

impl Requeues {
    /// Forgets a queued request once it has arrived. If it arrived early, its own requeue would
    /// otherwise be dropped as a duplicate of it.
    pub fn note_arrival(&self, request: &Request) {
        if self.0.get(&request.key).is_some_and(|queued| queued.due_at == request.due_at) {
            self.0.remove(&request.key);
        }
    }

    /// Queues each of `requeues`, unless a queued request covers it and is due no later. Requeues
    /// with the same delay share a message, so that they also share their ECS calls. Returns the
    /// keys that could not be queued.
    pub async fn send(
        &self,
        queue: &Queue,
        requeues: Vec<Requeue>,
        now: Timestamp,
    ) -> BTreeMap<Key, Failure> {
        let new = requeues.into_iter().filter_map(|it| self.join_chains(it, now));
        let sends = into_messages(new).into_iter().map(|(delay, requests)| async move {
            let requeued = Vec::from_iter(requests.iter().cloned().map(Requeued::new));
            (queue.send(json!({ "looks": requeued }), delay).await, requests)
        });
        let mut unsent = BTreeMap::new();
        for (result, requests) in join_all(sends).await {
            for request in requests {
                let key = request.key.clone();
                match &result {
                    Ok(()) => self.0.put(key, request),
                    Err(error) => {
                        unsent.insert(key, shared::Error::from(error.clone()).into());
                    }
                }
            }
        }
        unsent
    }

    /// Returns `None` if a queued request covers `requeue` and is due no later. Otherwise it copies
    /// that request's unsettled hints into `requeue`, so that the other chain is dropped as the
    /// duplicate next time.
    fn join_chains(&self, mut requeue: Requeue, now: Timestamp) -> Option<Requeue> {
        let due_at = after(now, requeue.delay);
        requeue.request.due_at = Some(due_at);
        let is_earlier = |it: &Request| it.due_at.is_some_and(|at| now < at && at <= due_at);
        let Some(queued) = self.0.get(&requeue.request.key).filter(is_earlier) else {
            return Some(requeue);
        };
        if queued.covers(&requeue.request) {
            return None;
        }
        let hints = &mut requeue.request.hints;
        if hints.len() + queued.hints.len() <= MAX_JOINED_HINTS {
            for (task, hint) in queued.hints.into_iter().filter(|(_, hint)| !hint.is_settled) {
                hints.entry(task).or_insert(hint);
                requeue.request.until = requeue.request.until.max(queued.until);
            }
        }
        Some(requeue)
    }
}

/// Packs requeues into messages, each a delay with its requests. A request with too many hints for
/// one message is split.
fn into_messages(requeues: impl Iterator<Item = Requeue>) -> Vec<(Duration, Vec<Request>)> {
    let size = |request: &Request| request.hints.len().max(1);
    let mut messages: Vec<(Duration, Vec<Request>)> = Vec::new();
    for Requeue { delay, mut request } in requeues {
        let mut hints = std::mem::take(&mut request.hints).into_iter();
        loop {
            let hints_of_part = hints.by_ref().take(HINTS_PER_MESSAGE).collect();
            let part = Request { hints: hints_of_part, ..request.clone() };
            let with_room = messages.iter_mut().find(|(its_delay, requests)| {
                let used: usize = requests.iter().map(size).sum();
                *its_delay == delay && used + size(&part) <= HINTS_PER_MESSAGE
            });
            match with_room {
                Some((_, requests)) => requests.push(part),
                None => messages.push((delay, vec![part])),
            }
            if hints.len() == 0 {
                break;
            }
        }
    }
    messages
}
