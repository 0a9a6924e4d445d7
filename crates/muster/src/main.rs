//! The command line, and the wiring of the other crates.

mod api;
mod apply;
mod backup;
mod control_plane;
mod data_dir;
mod delivery;
mod down;
mod etcd;
mod logging;
#[cfg_attr(not(feature = "node"), path = "machine/absent.rs")]
mod machine;
mod manifests;
mod memory;
mod nodes;
mod prometheus;
mod rehearse;
mod replicated;
mod service;
mod terminal;
mod token;
mod up;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Runs Kubernetes workloads from one small binary, for the kubectl and helm that you already have.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  sudo muster up --apply examples/hello.yaml
  muster rehearse --help"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the API server, the controllers and this machine's node, in the foreground
    Up(Box<up::Arguments>),
    /// Stop the pods gracefully and undo what `up` or `join` did to this machine; the data stays
    Down(down::Arguments),
    #[command(flatten)]
    Machine(machine::Command),
    /// Print the command with which another machine joins this cluster
    Token(token::Arguments),
    /// Follow a rollout live: each revision's pods, traffic and errors
    Watch(delivery::watch::Arguments),
    /// Say what holds a workload up, and how to mend it
    #[command(after_help = "Examples:
  muster why deployment/web -n shop")]
    Why(delivery::Subject),
    /// End the pause that a canary or blue/green release is in
    #[command(after_help = "Examples:
  muster promote deployment/web")]
    Promote(delivery::steer::Promotion),
    /// Return all traffic of a canary or blue/green release to the stable revision
    #[command(after_help = "Examples:
  muster abort deployment/web")]
    Abort(delivery::Subject),
    /// See what a change will do before it is applied, for muster or Kubernetes
    Rehearse(Box<rehearse::Arguments>),
    /// Work out how many replicas a load needs
    Size(rehearse::SizeArguments),
    /// Write a consistent copy of the cluster's state and keys to a file, while it runs or not
    Backup(backup::Arguments),
    /// Fill an empty data folder or etcd from a backup
    Restore(backup::Arguments),
    /// Print a script with which a shell completes muster's commands
    #[command(after_help = "Examples:
  source <(muster completions bash)
  muster completions fish >~/.config/fish/completions/muster.fish")]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Up(arguments) => up::run(*arguments),
        Command::Down(arguments) => down::run(arguments),
        Command::Machine(command) => machine::run(command),
        Command::Token(arguments) => token::run(arguments),
        Command::Watch(arguments) => delivery::watch::run(arguments),
        Command::Why(subject) => delivery::why(subject),
        Command::Promote(arguments) => delivery::steer::promote(arguments),
        Command::Abort(subject) => delivery::steer::abort(subject),
        Command::Rehearse(arguments) => return rehearse::run(&arguments),
        Command::Size(arguments) => rehearse::size(arguments),
        Command::Backup(arguments) => backup::backup(arguments),
        Command::Restore(arguments) => backup::restore(arguments),
        Command::Completions { shell } => complete(shell),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("muster: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn complete(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator would offer the hidden commands too.
    let whole = Cli::command();
    let shown = whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("muster").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "muster", &mut script);
    terminal::print(&String::from_utf8(script)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples() {
        let mut pending = vec![Cli::command()];
        while let Some(command) = pending.pop() {
            let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(examples.contains("muster "), "`{}` has no example", command.get_name());
            pending.extend(command.get_subcommands().filter(|own| !own.is_hide_set()).cloned());
        }
    }
}
