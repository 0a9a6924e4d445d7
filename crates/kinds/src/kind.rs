use std::sync::OnceLock;

use muster_model::{ApiError, FieldError, Labels, Object, Resource, Selector, Text, Time};
use muster_schema::Schema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::columns::{self, Column};
use crate::custom::Custom;
use crate::json::{Edit, Read};
use crate::row::Row;
use crate::{prepare, validate, warnings};

/// Something served below an object, such as `pods/log`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subresource {
    pub name: &'static str,
    /// The API version and kind that it takes, unless they are its parent's.
    pub body: Option<(&'static str, &'static str)>,
    pub verbs: &'static [&'static str],
}

impl Subresource {
    pub(crate) const STATUS: Self = Self::part("status");
    pub(crate) const SCALE: Self = Self { body: Some(("autoscaling/v1", "Scale")), ..Self::part("scale") };

    /// A part of the object itself.
    pub(crate) const fn part(name: &'static str) -> Self {
        Self { name, body: None, verbs: &["get", "patch", "update"] }
    }
}

/// Where the `scale` subresource finds its fields, as dotted paths such as `spec.replicas`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScalePaths {
    pub spec_replicas: Text,
    pub status_replicas: Text,
    /// Empty if there is no selector.
    pub selector: Text,
}

/// One served version of a kind.
pub struct Kind {
    pub group: Text,
    pub version: Text,
    pub api_version: Text,
    pub kind: Text,
    pub list_kind: Text,
    pub plural: Text,
    pub singular: Text,
    pub short_names: Vec<Text>,
    pub categories: Vec<Text>,
    pub namespaced: bool,
    /// Where its objects are stored. All versions and views of a kind share one.
    pub resource: Resource,
    /// False for a review, which the server answers without keeping it.
    pub stored: bool,
    pub verbs: &'static [&'static str],
    pub subresources: &'static [Subresource],
    pub create_on_update: bool,
    /// Whether an update may leave out `resourceVersion`.
    pub unconditional_update: bool,
    pub delete_returns_object: bool,
    pub scale: Option<ScalePaths>,
    /// The warning for every request, if this version is deprecated.
    pub deprecation: Option<String>,
    pub(crate) row: &'static Row,
    pub(crate) custom: Option<Custom>,
    pub(crate) schema: OnceLock<Schema>,
}

impl Kind {
    pub(crate) fn from_row(row: &'static Row) -> Self {
        let [api_version, kind, plural] = row.names;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let texts = |names: &[&'static str]| names.iter().copied().map(Text::new_static).collect();
        Self {
            group: Text::new_static(group),
            version: Text::new_static(version),
            api_version: Text::new_static(api_version),
            kind: Text::new_static(kind),
            list_kind: format!("{kind}List").into(),
            plural: Text::new_static(plural),
            singular: kind.to_ascii_lowercase().into(),
            short_names: texts(row.short_names),
            categories: texts(row.categories),
            namespaced: row.namespaced,
            resource: Resource::new(if plural == "events" { "" } else { group }, plural),
            stored: row.stored,
            verbs: row.verbs,
            subresources: row.subresources,
            create_on_update: row.create_on_update,
            unconditional_update: row.unconditional_update,
            delete_returns_object: row.delete_returns_object,
            scale: row.subresources.contains(&Subresource::SCALE).then(|| ScalePaths {
                spec_replicas: "spec.replicas".into(),
                status_replicas: "status.replicas".into(),
                selector: "spec.selector".into(),
            }),
            deprecation: None,
            row,
            custom: None,
            schema: OnceLock::new(),
        }
    }

    /// Built on first use.
    pub fn schema(&self) -> &Schema {
        self.schema.get_or_init(|| match &self.custom {
            Some(custom) => custom.compile(&self.version),
            None => Schema::built_in(&self.api_version, &self.kind).expect("a test finds every row's schema"),
        })
    }

    pub fn is_custom(&self) -> bool {
        self.custom.is_some()
    }

    /// A custom kind's `openAPIV3Schema`, decoded afresh from its definition.
    pub fn custom_schema(&self) -> Option<Value> {
        Some(self.custom.as_ref()?.source(&self.version))
    }

    pub fn subresource(&self, name: &str) -> Option<&Subresource> {
        self.subresources.iter().find(|subresource| subresource.name == name)
    }

    pub fn has_subresource(&self, name: &str) -> bool {
        self.subresource(name).is_some()
    }

    /// Takes a normalized object and leaves it normalized.
    pub fn apply_defaults(&self, object: &mut Value) {
        match self.custom {
            Some(_) => self.schema().apply_defaults(object),
            None => (self.row.defaults)(object),
        }
    }

    /// Keeps what this write may not change, and sets what the server decides. A new object must already have its
    /// name, uid and creation time. A write to `scale` counts as one to the object itself.
    pub fn prepare(&self, new: &mut Value, old: Option<&Value>, subresource: &str) {
        prepare::object(self, new, old, if subresource == "scale" { "" } else { subresource });
    }

    /// Every reason to refuse a prepared object.
    pub fn validate(&self, new: &Value, old: Option<&Value>, subresource: &str) -> Vec<FieldError> {
        validate::object(self, new, old, subresource)
    }

    /// Where objects of this kind hold the spec of a pod.
    pub(crate) fn pod_spec_path(&self) -> Option<&'static str> {
        match self.kind.as_str() {
            _ if self.is_custom() => None,
            "Pod" => Some("spec"),
            "PodTemplate" => Some("template.spec"),
            "CronJob" => Some("spec.jobTemplate.spec.template.spec"),
            "DaemonSet" | "Deployment" | "Job" | "ReplicaSet" | "ReplicationController" | "StatefulSet" => {
                Some("spec.template.spec")
            }
            _ => None,
        }
    }

