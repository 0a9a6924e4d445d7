use std::fmt::{self, Debug};
use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::document::{Document, Fields, NODE, Parts, Section, VERSION};
use crate::projection::{Views, fields_of, fitted};
use crate::{Key, Meta, Owner, Resource, Revision, Text};

pub type Ref = Arc<Object>;

/// One version of a stored object. It is encoded once, and the disk, lists and watchers get copies of those bytes.
pub struct Object {
    pub key: Key,
    pub meta: Meta,
    pub api_version: Text,
    pub kind: Text,
    /// A pod's `spec.nodeName`; empty while it is unbound, and for other kinds.
    pub node: Text,
    document: Document,
    views: Views,
}

/// The next version of an object, in the making. Only the parts that it changes are decoded.
pub struct Draft(Object);

impl Object {
    /// `value` must have passed its kind's schema. Revision 0 marks an object that is not stored.
    pub fn encode(resource: Resource, value: Value, revision: Revision) -> Ref {
        let key = Key::of(resource, &value);
        let mut fields = into_map(value);
        let text = |field: Option<&Value>| Text::new(field.and_then(Value::as_str).unwrap_or_default());
        let mut metadata = into_map(fields.remove("metadata").unwrap_or_default());
        let version = text(metadata.remove(VERSION).as_ref());
        let resource_version = if revision > 0 { revision } else { version.parse().unwrap_or(0) };
        let (mut spec, status) = (fields.remove("spec"), fields.remove("status"));
        let pod_spec = spec.as_mut().and_then(Value::as_object_mut).filter(|_| key.resource == Resource::Pods);
        let node = text(pod_spec.and_then(|spec| spec.remove(NODE)).as_ref());

        let mut document = Document::new(&fields, &metadata);
        (document.spec, document.status) = (spec.as_ref().map(Section::encode), status.as_ref().map(Section::encode));
        let meta = Meta { resource_version, ..fitted(Meta::deserialize(&metadata)) };
        let (api_version, kind) = (text(fields.get("apiVersion")), text(fields.get("kind")));
        Arc::new(Self { key, meta, api_version, kind, node, document, views: Views::default() })
    }

    /// Reads back what [`Self::json`] gave.
    pub fn decode(resource: Resource, json: &[u8]) -> serde_json::Result<Ref> {
        let text = |field: Option<&&RawValue>| field.map_or(Ok(Text::default()), |raw| Text::deserialize(*raw));
        let mut fields: Fields = serde_json::from_slice(json)?;
        let written = fields.remove("metadata").unwrap_or(RawValue::NULL);
        let (meta, mut metadata) = (Meta::deserialize(written)?, Fields::deserialize(written)?);
        metadata.remove(VERSION);
        let key = Key::new(resource, text(metadata.get("namespace"))?, text(metadata.get("name"))?);
        let (spec, status) = (fields.remove("spec"), fields.remove("status"));

        let mut document = Document::new(&fields, &metadata);
        let mut node = Text::default();
        document.status = status.map(|status| Section::new(status.get().as_bytes()));
        document.spec = match spec {
            Some(spec) if key.resource == Resource::Pods => {
                let mut spec = Fields::deserialize(spec)?;
                node = text(spec.remove(NODE).as_ref())?;
                Some(Section::encode(&spec))
            }
            spec => spec.map(|spec| Section::new(spec.get().as_bytes())),
        };
        let (api_version, kind) = (text(fields.get("apiVersion"))?, text(fields.get("kind"))?);
        Ok(Arc::new(Self { key, meta, api_version, kind, node, document, views: Views::default() }))
    }

    pub fn draft(&self) -> Draft {
        Draft(Self {
            key: self.key.clone(),
            meta: self.meta.clone(),
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            node: self.node.clone(),
            document: self.document.clone(),
            views: Views::default(),
        })
    }

