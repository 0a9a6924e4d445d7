//! The way to other nodes' pods: one VXLAN link, made when the first other node appears.
//!
//! A node's address on it is the lowest of its share, which no pod gets, and its MAC follows from that. So a Node
//! object says all that the others need, and nothing is flooded or learnt.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use muster_model::{Change, Object, Resource, State};
use muster_services::addresses::POD_RANGE;
use muster_services::pod_ranges;

use crate::host::Uplink;
use crate::kernel::netlink::{Requests, Socket, tolerate};
use crate::kernel::routing::{End, Route};
use crate::links::{mac_of, set_ipv6};

/// It must not start as the pods' links do.
pub const OVERLAY_LINK: &str = "muster-vxlan";
pub const OVERLAY_PORT: u16 = 8472;
const NETWORK_ID: u32 = 109;
/// The outer IP and UDP headers, VXLAN's own, and the inner Ethernet header: 20 + 8 + 8 + 14.
pub const OVERHEAD: u32 = 50;

pub struct Overlay {
    routing: Socket,
    uplink: Uplink,
    share: Ipv4Net,
    is_stale: bool,
}

fn peer(node: &Object) -> Option<(Ipv4Net, Ipv4Addr)> {
    pod_ranges::of(node).zip(pod_ranges::address_of(node)).filter(|(_, address)| !POD_RANGE.contains(address))
}

impl Overlay {
    pub fn new(uplink: Uplink, share: Ipv4Net) -> io::Result<Self> {
        Ok(Self { routing: Socket::open(None)?, uplink, share, is_stale: true })
    }

    pub fn notice(&mut self, change: &Change) {
        self.is_stale |= *change.resource() == Resource::Nodes
            && change.before.as_deref().and_then(peer) != change.after().and_then(|node| peer(node));
    }

    /// With `anew`, changes may have been missed.
    pub fn update(&mut self, state: &State, anew: bool) -> io::Result<()> {
        if !self.is_stale && !anew {
            return Ok(());
        }
        self.is_stale = true;
        let nodes = state.all(Resource::Nodes).filter_map(|node| peer(node));
        let wanted: BTreeMap<_, _> =
            nodes.filter(|(share, address)| *share != self.share && *address != self.uplink.address).collect();
        if let Some(link) = self.link(!wanted.is_empty())? {
            let mut requests = Requests::default();
            for route in self.routing.routes(true)? {
                if route.link == Some(link) && !wanted.contains_key(&route.destination) {
                    requests.delete_route(route);
                }
            }
            let source = Some(self.share.network());
            for (share, machine) in &wanted {
                let (hop, mac) = (share.network(), mac_of(share.network()));
                let route = Route { destination: *share, link: Some(link), gateway: Some(hop), source, metric: 0 };
                requests.add_tunnel_end(link, mac, *machine).add_neighbour(link, hop, mac).add_route(route);
            }
            self.routing.execute(&requests)?;
        }
        self.is_stale = false;
        Ok(())
    }

    /// The link's index. Its alias comes last and says what it was made for, so one that is half made or no longer
    /// fits is replaced.
    fn link(&mut self, is_needed: bool) -> io::Result<Option<u32>> {
        let (own, Uplink { address, mtu }) = (self.share.network(), self.uplink);
        let purpose = format!("{} at {address}", self.share);
        match self.routing.link(OVERLAY_LINK) {
            Ok(link) if is_needed && link.alias == purpose && link.mtu == mtu => return Ok(Some(link.index)),
            Ok(link) => self.routing.execute(Requests::default().delete_links([link.index]))?,
            Err(error) => tolerate(Err(error), &[libc::ENODEV])?,
        }
        if !is_needed {
            return Ok(None);
        }
        let end = End { name: OVERLAY_LINK, mac: mac_of(own) };
        self.routing.execute(Requests::default().add_vxlan(end, NETWORK_ID, address, OVERLAY_PORT, mtu))?;
        set_ipv6(OVERLAY_LINK, "disable_ipv6")?;
        let index = self.routing.link(OVERLAY_LINK)?.index;
        let mut requests = Requests::default();
        requests.add_address(index, own, libc::RT_SCOPE_UNIVERSE).raise_link(index).set_alias(index, &purpose);
        self.routing.execute(&requests).map(|()| Some(index))
    }
}
