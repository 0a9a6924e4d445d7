//! The kinds that a CustomResourceDefinition defines.

use std::cmp::Reverse;
use std::sync::Arc;

use muster_model::{Object, Ref, Resource, Text};
use muster_schema::Schema;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::columns::PrinterColumn;
use crate::json::{Edit, Read};
use crate::kind::{Kind, ScalePaths, Subresource};
use crate::row::{NAMESPACED, Row};

static CUSTOM: Row = Row { generations: true, unconditional_update: false, ..NAMESPACED };

/// A definition without its schemas, which can be megabytes and are read only when a kind is first used.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    spec: Spec,
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    group: Text,
    scope: Text,
    versions: Option<Vec<Version>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Version {
    name: Text,
    served: bool,
    storage: bool,
    deprecated: bool,
    deprecation_warning: Option<String>,
    subresources: Value,
    additional_printer_columns: Value,
    selectable_fields: Value,
}

pub struct Definition {
    object: Ref,
    names: Value,
    pub storage: Arc<Kind>,
    pub served: Vec<Arc<Kind>>,
}

impl Definition {
    /// Nothing if the definition is not established; `known` again if its kinds are the same.
    pub fn read(object: &Ref, known: Option<&Arc<Self>>) -> Option<Arc<Self>> {
        let known = known.filter(|known| known.object.meta.uid == object.meta.uid);
        if let Some(known) = known.filter(|known| Arc::ptr_eq(&known.object, object)) {
            return Some(known.clone());
        }
        let Outline { spec, status } = object.parse();
        if status["conditions"].find("type", "Established")["status"] != "True" {
            return None;
        }
        let names = status["acceptedNames"].clone();
        if let Some(known) = known.filter(|k| k.object.meta.generation == object.meta.generation && k.names == names) {
            let (storage, served) = (known.storage.clone(), known.served.clone());
            return Some(Arc::new(Self { object: object.clone(), names, storage, served }));
        }
        let mut versions: Vec<_> = spec.versions.iter().flatten().collect();
        versions.sort_by_key(|version| (Reverse(maturity(&version.name)), &version.name));
        let stored = versions.iter().position(|version| version.storage)?;
        let stored_as = Text::from(format!("{}/{}", spec.group, versions[stored].name));
        let kinds: Vec<_> = versions.iter().map(|v| Arc::new(kind(object, &spec, &names, v, &stored_as))).collect();
        let served = kinds.iter().zip(versions).filter(|(_, v)| v.served).map(|(kind, _)| kind.clone()).collect();
        Some(Arc::new(Self { object: object.clone(), names, storage: kinds[stored].clone(), served }))
    }
}

/// Higher for the version that clients should prefer: v2, v1, v2beta1, v1beta2, v1alpha1, then any other name.
pub fn maturity(version: &str) -> Option<(u8, u32, u32)> {
    let numbers = version.strip_prefix('v')?;
    let staged = |stage, rank| numbers.split_once(stage).map(|(major, minor)| (rank, major, minor));
    let (rank, major, minor) = staged("alpha", 0).or(staged("beta", 1)).unwrap_or((2, numbers, "0"));
    Some((rank, major.parse().ok()?, minor.parse().ok()?))
}

fn kind(object: &Ref, spec: &Spec, names: &Value, version: &Version, stored_as: &Text) -> Kind {
    let path = |path: &Value| Text::new(path.text().trim_start_matches('.'));
    let api_version = Text::from(format!("{}/{}", spec.group, version.name));
    let (scale, kind) = (&version.subresources["scale"], names["kind"].text());
    Kind {
        group: spec.group.clone(),
        version: version.name.clone(),
        kind: kind.into(),
        list_kind: names["listKind"].text().into(),
        plural: names["plural"].text().into(),
        singular: names["singular"].text().into(),
        short_names: names["shortNames"].texts().map(Text::new).collect(),
        categories: names["categories"].texts().map(Text::new).collect(),
        namespaced: spec.scope == "Namespaced",
        resource: Resource::named(object.name()),
        subresources: match (version.subresources["status"].is_object(), scale.is_object()) {
            (true, true) => &[Subresource::STATUS, Subresource::SCALE],
            (true, false) => &[Subresource::STATUS],
            (false, true) => &[Subresource::SCALE],
            (false, false) => &[],
        },
        scale: scale.is_object().then(|| ScalePaths {
            spec_replicas: path(&scale["specReplicasPath"]),
            status_replicas: path(&scale["statusReplicasPath"]),
            selector: path(&scale["labelSelectorPath"]),
        }),
        deprecation: version.deprecated.then(|| {
            version.deprecation_warning.clone().unwrap_or_else(|| format!("{api_version} {kind} is deprecated"))
        }),
        custom: Some(Custom {
            definition: object.clone(),
            stored_as: stored_as.clone(),
            columns: version.additional_printer_columns.list().iter().map(PrinterColumn::new).collect(),
            fields: version.selectable_fields.list().iter().map(|field| path(&field["jsonPath"])).collect(),
        }),
        api_version,
        ..Kind::from_row(&CUSTOM)
    }
}

/// What a custom kind has in place of a row's functions.
pub struct Custom {
    definition: Ref,
    /// The API version that new writes are stored in.
    pub stored_as: Text,
    pub columns: Vec<PrinterColumn>,
    pub fields: Vec<Text>,
}

impl Custom {
    /// Whether the schema may have changed since `object` was written, so that it lacks newer defaults.
    pub fn may_postdate(&self, object: &Object) -> bool {
        let definition = &self.definition.meta;
        definition.generation > 1 && (1..definition.resource_version).contains(&object.meta.resource_version)
    }

    pub fn source(&self, version: &str) -> Value {
        #[derive(Deserialize)]
        struct Versions<'a> {
            #[serde(borrow)]
            versions: Vec<Undecoded<'a>>,
        }
        #[derive(Deserialize)]
        struct Undecoded<'a> {
            name: Text,
            #[serde(borrow)]
            schema: &'a RawValue,
        }
        let read = || {
            let spec: Versions = serde_json::from_slice(self.definition.spec_json()).ok()?;
            let found = spec.versions.iter().find(|candidate| candidate.name == version)?;
            Some(serde_json::from_str::<Value>(found.schema.get()).ok()?.remove("openAPIV3Schema"))
        };
        read().unwrap_or_default()
    }

    /// A stored definition compiled when it was written. Should it no longer, its objects are kept whole.
    pub fn compile(&self, version: &str) -> Schema {
        Schema::custom(&self.source(version), "")
            .or_else(|_| Schema::custom(&json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}), ""))
            .expect("a schema that keeps every field is structural")
    }
}
