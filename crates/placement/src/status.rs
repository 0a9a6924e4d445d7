//! Edits of a stored status that keep the fields of other writers.

use muster_model::{Condition, Object, Plan, Ref, Time};
use serde_json::{Map, Value, json};

pub struct StatusEdit {
    stored: Map<String, Value>,
    edited: Map<String, Value>,
}

impl StatusEdit {
    pub fn of(object: &Object) -> Self {
        let stored: Map<_, _> = object.parse_status();
        Self { edited: stored.clone(), stored }
    }

    /// Null removes the field.
    pub fn set(&mut self, field: &str, value: impl Into<Value>) {
        match value.into() {
            Value::Null => self.edited.remove(field),
            value => self.edited.insert(field.into(), value),
        };
    }

    pub fn set_condition(&mut self, condition: Condition) {
        self.merge_condition(json!(condition));
    }

    /// A pod's conditions always show `lastProbeTime`.
    pub fn set_pod_condition(&mut self, condition: Condition) {
        let mut condition = json!(condition);
        condition["lastProbeTime"] = Value::Null;
        self.merge_condition(condition);
    }

    fn merge_condition(&mut self, mut new: Value) {
        let Value::Array(conditions) = self.edited.entry("conditions").or_insert(json!([])) else { return };
        let Some(old) = conditions.iter_mut().find(|old| old["type"] == new["type"]) else {
            return conditions.push(new);
        };
        if old["status"] == new["status"] {
            new["lastTransitionTime"] = old["lastTransitionTime"].clone();
        }
        *old = new;
    }

    /// Plans the write if anything changed, and says whether it did.
    pub fn write(self, object: &Ref, plan: &mut Plan) -> bool {
        let changed = self.edited != self.stored;
        if changed {
            plan.status(object, self.edited);
        }
        changed
    }
}

/// The status of a pod that is about to be deleted through no fault of its own.
pub fn disrupted(pod: &Object, reason: &str, message: &str, now: Time) -> StatusEdit {
    let mut status = StatusEdit::of(pod);
    let condition = Condition::new("DisruptionTarget", true, reason, message, now);
    status.set_pod_condition(Condition { observed_generation: Some(pod.meta.generation), ..condition });
    status
}
