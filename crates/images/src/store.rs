//! The images on disk.
//!
//! `layers/HEX/root` is an unpacked layer and `names/HEX` an image's record. Both appear by a rename from `staging`,
//! after they are durable, so what can be found is whole. A record's modification time is its last use.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

use crate::name::Name;
use crate::{Image, digest};

/// An image that was just handed out may be about to start.
const KEEP_AFTER_USE: Duration = Duration::from_secs(120);
/// Images are collected once the disk is 85% full, until it is 80% full.
const COLLECT_FROM_PERCENT: u64 = 85;
const COLLECT_TO_PERCENT: u64 = 80;
/// Past this many files, one sync of the whole file system beats one for each.
const MAX_SINGLE_SYNCS: usize = 128;

pub struct Store {
    root: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
pub struct LayerFacts {
    pub size_bytes: u64,
    /// Its root is opaque, which an overlay mount would not notice.
    pub hides_lower: bool,
}

/// The lower folders for an overlay mount of the image, topmost first.
pub fn layer_folders(data_dir: &Path, image: &Image) -> anyhow::Result<Vec<PathBuf>> {
    let store = Store::new(data_dir);
    let mut folders = Vec::new();
    for layer in image.layers.iter().rev() {
        // The kernel refuses a folder twice, and the upper copy hides the lower anyway.
        let folder = store.layer(layer)?.join("root");
        if !folders.contains(&folder) {
            folders.push(folder);
        }
        if store.facts(layer)?.hides_lower {
            break;
        }
    }
    Ok(folders)
}

impl Store {
    pub fn new(data_dir: &Path) -> Self {
        Self { root: data_dir.join("images") }
    }

    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || work(&store)).await?
    }

    /// Holds off collection, by any process, for as long as the file is open. Every writer takes it.
    pub fn lease(&self) -> anyhow::Result<File> {
        if !self.root.join("staging").exists() {
            // Layers hold setuid programs and device files, which other users of the machine must not reach.
            for name in ["layers", "names", "staging"] {
                let path = self.root.join(name);
                let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
                made.with_context(|| format!("cannot create {}", path.display()))?;
            }
            self.root.ancestors().take(2).filter(|folder| folder.is_dir()).try_for_each(sync)?;
        }
        let lock = File::open(&self.root).with_context(|| format!("cannot open {}", self.root.display()))?;
        lock.lock_shared()?;
        Ok(lock)
    }

    fn layer(&self, layer: &str) -> anyhow::Result<PathBuf> {
        Ok(self.root.join("layers").join(digest::hex_of(layer)?))
    }

    fn record(&self, name: &str) -> anyhow::Result<PathBuf> {
        Ok(self.root.join("names").join(digest::hex_of(&digest::of(name.as_bytes()))?))
    }

    fn facts(&self, layer: &str) -> anyhow::Result<LayerFacts> {
        let bytes = fs::read(self.layer(layer)?.join("facts")).with_context(|| format!("layer {layer} is missing"))?;
        Ok(serde_json::from_slice(&bytes)?)
    }

    pub fn has_layer(&self, layer: &str) -> bool {
        self.facts(layer).is_ok()
    }

    pub fn scratch_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(self.root.join("staging"))
    }

    /// Has `fill` write the layer into an empty folder, unless the store already has it.
    pub fn add_layer(&self, layer: &str, fill: impl FnOnce(&Path) -> anyhow::Result<LayerFacts>) -> anyhow::Result<()> {
        if self.has_layer(layer) {
            return Ok(());
        }
        let staged = TempDir::new_in(self.root.join("staging"))?.keep();
        let add = || {
            let root = staged.join("root");
            fs::create_dir(&root)?;
            fs::write(staged.join("facts"), serde_json::to_vec(&fill(&root)?)?)?;
            sync_tree(&staged)?;
            match fs::rename(&staged, self.layer(layer)?) {
                Err(error) if !self.has_layer(layer) => Err(error.into()),
                _ => Ok(()),
            }
        };
        let added = add();
        // What stays goes with the next collection.
        _ = muster_tree::remove(&staged);
        added
    }

    /// Publishes an image whose layers have been added.
    pub fn add_image(&self, mut image: Image) -> anyhow::Result<Image> {
        image.size_bytes =
            image.layers.iter().map(|layer| Ok(self.facts(layer)?.size_bytes)).sum::<anyhow::Result<_>>()?;
        let path = self.record(&image.name)?;
        let previous = use_record(&path);
        if previous.as_ref() == Some(&image) {
            return Ok(image);
        }
        // What the name meant until now stays on record, nameless, since a container may be about to start from it.
        if let Some(previous) = previous.filter(|previous| previous.layers != image.layers) {
            let nameless = self.record(&format!("{:?}", previous.layers))?;
            fs::write(nameless, serde_json::to_vec(&Image { name: String::new(), ..previous })?)?;
        }
        sync(&self.root.join("layers"))?;
        let mut staged = NamedTempFile::new_in(self.root.join("staging"))?;
        staged.write_all(&serde_json::to_vec(&image)?)?;
        staged.as_file().sync_all()?;
        staged.persist(path)?;
        sync(&self.root.join("names"))?;
        Ok(image)
    }

    pub fn find(&self, name: &Name) -> anyhow::Result<Option<Image>> {
        let full = name.to_string();
        let mut path = self.record(&full)?;
        if name.digest().is_some() && !path.exists() {
            let mut records = self.records()?.into_iter();
            let found = records.find(|record| record.image.repo_digest == full && !record.image.name.is_empty());
            path = found.map_or(path, |record| record.path);
        }
        Ok(use_record(&path).filter(|image| image.layers.iter().all(|layer| self.has_layer(layer))))
    }

    pub fn list(&self) -> anyhow::Result<Vec<Image>> {
        let named = self.records()?.into_iter().map(|record| record.image).filter(|image| !image.name.is_empty());
        let mut images: Vec<_> = named.collect();
        images.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(images)
    }

    pub fn remove(&self, name: &str) -> anyhow::Result<bool> {
        match fs::remove_file(self.record(name)?) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            removed => Ok(removed.map(|()| true)?),
        }
    }

    /// Longest unused first. A damaged record counts as nameless.
    fn records(&self) -> anyhow::Result<Vec<Record>> {
        let read = |path: PathBuf| {
            let unused_for = fs::metadata(&path).ok()?.modified().ok()?.elapsed().unwrap_or_default();
            Some(Record { image: serde_json::from_slice(&fs::read(&path).ok()?).unwrap_or_default(), path, unused_for })
        };
        let mut records: Vec<_> = entries(&self.root.join("names"))?.into_iter().filter_map(read).collect();
        records.sort_by_key(|record| std::cmp::Reverse(record.unused_for));
        Ok(records)
    }

    /// Does nothing while a pull or an import is under way.
    pub fn collect(&self, in_use: &BTreeSet<String>) -> anyhow::Result<()> {
        let Some(lock) = File::open(&self.root).ok().filter(|lock| lock.try_lock().is_ok()) else { return Ok(()) };
        let disk = rustix::fs::fstatvfs(&lock)?;
        let mut excess = excess_bytes(disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize);
        let mut needed = in_use.clone();
        for Record { image, path, unused_for } in self.records()? {
            let idle = unused_for > KEEP_AFTER_USE && !image.layers.last().is_some_and(|top| in_use.contains(top));
            if idle && (image.name.is_empty() || image.pulled && excess > 0) {
                fs::remove_file(path)?;
                excess = excess.saturating_sub(image.size_bytes);
            } else {
                needed.extend(image.layers);
            }
        }
        let needed = needed.iter().map(|layer| self.layer(layer)).collect::<anyhow::Result<BTreeSet<_>>>()?;
        let staging = self.root.join("staging");
        for layer in entries(&self.root.join("layers"))?.into_iter().filter(|layer| !needed.contains(layer)) {
            // Moved first, so that a crash leaves no half of a layer in its place.
            fs::rename(&layer, staging.join(layer.file_name().unwrap_or_default()))?;
        }
        let garbage = entries(&staging)?;
        if !garbage.is_empty() {
            sync(&self.root.join("layers"))?;
        }
        Ok(garbage.iter().try_for_each(|path| muster_tree::remove(path))?)
    }
}

