//! What a node without root cannot do for a container.

use muster_rootless::ids;

use crate::cgroup::is_withheld;
use crate::{ContainerSpec, User};

/// A sentence for each, with the remedy. For real root there are none.
pub fn shortfalls(spec: &ContainerSpec, host_network: bool) -> Vec<String> {
    let ids = ids::own();
    if !ids.are_confined() {
        return Vec::new();
    }
    let limits = [("cpu", spec.resources.cpu_limit_millis), ("memory", spec.resources.memory_limit_bytes)];
    let unenforced = limits.iter().filter(|(name, limit)| limit.is_some() && is_withheld(name)).map(|(name, _)| {
        format!(
            "its {name} limit is not enforced; run muster in a cgroup v2 group with the {name} controller delegated"
        )
    });
    let others = [
        (
            ids.are_only_root(),
            "it has one user, who owns all its files, and cannot change to another; \
             install newuidmap and give muster's user a range in /etc/subuid and /etc/subgid",
        ),
        (
            spec.security.privileged,
            "it is privileged only within muster's namespaces, and gets no device of the machine",
        ),
        (host_network, "its hostNetwork is the node's private network; reach it through a Service"),
        (
            muster_rootless::hides_clients(),
            "NetworkPolicies and source ranges take its outside clients for the node; \
             finish the upgrade from muster 0.1.0 with `muster down` and `muster up`",
        ),
    ];
    unenforced.chain(others.iter().filter(|(applies, _)| *applies).map(|(_, text)| (*text).into())).collect()
}

/// The same for the user that it has started as, which the image may have chosen.
pub fn shortfall_of(user: &User) -> Option<String> {
    let ids = ids::own();
    let groups = user.groups.iter().filter(|group| ids.group(**group) != **group).map(|group| ("group", *group));
    let mut missing = (ids.user(user.uid) != user.uid).then_some(("user", user.uid)).into_iter().chain(groups);
    let (kind, id) = missing.next().filter(|_| !ids.are_only_root())?;
    Some(format!(
        "its {kind} {id} is only another name for root; give muster's user a larger range in /etc/subuid and /etc/subgid"
    ))
}
