//! One endpoint of a Service, for a connection that the API server makes itself.

use muster_model::{Object, State};

use crate::routes::slices_of;
use crate::views::{Protocol, Service, Slice, port_number};

pub struct ReadyEndpoint<'a> {
    pub address: &'a str,
    pub port: u16,
    /// Empty if the endpoint names none.
    pub pod: &'a str,
}

/// The name, perhaps empty, of the Service's TCP port with this number.
pub fn tcp_port_name(service: &Object, number: u16) -> Option<&str> {
    let mut ports = Service::of(service).spec.ports.iter();
    Some(&ports.find(|port| port.port == i64::from(number) && port.protocol == Protocol::Tcp)?.name)
}

/// `draw` picks among the ready endpoints behind the named port that `usable` accepts.
pub fn pick_endpoint<T>(
    state: &State,
    service: &Object,
    port_name: &str,
    draw: u64,
    usable: impl Fn(ReadyEndpoint) -> Option<T>,
) -> Result<T, String> {
    let mut found = Vec::new();
    for slice in slices_of(state, service.namespace(), service.name()) {
        let slice = Slice::of(slice);
        let port = slice.ports().iter().find(|port| port.name == port_name);
        let Some(port) = port.and_then(|port| port_number(port.port?)) else { continue };
        let ready = slice.endpoints().iter().filter(|endpoint| endpoint.conditions.is_ready());
        found.extend(ready.filter_map(|endpoint| {
            let pod = endpoint.target_ref.as_ref().map_or("", |target| &target.name);
            usable(ReadyEndpoint { address: endpoint.addresses.first()?, port, pod })
        }));
    }
    let chosen = (draw as usize).checked_rem(found.len()).map(|index| found.swap_remove(index));
    chosen.ok_or_else(|| format!("no endpoints available for service {:?}", service.name()))
}
