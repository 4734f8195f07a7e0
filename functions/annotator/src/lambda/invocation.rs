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
use crate::failure::{Failure, Kind};
use crate::queue::backoff;
use crate::reconcile::{Batch, Index, Reconciler, Request, RequestKey};
use crate::sweep::{Sweep, Sweeper, TURN, Turn};

/// Kept back from the function's time-out, to hand failed messages back.
const RESERVE: Duration = Duration::from_secs(6);
/// The check of the settings stands in front of every stop, so it gets this long, and after a
/// failed call it pauses.
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
const CHECK_PAUSE: Duration = Duration::from_secs(60);

/// The result of one invocation.
#[derive(Debug)]
pub struct Handled {
    /// What Lambda is told.
    pub response: Result<Value, Error>,
    /// What CloudWatch is told.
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

    /// Anything but a wrong setting is left to the calls that need the answer.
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

        let (mut response, mut returns) = (SqsBatchResponse::default(), Vec::new());
        for (record, result) in records.iter().zip(results) {
            let Err(error) = result else { continue };
            let id = record.message_id.as_deref().unwrap_or_default();
            tracing::error!(message_id = id, error = causes(&error), "a message failed");
            response.add_failure(id);
            returns.push(self.hand_back(record));
        }
        // If this is cut short the messages still come back, only later.
        let _ = timeout_at(self.deadline + RESERVE / 2, join_all(returns)).await;
        Ok(json!(response))
    }

    async fn hand_back(&self, record: &SqsMessage) {
        let Some(receipt) = &record.receipt_handle else { return };
        let received =
            record.attributes.get("ApproximateReceiveCount").and_then(|it| it.parse().ok());
        let delay = backoff(received.unwrap_or(1));
        if let Err(error) = self.reconciler.queue.return_after(receipt, delay).await {
            let (message_id, error) = (&record.message_id, causes(&error));
            tracing::warn!(message_id, error, "a message will come back late");
        }
    }

    /// One result for each message.
    async fn run(&self, messages: Vec<Result<Message, MessageError>>) -> Vec<Result<(), Error>> {
        let requests: Vec<_> = messages
            .iter()
            .map(|it| it.as_ref().map(|it| self.requests_of(it)).unwrap_or_default())
            .collect();
        let to_retry = self.reconcile(requests.concat()).await;

        let (mut results, mut sweeps) = (Vec::new(), Vec::new());
        let turn = Turn { end: Instant::now() + TURN, deadline: self.deadline };
        for (message, requests) in messages.into_iter().zip(requests) {
            let finish = async {
                match message? {
                    // Queued again, each copy could be delivered twice in its turn, without end.
                    Message::Sweep(sweep) if sweeps.iter().any(|it| sweep.is_copy_of(it)) => Ok(()),
                    Message::Sweep(sweep) => {
                        sweeps.push(Sweep::clone(&sweep));
                        self.sweeper.run(self.reconciler, *sweep, turn).await
                    }
                    Message::Event(_) | Message::Looks(_) => self.retry(requests, &to_retry).await,
                }
            };
            let finished = timeout_at(self.deadline, finish).await;
            results.push(finished.unwrap_or_else(|_| Err(Failure::out_of_time().into())));
        }
        results
    }

    fn requests_of(&self, message: &Message) -> Vec<Request> {
        let settings = self.reconciler.store.settings();
        match message {
            Message::Event(event) if settings.watches(&event.cluster) && event.is_cue() => {
                let copies_tags = !settings.allow_list.tag_prefixes.is_empty();
                vec![event.request(self.reconciler.clock.now(), copies_tags)]
            }
            Message::Looks(requests) => requests.clone(),
            Message::Event(_) | Message::Sweep(_) => Vec::new(),
        }
    }

    /// Returns the requests that should be tried again.
    async fn reconcile(&self, requests: Vec<Request>) -> BTreeMap<RequestKey, Failure> {
        let batch = Batch { index: &Index::default(), writes: true, deadline: self.deadline };
        if requests.is_empty() {
            return BTreeMap::new();
        }
        // Also with nothing to write: another layout's answers now miss this batch's starts and stops.
        // A failure here is met again, and reported, by the first write.
        let marker = self.reconciler.marker();
        let claim = timeout_at(self.deadline, marker.claim_once());
        let (outcomes, _) = futures::join!(self.reconciler.reconcile(requests, batch), claim);
        let mut to_retry = BTreeMap::new();
        for outcome in outcomes {
            let (request, Some(failure)) = (outcome.request, outcome.failure) else { continue };
            let (reason, retried) = (failure.reason, failure.kind != Kind::Permanent);
            tracing::warn!(task = %request.task, %reason, error = failure.message, retried, "a look failed");
            self.reconciler.metrics.count("FailedLooks");
            to_retry.extend((retried && !failure.is_requeued).then(|| (request.key(), failure)));
        }
        to_retry
    }

    /// A message fails only if all its requests did. Otherwise the failed ones move to a message of
    /// their own, so that they neither repeat the others nor take them to the dead-letter queue.
    async fn retry(
        &self,
        mut requests: Vec<Request>,
        failed: &BTreeMap<RequestKey, Failure>,
    ) -> Result<(), Error> {
        let all = requests.len();
        requests.retain(|request| failed.contains_key(&request.key()));
        match requests.first().and_then(|request| failed.get(&request.key())) {
            None => Ok(()),
            Some(failure) if requests.len() == all => Err(failure.clone().into()),
            Some(_) => Ok(self.reconciler.queue.send_looks(&requests, backoff(1)).await?),
        }
    }
}