    /// Drops its own copy of what `other` has too.
    pub(crate) fn share_with(&mut self, other: &Self) {
        self.document.share_with(&other.document);
        self.meta.share_with(&other.meta);
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    pub fn namespace(&self) -> &str {
        &self.key.namespace
    }

    /// Joins the parts, every time.
    pub fn json(&self) -> Bytes {
        self.joined(Parts::ALL).into()
    }

    /// The length of [`Self::json`].
    pub fn size(&self) -> usize {
        self.document.size(Parts::ALL, self.meta.resource_version, &self.node)
    }

    /// Appends [`Self::json`].
    pub fn write_json(&self, out: &mut Vec<u8>) {
        _ = self.document.write(out, Parts::ALL, self.meta.resource_version, &self.node);
    }

    /// Appends the JSON of the whole `metadata`.
    pub fn write_metadata(&self, out: &mut Vec<u8>) {
        _ = self.document.write_metadata(out, self.meta.resource_version);
    }

    /// Without a pod's `nodeName`. Empty if there is no spec.
    pub fn spec_json(&self) -> &[u8] {
        self.document.spec.as_ref().map_or(&[], |spec| &spec.json)
    }

    /// Empty if there is no status.
    pub fn status_json(&self) -> &[u8] {
        self.document.status.as_ref().map_or(&[], |status| &status.json)
    }

    fn joined(&self, parts: Parts) -> Vec<u8> {
        let mut json = Vec::with_capacity(self.document.size(parts, self.meta.resource_version, &self.node));
        _ = self.document.write(&mut json, parts, self.meta.resource_version, &self.node);
        json
    }

    /// Decodes the whole object, every time. To read a few fields, use [`Self::view`].
    pub fn to_value(&self) -> Value {
        self.parse()
    }

    /// Decodes a projection without keeping it. A spec or a status that it has no field for is not even read.
    pub fn parse<T: DeserializeOwned + Default>(&self) -> T {
        fitted(serde_json::from_slice(&self.joined(fields_of::<T>().map_or(Parts::ALL, Parts::holding))))
    }

    /// Decodes a projection of the spec alone without keeping it. It does not see a pod's `nodeName`.
    pub fn parse_spec<T: DeserializeOwned + Default>(&self) -> T {
        self.document.spec.as_deref().map(Section::parse).unwrap_or_default()
    }

    /// Decodes a projection of the status alone without keeping it.
    pub fn parse_status<T: DeserializeOwned + Default>(&self) -> T {
        self.document.status.as_deref().map(Section::parse).unwrap_or_default()
    }

    /// A typed projection, decoded on first use and kept for as long as this version lives: keep it small.
    pub fn view<T: DeserializeOwned + Default + Send + Sync + 'static>(&self) -> &T {
        self.views.get_or(|| self.parse())
    }

