//! The downward API: what a pod may learn about itself.

use muster_model::{Labels, Quantity, Text};
use muster_placement::resources::PodResources;
use serde::Deserialize;

use super::{Manifest, Site};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FieldRef {
    field_path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ResourceFieldRef {
    container_name: Text,
    resource: String,
    divisor: Quantity,
}

/// The metadata in full: the stored summary leaves out kubectl's annotation.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotated {
    metadata: Annotations,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotations {
    annotations: Labels,
}

impl FieldRef {
    pub fn read(&self, manifest: &Manifest, site: Site) -> Result<String, String> {
        let pod = site.pod;
        let annotations = || pod.parse::<Annotated>().metadata.annotations;
        let lines = |map: &Labels| {
            map.iter().map(|(key, value)| format!("{key}={}", serde_json::json!(value))).collect::<Vec<_>>().join("\n")
        };
        let subscript = self.field_path.strip_suffix("']").and_then(|rest| rest.split_once("['"));
        Ok(match subscript.map_or((self.field_path.as_str(), None), |(path, key)| (path, Some(key))) {
            ("metadata.labels", Some(key)) => pod.meta.labels.get(key).unwrap_or_default().into(),
            ("metadata.annotations", Some(key)) => annotations().get(key).unwrap_or_default().into(),
            ("metadata.labels", None) => lines(&pod.meta.labels),
            ("metadata.annotations", None) => lines(&annotations()),
            ("metadata.name", None) => pod.name().into(),
            ("metadata.namespace", None) => pod.namespace().into(),
            ("metadata.uid", None) => pod.meta.uid.to_string(),
            ("spec.nodeName", None) => pod.node.to_string(),
            ("spec.serviceAccountName", None) => manifest.service_account_name.to_string(),
            ("status.hostIP" | "status.hostIPs", None) => site.host_ip.into(),
            ("status.podIP" | "status.podIPs", None) => site.pod_ip.into(),
            _ => return Err(format!("unsupported fieldPath: {}", self.field_path)),
        })
    }
}

impl ResourceFieldRef {
    /// Rounded up: a limit of 250m is 1 with the default divisor, and 250 with a divisor of 1m.
    pub fn read(&self, own_container: &str, site: Site) -> Result<String, String> {
        let name = if self.container_name.is_empty() { own_container } else { &self.container_name };
        let pod = PodResources::of(site.pod);
        let container = pod.containers.iter().chain(&pod.init_containers).find(|container| container.name == name);
        let resources = &container.ok_or_else(|| format!("container {name} not found"))?.resources;
        let amount = match self.resource.split_once('.') {
            Some(("requests", resource)) => resources.requests.get(resource),
            Some(("limits", resource)) => [&resources.limits, &pod.resources.limits, site.allocatable]
                .into_iter()
                .find_map(|amounts| amounts.get(resource).filter(|amount| !amount.is_zero())),
            _ => return Err(format!("unsupported container resource: {}", self.resource)),
        };
        let divisor = if self.divisor.nanos() > 0 { self.divisor } else { Quantity::from_units(1) };
        let nanos = amount.map_or(0, |amount| amount.nanos().unsigned_abs());
        Ok(nanos.div_ceil(divisor.nanos().unsigned_abs()).to_string())
    }
}
