//! `demo`: both functions, unchanged, in a simulated account.

mod app;
mod own_definitions;
mod shop;
mod stack;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use discovery::Query;
use indicatif::ProgressBar;
use model::ClusterArn;
use render::Limit;
use shared::settings::PlacementKind;
use tokio::net::TcpListener;

use self::stack::Stack;
use super::serve::{connections, server};
use crate::input::{CLUSTER, TraefikFlags};
use crate::report::{Exit, Text, count, definitions};

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd demo
  cloudmap-sd demo --placement in-place
  cloudmap-sd demo --task-definitions deploy/ --traefik-version 3.7 --once";

/// Try it on a simulated AWS account, with no credentials
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Demo {
    /// Run every *.json task definition in this folder, instead of the demo's own apps
    #[arg(long, value_name = "DIR")]
    task_definitions: Option<PathBuf>,
    /// Where records are kept
    #[arg(long, default_value = "catalog", value_parser = placements())]
    placement: PlacementKind,
    /// The loopback port to serve on [default: 8470, or any free one]
    #[arg(long)]
    port: Option<u16>,
    /// Print what was found, and exit
    #[arg(long, conflicts_with = "port")]
    once: bool,
    #[command(flatten)]
    traefik: TraefikFlags,
}

fn placements() -> impl TypedValueParser<Value = PlacementKind> {
    PossibleValuesParser::new(["catalog", "in-place"]).try_map(|name| name.parse::<PlacementKind>())
}

impl Demo {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let cluster = if self.task_definitions.is_some() { CLUSTER } else { shop::CLUSTER };
        let stack = Stack::deploy(self.placement, cluster)?;
        let settings = stack.discovery.settings();
        let query = self.traefik.query(settings)?;
        let files = match &self.task_definitions {
            Some(folder) => Some(own_definitions::start(&stack.aws, folder)?),
            None => shop::start(&stack.aws).await.map(|()| None)?,
        };
        // The annotator limits its rate of ECS calls, so hundreds of definitions take half a
        // minute.
        let spinner = ProgressBar::new_spinner().with_message("Recording the tasks");
        spinner.enable_steady_tick(Duration::from_millis(100));
        let converged = stack.converge().await;
        spinner.finish_and_clear();
        converged?;

        let snapshot = stack.annotator.store().snapshot().await?;
        let fleet = query.fleet(&snapshot, Limit::Uncompressed);
        let mut text = Text::default();
        text.line(&format!(
            "In a simulated AWS account, the annotator recorded {} in Cloud Map (placement {}).",
            count(fleet.tasks.len(), "task"),
            self.placement
        ));
        if let Some(files) = &files {
            definitions::print_unreadable(&files.unreadable);
            text.line(
                "Each definition runs as one task on a made-up address, with no app behind it.",
            );
            let cluster = snapshot.home.cluster(CLUSTER).unwrap_or(ClusterArn::example(CLUSTER));
            let outcomes = definitions::outcomes(
                files,
                &cluster,
                &fleet,
                &snapshot,
                &query.traefik,
                &settings.allow_list,
            );
            definitions::write(&outcomes, &mut text);
            text.gap();
            text.line(&definitions::totals(
                outcomes.iter().map(|it| &it.service),
                &files.unreadable,
            ));
        } else {
            shop::write(&fleet, &mut text);
        }
        if self.once {
            text.print()?;
            return Ok(Exit::Clean);
        }

        let listener = self.listen().await?;
        let stop = server::stop_signal()?;
        self.write_settings(listener.local_addr()?, &query, &mut text).await?;
        text.print()?;
        let (_, current) = tokio::sync::watch::channel(stack.discovery.clone());
        tokio::select! {
            () = connections::serve(listener, server::router(current), stop) => {}
            () = shop::keep_deploying(&stack.aws), if files.is_none() => {}
            never = stack.keep_running() => match never {},
        }
        Ok(Exit::Clean)
    }

    async fn listen(&self) -> anyhow::Result<TcpListener> {
        let Some(port) = self.port else { return Ok(bind_near(server::DEFAULT_PORT).await?) };
        let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        bound.with_context(|| format!("cannot listen on port {port}, so choose another --port"))
    }

    async fn write_settings(
        &self,
        address: SocketAddr,
        query: &Query,
        text: &mut Text,
    ) -> io::Result<()> {
        let entry_point = bind_near(address.port().wrapping_add(1)).await?.local_addr()?;
        let parameters = query.traefik_parameters(|_| None);

        text.heading("Prometheus: save this as prometheus.yml, and run `prometheus`");
        text.line("  scrape_configs:");
        text.line("    - job_name: ecs");
        text.line("      scrape_interval: 5s");
        text.line("      http_sd_configs:");
        text.line(&format!("        - url: http://{address}/prometheus"));

        text.heading("Traefik: set version to that of yours, and run");
        text.line(&format!("  traefik --entryPoints.web.address={entry_point} \\"));
        text.line(&format!(
            "    --providers.http.endpoint='http://{address}/traefik?{parameters}'"
        ));
        if self.task_definitions.is_none() {
            text.line(&format!("  curl -H 'Host: {}' http://{entry_point}/api", shop::HOST));
        }
        text.gap();
        text.line("A deployed stack has the same routes, each behind a token.");
        let own = Some(self.traefik.parameters()).filter(|it| !it.is_empty());
        let own = own.map(|it| format!("?{it}")).unwrap_or_default();
        text.line(&format!("Open http://{address}/{own} to see it all. Ctrl-C stops the demo."));
        Ok(())
    }
}

/// That loopback port if it is free, else any.
async fn bind_near(port: u16) -> io::Result<TcpListener> {
    match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
        Ok(listener) => Ok(listener),
        Err(_) => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await,
    }
}
