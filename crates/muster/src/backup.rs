//! `muster backup` and `muster restore`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use muster_etcd::{Etcd, Role};
use muster_server::Credentials;
use muster_store::{Backup, DataFolder, Embedded};
use tempfile::NamedTempFile;

use crate::data_dir::DataDir;
use crate::etcd::EtcdFlags;

/// Several leases long: enough for that of an interrupted restore to run out.
const ELECTION_WAIT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster backup cluster.backup
  muster restore cluster.backup --data-dir /srv/muster
  muster restore cluster.backup --etcd http://10.0.0.5:2379")]
pub struct Arguments {
    /// The backup. It holds the cluster's Secrets and keys, but no volumes or images
    file: PathBuf,
    #[command(flatten)]
    data_dir: DataDir,
    #[command(flatten)]
    etcd: EtcdFlags,
}

#[tokio::main(flavor = "current_thread")]
pub async fn backup(arguments: Arguments) -> Result<()> {
    let folder = &arguments.data_dir.path;
    let backup = match arguments.etcd.client()? {
        Some(etcd) => {
            let credentials = etcd.credentials().await?.context("this etcd holds no muster cluster")?;
            Backup { state: etcd.snapshot().await?, credentials: String::from_utf8(credentials.into())? }
        }
        None if !Embedded::exists_in(folder) => {
            bail!("{} holds no cluster; give the --data-dir or the --etcd that `muster up` has", folder.display())
        }
        None => Backup { state: Embedded::snapshot(folder)?, credentials: Credentials::read(folder)?.to_json() },
    };
    write(&backup, &arguments.file).with_context(|| format!("cannot write {}", arguments.file.display()))?;
    println!(
        "{} holds {} objects and the cluster's keys.",
        arguments.file.display(),
        backup.state.everything().count()
    );
    Ok(())
}

/// An older backup under the same name stays until the new one is whole and durable.
fn write(backup: &Backup, path: &Path) -> std::io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let file = NamedTempFile::new_in(folder)?;
    backup.write(file.as_file())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    File::open(folder)?.sync_all()
}

#[tokio::main(flavor = "current_thread")]
pub async fn restore(arguments: Arguments) -> Result<()> {
    let unreadable = || format!("cannot restore {}", arguments.file.display());
    let backup = File::open(&arguments.file).and_then(Backup::read).with_context(unreadable)?;
    let credentials = Credentials::from_json(backup.credentials.as_bytes()).with_context(unreadable)?;
    match arguments.etcd.client()? {
        Some(etcd) => {
            ensure!(into_etcd(&etcd, &backup).await?, "this etcd holds a cluster already; restore into an empty one")
        }
        None => {
            let folder = DataFolder::lock(&arguments.data_dir.path)?;
            let path = folder.path().to_owned();
            let mut store = Embedded::new(folder);
            ensure!(store.is_unused()?, "{} holds a cluster already; restore into a new --data-dir", path.display());
            // The keys go first, since without the state they do not yet make a cluster.
            credentials.save(&path)?;
            store.restore(&backup.state)?;
        }
    }
    println!(
        "{} objects and the cluster's keys are restored. `muster up` starts the cluster.",
        backup.state.everything().count()
    );
    Ok(())
}

async fn into_etcd(etcd: &Etcd, backup: &Backup) -> Result<bool> {
    while etcd.credentials().await?.is_none() {
        // It serves nobody, so it has no address to give.
        match etcd.elect(([0, 0, 0, 0], 0).into()).await? {
            Role::Standby(other) => {
                tokio::time::timeout(ELECTION_WAIT, other.gone())
                    .await
                    .context("another restore is writing to this etcd")?;
            }
            Role::Active(term) => {
                let restored = term.restore(&backup.state, backup.credentials.clone().into()).await;
                term.resign().await;
                return Ok(restored?);
            }
        }
    }
    Ok(false)
}
