//! Links, addresses, routes and neighbours.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd};

use ipnet::Ipv4Net;
use libc::{
    IFA_ADDRESS, IFA_LOCAL, IFLA_ADDRESS, IFLA_EXT_MASK, IFLA_GROUP, IFLA_IFALIAS, IFLA_IFNAME, IFLA_INFO_DATA,
    IFLA_INFO_KIND, IFLA_LINKINFO, IFLA_MTU, IFLA_NET_NS_FD, IFLA_NUM_RX_QUEUES, IFLA_NUM_TX_QUEUES, RTA_DST,
    RTA_GATEWAY, RTA_OIF, RTA_PREFSRC, RTA_PRIORITY,
};

use super::netlink::{Attributes, CREATE, DUMP, EXCLUSIVE, REPLACE, Requests, Socket, array};

pub const LOOPBACK: u32 = 1;
/// Marks muster's routes, as `ip route` shows: `proto 109`. No routing daemon has this number.
const OWN_ROUTES: u8 = 109;
/// Packets with this firewall mark are for the node, whatever their address. It also numbers the table that says so.
pub const MARK_DELIVER_HERE: u32 = 0x6d00_0003;
const IPV4: u8 = libc::AF_INET as u8;
const VETH_PEER: u16 = 1;
const VXLAN_ID: u16 = 1;
const VXLAN_LOCAL: u16 = 4;
const VXLAN_LEARNING: u16 = 7;
const VXLAN_PORT: u16 = 15;
const WITHOUT_STATISTICS: u32 = 1 << 3;
const NEXT_HOP_ON_LINK: u8 = 4;

pub type Mac = [u8; 6];

#[derive(Clone, Debug)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub alias: String,
    pub mtu: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Route {
    pub destination: Ipv4Net,
    /// Without a link, the destination is unreachable.
    pub link: Option<u32>,
    pub gateway: Option<Ipv4Addr>,
    pub source: Option<Ipv4Addr>,
    pub metric: u32,
}

/// One end of a veth pair or a tunnel.
pub struct End<'a> {
    pub name: &'a str,
    pub mac: Mac,
}

/// `struct ifinfomsg`. It sets the given flags and leaves the others.
fn link_header(index: u32, flags: u32) -> Vec<u8> {
    [0, index, flags, flags].map(u32::to_ne_bytes).concat()
}

fn read_link(message: &[u8]) -> Option<Link> {
    let attributes = Attributes::after(16, message);
    Some(Link {
        index: u32::from_ne_bytes(array(message, 4)?),
        name: attributes.text(IFLA_IFNAME)?.into(),
        alias: attributes.text(IFLA_IFALIAS).unwrap_or_default().into(),
        mtu: attributes.native(IFLA_MTU)?,
    })
}

pub fn is_own_route(kind: u16, message: &[u8]) -> bool {
    [libc::RTM_NEWROUTE, libc::RTM_DELROUTE].contains(&kind) && message.get(5) == Some(&OWN_ROUTES)
}

impl Socket {
    pub fn links(&mut self) -> io::Result<Vec<Link>> {
        let brief = |request: &mut Requests| _ = request.native(IFLA_EXT_MASK, WITHOUT_STATISTICS);
        self.collect(Requests::default().add(libc::RTM_GETLINK, DUMP, &link_header(0, 0), brief), read_link)
    }

