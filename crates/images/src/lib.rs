//! The node's images: pulled from registries, imported from archives, or built in. Knows nothing of containers.

mod archive;
mod built_in;
mod digest;
mod manifest;
mod name;
mod pull;
mod registry;
mod store;
mod unpack;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use crate::built_in::{HELLO_COMMAND, HELLO_TAG_VARIABLE};
pub use crate::manifest::architecture;
use crate::name::Name;
use crate::pull::Puller;
pub use crate::registry::Mirror;
use crate::store::Store;
pub use crate::store::layer_folders;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Image {
    /// In full, as `docker.io/library/nginx:latest`.
    pub name: String,
    /// The digest of its configuration.
    pub id: String,
    /// As `docker.io/library/nginx@sha256:…`, which a container's status gives as `imageID`.
    pub repo_digest: String,
    /// Unpacked.
    pub size_bytes: u64,
    pub config: ImageConfig,
    /// Digests of the uncompressed layers, lowest first.
    pub layers: Vec<String>,
    /// Whether a registry can supply it again. Other images are never collected.
    pub pulled: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImageConfig {
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    /// As `NAME=value`.
    pub env: Vec<String>,
    pub user: String,
    pub working_dir: String,
    /// As `SIGQUIT` or `3`; empty for the default.
    pub stop_signal: String,
    /// Folders that stay writable under a read-only root.
    pub volumes: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Credentials {
    pub username: String,
    pub password: String,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ImageError {
    /// `InvalidImageName`: trying again cannot help.
    #[error("invalid image name {0:?}: {1}")]
    InvalidName(String, String),
    /// `ErrImagePull`, with the registry's reason if it gave one.
    #[error("{0}")]
    Failed(String),
}

impl ImageError {
    /// On one line, and safe for a terminal, whatever it quotes from a registry or a layer.
    fn failed(message: &str) -> Self {
        Self::Failed(message.replace(char::is_control, " "))
    }
}

impl From<anyhow::Error> for ImageError {
    fn from(error: anyhow::Error) -> Self {
        Self::failed(&format!("{error:#}"))
    }
}

/// A cheap handle. Several processes may use one store at a time.
#[derive(Clone)]
pub struct Images {
    store: Arc<Store>,
    puller: Arc<Puller>,
    executable: Arc<Path>,
}

impl Images {
    /// Touches neither disk nor network. The built-in image is made from `executable`.
    pub fn new(data_dir: &Path, mirrors: Vec<Mirror>, executable: PathBuf) -> Self {
        let store = Arc::new(Store::new(data_dir));
        Self { puller: Arc::new(Puller::new(store.clone(), mirrors)), store, executable: executable.into() }
    }

    /// The image if the node has it. It always has the built-in one.
    pub async fn find(&self, name: &str) -> Result<Option<Image>, ImageError> {
        let (reference, executable) = (name.parse::<Name>()?, self.executable.clone());
        self.with_store(move |store| match built_in::tag_of(&reference) {
            Some(tag) => built_in::image(store, &executable, tag).map(Some),
            None => store.find(&reference),
        })
        .await
    }

    /// Asks the registry what the name means now, and fetches what is missing. Tries each of the credentials in turn,
    /// or none if there are none. Callers who ask for the same share one pull, which ends when all have given up.
    pub async fn pull(&self, name: &str, credentials: Vec<Credentials>) -> Result<Image, ImageError> {
        let reference = name.parse::<Name>()?;
        if built_in::tag_of(&reference).is_some()
            && let Some(image) = self.find(name).await?
        {
            return Ok(image);
        }
        self.puller.pull(reference, credentials).await
    }

    /// Takes in an OCI or `docker save` archive, plain or compressed. `name` is for an image that has none in it.
    pub async fn import(&self, archive: File, name: Option<&str>) -> Result<Vec<Image>, ImageError> {
        let name = name.map(str::parse).transpose()?;
        self.with_store(move |store| archive::import(store, archive, name)).await
    }

    /// In order of name.
    pub async fn list(&self) -> Result<Vec<Image>, ImageError> {
        self.with_store(Store::list).await
    }

    /// Forgets the name, and says whether it was known. The layers go at a later `collect`.
    pub async fn remove(&self, name: &str) -> Result<bool, ImageError> {
        let name = name.parse::<Name>()?.to_string();
        self.with_store(move |store| store.remove(&name)).await
    }

    /// Frees disk space, but keeps the layers that running containers use.
    pub async fn collect(&self, layers_in_use: BTreeSet<String>) -> Result<(), ImageError> {
        self.with_store(move |store| store.collect(&layers_in_use)).await
    }

    async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, ImageError> {
        Ok(self.store.blocking(work).await?)
    }
}

/// The registry and repository of an image, as `docker.io/library/nginx`, for choosing among pull secrets.
pub fn repository_of(name: &str) -> Result<String, ImageError> {
    Ok(name.parse::<Name>()?.full_repository())
}
