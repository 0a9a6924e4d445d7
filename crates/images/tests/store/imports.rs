use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use muster_images::{Image, ImageError};
use serde_json::json;
use tar::EntryType::{Char, Directory, Link, Regular, Symlink, XHeader};

use crate::fixtures::*;

fn docker_archive(name: &str, layers: &[Vec<u8>]) -> Vec<u8> {
    let paths = Vec::from_iter((0..layers.len()).map(|index| format!("{index}/layer.tar")));
    let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": paths}]).to_string();
    let configuration = configuration(layers);
    let mut entries = Vec::from_iter(paths.iter().zip(layers).map(|(path, layer)| (Regular, &**path, &layer[..])));
    entries.extend([(Regular, "config.json", &configuration[..]), (Regular, "./manifest.json", manifest.as_bytes())]);
    tar(&entries)
}

async fn import(store: &Store, archive: &[u8], name: Option<&str>) -> Result<Image, ImageError> {
    let file = store.folder.path().join("archive");
    fs::write(&file, archive).unwrap();
    Ok(store.images.import(fs::File::open(file).unwrap(), name).await?.remove(0))
}

fn attribute(path: &Path, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 16];
    rustix::fs::lgetxattr(path, name, &mut value).ok().map(|length| value[..length].to_vec())
}

#[tokio::test]
async fn a_layer_keeps_owners_links_attributes_and_whiteouts() {
    let (store, attributes) =
        (Store::new(Vec::new()), b"28 SCHILY.xattr.user.note=n\n43 SCHILY.xattr.trusted.overlay.redirect=/\n");
    let top = tar(&[
        (XHeader, "pax", attributes),
        (Regular, "deep/in/file", b"text"),
        (Link, "twin", b"/deep/in/file"),
        (Regular, ".wh.gone", b""),
        (Regular, "cache/.wh..wh..opq", b""),
        (Regular, ".wh.renewed", b""),
        (Directory, "renewed", b""),
        (Char, "device", b""),
    ]);
    let image = import(&store, &gzip(&docker_archive("app", &[layer("a"), top])), None).await.unwrap();
    assert_eq!(store.images.find("docker.io/library/app:latest").await.unwrap().as_ref(), Some(&image));
    let root = store.folders(&image).remove(0);
    let twin = fs::metadata(root.join("twin")).unwrap();
    assert_eq!((twin.nlink(), twin.uid(), twin.mode() & 0o7777), (2, 12, 0o4755));
    assert_eq!(
        ["user.note", "trusted.overlay.redirect"].map(|name| attribute(&root.join("twin"), name)),
        [Some(b"n".into()), None]
    );
    assert!(fs::metadata(root.join("gone")).unwrap().file_type().is_char_device() && !root.join("device").exists());
    assert!(["cache", "renewed"].iter().all(|name| attribute(&root.join(name), "trusted.overlay.opaque").is_some()));
}

#[tokio::test]
async fn no_entry_reaches_outside_its_layer() {
    let store = Store::new(Vec::new());
    let outside = tempfile::tempdir().unwrap();
    let (folder, file) = (outside.path().to_str().unwrap(), outside.path().join("file"));
    fs::write(&file, "mine").unwrap();
    let (file_name, climbing) = (file.to_str().unwrap(), format!("{}{folder}", "../".repeat(12)));
    let layers = [
        tar(&[(Regular, file_name, b"theirs"), (Regular, &format!("{climbing}/file"), b"theirs")]),
        tar(&[(Symlink, "out", folder.as_bytes()), (Regular, "out/file", b"theirs")]),
        tar(&[(Symlink, "out", climbing.as_bytes()), (Regular, "out/.wh.new", b"")]),
        tar(&[(Symlink, "out", file_name.as_bytes()), (Regular, "out", b"theirs")]),
        tar(&[(Symlink, "out", folder.as_bytes()), (Link, "twin", b"out/file")]),
        tar(&[(Link, "twin", file_name.as_bytes())]),
        tar(&[(Regular, ".wh...", b"")]),
    ];
    let mut accepted = Vec::new();
    for layer in layers {
        accepted.push(import(&store, &docker_archive("app", &[layer]), None).await.is_ok());
        let untouched = fs::metadata(&file).unwrap();
        assert_eq!((untouched.nlink(), untouched.uid(), &*fs::read(&file).unwrap()), (1, 0, &b"mine"[..]));
        assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
    }
    assert_eq!(accepted, [true, false, false, true, false, false, false]);
}

#[tokio::test]
async fn an_oci_archive_needs_a_name_and_all_its_blobs() {
    let (store, blobs) = (Store::new(Vec::new()), blobs(&[layer("a"), layer("b"), layer("a")]));
    let index = json!({"manifests": [descriptor(&blobs[0])]}).to_string();
    let paths = Vec::from_iter(blobs.iter().map(|blob| format!("blobs/{}", digest(blob).replace(':', "/"))));
    let mut entries = vec![(Regular, "index.json", index.as_bytes())];
    entries.extend(paths.iter().zip(&blobs).map(|(path, blob)| (Regular, &**path, &blob[..])));
    assert!(import(&store, &tar(&entries), None).await.unwrap_err().to_string().contains("--name"));
    assert!(import(&store, &tar(&entries[..4]), Some("app")).await.unwrap_err().to_string().contains("missing"));
    assert_eq!(store.images.list().await.unwrap(), []);
    let image = import(&store, &tar(&entries), Some("app")).await.unwrap();
    assert_eq!((store.folders(&image).len(), &image.config.cmd[..]), (2, &["run".to_owned()][..]));
    assert_eq!(store.images.find(&image.repo_digest).await.unwrap(), Some(image));
}

#[tokio::test]
async fn a_damaged_archive_is_refused_or_gives_the_right_files() {
    let (archive, mut random) = (docker_archive("app", &[layer("a")]), fastrand::Rng::with_seed(3));
    for _ in 0..30 {
        let (store, mut damaged) = (Store::new(Vec::new()), archive.clone());
        damaged[random.usize(..3000)] ^= random.u8(1..);
        damaged.truncate(random.usize(..archive.len() * 2));
        match import(&store, &damaged, None).await {
            Ok(image) => assert_eq!(fs::read(store.folders(&image)[0].join("a")).unwrap(), b"a"),
            Err(error) => {
                assert!(!error.to_string().contains(char::is_control), "{error:?}");
                assert_eq!((store.count("names"), store.count("staging")), (0, 0));
            }
        }
    }
}

#[tokio::test]
async fn collection_keeps_what_an_image_or_a_container_needs() {
    let store = Store::new(Vec::new());
    let old = import(&store, &docker_archive("old", &[layer("base"), layer("old")]), None).await.unwrap();
    import(&store, &docker_archive("new", &[layer("base"), layer("new")]), None).await.unwrap();
    assert!(store.images.remove("old").await.unwrap());
    store.images.collect(old.layers.into_iter().collect()).await.unwrap();
    assert_eq!(store.count("layers"), 3);
    store.images.collect(BTreeSet::new()).await.unwrap();
    assert_eq!((store.count("layers"), store.count("staging")), (2, 0));
    assert!(store.images.find("new").await.unwrap().is_some());
}
