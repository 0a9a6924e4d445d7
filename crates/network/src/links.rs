//! One routed veth pair for each pod. The links are the record of which addresses are taken: a link's name holds the
//! address and its alias the pod's uid, so no crash can leave a record without a link, or the reverse.

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc;
use std::thread::JoinHandle;

use ipnet::Ipv4Net;
use muster_services::addresses::{GATEWAY, POD_RANGE};
use rustix::net::netlink::SOCK_DIAG;

use crate::error::{Context, Error, Result};
use crate::kernel::inside;
use crate::kernel::netlink::{Requests, Socket, tolerate};
use crate::kernel::routing::{End, LOOPBACK, Link, Mac, Route};

pub const LINK_PREFIX: &str = "muster0";
const POD_END: &str = "eth0";
/// Locally administered. Every pair has the same near end, since no two share a segment.
const GATEWAY_MAC: Mac = [0x02, 0x6d, 0, 0, 0, 1];
/// More than can wait for deletion, as each has an address.
const MOST_LINKS: usize = 2048;

/// 10.244.0.2 is `muster00af40002`.
pub fn link_name(address: Ipv4Addr) -> String {
    format!("{LINK_PREFIX}{:08x}", address.to_bits())
}

pub fn pod_address(link_name: &str) -> Option<Ipv4Addr> {
    let address = u32::from_str_radix(link_name.strip_prefix(LINK_PREFIX)?, 16).ok()?.into();
    POD_RANGE.contains(&address).then_some(address)
}

pub fn mac_of(address: Ipv4Addr) -> Mac {
    let [a, b, c, d] = address.octets();
    [0x02, 0x6d, a, b, c, d]
}

/// Writes a link's IPv6 setting in the calling thread's namespace. A kernel without IPv6 needs none.
pub fn set_ipv6(link: &str, setting: &str) -> io::Result<()> {
    tolerate(fs::write(format!("/proc/sys/net/ipv6/conf/{link}/{setting}"), "1"), &[libc::ENOENT])
}

/// Sockets inside a pod's namespace.
pub struct Entry {
    routing: Socket,
    pub diag: Socket,
}

impl Entry {
    pub fn open(namespace: BorrowedFd) -> Result<Self> {
        let open = || {
            // Without a link-local address, `eth0` sends no probes or solicitations.
            set_ipv6("default", "addr_gen_mode")?;
            Ok(Self { routing: Socket::open(None)?, diag: Socket::open(Some(SOCK_DIAG))? })
        };
        inside(namespace, open).doing("enter the pod's network namespace")
    }

    pub fn is_linked(&mut self) -> bool {
        self.routing.link(POD_END).is_ok()
    }
}

pub struct Links {
    routing: Socket,
    mtu: u32,
    pub share: Ipv4Net,
    /// Addresses are handed out in a circle, so that one comes back as late as possible.
    last: Ipv4Addr,
    last_file: File,
    doomed: Option<(mpsc::SyncSender<u32>, JoinHandle<()>)>,
}

impl Links {
    /// `highest_seen` stands in for a record of the last address that a power loss took.
    pub fn new(routing: Socket, mtu: u32, share: Ipv4Net, folder: &Path, highest_seen: Ipv4Addr) -> io::Result<Self> {
        let last_file =
            File::options().read(true).write(true).create(true).truncate(false).open(folder.join("last-address"))?;
        let mut octets = [0; 4];
        let last = last_file.read_exact_at(&mut octets, 0).map_or(highest_seen, |()| octets.into());
        let (sender, doomed) = mpsc::sync_channel(MOST_LINKS);
        let mut socket = Socket::open(None)?;
        let reaper = std::thread::Builder::new().name("link-reaper".into()).spawn(move || {
            while let Ok(first) = doomed.recv() {
                let deleted =
                    socket.execute(Requests::default().delete_links(doomed.try_iter().take(64).chain([first])));
                if let Err(error) = tolerate(deleted, &[libc::ENODEV]) {
                    tracing::warn!("cannot delete the links of pods: {error}");
                }
            }
        })?;
        Ok(Self { routing, mtu, share, last, last_file, doomed: Some((sender, reaper)) })
    }

    pub fn existing(&mut self) -> io::Result<Vec<(Ipv4Addr, Link)>> {
        Ok(self.routing.links()?.into_iter().filter_map(|link| Some((pod_address(&link.name)?, link))).collect())
    }

    /// Returns the pod's address and the index of its link. `is_taken` also knows of pods whose link is gone.
    pub fn add(
        &mut self,
        uid: &str,
        namespace: BorrowedFd,
        pod: &mut Entry,
        is_taken: impl Fn(&Ipv4Addr) -> bool,
    ) -> Result<(Ipv4Addr, u32)> {
        let share = self.share;
        let hosts = || share.hosts().filter(|address| *address != GATEWAY && !is_taken(address));
        let last = self.last;
        for address in hosts().filter(|address| *address > last).chain(hosts().filter(|address| *address <= last)) {
            let name = link_name(address);
            let (near, far) = (End { name: &name, mac: GATEWAY_MAC }, End { name: POD_END, mac: mac_of(address) });
            match self.routing.execute(Requests::default().add_veth(near, far, namespace, self.mtu)) {
                // The link of the address's last pod is still being deleted.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists && !pod.is_linked() => continue,
                made => made.doing("create the pod's veth pair")?,
            }
            self.last = address;
            // On a full disk, all that is lost is the order of addresses after a restart.
            self.last_file.write_all_at(&address.octets(), 0).ok();
            let index = self.routing.link(&name).doing("find the pod's link")?.index;
            let configured = self.configure(uid, address, index, pod).inspect_err(|_| self.delete(index));
            return configured.map(|()| (address, index)).doing("configure the pod's link");
        }
        Err(Error::NoAddress(share))
    }

    fn configure(&mut self, uid: &str, address: Ipv4Addr, index: u32, pod: &mut Entry) -> io::Result<()> {
        // No policy covers IPv6, so the node takes none from a pod.
        set_ipv6(&link_name(address), "disable_ipv6")?;
        let far = pod.routing.link(POD_END)?.index;
        let default =
            Route { destination: Ipv4Net::default(), link: Some(far), gateway: Some(GATEWAY), ..Route::default() };
        let mut requests = Requests::default();
        requests.raise_link(LOOPBACK).add_address(far, address, libc::RT_SCOPE_UNIVERSE).raise_link(far);
        pod.routing.execute(requests.add_route(default))?;

        let route = Route { destination: address.into(), link: Some(index), source: Some(GATEWAY), ..Route::default() };
        let mut requests = Requests::default();
        self.routing
            .execute(requests.raise_link(index).add_neighbour(index, address, mac_of(address)).add_route(route))?;
        // The end that came up first drops packets until the kernel has noticed its carrier.
        pod.routing.link(POD_END)?;
        pod.routing.execute(Requests::default().add_neighbour(far, GATEWAY, GATEWAY_MAC))?;
        // The alias comes last: a link without one is half made, and a restart deletes it.
        self.routing.execute(Requests::default().set_alias(index, uid))
    }

    /// In the background.
    pub fn delete(&self, index: u32) {
        if let Some((doomed, _)) = &self.doomed {
            doomed.send(index).ok();
        }
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        if let Some((doomed, reaper)) = self.doomed.take() {
            drop(doomed);
            reaper.join().ok();
        }
    }
}
