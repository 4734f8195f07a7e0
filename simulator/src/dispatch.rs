//! From an HTTP request to a service's operation and back, through latency and faults.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::calls::{Call, Calls, Interference};
use crate::protocol::{AwsError, Reply, refuse, text, unknown};
use crate::world::World;
use crate::{Fault, Simulator};

impl Simulator {
    /// Shows every later call to `interferer` first. It may use the simulator, to make something
    /// happen at that very point.
    pub fn interfere(
        &self,
        interferer: impl Fn(&Call) -> Option<Interference> + Send + Sync + 'static,
    ) {
        *self.0.interferer.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(Arc::new(interferer));
    }

    /// Ends [`Self::interfere`].
    pub fn stop_interfering(&self) {
        *self.0.interferer.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// From now on, a task definition that `caller` asks for again comes at once and counts for
    /// nothing, as if it had kept the first reply.
    pub fn repeat_definitions_for_free(&self, caller: &str) {
        self.world().kept_definitions.entry(caller.to_owned()).or_default();
    }

    /// The calls since the start, or since [`Self::take_calls`].
    pub fn calls(&self) -> Calls {
        self.world().calls.clone()
    }

    /// Like [`Self::calls`], and starts counting anew.
    pub fn take_calls(&self) -> Calls {
        std::mem::take(&mut self.world().calls)
    }

    pub(crate) async fn answer(
        &self,
        authorization: &str,
        target: Option<&str>,
        body: &[u8],
    ) -> http::Response<String> {
        let (call, region) = parse(authorization, target, body);
        let route = self.world().route(&call.caller, region);
        let is_ec2 = call.action.starts_with("ec2:");
        let reply = match route {
            Ok(None) => self.reply_or_repeat(call).await,
            Ok(Some((other, caller))) => other.reply(Call { caller, ..call }).await,
            Err(refusal) => Err(refusal),
        };
        respond(reply, target.is_some(), is_ec2)
    }

    async fn reply_or_repeat(&self, call: Call) -> Reply {
        if call.action != "ecs:DescribeTaskDefinition" {
            return self.reply(call).await;
        }
        let (caller, arn) = (call.caller.clone(), text(&call.input, "taskDefinition").to_owned());
        let kept = self.world().kept_definitions.get(&caller).and_then(|it| it.get(&arn).cloned());
        if let Some(kept) = kept {
            return Ok(kept);
        }
        let reply = self.reply(call).await?;
        if let Some(kept) = self.world().kept_definitions.get_mut(&caller) {
            kept.insert(arn, reply.clone());
        }
        Ok(reply)
    }

    async fn reply(&self, call: Call) -> Reply {
        let latency = {
            let mut world = self.world();
            *world.calls.counts.entry((call.caller.clone(), call.action.clone())).or_default() += 1;
            world.draw(|conditions| &conditions.latency)
        };
        pause(latency / 2).await;
        let interferer = self.0.interferer.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut reply = None;
        let interference = interferer.and_then(|interfere| interfere(&call));
        match interference.or_else(|| self.world().outage_of(&call)) {
            Some(Interference::Fail(code)) => {
                reply = Some(refuse(code, "a test asked for this failure"))
            }
            Some(Interference::Delay(delay)) => sleep(delay).await,
            Some(Interference::Hang) => std::future::pending().await,
            Some(Interference::LoseReply) => {
                let _ = self.change(|world| world.execute(&call));
                std::future::pending().await
            }
            None => {}
        }
        let execute = |world: &mut World| {
            world.caller.clone_from(&call.caller);
            let reply = world.execute_with_faults(&call);
            world.caller.clear();
            reply
        };
        let Some(reply) = reply.or_else(|| self.change(execute)) else {
            return std::future::pending().await;
        };
        pause(latency / 2).await;
        if let Ok(body) = &reply
            && call.action == "ecs:DescribeServices"
        {
            self.world().note_described(body);
        }
        reply
    }
}

/// tokio rounds even a sleep of nothing up to a millisecond.
async fn pause(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}

/// `Credential=<key>/<date>/<region>/<service>/aws4_request` names the caller, the Region and the
/// service.
fn parse<'a>(authorization: &'a str, target: Option<&str>, body: &[u8]) -> (Call, &'a str) {
    let scope: Vec<_> =
        authorization.split_once("Credential=").unwrap_or_default().1.split('/').collect();
    let input = match target {
        Some(_) => serde_json::from_slice(body).unwrap_or_default(),
        None => form_urlencoded::parse(body)
            .map(|(name, value)| (name.into_owned(), json!(value)))
            .collect::<Value>(),
    };
    let operation =
        target.and_then(|target| target.rsplit('.').next()).unwrap_or(text(&input, "Action"));
    // CloudWatch signs under another name than IAM knows it by.
    let service = scope.get(3).unwrap_or(&"").replace("monitoring", "cloudwatch");
    let action = format!("{service}:{operation}");
    (Call { caller: scope[0].to_owned(), action, input }, scope.get(2).unwrap_or(&""))
}

impl World {
    /// `None` if the caller gets no answer.
    fn execute_with_faults(&mut self, call: &Call) -> Option<Reply> {
        if self.happens(Fault::Throttle) {
            return Some(refuse("ThrottlingException", "Rate exceeded"));
        }
        let (error, hang) = (self.happens(Fault::ServerError), self.happens(Fault::Hang));
        if !error && !hang {
            return Some(self.execute(call));
        }
        if self.rng.bool() {
            let _ = self.execute(call);
        }
        error.then(|| refuse("InternalFailure", "Internal server error"))
    }

    fn execute(&mut self, call: &Call) -> Reply {
        let input = &call.input;
        match call.action.split_once(':').unwrap_or_default() {
            ("", _) => refuse("MissingAuthenticationToken", "The request is not signed"),
            ("ecs", operation) => self.ecs_call(operation, input),
            ("ec2", "DescribeInstances") => self.describe_ec2_instances(input),
            ("ssm", "DescribeInstanceInformation") => self.describe_managed_nodes(input),
            ("servicediscovery", operation) => self.cloud_map_call(&call.caller, operation, input),
            ("sts", "AssumeRole") => self.assume_role(input),
            ("sqs", operation) => self.sqs_call(operation, input),
            ("secretsmanager", "GetSecretValue") => self.secrets.get_value(input),
            ("cloudformation", "DescribeStacks") => self.stacks.describe(input),
            ("cloudformation", "DescribeStackResources") => self.stacks.describe_resources(input),
            ("events", operation) => self.monitoring.events_call(operation, input),
            ("cloudwatch", "DescribeAlarms") => self.monitoring.describe_alarms(input),
            _ => unknown(&call.action),
        }
    }
}

fn respond(reply: Reply, is_json: bool, is_ec2: bool) -> http::Response<String> {
    let (status, body) = match reply {
        Ok(body) => (200, body),
        Err(AwsError { code, message }) => (
            if code == "InternalFailure" { 500 } else { 400 },
            if is_json {
                json!({ "__type": code, "message": message }).to_string()
            } else {
                let message = message.replace('&', "&amp;").replace('<', "&lt;");
                let error =
                    format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
                if is_ec2 {
                    format!("<Response><Errors>{error}</Errors></Response>")
                } else {
                    format!("<ErrorResponse>{error}</ErrorResponse>")
                }
            },
        ),
    };
    let content_type = if is_json { "application/x-amz-json-1.1" } else { "text/xml" };
    let response = http::Response::builder().status(status).header("content-type", content_type);
    response.body(body).expect("the status and the header are valid")
}
