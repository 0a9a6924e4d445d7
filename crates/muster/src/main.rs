//! The command line, and the wiring of the other crates.

mod api;
mod apply;
mod backup;
mod control_plane;
mod data_dir;
mod delivery;
mod down;
mod etcd;
mod hello;
mod image;
mod join;
mod logging;
mod manifests;
mod node;
mod prometheus;
mod rehearse;
mod replicated;
mod supervise;
mod token;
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
    Up(Box<up::Arguments>),
    /// Stop the pods gracefully and undo what `up` or `join` did to this machine; the data stays
    Down(down::Arguments),
    /// Run this machine as a node of another machine's cluster, in the foreground
    Join(join::Arguments),
    /// Print the command with which another machine joins this cluster
    Token(token::Arguments),
    /// Follow a rollout live: each revision's pods, traffic and errors
    Watch(delivery::watch::Arguments),
    /// Say what holds a workload up, and how to mend it
    Why(delivery::Subject),
    /// End the pause that a canary or blue/green release is in
    Promote(delivery::steer::Promotion),
    /// Return all traffic of a canary or blue/green release to the stable revision
    Abort(delivery::Subject),
    /// See what a change will do before it is applied, for muster or Kubernetes
    Rehearse(Box<rehearse::Arguments>),
    /// Work out how many replicas a load needs
    Size(rehearse::SizeArguments),
    /// Import and list this machine's container images
    Image(image::Arguments),
    /// Write a consistent copy of the cluster's state and keys to a file, while it runs or not
    Backup(backup::Arguments),
    /// Fill an empty data folder or etcd from a backup
    Restore(backup::Arguments),
    #[command(name = muster_runtime::SUPERVISOR_COMMAND, hide = true)]
    Supervise(supervise::Arguments),
    #[command(name = muster_images::HELLO_COMMAND, hide = true)]
    Hello(hello::Arguments),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Up(arguments) => up::run(*arguments),
        Command::Down(arguments) => down::run(arguments),
        Command::Join(arguments) => join::run(arguments),
        Command::Token(arguments) => token::run(arguments),
        Command::Watch(arguments) => delivery::watch::run(arguments),
        Command::Why(subject) => delivery::why(subject),
        Command::Promote(arguments) => delivery::steer::promote(arguments),
        Command::Abort(subject) => delivery::steer::abort(subject),
        Command::Rehearse(arguments) => return rehearse::run(&arguments),
        Command::Size(arguments) => rehearse::size(arguments),
        Command::Image(arguments) => image::run(arguments),
        Command::Backup(arguments) => backup::backup(arguments),
        Command::Restore(arguments) => backup::restore(arguments),
        Command::Supervise(arguments) => supervise::run(arguments),
        Command::Hello(arguments) => hello::run(arguments),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("muster: {error:#}");
            ExitCode::FAILURE
        }
    }
}
