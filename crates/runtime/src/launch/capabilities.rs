use anyhow::Context;
use muster_rootless::ids;
use rustix::fs::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::{ErrorKind, Result, Security, User};

/// What other container runtimes grant, and so what images expect.
const DEFAULT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::AUDIT_WRITE)
    .union(CapabilitySet::SETFCAP);

pub fn capability_set(security: &Security) -> Result<u64> {
    let available = thread::capabilities(None).context("cannot read our capabilities")?.permitted;
    choose(security, available).map(|set| set.bits())
}

/// `ALL` is applied first, so that dropping it and adding one name leaves just that one.
fn choose(security: &Security, available: CapabilitySet) -> Result<CapabilitySet> {
    if security.privileged {
        return Ok(available);
    }
    let (add_all, added) = parse(&security.add_capabilities)?;
    let (drop_all, dropped) = parse(&security.drop_capabilities)?;
    if let Some((name, _)) = (added - available).iter_names().next() {
        return Err(
            ErrorKind::Config.because(format!("muster itself lacks the capability {name}, so it cannot grant it"))
        );
    }
    let base = match (drop_all, add_all) {
        (true, _) => CapabilitySet::empty(),
        (false, true) => available,
        (false, false) => DEFAULT & available,
    };
    Ok((base | added) - dropped)
}

/// Also says whether `ALL` is among them.
fn parse(names: &[String]) -> Result<(bool, CapabilitySet)> {
    names.iter().try_fold((false, CapabilitySet::empty()), |(all, set), name| {
        match name.to_ascii_uppercase().trim_start_matches("CAP_") {
            "ALL" => Ok((true, set)),
            bare => CapabilitySet::from_name(bare)
                .map(|one| (all, set | one))
                .ok_or_else(|| ErrorKind::Config.because(format!("unknown capability {name:?}"))),
        }
    })
}

/// Without root, few ids exist. A user or group that does not gets a namespace in which it is the name of root's id.
/// Returns the supplementary groups that are left to set, if any can be.
pub fn make_room_for(user: &User) -> std::io::Result<Option<Vec<Gid>>> {
    let ids = ids::own();
    let groups = user.groups.iter().map(|group| Gid::from_raw_unchecked(ids.group(*group)));
    let groups = ids.may_set_groups.then(|| Vec::from_iter(groups));
    let (uid, gid) = (ids.user(user.uid), ids.group(user.gid));
    if (uid, gid) == (user.uid, user.gid) {
        return Ok(groups);
    }
    groups.map(|groups| thread::set_thread_groups(&groups)).transpose()?;
    crate::kernel::unshare(thread::UnshareFlags::NEWUSER)?;
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/gid_map", format!("{} 0 1", user.gid))?;
    std::fs::write("/proc/self/uid_map", format!("{} 0 1", user.uid))?;
    Ok(None)
}

/// A user other than root loses the capabilities again when its program starts, unless the file grants them.
pub fn become_user(
    user: &User,
    groups: Option<&[Gid]>,
    capabilities: u64,
    no_new_privileges: bool,
) -> anyhow::Result<()> {
    for bit in (0..u64::BITS).filter(|bit| capabilities & 1 << bit == 0) {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            // Past the last one that this kernel knows.
            Err(rustix::io::Errno::INVAL) => break,
            removed => removed.context("cannot drop capabilities")?,
        }
    }
    let (uid, gid) = (Uid::from_raw_unchecked(user.uid), Gid::from_raw_unchecked(user.gid));
    thread::set_keep_capabilities(true)
        .and_then(|()| groups.map_or(Ok(()), thread::set_thread_groups))
        .and_then(|()| thread::set_thread_res_gid(gid, gid, gid))
        .and_then(|()| thread::set_thread_res_uid(uid, uid, uid))
        .with_context(|| format!("cannot become user {}", user.uid))?;
    let set = CapabilitySet::from_bits_retain(capabilities);
    thread::set_capabilities(
        None,
        CapabilitySets { effective: set, permitted: set, inheritable: CapabilitySet::empty() },
    )?;
    if no_new_privileges {
        thread::set_no_new_privs(true)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(add: &[&str], drop: &[&str]) -> Result<CapabilitySet> {
        let names = |names: &[&str]| names.iter().map(ToString::to_string).collect();
        let security = Security { add_capabilities: names(add), drop_capabilities: names(drop), ..Security::default() };
        choose(&security, DEFAULT | CapabilitySet::NET_ADMIN)
    }

    #[test]
    fn names_are_applied_after_all() {
        assert_eq!(chosen(&[], &[]).unwrap().bits(), 0xa804_25fb);
        assert_eq!(chosen(&["cap_net_admin"], &["ALL"]).unwrap(), CapabilitySet::NET_ADMIN);
        assert_eq!(chosen(&["ALL"], &["NET_ADMIN", "KILL"]).unwrap(), DEFAULT - CapabilitySet::KILL);
        assert!(chosen(&["SYS_ADMIN"], &[]).is_err() && chosen(&[], &["CHWON"]).is_err());
    }
}
