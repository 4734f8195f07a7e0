//! A stack on ministack, as a consumer sees it.

use std::collections::{BTreeMap, BTreeSet};

use cloudmap_sd_tests::{definition, eventually};
use serde_json::json;
use simulator::{Endpoint, ServiceSpec, Simulator, TaskSpec};

use crate::ministack::Ministack;

/// A deployed stack, and the ECS that it reads.
pub struct Deployed {
    pub account: Ministack,
    pub ecs: Simulator,
    pub outputs: BTreeMap<String, String>,
    /// The tasks that were running before the stack.
    pub tasks: Vec<String>,
    pub endpoint: Endpoint,
    /// What Traefik adds to its URL.
    pub traefik_query: &'static str,
}

impl Deployed {
    /// An account with eight tasks and no stack yet.
    pub async fn prepare() -> Self {
        let ecs = Simulator::default();
        let labels = json!({ "prometheus.io/port": "8080", "traefik.enable": "true" });
        let arn = ecs.register_definition(definition("api", "awsvpc", &labels));
        ecs.deploy(&ServiceSpec::new("shop", "api", &arn));
        let tasks = (0..8).map(|_| ecs.start_task("shop", "api", TaskSpec::default())).collect();
        let endpoint = ecs.listen().await.unwrap();
        ecs.purge_queue();
        let account = Ministack::start(&endpoint).await;
        Self {
            account,
            ecs,
            outputs: BTreeMap::new(),
            tasks,
            endpoint,
            traefik_query: "?version=3.7&cluster=shop",
        }
    }

    pub async fn token(&self, output: &str) -> String {
        let secrets = aws_sdk_secretsmanager::Client::new(&self.account.config);
        let secret = secrets.get_secret_value().secret_id(&self.outputs[output]).send().await;
        secret.unwrap().secret_string.unwrap()
    }

    pub async fn status_of(&self, output: &str, token: &str) -> u16 {
        self.account.get(&self.outputs[output], token).await.status
    }

    /// Plays EventBridge: ministack refuses events that claim to be from ECS.
    pub async fn forward_events(&self) {
        let sqs = aws_sdk_sqs::Client::new(&self.account.config);
        let events = self.ecs.purge_queue();
        assert!(!events.is_empty());
        for event in events {
            sqs.send_message()
                .queue_url(&self.outputs["QueueUrl"])
                .message_body(event)
                .send()
                .await
                .unwrap();
        }
    }

    /// Waits until both routes give exactly these tasks.
    pub async fn await_tasks(&self, tasks: &[String]) {
        let address = |id: &String| format!("{}:8080", self.ecs.task(id).address.unwrap());
        let expected: BTreeSet<_> = tasks.iter().map(address).collect();
        let tokens = [self.token("PrometheusSecret").await, self.token("TraefikSecret").await];
        eventually(&format!("both routes give {expected:?}"), async || {
            let prometheus = self.account.get(&self.outputs["PrometheusUrl"], &tokens[0]).await;
            let url = format!("{}{}", self.outputs["TraefikUrl"], self.traefik_query);
            let traefik = self.account.get(&url, &tokens[1]).await;
            let answered = prometheus.status == 200 && traefik.status == 200;
            let right =
                answered && prometheus.targets() == expected && traefik.servers() == expected;
            if right { Ok(()) } else { Err((prometheus, traefik)) }
        })
        .await;
    }

    pub async fn shards(&self) -> usize {
        let cloud_map = aws_sdk_servicediscovery::Client::new(&self.account.config);
        cloud_map.list_services().send().await.unwrap().services().len()
    }
}
