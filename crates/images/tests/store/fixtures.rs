//! Builds layers, images and archives in memory.

use std::io::Write;
use std::path::{Path, PathBuf};

use muster_images::{Image, Images, Mirror, layer_folders};
use serde_json::{Value, json};
use tar::EntryType;
use tempfile::TempDir;

pub struct Store {
    pub images: Images,
    pub folder: TempDir,
}

impl Store {
    pub fn new(mirrors: Vec<Mirror>) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self { images: Images::new(folder.path(), mirrors, PathBuf::new()), folder }
    }

    pub fn folders(&self, image: &Image) -> Vec<PathBuf> {
        layer_folders(self.folder.path(), image).unwrap()
    }

    pub fn count(&self, what: &str) -> usize {
        std::fs::read_dir(Path::new(self.folder.path()).join("images").join(what)).map_or(0, Iterator::count)
    }
}

pub fn digest(bytes: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    hash.as_ref().iter().fold("sha256:".into(), |text, byte| text + &format!("{byte:02x}"))
}

/// Each entry is a kind, a path, and the content or the link's target. Paths are not checked.
pub fn tar(entries: &[(EntryType, &str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(kind, path, data) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        let content = if kind.is_symlink() || kind.is_hard_link() { &[][..] } else { data };
        if content.len() != data.len() {
            header.set_link_name_literal(data).unwrap();
        }
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o4755);
        header.set_uid(12);
        header.set_cksum();
        archive.append(&header, content).unwrap();
    }
    archive.into_inner().unwrap()
}

pub fn layer(name: &str) -> Vec<u8> {
    tar(&[(EntryType::Regular, name, name.as_bytes())])
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn descriptor(bytes: &[u8]) -> Value {
    json!({"digest": digest(bytes), "size": bytes.len()})
}

pub fn configuration(layers: &[Vec<u8>]) -> Vec<u8> {
    let diff_ids = Vec::from_iter(layers.iter().map(|layer| digest(layer)));
    json!({"os": "linux", "config": {"Cmd": ["run"], "Env": null}, "rootfs": {"diff_ids": diff_ids}}).to_string().into()
}

/// The manifest, the configuration, and the layers in gzip and zstd by turns.
pub fn blobs(layers: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let compress = |(index, layer): (usize, &Vec<u8>)| {
        if index % 2 == 0 { gzip(layer) } else { zstd::encode_all(&layer[..], 1).unwrap() }
    };
    let (configuration, packed) = (configuration(layers), Vec::from_iter(layers.iter().enumerate().map(compress)));
    let manifest =
        json!({"config": descriptor(&configuration), "layers": Vec::from_iter(packed.iter().map(|it| descriptor(it)))});
    [manifest.to_string().into(), configuration].into_iter().chain(packed).collect()
}
