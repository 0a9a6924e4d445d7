//! Makes a pod's volumes, and keeps those that follow the cluster fresh.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use muster_model::{Event, Ref, Resource, State, Text, Time};
use muster_node::launch::{Content, File, Manifest, Site, Source, Token, Volume};
use muster_runtime::{HostPathKind, Medium, Mount};
use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::{Error as DeError, StrDeserializer};
use tokio::sync::MutexGuard;

use super::Pod;
use crate::host::now;
use crate::{TokenRequest, folders};

/// The lifetime that marks the token which every pod gets. As in Kubernetes, that one is renewed hourly and valid for
/// a year, because old clients read it only once. It ends with its pod all the same.
const DEFAULT_TOKEN_SECONDS: i64 = 3607;
const DAY: i64 = 24 * 3600;
const RETRY_SECONDS: i64 = 10;

#[derive(Default)]
pub(super) struct Mounted {
    volumes: BTreeMap<Text, Made>,
    /// `/etc/hosts` and `/etc/resolv.conf`.
    name_files: Vec<Mount>,
    /// When a token is due, or a refresh that failed.
    pub renew_at: Option<Time>,
    hasher: RandomState,
}

#[derive(Default)]
pub(super) struct Made {
    pub path: PathBuf,
    pub read_only: bool,
    /// A hash of its files, so that a refresh which changes nothing wakes no program that watches them.
    content: Option<u64>,
    renew_at: Option<Time>,
}

impl Mounted {
    pub fn get(&self, volume: &str) -> Option<&Made> {
        self.volumes.get(volume)
    }
}

impl Pod {
    pub(super) fn site<'a>(&'a self, object: &'a Ref, state: &'a State, pod_ip: &'a str) -> Site<'a> {
        Site { pod: object, state, host_ip: &self.host.ip, pod_ip, allocatable: &self.host.machine.allocatable }
    }

