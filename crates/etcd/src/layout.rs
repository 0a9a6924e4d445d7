//! How changes become transactions within etcd's default limits. Pure.

use std::collections::BTreeMap;

use bytes::Bytes;
use muster_model::{Change, Key, Object, Resource, Revision};

use crate::messages::{Operation, Range};

pub const FORMAT: &str = "/muster/format";
pub const CREDENTIALS: &str = "/muster/credentials";
pub const SERVERS: &str = "/muster/servers/";
pub const LEADER: &str = "/muster/leader";
pub const REVISION: &str = "/muster/revision";
pub const OBJECTS: &str = "/muster/objects/";
pub const PARTS: &str = "/muster/parts/";

/// etcd takes 128 operations and 1.5 MiB. A change needs up to two operations, and the counter one.
const MAX_CHANGES: usize = 63;
const MAX_BYTES: usize = 1 << 20;

/// One transaction.
pub struct Unit {
    pub operations: Vec<Operation>,
    /// Where the counter stands afterwards; `None` if this only stages parts, which nothing refers to yet.
    pub revision: Option<Revision>,
}

fn object_key(key: &Key) -> String {
    format!("{OBJECTS}{}/{}/{}", key.resource, key.namespace, key.name)
}

pub fn resource_of(object_key: &str) -> Option<Resource> {
    Some(Resource::named(object_key.strip_prefix(OBJECTS)?.split_once('/')?.0))
}

/// Zero-padded, so that the keys sort as the revisions do.
pub fn parts_folder(revision: Revision) -> String {
    format!("{PARTS}{revision:020}/")
}

/// The keys of the parts that a stored value refers to; `None` if the value is the object itself.
pub fn parts_of(value: &[u8]) -> Option<Vec<String>> {
    let (revision, count) =
        str::from_utf8(value.strip_prefix(b"{").is_none().then_some(value)?).ok()?.split_once(' ')?;
    let folder = parts_folder(revision.parse().ok()?);
    Some((0..count.parse::<u8>().ok()?).map(|index| format!("{folder}{index}")).collect())
}

fn is_large(object: &Object) -> bool {
    object.size() > MAX_BYTES
}

/// Splits between changes only, so after any of the units etcd holds a state that the cluster really was in.
pub fn units(changes: &[Change]) -> Vec<Unit> {
    let (mut units, mut open) = (Vec::new(), Open::default());
    for change in changes {
        let revision = change.revision();
        let large = change.sides().any(|side| is_large(side));
        let bytes = change.after().map_or(0, |after| after.size());
        if large || open.count == MAX_CHANGES || open.bytes + bytes > MAX_BYTES {
            units.extend(open.close());
        }
        let value = change.after().map(|after| {
            let json = after.json();
            if !is_large(after) {
                return json;
            }
            units.extend(json.chunks(MAX_BYTES).enumerate().map(|(index, part)| {
                let put = Operation::put(format!("{}{index}", parts_folder(revision)), json.slice_ref(part));
                Unit { operations: vec![put], revision: None }
            }));
            format!("{revision} {}", json.len().div_ceil(MAX_BYTES)).into()
        });
        let replaced = change.before.as_ref().filter(|before| is_large(before));
        open.dead_parts.extend(replaced.map(|before| Range::under(&parts_folder(before.meta.resource_version))));
        open.values.insert(object_key(change.key()), value);
        (open.count, open.bytes, open.revision) = (open.count + 1, open.bytes + bytes, revision);
    }
    units.extend(open.close());
    units
}

#[derive(Default)]
struct Open {
    /// etcd refuses a transaction that writes one key twice.
    values: BTreeMap<String, Option<Bytes>>,
    dead_parts: Vec<Range>,
    count: usize,
    bytes: usize,
    revision: Revision,
}

impl Open {
    fn close(&mut self) -> Option<Unit> {
        let Self { values, dead_parts, count, revision, .. } = std::mem::take(self);
        let objects = values.into_iter().map(|(key, value)| match value {
            Some(value) => Operation::put(key, value),
            None => Operation::delete(Range::key(key)),
        });
        let operations = objects.chain(dead_parts.into_iter().map(Operation::delete)).collect();
        (count > 0).then_some(Unit { operations, revision: Some(revision) })
    }
}

#[cfg(test)]
mod tests {
    use muster_model::Ledger;
    use prost::Message;
    use serde_json::json;

    use super::*;

    #[test]
    fn units_keep_to_the_limits_and_end_with_exactly_the_last_state() {
        let (mut rng, mut ledger) = (fastrand::Rng::with_seed(3), Ledger::default());
        for _ in 0..400 {
            let size = if rng.u8(..25) == 0 { rng.usize(..3 << 20) } else { rng.usize(..100) };
            let object = json!({"metadata": {"name": rng.u8(..80).to_string()}, "data": "x".repeat(size)});
            match ledger.state().get(&Key::of(Resource::Secrets, &object)).cloned() {
                Some(old) if rng.u8(..4) == 0 => ledger.remove(&old),
                _ => ledger.put(Resource::Secrets, object),
            };
        }
        let mut etcd = BTreeMap::<String, Bytes>::new();
        for unit in units(ledger.changes()) {
            assert!(unit.operations.len() < 128);
            assert!(unit.operations.iter().map(Message::encoded_len).sum::<usize>() < 1_400_000);
            for operation in unit.operations {
                etcd.extend(operation.put.map(|put| (put.key, put.value)));
                if let Some(Range { key, end, .. }) = operation.delete {
                    etcd.retain(|stored, _| *stored != key && !(key.clone()..end.clone()).contains(stored));
                }
            }
        }
        for object in ledger.state().everything() {
            let value = etcd.remove(&object_key(&object.key)).unwrap();
            let parts = parts_of(&value).map(|keys| keys.iter().flat_map(|key| etcd.remove(key).unwrap()).collect());
            assert!(parts.unwrap_or(value) == object.json());
        }
        assert_eq!(etcd.keys().collect::<Vec<_>>(), [""; 0]);
    }
}
