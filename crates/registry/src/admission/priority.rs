use muster_model::{ApiError, Ref, Resource, Text};
use serde::Deserialize;
use serde_json::Value;

use crate::transaction::Transaction;

const PREEMPTS: &str = "PreemptLowerPriority";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Class {
    value: i64,
    global_default: bool,
    preemption_policy: Option<Text>,
}

/// A manifest that is written again does not have what admission added.
pub(super) fn keep(pod: &mut Value, old: &Value) {
    for field in ["priority", "preemptionPolicy"] {
        if let (None, Some(value)) = (pod["spec"].get(field), old["spec"].get(field)) {
            pod["spec"][field] = value.clone();
        }
    }
}

impl Transaction<'_> {
    fn default_priority_class(&self) -> Option<&Ref> {
        self.state().all(Resource::PriorityClasses).find(|class| class.view::<Class>().global_default)
    }

    pub(super) fn resolve_priority(&self, pod: &mut Value) -> Result<(), ApiError> {
        let spec = &mut pod["spec"];
        let class = match spec["priorityClassName"].as_str() {
            Some(name) => {
                let class = self.state().find(Resource::PriorityClasses, "", name);
                Some(class.ok_or_else(|| self.forbidden(format!("no PriorityClass with name {name} was found")))?)
            }
            None => self.default_priority_class().inspect(|class| spec["priorityClassName"] = class.name().into()),
        };
        let class = class.map(|class| class.view::<Class>());
        let policy = class.and_then(|class| class.preemption_policy.as_deref()).unwrap_or(PREEMPTS);
        for (field, value) in
            [("priority", Value::from(class.map_or(0, |class| class.value))), ("preemptionPolicy", policy.into())]
        {
            if let Some(given) = spec.get(field).filter(|given| **given != value) {
                let why =
                    format!("spec.{field} ({given}) must not be provided: the pod's PriorityClass makes it {value}");
                return Err(self.forbidden(why));
            }
            spec[field] = value;
        }
        Ok(())
    }

    pub(super) fn check_single_default(&self, class: &Value) -> Result<(), ApiError> {
        match self.default_priority_class() {
            Some(other) if class["globalDefault"] == true && other.key != self.key => Err(self.forbidden(format!(
                "PriorityClass {} is already marked as default. Only one default can exist",
                other.name()
            ))),
            _ => Ok(()),
        }
    }
}
