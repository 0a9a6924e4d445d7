//! Where a webhook listens.

use std::net::SocketAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_model::{Resource, State, Text};
use muster_registry::Call;
use muster_services::{pick_endpoint, tcp_port_name};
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
        let service = service.ok_or_else(|| format!("service {name:?} not found"))?;
        let port = tcp_port_name(service, self.port);
        let port = port.ok_or_else(|| format!("no service port {} found for service {name:?}", self.port))?;
        pick_endpoint(state, service, port, draw, |ready| {
            Some(SocketAddr::new(ready.address.parse().ok()?, ready.port))
        })
    }
}
