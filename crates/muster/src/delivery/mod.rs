//! The commands that follow, explain and steer a rollout.

pub mod steer;
pub mod watch;

use std::io::Write;

use anyhow::{Context, Result, bail};
use muster_client::{Client, Flags, Scope, status_code};
use muster_insight::{Workload, selector_of};
use muster_model::{Key, Ref, Resource, State};

#[derive(clap::Args)]
pub struct Subject {
    /// Such as deployment/web, statefulset/db or daemonset/agent; a bare name is a Deployment's
    #[arg(value_name = "KIND/NAME", num_args = 1..=2, required = true)]
    words: Vec<String>,
    #[command(flatten)]
    flags: Flags,
}

impl Subject {
    async fn find(&self) -> Result<(Client, Ref)> {
        let whole = self.words.join("/");
        let (kind, name) = whole.split_once('/').unwrap_or(("deployment", &whole));
        let resource = match kind.to_lowercase().trim_end_matches(".apps") {
            _ if name.is_empty() || name.contains('/') => bail!("{whole:?} is not of the form deployment/NAME"),
            "deployment" | "deployments" | "deploy" => Resource::Deployments,
            "statefulset" | "statefulsets" | "sts" => Resource::StatefulSets,
            "daemonset" | "daemonsets" | "ds" => Resource::DaemonSets,
            _ => bail!("{kind:?} has no rollout; name a deployment, a statefulset or a daemonset"),
        };
        let client = Client::connect(&self.flags).await?;
        let namespace = client.namespace();
        let found = client.get(&Key::new(resource, namespace, name)).await?;
        let found = found.with_context(|| format!("there is no {kind} {name:?} in the namespace {namespace:?}"))?;
        Ok((client, found))
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let result = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work);
    // An error may quote the cluster.
    result.map_err(|error| anyhow::anyhow!(muster_insight::plain(&format!("{error:#}"))))
}

/// The workload, its revisions and its pods.
fn own_scopes(workload: &Ref) -> Vec<Scope> {
    let (resource, namespace) = (workload.key.resource.clone(), workload.namespace());
    let revisions =
        if resource == Resource::Deployments { Resource::ReplicaSets } else { Resource::ControllerRevisions };
    let selected = [revisions, Resource::Pods].map(|it| Scope::within(it, namespace).labels(selector_of(workload)));
    let own = Scope::within(resource, namespace).fields(format!("metadata.name={}", workload.name()));
    selected.into_iter().chain([own]).collect()
}

/// What explains a rollout, as far as the user may read it.
fn context_scopes(workload: &Ref) -> [Scope; 2] {
    let within = |resource| Scope::within(resource, workload.namespace());
    [within(Resource::RolloutPolicies), within(Resource::Events).fields("type=Warning")]
}

pub async fn list_if_allowed(client: &Client, scope: &Scope) -> Result<Option<Vec<Ref>>> {
    match client.list(scope).await {
        Err(error) if status_code(&error) == Some(403) => Ok(None),
        listed => listed.map(Some),
    }
}

pub fn why(subject: Subject) -> Result<()> {
    block_on(async {
        let (client, found) = subject.find().await?;
        let mut objects: Vec<Ref> = client.state(&own_scopes(&found)).await?.everything().cloned().collect();
        let wider = [Scope::within(Resource::PodDisruptionBudgets, found.namespace()), Scope::all(Resource::Nodes)];
        for scope in context_scopes(&found).iter().chain(&wider) {
            objects.extend(list_if_allowed(&client, scope).await?.into_iter().flatten());
        }
        let state = State::restore(0, objects);
        let finding = muster_insight::why(&Workload::new(state.get(&found.key).unwrap_or(&found), &state));
        Ok(writeln!(std::io::stdout(), "{}", [finding.cause, finding.fix].join("\n").trim_end())?)
    })
}
