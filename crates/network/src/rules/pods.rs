//! What the rule set knows of each local pod: its link, its address and its NetworkPolicies.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use muster_services::{Allow, Member, PodRules, Ports};

use super::layout::{EGRESS, HAIRPINS, INGRESS, PEER_PORTS, PEERS, PODS};
use super::port_register;
use crate::kernel::expression::Comparison::{AtLeast, AtMost};
use crate::kernel::expression::Field::{self, Constant, Destination, Port, Source};
use crate::kernel::expression::{Rule, Verdict};
use crate::kernel::nftables::Transaction;
use crate::kernel::protocol_number;
use crate::links::link_name;

/// The kernel takes 128 expressions in a rule, and an exception needs three.
const EXCEPTIONS_IN_ONE_RULE: usize = 36;

/// What the kernel has.
#[derive(Default)]
pub struct Pods {
    installed: BTreeMap<Ipv4Addr, PodRules>,
    members: BTreeSet<Member>,
}

fn matching<'a>(mut rule: Rule<'a>, allow: &Allow, peer: Field) -> Rule<'a> {
    if let Some(Ports::Range { protocol, .. } | Ports::OfMember(protocol)) = allow.ports {
        rule = rule.is(Field::Protocol, &[protocol_number(protocol)]);
    }
    if let Some(Ports::Range { first, last, .. }) = allow.ports {
        rule = rule.load(&[Port]).compare(AtLeast, &first.to_be_bytes()).compare(AtMost, &last.to_be_bytes());
    }
    match (allow.group, allow.ports) {
        (Some(group), Some(Ports::OfMember(_))) => rule.member(&[Constant(group), peer, Port], PEER_PORTS),
        (Some(group), _) => rule.member(&[Constant(group), peer], PEERS),
        (None, _) => rule,
    }
}

fn write_allow(change: &mut Transaction, chain: &str, allow: &Allow, peer: Field) {
    let Some(block) = &allow.block else {
        return change.rule(chain, |rule| matching(rule, allow, peer).then(Verdict::Return));
    };
    for block in block.split(EXCEPTIONS_IN_ONE_RULE) {
        change.rule(chain, |rule| {
            let rule = matching(rule, allow, peer).within(peer, block.range);
            block.except.iter().fold(rule, |rule, range| rule.outside(peer, *range)).then(Verdict::Return);
        });
    }
}

impl Pods {
    pub fn set(&mut self, change: &mut Transaction, address: Ipv4Addr, new: Option<PodRules>) {
        let old = self.installed.remove(&address);
        let mut link = link_name(address).into_bytes();
        link.resize(libc::IFNAMSIZ, 0);
        let key = address.octets();
        change.toggle(PODS, &[&link[..], &key].concat(), old.is_some(), new.is_some());
        change.toggle(HAIRPINS, &[key, key].concat(), old.is_some(), new.is_some());

        let sides = [old.as_ref(), new.as_ref()];
        let ingress = (INGRESS, Source, sides.map(|rules| rules?.ingress.as_ref()));
        let egress = (EGRESS, Destination, sides.map(|rules| rules?.egress.as_ref()));
        for (verdicts, peer, [before, after]) in [ingress, egress] {
            if before == after {
                continue;
            }
            let chain = format!("{verdicts}-{address}");
            change.reset_chain(verdicts, &key, &chain, before.is_some(), after.is_some());
            if let Some(allowed) = after {
                allowed.iter().for_each(|allow| write_allow(change, &chain, allow, peer));
                change.rule(&chain, |rule| rule.then(Verdict::Drop));
            }
        }
        self.installed.extend(new.map(|rules| (address, rules)));
    }

    pub fn set_member(&mut self, change: &mut Transaction, member: Member, is: bool) {
        let was = if is { !self.members.insert(member) } else { self.members.remove(&member) };
        let mut key = [member.group.to_ne_bytes(), member.address.octets()].concat();
        key.extend(member.port.into_iter().flat_map(port_register));
        change.toggle(if member.port.is_some() { PEER_PORTS } else { PEERS }, &key, was, is);
    }
}
