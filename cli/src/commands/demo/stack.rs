//! The stack in a simulated account. This file plays Lambda's part: it feeds the annotator.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use annotator::{Annotator, SweepMode};
use discovery::Discovery;
use render::traefik::Version;
use shared::Variables;
use shared::settings::{PlacementKind, Variable};
use simulator::{Batch, QUEUE_URL, Simulator};

/// The namespace in which the simulated ECS publishes its services.
pub const NAMESPACE: &str = "internal";

const SHARDS: u16 = 4;
const FUNCTION_TIMEOUT: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(300);

pub struct Stack {
    pub aws: Simulator,
    pub discovery: Arc<Discovery>,
    pub annotator: Annotator,
}

impl Stack {
    /// `cluster` is the cluster that Traefik serves.
    pub fn deploy(placement: PlacementKind, cluster: &str) -> anyhow::Result<Self> {
        let aws = Simulator::default();
        aws.create_namespace(NAMESPACE);
        let mut variables = Variables::default();
        variables.set(Variable::Catalog, aws.create_catalog(SHARDS));
        variables.set(Variable::Shards, SHARDS.to_string());
        variables.set(Variable::Placement, placement.to_string());
        variables.set(Variable::Namespaces, NAMESPACE);
        variables.set(Variable::QueueUrl, QUEUE_URL);
        let for_traefik = format!("version={}&cluster={cluster}", Version::NEWEST);
        variables.set(Variable::TraefikParameters, for_traefik);
        variables.set(Variable::TagPrefixes, "team");
        variables.set(Variable::Auth, "none");
        Ok(Self {
            annotator: Annotator::new(&aws.sdk_config("annotator"), &variables)?,
            discovery: Discovery::new(&aws.sdk_config("discovery"), &variables)?.into(),
            aws,
        })
    }

    /// Handles the events of the tasks that have started, and then sweeps for the rest.
    pub async fn converge(&self) -> Result<(), annotator::Error> {
        self.settle().await;
        self.annotator.sweep(SweepMode::Repair, |_| {}).await?;
        self.settle().await;
        Ok(())
    }

    /// Handles requeues as they fall due, and sweeps on the template's default schedule.
    pub async fn keep_running(&self) -> Infallible {
        let first = tokio::time::Instant::now() + SWEEP_INTERVAL;
        let mut schedule = tokio::time::interval_at(first, SWEEP_INTERVAL);
        loop {
            tokio::select! {
                batch = self.aws.receive() => self.invoke(&batch).await,
                _ = schedule.tick() => self.aws.send_message(r#"{"sweep": {}}"#),
            }
        }
    }

    /// Runs until no message is due and Cloud Map has no pending operations.
    async fn settle(&self) {
        loop {
            while self.aws.has_pending_operations() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            let Some(batch) = self.aws.try_receive() else { return };
            self.invoke(&batch).await;
        }
    }

    async fn invoke(&self, batch: &Batch) {
        match self.annotator.handle(batch.payload.clone(), FUNCTION_TIMEOUT).await.response {
            Ok(response) => self.aws.complete(batch, &response),
            Err(error) => crate::report::terminal::error(&shared::aws::causes(&error)),
        }
    }
}
