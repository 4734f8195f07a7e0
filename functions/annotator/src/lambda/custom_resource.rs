//! The stack's custom resource. On Delete it empties the shards, which Cloud Map requires before
//! it deletes them. On Create and Update it starts a sweep. It reads no settings, and always
//! answers: CloudFormation would wait ten minutes.

use std::time::Duration;

use aws_lambda_events::cloudformation::{
    CloudFormationCustomResourceResponse as Response,
    CloudFormationCustomResourceResponseStatus as Status,
};
use aws_types::SdkConfig;
use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use shared::aws::cloud_map::CloudMap;
use shared::aws::{AwsError, Pacer, causes};
use tokio::time::{Instant, sleep, timeout_at};

use crate::error::{Error, MessageError};
use crate::queue::Queue;

/// The part of the function's timeout that is reserved for answering CloudFormation.
const RESERVE: Duration = Duration::from_secs(8);
/// Half of the account's limit, because nothing else of ours is writing. One Delete can remove
/// 1,300 instances at this rate.
const REMOVALS_PER_SECOND: u32 = 25;

/// CloudFormation's request. Only the fields that a response needs are required, so that any other
/// fault can still be reported.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Request {
    request_type: String,
    #[serde(rename = "ResponseURL")]
    response_url: String,
    stack_id: String,
    request_id: String,
    logical_resource_id: String,
    physical_resource_id: Option<String>,
    #[serde(default)]
    resource_properties: Value,
}

/// Whether `payload` is CloudFormation's.
pub fn is_request(payload: &Value) -> bool {
    payload.get("RequestType").is_some() && payload.get("ResponseURL").is_some()
}

/// Does what the request asks and answers it. An error means that no answer was delivered.
pub async fn handle(config: &SdkConfig, payload: Value, time_left: Duration) -> Result<(), Error> {
    let deadline = Instant::now() + time_left - RESERVE.min(time_left / 4);
    let request: Request = serde_json::from_value(payload)
        .map_err(|_| MessageError::new("the custom resource request lacks an id or its URL"))?;
    let outcome = timeout_at(deadline, act(config, &request)).await.unwrap_or_else(|_| {
        Err("Time ran out with instances left in the shards. Delete the stack again to go on."
            .to_owned())
    });

    let mut response = Response::default();
    if let Err(mut reason) = outcome {
        let request = &request.request_type;
        tracing::error!(request, error = reason, "the custom resource failed");
        // The whole answer may have 4,096 bytes.
        reason.truncate(reason.floor_char_boundary(1000));
        response.status = Status::Failed;
        response.reason = Some(reason);
    }
    // A new id would make CloudFormation delete the old one, and so empty the shards.
    response.physical_resource_id =
        request.physical_resource_id.unwrap_or_else(|| "cloudmap-sd-cleanup".to_owned());
    response.stack_id = request.stack_id;
    response.request_id = request.request_id;
    response.logical_resource_id = request.logical_resource_id;
    Ok(shared::aws::put(config, &request.response_url, json!(response).to_string()).await?)
}

async fn act(config: &SdkConfig, request: &Request) -> Result<(), String> {
    let properties = &request.resource_properties;
    let done = match (request.request_type.as_str(), properties["QueueUrl"].as_str()) {
        ("Delete", _) => {
            let services = properties["Services"].as_array().into_iter().flatten();
            empty(&CloudMap::new(config), services.filter_map(Value::as_str).collect()).await
        }
        (_, Some(url)) => Queue::at(config, url).start_sweep().await,
        (_, None) => Ok(()),
    };
    done.map_err(|error| causes(&error))
}

/// Returns once every service is seen empty. Removals finish later, and may fail.
async fn empty(cloud_map: &CloudMap, services: Vec<&str>) -> Result<(), AwsError> {
    let pacer = &Pacer::new(REMOVALS_PER_SECOND, REMOVALS_PER_SECOND);
    loop {
        let mut instances = Vec::new();
        for service in &services {
            let ids = cloud_map.instance_ids(service).await?;
            instances.extend(ids.into_iter().map(|id| (*service, id)));
        }
        if instances.is_empty() {
            return Ok(());
        }
        let removals: Vec<_> = instances
            .iter()
            .map(|(service, id)| async move {
                pacer.turn().await;
                let for_next_pass = ["DuplicateRequest", "ResourceInUse", "ThrottlingException"];
                shared::aws::optional(cloud_map.deregister(service, id).await, &for_next_pass)
                    .map(drop)
            })
            .collect();
        futures::stream::iter(removals).buffer_unordered(16).try_collect::<()>().await?;
        sleep(Duration::from_secs(1)).await;
    }
}
