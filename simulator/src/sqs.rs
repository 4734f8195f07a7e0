//! The stack's two queues as the template sets them up, and Lambda's pollers on them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use crate::protocol::{Reply, items, refuse, reply, text, unknown};
use crate::world::World;
use crate::{Fault, Simulator};

/// The URL of the queue of dead letters, which can only be counted.
pub const DEAD_LETTER_QUEUE_URL: &str = "http://127.0.0.1/123456789012/dead-letters";
/// The URL of the queue.
pub const QUEUE_URL: &str = "http://127.0.0.1/123456789012/cloudmap-sd";
/// The URL of the queue of stops.
pub const STOP_QUEUE_URL: &str = "http://127.0.0.1/123456789012/cloudmap-sd-stops";

const VISIBILITY: Duration = Duration::from_secs(360);
const MAX_RECEIVES: u32 = 10;
const BATCH_SIZE: usize = 10;
const MAX_BODY: usize = 256 * 1024;
const MAX_DELAY_SECONDS: u64 = 900;

/// One of the stack's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// It gets the events of stops, and nothing else.
    Stops,
    /// It gets the other events, and whatever is sent to [`QUEUE_URL`].
    Main,
}

impl Queue {
    /// Its ARN.
    pub fn arn(self) -> &'static str {
        match self {
            Self::Stops => "arn:aws:sqs:us-east-1:123456789012:cloudmap-sd-stops",
            Self::Main => "arn:aws:sqs:us-east-1:123456789012:cloudmap-sd",
        }
    }
}

#[derive(Default)]
pub(crate) struct Queues {
    messages: BTreeMap<u64, Message>,
    dead_letters: Vec<String>,
}

struct Message {
    queue: Queue,
    body: String,
    visible_at: Duration,
    receives: u32,
}

/// Messages that the poller has received.
#[derive(Clone, Debug)]
pub struct Batch {
    /// The function's payload.
    pub payload: Value,
    ids: Vec<u64>,
}

impl Queues {
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }
}

impl Simulator {
    /// Puts a message on the queue, as the schedule does.
    pub fn send_message(&self, body: impl Into<String>) {
        self.change(|world| world.enqueue(Queue::Main, body.into(), Duration::ZERO));
    }

    /// The bodies of the messages on both queues, visible or not.
    pub fn queued(&self) -> Vec<String> {
        self.world().queue.messages.values().map(|message| message.body.clone()).collect()
    }

    /// Drops every message on both queues, and returns their bodies.
    pub fn purge_queue(&self) -> Vec<String> {
        std::mem::take(&mut self.world().queue.messages).into_values().map(|it| it.body).collect()
    }

    /// The bodies of the messages in the dead-letter queue.
    pub fn dead_letters(&self) -> Vec<String> {
        self.world().queue.dead_letters.clone()
    }

    /// The messages that are visible now on one of the queues, if there are any. Stops come first.
    pub fn try_receive(&self) -> Option<Batch> {
        self.world().receive_any()
    }

    /// Waits for messages on either queue.
    pub async fn receive(&self) -> Batch {
        self.wait_for(|world| world.receive_any().ok_or_else(|| world.time_to_next_change())).await
    }

    /// Waits for messages on one queue.
    pub async fn receive_from(&self, queue: Queue) -> Batch {
        self.wait_for(|world| {
            world.receive(queue).ok_or_else(|| world.time_to_next_change_of(&[queue]))
        })
        .await
    }

    /// How long until a message becomes visible or something else happens by itself.
    pub fn time_to_next_change(&self) -> Option<Duration> {
        self.world().time_to_next_change()
    }

    /// Deletes the messages of `batch` that the function's `response` does not list as failed.
    /// After an invocation that failed as a whole, do not call it.
    pub fn complete(&self, batch: &Batch, response: &Value) {
        let failed = items(response, "batchItemFailures");
        let done = batch
            .ids
            .iter()
            .filter(|id| !failed.iter().any(|it| it["itemIdentifier"] == message_id(**id)));
        self.change(|world| done.for_each(|id| drop(world.queue.messages.remove(id))));
    }
}

fn message_id(id: u64) -> String {
    format!("00000000-0000-4000-8000-{id:012}")
}

