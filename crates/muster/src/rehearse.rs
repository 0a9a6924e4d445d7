//! `muster rehearse` and `muster size`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use futures_util::future::try_join_all;
use muster_client::{Client, Flags, Scope};
use muster_model::{Ref, Resource, State};
use muster_rehearse::render::{self, Terminal};
use muster_rehearse::size::Load;
use muster_rehearse::{Before, CLUSTER_WIDE, Live, NAMESPACED, Options, Platform};

use crate::delivery::list_if_allowed;
use crate::manifests::{self, Manifest};
use crate::terminal::{self, print};

const BAD_INPUT: u8 = 2;
const USUAL_COLUMNS: usize = 88;

#[derive(Args)]
#[command(
    after_help = "Exits with 0 if the change completes; 1 if it is stuck, is refused or misses a --require; 2 on bad input.

Examples:
  muster rehearse --from old.yaml -f new.yaml
  muster rehearse --live -f new.yaml -o markdown"
)]
pub struct Arguments {
    /// The manifests to apply: a file, a folder, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "NEW", required = true)]
    new: Vec<PathBuf>,
    /// The manifests that run today; may be repeated
    #[arg(long, value_name = "OLD")]
    from: Vec<PathBuf>,
    /// Read what runs today from a cluster, muster or Kubernetes; nothing is written, and no Secret is read
    #[arg(long, conflicts_with_all = ["from", "nodes", "zones", "node_cpu", "node_memory"])]
    live: bool,
    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    cluster: Flags,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
    Html,
}

#[derive(Args)]
#[command(after_help = "Examples:
  muster size --qps 1000 --pod-qps 200 --zones 3")]
pub struct SizeArguments {
    #[command(flatten)]
    load: Load,
    /// The form of the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,
}

pub fn size(arguments: SizeArguments) -> Result<()> {
    let size = arguments.load.size();
    print(&if arguments.output == "json" { serde_json::to_string_pretty(&size)? + "\n" } else { size.to_string() })
}

pub fn run(arguments: &Arguments) -> ExitCode {
    match rehearse(arguments) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("muster: {}", render::printable(&format!("{error:#}")));
            ExitCode::from(BAD_INPUT)
        }
    }
}

/// Tells whether the change passes.
fn rehearse(arguments: &Arguments) -> Result<bool> {
    let names_cluster = arguments.cluster.kubeconfig.is_some() || arguments.cluster.context.is_some();
    ensure!(arguments.live || !names_cluster, "--kubeconfig and --context are read only with --live");
    let piped = arguments.new.iter().chain(&arguments.from).filter(|path| *path == Path::new("-"));
    ensure!(piped.count() < 2, "standard input can be read only once");
    let (old, new) = (manifests::read(&arguments.from)?, manifests::read(&arguments.new)?);
    // An empty pipe mostly means that the command before it failed.
    for (paths, manifests) in [(&arguments.new, &new), (&arguments.from, &old)] {
        if let Some(path) = paths.first() {
            ensure!(!manifests.is_empty(), "there is no object in {}", manifests::name(path));
        }
    }
    let live = match arguments.live {
        true => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            Some(runtime.block_on(read_cluster(&arguments.cluster, &new))?)
        }
        false => None,
    };
    let [old, new] =
        [&old, &new].map(|set| set.iter().map(|own| own as &dyn muster_rehearse::Manifest).collect::<Vec<_>>());
    let namespace = arguments.cluster.namespace.as_deref().unwrap_or("default");
    let (before, namespace) = match &live {
        Some((live, namespace)) => (Before::Live(live), namespace.as_str()),
        None if old.is_empty() => (Before::Nothing, namespace),
        None => (Before::Manifests(&old), namespace),
    };
    let report = muster_rehearse::rehearse(&before, &new, namespace, &arguments.options)?;
    print(&match arguments.output {
        Format::Text => render::terminal(&report, screen()),
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
        Format::Markdown => render::markdown(&report),
        Format::Html => render::html(&report),
    })?;
    Ok(report.passes())
}

/// Also gives the namespace of manifests that name none.
async fn read_cluster(flags: &Flags, manifests: &[Manifest]) -> Result<(Live, String)> {
    let client = Client::connect(flags).await?;
    let platform = if client.is_muster().await? { Platform::Muster } else { Platform::Kubernetes };
    let named = manifests.iter().map(|own| own.value["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()));
    let namespaces: BTreeSet<_> = named.map(|name| name.unwrap_or(client.namespace())).collect();
    let within =
        |resource: &Resource| namespaces.iter().map(|name| Scope::within(resource.clone(), name)).collect::<Vec<_>>();

    let mut scopes: Vec<_> =
        CLUSTER_WIDE.into_iter().map(Scope::all).chain(NAMESPACED.iter().flat_map(within)).collect();
    let (mut objects, mut unread) = (Vec::new(), Vec::new());
    while !scopes.is_empty() {
        let lists = try_join_all(scopes.iter().map(|scope| list(&client, scope))).await?;
        for (scope, list) in std::mem::take(&mut scopes).into_iter().zip(lists) {
            if list.is_none() && scope.resource == Resource::Pods {
                scopes = within(&scope.resource);
            }
            unread.extend((list.is_none() && !unread.contains(&scope.resource)).then_some(scope.resource));
            objects.extend(list.into_iter().flatten());
        }
    }
    let live = Live { state: State::restore(0, objects), platform, now: SystemTime::now().into(), unread };
    Ok((live, client.namespace().into()))
}

/// A user may well be confined to some namespaces, but a rehearsal without their workloads and pods would be wrong.
async fn list(client: &Client, scope: &Scope) -> Result<Option<Vec<Ref>>> {
    let is_needed =
        scope.resource.group() == "apps" || (scope.resource == Resource::Pods && !scope.namespace.is_empty());
    if is_needed { client.list(scope).await.map(Some) } else { list_if_allowed(client, scope).await }
}

fn screen() -> Terminal {
    let columns = terminal::size().map_or(USUAL_COLUMNS, |size| size.ws_col.into());
    Terminal { columns, has_colour: terminal::has_colour() }
}
