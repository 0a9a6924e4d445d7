//! The parts of OCI and Docker manifests, indexes and configurations that matter here.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use serde::Deserialize;

use crate::name::Name;
use crate::{Image, ImageConfig, digest};

/// The bound on a manifest, index or configuration.
pub const MAX_DOCUMENT_BYTES: u64 = 8 << 20;
/// The bound on indexes within indexes.
pub const MAX_NESTING: usize = 4;
/// The most that an overlay mount takes.
const MAX_LAYERS: usize = 500;

pub const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Manifest {
    Image { config: Descriptor, layers: Option<Vec<Descriptor>> },
    Index { manifests: Vec<Descriptor> },
}

#[derive(Clone, Deserialize)]
pub struct Descriptor {
    pub digest: String,
    pub size: u64,
    platform: Option<Platform>,
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        serde_json::from_slice(bytes).ok().context("the manifest is neither an OCI nor a Docker version 2 manifest")
    }
}

/// This machine's, as images and Kubernetes spell it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

impl Platform {
    fn runs_here(&self) -> bool {
        ["", "linux"].contains(&&*self.os) && ["", architecture()].contains(&&*self.architecture)
    }
}

/// The entry for this machine. The baseline variant wins, since `amd64/v3` needs a newer processor.
pub fn choose(entries: &[Descriptor]) -> anyhow::Result<&Descriptor> {
    let fitting = entries.iter().filter(|entry| entry.platform.as_ref().is_none_or(Platform::runs_here));
    fitting
        .min_by_key(|entry| (entry.platform.is_none(), entry.platform.as_ref().and_then(|it| it.variant.clone())))
        .with_context(|| format!("no match for platform linux/{} in the image's index", architecture()))
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Process>,
    rootfs: RootFileSystem,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
    stop_signal: Option<String>,
    volumes: Option<BTreeMap<String, serde::de::IgnoredAny>>,
}

#[derive(Deserialize)]
struct RootFileSystem {
    diff_ids: Option<Vec<String>>,
}

/// All of an image but its size and origin. `source` is the digest of the manifest or index that the name leads to.
pub fn describe(name: &Name, source: &str, configuration: &[u8], layer_count: usize) -> anyhow::Result<Image> {
    let Configuration { platform, config, rootfs } =
        serde_json::from_slice(configuration).context("the image's configuration is malformed")?;
    let Platform { os, architecture: built_for, .. } = &platform;
    ensure!(platform.runs_here(), "the image is for {os}/{built_for}, and this node is linux/{}", architecture());
    let layers = rootfs.diff_ids.unwrap_or_default();
    ensure!(layers.len() == layer_count, "the manifest has {layer_count} layers, the configuration {}", layers.len());
    ensure!(layer_count <= MAX_LAYERS, "the image has more than {MAX_LAYERS} layers");
    layers.iter().try_for_each(|layer| digest::hex_of(layer).map(drop))?;
    let process = config.unwrap_or_default();
    Ok(Image {
        name: name.to_string(),
        id: digest::of(configuration),
        repo_digest: format!("{}@{source}", name.full_repository()),
        config: ImageConfig {
            entrypoint: process.entrypoint.unwrap_or_default(),
            cmd: process.cmd.unwrap_or_default(),
            env: process.env.unwrap_or_default(),
            user: process.user.unwrap_or_default(),
            working_dir: process.working_dir.unwrap_or_default(),
            stop_signal: process.stop_signal.unwrap_or_default(),
            volumes: process.volumes.unwrap_or_default().into_keys().collect(),
        },
        layers,
        ..Image::default()
    })
}
