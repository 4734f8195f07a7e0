//! The `cloudmap-sd` command. It decides nothing itself: every answer comes from the functions'
//! own libraries.

// The future of a sweep holds the SDK's, which are nested deeply.
#![recursion_limit = "256"]

mod account;
mod check;
mod connections;
mod definition;
mod demo;
mod explain;
mod files;
mod findings;
mod notes;
mod page;
mod serve;
mod server;
mod status;
mod sweep;
mod terminal;
mod traefik_flags;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd demo
  cloudmap-sd check task-definition.json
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
    Check(check::Check),
    Explain(explain::Explain),
    Status(status::Status),
    Sweep(sweep::Sweep),
    Serve(serve::Serve),
    /// Print a shell's completion script
    #[command(after_help = COMPLETION_EXAMPLES)]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// How a command ended. The numbers are its exit status.
#[derive(Clone, Copy)]
enum Exit {
    Clean = 0,
    Problems = 1,
    Failed = 2,
}

impl Exit {
    fn clean_if(is_clean: bool) -> Self {
        if is_clean { Self::Clean } else { Self::Problems }
    }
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
        Command::Check(check) => check.run(),
        Command::Explain(explain) => explain.run().await,
        Command::Status(status) => status.run().await,
        Command::Sweep(sweep) => sweep.run().await,
        Command::Serve(serve) => serve.run().await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "cloudmap-sd", &mut script);
            terminal::print(&script)?;
            Ok(Exit::Clean)
        }
    }
}
