//! Pulls: one for all who ask for the same image, and one download for all pulls that need the same layer.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::{Arc, Weak};

use anyhow::{Context, bail};
use futures_util::future::{BoxFuture, WeakShared};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::digest::{self, Hashing};
use crate::manifest::{self, Descriptor, MAX_NESTING, Manifest};
use crate::name::Name;
use crate::registry::{self, Clients, Mirror, Repository};
use crate::store::Store;
use crate::unpack::unpack;
use crate::{Credentials, Image, ImageError};

/// For each pull, so that a stalled registry holds up no other.
const PARALLEL_LAYERS: usize = 4;

type Pull = BoxFuture<'static, Result<Image, ImageError>>;
type Wish = (Name, Vec<Credentials>);
type Turn = tokio::sync::Mutex<()>;

pub struct Puller {
    store: Arc<Store>,
    mirrors: Vec<Mirror>,
    pulls: Mutex<BTreeMap<Wish, WeakShared<Pull>>>,
    /// By registry and layer.
    downloads: Mutex<BTreeMap<(String, String), Weak<Turn>>>,
}

impl Puller {
    pub fn new(store: Arc<Store>, mirrors: Vec<Mirror>) -> Self {
        Self { store, mirrors, pulls: Mutex::default(), downloads: Mutex::default() }
    }

    pub async fn pull(self: &Arc<Self>, name: Name, credentials: Vec<Credentials>) -> Result<Image, ImageError> {
        let key = (name, credentials);
        let pull = {
            let mut pulls = self.pulls.lock();
            pulls.retain(|_, pull| pull.upgrade().is_some_and(|pull| pull.peek().is_none()));
            pulls.get(&key).and_then(WeakShared::upgrade).unwrap_or_else(|| {
                let (puller, (name, credentials)) = (self.clone(), key.clone());
                let pull = async move { puller.try_each_source(&name, &credentials).await };
                let pull = muster_rootless::outside(pull).boxed().shared();
                pulls.extend(pull.downgrade().map(|weak| (key, weak)));
                pull
            })
        };
        pull.await
    }

    async fn try_each_source(&self, name: &Name, credentials: &[Credentials]) -> Result<Image, ImageError> {
        let _lease = self.store.blocking(Store::lease).await?;
        let users: Vec<_> = if credentials.is_empty() { vec![None] } else { credentials.iter().map(Some).collect() };
        let (clients, mut reasons) = (Clients::default(), Vec::new());
        for endpoint in registry::endpoints(name, &self.mirrors) {
            for user in &users {
                match self.pull_from(&Repository::new(&clients, &endpoint, *user), name).await {
                    Ok(image) => return Ok(image),
                    Err(error) => reasons.push(format!("{endpoint}: {error:#}")),
                }
            }
        }
        reasons.dedup();
        Err(ImageError::failed(&reasons.join("; ")))
    }

    async fn pull_from(&self, repository: &Repository<'_>, name: &Name) -> anyhow::Result<Image> {
        let top = repository.manifest(&name.version, name.digest().is_some()).await?;
        let source = digest::of(&top);
        let (full_name, repo_digest) = (name.clone(), format!("{}@{source}", name.full_repository()));
        let present = self.store.blocking(move |store| store.find(&full_name)).await?;
        if let Some(image) = present.filter(|image| image.repo_digest == repo_digest) {
            return Ok(image);
        }
        let (configuration, blobs) = resolve(repository, top).await?;
        let configuration = repository.configuration(&configuration.digest).await?;
        let image = Image { pulled: true, ..manifest::describe(name, &source, &configuration, blobs.len())? };
        let downloads: Vec<_> =
            blobs.iter().zip(&image.layers).map(|(blob, layer)| self.fetch(repository, name, blob, layer)).collect();
        stream::iter(downloads).buffer_unordered(PARALLEL_LAYERS).try_collect::<()>().await?;
        self.store.blocking(move |store| store.add_image(image)).await
    }

    async fn fetch(
        &self,
        repository: &Repository<'_>,
        name: &Name,
        blob: &Descriptor,
        layer: &str,
    ) -> anyhow::Result<()> {
        let turn = self.turn((name.registry.clone(), layer.into()));
        let _turn = turn.lock().await;
        if self.store.has_layer(layer) {
            return Ok(());
        }
        self.download(repository, blob.clone(), layer.into()).await.with_context(|| format!("layer {}", blob.digest))
    }

    fn turn(&self, key: (String, String)) -> Arc<Turn> {
        let mut downloads = self.downloads.lock();
        downloads.retain(|_, turn| turn.strong_count() > 0);
        let turn = downloads.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        downloads.insert(key, Arc::downgrade(&turn));
        turn
    }

    /// The bytes go through a channel, so that dropping this future also ends the thread that unpacks them.
    async fn download(&self, repository: &Repository<'_>, blob: Descriptor, layer: String) -> anyhow::Result<()> {
        let mut response = repository.layer(&blob.digest).await?;
        let (sender, mut receiver) = mpsc::channel(4);
        let chunks = stream::poll_fn(move |context| receiver.poll_recv(context)).map(io::Result::Ok);
        let source = SyncIoBridge::new(StreamReader::new(chunks));
        let feed = async move {
            while let Some(chunk) = response.chunk().await.map_err(registry::explain)? {
                if sender.send(chunk).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        let store = self.store.blocking(move |store| {
            let _lease = store.lease()?;
            store.add_layer(&layer, |root| {
                let mut source = Hashing::new(source.take(blob.size));
                let facts = unpack(&mut source, &layer, root)?;
                source.verify(&blob.digest).map(|()| facts)
            })
        });
        tokio::try_join!(biased; feed, store).map(drop)
    }
}

/// Follows indexes to this machine's configuration and layers.
async fn resolve(repository: &Repository<'_>, mut bytes: Vec<u8>) -> anyhow::Result<(Descriptor, Vec<Descriptor>)> {
    for _ in 0..MAX_NESTING {
        match Manifest::parse(&bytes)? {
            Manifest::Image { config, layers } => return Ok((config, layers.unwrap_or_default())),
            Manifest::Index { manifests } => {
                bytes = repository.manifest(&manifest::choose(&manifests)?.digest, true).await?
            }
        }
    }
    bail!("indexes are nested more than {MAX_NESTING} deep")
}
