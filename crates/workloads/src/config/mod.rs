//! `muster.dev/config: versioned`: makes the ConfigMaps and Secrets that a template uses part of its revision.
//!
//! The template gets an annotation that pins a version of each, so new content is a new template and an undo brings
//! the old pins back. Pods name immutable copies, and the node knows nothing of all this.

mod pins;

use std::collections::BTreeSet;

use muster_model::{
    ApiError, Behaviour, Change, Key, Object, Plan, Ref, Resource, State, Text, World, Write, name_suffix,
};
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::pins::{Pins, Source};
use crate::ownership::controller_key;
use crate::pods;
use crate::template::Digest;

const CONFIG: &str = "muster.dev/config";
/// On the template.
pub const PINS: &str = "muster.dev/config-versions";
/// On the workload: the versions that were current at the last look. It tells an undo from a change of content.
pub const SEEN: &str = "muster.dev/config-seen";
const COPY_OF: &str = "muster.dev/copy-of";

const VERSION_LENGTH: usize = 10;

fn is_asked_for(workload: &Object) -> bool {
    workload.meta.annotations.get(CONFIG) == Some("versioned")
}

/// Whether a change of the workload's config is a new revision.
pub fn versions_config(workload: &Object, behaviour: &Behaviour) -> bool {
    behaviour.versioned_config && is_asked_for(workload)
}

/// The ConfigMaps and Secrets that a workload's template names.
pub fn config_sources(workload: &Object) -> impl Iterator<Item = Key> {
    workload.view::<Sources>().0.iter().map(|source| workload.key.sibling(source.resource.clone(), source.name.clone()))
}

/// Takes the pins out of a template that is to become the workload's, if [`settle`] would do so at once.
pub fn drop_unwanted_pins(workload: &Object, template: &mut Value) {
    let Some(metadata) = template.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut)
        && !is_asked_for(workload)
        && annotations.remove(PINS).is_some()
        && annotations.is_empty()
    {
        metadata.remove("annotations");
    }
}

/// Makes the spec of a pod-to-be name the copies that its template pins.
pub fn use_copies(template: &mut Value) {
    if let Some(pins) = template["metadata"]["annotations"][PINS].as_str().map(Pins::parse) {
        pins.apply(&mut template["spec"]);
    }
}

/// Follows the workloads of one kind that ask for versioned config.
pub struct Versioning {
    resource: Resource,
    asking: BTreeSet<Key>,
}

impl Versioning {
    pub fn new(resource: Resource) -> Self {
        Self { resource, asking: BTreeSet::new() }
    }

    pub fn notice(&mut self, change: &Change, wake: &mut Vec<Key>) {
        if *change.resource() == self.resource {
            match change.after().is_some_and(|workload| is_asked_for(workload)) {
                true => self.asking.insert(change.key().clone()),
                false => self.asking.remove(change.key()),
            };
        } else if matches!(change.resource(), Resource::ConfigMaps | Resource::Secrets) {
            // The owner of a copy may have stopped asking, and still be clearing up.
            wake.extend(controller_key(&self.resource, &change.object));
            let from_namespace = self.asking.range(change.key().sibling(self.resource.clone(), "")..);
            wake.extend(from_namespace.take_while(|key| key.namespace == change.key().namespace).cloned());
        }
    }
}

/// The writes that must come before `template` may become a revision, if there are any.
pub fn settle(workload: &Ref, template: &Digest, revisions: &[&Digest], world: &World) -> Option<Plan> {
    if !world.behaviour.versioned_config || workload.meta.is_deleting() {
        return None;
    }
    let mut plan = Plan::default();
    let seen = workload.meta.annotations.get(SEEN);
    if is_asked_for(workload) {
        pin(workload, template, revisions, world.state, &mut plan);
    } else if seen.is_some() || !template.pins.is_empty() {
        annotate(workload, None, None, &mut plan);
    }
    if plan.steps.is_empty() {
        drop_unused_copies(workload, revisions.iter().copied().chain([template]), world.state, &mut plan);
    }
    (!plan.steps.is_empty()).then_some(plan)
}

