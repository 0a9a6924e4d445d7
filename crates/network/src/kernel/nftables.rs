//! Transactions on muster's own nftables table. Attribute numbers are those of `linux/netfilter/nf_tables.h`.

use std::io;
use std::time::Duration;

use rustix::net::netlink::NETFILTER;

use super::expression::{Rule, Verdict};
use super::netlink::{APPEND, Attributes, CREATE, DUMP, Requests, Socket, tolerate};
use super::news::News;

pub const TABLE: &str = "muster";
const HEADER: [u8; 4] = [libc::NFPROTO_IPV4 as u8, 0, 0, 0];
const SUBSYSTEM: u8 = libc::NFNL_SUBSYS_NFTABLES as u8;
/// The most that `nft` accepts in a comment.
pub const LONGEST_COMMENT: usize = 127;

pub fn message_type(operation: i32) -> u16 {
    u16::from_be_bytes([SUBSYSTEM, operation as u8])
}

/// A part of a set's key or value. The numbers only tell the `nft` program how to print it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Address = 7,
    Protocol = 12,
    Port = 13,
    Number = 19,
    LinkName = 41,
}

/// The type and the length of parts in a row, each padded to whole registers.
fn layout(parts: &[Part]) -> (u32, u32) {
    let size = |part: &Part| if *part == Part::LinkName { 16 } else { 4 };
    (parts.iter().fold(0, |code, part| code << 6 | *part as u32), parts.iter().map(size).sum())
}

