//! What a daemon's pod has beyond its template: tolerations, and a tie to its node.

use muster_model::well_known::REVISION_LABEL;
use muster_model::{Object, Text, World};
use muster_placement::fit::NodeRules;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::{pods, template};

const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";
const NAME_FIELD: &str = "metadata.name";

/// A daemon stays on a node in trouble and on a cordoned one; on the host's network it needs no pod network either.
fn add_tolerations(spec: &mut Value) {
    let always = [
        ("not-ready", "NoExecute"),
        ("unreachable", "NoExecute"),
        ("disk-pressure", "NoSchedule"),
        ("memory-pressure", "NoSchedule"),
        ("pid-pressure", "NoSchedule"),
        ("unschedulable", "NoSchedule"),
    ];
    let on_host = (spec["hostNetwork"] == true).then_some(("network-unavailable", "NoSchedule"));
    let mut tolerations = spec["tolerations"].as_array().cloned().unwrap_or_default();
    for (taint, effect) in always.into_iter().chain(on_host) {
        let added = json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists", "effect": effect});
        match tolerations
            .iter_mut()
            .find(|own| ["key", "operator", "effect"].iter().all(|field| own[field] == added[field]))
        {
            Some(own) => *own = added,
            None => tolerations.push(added),
        }
    }
    spec["tolerations"] = tolerations.into();
}

/// Which nodes a DaemonSet is for.
#[derive(Default)]
pub struct Reach {
    rules: NodeRules,
    /// Empty unless the template names one node.
    node_name: Text,
}

impl Reach {
    pub fn of(set: &Object) -> &Self {
        set.view()
    }

    pub fn may_start_on(&self, node: &Object) -> bool {
        self.selects(node) && self.rules.barring_taint(node).is_none()
    }

    pub fn may_stay_on(&self, node: &Object) -> bool {
        self.selects(node) && self.rules.evicting_taint(node).is_none()
    }

    fn selects(&self, node: &Object) -> bool {
        (self.node_name.is_empty() || self.node_name == node.name()) && self.rules.selects(node)
    }
}

impl<'de> Deserialize<'de> for Reach {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut spec = Value::deserialize(deserializer)?["spec"]["template"]["spec"].take();
        add_tolerations(&mut spec);
        let rules = NodeRules::deserialize(&spec).map_err(serde::de::Error::custom)?;
        Ok(Self { rules, node_name: spec["nodeName"].as_str().unwrap_or_default().into() })
    }
}

/// A pod of the revision with this hash, for any node.
pub fn from_template(set: &Object, hash: &str, world: &World) -> Value {
    let mut pod = pods::from_template(set, template::decode(set), world);
    add_tolerations(&mut pod["spec"]);
    template::mark(&mut pod, "labels", REVISION_LABEL, hash);
    if let Some(generation) = set.meta.annotations.get(TEMPLATE_GENERATION) {
        template::mark(&mut pod, "labels", "pod-template-generation", generation);
    }
    pod
}

/// The scheduler binds the pod, so that it weighs resources and may preempt as for any other.
pub fn tied_to(node: &str, mut pod: Value) -> Value {
    let term = json!({"matchFields": [{"key": NAME_FIELD, "operator": "In", "values": [node]}]});
    pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
        json!({"nodeSelectorTerms": [term]});
    pod
}

/// The node that a pod is on or is tied to; empty if there is none.
pub fn node_of(pod: &Object) -> &str {
    if pod.node.is_empty() { &pod.view::<Tie>().0 } else { &pod.node }
}

#[derive(Default)]
struct Tie(Text);

impl<'de> Deserialize<'de> for Tie {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Pod {
            spec: NodeRules,
        }
        let required = Pod::deserialize(deserializer)?.spec.affinity.node_affinity.required;
        let mut fields = required.into_iter().flat_map(|required| required.terms).flat_map(|term| term.match_fields);
        Ok(Self(
            fields.find(|field| field.key == NAME_FIELD).and_then(|mut field| field.values.pop()).unwrap_or_default(),
        ))
    }
}
