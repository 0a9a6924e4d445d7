//! The replica count of an autoscaled workload belongs to its autoscaler.

use muster_model::Resource::{Deployments, ReplicaSets, ReplicationControllers, StatefulSets};
use muster_model::Text;
use muster_placement::autoscaler;
use serde_json::Value;

use crate::transaction::Transaction;

impl Transaction<'_> {
    /// Comes before defaulting, which would turn a missing count into 1. `restated` says that the client wrote the
    /// field, even if with the value that it has.
    pub fn keep_autoscaled_replicas(&mut self, object: &mut Value, old: &Value, restated: bool) {
        let is_workload =
            matches!(self.key.resource, Deployments | ReplicaSets | ReplicationControllers | StatefulSets);
        let is_writable = matches!(self.subresource, "" | "scale") && object["spec"].is_object();
        if !is_workload || !is_writable || self.is_own() || !self.settings.behaviour.keep_autoscaled_replicas {
            return;
        }
        let Some(autoscaler) = self.autoscaler() else { return };
        let current = &old["spec"]["replicas"];
        match object["spec"].get("replicas") {
            None => object["spec"]["replicas"] = current.clone(),
            Some(written) if restated || written != current => self.warnings.push(format!(
                "spec.replicas is managed by HorizontalPodAutoscaler {autoscaler:?}, which may change it back; leave \
                 the field out to keep the current count"
            )),
            Some(_) => {}
        }
    }

    fn autoscaler(&self) -> Option<Text> {
        let mut autoscalers = autoscaler::scaling(&self.key, &self.kind.api_version, &self.kind.kind, self.state());
        autoscalers.next().map(|found| found.key.name.clone())
    }
}
