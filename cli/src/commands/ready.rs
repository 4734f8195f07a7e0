//! `ready`: a probe of `serve` for a container's health check, in an image that has no curl.

use reqwest::Url;

use crate::input::web;
use crate::report::{Exit, terminal};

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd ready
  cloudmap-sd ready --url 'http://127.0.0.1:8470/readyz?for=traefik&version=3.7&cluster=prod'

Exit status: 0 if a poll would get a 200 now, else 1.";

/// Ask a running `serve` whether it can answer polls
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Ready {
    /// The server's /readyz URL, with the same parameters that the polls use
    #[arg(long, default_value = "http://127.0.0.1:8470/readyz")]
    url: Url,
}

impl Ready {
    pub async fn run(self) -> anyhow::Result<Exit> {
        // The task's HTTP_PROXY is for outbound traffic, and this request stays within the task.
        let request = web::builder().no_proxy().build()?.get(self.url.clone());
        let cause = match web::send(request).await {
            Ok((status, _)) if status.is_success() => return Ok(Exit::Clean),
            Ok((status, _)) => format!("answers {status}: see the log of `serve`"),
            Err(error) => format!("cannot be read: {error}"),
        };
        terminal::error(&format!("{} {cause}.", web::public(&self.url)));
        Ok(Exit::Problems)
    }
}
