//! `muster up --etcd`: one of several servers, which is the active one or forwards to it.

mod forward;
mod term;

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use muster_etcd::{Error, Etcd, Role};
use muster_server::Credentials;
use muster_store::Embedded;
use tokio::sync::watch;
use tokio::time::sleep;

pub use self::forward::forward;
use crate::control_plane::Surroundings;
use crate::manifests::Manifest;

/// Marks a data folder whose cluster is in etcd, so that forgetting `--etcd` does not start an empty one beside it.
const MARK: &str = "uses-etcd";
/// An election takes milliseconds. During one that takes longer than this, clients are sent elsewhere.
const BRIEF: Duration = Duration::from_millis(500);

pub struct Server {
    pub etcd: Etcd,
    /// Where the other servers and the nodes reach this one.
    pub address: SocketAddr,
    pub listeners: Vec<TcpListener>,
    pub folder: PathBuf,
    pub surroundings: Surroundings,
}

pub fn is_used_in(folder: &Path) -> bool {
    folder.join(MARK).exists()
}

/// Refuses a data folder that was used with the other kind of store.
pub fn check_folder(folder: &Path, with_etcd: bool) -> Result<()> {
    let name = folder.display();
    ensure!(
        is_used_in(folder) || !crate::machine::has_joined(folder)?,
        "{name} belongs to a joined node; start that with `muster join`, or choose another --data-dir"
    );
    ensure!(
        with_etcd || !is_used_in(folder),
        "the cluster of {name} is in etcd; add --etcd, or choose another --data-dir"
    );
    ensure!(
        !with_etcd || !Embedded::exists_in(folder),
        "{name} holds a cluster of its own; move it with `muster backup` and `muster restore --etcd`, \
         then remove its state.db, or choose another --data-dir"
    );
    Ok(())
}

/// The cluster's keys. The first server to ask makes them.
pub async fn credentials(etcd: &Etcd, folder: &Path) -> Result<Credentials> {
    let stored = match etcd.credentials().await? {
        Some(stored) => stored,
        None => etcd.found(Credentials::generate(SystemTime::now().into())?.to_json().into()).await?,
    };
    std::fs::write(folder.join(MARK), "").with_context(|| format!("cannot write to {}", folder.display()))?;
    Credentials::from_json(&stored).context("the cluster's keys in etcd are damaged")
}

impl Server {
    /// Runs until `stop` turns true. The manifests are applied only if no other server was active first.
    pub async fn run(self, mut manifests: Vec<Manifest>, mut stop: watch::Receiver<bool>) -> Result<()> {
        self.etcd.announce(self.address).await?;
        let this = Arc::new(self);
        while !*stop.borrow() {
            let role = tokio::select! {
                role = this.etcd.elect(this.address) => role,
                Err(error) = async { sleep(BRIEF).await; forward(&this.listeners, None).await } => return Err(error.into()),
                _ = stop.changed() => break,
            };
            match role {
                Ok(Role::Active(term)) => {
                    tracing::info!("this server is active");
                    let ended = term::serve(this.clone(), &term, std::mem::take(&mut manifests), stop.clone()).await;
                    term.resign().await;
                    ended?;
                }
                Ok(Role::Standby(leader)) => {
                    // Under this server's own address stands the lease of its previous run.
                    let other = Some(leader.address).filter(|address| *address != this.address);
                    if let Some(active) = other {
                        tracing::info!(%active, "this server stands by");
                        if !std::mem::take(&mut manifests).is_empty() {
                            eprintln!(
                                "Warning: --apply is left out, since another server is active; use kubectl apply."
                            );
                        }
                    }
                    tokio::select! {
                        () = leader.gone() => {}
                        Err(error) = forward(&this.listeners, other) => return Err(error.into()),
                        _ = stop.changed() => {}
                    }
                }
                Err(error @ Error::Damaged(_)) => return Err(error.into()),
                Err(error) => {
                    tracing::warn!("{error}");
                    sleep(BRIEF).await;
                }
            }
        }
        Ok(())
    }
}