struct Record {
    image: Image,
    path: PathBuf,
    unused_for: Duration,
}

/// Of 1,000 bytes with 100 free, 900 are used, which is over 85%; freeing 100 brings that down to 80%.
fn excess_bytes(total: u64, free: u64) -> u64 {
    let used = total.saturating_sub(free);
    if used < total / 100 * COLLECT_FROM_PERCENT { 0 } else { used - total / 100 * COLLECT_TO_PERCENT }
}

fn use_record(path: &Path) -> Option<Image> {
    let file = File::open(path).ok()?;
    // Losing the time only makes the image look older.
    let _ = file.set_modified(SystemTime::now());
    serde_json::from_reader(io::BufReader::new(file)).ok()
}

fn entries(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        listing => {
            let listing = listing.with_context(|| format!("cannot read {}", folder.display()))?;
            listing.map(|entry| Ok(entry?.path())).collect()
        }
    }
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn sync_tree(root: &Path) -> io::Result<()> {
    let (mut found, mut folders) = (vec![root.to_owned()], vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let kind = entry.file_type()?;
            folders.extend(kind.is_dir().then(|| entry.path()));
            found.extend((kind.is_dir() || kind.is_file()).then(|| entry.path()));
            if found.len() > MAX_SINGLE_SYNCS {
                return Ok(rustix::fs::syncfs(File::open(root)?)?);
            }
        }
    }
    found.iter().rev().try_for_each(|path| sync(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn collection_starts_at_85_percent_and_ends_at_80() {
        assert_eq!([excess_bytes(1000, 151), excess_bytes(1000, 150), excess_bytes(1000, 100)], [0, 50, 100]);
    }
}
