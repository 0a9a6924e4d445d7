//! The fixed part of the rule set. Services and pods are elements of its hash sets: adding one makes the kernel
//! check no chain again, and a new connection costs the same few lookups however many there are.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use muster_services::Protocol;
use muster_services::addresses::{GATEWAY, POD_RANGE, PROXY_LISTEN_PORT, SERVICE_RANGE};

use crate::kernel::expression::Field::{self, *};
use crate::kernel::expression::Verdict::{Accept, Drop, Goto, Jump, Return};
use crate::kernel::expression::{Comparison, Rule};
use crate::kernel::nftables::{Contents, Hook, Part, Transaction};
use crate::kernel::protocol_number;
use crate::links::LINK_PREFIX;
use crate::overlay::OVERLAY_PORT;

/// Frontend → how many backends it has.
pub const SIZES: &str = "sizes";
/// Frontend and slot → backend. The slots of a frontend count up from zero without a gap.
pub const BACKENDS: &str = "backends";
/// Frontend → its own chain, for the few that need one.
pub const SPECIAL: &str = "special";
pub const MASQUERADED: &str = "masqueraded";
/// Client and the token of the backend that it sticks to.
pub const AFFINITY: &str = "affinity";
/// Link and the one source address that it may use.
pub const PODS: &str = "pods";
/// A pod's address, twice.
pub const HAIRPINS: &str = "hairpins";
/// Pod → the chain of its policies.
pub const INGRESS: &str = "ingress";
pub const EGRESS: &str = "egress";
/// Group and address.
pub const PEERS: &str = "peers";
/// Group, address and port.
pub const PEER_PORTS: &str = "peer-ports";

const INVALID: u32 = 1;
pub const ESTABLISHED_OR_RELATED: u32 = 2 | 4;
const TRANSLATED: u32 = 1 << 5;

/// Frontends at one address come before those at every address of the node. Each kind has its chains.
struct Plane {
    chain: &'static str,
    pick_chain: &'static str,
    address: Field,
}

const PLANES: [Plane; 2] = [
    Plane { chain: "by-address", pick_chain: "pick-by-address", address: Destination },
    Plane { chain: "by-port", pick_chain: "pick-by-port", address: AnyAddress },
];

impl Plane {
    fn size<'a>(&self, rule: Rule<'a>, comparison: Comparison, size: u32) -> Rule<'a> {
        rule.map(&[self.address, Field::Protocol, Port], SIZES).compare(comparison, &size.to_ne_bytes())
    }

    fn pick(&self, rule: Rule, among: u32) {
        rule.map(&[self.address, Field::Protocol, Port, Random(among)], BACKENDS).redirect();
    }
}

/// A rule's modulus is fixed, so each number of backends that some frontend has needs a rule.
pub fn write_picks(change: &mut Transaction, sizes: impl Iterator<Item = u32> + Clone) {
    for plane in &PLANES {
        change.empty_chain(plane.pick_chain);
        for size in sizes.clone() {
            change.rule(plane.pick_chain, |rule| plane.pick(plane.size(rule, Comparison::Equal, size), size));
        }
    }
}

pub fn write(change: &mut Transaction, share: Ipv4Net) {
    write_sets(change);
    write_destinations(change);
    write_sources(change, share);
    write_filters(change);
}

fn write_sets(change: &mut Transaction) {
    use Part::{Address, LinkName, Number, Port, Protocol};
    let sets: [(_, &[Part], _); 11] = [
        (SIZES, &[Address, Protocol, Port], Contents::Values(&[Number])),
        (BACKENDS, &[Address, Protocol, Port, Number], Contents::Values(&[Address, Port])),
        (SPECIAL, &[Address, Protocol, Port], Contents::Verdicts),
        (MASQUERADED, &[Address, Protocol, Port], Contents::Keys),
        (AFFINITY, &[Address, Number], Contents::Expiring),
        (PODS, &[LinkName, Address], Contents::Keys),
        (HAIRPINS, &[Address, Address], Contents::Keys),
        (INGRESS, &[Address], Contents::Verdicts),
        (EGRESS, &[Address], Contents::Verdicts),
        (PEERS, &[Number, Address], Contents::Keys),
        (PEER_PORTS, &[Number, Address, Port], Contents::Keys),
    ];
    for (name, key, contents) in sets {
        change.add_set(name, key, contents);
    }
}

