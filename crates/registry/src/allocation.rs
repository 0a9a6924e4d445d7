//! Cluster addresses and node ports. The stored Services are the only record of what is taken, so nothing can leak.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use muster_model::{ApiError, FieldError, Resource};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::transaction::Transaction;

/// Left to Services that ask for an address or port by number: the lowest 256 addresses, the lowest 86 ports.
const FIXED_ADDRESSES: u32 = 256;
const FIXED_PORTS: u32 = 86;
/// The cluster's DNS answers at this offset into the range, and has no Service that would hold it.
const DNS_OFFSET: u32 = 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Holdings {
    #[serde(rename = "clusterIP", deserialize_with = "address")]
    cluster_ip: Option<u32>,
    ports: Vec<Port>,
    health_check_node_port: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    node_port: i64,
}

fn address<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<u32>, D::Error> {
    Ok(String::deserialize(deserializer)?.parse::<Ipv4Addr>().ok().map(u32::from))
}

impl Holdings {
    fn node_ports(&self) -> impl Iterator<Item = u32> {
        let ports = self.ports.iter().map(|port| port.node_port).chain([self.health_check_node_port]);
        ports.filter_map(|port| u32::try_from(port).ok().filter(|port| *port != 0))
    }
}

fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || spec["type"] == "LoadBalancer"
}

fn has_health_port(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer" && spec["externalTrafficPolicy"] == "Local"
}

fn ports(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten()
}

/// A random free number, from above the `fixed` lowest ones while any is left there.
fn draw(rng: &mut fastrand::Rng, range: RangeInclusive<u32>, fixed: u32, taken: &HashSet<u32>) -> Option<u32> {
    let (first, last) = range.into_inner();
    let start = rng.u32(first.saturating_add(fixed).min(last)..=last);
    (start..=last).chain((first..start).rev()).find(|number| !taken.contains(number))
}

impl Transaction<'_> {
    pub fn allocate(&mut self, object: &mut Value, old: Option<&Value>) -> Result<(), ApiError> {
        let Some(spec) = object.get_mut("spec").filter(|_| self.key.resource == Resource::Services) else {
            return Ok(());
        };
        let old = old.map_or(&Value::Null, |old| &old["spec"]);
        if spec["type"] != "ExternalName" {
            self.allocate_address(spec, old)?;
        }
        if has_node_ports(spec) { self.allocate_ports(spec) } else { Ok(()) }
    }

    fn others(&self) -> impl Iterator<Item = &Holdings> {
        let others = self.state().all(Resource::Services).filter(|service| service.key != self.key);
        others.map(|service| service.spec())
    }

    fn allocate_address(&mut self, spec: &mut Value, old: &Value) -> Result<(), ApiError> {
        if old.get("clusterIP").is_none() && spec["clusterIP"] != "None" {
            let range = self.settings.service_range;
            let (first, last) = (u32::from(range.network()) + 1, u32::from(range.broadcast()) - 1);
            let mut taken: HashSet<u32> = self.others().filter_map(|held| held.cluster_ip).collect();
            taken.insert(u32::from(range.network()) + DNS_OFFSET);
            match spec["clusterIP"].as_str().map(str::parse::<std::net::IpAddr>) {
                None if spec.get("clusterIPs").is_none() => {
                    let drawn = draw(&mut self.rng, first..=last, FIXED_ADDRESSES, &taken);
                    let drawn =
                        drawn.ok_or_else(|| ApiError::internal("failed to allocate a serviceIP: range is full"))?;
                    spec["clusterIP"] = Ipv4Addr::from(drawn).to_string().into();
                }
                Some(Ok(asked)) => {
                    let number = if let std::net::IpAddr::V4(asked) = asked { asked.into() } else { 0 };
                    let why = if !(first..=last).contains(&number) {
                        format!(
                            "the provided IP ({asked}) is not in the valid range. The range of valid IPs is {range}"
                        )
                    } else if taken.contains(&number) {
                        "provided IP is already allocated".to_owned()
                    } else {
                        String::new()
                    };
                    if !why.is_empty() {
                        let why = format!("failed to allocate IP {asked}: {why}");
                        return Err(self.invalid(&[FieldError::invalid("spec.clusterIPs", json!([asked]), why)]));
                    }
                }
                // Validation names what is wrong with it.
                _ => {}
            }
        }
        if let (None, Some(address)) = (spec.get("clusterIPs"), spec.get("clusterIP")) {
            spec["clusterIPs"] = json!([address]);
        }
        Ok(())
    }

    fn allocate_ports(&mut self, spec: &mut Value) -> Result<(), ApiError> {
        let range = u32::from(*self.settings.node_ports.start())..=u32::from(*self.settings.node_ports.end());
        let mut taken: HashSet<u32> = self.others().flat_map(Holdings::node_ports).collect();
        let own = Holdings::deserialize(&*spec).unwrap_or_default();
        let asked =
            own.ports.iter().enumerate().map(|(index, port)| (format!("spec.ports[{index}].nodePort"), port.node_port));
        let health = has_health_port(spec).then(|| ("spec.healthCheckNodePort".to_owned(), own.health_check_node_port));
        for (field, port) in asked.chain(health).filter(|(_, port)| *port != 0) {
            let why = match u32::try_from(port).ok().filter(|port| range.contains(port)) {
                Some(port) if !taken.contains(&port) => continue,
                Some(_) => "provided port is already allocated".to_owned(),
                None => format!(
                    "provided port is not in the valid range. The range of valid ports is {}-{}",
                    range.start(),
                    range.end()
                ),
            };
            return Err(self.invalid(&[FieldError::invalid(field, port, why)]));
        }

        taken.extend(own.node_ports());
        let mut next = || {
            let port = draw(&mut self.rng, range.clone(), FIXED_PORTS, &taken);
            port.inspect(|port| _ = taken.insert(*port))
                .ok_or_else(|| ApiError::internal("failed to allocate a nodePort: range is full"))
        };
        if has_health_port(spec) && own.health_check_node_port == 0 {
            spec["healthCheckNodePort"] = next()?.into();
        }
        if spec["type"] == "NodePort" || spec["allocateLoadBalancerNodePorts"] != false {
            // One port over TCP and UDP gets one node port.
            let mut given: Vec<(Value, Value)> =
                ports(spec).filter_map(|port| Some((port["port"].clone(), port.get("nodePort")?.clone()))).collect();
            for port in ports(spec).filter(|port| port.get("nodePort").is_none()) {
                port["nodePort"] = match given.iter().find(|(number, _)| *number == port["port"]) {
                    Some((_, shared)) => shared.clone(),
                    None => next()?.into(),
                };
                given.push((port["port"].clone(), port["nodePort"].clone()));
            }
        }
        Ok(())
    }
}
