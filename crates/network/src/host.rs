//! What muster needs of the machine's own network, and how it is given back.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder};
use std::io;
use std::net::Ipv4Addr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use muster_services::addresses::{GATEWAY, POD_RANGE, SERVICE_RANGE};

use crate::error::{Context, Error, Result};
use crate::kernel::netlink::{Requests, Socket, tolerate};
use crate::kernel::routing::{LOOPBACK, Route};
use crate::links::pod_address;
use crate::overlay::{OVERHEAD, OVERLAY_LINK};
use crate::rules::Rules;

const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";
/// A file that says that muster turned forwarding on.
const FORWARDING_WAS_OFF: &str = "forwarding-was-off";
const ETHERNET_MTU: u32 = 1500;

/// The crate's own folder, which only root may enter.
pub fn folder(data_dir: &Path) -> Result<PathBuf> {
    let folder = data_dir.join("network");
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    made.doing(format_args!("create {}", folder.display()))?;
    Ok(folder)
}

pub fn open_rules(data_dir: &Path) -> Result<Rules> {
    let data_dir = data_dir.canonicalize().unwrap_or_else(|_| data_dir.into());
    Rules::open(&data_dir).doing("talk to netfilter")
}

pub fn open_routing() -> Result<Socket> {
    Socket::open(None).doing("talk to the kernel's routing")
}

/// How the machine reaches others.
#[derive(Clone, Copy)]
pub struct Uplink {
    pub address: Ipv4Addr,
    /// For pods. It leaves room for the overlay even on one machine, since pods outlive the arrival of a second.
    pub mtu: u32,
}

/// Checks, without changing anything, that this machine can be a node.
pub fn check(data_dir: &Path) -> Result<()> {
    survey(&mut open_rules(data_dir)?, &mut open_routing()?, None).map(drop)
}

/// The address of the default route, or else any at which other machines may reach this one.
pub fn machine_address() -> Result<Option<Ipv4Addr>> {
    let mut routing = open_routing()?;
    let routes = routing.routes(false).doing("read the routes")?;
    Ok(Some(uplink(&mut routing, &routes, None)?.address).filter(|address| *address != GATEWAY))
}

/// Checks that no other cluster is here, and that the cluster's ranges are free.
pub fn survey(rules: &mut Rules, routing: &mut Socket, preferred: Option<Ipv4Addr>) -> Result<Uplink> {
    if let Some(owner) = rules.other_owner().doing("read the nftables rules")? {
        return Err(Error::OtherCluster(owner));
    }
    let routes = routing.routes(false).doing("read the routes")?;
    for range in [POD_RANGE, SERVICE_RANGE] {
        if let Some(route) = routes.iter().find(|route| range.contains(&route.destination)) {
            return Err(Error::RangeInUse { route: route.destination, range });
        }
    }
    uplink(routing, &routes, preferred)
}

fn uplink(routing: &mut Socket, routes: &[Route], preferred: Option<Ipv4Addr>) -> Result<Uplink> {
    let default = routes.iter().filter(|route| route.destination.prefix_len() == 0).min_by_key(|route| route.metric);
    let mut addresses = routing.global_addresses().doing("read the machine's addresses")?;
    addresses.retain(|(_, address)| !POD_RANGE.contains(address));
    addresses.sort_by_key(|(link, address)| {
        let route = default.copied().unwrap_or_default();
        let is_usual = (route.source == Some(*address), route.link == Some(*link), *link != LOOPBACK);
        (preferred != Some(*address), address.is_link_local(), Reverse(is_usual))
    });
    let Some((index, address)) = addresses.first().copied() else {
        return Ok(Uplink { address: GATEWAY, mtu: ETHERNET_MTU - OVERHEAD });
    };
    let link = routing.links().doing("read the links")?.into_iter().find(|link| link.index == index);
    Ok(Uplink { address, mtu: link.map_or(ETHERNET_MTU, |link| link.mtu.min(ETHERNET_MTU)).saturating_sub(OVERHEAD) })
}

/// Neither range falls through to the default route. The machine's own connections to a Service need a route
/// before they are translated, and take the gateway as their source from it.
fn routes() -> [Route; 2] {
    let services =
        Route { destination: SERVICE_RANGE, link: Some(LOOPBACK), source: Some(GATEWAY), ..Route::default() };
    [services, Route { destination: POD_RANGE, ..Route::default() }]
}

pub fn prepare(routing: &mut Socket, folder: &Path) -> Result<()> {
    let mut requests = Requests::default();
    requests.raise_link(LOOPBACK).add_address(LOOPBACK, GATEWAY, libc::RT_SCOPE_HOST);
    routes().into_iter().for_each(|route| _ = requests.add_route(route));
    routing.execute(&requests).doing("add the pods' gateway and routes")?;
    let forward = || {
        if fs::read(FORWARDING)?.starts_with(b"0") {
            fs::write(folder.join(FORWARDING_WAS_OFF), "")?;
            fs::write(FORWARDING, "1")?;
        }
        io::Result::Ok(())
    };
    forward().doing("turn on IP forwarding")
}

/// Removes every link, route and rule of the cluster in `data_dir`, and leaves another cluster's alone.
pub fn tear_down(data_dir: &Path) -> Result<()> {
    let mut rules = open_rules(data_dir)?;
    if rules.other_owner().doing("read the nftables rules")?.is_some() {
        return Ok(());
    }
    let mut routing = open_routing()?;
    let links = routing.links().doing("read the links")?;
    let mut requests = Requests::default();
    let own = links.iter().filter(|link| link.name == OVERLAY_LINK || pod_address(&link.name).is_some());
    requests.delete_links(own.map(|link| link.index));
    routes().into_iter().for_each(|route| _ = requests.delete_route(route));
    requests.delete_address(LOOPBACK, GATEWAY);
    let gone = [libc::ENODEV, libc::ESRCH, libc::EADDRNOTAVAIL];
    tolerate(routing.execute(&requests), &gone).doing("remove the pods' links and routes")?;
    let undelivered = routing.execute(Requests::default().deliver_marked(false));
    tolerate(undelivered, &[libc::ESRCH, libc::ENOENT, libc::EOPNOTSUPP, libc::EAFNOSUPPORT])
        .doing("remove the proxy's route")?;
    let mark = data_dir.join("network").join(FORWARDING_WAS_OFF);
    if mark.exists() {
        fs::write(FORWARDING, "0").and_then(|()| fs::remove_file(mark)).doing("turn off IP forwarding")?;
    }
    rules.remove().doing("remove the nftables rules")
}
