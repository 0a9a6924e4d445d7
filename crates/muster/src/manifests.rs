//! Reads the manifests that a command is given.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytes;
use muster_model::ApiError;
use muster_schema::decode::{self, Outline};
use serde_json::Value;

/// Well above the largest bundles of definitions that operators ship.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// One object, and where it was written.
pub struct Manifest {
    pub value: Value,
    file: Arc<File>,
    line: usize,
}

struct File {
    name: String,
    bytes: Vec<u8>,
    outline: OnceLock<Outline>,
}

impl File {
    fn line_of(&self, object_line: usize, field: &str) -> usize {
        self.outline.get_or_init(|| Outline::of(&self.bytes)).line_of(object_line, field)
    }
}

impl Manifest {
    /// `file:line` of a field such as `spec.replicas`, or of the nearest thing around it that is written.
    pub fn place(&self, field: &str) -> String {
        format!("{}:{}", self.file.name, self.file.line_of(self.line, field))
    }

    /// A refusal of this object, with the place of the first field that it blames.
    pub fn blame(&self, error: &ApiError) -> anyhow::Error {
        muster_rehearse::BadInput::refusal(self, error).into()
    }
}

impl muster_rehearse::Manifest for Manifest {
    fn value(&self) -> &Value {
        &self.value
    }

    fn file(&self) -> &str {
        &self.file.name
    }

    fn line(&self, field: &str) -> usize {
        self.file.line_of(self.line, field)
    }
}

/// Each path is a file, a folder of `.yaml`, `.yml` and `.json` files, or `-` for standard input. Namespaces and
/// definitions come first, since the rest may need them.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for path in paths {
        for file in files(path)? {
            let name = name(&file);
            let bytes = content(&file).with_context(|| format!("cannot read {name}"))?;
            let documents = decode::documents(&name, &bytes)?;
            let file = Arc::new(File { name, bytes, outline: OnceLock::new() });
            manifests.extend(documents.into_iter().map(|found| Manifest {
                value: found.value,
                file: file.clone(),
                line: found.line,
            }));
        }
    }
    manifests.sort_by_key(|manifest| {
        !matches!(manifest.value["kind"].as_str(), Some("Namespace" | "CustomResourceDefinition"))
    });
    Ok(manifests)
}

pub fn name(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", path.display()))?;
    files.retain(|file| {
        file.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)))
    });
    if files.is_empty() {
        bail!("{} holds no .yaml, .yml or .json file, and the folders in it are not read", path.display());
    }
    files.sort();
    Ok(files)
}

fn content(path: &Path) -> Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(fs::File::open(path)?) };
    let mut bytes = Vec::new();
    // PowerShell redirects into UTF-16, which kubectl reads too.
    DecodeReaderBytes::new(source).take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    Ok(bytes)
}
