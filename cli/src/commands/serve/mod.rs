//! `serve`: the discovery function as a long-running server.

pub mod connections;
pub mod server;
mod stack;

use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use axum::middleware::map_response;
use axum::response::Response;
use discovery::ServerMemory;
use http::Uri;
use jiff::SignedDuration;
use tokio::net::TcpListener;

use self::stack::Follower;
use crate::input::AccountFlags;
use crate::report::Exit;

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd serve --stack cloudmap-sd
  CLOUDMAP_SD_AUTH=none cloudmap-sd serve --stack cloudmap-sd
  cloudmap-sd serve --stack cloudmap-sd --listen 0.0.0.0:8470 --max-stale 15m

It accepts the stack's tokens and CLOUDMAP_SD_TOKEN. /healthz needs none, and /readyz needs one
only with the parameter constraints or defaultRule.";

/// Serve /prometheus, /traefik, /status, /metrics and a page at /
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    /// The address and port to listen on
    #[arg(long, value_name = "ADDRESS:PORT")]
    #[arg(default_value_t = (Ipv4Addr::LOCALHOST, server::DEFAULT_PORT).into())]
    listen: SocketAddr,
    /// How long to answer from a catalog's last complete read while it is down; 0 gives 503 at once
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    max_stale: Duration,
    /// How often to read the stack's settings again
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = interval)]
    stack_interval: Duration,
    #[command(flatten)]
    account: AccountFlags,
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let mut stop = pin!(server::stop_signal()?);
        shared::telemetry::init_logs();
        let mut follower = tokio::select! {
            started = Follower::start(self.account, ServerMemory::new(self.max_stale)) => started?,
            () = &mut stop => return Ok(Exit::Clean),
        };

        let listener = TcpListener::bind(self.listen).await;
        let listener = listener.with_context(|| format!("cannot listen on {}", self.listen))?;
        tracing::info!(address = %listener.local_addr()?, version = model::VERSION, "listening");
        let current = follower.current();
        let count_errors = map_response(move |uri: Uri, response: Response| {
            // ServerErrorsAlarm sees this if the log goes to CloudWatch. Readiness probes do not
            // count.
            if discovery::is_failure(&response) && uri.path() != "/readyz" {
                let discovery = current.borrow();
                let catalog = &discovery.settings().catalog;
                shared::telemetry::emit_metrics(catalog, &[("ServerErrors", 1.0)]);
            }
            std::future::ready(response)
        });
        let router = server::router(follower.current()).layer(count_errors);
        tokio::select! {
            () = connections::serve(listener, router, stop) => {}
            never = follower.follow(self.stack_interval) => match never {},
        }
        tracing::info!("stopped");
        Ok(Exit::Clean)
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let parsed = text.parse::<SignedDuration>().ok().and_then(|it| it.try_into().ok());
    parsed.ok_or("write a number and its unit, such as 90s, 15m or 2h")
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let time = duration(text)?;
    if time < Duration::from_secs(1) { Err("use at least 1s") } else { Ok(time) }
}
