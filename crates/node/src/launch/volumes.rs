//! What stands behind each of a pod's volumes.

use std::collections::BTreeMap;

use muster_model::{Quantity, Resource, Text};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::fields::{FieldRef, ResourceFieldRef};
use super::sources::Store;
use super::{Manifest, Site};

const DEFAULT_MODE: u32 = 0o644;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: Text,
    empty_dir: Option<EmptyDir>,
    host_path: Option<HostPath>,
    persistent_volume_claim: Option<Claim>,
    ephemeral: Option<IgnoredAny>,
    projected: Option<Projected>,
    /// A ConfigMap, a Secret or the downward API on its own.
    #[serde(flatten)]
    single: Projection,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EmptyDir {
    medium: Text,
    size_limit: Option<Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HostPath {
    path: String,
    #[serde(rename = "type")]
    kind: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Claim {
    claim_name: Text,
    read_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Projected {
    sources: Vec<Projection>,
    default_mode: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Projection {
    config_map: Option<Selection>,
    secret: Option<Selection>,
    #[serde(rename = "downwardAPI")]
    downward_api: Option<Selection>,
    service_account_token: Option<Token>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selection {
    #[serde(alias = "secretName")]
    name: Text,
    optional: bool,
    items: Vec<Item>,
    default_mode: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Item {
    path: String,
    mode: Option<u32>,
    key: Text,
    field_ref: Option<FieldRef>,
    resource_field_ref: Option<ResourceFieldRef>,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Token {
    path: String,
    /// Empty for the API server.
    pub audience: Text,
    pub expiration_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    volume_name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PersistentSpec {
    host_path: Option<HostPath>,
    local: Option<HostPath>,
    claim_ref: ClaimRef,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimRef {
    uid: Text,
}

pub enum Source {
    Scratch {
        in_memory: bool,
        size_limit: Option<u64>,
    },
    Files(Vec<File>),
    /// `kind` is a `hostPath`'s type.
    Host {
        path: String,
        kind: Text,
    },
    /// `fsGroup` applies to a `local` volume, and not to a `hostPath` one.
    Persistent {
        path: String,
        kind: Text,
        local: bool,
        read_only: bool,
    },
}

#[derive(Hash)]
pub struct File {
    pub path: String,
    pub content: Content,
    pub mode: u32,
    pub owner: Option<u32>,
}

#[derive(PartialEq, Hash)]
pub enum Content {
    Bytes(Vec<u8>),
    Token(Token),
}

impl Volume {
    fn projections(&self) -> impl Iterator<Item = &Projection> {
        self.projected.iter().flat_map(|projected| &projected.sources).chain([&self.single])
    }

    pub(super) fn references(&self) -> impl Iterator<Item = (Resource, &Text)> {
        let stored =
            self.projections().filter_map(Projection::stored).map(|(store, own)| (store.resource(), &own.name));
        stored.chain(
            self.persistent_volume_claim.iter().map(|claim| (Resource::PersistentVolumeClaims, &claim.claim_name)),
        )
    }

    /// Whether its content follows objects of the cluster.
    pub fn is_projected(&self) -> bool {
        self.projected.is_some() || self.single.stored().is_some() || self.single.downward_api.is_some()
    }

    /// The `sizeLimit` of an `emptyDir` on disk.
    pub fn disk_limit(&self) -> Option<Quantity> {
        self.empty_dir.as_ref().filter(|own| own.medium.is_empty())?.size_limit.filter(|limit| !limit.is_zero())
    }

    pub fn source(&self, manifest: &Manifest, site: Site) -> Result<Source, String> {
        if self.is_projected() {
            self.files(manifest, site).map(Source::Files)
        } else if let Some(HostPath { path, kind }) = &self.host_path {
            Ok(Source::Host { path: path.clone(), kind: kind.clone() })
        } else if let Some(claim) = &self.persistent_volume_claim {
            persistent(&claim.claim_name, claim.read_only, false, site)
        } else if self.ephemeral.is_some() {
            persistent(&format!("{}-{}", site.pod.name(), self.name), false, true, site)
        } else if let Some(own) = self.empty_dir.as_ref().filter(|own| matches!(own.medium.as_str(), "" | "Memory")) {
            let size_limit = own.size_limit.and_then(|limit| limit.units().try_into().ok());
            Ok(Source::Scratch { in_memory: !own.medium.is_empty(), size_limit })
        } else {
            Err("muster has no driver for this type of volume".into())
        }
    }

    /// Of two files with one path, the later wins.
    fn files(&self, manifest: &Manifest, site: Site) -> Result<Vec<File>, String> {
        let single = self.single.stored().map(|(_, own)| own).or(self.single.downward_api.as_ref());
        let default_mode =
            self.projected.as_ref().map_or(single.and_then(|own| own.default_mode), |own| own.default_mode);
        let mut files = BTreeMap::new();
        let mut add = |path: &str, content, mode: Option<u32>, owner| {
            let mode = mode.or(default_mode).unwrap_or(DEFAULT_MODE);
            files.insert(path.to_owned(), File { path: path.into(), content, mode, owner });
        };
        for projection in self.projections() {
            if let Some((store, Selection { name, optional, items, .. })) = projection.stored() {
                let entries = store.read(site, name, *optional, true)?;
                for item in items {
                    match entries.get(&item.key) {
                        Some(bytes) => add(&item.path, Content::Bytes(bytes.clone()), item.mode, None),
                        None if *optional => {}
                        None => return Err(format!("{} {name} has no key {}", store.kind(), item.key)),
                    }
                }
                if items.is_empty() {
                    entries.into_iter().for_each(|(key, bytes)| add(&key, Content::Bytes(bytes), None, None));
                }
            }
            for item in projection.downward_api.iter().flat_map(|own| &own.items) {
                let text = match (&item.field_ref, &item.resource_field_ref) {
                    (Some(field), _) => field.read(manifest, site)?,
                    (_, Some(field)) => field.read("", site)?,
                    _ => continue,
                };
                add(&item.path, Content::Bytes(text.into_bytes()), item.mode, None);
            }
            if let Some(token) = &projection.service_account_token {
                // A token is kept from other users wherever it is known who needs to read it.
                let owner = manifest.only_user();
                let private = owner.is_some() || manifest.security_context.fs_group.is_some();
                add(&token.path, Content::Token(token.clone()), private.then_some(0o600), owner);
            }
        }
        Ok(files.into_values().collect())
    }
}

impl Projection {
    fn stored(&self) -> Option<(Store, &Selection)> {
        let config_map = self.config_map.as_ref().map(|own| (Store::ConfigMap, own));
        config_map.or(self.secret.as_ref().map(|own| (Store::Secret, own)))
    }
}

impl Manifest {
    /// The user that every container runs as, if there is one.
    fn only_user(&self) -> Option<u32> {
        let containers = self.init_containers.iter().chain(&self.containers);
        let mut users = containers.map(|own| own.security_context.run_as_user.or(self.security_context.run_as_user()));
        let first = users.next()??;
        users.all(|user| user == Some(first)).then_some(first)
    }
}

fn persistent(claim_name: &str, read_only: bool, must_own: bool, site: Site) -> Result<Source, String> {
    let claim = site.state.find(Resource::PersistentVolumeClaims, site.pod.namespace(), claim_name);
    let claim = claim.ok_or_else(|| format!("persistentvolumeclaim {claim_name:?} not found"))?;
    if must_own && !claim.is_controlled_by(site.pod) {
        return Err(format!("persistentvolumeclaim {claim_name:?} was not made for this pod"));
    }
    let volume_name = claim.parse_spec::<ClaimSpec>().volume_name;
    let volume = site.state.find(Resource::PersistentVolumes, "", &volume_name);
    let spec =
        volume.map(|volume| volume.parse_spec::<PersistentSpec>()).filter(|spec| spec.claim_ref.uid == claim.meta.uid);
    match spec.ok_or_else(|| format!("persistentvolumeclaim {claim_name:?} is not bound"))? {
        PersistentSpec { host_path: Some(HostPath { path, kind }), .. } => {
            Ok(Source::Persistent { path, kind, local: false, read_only })
        }
        PersistentSpec { local: Some(HostPath { path, .. }), .. } => {
            Ok(Source::Persistent { path, kind: "Directory".into(), local: true, read_only })
        }
        _ => Err(format!(
            "persistentvolume {volume_name:?} is neither hostPath nor local, and muster has no other driver"
        )),
    }
}
