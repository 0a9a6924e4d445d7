//! The rules of nftables, as the expressions that the kernel evaluates. Attribute numbers are those of
//! `linux/netfilter/nf_tables.h`.

use std::net::Ipv4Addr;
use std::time::Duration;

use ipnet::Ipv4Net;

use super::netlink::Requests;

/// The first of the 32-bit registers.
const REGISTER: u32 = 8;
const VERDICT_REGISTER: u32 = 0;

/// Something about a packet that a rule can look at. Several in a row make the key of a set.
#[derive(Clone, Copy)]
pub enum Field {
    Source,
    Destination,
    Protocol,
    Port,
    /// The destination before it was translated.
    OriginalDestination,
    OriginalPort,
    InputLink,
    ConnectionState,
    ConnectionStatus,
    ConnectionMark,
    /// Whether the packet goes the way of its connection's first one, or back.
    Direction,
    Mark,
    SourceType,
    /// The kind of route that leads to the destination.
    DestinationType,
    /// The address `0.0.0.0`.
    AnyAddress,
    Constant(u32),
    /// From zero up to, but without, this number.
    Random(u32),
}

#[derive(Clone, Copy)]
pub enum Comparison {
    Equal = 0,
    Different = 1,
    AtMost = 3,
    AtLeast = 5,
}

#[derive(Clone, Copy)]
pub enum Verdict<'a> {
    Drop,
    Accept,
    Jump(&'a str),
    Goto(&'a str),
    Return,
}

impl Verdict<'_> {
    pub fn write(self, data: &mut Requests) -> &mut Requests {
        let (code, chain) = match self {
            Self::Drop => (libc::NF_DROP, None),
            Self::Accept => (libc::NF_ACCEPT, None),
            Self::Jump(chain) => (libc::NFT_JUMP, Some(chain)),
            Self::Goto(chain) => (libc::NFT_GOTO, Some(chain)),
            Self::Return => (libc::NFT_RETURN, None),
        };
        data.nested(2, |verdict| {
            chain.map(|chain| verdict.text(2, chain));
            verdict.big(1, code.cast_unsigned())
        })
    }
}

/// A rule being written. It ends at the first test that fails.
pub struct Rule<'a>(pub(super) &'a mut Requests);

