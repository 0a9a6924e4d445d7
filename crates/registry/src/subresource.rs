//! Subresources whose body is a kind of its own: Scale, Binding and Eviction.

use muster_model::{ApiError, Condition, DeleteOptions, FieldError};
use muster_schema::{Patch, Schema};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::transaction::{Transaction, Written, take, text};
use crate::{Effect, Interrupt, Operation};

fn schema(api_version: &str, kind: &str) -> Result<Schema, ApiError> {
    Schema::built_in(api_version, kind).ok_or_else(|| ApiError::internal(format!("{kind} has no schema")))
}

fn set_condition(status: &mut Value, condition: Condition) {
    let mut conditions = Vec::<Condition>::deserialize(&status["conditions"]).unwrap_or_default();
    condition.set_in(&mut conditions);
    status["conditions"] = json!(conditions);
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Gates {
    scheduling_gates: Option<IgnoredAny>,
}

impl Transaction<'_> {
    /// Decodes and reviews a body that is not of the request's kind.
    fn receive_as(
        &mut self,
        (version, kind): (&str, &str),
        body: &mut Value,
        old: Option<&Value>,
    ) -> Result<(), Interrupt> {
        let operation = if old.is_some() { Operation::Update } else { Operation::Create };
        let schema = schema(version, kind)?;
        self.decode(&schema, version, kind, body)?;
        self.check_name(body)?;
        if self.review(operation, old, |extension, review| extension.mutate(review, Some(body)))? {
            self.decode(&schema, version, kind, body)?;
        }
        self.judge(operation, Some(body), old)
    }

    pub fn patch_scale(&mut self, patch: Patch) -> Written {
        let patch = match patch {
            Patch::Apply(configuration) => Patch::Merge(configuration),
            other => other,
        };
        self.scale(|schema, current| schema.patch(current.clone(), &patch))
    }

    pub fn scale(&mut self, change: impl FnOnce(&Schema, &Value) -> Result<Value, ApiError>) -> Written {
        const SCALE: (&str, &str) = ("autoscaling/v1", "Scale");
        let old = self.old()?;
        let current = self.kind.read_scale(&old.value)?;
        let mut scale = change(&schema(SCALE.0, SCALE.1)?, &current)?;
        self.receive_as(SCALE, &mut scale, Some(&current))?;
        self.check_uid(text(&scale, "uid"), &old.stored)?;
        self.check_version(text(&scale, "resourceVersion"), &old.stored)?;
        let replicas = scale["spec"]["replicas"].as_i64().unwrap_or(0);
        if replicas < 0 {
            let negative = FieldError::invalid("spec.replicas", replicas, "must be greater than or equal to 0");
            return Err(ApiError::invalid("autoscaling", "Scale", &self.key.name, &[negative]).into());
        }

        let mut object = old.value.clone();
        self.kind.set_replicas(&mut object, replicas);
        self.keep_autoscaled_replicas(&mut object, &old.value, true);
        self.kind.schema().track_update(Some(&old.value), &mut object, &self.manager());
        self.complete(&mut object, &old)?;
        self.commit_update(object, &old)
    }

    pub fn bind(&mut self, mut binding: Value) -> Written {
        self.receive_as(("v1", "Binding"), &mut binding, None)?;
        let Some(node) = binding["target"]["name"].as_str().filter(|node| !node.is_empty()) else {
            return Err(
                ApiError::invalid("", "Binding", &self.key.name, &[FieldError::required("target.name", "")]).into()
            );
        };
        let old = self.existing()?;
        self.check_uid(text(&binding, "uid"), &old)?;
        self.check_version(text(&binding, "resourceVersion"), &old)?;
        let obstacle = if old.meta.is_deleting() {
            Some("is being deleted, cannot be assigned to a host".to_owned())
        } else if !old.node.is_empty() {
            Some(format!("is already assigned to node {:?}", old.node))
        } else {
            old.spec::<Gates>().scheduling_gates.map(|_| "has non-empty .spec.schedulingGates".to_owned())
        };
        if let Some(obstacle) = obstacle {
            return Err(self.conflict(format!("pod {} {obstacle}", old.name())).into());
        }

        let mut pod = old.draft();
        pod.set_node(node);
        if let Some(annotations) = binding["metadata"]["annotations"].as_object() {
            pod.edit_metadata(|metadata| {
                annotations.iter().for_each(|(name, value)| metadata["annotations"][name] = value.clone());
            });
        }
        let scheduled = Condition::new("PodScheduled", true, "", "", self.now);
        pod.edit_status(|status| {
            set_condition(status, Condition { observed_generation: Some(old.meta.generation), ..scheduled });
            take(status, "nominatedNodeName");
        });
        Ok((self.store(pod.finish(self.revision()), Some(&old))?, Effect::Updated))
    }

    pub fn evict(&mut self, mut eviction: Value) -> Written {
        if eviction["apiVersion"] == "policy/v1beta1" {
            eviction["apiVersion"] = "policy/v1".into();
        }
        self.receive_as(("policy/v1", "Eviction"), &mut eviction, None)?;
        let options = Option::<DeleteOptions>::deserialize(&eviction["deleteOptions"]);
        let options =
            options.map_err(|error| ApiError::bad_request(format!("deleteOptions: {error}")))?.unwrap_or_default();
        let pod = self.existing()?;
        self.check_preconditions(&options, &pod)?;
        let dry_run = self.options.dry_run || eviction["deleteOptions"]["dryRun"].is_array();
        self.permit_eviction(&pod, dry_run)?;
        if dry_run {
            return Ok((pod, Effect::Unchanged));
        }
        let evicted =
            Condition::new("DisruptionTarget", true, "EvictionByEvictionAPI", "Eviction API: evicting", self.now);
        self.begin_deletion(&options, |pod| pod.edit_status(|status| set_condition(status, evicted)))
    }
}