impl World {
    pub fn enqueue(&mut self, queue: Queue, body: String, delay: Duration) {
        let mut delays = vec![delay];
        if self.happens(Fault::RepeatedMessage) {
            delays.push(delay + self.up_to(Duration::from_secs(5)));
        }
        for delay in delays {
            let message =
                Message { queue, body: body.clone(), visible_at: self.now + delay, receives: 0 };
            let id = self.next_serial();
            self.queue.messages.insert(id, message);
        }
    }

    fn time_to_next_change(&self) -> Option<Duration> {
        self.time_to_next_change_of(&[Queue::Stops, Queue::Main])
    }

    fn time_to_next_change_of(&self, queues: &[Queue]) -> Option<Duration> {
        let messages = self.queue.messages.values().filter(|it| queues.contains(&it.queue));
        let visible = messages.map(|message| message.visible_at);
        visible.chain(self.next_action()).min().map(|time| time.saturating_sub(self.now))
    }

    fn receive_any(&mut self) -> Option<Batch> {
        self.receive(Queue::Stops).or_else(|| self.receive(Queue::Main))
    }

    fn receive(&mut self, queue: Queue) -> Option<Batch> {
        let (now, Queues { messages, dead_letters }) = (self.now, &mut self.queue);
        let spent =
            messages.extract_if(.., |_, it| it.visible_at <= now && it.receives >= MAX_RECEIVES);
        dead_letters.extend(spent.map(|(_, message)| message.body));

        let mut visible: Vec<_> = messages
            .iter_mut()
            .filter(|(_, it)| it.queue == queue && it.visible_at <= now)
            .collect();
        visible.sort_by_key(|(_, message)| message.visible_at);
        visible.truncate(BATCH_SIZE);
        // A standard queue keeps no order.
        self.rng.shuffle(&mut visible);
        let (ids, records): (Vec<_>, Vec<_>) = visible
            .into_iter()
            .map(|(id, message)| {
                (message.visible_at, message.receives) = (now + VISIBILITY, message.receives + 1);
                let record = json!({
                    "messageId": message_id(*id),
                    "receiptHandle": format!("{id}/{}", message.receives),
                    "body": message.body,
                    "attributes": { "ApproximateReceiveCount": message.receives.to_string() },
                    "messageAttributes": {},
                    "eventSource": "aws:sqs",
                    "eventSourceARN": queue.arn(),
                });
                (*id, record)
            })
            .unzip();
        (!ids.is_empty()).then(|| Batch { payload: json!({ "Records": records }), ids })
    }

    pub fn sqs_call(&mut self, operation: &str, input: &Value) -> Reply {
        if (operation, text(input, "QueueUrl")) == ("GetQueueAttributes", DEAD_LETTER_QUEUE_URL) {
            let count = self.queue.dead_letters.len().to_string();
            return reply(json!({ "Attributes": { "ApproximateNumberOfMessages": count } }));
        }
        let queue = match text(input, "QueueUrl") {
            QUEUE_URL => Queue::Main,
            STOP_QUEUE_URL => Queue::Stops,
            _ => return refuse("QueueDoesNotExist", "The specified queue does not exist."),
        };
        match operation {
            "SendMessage" => {
                let (body, delay) =
                    (text(input, "MessageBody"), input["DelaySeconds"].as_u64().unwrap_or(0));
                if body.is_empty() || body.len() > MAX_BODY || delay > MAX_DELAY_SECONDS {
                    return refuse(
                        "InvalidParameterValue",
                        "The message's size or delay is out of range.",
                    );
                }
                self.enqueue(queue, body.to_owned(), Duration::from_secs(delay));
                reply(json!({ "MessageId": message_id(self.next_serial()) }))
            }
            "ChangeMessageVisibility" => {
                let (id, receives) =
                    text(input, "ReceiptHandle").split_once('/').unwrap_or_default();
                let message = id.parse().ok().and_then(|id| self.queue.messages.get_mut(&id));
                let message = message.filter(|it| it.queue == queue);
                let Some(message) = message.filter(|it| it.receives.to_string() == receives) else {
                    return refuse(
                        "ReceiptHandleIsInvalid",
                        "The receipt handle is not the latest.",
                    );
                };
                message.visible_at = self.now
                    + Duration::from_secs(input["VisibilityTimeout"].as_u64().unwrap_or(0));
                reply(json!({}))
            }
            _ => unknown(operation),
        }
    }
}