#[derive(Clone, Copy)]
pub enum Contents {
    Keys,
    /// Keys that rules add, and that expire.
    Expiring,
    Values(&'static [Part]),
    Verdicts,
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    None,
    Bytes(&'a [u8]),
    Jump(&'a str),
    Expires(Duration),
}

/// Where a chain sees packets.
pub struct Hook {
    pub kind: &'static str,
    pub number: i32,
    pub priority: i32,
}

/// Changes that packets see all at once, or not at all.
pub struct Transaction {
    requests: Requests,
    is_empty: bool,
}

impl Transaction {
    pub fn new() -> Self {
        let mut requests = Requests::default();
        requests.add(libc::NFNL_MSG_BATCH_BEGIN as u16, 0, &[0, 0, 0, SUBSYSTEM], |_| {});
        Self { requests, is_empty: true }
    }

    fn add(&mut self, operation: i32, flags: u16, fill: impl FnOnce(&mut Requests) -> &mut Requests) {
        self.is_empty = false;
        self.requests.add(message_type(operation), flags, &HEADER, |request| _ = fill(request.text(1, TABLE)));
    }

    pub fn add_table(&mut self, comment: &[u8]) {
        let note = [&[0, comment.len() as u8 + 1], comment, &[0]].concat();
        self.add(libc::NFT_MSG_NEWTABLE, CREATE, |table| table.bytes(6, &note));
    }

    pub fn delete_table(&mut self) {
        self.add(libc::NFT_MSG_DELTABLE, 0, |table| table);
    }

    pub fn add_chain(&mut self, name: &str, hook: Option<Hook>) {
        self.add(libc::NFT_MSG_NEWCHAIN, CREATE, |chain| {
            if let Some(Hook { kind, number, priority }) = hook {
                chain.text(7, kind).nested(4, |hook| hook.big(1, number as u32).big(2, priority.cast_unsigned()));
            }
            chain.text(3, name)
        });
    }

    pub fn empty_chain(&mut self, name: &str) {
        self.add(libc::NFT_MSG_DELRULE, 0, |rules| rules.text(2, name));
    }

    pub fn delete_chain(&mut self, name: &str) {
        self.empty_chain(name);
        self.add(libc::NFT_MSG_DELCHAIN, 0, |chain| chain.text(3, name));
    }

    pub fn rule(&mut self, chain: &str, write: impl FnOnce(Rule)) {
        self.add(libc::NFT_MSG_NEWRULE, CREATE | APPEND, |rule| {
            rule.text(2, chain).nested(4, |expressions| {
                write(Rule(expressions));
                expressions
            })
        });
    }

    pub fn add_set(&mut self, name: &str, key: &[Part], contents: Contents) {
        let id = self.requests.len() as u32;
        self.add(libc::NFT_MSG_NEWSET, CREATE, |set| {
            let (key_type, key_length) = layout(key);
            set.text(2, name).big(10, id).big(4, key_type).big(5, key_length);
            match contents {
                Contents::Keys => set,
                Contents::Expiring => set.big(3, (libc::NFT_SET_TIMEOUT | libc::NFT_SET_EVAL) as u32),
                Contents::Values(parts) => {
                    set.big(3, libc::NFT_SET_MAP as u32).big(6, layout(parts).0).big(7, layout(parts).1)
                }
                Contents::Verdicts => set.big(3, libc::NFT_SET_MAP as u32).big(6, libc::NFT_DATA_VERDICT),
            }
        });
    }

    fn element(&mut self, operation: i32, flags: u16, set: &str, key: &[u8], value: Value) {
        self.add(operation, flags, |request| {
            request.text(2, set).nested(3, |elements| {
                elements.nested(1, |element| {
                    element.nested(1, |data| data.bytes(1, key));
                    match value {
                        Value::None => element,
                        Value::Bytes(bytes) => element.nested(2, |data| data.bytes(1, bytes)),
                        Value::Jump(chain) => element.nested(2, |data| Verdict::Jump(chain).write(data)),
                        Value::Expires(time) => element.bytes(4, &(time.as_millis() as u64).to_be_bytes()),
                    }
                })
            })
        });
    }

    pub fn insert(&mut self, set: &str, key: &[u8], value: Value) {
        self.element(libc::NFT_MSG_NEWSETELEM, CREATE, set, key, value);
    }

    pub fn remove(&mut self, set: &str, key: &[u8]) {
        self.element(libc::NFT_MSG_DELSETELEM, 0, set, key, Value::None);
    }

    /// Brings a key that `was` in a set, or was not, to what it `is` now.
    pub fn toggle(&mut self, set: &str, key: &[u8], was: bool, is: bool) {
        match (was, is) {
            (false, true) => self.insert(set, key, Value::None),
            (true, false) => self.remove(set, key),
            _ => {}
        }
    }

    /// The same for a key's value in a map.
    pub fn replace(&mut self, map: &str, key: &[u8], old: Option<&[u8]>, new: Option<&[u8]>) {
        if old != new {
            old.inspect(|_| self.remove(map, key));
            new.inspect(|value| self.insert(map, key, Value::Bytes(value)));
        }
    }

    /// The same for a chain that `verdicts` leads to. If it exists afterwards, it is empty.
    pub fn reset_chain(&mut self, verdicts: &str, key: &[u8], chain: &str, was: bool, is: bool) {
        match (was, is) {
            (false, false) => {}
            (true, true) => self.empty_chain(chain),
            (false, true) => {
                self.add_chain(chain, None);
                self.insert(verdicts, key, Value::Jump(chain));
            }
            (true, false) => {
                self.remove(verdicts, key);
                self.delete_chain(chain);
            }
        }
    }

    pub fn commit(mut self, socket: &mut Socket) -> io::Result<()> {
        if self.is_empty {
            return Ok(());
        }
        socket.execute(self.requests.add(libc::NFNL_MSG_BATCH_END as u16, 0, &[0, 0, 0, SUBSYSTEM], |_| {}))
    }
}

impl Socket {
    /// Finds nothing where the table is missing.
    fn query(
        &mut self,
        operation: i32,
        flags: u16,
        set: Option<&str>,
        mut take: impl FnMut(Attributes),
    ) -> io::Result<()> {
        let mut request = Requests::default();
        request.add(message_type(operation), flags, &HEADER, |request| {
            request.text(1, TABLE);
            set.map(|set| request.text(2, set));
        });
        tolerate(self.exchange(&request, |message| take(Attributes::after(HEADER.len(), message))), &[libc::ENOENT])
    }

    /// `None` without the table.
    pub fn table_comment(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut comment = None;
        self.query(libc::NFT_MSG_GETTABLE, 0, None, |table| {
            comment = Some(if let Some([_, _, text @ .., 0]) = table.get(6) { text.to_vec() } else { Vec::new() });
        })?;
        Ok(comment)
    }

    /// Each key of an expiring set, with the time it has left.
    pub fn expiring_keys(&mut self, set: &str) -> io::Result<Vec<(Vec<u8>, Duration)>> {
        let mut keys = Vec::new();
        self.query(libc::NFT_MSG_GETSETELEM, DUMP, Some(set), |reply| {
            keys.extend(reply.nested(3).iter().filter_map(|(_, element)| {
                let left = u64::from_be_bytes(Attributes(element).array(5)?).max(1);
                Some((Attributes(element).nested(1).get(1)?.to_vec(), Duration::from_millis(left)))
            }));
        })?;
        Ok(keys)
    }
}

/// Hears of tables being deleted, as by a firewall that flushes the whole rule set when it reloads.
pub struct Deletions(News);

impl Deletions {
    pub fn subscribe() -> io::Result<Self> {
        changes().map(Self)
    }

    /// Resolves when a table was deleted, or news was lost.
    pub async fn next(&self) {
        self.0.next(|kind, _| kind == message_type(libc::NFT_MSG_DELTABLE)).await;
    }
}

/// Of every table.
pub fn changes() -> io::Result<News> {
    News::subscribe(Some(NETFILTER), 1 << (libc::NFNLGRP_NFTABLES - 1))
}
