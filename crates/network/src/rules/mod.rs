//! The node's nftables rules: a copy of what the kernel has, and the transactions that bring it up to date.

mod layout;
mod pods;
mod services;
mod stand_ins;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;
use muster_model::stable_hash;
use muster_services::{Claim, Frontend, PolicyChanges, Route};
use rustix::net::netlink::NETFILTER;

use self::layout::AFFINITY;
use crate::kernel::netlink::{Requests, Socket, array, tolerate};
use crate::kernel::nftables::{LONGEST_COMMENT, Transaction, Value};

fn port_register(port: u16) -> [u8; 4] {
    (u32::from(port) << 16).to_be_bytes()
}

pub struct Rules {
    /// Kept open: closing it makes the kernel wait until every deleted rule is freed.
    pub netfilter: Socket,
    /// The data folder, or the start of a very long one's path. It is the table's comment.
    owner: Vec<u8>,
    pending: Transaction,
    services: services::Services,
    pods: pods::Pods,
    serves_proxy: bool,
}

impl Rules {
    pub fn open(data_dir: &Path) -> io::Result<Self> {
        let owner = data_dir.as_os_str().as_bytes().iter().copied().take(LONGEST_COMMENT).collect();
        let netfilter = Socket::open(Some(NETFILTER))?;
        Ok(Self {
            netfilter,
            owner,
            pending: Transaction::new(),
            services: Default::default(),
            pods: Default::default(),
            serves_proxy: false,
        })
    }

    pub fn exist(&mut self) -> io::Result<bool> {
        Ok(self.netfilter.table_comment()?.is_some())
    }

    /// The data folder of another cluster that has installed its rules here, unless that folder is gone.
    pub fn other_owner(&mut self) -> io::Result<Option<PathBuf>> {
        let other = self.netfilter.table_comment()?.filter(|owner| *owner != self.owner);
        let folder = other.map(|owner| PathBuf::from(OsStr::from_bytes(&owner)));
        Ok(folder.filter(|folder| folder.exists() || folder.as_os_str().len() == LONGEST_COMMENT))
    }

    /// Makes the next commit replace the whole table with the fixed rules and what is set from now on. Open
    /// connections are conntrack's and go on; clients keep their affinity.
    pub fn start_over(&mut self, share: Ipv4Net) -> io::Result<()> {
        (self.pending, self.services, self.pods) = (Transaction::new(), Default::default(), Default::default());
        self.serves_proxy = false;
        if self.exist()? {
            self.pending.delete_table();
        }
        self.pending.add_table(&self.owner);
        layout::write(&mut self.pending, share);
        for (key, left) in self.netfilter.expiring_keys(AFFINITY)? {
            self.pending.insert(AFFINITY, &key, Value::Expires(left));
        }
        if muster_rootless::has_entered() {
            self.serve_proxy()?;
            stand_ins::write_relayed(&mut self.pending);
        }
        Ok(())
    }

    /// Adds what the proxy's connections need, unless it is there.
    pub fn serve_proxy(&mut self) -> io::Result<()> {
        if !std::mem::replace(&mut self.serves_proxy, true) {
            stand_ins::write(&mut self.pending);
            tolerate(Socket::open(None)?.execute(Requests::default().deliver_marked(true)), &[libc::EEXIST])?;
        }
        Ok(())
    }

    pub fn route(&self, frontend: &Frontend) -> Option<&Route> {
        self.services.route(frontend)
    }

    pub fn set_route(&mut self, frontend: Frontend, claim: Option<&Claim>) {
        let identity = |claim: &Claim| stable_hash(claim.owner.as_ref().map(|owner| &owner.meta.uid));
        self.services.set(&mut self.pending, frontend, claim.map(|claim| (&claim.route, identity(claim))));
    }

    pub fn set_policies(&mut self, changes: PolicyChanges) {
        for (address, rules) in changes.pods {
            self.pods.set(&mut self.pending, address, rules);
        }
        for (member, is_member) in changes.members {
            self.pods.set_member(&mut self.pending, member, is_member);
        }
    }

    /// After a failure the kernel has none of the changes, and only [`Self::start_over`] mends the copy.
    pub fn commit(&mut self) -> io::Result<()> {
        self.services.finish(&mut self.pending);
        std::mem::replace(&mut self.pending, Transaction::new()).commit(&mut self.netfilter)
    }

    /// Unties clients from the backends that have left, or they would go back when one returns.
    pub fn forget_affinity(&mut self) -> io::Result<()> {
        let retired = std::mem::take(&mut self.services.retired_tokens);
        if retired.is_empty() {
            return Ok(());
        }
        let mut change = Transaction::new();
        for (key, left) in self.netfilter.expiring_keys(AFFINITY)? {
            if array(&key, 4).is_some_and(|token| retired.contains(&u32::from_ne_bytes(token))) {
                // Removing a key that has expired meanwhile would fail the whole transaction.
                change.insert(AFFINITY, &key, Value::Expires(left));
                change.remove(AFFINITY, &key);
            }
        }
        change.commit(&mut self.netfilter)
    }

    pub fn remove(&mut self) -> io::Result<()> {
        let mut change = Transaction::new();
        if self.exist()? {
            change.delete_table();
        }
        change.commit(&mut self.netfilter)
    }
}