    /// Asking also makes the kernel catch up with the link's carrier, which it otherwise does a moment later.
    pub fn link(&mut self, name: &str) -> io::Result<Link> {
        let named =
            |request: &mut Requests| _ = request.text(IFLA_IFNAME, name).native(IFLA_EXT_MASK, WITHOUT_STATISTICS);
        let found =
            self.collect(Requests::default().add(libc::RTM_GETLINK, 0, &link_header(0, 0), named), read_link)?;
        found.into_iter().next().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    /// The IPv4 addresses that other machines may use, each with its link.
    pub fn global_addresses(&mut self) -> io::Result<Vec<(u32, Ipv4Addr)>> {
        self.collect(
            Requests::default().add(libc::RTM_GETADDR, DUMP, &[IPV4, 0, 0, 0, 0, 0, 0, 0], |_| {}),
            |message| {
                let address = Attributes::after(8, message).array(IFA_LOCAL)?.into();
                (message[3] == libc::RT_SCOPE_UNIVERSE).then_some((u32::from_ne_bytes(array(message, 4)?), address))
            },
        )
    }

    /// The IPv4 routes of the main table that are muster's own, or those that are not.
    pub fn routes(&mut self, own: bool) -> io::Result<Vec<Route>> {
        let header = [IPV4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        self.collect(Requests::default().add(libc::RTM_GETROUTE, DUMP, &header, |_| {}), |message| {
            let [_, prefix, _, _, table, maker] = array(message, 0)?;
            let attributes = Attributes::after(header.len(), message);
            let address = |kind| attributes.array::<4>(kind).map(Ipv4Addr::from);
            (table == libc::RT_TABLE_MAIN && (maker == OWN_ROUTES) == own).then_some(Route {
                destination: Ipv4Net::new(address(RTA_DST).unwrap_or(Ipv4Addr::UNSPECIFIED), prefix).ok()?,
                link: attributes.native(RTA_OIF),
                gateway: address(RTA_GATEWAY),
                source: address(RTA_PREFSRC),
                metric: attributes.native(RTA_PRIORITY).unwrap_or(0),
            })
        })
    }
}

impl Requests {
    pub fn add_veth(&mut self, near: End, far: End, far_namespace: BorrowedFd, mtu: u32) -> &mut Self {
        // One queue each: by default a veth allocates two for every processor.
        let describe = |request: &mut Self, end: End| {
            request.text(IFLA_IFNAME, end.name).bytes(IFLA_ADDRESS, &end.mac).native(IFLA_MTU, mtu);
            request.native(IFLA_NUM_TX_QUEUES, 1).native(IFLA_NUM_RX_QUEUES, 1);
        };
        self.add(libc::RTM_NEWLINK, CREATE | EXCLUSIVE, &link_header(0, 0), |request| {
            describe(request, near);
            request.nested(IFLA_LINKINFO, |info| {
                info.text(IFLA_INFO_KIND, "veth").nested(IFLA_INFO_DATA, |data| {
                    data.nested(VETH_PEER, |peer| {
                        describe(peer.raw(&link_header(0, 0)), far);
                        peer.native(IFLA_NET_NS_FD, far_namespace.as_raw_fd().cast_unsigned())
                    })
                })
            });
        })
    }

    pub fn add_vxlan(&mut self, end: End, id: u32, local: Ipv4Addr, port: u16, mtu: u32) -> &mut Self {
        self.add(libc::RTM_NEWLINK, CREATE | EXCLUSIVE, &link_header(0, 0), |request| {
            request.text(IFLA_IFNAME, end.name).bytes(IFLA_ADDRESS, &end.mac).native(IFLA_MTU, mtu);
            request.nested(IFLA_LINKINFO, |info| {
                info.text(IFLA_INFO_KIND, "vxlan").nested(IFLA_INFO_DATA, |data| {
                    data.native(VXLAN_ID, id).bytes(VXLAN_LOCAL, &local.octets());
                    data.bytes(VXLAN_LEARNING, &[0]).bytes(VXLAN_PORT, &port.to_be_bytes())
                })
            });
        })
    }

    pub fn raise_link(&mut self, index: u32) -> &mut Self {
        self.add(libc::RTM_SETLINK, 0, &link_header(index, libc::IFF_UP as u32), |_| {})
    }

    pub fn set_alias(&mut self, index: u32, alias: &str) -> &mut Self {
        self.add(libc::RTM_SETLINK, 0, &link_header(index, 0), |request| _ = request.text(IFLA_IFALIAS, alias))
    }

    /// Deleting links makes the kernel wait for tens of milliseconds, but only once for a whole group.
    pub fn delete_links(&mut self, indexes: impl IntoIterator<Item = u32>) -> &mut Self {
        let doomed = |request: &mut Self| _ = request.native(IFLA_GROUP, u32::from_be_bytes(*b"must"));
        for index in indexes {
            self.add(libc::RTM_SETLINK, 0, &link_header(index, 0), doomed);
        }
        self.add(libc::RTM_DELLINK, 0, &link_header(0, 0), doomed)
    }

    fn address(&mut self, kind: u16, flags: u16, link: u32, address: Ipv4Addr, scope: u8) -> &mut Self {
        self.add(kind, flags, &[[IPV4, 32, 0, scope], link.to_ne_bytes()].concat(), |request| {
            request.bytes(IFA_LOCAL, &address.octets()).bytes(IFA_ADDRESS, &address.octets());
        })
    }

    pub fn add_address(&mut self, link: u32, address: Ipv4Addr, scope: u8) -> &mut Self {
        self.address(libc::RTM_NEWADDR, CREATE | REPLACE, link, address, scope)
    }

    pub fn delete_address(&mut self, link: u32, address: Ipv4Addr) -> &mut Self {
        self.address(libc::RTM_DELADDR, 0, link, address, 0)
    }

    fn route(&mut self, kind: u16, flags: u16, route: Route) -> &mut Self {
        let (scope, route_type, next_hop) = match (route.link, route.gateway) {
            (None, _) => (libc::RT_SCOPE_UNIVERSE, libc::RTN_UNREACHABLE, 0),
            (_, None) => (libc::RT_SCOPE_LINK, libc::RTN_UNICAST, 0),
            _ => (libc::RT_SCOPE_UNIVERSE, libc::RTN_UNICAST, NEXT_HOP_ON_LINK),
        };
        let fixed = [IPV4, route.destination.prefix_len(), 0, 0, libc::RT_TABLE_MAIN, OWN_ROUTES, scope, route_type];
        self.add(kind, flags, &[&fixed[..], &u32::from(next_hop).to_ne_bytes()].concat(), |request| {
            request.bytes(RTA_DST, &route.destination.network().octets()).native(RTA_PRIORITY, route.metric);
            route.link.map(|link| request.native(RTA_OIF, link));
            route.gateway.map(|gateway| request.bytes(RTA_GATEWAY, &gateway.octets()));
            route.source.map(|source| request.bytes(RTA_PREFSRC, &source.octets()));
        })
    }

    pub fn add_route(&mut self, route: Route) -> &mut Self {
        self.route(libc::RTM_NEWROUTE, CREATE | REPLACE, route)
    }

    pub fn delete_route(&mut self, route: Route) -> &mut Self {
        self.route(libc::RTM_DELROUTE, 0, route)
    }

    /// Adds or deletes the rule and the route behind [`MARK_DELIVER_HERE`]. Numbers are those of `linux/fib_rules.h`.
    pub fn deliver_marked(&mut self, is_wanted: bool) -> &mut Self {
        let (route, rule, flags) = if is_wanted {
            (libc::RTM_NEWROUTE, libc::RTM_NEWRULE, CREATE | EXCLUSIVE)
        } else {
            (libc::RTM_DELROUTE, libc::RTM_DELRULE, 0)
        };
        self.add(
            route,
            flags,
            &[IPV4, 0, 0, 0, 0, OWN_ROUTES, libc::RT_SCOPE_HOST, libc::RTN_LOCAL, 0, 0, 0, 0],
            |route| {
                route.native(libc::RTA_TABLE, MARK_DELIVER_HERE).native(RTA_OIF, LOOPBACK);
            },
        );
        self.add(rule, flags, &[IPV4, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0], |rule| {
            rule.native(6, OWN_ROUTES.into()).native(10, MARK_DELIVER_HERE).native(15, MARK_DELIVER_HERE);
        })
    }

    /// A permanent entry: no packet waits for ARP, and none counts against the kernel's limit on learnt entries.
    pub fn add_neighbour(&mut self, link: u32, address: Ipv4Addr, mac: Mac) -> &mut Self {
        self.neighbour(IPV4, 0, link, address, mac)
    }

    /// Makes a VXLAN link send the frames for `mac` to `machine`.
    pub fn add_tunnel_end(&mut self, link: u32, mac: Mac, machine: Ipv4Addr) -> &mut Self {
        self.neighbour(libc::AF_BRIDGE as u8, libc::NTF_SELF, link, machine, mac)
    }

    fn neighbour(&mut self, family: u8, flags: u8, link: u32, address: Ipv4Addr, mac: Mac) -> &mut Self {
        let state = libc::NUD_PERMANENT.to_ne_bytes();
        let header = [&[family, 0, 0, 0][..], &link.to_ne_bytes(), &state, &[flags, 0]].concat();
        self.add(libc::RTM_NEWNEIGH, CREATE | REPLACE, &header, |request| {
            request.bytes(libc::NDA_DST, &address.octets()).bytes(libc::NDA_LLADDR, &mac);
        })
    }
}
