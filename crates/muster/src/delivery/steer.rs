//! `muster promote` and `muster abort`.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use muster_client::Scope;
use muster_delivery::policy::{Phase, Policy, Status};
use muster_delivery::{COMMAND_ANNOTATION, Command, Verb};
use muster_insight::{plain, policy_of};
use muster_model::Resource;

use super::{Subject, block_on};

/// Longer than a silent node takes to count as not ready.
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(clap::Args)]
pub struct Promotion {
    #[command(flatten)]
    subject: Subject,
    /// Skip all remaining steps
    #[arg(long)]
    full: bool,
}

pub fn promote(Promotion { subject, full }: Promotion) -> Result<()> {
    block_on(send(subject, |status| Command::promote(status, full)))
}

pub fn abort(subject: Subject) -> Result<()> {
    block_on(send(subject, Command::abort))
}

/// Returns once the planner has taken the command and the nodes have the routing that follows from it.
async fn send(subject: Subject, choose: impl Fn(&Status) -> Result<Command, String>) -> Result<()> {
    let (client, workload) = subject.find().await?;
    let name = format!("{}/{}", workload.kind.to_lowercase(), workload.name());
    let scope = Scope::within(Resource::RolloutPolicies, workload.namespace());
    let policies = client.list(&scope).await?;
    let policy = policy_of(workload.name(), policies.iter()).filter(|_| workload.key.resource == Resource::Deployments);
    let policy = policy.with_context(|| format!("{name} has no RolloutPolicy"))?;
    let command = choose(&Policy::of(policy).status).map_err(|why| anyhow!("{name}: {why}"))?;
    client.merge_patch(&policy.key, "", &command.patch()).await?;

    let mut mirror = client.follow(&[scope]).await?;
    let taken = async {
        loop {
            let current = mirror.state().get(&policy.key).context("the RolloutPolicy was deleted")?;
            let status = &Policy::of(current).status;
            if current.meta.annotations.get(COMMAND_ANNOTATION).is_none() && status.is_confirmed() {
                return anyhow::Ok(status.clone());
            }
            mirror.changed().await?;
        }
    };
    let status = tokio::time::timeout(PATIENCE, taken).await;
    let status = status.map_err(|_| anyhow!("{name}: the command is stored, but not yet in force"))??;
    let is_abort = command.verb == Verb::Abort;
    // With automatic rollback, an aborted release is at once forgotten.
    let has_aborted = status.phase == Phase::Aborted;
    let has_failed = if is_abort { status.live_release().is_some() } else { has_aborted };
    ensure!(!has_failed, "{name}: the release moved on first: {}", status.message);
    let done = if is_abort { "aborted" } else { "promoted" };
    Ok(writeln!(std::io::stdout(), "{name} {done}: {}", plain(&status.message))?)
}
