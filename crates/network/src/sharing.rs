//! Watches what others do to the machine's network while the node runs.

use std::collections::BTreeSet;
use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use muster_services::addresses::{GATEWAY, POD_RANGE, SERVICE_RANGE};
use tokio::task::spawn_blocking;

use crate::error::{Context, Result};
use crate::kernel::foreign::foreign_table;
use crate::kernel::netlink::{Requests, Socket};
use crate::kernel::news::News;
use crate::kernel::nftables;
use crate::kernel::routing::{LOOPBACK, is_own_route};
use crate::{firewall, host};

/// Changes come in bursts, as when a firewall reloads or a lease is replaced.
const SETTLING: Duration = Duration::from_millis(300);

/// Warns once of each firewall and route in the pods' way. Resolves with the machine's new address when `address` is
/// no longer one of its own; while it has none at all, the node keeps the old one.
pub async fn watch_machine(address: Ipv4Addr) -> Result<Ipv4Addr> {
    let watch = async {
        let routing = News::subscribe(None, (libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV4_ROUTE) as u32)?;
        let filters = nftables::changes()?;
        let mut known = BTreeSet::new();
        loop {
            let (successor, current) = spawn_blocking(move || look(address)).await??;
            if let Some(successor) = successor {
                return io::Result::Ok(successor);
            }
            current.difference(&known).for_each(|obstacle| tracing::warn!("{obstacle}"));
            if current.is_empty() && !known.is_empty() {
                tracing::info!("nothing is in the pods' way any more");
            }
            known = current;
            tokio::select! {
                () = routing.next(|kind, message| !is_own_route(kind, message)) => {}
                () = filters.next(|_, message| foreign_table(message).is_some()) => {}
            }
            tokio::time::sleep(SETTLING).await;
            routing.skip();
            filters.skip();
        }
    };
    watch.await.doing("watch this machine's network")
}

fn look(address: Ipv4Addr) -> io::Result<(Option<Ipv4Addr>, BTreeSet<String>)> {
    let mut routing = Socket::open(None)?;
    let is_gone = routing.global_addresses()?.iter().all(|(_, own)| *own != address);
    let successor = host::machine_address().map_err(io::Error::other)?.filter(|_| is_gone);
    let mut obstacles = firewall::obstacles().unwrap_or_default();
    for route in routing.routes(false)?.iter().map(|route| route.destination) {
        // VPNs stand in for the default route with two halves.
        let shadowed = |range: &&ipnet::Ipv4Net| route.prefix_len() > 1 && route.contains(*range);
        let ranges = [POD_RANGE, SERVICE_RANGE];
        obstacles.extend(ranges.iter().filter(|range| range.contains(&route)).map(|range| {
            format!("the route to {route} takes traffic from the cluster's range {range}; run `ip route del {route}`")
        }));
        obstacles.extend(ranges.iter().filter(shadowed).map(|range| {
            format!(
                "the cluster's range {range} hides that part of the network {route} from this machine; \
                 if you need it, run muster as an ordinary user, which gives it a network of its own"
            )
        }));
    }
    Ok((successor, obstacles))
}

/// Gives a private network the machine's address, so that its node is known by that.
pub fn borrow_address(address: Ipv4Addr) -> Result<()> {
    let borrow = || {
        let (mut routing, mut requests) = (Socket::open(None)?, Requests::default());
        let borrowed =
            routing.global_addresses()?.into_iter().filter(|(link, old)| *link == LOOPBACK && *old != address);
        borrowed.filter(|(_, old)| *old != GATEWAY).for_each(|(link, old)| _ = requests.delete_address(link, old));
        routing.execute(requests.add_address(LOOPBACK, address, libc::RT_SCOPE_UNIVERSE))
    };
    borrow().doing("give the node the machine's address")
}
