//! Each real node's share of the pods' range, which its `spec.podCIDR` records.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use muster_model::pod::Health;
use muster_model::{Object, Resource, State, Text};
use serde::Deserialize;

use crate::BALANCER_LABEL;
use crate::addresses::{FIRST_SHARE, POD_RANGE};

/// 510 addresses for a node's 500 pods. The range holds 512 of these, and the first share takes two.
const PREFIX: u8 = 23;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "podCIDR")]
    pod_cidr: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<Address>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    #[serde(rename = "type")]
    kind: Text,
    address: Text,
}

fn all() -> impl Iterator<Item = Ipv4Net> {
    let others = POD_RANGE.subnets(PREFIX).into_iter().flatten().filter(|share| !FIRST_SHARE.contains(share));
    [FIRST_SHARE].into_iter().chain(others)
}

fn around(address: Ipv4Addr) -> Ipv4Net {
    if FIRST_SHARE.contains(&address) { FIRST_SHARE } else { Ipv4Net::new_assert(address, PREFIX).trunc() }
}

fn is_share(range: &Ipv4Net) -> bool {
    POD_RANGE.contains(range) && around(range.addr()) == *range
}

/// A `podCIDR` that is no share is someone else's business.
pub fn of(node: &Object) -> Option<Ipv4Net> {
    node.view::<Node>().spec.pod_cidr.parse().ok().filter(is_share)
}

/// Where a node that runs muster's network is reached.
pub fn address_of(node: &Object) -> Option<Ipv4Addr> {
    node.meta.labels.get(BALANCER_LABEL).filter(|value| *value == "true")?;
    let addresses = &node.view::<Node>().status.addresses;
    addresses.iter().filter(|own| own.kind == "InternalIP").find_map(|own| own.address.parse().ok())
}

/// The share of the node `name`, or one that is free: `wish` if it can be had. The first share is for the server's
/// own node, so it goes only to one that wishes for it. The pods of a deleted node keep its share from others.
pub fn choose(state: &State, name: &str, wish: Option<Ipv4Net>) -> Option<Ipv4Net> {
    if let Some(own) = state.find(Resource::Nodes, "", name).and_then(|node| of(node)) {
        return Some(own);
    }
    let strangers = state.all(Resource::Pods).filter(|pod| pod.node != name).map(|pod| Health::of(pod));
    let addresses = strangers.filter(|health| !health.has_ended()).filter_map(|health| health.ip.parse().ok());
    let taken: BTreeSet<_> =
        state.all(Resource::Nodes).filter_map(|node| of(node)).chain(addresses.map(around)).collect();
    wish.filter(is_share).into_iter().chain(all().skip(1)).find(|share| !taken.contains(share))
}

#[cfg(test)]
mod tests {
    use muster_model::Ledger;
    use serde_json::json;

    use super::*;

    #[test]
    fn every_node_gets_a_share_of_its_own_until_none_is_left() {
        let mut ledger = Ledger::default();
        ledger.put(Resource::Pods, json!({"spec": {"nodeName": "gone"}, "status": {"podIP": "10.244.5.9"}}));
        let mut given = Vec::new();
        while let Some(share) = choose(ledger.state(), &given.len().to_string(), Some(FIRST_SHARE)) {
            let node = json!({"metadata": {"name": given.len().to_string()}, "spec": {"podCIDR": share}});
            ledger.put(Resource::Nodes, node);
            given.push(share);
        }
        assert_eq!([given[0], given[1]].map(|share| share.to_string()), ["10.244.0.0/22", "10.244.6.0/23"]);
        assert_eq!((given.len(), BTreeSet::from_iter(&given).len()), (510, 510));
        assert_eq!(choose(ledger.state(), "1", None), Some(given[1]));
        assert_eq!(choose(ledger.state(), "gone", None), "10.244.4.0/23".parse().ok());
    }
}