fn write_destinations(change: &mut Transaction) {
    change.add_chain("refuse", None);
    change.rule("refuse", |rule| rule.is(Field::Protocol, &[protocol_number(Protocol::Tcp)]).reset());
    change.rule("refuse", |rule| rule.port_unreachable());
    for plane in &PLANES {
        change.add_chain(plane.pick_chain, None);
        change.add_chain(plane.chain, None);
        change.rule(plane.chain, |rule| rule.then_by(&[plane.address, Field::Protocol, Port], SPECIAL));
        change.rule(plane.chain, |rule| plane.size(rule, Comparison::Different, 1).then(Jump(plane.pick_chain)));
        // The only backend. It also takes a packet that met a commit between two lookups.
        change.rule(plane.chain, |rule| plane.pick(rule, 1));
        change.rule(plane.chain, |rule| plane.size(rule, Comparison::Equal, 0).then(Goto("refuse")));
    }
    let loopback = Ipv4Net::new_assert(Ipv4Addr::LOCALHOST, 8);
    let local = u32::from(libc::RTN_LOCAL).to_ne_bytes();
    for (chain, number) in [("prerouting", libc::NF_INET_PRE_ROUTING), ("output", libc::NF_INET_LOCAL_OUT)] {
        change.add_chain(chain, Some(Hook { kind: "nat", number, priority: libc::NF_IP_PRI_NAT_DST }));
        change.rule(chain, |rule| rule.then(Jump(PLANES[0].chain)));
        change.rule(chain, |rule| rule.within(Destination, SERVICE_RANGE).then(Goto("refuse")));
        change.rule(chain, |rule| {
            rule.outside(Destination, loopback).is(DestinationType, &local).then(Jump(PLANES[1].chain))
        });
    }
}

fn write_sources(change: &mut Transaction, share: Ipv4Net) {
    change.add_chain("disguise", None);
    change.rule("disguise", |rule| rule.within(Destination, share).disguise(Some(GATEWAY)));
    change.rule("disguise", |rule| rule.disguise(None));

    let chain = "translated";
    change.add_chain(chain, None);
    change.rule(chain, |rule| rule.member(&[Source, Destination], HAIRPINS).then(Goto("disguise")));
    change.rule(chain, |rule| {
        rule.within(OriginalDestination, SERVICE_RANGE).outside(Source, POD_RANGE).then(Goto("disguise"))
    });
    change.rule(chain, |rule| rule.within(OriginalDestination, SERVICE_RANGE).then(Return));
    for address in [OriginalDestination, AnyAddress] {
        change.rule(chain, |rule| {
            rule.member(&[address, Field::Protocol, OriginalPort], MASQUERADED).then(Goto("disguise"))
        });
    }

    let chain = "postrouting";
    change.add_chain(
        chain,
        Some(Hook { kind: "nat", number: libc::NF_INET_POST_ROUTING, priority: libc::NF_IP_PRI_NAT_SRC }),
    );
    change.rule(chain, |rule| rule.has_any(ConnectionStatus, TRANSLATED).then(Jump("translated")));
    // Another node would take a reply to the gateway for its own.
    change.rule(chain, |rule| {
        let rule = rule.is(Source, &GATEWAY.octets()).within(Destination, POD_RANGE).outside(Destination, share);
        rule.outside(Destination, GATEWAY.into()).disguise(None);
    });
    change.rule(chain, |rule| {
        rule.within(Source, POD_RANGE)
            .outside(Destination, POD_RANGE)
            .outside(Destination, SERVICE_RANGE)
            .load(&[DestinationType])
            .compare(Comparison::Different, &u32::from(libc::RTN_LOCAL).to_ne_bytes())
            .disguise(None);
    });
}

/// The node's own connections pass through neither chain, so no policy stops a probe.
fn write_filters(change: &mut Transaction) {
    let chain = "from-pod";
    change.add_chain(chain, None);
    change.rule(chain, |rule| rule.not_member(&[InputLink, Source], PODS).then(Drop));
    // A reply that conntrack cannot place would reach the client untranslated, and draw a reset.
    change.rule(chain, |rule| rule.has_any(ConnectionState, INVALID).then(Drop));
    change.rule(chain, |rule| rule.member(&[Source, Destination], HAIRPINS).then(Accept));
    // What goes to the proxy is judged when that connects to the endpoint.
    change.rule(chain, |rule| {
        let rule = rule.has_any(ConnectionStatus, TRANSLATED).is(Destination, &GATEWAY.octets());
        rule.is(Field::Protocol, &[protocol_number(Protocol::Tcp)])
            .is(Port, &PROXY_LISTEN_PORT.to_be_bytes())
            .then(Accept);
    });
    // Wrapped by the pod itself, a packet could claim any source.
    change.rule(chain, |rule| {
        let udp = rule.is(Field::Protocol, &[protocol_number(Protocol::Udp)]);
        udp.is(Port, &OVERLAY_PORT.to_be_bytes()).then(Drop);
    });
    change.rule(chain, |rule| rule.then_by(&[Source], EGRESS));

    for (chain, number) in [("input", libc::NF_INET_LOCAL_IN), ("forward", libc::NF_INET_FORWARD)] {
        change.add_chain(chain, Some(Hook { kind: "filter", number, priority: libc::NF_IP_PRI_FILTER }));
        change.rule(chain, |rule| rule.has_any(ConnectionState, ESTABLISHED_OR_RELATED).then(Accept));
        change.rule(chain, |rule| rule.is(InputLink, LINK_PREFIX.as_bytes()).then(Jump("from-pod")));
    }
    change.rule("forward", |rule| rule.within(Destination, SERVICE_RANGE).then(Drop));
    change.rule("forward", |rule| rule.then_by(&[Destination], INGRESS));
}
