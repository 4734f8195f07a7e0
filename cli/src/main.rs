//! The `cloudmap-sd` command. It decides nothing itself: every answer comes from the functions'
//! own libraries.

mod commands;
mod input;
mod report;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{check, demo, diff, doctor, explain, ready, serve, status, sweep};
use crate::input::account;
use crate::report::{Exit, terminal};

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd demo
  cloudmap-sd check task-definition.json
  cloudmap-sd diff --traefik http://traefik.internal:8080
  cloudmap-sd explain shop/api --stack cloudmap-sd

Exit status: 0 if all is well, 1 if it found problems, 2 if it could not do its work.";

const COMPLETION_EXAMPLES: &str = "\
Examples:
  source <(cloudmap-sd completions bash)
  cloudmap-sd completions fish > ~/.config/fish/completions/cloudmap-sd.fish";

/// Prometheus and Traefik discovery for Amazon ECS, through AWS Cloud Map.
#[derive(Parser)]
#[command(name = "cloudmap-sd", version, max_term_width = 100, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Demo),
    Check(Box<check::Check>),
    Diff(Box<diff::Diff>),
    Doctor(doctor::Doctor),
    Explain(explain::Explain),
    Status(status::Status),
    Sweep(sweep::Sweep),
    Serve(serve::Serve),
    Ready(ready::Ready),
    /// Print a shell's completion script
    #[command(after_help = COMPLETION_EXAMPLES)]
    Completions {
        shell: clap_complete::Shell,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    let exit = run(Arguments::parse().command).await.unwrap_or_else(|error| {
        terminal::error(&account::describe(&error));
        Exit::Failed
    });
    ExitCode::from(exit as u8)
}

async fn run(command: Command) -> anyhow::Result<Exit> {
    match command {
        Command::Demo(demo) => demo.run().await,
        Command::Check(check) => check.run().await,
        Command::Diff(diff) => diff.run().await,
        Command::Doctor(doctor) => doctor.run().await,
        Command::Explain(explain) => explain.run().await,
        Command::Status(status) => status.run().await,
        Command::Sweep(sweep) => sweep.run().await,
        Command::Serve(serve) => serve.run().await,
        Command::Ready(ready) => ready.run().await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "cloudmap-sd", &mut script);
            terminal::print(&script)?;
            Ok(Exit::Clean)
        }
    }
}
