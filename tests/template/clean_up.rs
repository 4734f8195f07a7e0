//! The custom resource, through the built annotator: it always answers, and only Delete removes.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use cloudmap_sd_tests::{Lambda, NAMESPACE, Server};
use http::{Request, Response};
use serde_json::{Value, json};
use simulator::{Attributes, Endpoint, Interference};
use tokio::sync::{Mutex, mpsc};

use crate::deployment::Deployment;
use crate::template::text;

/// A presigned URL's query must arrive byte for byte.
const RESPONSE_PATH: &str = "/arn%3Aaws%3Acloudformation/id%7CCleanUp?X-Amz-Signature=a%2Fb%2B%3D";
const BAD_SETTINGS: [(&str, &str); 3] =
    [("CLOUDMAP_SD_CATALOG", ""), ("CLOUDMAP_SD_SHARDS", "many"), ("CLOUDMAP_SD_QUEUE_URL", "")];

/// CloudFormation's side, and a stack of 16 shards with 3 instances in each.
struct CloudFormation {
    deployment: Deployment,
    annotator: Arc<Lambda>,
    bucket: Server,
    answers: Mutex<mpsc::UnboundedReceiver<Request<Bytes>>>,
    _endpoint: Endpoint,
}

impl CloudFormation {
    async fn new(settings: &[(&str, &str)]) -> Self {
        let deployment = Deployment::new(&[("Shards", "16")]);
        let aws = &deployment.stack.aws;
        aws.set_conditions(|conditions| conditions.page_size = 2);
        for (shard, id) in (0..16).flat_map(|shard| ["a", "b", "c"].map(|id| (shard, id))) {
            aws.put_instance(
                &deployment.catalog,
                &format!("tasks-{shard}"),
                id,
                Some(Attributes::new()),
            );
        }
        aws.put_instance(NAMESPACE, "tasks-0", "of-ecs", Some(Attributes::new()));

        let (received, answers) = mpsc::unbounded_channel();
        let bucket = Server::start(move |request| {
            received.send(request).unwrap();
            std::future::ready(Response::default())
        });
        let endpoint = aws.listen().await.unwrap();
        let annotator = deployment.start("Annotator", &endpoint, settings).await;
        Self {
            deployment,
            annotator,
            bucket: bucket.await,
            answers: answers.into(),
            _endpoint: endpoint,
        }
    }

    fn request(&self, request_type: &str, resource: &str) -> Value {
        self.deployment.request(request_type, resource, &self.bucket.url(RESPONSE_PATH))
    }

    /// The one answer to `request`, which must be one that CloudFormation would take.
    async fn send(&self, request: &Value) -> Value {
        self.annotator.invoke(request).await.unwrap();
        let mut answers = self.answers.lock().await;
        let put = answers.try_recv().expect("an answer");
        assert!(answers.is_empty(), "a second answer");
        assert_eq!((put.method().as_str(), put.uri().to_string().as_str()), ("PUT", RESPONSE_PATH));
        assert_eq!(put.headers().get("content-type"), None, "the URL is signed without one");
        assert!(put.body().len() <= 4096);

        let answer: Value = serde_json::from_slice(put.body()).unwrap();
        for id in ["StackId", "RequestId", "LogicalResourceId"] {
            assert_eq!(answer[id], request[id]);
        }
        assert!(answer["PhysicalResourceId"].as_str().is_some_and(|id| !id.is_empty()));
        assert!(
            request.get("PhysicalResourceId").is_none_or(|id| *id == answer["PhysicalResourceId"])
        );
        assert!(!self.annotator.logs().contains("X-Amz-Signature"));
        answer
    }

    async fn status_of(&self, request_type: &str, resource: &str) -> String {
        text(&self.send(&self.request(request_type, resource)).await["Status"])
    }

    fn occupied_shards(&self) -> BTreeSet<String> {
        let Deployment { stack, catalog, .. } = &self.deployment;
        stack.aws.instances(catalog).into_keys().map(|(service, _)| service).collect()
    }
}

#[tokio::test]
async fn create_and_update_start_a_sweep_and_remove_nothing() {
    for settings in [&[][..], &BAD_SETTINGS] {
        let cloud_formation = CloudFormation::new(settings).await;
        let aws = &cloud_formation.deployment.stack.aws;
        for request_type in ["Create", "Update"] {
            assert_eq!(
                cloud_formation.status_of(request_type, "ExtraShardsCleanUp").await,
                "SUCCESS"
            );
            assert_eq!(cloud_formation.status_of(request_type, "CleanUp").await, "SUCCESS");
            let queued: Vec<_> =
                aws.purge_queue().iter().map(|it| annotator::Message::from_body(it)).collect();
            assert_eq!(queued, [Ok(annotator::Message::Sweep(Box::default()))]);
        }
        assert_eq!(aws.calls().count("", "servicediscovery:"), 0);
    }
}

