//! Keeps `serve` on its stack's current settings, with no restart.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use aws_types::SdkConfig;
use discovery::{Discovery, ServerMemory};
use shared::Variables;
use shared::settings::Variable;
use tokio::sync::watch;
use tokio::time::sleep;

use super::server::Current;
use crate::input::AccountFlags;
use crate::input::account::describe;

/// The pause between attempts at start. Exiting instead would be final, because ECS does not
/// restart a container that has run for less than a minute.
const RETRY_PAUSE: Duration = Duration::from_secs(3);

pub struct Follower {
    account: AccountFlags,
    config: SdkConfig,
    memory: ServerMemory,
    /// The variables that `current` was made with.
    variables: Variables,
    current: watch::Sender<Arc<Discovery>>,
}

impl Follower {
    /// Waits until the stack can be read. Only a wrong setting is an error.
    pub async fn start(account: AccountFlags, memory: ServerMemory) -> anyhow::Result<Self> {
        let (config, variables) = loop {
            match account.load().await {
                Err(error) if account.stack.is_some() => {
                    tracing::error!(
                        error = describe(&error),
                        "cannot read the stack, and tries again"
                    );
                    sleep(RETRY_PAUSE).await;
                }
                loaded => break loaded?,
            }
        };
        let current = watch::Sender::new(start(&config, &variables, &memory).await?.into());
        Ok(Self { account, config, memory, variables, current })
    }

    pub fn current(&self) -> Current {
        self.current.subscribe()
    }

    /// Reads the stack at each `interval`. A failure changes nothing.
    pub async fn follow(&mut self, interval: Duration) -> Infallible {
        loop {
            sleep(interval).await;
            if let Err(error) = self.update().await {
                tracing::error!(error = describe(&error), "keeps the settings that it has");
            }
        }
    }

    async fn update(&mut self) -> anyhow::Result<()> {
        let variables = self.account.variables(&self.config).await?;
        if variables == self.variables {
            return Ok(());
        }
        let discovery = start(&self.config, &variables, &self.memory).await?;
        ensure!(discovery.has_tokens().await, "The tokens cannot be read from Secrets Manager.");
        self.current.send_replace(discovery.into());

        let before = Vec::from_iter(self.variables.iter());
        let changed = variables.iter().filter(|variable| !before.contains(variable));
        let changed = Vec::from_iter(changed.map(|(name, _)| name)).join(",");
        tracing::info!(changed, "took over the stack's new settings");
        self.variables = variables;
        Ok(())
    }
}

async fn start(
    config: &SdkConfig,
    variables: &Variables,
    memory: &ServerMemory,
) -> anyhow::Result<Discovery> {
    let discovery = Discovery::new(config, variables)?.with_memory(memory);
    ensure!(
        !discovery.needs_signature(),
        "{} is iam, which only a Function URL enforces: use token, or none to admit everybody.",
        Variable::Auth
    );
    discovery.start().await?;
    Ok(discovery)
}
