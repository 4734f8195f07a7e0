//! Checks that a queued sweep finishes, and that there are no dead letters.

use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::QueueAttributeName::ApproximateNumberOfMessages;
use shared::Marker;
use shared::aws::{AwsError, bounded};
use tokio::time::{Instant, sleep};

use super::deployed::Deployed;
use super::verdict::Verdict;
use crate::report::count;

const POLL: Duration = Duration::from_millis(500);

/// Queues a sweep and waits for one to finish. Any sweep counts, because the annotator does not
/// start a new one while another is running.
pub async fn sweep(stack: &Deployed, wait: Duration) -> anyhow::Result<Verdict> {
    let store = stack.annotator.store();
    let finished_at = |it: &Option<Marker>| Some(it.as_ref()?.sweep.as_ref()?.finished_at);
    let before = finished_at(&store.marker().await?);
    let started = Instant::now();
    let request = Client::new(&bounded(&stack.config)).send_message();
    let request = request.queue_url(stack.output("QueueUrl")?).message_body(r#"{"sweep":{}}"#);
    request.send().await.map_err(AwsError::from_sdk("sqs:SendMessage"))?;
    loop {
        sleep(POLL).await;
        let marker = store.marker().await?;
        if finished_at(&marker) > before {
            let seconds = started.elapsed().as_secs();
            return Ok(Verdict::ok(format!(
                "A sweep was sent to the queue, and finished in {seconds} s."
            )));
        } else if started.elapsed() > wait {
            let obstacle = marker.and_then(|it| it.coverage.obstacles.into_iter().next());
            let obstacle = obstacle.map(|it| it.message).unwrap_or_default();
            let message = format!("None finished in {} s. {obstacle}", wait.as_secs());
            let fix = format!("{} A large fleet needs a longer --wait.", stack.logs("annotator"));
            return Ok(Verdict::failed(message.trim_end(), &fix));
        }
    }
}

pub async fn dead_letters(stack: &Deployed) -> anyhow::Result<Verdict> {
    let request = Client::new(&bounded(&stack.config)).get_queue_attributes();
    let request = request.queue_url(stack.output("DeadLetterQueueUrl")?);
    let reply = request.attribute_names(ApproximateNumberOfMessages).send().await;
    let attributes = reply.map_err(AwsError::from_sdk("sqs:GetQueueAttributes"))?.attributes;
    let number = attributes.and_then(|it| it.get(&ApproximateNumberOfMessages)?.parse().ok());
    Ok(match number.ok_or_else(|| anyhow::anyhow!("SQS gives no count of messages."))? {
        0 => Verdict::ok("There are none."),
        number => Verdict::failed(
            format!("The annotator gave up on {}.", count(number, "message")),
            "See DeadLettersAlarm in docs/operate/alarms.md.",
        ),
    })
}