impl Rule<'_> {
    fn expression(self, name: &str, fill: impl FnOnce(&mut Requests) -> &mut Requests) -> Self {
        self.0.nested(1, |expression| expression.text(1, name).nested(2, fill));
        self
    }

    fn mask(self, register: u32, mask: [u8; 4]) -> Self {
        self.expression("bitwise", |bitwise| {
            bitwise.big(1, register).big(2, register).big(3, 4);
            bitwise.nested(4, |and| and.bytes(1, &mask)).nested(5, |xor| xor.bytes(1, &[0; 4]))
        })
    }

    fn load_into(self, register: u32, field: Field) -> Self {
        let payload = |rule: Self, header: i32, offset, length| {
            rule.expression("payload", |load| load.big(1, register).big(2, header as u32).big(3, offset).big(4, length))
        };
        let keyed = |rule: Self, name, key: i32| rule.expression(name, |load| load.big(1, register).big(2, key as u32));
        let original = |rule: Self, key: i32| {
            rule.expression("ct", |load| load.big(1, register).big(2, key as u32).bytes(3, &[0]))
        };
        let random = |rule: Self, modulus, offset| {
            rule.expression("numgen", |load| load.big(1, register).big(2, modulus).big(3, 1).big(4, offset))
        };
        match field {
            Field::Source => payload(self, libc::NFT_PAYLOAD_NETWORK_HEADER, 12, 4),
            Field::Destination => payload(self, libc::NFT_PAYLOAD_NETWORK_HEADER, 16, 4),
            Field::Port => payload(self, libc::NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2),
            Field::Protocol => keyed(self, "meta", libc::NFT_META_L4PROTO),
            Field::InputLink => keyed(self, "meta", libc::NFT_META_IIFNAME),
            Field::ConnectionState => keyed(self, "ct", libc::NFT_CT_STATE),
            Field::ConnectionStatus => keyed(self, "ct", libc::NFT_CT_STATUS),
            Field::ConnectionMark => keyed(self, "ct", libc::NFT_CT_MARK),
            Field::Direction => keyed(self, "ct", libc::NFT_CT_DIRECTION),
            Field::Mark => keyed(self, "meta", libc::NFT_META_MARK),
            Field::SourceType => self.expression("fib", |fib| fib.big(1, register).big(2, 3).big(3, 1)),
            Field::OriginalDestination => original(self, libc::NFT_CT_DST_IP),
            Field::OriginalPort => original(self, libc::NFT_CT_PROTO_DST),
            Field::DestinationType => self.expression("fib", |fib| fib.big(1, register).big(2, 3).big(3, 2)),
            // The `nft` program has no constants inside keys. It can list these two, which come to the same.
            Field::AnyAddress => self.load_into(register, Field::Destination).mask(register, [0; 4]),
            Field::Constant(value) => random(self, 1, value),
            Field::Random(modulus) => random(self, modulus, 0),
        }
    }

    pub fn load(mut self, fields: &[Field]) -> Self {
        let mut register = REGISTER;
        for field in fields {
            self = self.load_into(register, *field);
            register += if matches!(field, Field::InputLink) { 4 } else { 1 };
        }
        self
    }

    /// Tests what was loaded or looked up last.
    pub fn compare(self, comparison: Comparison, value: &[u8]) -> Self {
        self.expression("cmp", |cmp| {
            cmp.big(1, REGISTER).big(2, comparison as u32).nested(3, |data| data.bytes(1, value))
        })
    }

    /// Tests that the field starts with `value`.
    pub fn is(self, field: Field, value: &[u8]) -> Self {
        self.load(&[field]).compare(Comparison::Equal, value)
    }

    pub fn has_any(self, field: Field, bits: u32) -> Self {
        self.load(&[field]).mask(REGISTER, bits.to_ne_bytes()).compare(Comparison::Different, &[0; 4])
    }

    fn against(self, field: Field, comparison: Comparison, range: Ipv4Net) -> Self {
        self.load(&[field]).mask(REGISTER, range.netmask().octets()).compare(comparison, &range.network().octets())
    }

    pub fn within(self, field: Field, range: Ipv4Net) -> Self {
        self.against(field, Comparison::Equal, range)
    }

    pub fn outside(self, field: Field, range: Ipv4Net) -> Self {
        self.against(field, Comparison::Different, range)
    }

    fn lookup(self, key: &[Field], set: &str, option: u16, value: u32) -> Self {
        self.load(key).expression("lookup", |lookup| lookup.text(1, set).big(2, REGISTER).big(option, value))
    }

    pub fn member(self, key: &[Field], set: &str) -> Self {
        self.lookup(key, set, 5, 0)
    }

    pub fn not_member(self, key: &[Field], set: &str) -> Self {
        self.lookup(key, set, 5, 1)
    }

    /// Fails if the map lacks the key.
    pub fn map(self, key: &[Field], map: &str) -> Self {
        self.lookup(key, map, 3, REGISTER)
    }

    /// Adds the key to a set, or renews it. Fails if the set is full.
    pub fn remember(self, key: &[Field], set: &str, time: Duration) -> Self {
        let milliseconds = (time.as_millis() as u64).to_be_bytes();
        self.load(key).expression("dynset", |add| add.text(1, set).big(3, 1).big(4, REGISTER).bytes(6, &milliseconds))
    }

    fn immediate(self, register: u32, fill: impl FnOnce(&mut Requests) -> &mut Requests) -> Self {
        self.expression("immediate", |immediate| immediate.big(1, register).nested(2, fill))
    }

    pub fn mark(self, mark: u32) {
        let rule = self.immediate(REGISTER, |data| data.bytes(1, &mark.to_ne_bytes()));
        rule.expression("meta", |set| set.big(2, libc::NFT_META_MARK as u32).big(3, REGISTER));
    }

    pub fn mark_connection(self, mark: u32) {
        let rule = self.immediate(REGISTER, |data| data.bytes(1, &mark.to_ne_bytes()));
        rule.expression("ct", |set| set.big(2, libc::NFT_CT_MARK as u32).big(4, REGISTER));
    }

    pub fn then(self, verdict: Verdict) {
        self.immediate(VERDICT_REGISTER, |data| verdict.write(data));
    }

    pub fn then_by(self, key: &[Field], verdicts: &str) {
        self.lookup(key, verdicts, 3, VERDICT_REGISTER);
    }

    /// Translates the destination to the address and port that were looked up last.
    pub fn redirect(self) {
        self.expression("nat", |nat| {
            nat.big(1, 1).big(2, libc::NFPROTO_IPV4 as u32).big(3, REGISTER).big(5, REGISTER + 1)
        });
    }

    pub fn redirect_to(self, address: Ipv4Addr, port: u16) {
        let rule = self.immediate(REGISTER, |data| data.bytes(1, &address.octets()));
        rule.immediate(REGISTER + 1, |data| data.bytes(1, &port.to_be_bytes())).redirect();
    }

    /// Translates the source to `address`, or to that of the outgoing link.
    pub fn disguise(self, address: Option<Ipv4Addr>) {
        // Two connections that open at once would otherwise race for the same port, and one would lose a packet.
        const RANDOM_PORT: u32 = 1 << 4;
        match address {
            Some(address) => {
                self.immediate(REGISTER, |data| data.bytes(1, &address.octets())).expression("nat", |nat| {
                    nat.big(1, 0).big(2, libc::NFPROTO_IPV4 as u32).big(3, REGISTER).big(7, RANDOM_PORT)
                })
            }
            None => self.expression("masq", |masquerade| masquerade.big(1, RANDOM_PORT)),
        };
    }

    pub fn reset(self) {
        self.expression("reject", |reject| reject.big(1, libc::NFT_REJECT_TCP_RST as u32));
    }

    pub fn port_unreachable(self) {
        self.expression("reject", |reject| reject.big(1, libc::NFT_REJECT_ICMP_UNREACH as u32).bytes(2, &[3]));
    }
}
