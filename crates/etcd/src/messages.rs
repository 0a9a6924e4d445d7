//! The few messages of etcd's gRPC API that muster uses. Declaring them here keeps `protoc` out of the build.

use bytes::Bytes;
use prost::Message;

#[derive(Clone, Copy, Message)]
pub struct Header {
    #[prost(int64, tag = 3)]
    pub revision: i64,
    #[prost(uint64, tag = 4)]
    pub raft_term: u64,
}

#[derive(Clone, Message)]
pub struct Entry {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(bytes = "bytes", tag = 5)]
    pub value: Bytes,
    #[prost(int64, tag = 6)]
    pub lease: i64,
}

/// One key, or with an `end` all keys before that. It also serves as a request to delete or to watch them.
#[derive(Clone, Message)]
pub struct Range {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(string, tag = 2)]
    pub end: String,
    /// To a read, the most entries; to a watch, the first revision.
    #[prost(int64, tag = 3)]
    pub bound: i64,
    #[prost(int64, tag = 4)]
    pub revision: i64,
}

impl Range {
    pub fn key(key: impl Into<String>) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    /// Everything under `folder`, which ends in a slash.
    pub fn under(folder: &str) -> Self {
        Self { key: folder.into(), end: format!("{}0", folder.trim_end_matches('/')), ..Self::default() }
    }
}

#[derive(Clone, Message)]
pub struct Entries {
    #[prost(message, required, tag = 1)]
    pub header: Header,
    #[prost(message, repeated, tag = 2)]
    pub entries: Vec<Entry>,
    #[prost(bool, tag = 3)]
    pub more: bool,
}

#[derive(Clone, Message)]
pub struct Put {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(bytes = "bytes", tag = 2)]
    pub value: Bytes,
    #[prost(int64, tag = 3)]
    pub lease: i64,
}

/// Exactly one of its fields is set.
#[derive(Clone, Message)]
pub struct Operation {
    #[prost(message, optional, tag = 1)]
    pub read: Option<Range>,
    #[prost(message, optional, tag = 2)]
    pub put: Option<Put>,
    #[prost(message, optional, tag = 3)]
    pub delete: Option<Range>,
}

impl Operation {
    pub fn read(key: &str) -> Self {
        Self { read: Some(Range::key(key)), ..Self::default() }
    }

    pub fn put(key: impl Into<String>, value: impl Into<Bytes>) -> Self {
        Self::leased(key, value, 0)
    }

    pub fn leased(key: impl Into<String>, value: impl Into<Bytes>, lease: i64) -> Self {
        Self { put: Some(Put { key: key.into(), value: value.into(), lease }), ..Self::default() }
    }

    pub fn delete(range: Range) -> Self {
        Self { delete: Some(range), ..Self::default() }
    }
}

/// `target` says which one of the optional fields is set.
#[derive(Clone, Message)]
pub struct Compare {
    /// 0 tests for equal, and 2 for less.
    #[prost(int32, tag = 1)]
    relation: i32,
    #[prost(int32, tag = 2)]
    target: i32,
    #[prost(string, tag = 3)]
    key: String,
    #[prost(int64, optional, tag = 4)]
    version: Option<i64>,
    #[prost(int64, optional, tag = 6)]
    written_at: Option<i64>,
    #[prost(bytes = "bytes", optional, tag = 7)]
    value: Option<Bytes>,
    #[prost(int64, optional, tag = 8)]
    lease: Option<i64>,
    /// With it, the test must hold for every key of the range.
    #[prost(string, tag = 64)]
    end: String,
}

impl Compare {
    pub fn absent(key: &str) -> Self {
        Self { target: 0, key: key.into(), version: Some(0), ..Self::default() }
    }

    pub fn is(key: &str, value: impl Into<Bytes>) -> Self {
        Self { target: 3, key: key.into(), value: Some(value.into()), ..Self::default() }
    }

    /// No key of the range has been written after this revision of etcd's.
    pub fn unwritten_since(Range { key, end, .. }: Range, revision: i64) -> Self {
        Self { relation: 2, target: 2, key, end, written_at: Some(revision + 1), ..Self::default() }
    }

    pub fn held_by(key: &str, lease: i64) -> Self {
        Self { target: 4, key: key.into(), lease: Some(lease), ..Self::default() }
    }
}

#[derive(Clone, Message)]
pub struct Transaction {
    #[prost(message, repeated, tag = 1)]
    pub conditions: Vec<Compare>,
    #[prost(message, repeated, tag = 2)]
    pub then: Vec<Operation>,
    #[prost(message, repeated, tag = 3)]
    pub otherwise: Vec<Operation>,
}

#[derive(Clone, Message)]
pub struct Verdict {
    #[prost(message, required, tag = 1)]
    pub header: Header,
    #[prost(bool, tag = 2)]
    pub succeeded: bool,
    #[prost(message, repeated, tag = 3)]
    results: Vec<OperationResult>,
}

#[derive(Clone, Message)]
struct OperationResult {
    #[prost(message, optional, tag = 1)]
    read: Option<Entries>,
}

impl Verdict {
    /// What the operation at `index` read.
    pub fn entry(&self, index: usize) -> Option<&Entry> {
        self.results.get(index)?.read.as_ref()?.entries.first()
    }
}

/// A request of one number: the seconds to grant, the lease to renew or revoke, the revision to compact up to.
#[derive(Clone, Message)]
pub struct Number {
    #[prost(int64, tag = 1)]
    pub value: i64,
}

#[derive(Clone, Message)]
pub struct Lease {
    #[prost(message, required, tag = 1)]
    pub header: Header,
    #[prost(int64, tag = 2)]
    pub id: i64,
    #[prost(int64, tag = 3)]
    pub seconds: i64,
}

#[derive(Clone, Message)]
pub struct StartWatch {
    #[prost(message, required, tag = 1)]
    pub range: Range,
}

#[derive(Clone, Message)]
pub struct Watched {
    #[prost(bool, tag = 4)]
    pub canceled: bool,
    #[prost(message, repeated, tag = 11)]
    pub events: Vec<()>,
}