    /// Makes the volumes that some container mounts. With `refresh`, updates the projected ones and no other.
    pub(super) async fn mount_volumes(
        &self,
        object: &Ref,
        manifest: &Manifest,
        refresh: bool,
    ) -> Result<MutexGuard<'_, Mounted>, String> {
        let mut mounted = self.mounted.lock().await;
        let state = self.host.control.state();
        let mut failure = None;
        for volume in &manifest.volumes {
            let used = manifest.containers().flat_map(|own| &own.volume_mounts).any(|mount| mount.name == volume.name);
            let wanted = match refresh {
                true => volume.is_projected() && self.lifecycle.lock().is_prepared(),
                false => mounted.get(&volume.name).is_none(),
            };
            if used
                && wanted
                && let Err(error) = self.make(volume, manifest, object, &state, &mut mounted).await
            {
                failure.get_or_insert(format!("MountVolume.SetUp failed for volume {:?} : {error:#}", volume.name));
            }
        }
        let due = mounted.volumes.values().filter_map(|made| made.renew_at).min();
        let retry_at = now().plus_seconds(RETRY_SECONDS);
        mounted.renew_at = if failure.is_some() { Some(retry_at) } else { due };
        failure.map_or(Ok(mounted), Err)
    }

    /// A volume that cannot be refreshed keeps its content.
    pub(super) async fn refresh_volumes(&self) {
        let object = self.object();
        if let Err(message) = self.mount_volumes(&object, &Manifest::of(&object), true).await
            && !object.meta.is_deleting()
        {
            self.host.control.record(Event::warning(&object, "FailedMount", message));
        }
    }

    async fn make(
        &self,
        volume: &Volume,
        manifest: &Manifest,
        object: &Ref,
        state: &State,
        mounted: &mut Mounted,
    ) -> Result<()> {
        let (volumes, security) = (self.host.runtime.volumes(), &manifest.security_context);
        let mut made = Made::default();
        made.path = match volume.source(manifest, self.site(object, state, "")).map_err(|why| anyhow!(why))? {
            Source::Scratch { in_memory, size_limit } => {
                let size_bytes = size_limit.or(self.total_resources(object).memory_limit_bytes);
                let medium = if in_memory { Medium::Memory { size_bytes } } else { Medium::Disk };
                volumes.empty_dir(&self.uid, &volume.name, medium, security.fs_group).await?
            }
            Source::Host { path, kind } => volumes.host_path(path.as_ref(), host_path_kind(&kind)?).await?,
            Source::Persistent { path, kind, local, read_only } => {
                let (root, path) = (self.host.volumes_path(), PathBuf::from(path));
                let provisioned = folders::is_inside(&root, &path);
                if provisioned {
                    let path = path.clone();
                    tokio::task::spawn_blocking(move || folders::make(&root, &path)).await??;
                }
                let path = volumes.host_path(&path, host_path_kind(&kind)?).await?;
                made.read_only = read_only;
                // After a restart of muster the files are the running app's, and may have modes that it relies on.
                let trust_root =
                    security.fs_group_change_policy == "OnRootMismatch" || self.lifecycle.lock().is_prepared();
                match security.fs_group.filter(|_| (provisioned || local) && !read_only) {
                    Some(group) => volumes.give_to_group(&path, group, trust_root).await?,
                    None => path,
                }
            }
            Source::Files(files) => {
                (made.read_only, made.content) = (true, Some(mounted.hasher.hash_one(&files)));
                let is_fresh = |old: &Made| old.content == made.content && old.renew_at.is_none_or(|at| at > now());
                if mounted.get(&volume.name).is_some_and(is_fresh) {
                    return Ok(());
                }
                let mut written = Vec::new();
                for File { path, content, mode, owner } in files {
                    let content = match content {
                        Content::Bytes(bytes) => bytes,
                        Content::Token(token) => self.token(token, manifest, object, state, &mut made.renew_at).await?,
                    };
                    written.push(muster_runtime::File { path, content, mode, owner });
                }
                volumes.file_set(&self.uid, &volume.name, written, security.fs_group).await?
            }
        };
        mounted.volumes.insert(volume.name.clone(), made);
        Ok(())
    }

    /// A token of 900 s is renewed after 720 s, and any within a day.
    async fn token(
        &self,
        token: Token,
        manifest: &Manifest,
        object: &Ref,
        state: &State,
        renew_at: &mut Option<Time>,
    ) -> Result<Vec<u8>> {
        let name = &manifest.service_account_name;
        let account = state.find(Resource::ServiceAccounts, object.namespace(), name);
        let account = account.with_context(|| format!("serviceaccount {name:?} not found"))?.clone();
        let asked = token.expiration_seconds.unwrap_or(3600);
        let audiences = Vec::from_iter(Some(token.audience).filter(|audience| !audience.is_empty()));
        let lifetime_seconds = if asked == DEFAULT_TOKEN_SECONDS && audiences.is_empty() { 365 * DAY } else { asked };
        let due = now().plus_seconds((asked / 5 * 4).clamp(RETRY_SECONDS, DAY));
        *renew_at = Some(renew_at.map_or(due, |other| other.min(due)));
        let request = TokenRequest { account, pod: object.clone(), audiences, lifetime_seconds };
        Ok(self.host.control.issue_token(request).await?.into_bytes())
    }

    pub(super) async fn name_files(
        &self,
        manifest: &Manifest,
        site: Site<'_>,
        mounted: &mut Mounted,
    ) -> Result<Vec<Mount>> {
        if mounted.name_files.is_empty() {
            let of_host = |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
            let hosts =
                manifest.hosts_file(site, &if manifest.host_network { of_host("/etc/hosts") } else { String::new() });
            let mut resolvers = of_host("/etc/resolv.conf");
            if manifest.host_network && muster_rootless::has_entered() {
                resolvers = muster_rootless::resolv_conf(&resolvers);
            }
            let resolv_conf = manifest.resolv_conf(site.pod, &resolvers);
            let host_name = if manifest.host_network {
                Ok(self.host.machine.name.to_string())
            } else {
                manifest.host_name(site.pod)
            };
            let mut mounts = Vec::new();
            for (name, content) in
                [("hosts", hosts), ("resolv.conf", resolv_conf), ("hostname", host_name.unwrap_or_default() + "\n")]
            {
                let source = self.host.runtime.volumes().file(&self.uid, name, content.into_bytes()).await?;
                mounts.push(Mount { source, target: format!("/etc/{name}"), ..Mount::default() });
            }
            mounted.name_files = mounts;
        }
        Ok(mounted.name_files.clone())
    }
}

fn host_path_kind(kind: &str) -> Result<HostPathKind> {
    let text: StrDeserializer<DeError> = kind.into_deserializer();
    Ok(HostPathKind::deserialize(text)?)
}
