//! How the checks read objects. They share no code with the controllers that they judge.

use muster_model::{Condition, IntOrString, Object, Quantity, Ref, Resource, State, Text, Time};
use serde::Deserialize;
use serde::de::IgnoredAny;

pub const NAMESPACE: &str = "default";
pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const SURGE_MARK: &str = "muster.dev/surge-until";

macro_rules! views {
    ($($name:ident { $($field:ident: $kind:ty,)* })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $(pub $field: $kind,)* }
    )*};
}

views! {
    Pod { spec: PodSpec, status: PodStatus, }
    PodSpec {
        containers: Vec<Container>,
        affinity: Affinity,
        topology_spread_constraints: Vec<IgnoredAny>,
    }
    Container { image: Text, resources: Resources, env_from: Vec<EnvFrom>, }
    Resources { requests: Amounts, }
    Amounts { cpu: Quantity, pods: Option<Quantity>, }
    EnvFrom { config_map_ref: Named, }
    Named { name: Text, }
    Affinity { pod_anti_affinity: Option<IgnoredAny>, }
    PodStatus { phase: Text, conditions: Vec<Condition>, }

    Any { spec: Spec, status: Status, message: String, }
    Spec {
        replicas: i64,
        min_ready_seconds: i64,
        revision_history_limit: usize,
        paused: bool,
        strategy: Strategy,
        update_strategy: Strategy,
        pod_management_policy: Text,
        ordinals: Ordinals,
        template: Template,
        parallelism: usize,
        completions: i64,
        suspend: bool,
        concurrency_policy: Text,
        unschedulable: bool,
        min_available: usize,
        max_replicas: i64,
        hard: Amounts,
    }
    Template { spec: PodSpec, }
    Strategy { r#type: Text, rolling_update: RollingUpdate, }
    RollingUpdate { max_surge: IntOrString, max_unavailable: IntOrString, partition: i64, }
    Ordinals { start: i64, }
    Status {
        observed_generation: i64,
        replicas: i64,
        updated_replicas: i64,
        available_replicas: i64,
        number_available: i64,
        updated_number_scheduled: i64,
        current_revision: Text,
        update_revision: Text,
        succeeded: i64,
        failed: i64,
        conditions: Vec<Condition>,
        allocatable: Amounts,
        phase: Text,
        stable: Text,
        step: Text,
        weight: i64,
    }
}

/// Of anything but a pod.
pub fn spec(object: &Object) -> &Spec {
    &object.view::<Any>().spec
}

pub fn status(object: &Object) -> &Status {
    &object.view::<Any>().status
}

pub fn holds(object: &Object, condition: &str) -> bool {
    Condition::find(&status(object).conditions, condition).is_some_and(Condition::holds)
}

pub fn is_finished(job: &Object) -> bool {
    holds(job, "Complete") || holds(job, "Failed")
}

pub fn pod(object: &Object) -> &Pod {
    object.view()
}

impl PodSpec {
    pub fn image(&self) -> &str {
        self.containers.first().map_or("", |container| &container.image)
    }
}

pub fn has_ended(object: &Object) -> bool {
    matches!(pod(object).status.phase.as_str(), "Succeeded" | "Failed")
}

pub fn is_active(pod: &Object) -> bool {
    !pod.meta.is_deleting() && !has_ended(pod)
}

pub fn ready_since(object: &Object) -> Option<Time> {
    Condition::find(&pod(object).status.conditions, "Ready").filter(|ready| ready.holds())?.last_transition_time
}

pub fn is_serving(pod: &Object) -> bool {
    is_active(pod) && ready_since(pod).is_some()
}

pub fn is_available(pod: &Object, workload: &Object, now: Time) -> bool {
    is_active(pod) && ready_since(pod).is_some_and(|since| since.plus_seconds(spec(workload).min_ready_seconds) <= now)
}

pub fn app(object: &Object) -> &str {
    object.meta.labels.get("app").unwrap_or_default()
}

pub fn pods_of_app<'a>(name: &'a str, state: &'a State) -> impl Iterator<Item = &'a Ref> {
    state.all(Resource::Pods).filter(move |pod| app(pod) == name)
}

pub fn owner<'a>(object: &Object, state: &'a State) -> Option<&'a Ref> {
    let owner = object.meta.controller()?;
    let resource = state.resources().find(|resource| resource.plural() == format!("{}s", owner.kind.to_lowercase()))?;
    state.get(&object.key.sibling(resource.clone(), owner.name.clone())).filter(|found| found.meta.uid == owner.uid)
}

/// Those that it controls, itself or through ReplicaSets.
pub fn pods_of<'a>(workload: &'a Ref, state: &'a State) -> Vec<&'a Ref> {
    let owners = state.controlled_by(Resource::ReplicaSets, workload).chain([workload]);
    owners.flat_map(|owner| state.controlled_by(Resource::Pods, owner)).collect()
}

/// 25% of 6 is 1.5, for the caller to round.
pub fn share(amount: &IntOrString, total: i64) -> f64 {
    match amount {
        IntOrString::Int(count) => *count as f64,
        IntOrString::String(_) => (amount.percent().unwrap_or(0) * total) as f64 / 100.0,
    }
}
