//! `metrics.k8s.io`, which `kubectl top` reads.

use std::time::Duration;

use muster_model::{ApiError, Object, Resource};
use muster_placement::usage::Usage;
use serde_json::{Value, json};

use crate::call::Call;
use crate::reply::{Answer, method_not_allowed, no_such_resource};
use crate::scope::Scope;

pub(crate) const GROUP: &str = "metrics.k8s.io";
pub(crate) const VERSION: &str = "v1beta1";
/// The plural, which is also that of the measured objects, the kind, and whether it has namespaces.
pub(crate) const KINDS: [(&str, &str, bool); 2] = [("nodes", "NodeMetrics", false), ("pods", "PodMetrics", true)];

pub(crate) fn serve(call: &Call) -> Answer {
    let (route, catalog) = (&call.route, call.server.cluster.catalog());
    let served = KINDS.into_iter().find(|(plural, ..)| *plural == route.plural);
    let served = served.filter(|_| route.version == VERSION && route.subresource.is_empty());
    let ((_, kind, _), measured) = served.zip(catalog.find("", "v1", &route.plural)).ok_or_else(no_such_resource)?;
    match call.verb {
        "get" => {
            let found = measure(call, kind, call.object(&measured.resource)?);
            call.reply(
                200,
                &found.ok_or_else(|| ApiError::not_found(&Resource::new(GROUP, &route.plural), &route.name))?,
            )
        }
        "list" => {
            let objects = Scope::of(call, measured)?.objects(&call.state);
            let items: Value = objects.iter().filter_map(|object| measure(call, kind, object)).collect();
            let (kind, version) = (format!("{kind}List"), format!("{GROUP}/{VERSION}"));
            call.reply(200, &json!({"kind": kind, "apiVersion": version, "metadata": {}, "items": items}))
        }
        _ => Err(method_not_allowed()),
    }
}

/// `None` for what does not run here.
fn measure(call: &Call, kind: &str, object: &Object) -> Option<Value> {
    let amounts = |usage: &Usage| json!({"cpu": usage.cpu.to_string(), "memory": usage.memory.to_string()});
    let mut metadata = json!({"name": object.name(), "creationTimestamp": call.now, "labels": object.meta.labels});
    let (mut metrics, window): (Value, Duration) = if object.key.resource == Resource::Nodes {
        let usage = call.server.meter.node(object.name(), call.now)?;
        (json!({"usage": amounts(&usage)}), usage.window)
    } else {
        metadata["namespace"] = object.namespace().into();
        let usages = call.server.meter.pod(object, call.now);
        let containers: Value =
            usages.iter().map(|(name, usage)| json!({"name": name, "usage": amounts(usage)})).collect();
        (json!({"containers": containers}), usages.iter().map(|(_, usage)| usage.window).max()?)
    };
    metrics["kind"] = kind.into();
    metrics["apiVersion"] = format!("{GROUP}/{VERSION}").into();
    metrics["metadata"] = metadata;
    metrics["timestamp"] = json!(call.now);
    metrics["window"] = format!("{:.3}s", window.as_secs_f64()).into();
    Some(metrics)
}