#[tokio::test]
async fn delete_empties_the_shards_that_it_names_and_no_other() {
    for settings in [&[][..], &BAD_SETTINGS] {
        let cloud_formation = CloudFormation::new(settings).await;
        let aws = &cloud_formation.deployment.stack.aws;
        assert_eq!(cloud_formation.status_of("Delete", "ExtraShardsCleanUp").await, "SUCCESS");
        assert_eq!(
            cloud_formation.occupied_shards(),
            (0..4).map(|n| format!("tasks-{n}")).collect()
        );
        assert_eq!(aws.instances(&cloud_formation.deployment.catalog).len(), 12);

        assert_eq!(cloud_formation.status_of("Delete", "CleanUp").await, "SUCCESS");
        assert_eq!(cloud_formation.occupied_shards(), [].into());
        assert_eq!((aws.instances(NAMESPACE).len(), aws.queued().len()), (1, 0));
    }
}

#[tokio::test]
async fn delete_repeats_removals_that_fail_after_they_were_accepted() {
    let cloud_formation = CloudFormation::new(&[]).await;
    let aws = cloud_formation.deployment.stack.aws.clone();
    aws.set_conditions(|conditions| {
        conditions.faults.chances = [(simulator::Fault::FailedOperation, 0.4)].into()
    });
    assert_eq!(cloud_formation.status_of("Delete", "CleanUp").await, "SUCCESS");
    assert!(aws.instance_changes().iter().any(|change| change.effective_at.is_none()));
    assert_eq!(cloud_formation.occupied_shards(), (4..16).map(|n| format!("tasks-{n}")).collect());
}

/// As when a stack that failed half-way is rolled back.
#[tokio::test]
async fn delete_succeeds_when_there_is_nothing_to_empty() {
    let cloud_formation = CloudFormation::new(&[]).await;
    let gone = crate::event("clean-up")["ResourceProperties"].take();
    for properties in
        [gone, json!({}), json!({ "Services": "x" }), json!({ "Services": [1, null] }), Value::Null]
    {
        let mut request = cloud_formation.request("Delete", "CleanUp");
        request["ResourceProperties"] = properties;
        assert_eq!(cloud_formation.send(&request).await["Status"], "SUCCESS", "{request}");
    }
    assert_eq!(cloud_formation.occupied_shards().len(), 16);
}

#[tokio::test]
async fn a_failure_is_answered_with_its_cause() {
    let cloud_formation = CloudFormation::new(&[]).await;
    for (request_type, action) in [
        ("Create", "sqs:SendMessage"),
        ("Update", "sqs:SendMessage"),
        ("Delete", "servicediscovery:ListInstances"),
        ("Delete", "servicediscovery:DeregisterInstance"),
    ] {
        let denied = Interference::Fail("AccessDeniedException");
        cloud_formation
            .deployment
            .stack
            .aws
            .interfere(move |call| (call.action == action).then_some(denied));
        let answer = cloud_formation.send(&cloud_formation.request(request_type, "CleanUp")).await;
        let reason = text(&answer["Reason"]);
        assert_eq!(answer["Status"], "FAILED");
        assert!(reason.contains(action) && reason.contains("AccessDenied"), "{reason}");
    }
}

/// In process, where the clock is virtual. The answer reaches the simulator, as an unsigned call.
#[tokio::test(start_paused = true)]
async fn a_delete_that_cannot_finish_answers_before_the_function_times_out() {
    let deployment = Deployment::new(&[]);
    let aws = &deployment.stack.aws;
    aws.put_instance(&deployment.catalog, "tasks-0", "stuck", Some(Attributes::new()));
    aws.set_conditions(|conditions| {
        conditions.faults.chances = [(simulator::Fault::FailedOperation, 1.0)].into()
    });

    let timeout = deployment.template.properties("Annotator")["Timeout"].as_u64().unwrap();
    let timeout = std::time::Duration::from_secs(timeout);
    let request = deployment.request("Delete", "CleanUp", "http://127.0.0.1/");
    let _ =
        annotator::custom_resource::handle(&aws.sdk_config("Annotator"), request, timeout).await;
    assert_eq!(aws.calls().count("", "") - aws.calls().count("Annotator", ""), 1);
    assert!((timeout / 2..timeout).contains(&aws.elapsed()), "{:?}", aws.elapsed());
}
