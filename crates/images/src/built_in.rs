//! `localhost/muster-hello:TAG`: one layer with muster's executable and the shared libraries that it has loaded.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_int, c_void};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use parking_lot::Mutex;

use crate::name::Name;
use crate::store::{LayerFacts, Store};
use crate::unpack::confine;
use crate::{Image, ImageConfig, digest};

/// The argument with which the image starts the executable.
pub const HELLO_COMMAND: &str = "hello";
pub const HELLO_TAG_VARIABLE: &str = "MUSTER_HELLO_TAG";
const REPOSITORY: &str = "localhost/muster-hello";

pub fn tag_of(name: &Name) -> Option<&str> {
    (name.full_repository() == REPOSITORY && name.digest().is_none()).then_some(&name.version)
}

pub fn image(store: &Store, executable: &Path, tag: &str) -> anyhow::Result<Image> {
    // Many pods ask at once, and one copy is enough.
    static BUILDING: Mutex<()> = Mutex::new(());
    let _turn = BUILDING.lock();
    let _lease = store.lease()?;

    // Named after the file's identity, since hashing its content would cost more than the rest of a start.
    let file = fs::metadata(executable).with_context(|| format!("cannot read {}", executable.display()))?;
    let layer =
        digest::of(format!("muster {} {} {} {}", file.ino(), file.size(), file.mtime(), file.mtime_nsec()).as_bytes());
    let libraries = loaded_libraries();
    store.add_layer(&layer, |root| fill(root, executable, &libraries).context("cannot make the built-in image"))?;

    let folders: BTreeSet<_> = libraries.iter().filter_map(|library| library.parent()?.to_str()).collect();
    let id = digest::of(format!("{layer} {tag}").as_bytes());
    store.add_image(Image {
        name: format!("{REPOSITORY}:{tag}"),
        repo_digest: format!("{REPOSITORY}@{id}"),
        id,
        config: ImageConfig {
            entrypoint: vec!["/muster".into(), HELLO_COMMAND.into()],
            env: vec![
                format!("{HELLO_TAG_VARIABLE}={tag}"),
                format!("LD_LIBRARY_PATH={}", Vec::from_iter(folders).join(":")),
            ],
            user: "65534:65534".into(),
            ..ImageConfig::default()
        },
        layers: vec![layer],
        // It can always be made again, so it may be collected.
        pulled: true,
        size_bytes: 0,
    })
}

fn fill(root: &Path, executable: &Path, libraries: &[PathBuf]) -> anyhow::Result<LayerFacts> {
    let mut facts = LayerFacts::default();
    let copies = libraries.iter().map(|library| (library.as_path(), confine(library)));
    for (source, target) in copies.chain([(executable, "muster".into())]) {
        fs::create_dir_all(root.join(target.parent().unwrap_or(&target)))?;
        facts.size_bytes += fs::copy(source, root.join(&target))?;
        target.ancestors().try_for_each(|path| fs::set_permissions(root.join(path), Permissions::from_mode(0o755)))?;
    }
    fs::create_dir_all(root.join("tmp"))?;
    fs::set_permissions(root.join("tmp"), Permissions::from_mode(0o1777))?;
    Ok(facts)
}

/// Under the names by which the loader found them, the loader itself included.
#[allow(unsafe_code)]
fn loaded_libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn note(object: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `paths` is the vector below.
        let (name, paths) = unsafe { ((*object).dlpi_name, &mut *paths.cast::<Vec<PathBuf>>()) };
        if !name.is_null() {
            // SAFETY: a name that is not null is a C string, valid during this call.
            paths.extend(unsafe { CStr::from_ptr(name) }.to_str().map(PathBuf::from));
        }
        0
    }
    let mut paths = Vec::<PathBuf>::new();
    // SAFETY: `note` has the signature asked for, and `paths` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    paths.retain(|path| path.is_absolute() && path.is_file());
    paths
}
