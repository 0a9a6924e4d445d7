//! What a pod asks of a node.

use std::collections::BTreeMap;

use muster_model::{Object, Quantity, Text};
use serde::{Deserialize, Serialize};

/// A `ResourceList`.
pub type Amounts = BTreeMap<Text, Quantity>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requirements {
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub requests: Amounts,
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub limits: Amounts,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: Text,
    pub resources: Requirements,
    pub restart_policy: Text,
    pub ports: Vec<HostPort>,
}

impl Container {
    /// Among init containers: whether it keeps running beside the app.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HostPort {
    pub host_port: i32,
    #[serde(rename = "hostIP")]
    pub host_ip: Text,
    pub protocol: Text,
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        let everywhere = |port: &Self| matches!(port.host_ip.as_str(), "" | "0.0.0.0");
        (self.host_port, &self.protocol) == (other.host_port, &other.protocol)
            && (self.host_ip == other.host_ip || everywhere(self) || everywhere(other))
    }
}

/// Deserializes from a pod's `spec`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodResources {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub overhead: Amounts,
    /// Set for the pod as a whole, these replace its containers' totals.
    pub resources: Requirements,
}

impl PodResources {
    /// Decodes the pod on each call.
    pub fn of(pod: &Object) -> Self {
        pod.parse_spec()
    }

    /// The containers that run for as long as the pod does: the app's, and sidecars.
    pub fn lasting(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(self.init_containers.iter().filter(|container| container.is_sidecar()))
    }

    pub fn host_ports(&self) -> impl Iterator<Item = &HostPort> {
        self.lasting().flat_map(|container| &container.ports).filter(|port| port.host_port > 0)
    }

    pub fn requests(&self) -> Amounts {
        let mut total = self.peak(|resources| &resources.requests);
        add(&mut total, &self.overhead);
        total
    }

    /// The sum of the limits that are set; a container without one adds nothing.
    pub fn limits(&self) -> Amounts {
        let mut total = self.peak(|resources| &resources.limits);
        for (name, limit) in &mut total {
            *limit += self.overhead.get(name).copied().unwrap_or_default();
        }
        total
    }

    /// The most that runs at one time, without overhead. With a sidecar of 1, then an init container of 4 and an app
    /// of 2, the init container runs at 1 + 4 and the app at 1 + 2, so the pod needs 5.
    pub fn peak(&self, side: impl Fn(&Requirements) -> &Amounts) -> Amounts {
        let (mut running, mut peak) = (Amounts::new(), Amounts::new());
        for container in &self.init_containers {
            if container.is_sidecar() {
                add(&mut running, side(&container.resources));
            } else {
                let mut moment = running.clone();
                add(&mut moment, side(&container.resources));
                raise(&mut peak, &moment);
            }
        }
        for container in &self.containers {
            add(&mut running, side(&container.resources));
        }
        raise(&mut running, &peak);
        running.extend(side(&self.resources).clone());
        running
    }
}

pub fn add(total: &mut Amounts, more: &Amounts) {
    for (name, amount) in more {
        *total.entry(name.clone()).or_default() += *amount;
    }
}

/// Makes each amount at least `floor`'s.
pub fn raise(amounts: &mut Amounts, floor: &Amounts) {
    for (name, least) in floor {
        let amount = amounts.entry(name.clone()).or_insert(*least);
        *amount = (*amount).max(*least);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn requests(spec: Value) -> Value {
        json!(PodResources::deserialize(spec).unwrap().requests())
    }

    #[test]
    fn a_pod_needs_its_busiest_moment_and_its_overhead() {
        let asking = |cpu: &str| json!({"resources": {"requests": {"cpu": cpu}}});
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}});
        let pod = |init: Value| json!({"initContainers": init, "containers": [asking("2")]});
        assert_eq!(requests(pod(json!([sidecar, asking("4")]))), json!({"cpu": "5"}));
        assert_eq!(requests(pod(json!([asking("4"), sidecar]))), json!({"cpu": "4"}));
        assert_eq!(requests(pod(json!([asking("1"), sidecar]))), json!({"cpu": "3"}));
        let whole = json!({"containers": [asking("2")], "resources": {"requests": {"cpu": "3"}},
                           "overhead": {"cpu": "250m", "memory": "1Mi"}});
        assert_eq!(requests(whole), json!({"cpu": "3250m", "memory": "1Mi"}));
    }
}
