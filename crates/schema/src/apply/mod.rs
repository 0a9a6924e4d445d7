//! Server-side apply, and the record of which manager owns which field.

mod entries;
mod fields;
mod merge;
mod set;

use muster_model::{ApiError, Cause, Time};
use serde_json::Value;

pub use self::entries::keep_times_if_unchanged;
use self::entries::{Entries, MANAGED_FIELDS, Operation};
use self::fields::Difference;
use crate::Schema;
use crate::json::{self, Map};
use crate::normalize::{self, Normalizer};
use crate::path::Path;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const MAX_NAMED_CONFLICTS: usize = 1000;
/// The manager that may take over what client-side apply set.
const KUBECTL: &str = "kubectl";
const UNOWNED_METADATA: [&str; 8] = [
    "f:name",
    "f:namespace",
    "f:creationTimestamp",
    "f:selfLink",
    "f:uid",
    "f:generation",
    "f:managedFields",
    "f:resourceVersion",
];

/// Who writes, and how.
#[derive(Clone, Copy, Debug)]
pub struct Manager<'a> {
    pub name: &'a str,
    pub api_version: &'a str,
    pub subresource: &'a str,
    pub now: Time,
    /// Top-level fields that this write cannot change.
    pub ignored: &'a [&'a str],
}

impl Schema {
    /// Merges `config`, as the client sent it, into the live object and sets `managedFields`.
    /// The result is not normalized.
    pub fn apply(
        &self,
        live: Option<&Value>,
        config: Value,
        manager: &Manager,
        force: bool,
    ) -> Result<Value, ApiError> {
        let annotation = (manager.name == KUBECTL).then(|| last_applied_of(config.clone()));
        let (config, mut claimed) = self.read_configuration(config)?;
        let blank = normalize::zero(&self.root);
        let old = live.unwrap_or(&blank);
        let mut entries = Entries::of(old).unwrap_or_else(|| {
            let mut entries = Entries::default();
            self.record(&mut entries, &blank, old, &Manager { name: "before-first-apply", ..*manager });
            entries
        });

        let mut merged = old.clone();
        merge::merge(&self.root, &mut merged, config);
        let former = std::mem::take(&mut entries.own(manager, Operation::Apply).fields);
        let owners: Vec<_> = entries.0.iter().map(|entry| &entry.fields).chain([&claimed]).collect();
        merge::prune(&self.root, &mut merged, &former, &owners);

        let difference = self.difference(old, &merged, manager);
        if !force {
            let mut contested = difference.changed.clone();
            if manager.name == KUBECTL {
                set::subtract(&mut contested, &self.applied_client_side(old));
            }
            refuse_conflicts(&entries, &contested)?;
        }
        for entry in &mut entries.0 {
            set::subtract(&mut entry.fields, &difference.changed);
            set::cut(&mut entry.fields, &difference.removed);
        }
        keep_ownable(&mut claimed, manager);
        let own = entries.own(manager, Operation::Apply);
        (own.fields, own.api_version) = (claimed, manager.api_version.into());
        if merged != *old {
            own.time = manager.now.whole_seconds().to_string();
        }
        if let Some(annotation) = annotation {
            refresh_last_applied(&mut merged, annotation);
        }
        entries.store_in(&mut merged);
        Ok(merged)
    }

    /// Sets `managedFields` for any write but an apply. Both objects are normalized.
    /// As in Kubernetes, an existing object that has none is not tracked until its first apply.
    pub fn track_update(&self, old: Option<&Value>, new: &mut Value, manager: &Manager) {
        let sent = new.get_mut("metadata").and_then(|metadata| metadata.as_object_mut()?.remove(MANAGED_FIELDS));
        // A client may replace the record, or clear it with `[{}]`, but not through a subresource.
        let sent = sent.filter(|_| manager.subresource.is_empty()).unwrap_or_default();
        let is_cleared = matches!(json::items(&sent), [Value::Object(only)] if only.is_empty());
        let entries = Entries::parse(sent).or_else(|| Entries::of(old.filter(|_| !is_cleared)?));
        let Some(mut entries) = entries.or_else(|| old.is_none().then(Entries::default)) else { return };
        match old {
            Some(old) => self.record(&mut entries, old, new, manager),
            None => self.record(&mut entries, &normalize::zero(&self.root), new, manager),
        }
        entries.store_in(new);
    }

    fn record(&self, entries: &mut Entries, old: &Value, new: &Value, manager: &Manager) {
        let difference = self.difference(old, new, manager);
        for entry in &mut entries.0 {
            set::subtract(&mut entry.fields, &difference.changed);
            set::cut(&mut entry.fields, &difference.removed);
        }
        if !difference.changed.is_empty() {
            let own = entries.own(manager, Operation::Update);
            own.time = manager.now.whole_seconds().to_string();
            if own.fields.is_empty() {
                own.fields = difference.changed;
            } else {
                set::add(&mut own.fields, &difference.changed);
            }
        }
    }

