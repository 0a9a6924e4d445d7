//! The command line, and the wiring of the other crates.

mod api;
mod apply;
mod control_plane;
mod data_dir;
mod logging;
mod manifests;
mod up;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Runs Kubernetes workloads from one small binary, for the kubectl and helm that you already have.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the API server, the controllers and this machine's node, in the foreground
    Up(up::Arguments),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Up(arguments) => up::run(arguments),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("muster: {error:#}");
            ExitCode::FAILURE
        }
    }
}
