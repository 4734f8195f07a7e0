//! From Lambda's payload to its response: one message, or an SQS batch with partial failures.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent, SqsMessage};
use futures::future::join_all;
use serde_json::{Value, json};
use shared::aws::causes;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use super::event::Message;
use crate::error::{Error, MessageError};
use crate::failure::Failure;
use crate::reconcile::{Batch, Key, Lane, Reconciler, Request};
use crate::sweep::{Sweep, Sweeper, TURN, Turn};
use crate::timing::backoff;

/// The end of the function's timeout, kept free to schedule the redelivery of failed messages.
const RESERVE: Duration = Duration::from_secs(6);
/// The check of the settings runs before every message, including stops, so it has a short timeout.
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the check is skipped after it has failed or timed out.
const CHECK_PAUSE: Duration = Duration::from_secs(60);

/// The result of one invocation.
#[derive(Debug)]
pub struct Handled {
    /// The response to Lambda.
    pub response: Result<Value, Error>,
    /// The metrics for CloudWatch.
    pub metrics: Vec<(&'static str, f64)>,
}

/// What a worker remembers between invocations, besides its reconciler's caches.
#[derive(Debug, Default)]
pub(crate) struct Handler {
    sweeper: Sweeper,
    check_failed_at: Mutex<Option<Instant>>,
}

impl Handler {
    pub async fn handle(
        &self,
        reconciler: &Reconciler,
        payload: Value,
        time_left: Duration,
    ) -> Handled {
        let deadline = Instant::now() + time_left - RESERVE.min(time_left / 4);
        let invocation = Invocation { reconciler, sweeper: &self.sweeper, deadline };
        let response = async {
            self.check_settings(reconciler).await?;
            invocation.answer(payload).await
        };
        Handled { response: response.await, metrics: reconciler.metrics.take() }
    }

    /// Fails only for a wrong setting. Other errors are ignored, because later calls report them.
    async fn check_settings(&self, reconciler: &Reconciler) -> Result<(), Error> {
        let mut failed_at = self.check_failed_at.lock().await;
        if failed_at.is_none_or(|at| at.elapsed() > CHECK_PAUSE) {
            match timeout(CHECK_TIMEOUT, reconciler.store.verify()).await {
                Ok(Ok(())) => {}
                Ok(Err(error @ shared::Error::Setting(_))) => return Err(error.into()),
                _ => *failed_at = Some(Instant::now()),
            }
        }
        Ok(())
    }
}

struct Invocation<'a> {
    reconciler: &'a Reconciler,
    sweeper: &'a Sweeper,
    deadline: Instant,
}

