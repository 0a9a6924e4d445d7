//! The entries of `metadata.managedFields`.

use serde_json::Value;

use super::{Manager, set};
use crate::json::{self, Map};

pub(super) const MANAGED_FIELDS: &str = "managedFields";
const MAX_UPDATERS: usize = 10;
/// Takes over from the oldest updaters when there are too many.
const ANCIENT: &str = "ancient-changes";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Operation {
    Apply,
    Update,
}

pub(super) struct Entry {
    pub manager: String,
    pub operation: Operation,
    pub api_version: String,
    pub subresource: String,
    pub time: String,
    pub fields: Map,
}

impl Entry {
    fn parse(value: Value) -> Option<Self> {
        let Value::Object(mut map) = value else { return None };
        let fields = map.remove("fieldsV1").unwrap_or_else(|| Map::new().into());
        let mut text = |key| if let Some(Value::String(text)) = map.remove(key) { text } else { String::new() };
        let operation = match text("operation").as_str() {
            "Apply" => Operation::Apply,
            "Update" => Operation::Update,
            _ => return None,
        };
        let (manager, api_version) = (text("manager"), text("apiVersion"));
        let is_valid = !api_version.is_empty() && text("fieldsType") == "FieldsV1" && set::is_well_formed(&fields);
        let Value::Object(fields) = fields else { return None };
        is_valid.then(|| Self {
            manager,
            operation,
            api_version,
            subresource: text("subresource"),
            time: text("time"),
            fields,
        })
    }

    fn into_value(self) -> Value {
        let operation = if self.operation == Operation::Apply { "Apply" } else { "Update" };
        let texts = [
            ("apiVersion", self.api_version),
            ("fieldsType", "FieldsV1".into()),
            ("manager", self.manager),
            ("operation", operation.into()),
            ("subresource", self.subresource),
            ("time", self.time),
        ];
        let texts = texts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(key, text)| (key, text.into()));
        texts.chain([("fieldsV1", Value::Object(self.fields))]).collect()
    }

    /// An applier is one manager in all versions of a kind; an updater is one in each.
    pub fn belongs_to(&self, manager: &Manager, operation: Operation) -> bool {
        (self.operation, self.manager.as_str(), self.subresource.as_str())
            == (operation, manager.name, manager.subresource)
            && (operation == Operation::Apply || self.api_version == manager.api_version)
    }

    /// As a conflict names it.
    pub fn title(&self) -> String {
        let mut title = format!("{:?}", self.manager);
        if !self.subresource.is_empty() {
            title += &format!(" with subresource {:?}", self.subresource);
        }
        if self.operation == Operation::Update {
            title += &format!(" using {}", self.api_version);
        }
        title
    }
}

#[derive(Default)]
pub(super) struct Entries(pub Vec<Entry>);

impl Entries {
    /// None unless it is a list of valid entries, and not empty.
    pub fn parse(list: Value) -> Option<Self> {
        let Value::Array(list) = list else { return None };
        list.into_iter().map(Entry::parse).collect::<Option<Vec<_>>>().filter(|list| !list.is_empty()).map(Self)
    }

    pub fn of(object: &Value) -> Option<Self> {
        Self::parse(object["metadata"][MANAGED_FIELDS].clone())
    }

    /// The manager's entry, which starts out empty.
    pub fn own(&mut self, manager: &Manager, operation: Operation) -> &mut Entry {
        let index = self.0.iter().position(|entry| entry.belongs_to(manager, operation)).unwrap_or_else(|| {
            self.0.push(Entry {
                manager: manager.name.into(),
                operation,
                api_version: manager.api_version.into(),
                subresource: manager.subresource.into(),
                time: manager.now.whole_seconds().to_string(),
                fields: Map::new(),
            });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    pub fn store_in(mut self, object: &mut Value) {
        self.0.retain(|entry| !entry.fields.is_empty());
        self.sort();
        self.cap_updaters();
        let metadata =
            object.as_object_mut().map(|object| object.entry("metadata").or_insert_with(|| Map::new().into()));
        match metadata {
            Some(Value::Object(metadata)) if self.0.is_empty() => drop(metadata.remove(MANAGED_FIELDS)),
            Some(Value::Object(metadata)) => {
                metadata.insert(MANAGED_FIELDS.into(), self.0.into_iter().map(Entry::into_value).collect());
            }
            _ => {}
        }
    }

    fn sort(&mut self) {
        fn rank(entry: &Entry) -> impl Ord {
            (entry.operation, &entry.time, &entry.manager, &entry.api_version, &entry.subresource)
        }
        self.0.sort_by(|one, other| rank(one).cmp(&rank(other)));
    }

    /// With 12 updaters, the oldest 3 become one, which leaves 10.
    fn cap_updaters(&mut self) {
        let first = self.0.partition_point(|entry| entry.operation == Operation::Apply);
        let excess = (self.0.len() - first).saturating_sub(MAX_UPDATERS);
        if excess == 0 {
            return;
        }
        // An earlier bucket always joins the new one, wherever its time has sorted it.
        self.0[first..].sort_by_key(|entry| entry.manager != ANCIENT);
        let oldest: Vec<_> = self.0.drain(first..first + excess).collect();
        let bucket = &mut self.0[first];
        (bucket.manager, bucket.subresource) = (ANCIENT.into(), String::new());
        for entry in oldest {
            set::add(&mut bucket.fields, &entry.fields);
        }
        self.sort();
    }
}

/// Undoes a change of nothing but the entries' times, so that such a write can be recognised as changing nothing.
///
/// Call it last: an apply may look like a change until defaults are back, or `stringData` has moved into `data`.
pub fn keep_times_if_unchanged(old: &Value, new: &mut Value) {
    let (before, after) = (&old["metadata"][MANAGED_FIELDS], &new["metadata"][MANAGED_FIELDS]);
    if json::items(before).len() == json::items(after).len()
        && before != after
        && equal_but_for("metadata", old, new)
        && equal_but_for(MANAGED_FIELDS, &old["metadata"], &new["metadata"])
        && by_manager(before).zip(by_manager(after)).all(|(old, new)| equal_but_for("time", old, new))
        && let Some(slot) = new.pointer_mut("/metadata/managedFields")
    {
        *slot = before.clone();
    }
}

fn by_manager(entries: &Value) -> impl Iterator<Item = &Value> {
    let mut entries: Vec<_> = json::items(entries).iter().collect();
    entries
        .sort_by_key(|&entry| ["manager", "operation", "subresource", "apiVersion"].map(|key| json::text(&entry[key])));
    entries.into_iter()
}

fn equal_but_for(skipped: &str, one: &Value, other: &Value) -> bool {
    let rest = |value| json::entries(value).filter(|(key, _)| *key != skipped);
    rest(one).eq(rest(other))
}
