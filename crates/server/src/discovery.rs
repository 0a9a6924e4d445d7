//! Which groups, versions and kinds are served: one document for each, or all in one.

use std::cmp::Reverse;

use muster_kinds::{Catalog, Kind, Subresource, maturity};
use muster_model::Text;
use serde_json::{Value, json};

use crate::usage;

/// A kind as discovery shows it.
#[derive(Default)]
struct Entry<'a> {
    plural: &'a str,
    singular: &'a str,
    kind: &'a str,
    namespaced: bool,
    verbs: &'a [&'a str],
    short_names: &'a [Text],
    categories: &'a [Text],
    subresources: &'a [Subresource],
}

struct Version<'a> {
    group: &'a str,
    name: &'a str,
    entries: Vec<Entry<'a>>,
}

/// Groups in the catalog's order, each with its versions, the preferred one first.
pub(crate) struct Discovery<'a>(Vec<Vec<Version<'a>>>);

impl<'a> From<&'a Kind> for Entry<'a> {
    fn from(kind: &'a Kind) -> Self {
        let Kind { plural, singular, namespaced, verbs, short_names, categories, subresources, .. } = kind;
        Self {
            plural,
            singular,
            kind: &kind.kind,
            namespaced: *namespaced,
            verbs,
            short_names,
            categories,
            subresources,
        }
    }
}

impl<'a> Discovery<'a> {
    pub fn of(catalog: &'a Catalog) -> Self {
        let stored = catalog.all().map(|kind| (kind.group.as_str(), kind.version.as_str(), Entry::from(&**kind)));
        // Without verbs they stay out of `kubectl api-resources`, where `pods` and `nodes` would appear twice.
        let measured = usage::KINDS.map(|(plural, kind, namespaced)| {
            (usage::GROUP, usage::VERSION, Entry { plural, kind, namespaced, ..Entry::default() })
        });
        let mut groups: Vec<Vec<Version>> = Vec::new();
        for (group, name, entry) in stored.chain(measured) {
            let versions = match groups.iter().rposition(|versions| versions[0].group == group) {
                Some(index) => &mut groups[index],
                None => groups.push_mut(Vec::new()),
            };
            match versions.iter_mut().find(|version| version.name == name) {
                Some(version) => version.entries.push(entry),
                None => versions.push(Version { group, name, entries: vec![entry] }),
            }
        }
        for versions in &mut groups {
            versions.sort_by_key(|version| Reverse(maturity(version.name)));
            versions.iter_mut().for_each(|version| version.entries.sort_by_key(|entry| entry.plural));
        }
        Self(groups)
    }

    /// The core group for `/api`, or all the others for `/apis`.
    fn groups(&self, core: bool) -> impl Iterator<Item = &Vec<Version<'a>>> {
        self.0.iter().filter(move |versions| versions[0].group.is_empty() == core)
    }

    pub fn aggregated(&self, core: bool) -> Value {
        let version = |version: &Version| {
            let resources: Value = version.entries.iter().map(|entry| version.aggregated(entry)).collect();
            json!({"version": version.name, "resources": resources, "freshness": "Current"})
        };
        let group = |versions: &Vec<Version>| json!({"metadata": {"name": versions[0].group}, "versions": versions.iter().map(version).collect::<Value>()});
        let items: Value = self.groups(core).map(group).collect();
        json!({"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items})
    }

    pub fn group_list(&self) -> Value {
        let groups: Value = self.groups(false).map(|versions| describe_group(versions)).collect();
        json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
    }

    pub fn group(&self, name: &str) -> Option<Value> {
        let mut group = describe_group(self.groups(false).find(|versions| versions[0].group == name)?);
        (group["kind"], group["apiVersion"]) = ("APIGroup".into(), "v1".into());
        Some(group)
    }

    pub fn resource_list(&self, group: &str, name: &str) -> Option<Value> {
        let version = self.0.iter().flatten().find(|version| (version.group, version.name) == (group, name))?;
        let resources: Value = version.entries.iter().flat_map(Entry::plain).collect();
        Some(
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": version.api_version(), "resources": resources}),
        )
    }

    /// The paths of every group and version.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        let groups = self.groups(false).map(|versions| format!("/apis/{}", versions[0].group));
        groups.chain(self.groups(false).flatten().map(|version| format!("/apis/{}", version.api_version())))
    }
}

fn describe_group(versions: &[Version]) -> Value {
    let describe = |version: &Version| json!({"groupVersion": version.api_version(), "version": version.name});
    let all: Value = versions.iter().map(describe).collect();
    json!({"name": versions[0].group, "versions": all, "preferredVersion": describe(&versions[0])})
}

/// The group, version and kind that a subresource takes, unless they are its parent's.
fn body_of(subresource: &Subresource) -> Option<[&str; 3]> {
    let (api_version, kind) = subresource.body?;
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    Some([group, version, kind])
}

impl Version<'_> {
    fn api_version(&self) -> String {
        if self.group.is_empty() { self.name.to_owned() } else { format!("{}/{}", self.group, self.name) }
    }

    fn aggregated(&self, entry: &Entry) -> Value {
        let own = [self.group, self.name, entry.kind];
        let response = |[group, version, kind]: [&str; 3]| json!({"group": group, "version": version, "kind": kind});
        let subresources = entry.subresources.iter().map(|part| {
            json!({"subresource": part.name, "responseKind": response(body_of(part).unwrap_or(own)), "verbs": part.verbs})
        });
        let scope = if entry.namespaced { "Namespaced" } else { "Cluster" };
        entry.with_names(json!({
            "resource": entry.plural, "singularResource": entry.singular, "responseKind": response(own),
            "scope": scope, "verbs": entry.verbs, "subresources": subresources.collect::<Value>(),
        }))
    }
}

impl Entry<'_> {
    fn plain(&self) -> impl Iterator<Item = Value> {
        let describe = |name: &str, singular: &str, verbs: &[&str]| json!({"name": name, "singularName": singular, "namespaced": self.namespaced, "kind": self.kind, "verbs": verbs});
        let subresources = self.subresources.iter().map(move |part| {
            let mut resource = describe(&format!("{}/{}", self.plural, part.name), "", part.verbs);
            if let Some([group, version, kind]) = body_of(part) {
                resource["kind"] = kind.into();
                if !group.is_empty() {
                    (resource["group"], resource["version"]) = (group.into(), version.into());
                }
            }
            resource
        });
        std::iter::once(self.with_names(describe(self.plural, self.singular, self.verbs))).chain(subresources)
    }

    fn with_names(&self, mut resource: Value) -> Value {
        for (field, names) in [("shortNames", self.short_names), ("categories", self.categories)] {
            if !names.is_empty() {
                resource[field] = json!(names);
            }
        }
        resource
    }
}
