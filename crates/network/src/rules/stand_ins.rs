//! The rules for connections that the node opens from a client's address: the proxy's, and without root the keeper's.

use muster_proxy::{MARK_DISGUISED, MARK_SHOWN};
use muster_rootless::MARK_RELAYED;
use muster_services::Protocol;

use super::layout::{EGRESS, ESTABLISHED_OR_RELATED, INGRESS};
use crate::kernel::expression::Field::{self, *};
use crate::kernel::expression::Rule;
use crate::kernel::expression::Verdict::{Accept, Goto};
use crate::kernel::nftables::{Hook, Transaction};
use crate::kernel::protocol_number;
use crate::kernel::routing::MARK_DELIVER_HERE;

const REPLY: u8 = 1;

/// A tunnel's outer packet inherits the mark, and is no connection of the proxy's.
fn marked(rule: Rule, mark: u32) -> Rule {
    rule.is(Mark, &mark.to_ne_bytes()).is(Field::Protocol, &[protocol_number(Protocol::Tcp)])
}

pub fn write(change: &mut Transaction) {
    // Replies are addressed to the client. They come from a pod's link, or from a process of the node.
    let hooks = [("proxy-in", "filter", libc::NF_INET_PRE_ROUTING), ("proxy-out", "route", libc::NF_INET_LOCAL_OUT)];
    for (chain, kind, number) in hooks {
        change.add_chain(chain, Some(Hook { kind, number, priority: libc::NF_IP_PRI_FILTER }));
        change.rule(chain, |rule| {
            rule.is(ConnectionMark, &MARK_SHOWN.to_ne_bytes()).is(Direction, &[REPLY]).mark(MARK_DELIVER_HERE);
        });
    }

    let chain = "proxied";
    change.add_chain(chain, None);
    change.rule(chain, |rule| rule.mark_connection(MARK_SHOWN));
    change.rule(chain, |rule| rule.is(SourceType, &u32::from(libc::RTN_LOCAL).to_ne_bytes()).then(Accept));
    change.rule(chain, |rule| rule.then_by(&[Source], EGRESS));
    change.rule(chain, |rule| rule.then_by(&[Destination], INGRESS));

    change.rule("proxy-out", |rule| rule.has_any(ConnectionState, ESTABLISHED_OR_RELATED).then(Accept));
    for mark in [MARK_SHOWN, MARK_DISGUISED] {
        change.rule("proxy-out", |rule| marked(rule, mark).then(Goto(chain)));
    }
    change.rule("postrouting", |rule| marked(rule, MARK_DISGUISED).then(Goto("disguise")));
}

/// For the keeper's, in addition. They are translated and disguised like any that come from outside.
pub fn write_relayed(change: &mut Transaction) {
    let mark = MARK_RELAYED.to_ne_bytes();
    // Before the translation, so that a refusal finds its way back too.
    let hook = Hook { kind: "filter", number: libc::NF_INET_LOCAL_OUT, priority: libc::NF_IP_PRI_MANGLE };
    change.add_chain("relayed", Some(hook));
    change.rule("relayed", |rule| rule.is(Mark, &mark).mark_connection(MARK_SHOWN));
    change.rule("proxy-out", |rule| rule.is(Mark, &mark).then(Goto("proxied")));
}
