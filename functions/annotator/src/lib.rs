//! The write path: ECS task events in, Cloud Map records out.
//!
//! `lambda` turns SQS messages into requests to reconcile a service, `sweep` makes one for every
//! service, and `reconcile` carries them out.

mod cache;
pub mod ecs;
mod error;
mod failure;
mod lambda;
mod metrics;
mod queue;
mod reconcile;
mod survey;
mod sweep;
mod timing;

use std::time::Duration;

use aws_types::SdkConfig;
use futures::FutureExt;
use serde_json::Value;
use shared::{SettingError, Settings, Store, Variables};

use crate::ecs::Ecs;
use crate::lambda::Handler;
use crate::queue::Queue;
use crate::reconcile::Reconciler;

pub use error::{Error, MessageError};
pub use lambda::{Handled, Message, TaskEvent, custom_resource};
pub use reconcile::{Wanted, look_up, supersede, wanted_record};
pub use survey::{Surveyed, survey};
pub use sweep::{Change, Sweep, SweepMode, SweepProgress, SweepReport};

/// One worker: its clients, and the caches that it keeps between invocations.
pub struct Annotator {
    reconciler: Reconciler,
    handler: Handler,
}

impl Annotator {
    /// Reads the settings. Makes no call.
    pub fn new(config: &SdkConfig, variables: &Variables) -> Result<Self, SettingError> {
        let store = Store::new(config, Settings::read(variables)?);
        let reconciler = Reconciler::new(config, store, Queue::new(config, variables)?);
        Ok(Self { reconciler, handler: Handler::default() })
    }

    /// Handles a task event, a sweep or an SQS batch of messages, within `time_left`.
    pub async fn handle(&self, payload: Value, time_left: Duration) -> Handled {
        self.handler.handle(&self.reconciler, payload, time_left).boxed().await
    }

    /// Runs a whole sweep here and now, however long it takes.
    pub async fn sweep(
        &self,
        mode: SweepMode,
        on_progress: impl FnMut(SweepProgress),
    ) -> Result<SweepReport, Error> {
        sweep::run_whole(&self.reconciler, mode, on_progress).await
    }

    /// The records in Cloud Map.
    pub fn store(&self) -> &Store {
        &self.reconciler.store
    }

    /// ECS, with this worker's caches.
    pub fn ecs(&self) -> &Ecs {
        &self.reconciler.ecs
    }
}
