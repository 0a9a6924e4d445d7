//! An object's JSON, kept in parts: a version shares those that it did not change, and replicas share their spec.
//!
//! What differs between the sharers is left out, and put back when the JSON is written: the `resourceVersion`, and a
//! pod's `nodeName`.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::projection::{Views, fitted};
use crate::{Revision, Text};

pub(crate) const VERSION: &str = "resourceVersion";
pub(crate) const NODE: &str = "nodeName";

/// The fields of a JSON object, undecoded.
pub(crate) type Fields<'a> = BTreeMap<Text, &'a RawValue>;

#[derive(Clone)]
pub(crate) struct Document {
    /// All but the spec and the status. It ends with the metadata, and lacks the two closing braces.
    head: Arc<[u8]>,
    metadata_start: usize,
    pub spec: Option<Arc<Section>>,
    pub status: Option<Arc<Section>>,
}

/// A spec or a status, with the projections made of it.
pub(crate) struct Section {
    pub json: Box<[u8]>,
    views: Views,
}

/// Which parts of a document to write.
#[derive(Clone, Copy)]
pub(crate) struct Parts {
    head: bool,
    spec: bool,
    status: bool,
}

impl Parts {
    pub const ALL: Self = Self { head: true, spec: true, status: true };

    pub fn holding(fields: &[&str]) -> Self {
        let head = fields.iter().any(|field| !matches!(*field, "spec" | "status"));
        Self { head, spec: fields.contains(&"spec"), status: fields.contains(&"status") }
    }
}

/// Enough for most parts of most objects.
const SCRATCH_BYTES: usize = 2048;

/// Only a map with keys that are not strings could fail, and JSON has none.
fn append(out: &mut impl Write, value: &impl Serialize) {
    _ = serde_json::to_writer(out, value);
}

pub fn encoded(value: &impl Serialize) -> Box<RawValue> {
    fitted(serde_json::value::to_raw_value(value))
}

impl Section {
    /// Copies the bytes, since the allocator would keep the slack of a buffer that was shrunk.
    pub fn new(json: &[u8]) -> Arc<Self> {
        Arc::new(Self { json: json.into(), views: Views::default() })
    }

    pub fn encode(value: &impl Serialize) -> Arc<Self> {
        let mut json = Vec::with_capacity(SCRATCH_BYTES);
        append(&mut json, value);
        Self::new(&json)
    }

    pub fn parse<T: DeserializeOwned + Default>(&self) -> T {
        fitted(serde_json::from_slice::<Option<T>>(&self.json)).unwrap_or_default()
    }

    pub fn view<T: DeserializeOwned + Default + Send + Sync + 'static>(&self) -> &T {
        self.views.get_or(|| self.parse())
    }
}

impl Document {
    /// `others` and `metadata` are maps. It has no spec and no status yet.
    pub fn new(others: &impl Serialize, metadata: &impl Serialize) -> Self {
        let mut head = Vec::with_capacity(SCRATCH_BYTES);
        append(&mut head, others);
        head.pop();
        if head.len() > 1 {
            head.push(b',');
        }
        head.extend_from_slice(br#""metadata":"#);
        let metadata_start = head.len();
        Self { head: with_metadata(head, metadata), metadata_start, spec: None, status: None }
    }

    pub fn set_metadata(&mut self, metadata: &impl Serialize) {
        let mut head = Vec::with_capacity(SCRATCH_BYTES);
        head.extend_from_slice(&self.head[..self.metadata_start]);
        self.head = with_metadata(head, metadata);
    }

    /// Drops its own copy of each section that `other` has too.
    pub fn share_with(&mut self, other: &Self) {
        for (own, other) in [(&mut self.spec, &other.spec), (&mut self.status, &other.status)] {
            if own
                .as_ref()
                .zip(other.as_ref())
                .is_some_and(|(own, other)| !Arc::ptr_eq(own, other) && own.json == other.json)
            {
                own.clone_from(other);
            }
        }
    }

    pub fn write_metadata(&self, out: &mut impl Write, version: Revision) -> std::io::Result<()> {
        let metadata = &self.head[self.metadata_start..];
        out.write_all(metadata)?;
        if version > 0 {
            out.write_all(if metadata.len() > 1 { br#","resourceVersion":""# } else { br#""resourceVersion":""# })?;
            append(out, &version);
            out.write_all(b"\"")?;
        }
        out.write_all(b"}")
    }

    pub fn write(&self, out: &mut impl Write, parts: Parts, version: Revision, node: &str) -> std::io::Result<()> {
        let mut separator: &[u8] = b"{";
        if parts.head {
            out.write_all(&self.head[..self.metadata_start])?;
            self.write_metadata(out, version)?;
            separator = b",";
        }
        if let Some(spec) = self.spec.as_ref().filter(|_| parts.spec) {
            out.write_all(std::mem::replace(&mut separator, b","))?;
            out.write_all(br#""spec":"#)?;
            match spec.json.strip_prefix(b"{").filter(|_| !node.is_empty()) {
                Some(rest) => {
                    out.write_all(br#"{"nodeName":"#)?;
                    append(out, &node);
                    out.write_all(if rest == b"}" { b"" } else { b"," })?;
                    out.write_all(rest)?;
                }
                None => out.write_all(&spec.json)?,
            }
        }
        if let Some(status) = self.status.as_ref().filter(|_| parts.status) {
            out.write_all(std::mem::replace(&mut separator, b","))?;
            out.write_all(br#""status":"#)?;
            out.write_all(&status.json)?;
        }
        out.write_all(if separator == b"{" { b"{}" } else { b"}" })
    }

    /// The number of bytes that [`Self::write`] gives.
    pub fn size(&self, parts: Parts, version: Revision, node: &str) -> usize {
        let mut counter = Counter(0);
        _ = self.write(&mut counter, parts, version, node);
        counter.0
    }
}

fn with_metadata(mut head: Vec<u8>, metadata: &impl Serialize) -> Arc<[u8]> {
    append(&mut head, metadata);
    head[..head.len() - 1].into()
}

struct Counter(usize);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