    /// The template from which the object's pods are made.
    pub fn pod_template<'v>(&self, object: &'v Value) -> Option<&'v Value> {
        Some(object.at(self.pod_spec_path()?.strip_suffix(".spec")?))
    }

    /// What the object asks for that muster stores but does not honour.
    pub fn warnings(&self, object: &Value) -> Vec<String> {
        warnings::of(self, object)
    }

    pub fn to_stored(&self, mut object: Value) -> Value {
        if let Some(view) = &self.row.view {
            (view.to_stored)(&mut object);
        }
        if let Some(custom) = &self.custom {
            object.set("apiVersion", custom.stored_as.as_str());
        }
        object
    }

    pub fn from_stored(&self, stored: &Object) -> Value {
        let mut object = stored.to_value();
        if let Some(view) = &self.row.view {
            (view.from_stored)(&mut object);
        }
        if self.custom.is_some() && !self.serves_as_stored(stored) {
            object.set("apiVersion", self.api_version.as_str());
            // What an older or another version's schema let in is pruned; a value of the wrong type is served as it is.
            let _ = self.schema().normalize(&mut object);
            self.apply_defaults(&mut object);
        }
        object
    }

    /// Appends the stored bytes themselves, unless the object needs converting.
    pub fn write_served(&self, stored: &Object, out: &mut Vec<u8>) {
        if self.serves_as_stored(stored) {
            stored.write_json(out);
        } else {
            out.extend_from_slice(self.from_stored(stored).to_string().as_bytes());
        }
    }

    fn serves_as_stored(&self, stored: &Object) -> bool {
        match &self.custom {
            Some(custom) => stored.api_version == self.api_version && !custom.may_postdate(stored),
            None => self.row.view.is_none(),
        }
    }

    /// The object as an `autoscaling/v1` `Scale`.
    pub fn read_scale(&self, object: &Value) -> Result<Value, ApiError> {
        let paths = self.scale.as_ref().ok_or_else(|| ApiError::bad_request(format!("{} has no scale", self.kind)))?;
        let missing = || format!("the spec replicas field \".{}\" does not exist", paths.spec_replicas);
        let replicas = object.at(&paths.spec_replicas).as_i64().ok_or_else(|| ApiError::internal(missing()))?;
        let selector = match object.at(&paths.selector) {
            Value::String(text) => text.clone(),
            map if self.resource == Resource::ReplicationControllers => {
                Selector::from(&Labels::deserialize(map).unwrap_or_default()).to_string()
            }
            other => Selector::deserialize(other).unwrap_or_default().to_string(),
        };
        let mut scale = json!({
            "apiVersion": "autoscaling/v1", "kind": "Scale", "spec": {},
            "status": {"replicas": object.at(&paths.status_replicas).int()},
        });
        for key in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
            scale.child("metadata").copy(key, &object["metadata"]);
        }
        scale["spec"].set("replicas", (replicas != 0).then_some(replicas));
        scale["status"].set("selector", (!selector.is_empty()).then_some(selector));
        Ok(scale)
    }

    pub fn set_replicas(&self, object: &mut Value, replicas: i64) {
        if let Some((parent, key)) = self.scale.as_ref().and_then(|paths| paths.spec_replicas.rsplit_once('.')) {
            object.child(parent).set(key, replicas);
        }
    }

    /// A `Table`'s `columnDefinitions`.
    pub fn columns(&self) -> Vec<Column> {
        columns::definitions(self)
    }

    /// One row of a `Table`, with a cell for each of [`Self::columns`].
    pub fn cells(&self, stored: &Object, now: Time) -> Vec<Value> {
        columns::cells(self, stored, now)
    }
}

impl std::fmt::Debug for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.api_version, self.kind)
    }
}
