//! The fields that are read of workloads, pods and events.

use muster_model::{Condition, IntOrString, Object, Resource, Selector, State, Text, Time};
use serde::Deserialize;

macro_rules! projections {
    ($($name:ident { $($field:ident: $kind:ty),* })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $(pub $field: $kind),* }
    )*};
}

projections! {
    Any { spec: Spec, status: Status, revision: i64 }
    Spec {
        replicas: i64, paused: bool, min_ready_seconds: i64, selector: Selector, strategy: Strategy,
        update_strategy: Strategy, unschedulable: bool
    }
    Strategy { r#type: Text, rolling_update: RollingUpdate }
    RollingUpdate { partition: i64, max_unavailable: Option<IntOrString> }
    Status {
        observed_generation: i64, replicas: i64, updated_replicas: i64, available_replicas: i64,
        desired_number_scheduled: i64, updated_number_scheduled: i64, current_number_scheduled: i64,
        number_available: i64, disruptions_allowed: i64, current_healthy: i64, desired_healthy: i64,
        conditions: Vec<Condition>
    }

    Pod { spec: PodSpec, status: PodStatus }
    PodSpec { containers: Vec<Container>, scheduling_gates: Vec<Container> }
    Container { name: Text, image: Text }
    PodStatus {
        reason: Text, message: String, conditions: Vec<Condition>, init_container_statuses: Vec<Running>,
        container_statuses: Vec<Running>
    }
    Running { name: Text, image: Text, ready: bool, restart_count: i64, state: Stage, last_state: Stage }
    Stage { waiting: Option<Detail>, running: Option<Detail>, terminated: Option<Detail> }
    Detail { reason: Text, message: String, exit_code: i64 }

    Event { involved_object: Subject, reason: Text, message: String, last_timestamp: Option<Time> }
    Subject { uid: Text, field_path: String }
}

/// Of a workload, a revision, a node or a disruption budget.
pub fn any(object: &Object) -> &Any {
    object.view()
}

pub fn pod(object: &Object) -> &Pod {
    object.view()
}

pub fn condition<'a>(object: &'a Object, kind: &str) -> Option<&'a Condition> {
    Condition::find(&any(object).status.conditions, kind)
}

/// The latest fitting event about an object.
pub fn event<'a>(about: &Object, state: &'a State, fits: impl Fn(&Event) -> bool) -> Option<&'a Event> {
    let events = state.in_namespace(Resource::Events, about.namespace()).map(|event| event.view::<Event>());
    events.filter(|event| event.involved_object.uid == about.meta.uid && fits(event)).max_by_key(|it| it.last_timestamp)
}