    fn difference(&self, old: &Value, new: &Value, manager: &Manager) -> Difference {
        let mut difference = Difference::of_objects(&self.root, old, new, manager.ignored);
        keep_ownable(&mut difference.changed, manager);
        difference
    }

    /// The configuration in canonical form, and the fields that it claims.
    fn read_configuration(&self, mut config: Value) -> Result<(Value, Map), ApiError> {
        if !config["metadata"][MANAGED_FIELDS].is_null() {
            return Err(ApiError::bad_request("metadata.managedFields must be nil"));
        }
        let subject = format!("{}; {}", json::text(&config["metadata"]["name"]), json::text(&config["kind"]));
        let refusal = |why| ApiError::bad_request(format!("failed to create typed patch object ({subject}): {why}"));
        if !config.is_object() {
            return Err(refusal(format!("expected an object, found {}", json::type_name(&config))));
        }
        let mut normalizer = Normalizer { as_written: true, ..Normalizer::default() };
        normalizer.walk(&self.root, &mut config, &Path::ROOT, 0).map_err(refusal)?;
        if !normalizer.unknown.is_empty() {
            let faults: Vec<_> =
                normalizer.unknown.iter().map(|path| format!(".{path}: field not declared in schema")).collect();
            return Err(refusal(faults.join(", ")));
        }
        // Go clients write `creationTimestamp: null`, which must not erase the server's value.
        if let Some(Value::Object(metadata)) = config.get_mut("metadata") {
            metadata
                .retain(|name, value| !value.is_null() || !UNOWNED_METADATA.contains(&set::field_step(name).as_str()));
        }
        let claimed = fields::claimed(&self.root, &config).map_err(refusal)?;
        Ok((config, claimed))
    }

    /// The fields that still have the value which client-side apply gave them.
    fn applied_client_side(&self, live: &Value) -> Map {
        let applied = crate::decode::json(json::text(&live["metadata"]["annotations"][LAST_APPLIED]));
        let Some((applied, mut fields)) = applied.ok().and_then(|applied| self.read_configuration(applied).ok()) else {
            return Map::new();
        };
        let since = Difference::of_objects(&self.root, &applied, live, &[]);
        set::subtract(&mut fields, &since.changed);
        set::cut(&mut fields, &since.removed);
        fields
    }
}

fn keep_ownable(fields: &mut Map, manager: &Manager) {
    for name in manager.ignored.iter().chain(&["apiVersion", "kind"]) {
        fields.remove(&set::field_step(name));
    }
    set::edit(fields, "f:metadata", |metadata, _| {
        metadata.retain(|step, _| !UNOWNED_METADATA.contains(&step.as_str()));
        false
    });
}

fn refuse_conflicts(entries: &Entries, contested: &Map) -> Result<(), ApiError> {
    let (mut conflicts, mut room) = (Vec::new(), MAX_NAMED_CONFLICTS);
    for entry in &entries.0 {
        let mut paths = Vec::new();
        set::shared_paths(contested, &entry.fields, "", room, &mut paths);
        room -= paths.len();
        if !paths.is_empty() {
            conflicts.push((entry.title(), paths));
        }
    }
    conflicts.sort();
    let cause = |owner: &str, path: &str| Cause {
        reason: "FieldManagerConflict".into(),
        message: format!("conflict with {owner}"),
        field: path.into(),
    };
    let causes: Vec<_> =
        conflicts.iter().flat_map(|(owner, paths)| paths.iter().map(|path| cause(owner, path))).collect();
    let message = match &*causes {
        [] => return Ok(()),
        [only] => format!("Apply failed with 1 conflict: {}: {}", only.message, only.field),
        _ => {
            let lists: Vec<_> = conflicts
                .iter()
                .map(|(owner, paths)| format!("conflicts with {owner}:\n- {}", paths.join("\n- ")))
                .collect();
            format!("Apply failed with {} conflicts: {}", causes.len(), lists.join("\n"))
        }
    };
    Err(ApiError::new(409, "Conflict", message).with_causes(causes))
}

fn annotations_of(object: &mut Value) -> Option<&mut Map> {
    object.pointer_mut("/metadata/annotations")?.as_object_mut()
}

fn last_applied_of(mut config: Value) -> String {
    if let Some(annotations) = annotations_of(&mut config) {
        annotations.remove(LAST_APPLIED);
    }
    format!("{config}\n")
}

/// Keeps an existing annotation true, so that the user can go back to client-side apply.
fn refresh_last_applied(object: &mut Value, annotation: String) {
    let Some(annotations) = annotations_of(object).filter(|all| all.contains_key(LAST_APPLIED)) else { return };
    annotations.insert(LAST_APPLIED.into(), annotation.into());
    if annotations.iter().map(|(key, value)| key.len() + json::text(value).len()).sum::<usize>() > MAX_ANNOTATION_BYTES
    {
        annotations.remove(LAST_APPLIED);
    }
}
