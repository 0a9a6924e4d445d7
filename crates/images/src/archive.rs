//! Imports OCI layout archives and those of `docker save`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use crate::manifest::{self, Descriptor, MAX_DOCUMENT_BYTES, MAX_NESTING, Manifest};
use crate::name::Name;
use crate::store::Store;
use crate::unpack::{confine, decompress, unpack};
use crate::{Image, digest};

/// An image as the archive lists it.
struct Listed {
    names: Vec<Name>,
    source: String,
    configuration: Vec<u8>,
    layers: Vec<PathBuf>,
}

pub fn import(store: &Store, file: File, given_name: Option<Name>) -> anyhow::Result<Vec<Image>> {
    let _lease = store.lease()?;
    let archive = Archive::open(store, file)?;
    let has = |name: &str| archive.members.contains_key(Path::new(name));
    let mut listed = match (has("index.json"), has("manifest.json")) {
        (true, _) => archive.oci_images()?,
        (_, true) => archive.docker_images()?,
        _ => bail!("it has neither index.json nor manifest.json; make it with `docker save` or as an OCI archive"),
    };
    if let Some(name) = given_name {
        ensure!(
            listed.iter().all(|image| image.source == listed[0].source),
            "one name cannot serve its several images"
        );
        listed.iter_mut().take(1).for_each(|image| image.names.push(name.clone()));
    }
    // No name is published until every layer is in.
    let mut images = BTreeMap::new();
    for Listed { names, source, configuration, layers } in &listed {
        for name in names {
            let image = manifest::describe(name, source, configuration, layers.len())?;
            for (member, layer) in layers.iter().zip(&image.layers) {
                let added = store.add_layer(layer, |root| unpack(archive.member(member)?, layer, root));
                added.with_context(|| format!("layer {member:?}"))?;
            }
            images.insert(name, image);
        }
    }
    ensure!(!images.is_empty(), "it has no image with a name; give one with --name");
    images.into_values().map(|image| store.add_image(image)).collect()
}

enum Member {
    Data { offset: u64, size: u64 },
    Link(PathBuf),
}

struct Archive {
    file: File,
    members: BTreeMap<PathBuf, Member>,
}

impl Archive {
    fn open(store: &Store, mut file: File) -> anyhow::Result<Self> {
        let (mut stream, compressed) = decompress(file.try_clone()?)?;
        // Members come in any order, so a stream that cannot seek is written out first.
        if compressed || !file.metadata()?.is_file() {
            file = store.scratch_file()?;
            io::copy(&mut stream, &mut file)?;
        }
        file.rewind()?;
        let mut members = BTreeMap::new();
        for entry in tar::Archive::new(&file).entries_with_seek()? {
            // The cause would quote the file's bytes.
            let entry = entry.ok().context("it is not a tar archive, or is damaged")?;
            let path = confine(&entry.path()?);
            let member = match entry.link_name()? {
                Some(target) if entry.header().entry_type().is_symlink() => {
                    Member::Link(confine(&path.join("..").join(target)))
                }
                Some(target) => Member::Link(confine(&target)),
                None => Member::Data { offset: entry.raw_file_position(), size: entry.size() },
            };
            members.insert(path, member);
        }
        Ok(Self { file, members })
    }

    fn member(&self, path: &Path) -> anyhow::Result<io::Take<&File>> {
        let found = match self.members.get(&confine(path)) {
            Some(Member::Link(target)) => self.members.get(target),
            other => other,
        };
        let Some(&Member::Data { offset, size }) = found else { bail!("{path:?} is missing from the archive") };
        (&self.file).seek(SeekFrom::Start(offset))?;
        Ok((&self.file).take(size))
    }

    fn document(&self, path: &Path) -> anyhow::Result<Vec<u8>> {
        let (mut member, mut bytes) = (self.member(path)?, Vec::new());
        ensure!(member.limit() <= MAX_DOCUMENT_BYTES, "{path:?} is larger than {} MiB", MAX_DOCUMENT_BYTES >> 20);
        member.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn blob(&self, descriptor: &Descriptor) -> anyhow::Result<Vec<u8>> {
        let bytes = self.document(&blob_path(descriptor)?)?;
        digest::verify(&digest::of(&bytes), &descriptor.digest).map(|()| bytes)
    }

    fn oci_images(&self) -> anyhow::Result<Vec<Listed>> {
        let Manifest::Index { manifests } = Manifest::parse(&self.document(Path::new("index.json"))?)? else {
            bail!("index.json is not an index")
        };
        let mut by_name = BTreeMap::<Option<Name>, Vec<Descriptor>>::new();
        for entry in manifests {
            let annotation = |key: &str| entry.annotations.as_ref()?.get(key);
            // The standard annotation often holds a bare tag, which names nothing.
            let standard = annotation("org.opencontainers.image.ref.name").filter(|name| name.contains([':', '/']));
            let name = annotation("io.containerd.image.name").or(standard).map(|name| name.parse()).transpose()?;
            by_name.entry(name).or_default().push(entry);
        }
        // Beside named images, the nameless entries are their signatures and attestations.
        if by_name.len() > 1 {
            by_name.remove(&None);
        }
        by_name.into_iter().map(|(name, entries)| self.oci_image(name, manifest::choose(&entries)?)).collect()
    }

    fn oci_image(&self, name: Option<Name>, top: &Descriptor) -> anyhow::Result<Listed> {
        let mut bytes = self.blob(top)?;
        for _ in 0..MAX_NESTING {
            match Manifest::parse(&bytes)? {
                Manifest::Index { manifests } => bytes = self.blob(manifest::choose(&manifests)?)?,
                Manifest::Image { config, layers } => {
                    return Ok(Listed {
                        names: name.into_iter().collect(),
                        source: top.digest.clone(),
                        configuration: self.blob(&config)?,
                        layers: layers.iter().flatten().map(blob_path).collect::<anyhow::Result<_>>()?,
                    });
                }
            }
        }
        bail!("indexes are nested more than {MAX_NESTING} deep")
    }

    fn docker_images(&self) -> anyhow::Result<Vec<Listed>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Saved {
            config: PathBuf,
            repo_tags: Option<Vec<String>>,
            layers: Option<Vec<PathBuf>>,
        }
        let saved: Vec<Saved> = serde_json::from_slice(&self.document(Path::new("manifest.json"))?)
            .context("manifest.json is malformed")?;
        let list = |saved: Saved| {
            let configuration = self.document(&saved.config)?;
            let names = saved.repo_tags.iter().flatten().map(|name| name.parse()).collect::<Result<_, _>>()?;
            Ok(Listed {
                names,
                source: digest::of(&configuration),
                configuration,
                layers: saved.layers.unwrap_or_default(),
            })
        };
        saved.into_iter().map(list).collect()
    }
}

fn blob_path(descriptor: &Descriptor) -> anyhow::Result<PathBuf> {
    Ok(Path::new("blobs/sha256").join(digest::hex_of(&descriptor.digest)?))
}