impl Invocation<'_> {
    async fn answer(&self, payload: Value) -> Result<Value, Error> {
        if payload.get("Records").is_none() {
            let results = self.run(vec![Message::from_value(payload)]).await;
            return results.into_iter().collect::<Result<(), _>>().map(|()| json!({}));
        }
        let SqsEvent { records, .. } = serde_json::from_value(payload)
            .map_err(|_| MessageError::new("Records is not an SQS batch"))?;
        let messages =
            records.iter().map(|it| Message::from_body(it.body.as_deref().unwrap_or_default()));
        let results = self.run(messages.collect()).await;

        let mut response = SqsBatchResponse::default();
        let mut redeliveries = Vec::new();
        for (record, result) in records.iter().zip(results) {
            let Err(error) = result else { continue };
            let id = record.message_id.as_deref().unwrap_or_default();
            tracing::error!(message_id = id, error = causes(&error), "a message failed");
            response.add_failure(id);
            redeliveries.push(self.schedule_redelivery(record));
        }
        // If this is cut short the messages still come back, only later.
        let _ = timeout_at(self.deadline + RESERVE / 2, join_all(redeliveries)).await;
        Ok(json!(response))
    }

    async fn schedule_redelivery(&self, record: &SqsMessage) {
        let Some(receipt) = &record.receipt_handle else { return };
        let received =
            record.attributes.get("ApproximateReceiveCount").and_then(|it| it.parse().ok());
        let delay = backoff(received.unwrap_or(1));
        let queue = record.event_source_arn.as_deref();
        if let Err(error) = self.reconciler.queue.return_after(queue, receipt, delay).await {
            let message_id = &record.message_id;
            let error = causes(&error);
            tracing::warn!(message_id, error, "a message will come back late");
        }
    }

    /// Reconciles for all events and requeues together, then runs sweeps. Returns a result for each
    /// message.
    async fn run(&self, messages: Vec<Result<Message, MessageError>>) -> Vec<Result<(), Error>> {
        let is_stop = |it: &Result<_, _>| matches!(it, Ok(Message::Event(event)) if event.stopped);
        let lane = if messages.iter().all(is_stop) { Lane::Stops } else { Lane::Main };
        let requests: Vec<_> = messages
            .iter()
            .map(|it| it.as_ref().map(|it| self.requests_of(it)).unwrap_or_default())
            .collect();
        let dropped = self.reconcile(requests.concat(), lane).await;

        let mut results = Vec::new();
        let mut sweeps = Vec::new();
        let turn = Turn { end: Instant::now() + TURN, deadline: self.deadline };
        for (message, requests) in messages.into_iter().zip(requests) {
            results.push(match message {
                Err(error) => Err(error.into()),
                // Drop a second copy of one sweep. If each copy queued a continuation, each of
                // those could be delivered twice too, and the copies would multiply.
                Ok(Message::Sweep(sweep)) if sweeps.iter().any(|it| sweep.is_copy_of(it)) => Ok(()),
                Ok(Message::Sweep(sweep)) => {
                    sweeps.push(Sweep::clone(&sweep));
                    let run = self.sweeper.run(self.reconciler, *sweep, turn);
                    let ran = timeout_at(self.deadline, run).await;
                    ran.unwrap_or_else(|_| Err(Failure::out_of_time().into()))
                }
                Ok(Message::Event(_) | Message::Requeues(_)) => {
                    let failure = requests.iter().find_map(|request| dropped.get(&request.key));
                    failure.map_or(Ok(()), |failure| Err(failure.clone().into()))
                }
            });
        }
        results
    }

    fn requests_of(&self, message: &Message) -> Vec<Request> {
        let settings = self.reconciler.store.settings();
        let now = self.reconciler.clock.now();
        match message {
            // A task sends several events as it stops, and the first is enough.
            Message::Event(event) if self.reconciler.has_handled_stop(&event.task) => Vec::new(),
            Message::Event(event) if settings.watches(&event.cluster) => {
                Vec::from_iter(event.request(&self.reconciler.store, now))
            }
            Message::Requeues(all) => all.iter().filter_map(|it| it.request(now)).collect(),
            Message::Event(_) | Message::Sweep(_) => Vec::new(),
        }
    }

    /// Returns the keys that have work left but no requeue. Their messages must be redelivered.
    async fn reconcile(&self, requests: Vec<Request>, lane: Lane) -> BTreeMap<Key, Failure> {
        if requests.is_empty() {
            return BTreeMap::new();
        }
        let batch = Batch::for_queue(lane, self.deadline);
        // If the layout (placement and shard count) has changed, replace the old marker even if
        // there is nothing to write: the old records now miss this batch's events. On an error, the
        // first write tries again and reports it.
        let claim = timeout_at(self.deadline, self.reconciler.claim_marker());
        let (reports, _) = futures::join!(self.reconciler.reconcile(requests, batch), claim);
        let mut dropped = BTreeMap::new();
        for report in reports {
            for _ in &report.failures {
                self.reconciler.metrics.count("FailedLooks");
            }
            if let Some(failure) = report.dropped {
                dropped.insert(report.key, failure);
            }
        }
        dropped
    }
}
