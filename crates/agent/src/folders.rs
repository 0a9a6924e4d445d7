//! The folders behind the persistent volumes that muster provisions on this node.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use muster_model::{Event, Object, Ref, Resource, State, Text, Write};
use serde::Deserialize;

use crate::host::Host;

const NODE: &str = "muster.dev/node";
const FINALIZER: &str = "muster.dev/local-folder";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    host_path: HostPath,
    claim_ref: ClaimRef,
    persistent_volume_reclaim_policy: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HostPath {
    path: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimRef {
    namespace: Text,
    name: Text,
    uid: Text,
}

/// Whether `path` names a folder right inside `root`.
pub fn is_inside(root: &Path, path: &Path) -> bool {
    path.file_name().is_some() && path.parent() == Some(root)
}

/// Makes a folder that a pod can write to as any user. On the host, the parent keeps all but root out.
pub fn make(root: &Path, path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(root)?;
    if !path.exists() {
        // The mode comes before the name, so a crash never leaves a folder that only root can use.
        let unfinished = path.with_added_extension("new");
        fs::create_dir_all(&unfinished)?;
        fs::set_permissions(&unfinished, Permissions::from_mode(0o777))?;
        fs::rename(unfinished, path)?;
        fs::File::open(root)?.sync_all()?;
    }
    Ok(())
}

pub fn awaits_reclaim(volume: &Object, node: &str) -> bool {
    volume.meta.is_deleting() && volume.meta.has_finalizer(FINALIZER) && volume.meta.annotations.get(NODE) == Some(node)
}

pub async fn reclaim(host: &Host) {
    let state = host.control.state();
    let due: Vec<&Ref> =
        state.all(Resource::PersistentVolumes).filter(|volume| awaits_reclaim(volume, &host.machine.name)).collect();
    for volume in due {
        let Some(folder) = doomed_folder(volume, &state, &host.volumes_path()) else { continue };
        let removal = tokio::task::spawn_blocking(move || folder.as_deref().map_or(Ok(()), muster_tree::remove));
        match removal.await.unwrap_or_else(|error| Err(error.into())) {
            Err(error) => {
                host.control.record(Event::warning(
                    volume,
                    "VolumeFailedDelete",
                    format!("cannot remove the folder: {error}"),
                ));
            }
            Ok(()) => {
                // A refusal leaves the volume as it was, for the next round.
                if let Some(release) = Write::finalizer(volume, FINALIZER, false) {
                    let _ = host.control.submit(release).await;
                }
            }
        }
    }
}

/// `None` while a claim is bound to the volume. Then the folder to remove, if there is one that may be.
fn doomed_folder(volume: &Object, state: &State, root: &Path) -> Option<Option<PathBuf>> {
    let Volume { host_path: HostPath { path }, claim_ref, persistent_volume_reclaim_policy } = volume.parse_spec();
    let claim = state.find(Resource::PersistentVolumeClaims, &claim_ref.namespace, &claim_ref.name);
    let bound = claim.is_some_and(|claim| claim.meta.uid == claim_ref.uid);
    (!bound).then(|| (persistent_volume_reclaim_policy == "Delete" && is_inside(root, &path)).then_some(path))
}

#[cfg(test)]
mod tests {
    use muster_model::Ledger;

    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_unbound_folder_of_our_own_with_policy_delete_is_removed() {
        let mut ledger = Ledger::default();
        ledger.put(Resource::PersistentVolumeClaims, json!({"metadata": {"namespace": "t", "name": "c", "uid": "1"}}));
        let fate = |path: &str, policy: &str, claim_uid: &str| {
            let claim = json!({"namespace": "t", "name": "c", "uid": claim_uid});
            let spec = json!({"hostPath": {"path": path}, "persistentVolumeReclaimPolicy": policy, "claimRef": claim});
            let volume = Object::encode(Resource::PersistentVolumes, json!({"metadata": {}, "spec": spec}), 1);
            doomed_folder(&volume, ledger.state(), Path::new("/data/volumes"))
        };
        assert_eq!(fate("/data/volumes/a", "Delete", "0"), Some(Some("/data/volumes/a".into())));
        assert_eq!(fate("/data/volumes/a", "Delete", "1"), None);
        assert_eq!(fate("/data/volumes/a", "Retain", "0"), Some(None));
        for path in [
            "",
            "/data/volumes",
            "/data/volumes/",
            "/data/volumes/.",
            "/data/volumes/..",
            "/data/volumes/a/b",
            "/data/x",
        ] {
            assert_eq!(fate(path, "Delete", "0"), Some(None), "{path}");
        }
    }

    #[test]
    fn a_new_folder_is_open_to_any_user_and_an_old_one_is_left_alone() {
        let root = tempfile::tempdir().unwrap();
        let (root, folder) = (root.path().join("volumes"), root.path().join("volumes/a"));
        let mode = || fs::metadata(&folder).unwrap().permissions().mode() & 0o777;
        make(&root, &folder).unwrap();
        assert_eq!(mode(), 0o777);
        fs::set_permissions(&folder, Permissions::from_mode(0o700)).unwrap();
        make(&root, &folder).unwrap();
        assert_eq!(mode(), 0o700);
    }
}