fn pin(workload: &Ref, template: &Digest, revisions: &[&Digest], state: &State, plan: &mut Plan) {
    let find = |source: &Source, name: &str| state.find(source.resource.clone(), workload.namespace(), name);
    let sources = workload.view::<Sources>().0.iter();
    let version_now = |source| find(source, &source.name).map(|original| version(workload, original));
    // A source that does not exist has the empty version.
    let current = Pins(sources.map(|source| (source.clone(), version_now(source).unwrap_or_default())).collect());
    let seen = workload.meta.annotations.get(SEEN).map(Pins::parse);
    let pinned = Pins::parse(&template.pins);

    let has_new_content = seen.as_ref().map_or(pinned.0.is_empty(), |seen| {
        let mut existing = current.0.iter().filter(|(_, version)| !version.is_empty());
        existing.any(|(source, version)| seen.0.get(source).is_some_and(|before| before != version))
    });
    let is_new_template = revisions.iter().all(|revision| revision.hash != template.hash);
    let mut pins = Pins::default();
    for (source, now) in &current.0 {
        let kept = pinned.0.get(source).filter(|version| find(source, &source.copy_name(version)).is_some());
        let chosen = match kept {
            Some(kept) if now.is_empty() => Some(kept),
            _ if has_new_content || is_new_template => Some(now).filter(|now| !now.is_empty()),
            _ => pinned.0.get(source),
        };
        let Some(chosen) = chosen else { continue };
        let name = source.copy_name(chosen);
        if let Some(original) = find(source, &source.name).filter(|_| chosen == now && find(source, &name).is_none()) {
            plan.create(source.resource.clone(), copy(workload, original, &name));
        }
        pins.0.insert(source.clone(), chosen.clone());
    }
    if pins != pinned || seen.as_ref() != Some(&current) {
        annotate(workload, Some(&current), Some(&pins).filter(|pins| !pins.0.is_empty()), plan);
    }
}

fn annotate(workload: &Ref, seen: Option<&Pins>, pins: Option<&Pins>, plan: &mut Plan) {
    let (seen, pins) = (seen.map(Pins::to_string), pins.map(Pins::to_string));
    let template = json!({"metadata": {"annotations": {PINS: pins}}});
    plan.patch(workload, json!({"metadata": {"annotations": {SEEN: seen}}, "spec": {"template": template}}));
}

/// A copy has no labels and no type, so that nothing mistakes it for the original.
fn copy(workload: &Object, original: &Object, name: &str) -> Value {
    let mut copy = json!({"immutable": true, "metadata": {
        "name": name,
        "namespace": workload.namespace(),
        "annotations": {COPY_OF: original.name()},
        "ownerReferences": [workload.as_controller()],
    }});
    let mut content = original.to_value();
    for field in ["data", "binaryData"] {
        if let Some(data) = content.get_mut(field) {
            copy[field] = data.take();
        }
    }
    copy
}

fn drop_unused_copies<'a>(workload: &Ref, templates: impl Iterator<Item = &'a Digest>, state: &State, plan: &mut Plan) {
    let owned = [Resource::ConfigMaps, Resource::Secrets].map(|resource| state.controlled_by(resource, workload));
    let is_copy = |object: &&Ref| object.meta.annotations.get(COPY_OF).is_some() && !object.meta.is_deleting();
    let copies: Vec<&Ref> = owned.into_iter().flatten().filter(is_copy).collect();
    if copies.is_empty() {
        return;
    }
    let used: BTreeSet<Key> = templates
        .flat_map(|template| Pins::parse(&template.pins).0)
        .map(|(source, version)| workload.key.sibling(source.resource.clone(), source.copy_name(&version)))
        .collect();
    copies.into_iter().filter(|copy| !used.contains(&copy.key)).for_each(|copy| plan.delete(copy));
}

pub fn report_refusal(workload: &Ref, write: &Write, error: &ApiError, plan: &mut Plan) {
    if matches!(write, Write::Create { resource: Resource::ConfigMaps | Resource::Secrets, .. })
        && pods::is_worth_reporting(error)
    {
        plan.warning(workload, "FailedCreate", format!("Error copying versioned config: {}", error.message));
    }
}

/// Whoever reads the workload reads its versions, so a Secret's is salted with its uid against guesses of the content.
fn version(workload: &Object, original: &Object) -> Text {
    let mut hash = Context::new(&SHA256);
    hash.update(&original.view::<Content>().0);
    hash.update(workload.meta.uid.as_bytes());
    if original.key.resource == Resource::Secrets {
        hash.update(original.meta.uid.as_bytes());
    }
    let bits = hash.finish().as_ref().first_chunk().copied().map_or(0, u64::from_le_bytes);
    name_suffix(bits, VERSION_LENGTH).into()
}

/// A hash of what a ConfigMap or a Secret holds.
#[derive(Default)]
struct Content(Vec<u8>);

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Stored {
            data: Option<Box<RawValue>>,
            binary_data: Option<Box<RawValue>>,
        }
        let Stored { data, binary_data } = Stored::deserialize(deserializer)?;
        let mut hash = Context::new(&SHA256);
        for part in [data, binary_data] {
            hash.update(part.as_deref().map_or("{}", RawValue::get).as_bytes());
        }
        Ok(Self(hash.finish().as_ref().to_vec()))
    }
}

#[derive(Default)]
struct Sources(BTreeSet<Source>);

impl<'de> Deserialize<'de> for Sources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut workload = Value::deserialize(deserializer)?;
        Ok(Self(workload.pointer_mut("/spec/template/spec").map(pins::sources).unwrap_or_default()))
    }
}
