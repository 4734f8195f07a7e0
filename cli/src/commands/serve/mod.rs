//! `serve`: the discovery function as a long-running server.

pub mod connections;
pub mod server;

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, ensure};
use axum::middleware::map_response;
use axum::response::Response;
use discovery::Discovery;
use http::Uri;
use shared::settings::Variable;
use tokio::net::TcpListener;

use crate::input::AccountFlags;
use crate::report::Exit;

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd serve --stack cloudmap-sd
  CLOUDMAP_SD_AUTH=none cloudmap-sd serve --stack cloudmap-sd
  cloudmap-sd serve --stack cloudmap-sd --listen 0.0.0.0:8470

It accepts the stack's tokens and CLOUDMAP_SD_TOKEN. /healthz and /readyz need none.";

/// Serve /prometheus, /traefik, /status, /metrics and a page at /
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    /// The address and port to listen on
    #[arg(long, value_name = "ADDRESS:PORT")]
    #[arg(default_value_t = (Ipv4Addr::LOCALHOST, server::DEFAULT_PORT).into())]
    listen: SocketAddr,
    #[command(flatten)]
    account: AccountFlags,
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let (config, variables) = self.account.load().await?;
        let discovery = Discovery::new(&config, &variables)?;
        ensure!(
            !discovery.needs_signature(),
            "{} is iam, which only a Function URL enforces: use token, or none to admit everybody.",
            Variable::Auth
        );
        shared::telemetry::init_logs();
        discovery.start().await?;

        let listener = TcpListener::bind(self.listen).await;
        let listener = listener.with_context(|| format!("cannot listen on {}", self.listen))?;
        let stop = server::stop_signal()?;
        tracing::info!(address = %listener.local_addr()?, "listening");
        let catalog = discovery.settings().catalog.clone();
        let count_errors = map_response(move |uri: Uri, response: Response| {
            // ServerErrorsAlarm sees this if the log goes to CloudWatch. A probe is no poll.
            if discovery::is_failure(&response) && uri.path() != "/readyz" {
                shared::telemetry::emit_metrics(&catalog, &[("ServerErrors", 1.0)]);
            }
            std::future::ready(response)
        });
        connections::serve(listener, server::router(discovery.into()).layer(count_errors), stop)
            .await;
        tracing::info!("stopped");
        Ok(Exit::Clean)
    }
}
