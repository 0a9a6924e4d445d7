//! Where a webhook listens.

use std::net::SocketAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_model::{Requirement, Resource, State, Text};
use muster_registry::Call;
use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClientConfig {
    url: String,
    service: Option<ServiceReference>,
    ca_bundle: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceReference {
    namespace: Text,
    name: Text,
    path: Text,
    port: u16,
}

impl ClientConfig {
    /// The call without its body. `draw` picks among a Service's endpoints.
    pub fn call(&self, state: &State, timeout_seconds: u64, draw: u64) -> Result<Call, String> {
        let (url, address) = match &self.service {
            None => (self.url.clone(), None),
            Some(service @ ServiceReference { namespace, name, path, port }) => {
                (format!("https://{name}.{namespace}.svc:{port}{path}"), Some(service.endpoint(state, draw)?))
            }
        };
        Ok(Call {
            url: format!("{url}?timeout={timeout_seconds}s"),
            address,
            ca_bundle: BASE64_STANDARD.decode(&self.ca_bundle).map_err(|why| format!("caBundle: {why}"))?,
            timeout: Duration::from_secs(timeout_seconds),
            body: Value::Null,
        })
    }
}

impl ServiceReference {
    /// An endpoint is reachable even where no node turns the Service's address into rules.
    fn endpoint(&self, state: &State, draw: u64) -> Result<SocketAddr, String> {
        let name = &self.name;
        let service = state.find(Resource::Services, &self.namespace, name);
        let service = service.ok_or_else(|| format!("service {name:?} not found"))?.to_value();
        let port = list(&service["spec"]["ports"]).find(|port| port["port"] == self.port && port["protocol"] == "TCP");
        let port = port.ok_or_else(|| format!("no service port {} found for service {name:?}", self.port))?;

        let selector = [Requirement::equals("kubernetes.io/service-name", name.clone())].into_iter().collect();
        let mut addresses = Vec::new();
        for slice in state.select(Resource::EndpointSlices, &self.namespace, &selector) {
            let slice = slice.to_value();
            let target = list(&slice["ports"])
                .find(|own| own["name"].as_str().unwrap_or("") == port["name"].as_str().unwrap_or(""));
            let Some(number) = target.and_then(|target| u16::deserialize(&target["port"]).ok()) else { continue };
            let ready = list(&slice["endpoints"]).filter(|endpoint| endpoint["conditions"]["ready"] != false);
            let ips = ready.filter_map(|endpoint| endpoint["addresses"][0].as_str()?.parse().ok());
            addresses.extend(ips.map(|ip| SocketAddr::new(ip, number)));
        }
        let chosen = (draw as usize).checked_rem(addresses.len()).map(|index| addresses[index]);
        chosen.ok_or_else(|| format!("no endpoints available for service {name:?}"))
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