    /// A projection of the spec alone, decoded once for all the versions and replicas that have this spec. It does
    /// not see a pod's `nodeName`.
    pub fn spec<T: DeserializeOwned + Default + Send + Sync + 'static>(&self) -> &T {
        self.view_of(self.document.spec.as_deref())
    }

    /// A projection of the status alone, decoded once for all the versions that have this status.
    pub fn status<T: DeserializeOwned + Default + Send + Sync + 'static>(&self) -> &T {
        self.view_of(self.document.status.as_deref())
    }

    fn view_of<'a, T: DeserializeOwned + Default + Send + Sync + 'static>(
        &'a self,
        section: Option<&'a Section>,
    ) -> &'a T {
        /// Keeps it apart from a projection of the whole object that has the same type.
        #[derive(Default)]
        struct Absent<T>(T);
        section.map_or_else(|| &self.views.get_or(Absent::default).0, Section::view)
    }

    /// The owner reference that marks this object as a dependent's controller.
    pub fn as_controller(&self) -> Owner {
        Owner {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            name: self.key.name.clone(),
            uid: self.meta.uid.clone(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }

    pub fn is_controlled_by(&self, owner: &Self) -> bool {
        self.meta.controller().is_some_and(|controller| controller.uid == owner.meta.uid)
    }

    /// An `ObjectReference` to this object.
    pub fn reference(&self) -> Value {
        let mut reference =
            json!({"apiVersion": self.api_version, "kind": self.kind, "name": self.key.name, "uid": self.meta.uid});
        if !self.key.namespace.is_empty() {
            reference["namespace"] = self.namespace().into();
        }
        reference
    }
}

impl Draft {
    /// The name and the namespace must stay.
    pub fn edit_metadata(&mut self, edit: impl FnOnce(&mut Value)) {
        let mut json = Vec::new();
        _ = self.0.document.write_metadata(&mut json, 0);
        let mut metadata = fitted(serde_json::from_slice(&json));
        edit(&mut metadata);
        let metadata = into_map(metadata);
        self.0.meta = Meta { resource_version: self.0.meta.resource_version, ..fitted(Meta::deserialize(&metadata)) };
        self.0.document.set_metadata(&metadata);
    }

    pub fn edit_status(&mut self, edit: impl FnOnce(&mut Value)) {
        let mut status = self.0.parse_status();
        edit(&mut status);
        self.0.document.status = Some(Section::encode(&status));
    }

    pub fn set_status(&mut self, status: &RawValue) {
        self.0.document.status = Some(Section::new(status.get().as_bytes()));
    }

    /// For a pod only.
    pub fn set_node(&mut self, node: &str) {
        self.0.node = node.into();
        self.0.document.spec.get_or_insert_with(|| Section::new(b"{}"));
    }

    /// Revision 0 marks an object that is not stored.
    pub fn finish(mut self, revision: Revision) -> Ref {
        if revision > 0 {
            self.0.meta.resource_version = revision;
        }
        Arc::new(self.0)
    }
}

fn into_map(value: Value) -> Map<String, Value> {
    if let Value::Object(map) = value { map } else { Map::new() }
}

/// Names the object and hides its content, which may be a Secret's.
impl Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} @{}", self.key, self.meta.resource_version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Ledger;

    fn drawn(rng: &mut fastrand::Rng) -> Value {
        let text = ["a", "\"}", "ü\n{"][rng.usize(..3)];
        let fields = [
            ("", "kind", json!(text)),
            ("", "type", json!({"spec": [text, 1.5, null]})),
            ("metadata", "name", json!(text)),
            ("metadata", "labels", json!({text: text})),
            ("spec", "nodeName", json!(text)),
            ("spec", "zone", json!({"nodeName": text})),
            ("status", "phase", json!(text)),
        ];
        let mut object = json!({"metadata": {}});
        for (section, field, value) in fields.into_iter().filter(|_| rng.bool()) {
            (if section.is_empty() { &mut object } else { &mut object[section] })[field] = value;
        }
        object
    }

    #[test]
    fn the_parts_join_to_what_was_given_and_read_back() {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Sections {
            spec: Value,
            status: Value,
        }
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (mut value, revision) = (drawn(&mut rng), rng.u64(..3));
            let resource = if rng.bool() { Resource::Pods } else { Resource::named("things.example.com") };
            let object = Object::encode(resource.clone(), value.clone(), revision);
            if revision > 0 {
                value["metadata"][VERSION] = revision.to_string().into();
            }
            assert_eq!((object.to_value(), object.size()), (value.clone(), object.json().len()));
            let Sections { spec, status } = object.parse();
            assert_eq!((&spec, &status, object.status::<Value>()), (&value["spec"], &value["status"], &status));
            // Format 1 has the fields in the order of their names.
            for json in [object.json(), value.to_string().into()] {
                let read = Object::decode(resource.clone(), &json).unwrap();
                assert_eq!((read.json(), &read.key, &read.node), (object.json(), &object.key, &object.node));
                assert_eq!(read.size(), json.len());
            }
        }
    }

    #[test]
    fn replicas_and_versions_share_a_spec_and_its_projections_only_while_it_is_the_same() {
        let mut ledger = Ledger::default();
        let mut put = |name: &str, node: &str, image: &str| {
            let metadata = json!({"name": name, "ownerReferences": [{"uid": "set", "controller": true}]});
            ledger.put(Resource::Pods, json!({"metadata": metadata, "spec": {"image": image, "nodeName": node}}))
        };
        let (first, replica, changed) = (put("a", "one", "v1"), put("b", "two", "v1"), put("b", "two", "v2"));
        assert!(std::ptr::eq(first.spec::<Value>(), replica.spec::<Value>()));
        assert_eq!(replica.to_value()["spec"], json!({"image": "v1", "nodeName": "two"}));
        assert_eq!(*changed.spec::<Value>(), json!({"image": "v2"}));

        let mut draft = first.draft();
        draft.edit_metadata(|metadata| metadata["labels"]["app"] = "web".into());
        draft.edit_status(|status| status["phase"] = "Running".into());
        let next = draft.finish(9);
        assert!(std::ptr::eq(first.spec::<Value>(), next.spec::<Value>()));
        assert_eq!((next.meta.labels.get("app"), &next.to_value()["metadata"][VERSION]), (Some("web"), &json!("9")));
        assert_eq!((first.status::<Value>(), next.status::<Value>()), (&Value::Null, &json!({"phase": "Running"})));
    }
}
